"""What other packages may import from this one, beside its public names."""

from kernax.bandits._sweeps.grids import title_of
from kernax.bandits._sweeps.results import Member, members_of
