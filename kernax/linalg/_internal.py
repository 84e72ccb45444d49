"""What other packages may import from this one, beside its public names."""

from kernax.linalg._block_iteration import (
    DENSE_SIZE,
    Sketch,
    Subspace,
    block_size,
    inner,
    leading_subspace,
    orthonormalize,
    unit_columns,
)
from kernax.linalg._chebyshev import lowest_subspace
from kernax.linalg._columns import by_row, check_targets, subtract_mean
from kernax.linalg._conjugate_gradients import (
    WORK_PER_ENTRY,
    Operator,
    column_sizes,
    dot,
    solve_with_image,
)
from kernax.linalg._eigen_derivative import differentiable_subspace, small_eigenpairs, weight_roots
from kernax.linalg._eigenpairs import (
    as_n_components,
    eigen_info,
    largest_entry_signs,
    require_eigenvectors,
    solve_eigenpairs,
)
from kernax.linalg._inputs import as_limits, as_start, as_symmetric
from kernax.linalg._jitter import jittered_cholesky, least_jitter
from kernax.linalg._linear_systems import as_cg_limits
from kernax.linalg._log_quadrature import solve_with_logarithms
from kernax.linalg._matrix_function import inverse_root, spectrum_of, with_spectrum
from kernax.linalg._pivoted_cholesky import LowRankInverse, low_rank_inverse, search_pivots
from kernax.linalg._refinement import ACCURACY, Refined, refine, solve
from kernax.linalg._ritz_error import Goal, rounding_level
from kernax.linalg._tangent import nan_unless_solved, solve_tangent, tangent_limits
