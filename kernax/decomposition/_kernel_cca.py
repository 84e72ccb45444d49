"""Regularised kernel canonical correlation analysis.

Each view becomes a basis of functions, given by their values and their inner products. What is
left is a linear problem. The basis is held fixed in derivatives, which is exact since it spans
every function that the points can tell apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, as_points, blank_row, count
from kernax._core.inputs.sparse import Sparse
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.record import Record, data, records_in
from kernax._core.status import (
    Info,
    Status,
    has_answer,
    make_info,
    nan_unless,
    report,
    require_single,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax.decomposition._components import centered_values
from kernax.decomposition._whitening import uncorrelated_basis, whitener
from kernax.kernels import Kernel, Linear
from kernax.kernels._internal import (
    Gram,
    Sample,
    check_kernel,
    check_points,
    check_sample,
    for_differences,
    is_tolerable,
    resolution,
    takes_points,
    usable_sample,
)
from kernax.linalg._internal import (
    as_limits,
    as_n_components,
    largest_entry_signs,
    solve_eigenpairs,
    subtract_mean,
)
from kernax.rkhs import Function

_ROUNDING = (
    "The ridge is too small beside the rounding of the kernels' values. Raise ridge, standardise "
    "the points, drop nearly collinear features, or enable jax_enable_x64."
)


class Variates(Fitted):
    """The canonical functions of one view, less their means."""

    function: Function
    offset: jax.Array
    origin: jax.Array | None
    """A linear function's points are unit vectors, and new points are first moved by this."""
    like: Points = data()

    def __call__(self, name: str, x: Points) -> jax.Array:
        like = self.function.points if self.origin is None else self.like
        x, finite = check_points(self.function.kernel, name, x, like=like)
        return centered_values(self.function, self.offset, x, finite, self.origin)


class KernelCCA(Record):
    """The result of `kernel_cca`."""

    correlations: jax.Array
    """`(k,)` regularised correlations, descending."""
    info: Info
    """`info.residual` estimates the variates' error. Close correlations mix them by more."""
    _x: Variates
    _y: Variates

    def transform(self, x: Points = None, y: Points = None) -> Any:
        """The `(m, k)` centred variates of new points in either view, or a pair for both."""
        require_single(self.info)
        if x is None and y is None:
            raise TypeError("transform needs x, y or both, but was given neither.")
        if x is None or y is None:
            return self._x("x", x) if y is None else self._y("y", y)
        return self._x("x", x), self._y("y", y)


@takes_points(kernel="kernel_x", centered=True, holder="_x")
@takes_points("y", kernel="kernel_y", centered=True, holder="_y")
def kernel_cca(
    kernel_x: Kernel,
    kernel_y: Kernel,
    x: Points,
    y: Points,
    n_components: int,
    *,
    ridge: ArrayLike,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
) -> KernelCCA:
    """The most correlated pairs of functions f(x) and g(y) of two views of the same rows.

    With f and g centred, the first pair maximises

        Σ f(xᵢ) g(yᵢ) / √((Σ f(xᵢ)² + ridge ‖f‖²) (Σ g(yᵢ)² + ridge ‖g‖²)),

    and each later pair is orthogonal to those before it. Each bracket is scaled to the total
    weight, so a variate has variance 1 if the ridge is 0. Components beyond the rank are 0.

    This is a dense method, in O(n³) time and O(n²) memory, except that a `Linear` view of d < n
    features takes O(nd²) and O(nd). See Fukumizu, Bach and Gretton, JMLR 8 (2007).

    Args:
        kernel_x: any kernel, on x.
        kernel_y: any kernel, on y.
        x: the n points of one view.
        y: the n points of the other.
        n_components: how many pairs to find.
        ridge: the number added to the diagonal of each centred Gram matrix. 0 suits only `Linear`
            views of few features: a richer kernel would make every correlation 1.
        weights: `(n,)` counts.
        tol: the largest error of a variate to accept: by default 1e-3, or 1e-8 in float64. A ridge
            too small for the working precision gives `ILL_CONDITIONED`, or is refused.
        max_steps: as in `kx.linalg.leading_eigenpairs`.

    >>> kernel, x, y = kx.kernels.Linear(), [1, 2, 3], [1, 3, 2]
    >>> print(kx.decomposition.kernel_cca(kernel, kernel, x, y, 1, ridge=0).correlations.round(3))
    [0.5]
    """
    checks, x, y = Checks(), as_points("x", x), as_points("y", y)
    check_kernel(checks, kernel_x, "kernel_x")
    check_kernel(checks, kernel_y, "kernel_y")
    if (n := count(x)) != count(y):
        raise ValueError(f"x and y must have equally many rows, but have {n} and {count(y)}.")
    views = (
        (kernel_x, check_sample(checks, kernel_x, x, weights)),
        (kernel_y, check_sample(checks, kernel_y, y, weights, "y")),
    )
    k, ridge = as_n_components(n_components, n), checks.scalar("ridge", ridge, allow_zero=True)
    limits = as_limits(checks, tol, max_steps, defaults=(1e-3, 1e-8))
    if not (_is_primal(kernel_x, x) and _is_primal(kernel_y, y)):
        instead = "Pass kx.rkhs.nystrom_features of each view, with Linear kernels."
        require_room(f"kernel_cca on {n:,} rows", 12 * n * n, instead)
    widths = [sum(a.size for a in jax.tree.leaves(v.x)) // n for _, v in views]
    p = sum(width for width in widths if width < n)
    require_room(f"kernel_cca on {p:,} features", 4 * (n + p) * p, "Project onto fewer.")
    model = _fit(views, k, ridge, limits)
    report("kernel_cca", model, _ROUNDING)
    return model


class _Basis(NamedTuple):
    values: jax.Array  # (n, p), of p functions, centred
    gram: jax.Array  # (p, p), their inner products
    used: jax.Array  # (p,), false for the functions that are 0
    variates: Callable[[jax.Array], Variates]  # from (p, k) combinations of them
    error: Callable[[jax.Array], jax.Array]  # of ridge regressions, from their (n, k) residuals
    blur: jax.Array  # the relative error of the functions' values


@compiled("k")
def _fit(
    views: tuple[tuple[Kernel, Sample], ...], k: int, ridge: jax.Array, limits: Limits
) -> KernelCCA:
    ((_, first), (_, second)), tol, valid = views, limits.tol, limits.valid
    weights = first.weights * (first.kept & second.kept)  # A stand-in has no derivative.
    bases, whiteners, white = [], [], []
    for kernel, sample in views:
        (x, _, _), valid = usable_sample(kernel, sample._replace(weights=weights), valid)
        basis = (_primal if _is_primal(kernel, x) else _dual)(kernel, x, weights, ridge)
        valid &= jnp.isfinite(basis.values).all()
        scatter = basis.values.T @ (weights[:, None] * basis.values) + ridge * basis.gram
        bases.append(basis)
        whiteners.append(whitener(scatter, basis.used))
        white.append(basis.values @ whiteners[-1])

    # The singular pairs of the cross-covariance, as eigenpairs: squaring it would halve the digits.
    cross = white[0].T @ (weights[:, None] * white[1])
    (p, q), found = cross.shape, min(k, *cross.shape)
    largest = [jnp.sqrt(jnp.max(weights @ z**2)) for z in white]
    pairs = solve_eigenpairs(
        lambda v: jnp.vstack([cross @ v[p:], cross.T @ v[:p]]),
        p + q,
        found,
        limits.replace(tol=tol / 10, valid=valid),
        scale=largest[0] * largest[1],
    )
    correlations = jnp.pad(pairs._resolved_eigenvalues(), (0, k - found))
    vectors = jnp.pad(pairs.scaled(0.0) * 2**0.5, ((0, 0), (0, k - found)))
    u, v = white[0] @ vectors[:p], white[1] @ vectors[p:]
    signs = largest_entry_signs(jnp.sqrt(weights)[:, None] * u)
    vectors *= jnp.sqrt(weights.sum()) * signs[None]

    # ρu is the ridge regression of v on x, and ρv that of u on y.
    rho = correlations[None]
    errors = jnp.maximum(bases[0].error(v - rho * u), bases[1].error(u - rho * v))
    error = jnp.max(jnp.where(correlations > 0, errors / correlations, 0))
    error += bases[0].blur + bases[1].blur
    residual = jnp.maximum(error, pairs.info.residual)
    info = make_info(
        valid=valid,
        converged=pairs.info.converged,
        ill_conditioned=~(error <= tol) | (pairs.info.status >= Status.ILL_CONDITIONED),
        refused=~is_tolerable(error) | ~jnp.isfinite(residual) | pairs.info.refused,
        steps=pairs.info.steps,
        residual=residual,
    )
    correlations, vectors = nan_unless(has_answer(info), (correlations, vectors))
    return KernelCCA(
        correlations - jax.lax.stop_gradient(jnp.maximum(correlations - 1, 0)),
        info,
        bases[0].variates(whiteners[0] @ vectors[:p]),
        bases[1].variates(whiteners[1] @ vectors[p:]),
    )


def _is_primal(kernel: Kernel, x: Points) -> bool:
    """Whether the features themselves serve, which is faster and keeps twice the digits."""
    is_narrow = sum(a.size for a in jax.tree.leaves(x)) < count(x) ** 2
    return type(kernel) is Linear and is_narrow and not records_in(x, Sparse)


def _primal(kernel: Kernel, x: Points, weights: jax.Array, ridge: ArrayLike) -> _Basis:
    # The mean of data at a large offset is rounded, and the offset takes up the difference.
    centered, origin, shift = subtract_mean(as_matrix(x), weights)
    matrix, used, error = uncorrelated_basis(centered, weights, ridge)

    def variates(combinations: jax.Array) -> Variates:
        slopes = matrix @ combinations
        function = Function(kernel, jnp.eye(len(slopes)), slopes)
        return Variates(function, shift @ slopes, origin, blank_row(x))

    # The values' rounding is independent from row to row, so a regression averages it out.
    blur, gram = error / 8, matrix.T @ matrix
    averaged = blur * jnp.linalg.norm(weights / weights.sum())
    return _Basis(centered @ matrix, gram, used, variates, lambda _: averaged, blur)


def _dual(kernel: Kernel, x: Points, weights: jax.Array, ridge: ArrayLike) -> _Basis:
    constant = jax.lax.stop_gradient
    x = without_removed(x, weights)  # Here, since the basis spreads over all rows.
    kernel, shares = for_differences(kernel, x, weights), constant(weights / weights.sum())
    square = Gram.square(kernel, x)
    matrix = square.matrix()
    column = constant(matrix[:, weights.argmax()])
    # The basis ignores the weights, so that one of 0 has a derivative. Scaling the rows keeps a
    # point far from the others from drowning them in its rounding.
    squares = jnp.maximum(jnp.abs(constant(jnp.diag(matrix))), jnp.abs(column))
    squares += shares @ squares
    sizes = jnp.sqrt(jnp.where(squares > 0, squares, 1))[:, None]
    means = matrix @ shares
    scaled = (matrix - means[:, None] - means[None, :] + shares @ means) / sizes / sizes.T

    spectrum, vectors = jnp.linalg.eigh(constant(scaled))
    noise = jnp.finfo(matrix.dtype).eps * jnp.maximum(spectrum[-1], len(matrix) ** 0.5) / 4
    cutoff = jnp.maximum(16 * noise, -3 * spectrum[0])  # A negative eigenvalue measures rounding.
    used = spectrum > cutoff
    roots = jnp.sqrt(jnp.where(used, spectrum, 1))[None]
    inverse = vectors / roots * used[None]
    values = sizes * with_derivative_of(lambda: scaled @ inverse, vectors * roots * used[None])
    gram = with_derivative_of(lambda: inverse.T @ scaled @ inverse, jnp.diag(used * 1.0))

    def variates(combinations: jax.Array) -> Variates:
        coefficients = inverse @ combinations / sizes
        coefficients -= shares[:, None] * coefficients.sum(axis=0, keepdims=True)
        offset = weights / weights.sum() @ matrix @ coefficients
        return Variates(Function(kernel, x, coefficients), offset, None, blank_row(x))

    def error(residuals: jax.Array) -> jax.Array:
        """The dual coefficients are w · residual / ridge, and meet the matrix's own error."""
        uncertainty = jnp.where(used, 0, jnp.abs(spectrum)) + noise
        parts = vectors.T @ (sizes * weights[:, None] * residuals)
        change = sizes * (vectors @ (uncertainty[:, None] * parts))
        dominates = ridge > cutoff * (shares @ (weights * squares))
        return jnp.where(dominates, jnp.sqrt(weights @ change**2) / ridge, jnp.inf)

    blur = resolution(square, x, weights, column).blur(shares)
    return _Basis(subtract_mean(values, weights)[0], gram, used, variates, error, blur)
