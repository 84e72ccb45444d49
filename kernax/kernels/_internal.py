"""What other packages may import from this one, beside its public names."""

from kernax.kernels._affine import Affine, as_affine, split_linear
from kernax.kernels._algebra import require_kernel
from kernax.kernels._dot_product import ShiftedLinear
from kernax.kernels._gram.diagonal import diagonal_of, usable_points
from kernax.kernels._gram.functions import center_gram, gram, gram_diagonal, gram_matvec, is_psd
from kernax.kernels._gram.mean_distances import distances_to_means
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.padding import paddings_for
from kernax.kernels._gram.repeated import SMALL, is_costly, stored_if_small
from kernax.kernels._gram.resolution import (
    ACCURATE,
    BLURRED,
    Resolution,
    differs_from,
    is_tolerable,
    noise_of,
    report_rounding,
    resolution,
    share_of,
    with_error,
)
from kernax.kernels._gram.shifts import (
    constant_part,
    for_differences,
    lowered,
    recentered,
    shift_of_origin,
)
from kernax.kernels._gram.tiling import of_symmetric, square_side, sum_over_pairs
from kernax.kernels._graphs.adjacency import is_networkx
from kernax.kernels._inputs.checks import (
    Sample,
    check_domain,
    check_kernel,
    check_points,
    check_sample,
    usable_sample,
)
from kernax.kernels._inputs.entry import takes_points
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._inputs.per_feature import require_matching
from kernax.kernels._inputs.rounded_points import survives_rounding
from kernax.kernels._inputs.sparse import settle_sparse
from kernax.kernels._kernel import is_radial, pair_function
from kernax.kernels._stationary import (
    Lowered,
    inverse_lengthscales,
    levels_of,
    per_feature,
    with_levels,
)
from kernax.kernels._stein import stein_kernel
from kernax.kernels._transforms import in_column_order
