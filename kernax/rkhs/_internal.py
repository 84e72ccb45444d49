"""What other packages may import from this one, beside its public names."""

from kernax.rkhs._frequencies import draw_frequencies
from kernax.rkhs._function import OnAxes, evaluate, is_eager
from kernax.rkhs._principal import (
    affine_form,
    has_few_features,
    is_tall,
    linear_function,
    principal_axes,
    shaped_like,
)
from kernax.rkhs._zero_sum import ZeroSum, has_origin
