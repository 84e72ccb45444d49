"""Gram matrices and their products."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import (
    ArrayLike,
    all_finite,
    as_array,
    as_real,
    float_dtype,
    is_traced,
    namespace,
)
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.memory import CACHE_BYTES, require_room
from kernax._core.inputs.points import Points, as_rows, count, point_size
from kernax._core.inputs.weights import as_weights
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.interrupt import is_outermost
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import on_new_points
from kernax.kernels._gram.diagonal import diagonal_of
from kernax.kernels._gram.matrices import dense, symmetric
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.padding import paddings_for
from kernax.kernels._inputs.checks import check_kernel, check_points
from kernax.kernels._inputs.entry import takes_points
from kernax.kernels._kernel import Kernel, is_radial
from kernax.kernels._precomputed import Precomputed
from kernax.kernels._stationary import Radial

# From this many features on, a distance costs more than a second product with its tile.
_LONG_POINT = 32


@takes_points("x", "y")
def gram(kernel: Kernel, x: Points, y: Points = None, *, precision: Any = "highest") -> jax.Array:
    """The `(m, n)` matrix of k(xᵢ, yⱼ). `y` defaults to `x`.

    It is dense, and refuses a size that cannot fit. A built-in kernel's matrix of `x` with itself
    is exactly symmetric. `precision` is that of the matrix products within: "highest", "high" or
    "default". The last two are faster on an accelerator, and keep about three digits.

    >>> kx.gram(kx.kernels.Linear(), [1, 2], [1, 2, 3])
    Array([[1., 2., 3.],
           [2., 4., 6.]], dtype=float32)
    """
    checks = Checks()
    check_kernel(checks, kernel)
    y = None if y is x else y
    x, x_finite = check_points(kernel, "x", x)
    y, y_finite = (None, x_finite) if y is None else check_points(kernel, "y", y, like=x)
    m, n = count(x), count(x if y is None else y)
    require_room(
        f"A {m:,} × {n:,} Gram matrix", m * n, "kx.gram_matvec multiplies by it without storing it."
    )
    sound = (_unless_certain(checks.valid & x_finite), _unless_certain(y_finite))
    rows, cols = paddings_for(x, x if y is None else y, kernel)
    matrix, finite = _gram(kernel, rows.copies(x), cols.copies(y), sound, _as_precision(precision))
    require_finite_result("gram", finite)
    if (rows.size, cols.size) == (m, n):
        return matrix
    return jax.device_put(np.ascontiguousarray(np.asarray(matrix)[:m, :n]))


@takes_points()
def gram_diagonal(kernel: Kernel, x: Points) -> jax.Array:
    """The `(n,)` values k(xᵢ, xᵢ), in O(n) time.

    >>> kx.gram_diagonal(kx.kernels.Linear(), [1, 2])
    Array([1., 4.], dtype=float32)
    """
    checks = Checks()
    check_kernel(checks, kernel)
    x, finite = check_points(kernel, "x", x)
    diagonal, finite = on_new_points(_diagonal, kernel, x, checks.valid & finite)
    require_finite_result("gram_diagonal", finite)
    return diagonal


@takes_points("x", "y")
@takes_mesh
def gram_matvec(
    kernel: Kernel,
    x: Points,
    y: Points,
    v: ArrayLike,
    *,
    precision: Any = "highest",
    mesh: Mesh | None = None,
) -> jax.Array:
    """K(x, y) @ v for `(n,)` or `(n, k)` v, without storing K.

    It takes O(mn) kernel values and O(m + n) memory, and so does its gradient. `precision` is as
    in `gram`. `mesh` divides both sets of points among devices.

    >>> kx.gram_matvec(kx.kernels.Linear(), [1, 2], [1, 2, 3], [1, 1, 1])
    Array([ 6., 12.], dtype=float32)
    """
    checks = Checks()
    check_kernel(checks, kernel)
    same = y is None or y is x
    x, x_finite = check_points(kernel, "x", x)
    y, y_finite = (x, x_finite) if same else check_points(kernel, "y", y, like=x)
    v = as_real("v", v)
    if v.ndim not in (1, 2) or len(v) != count(y):
        raise ValueError(
            f"v must have shape ({count(y)},) or ({count(y)}, k), with a row for each point in y, "
            f"but has shape {v.shape}."
        )
    m, k = count(x), v.size // max(1, len(v))
    require_room(f"A {m:,} × {k:,} product", m * k, "Pass fewer columns of v at a time.")
    checks.finite("v", v)
    sound = checks.valid & y_finite.all() & x_finite
    rows, cols = paddings_for(x, y, kernel, v, mesh, product=not same)
    x, y, v = rows.copies(x), None if same else cols.copies(y), cols.zeros(v)
    halve = same and is_outermost() and _pays_to_halve(kernel, x)
    product, finite = _matvec(kernel, x, y, v, sound, _as_precision(precision), mesh, halve)
    require_finite_result("gram_matvec", finite)
    return rows.trim(product)


def center_gram(matrix: ArrayLike, *, weights: ArrayLike | None = None) -> jax.Array:
    """The `(n, n)` Gram matrix after the points' mean is subtracted in feature space: HKH.

    To centre new points with the training mean, use `kx.kernels.Centered`.

    >>> kx.center_gram([[1, 3], [3, 9]])
    Array([[ 1., -1.],
           [-1.,  1.]], dtype=float32)
    """
    given = as_array("matrix", matrix)
    checks, matrix = Checks(), _as_square(given)
    weights = as_weights(checks, weights, len(matrix))
    ignored = (weights == 0)[:, None] | (weights == 0)[None, :]
    checks.each("matrix", matrix, lambda m: (abs(m) < np.inf) | ignored, "finite")
    if isinstance(given, np.ndarray) and given.itemsize > matrix.dtype.itemsize:
        heaviest = 0 if is_traced(weights) else weights.argmax()
        matrix = as_real("matrix", _about_row(given.astype(float), heaviest))
    return _center(matrix, weights, checks.valid)


def is_psd(matrix: ArrayLike, *, tol: ArrayLike | None = None) -> jax.Array:
    """Whether a matrix is symmetric and positive semidefinite, in O(n³) time.

    Eigenvalues down to -`tol` times the largest in size count as 0, and so does that much
    asymmetry. The default allows for rounding: 1e-5 for float32, 2e-14 for float64.

    >>> bool(kx.is_psd([[2, 1], [1, 2]])), bool(kx.is_psd([[1, 2], [2, 1]]))
    (True, False)
    """
    single = getattr(matrix, "dtype", None) == np.float32
    checks, matrix = Checks(), _as_square(matrix)
    checks.finite("matrix", matrix)
    if tol is None:
        tol = 1e-5 if single or float_dtype() == np.float32 else 2e-14
    tol = checks.scalar("tol", tol, allow_zero=True)
    return _is_psd(matrix, tol, checks.valid)


@compiled("precision")
def _gram(kernel: Kernel, x: Points, y: Points, sound: Any, precision: str) -> tuple[Any, Any]:
    build = symmetric if y is None and _is_symmetric(kernel) else dense
    y = x if y is None else y
    if not count(x) or not count(y):
        return jnp.zeros((count(x), count(y)), float_dtype()), True
    with jax.default_matmul_precision(precision):
        matrix = Gram.between(kernel, x, y).unguarded(build)
    for axis, mask in enumerate(sound):
        if mask is not None:
            matrix = nan_unless(jnp.expand_dims(jnp.atleast_1d(mask), 1 - axis), matrix)
    if isinstance(kernel, Radial) and is_ours(type(kernel)) and all(m is None for m in sound):
        # It is finite on finite points, unless its lengthscale has no inverse. That spares a pass.
        scales = kernel._scale(as_rows(x).shape[1])
        return matrix, jnp.all((scales > 0) & (scales < jnp.inf))
    return matrix, jnp.isfinite(jnp.sum(matrix * 2.0**-40))  # Scaled, so that it cannot overflow.


@compiled()
def _diagonal(kernel: Kernel, x: Points, sound: Any) -> tuple[jax.Array, jax.Array]:
    diagonal = nan_unless(sound, diagonal_of(kernel, x))
    return diagonal, all_finite(diagonal)


@compiled("precision", "mesh", "halve")
def _matvec(
    kernel: Kernel,
    x: Points,
    y: Points,
    v: jax.Array,
    sound: Any,
    precision: str,
    mesh: Mesh | None,
    halve: bool,
) -> tuple[jax.Array, Any]:
    y = x if y is None else y
    if not count(x) or not count(y):
        return jnp.zeros((count(x), *v.shape[1:]), v.dtype), True
    with jax.default_matmul_precision(precision):
        matrix = Gram.between(kernel, x, y, mesh)
        product = matrix.multiplier(few=True)(v) if halve else matrix.times(v)
    product = nan_unless(sound.reshape(-1, *(1,) * (v.ndim - 1)), product)
    return product, all_finite(product)


@compiled()
def _center(matrix: jax.Array, weights: jax.Array, valid: Any) -> jax.Array:
    shares, finite = weights / weights.sum(), jnp.isfinite(matrix)
    centered = jnp.where(finite, matrix, 0)
    centered = _about_row(centered, weights.argmax())
    centered -= (shares @ centered)[None, :]
    centered -= (centered @ shares)[:, None]
    return nan_unless(valid, jnp.where(finite, centered, jnp.nan))


def _about_row(matrix: Any, row: Any) -> Any:
    """The Gram matrix about one point. Like entries cancel exactly, before anything is rounded."""
    xp = namespace(matrix, row)
    matrix = matrix - xp.nan_to_num(matrix[row], posinf=0, neginf=0)[None, :]
    return matrix - xp.nan_to_num(matrix[:, row], posinf=0, neginf=0)[:, None]


@compiled()
def _is_psd(matrix: jax.Array, tol: jax.Array, valid: Any) -> jax.Array:
    eigenvalues = jnp.linalg.eigvalsh(matrix)
    slack = tol * jnp.abs(eigenvalues).max()
    return valid & (eigenvalues[0] >= -slack) & jnp.all(jnp.abs(matrix - matrix.T) <= slack)


def _is_symmetric(node: Any) -> bool:
    """Whether only rounding can tell a kernel's k(a, b) from k(b, a).

    A user's formula or table may really be asymmetric, and `is_psd` must get to see that.
    """
    if not isinstance(node, Kernel):
        return not isinstance(node, tuple) or all(map(_is_symmetric, node))
    ours = is_ours(type(node)) and not isinstance(node, Precomputed)
    return ours and all(map(_is_symmetric, vars(node).values()))


def _pays_to_halve(kernel: Kernel, x: Points) -> bool:
    """Whether one product is faster from half of the tiles. A smaller matrix would store them."""
    too_large = count(x) ** 2 * float_dtype().itemsize > 2 * CACHE_BYTES
    return too_large and point_size(x) >= _LONG_POINT and is_radial(kernel)


def _unless_certain(mask: Any) -> Any:
    """None for a concrete mask, which has passed its check, to spare a pass over the matrix."""
    return mask if is_traced(mask) else None


def _as_square(matrix: ArrayLike) -> Any:
    matrix = as_real("matrix", matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"matrix must be square and not empty, but has shape {matrix.shape}.")
    return matrix


def _as_precision(precision: Any) -> str:
    name = precision.name.lower() if isinstance(precision, jax.lax.Precision) else precision
    require_choice("precision", name, ("highest", "high", "default"))
    return name
