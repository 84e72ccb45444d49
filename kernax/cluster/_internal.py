"""What other packages may import from this one, beside its public names."""

from kernax.cluster._metric import NAMES
from kernax.cluster._spectral.embedding import embed_to_cluster
