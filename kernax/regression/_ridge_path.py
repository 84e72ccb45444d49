"""Kernel ridge regression for many ridges at once, with exact leave-one-out errors."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.arrays import ArrayLike, as_array, as_real
from kernax._core.blocks import require_room
from kernax._core.checks import Checks, as_flag
from kernax._core.compile import compiled
from kernax._core.implicit import with_derivative_of
from kernax._core.points import Points
from kernax._core.record import Record
from kernax._core.status import Info, Status, make_info, nan_unless, report, require_single
from kernax.kernels._inputs import Sample
from kernax.kernels._kernel import Kernel
from kernax.linalg._cholesky import ACCURACY, prediction_error
from kernax.linalg._weighted import WeightedSystem, by_row
from kernax.regression._ridge_model import KernelRidge, make_model
from kernax.regression._ridge_problem import (
    balanced,
    check_regression,
    dense_matrices,
    set_up,
    with_offset,
)


class RidgePath(Record):
    """The fits for r `ridges`, and their `(r,)` mean squared `loo_errors`."""

    ridges: jax.Array
    loo_errors: jax.Array
    info: Info
    """That of the worst ridge. `info.residual` estimates its relative error from rounding."""
    _first: KernelRidge
    """The first model, which lends the others its kernel and points."""
    _coefficients: jax.Array
    _intercepts: jax.Array
    _offsets: jax.Array
    _errors: jax.Array

    @property
    def trusted(self) -> jax.Array:
        """`(r,)`, false for the ridges that are too small for the precision."""
        return self._errors <= ACCURACY

    @property
    def best_index(self) -> jax.Array:
        """The place of the least leave-one-out error, among the trusted ridges if there are any."""
        allowed = self.trusted | ~self.trusted.any(axis=-1, keepdims=True)
        return jnp.argmin(jnp.where(allowed, self.loo_errors, jnp.inf), axis=-1)

    def model(self, index: ArrayLike | None = None) -> KernelRidge:
        """The fit for `ridges[index]`, by default the best, with a status of its own."""
        require_single(self.info)
        checks, r = Checks(), len(self.ridges)
        index = self.best_index if index is None else as_array("index", index)
        if index.ndim or not jnp.issubdtype(index.dtype, jnp.integer):
            raise TypeError(f"index must be one integer, but is {index!r:.80}.")
        checks.each("index", index, lambda i: (-r <= i) & (i < r), f"a place among {r} ridges")
        return _select(self, index, checks.valid)

    def predict(self, x: Points) -> jax.Array:
        """The best model's predictions."""
        return self.model().predict(x)


def ridge_path(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    ridges: ArrayLike,
    *,
    intercept: bool = False,
    weights: ArrayLike | None = None,
) -> RidgePath:
    """`kernel_ridge` for each of the `(r,)` positive `ridges`, from one eigendecomposition.

    The fit without row i misses yᵢ by eᵢ = (yᵢ - f(xᵢ)) / (1 - Hᵢᵢ), where H is the hat matrix.
    `loo_errors` is the weighted mean of eᵢ² over the rows and the outputs. A row is left out
    whole, whatever its weight. It is dense: O(n³ + rn²) time and O(n²) memory, and O(rn³) time
    for a derivative of `loo_errors`. See Rifkin and Lippert, Notes on Regularized Least Squares
    (2007).

    >>> x = np.linspace(0, 3, 8)
    >>> path = kx.regression.ridge_path(kx.kernels.Gaussian(), x, np.sin(x), [0.01, 1.0])
    >>> path.loo_errors.shape, int(path.best_index)
    ((2,), 0)
    """
    checks, ridges = Checks(), as_real("ridges", ridges)
    intercept = as_flag("intercept", intercept)
    sample, y = check_regression(checks, kernel, x, y, weights)
    if ridges.ndim != 1 or not ridges.size:
        raise ValueError(f"ridges must have shape (r,), but has shape {ridges.shape}.")
    checks.positive("ridges", ridges)
    checks.require(
        (sample.weights > 0).sum() > intercept,
        "With an intercept, two rows must have positive weight for one to be left out.",
    )
    instead = "kernel_ridge is matrix-free, and kx.folds gives it held-out rows."
    require_room(f"A path on {len(y):,} rows", 6 * len(y) ** 2, instead)
    path = _fit(kernel, sample, y, ridges, checks.valid, intercept)
    report("ridge_path", path)
    return path


@compiled("intercept")
def _fit(
    kernel: Kernel, sample: Sample, y: jax.Array, ridges: jax.Array, valid: Any, intercept: bool
) -> RidgePath:
    problem = set_up(kernel, sample, y, valid, intercept)
    working, gram, matrix = dense_matrices(kernel, problem, intercept)
    valid = problem.valid & jnp.isfinite(matrix).all()
    y, weights, shares = problem.y, problem.weights, problem.shares

    roots, used = jnp.sqrt(jax.lax.stop_gradient(weights)), weights > 0
    scaled = roots[:, None] * jax.lax.stop_gradient(matrix) * roots[None, :]
    # An unused row gets an eigenvalue that cannot mix with the small ones, which matter most.
    scaled += jnp.diag(jnp.where(used, 0, jnp.diag(scaled).max()))
    values, vectors = jnp.linalg.eigh(jnp.where(valid, scaled, 0), symmetrize_input=False)
    free = vectors - jnp.outer(roots, roots @ vectors / (roots @ roots)) if intercept else vectors

    def system_at(ridge: jax.Array) -> WeightedSystem:
        def solve_symmetric(c: jax.Array) -> jax.Array:
            return vectors @ by_row(1 / (values + ridge), vectors.T @ c)

        return WeightedSystem(matrix.__matmul__, jnp.diag(matrix), weights, ridge, solve_symmetric)

    def mean_square(misses: jax.Array) -> jax.Array:
        return shares @ jnp.mean(misses.reshape(len(y), -1) ** 2, axis=1)

    def fit_at(ridge: jax.Array) -> tuple[KernelRidge, jax.Array, jax.Array]:
        alpha = system_at(ridge).solve(y)
        diagonal = jnp.where(used, free**2 @ (1 / (values + ridge)), 1)
        loo_error = mean_square(by_row(jnp.where(used, 1 / weights, 0) / diagonal, alpha))
        condition = jnp.max(diagonal * (jnp.diag(scaled) + ridge), where=used, initial=1)
        error = prediction_error(matrix, gram, weights, ridge, y, alpha, condition)
        # Each 1 / (eigenvalue + ridge) in the diagonal is off by about this share.
        blurred = jnp.finfo(y.dtype).eps * values[-1] / 32 * diagonal.max(where=used, initial=0)
        error = jnp.where(values[0] + ridge > 0, jnp.maximum(error, blurred), jnp.inf)
        alpha, offset = with_offset(problem, alpha, gram.__matmul__, intercept)
        model = make_model(kernel, working, problem.x, alpha, offset, _info(valid, error))
        return model, loo_error, error

    @jax.checkpoint
    def loo_error_at(ridge: jax.Array) -> jax.Array:
        """The same with derivatives, also at weight 0 and at repeated eigenvalues."""
        identity = jnp.eye(len(y), dtype=y.dtype)
        inverse = system_at(ridge).inverse(balanced(identity, shares) if intercept else identity)
        return mean_square(by_row(1 / jnp.diag(inverse), inverse.T @ y))

    models, loo_errors, errors = jax.vmap(fit_at)(ridges)
    loo_errors, errors = jax.lax.stop_gradient((loo_errors, errors))
    loo_errors = with_derivative_of(lambda: jax.lax.map(loo_error_at, ridges), loo_errors)
    return RidgePath(
        ridges,
        nan_unless(valid, loo_errors),
        _info(valid, errors.max()),
        jax.tree.map(lambda leaf: leaf[0], models),
        models.coefficients,
        models.intercept,
        models._offset,
        nan_unless(valid, errors),
    )


@compiled()
def _select(path: RidgePath, index: jax.Array, valid: Any) -> KernelRidge:
    valid &= path.info.status != Status.INVALID_INPUT
    stacks = path._coefficients, path._intercepts, path._offsets
    alpha, intercept, offset = nan_unless(valid, [stack[index] for stack in stacks])
    return path._first.replace(
        function=path._first.function.replace(coefficients=alpha),
        intercept=intercept,
        info=_info(valid, path._errors[index]),
        _offset=offset,
    )


def _info(valid: Any, error: jax.Array) -> Info:
    ill = ~(error <= ACCURACY)
    return make_info(valid=valid, converged=True, ill_conditioned=ill, steps=0, residual=error)
