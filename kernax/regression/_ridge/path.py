"""Kernel ridge regression for many ridges at once, with exact leave-one-out errors."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, is_traced
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    Status,
    check,
    has_answer,
    nan_unless,
    report,
    require_accuracy,
    require_single,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.padding import Fill, padding_for, padding_of
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, takes_points
from kernax.linalg._internal import ACCURACY, Operator, by_row
from kernax.regression._ridge.model import KernelRidge, make_model
from kernax.regression._ridge.problem import (
    Targets,
    check_regression,
    dense_matrices,
    precision_of,
    rounding_advice,
    set_up,
    zero_sum,
)
from kernax.regression._system.rounding import (
    backward_error,
    direct_info,
    prediction_error,
    target_sizes,
)
from kernax.regression._system.weighted import WeightedSystem


class RidgePath(Fitted):
    """The fits for r `ridges`, and their `(r,)` mean squared `loo_errors`."""

    ridges: jax.Array
    loo_errors: jax.Array
    """NaN for a ridge at which rounding may have moved it by 1%."""
    info: Info
    """That of the worst ridge, but refused only if all are. `residual` estimates its error."""
    _first: KernelRidge
    """The first model, which lends the others its kernel and points."""
    _coefficients: jax.Array
    _intercepts: jax.Array
    _offsets: jax.Array
    _errors: jax.Array
    _misses: Any = None

    _per_row: ClassVar = {"_coefficients": Fill.ZERO_COLUMNS, "_misses": Fill.ZERO_COLUMNS}

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"_misses": None} | super()._from_version1(fields)

    @property
    def loo_residuals(self) -> jax.Array:
        """`(r, n)` or `(r, n, k)`: each yᵢ less the prediction of the fit without row i.

        They are 0 in the rows of weight 0, and NaN for a ridge whose `loo_errors` is.
        """
        if self._misses is None:
            raise ValueError("This path was saved by version 0.1, which kept no residuals.")
        return self._misses

    @property
    def trusted(self) -> jax.Array:
        """`(r,)`, false for the ridges that are too small for the precision."""
        return (self._errors <= ACCURACY) & ~jnp.isnan(self.loo_errors)

    @property
    def best_index(self) -> jax.Array:
        """The place of the least leave-one-out error, among the trusted ridges if there are any.

        A path that failed has none. That raises, or under `jit` and in a batch gives -1.
        """
        index = _best_index(self.loo_errors, self._errors)
        if not is_traced(index) and not index.ndim and int(index) < 0:
            check(self)
        return index

    def model(self, index: ArrayLike | None = None) -> KernelRidge:
        """The fit for `ridges[index]`, by default the best, with a status of its own."""
        require_single(self.info)
        checks, r = Checks(), len(self.ridges)
        if index is None:
            return self._model_at(None, True)
        index = as_array("index", index)
        if index.ndim or not jnp.issubdtype(index.dtype, jnp.integer):
            raise TypeError(f"index must be one integer, but is {index!r:.80}.")
        checks.each("index", index, lambda i: (-r <= i) & (i < r), f"a place among {r} ridges")
        model = self._model_at(index, checks.valid)
        if not is_traced(model.info.refused):
            cause = "That ridge is too small for the precision. Choose an index that is `trusted`."
            require_accuracy("RidgePath.model", not model.info.refused, cause, model)
        return model

    def predict(self, x: Points) -> jax.Array:
        """The best model's predictions."""
        return self.model().predict(x)

    def _model_at(self, index: ArrayLike, valid: ArrayLike) -> KernelRidge:
        pad = padding_of(self, index)
        return pad.trim(_select(pad.model(self), index, valid))


@takes_points()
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
    sample, targets = check_regression(checks, kernel, x, y, weights, intercept)
    y = targets.values
    if ridges.ndim != 1 or not ridges.size:
        raise ValueError(f"ridges must have shape (r,), but has shape {ridges.shape}.")
    checks.positive("ridges", ridges)
    checks.require(
        (sample.weights > 0).sum() > intercept,
        "With an intercept, two rows must have positive weight for one to be left out.",
    )
    instead = "kernel_ridge is matrix-free, and kx.folds gives it held-out rows."
    require_room(f"A path on {len(y):,} rows", 6 * len(y) ** 2, instead)
    require_room(
        f"A path of {len(ridges):,} ridges", 16 * len(ridges) * y.size, "Pass fewer ridges."
    )
    pad = padding_for(sample.x, kernel, sample, targets, ridges, dense=True)
    rows = sample.padded(pad), targets.padded(pad)
    path = pad.trim(_fit(kernel, *rows, ridges, checks.valid, intercept))
    report("ridge_path", path, lambda: rounding_advice("the least of ridges", weights))
    return path


@compiled("intercept")
def _fit(
    kernel: Kernel, sample: Sample, targets: Targets, ridges: jax.Array, valid: Any, intercept: bool
) -> RidgePath:
    problem = set_up(kernel, sample, targets, valid, intercept)
    working, gram, matrix = dense_matrices(kernel, problem, intercept)
    valid = problem.valid & jnp.isfinite(matrix).all()
    y, weights, shares = problem.y, problem.weights, problem.shares

    roots, used = jnp.sqrt(jax.lax.stop_gradient(weights)), weights > 0
    scaled = roots[:, None] * jax.lax.stop_gradient(matrix) * roots[None, :]
    # An unused row gets an eigenvalue that cannot mix with the small ones, which matter most.
    scaled += jnp.diag(jnp.where(used, 0, jnp.diag(scaled).max()))
    values, vectors = jnp.linalg.eigh(jnp.where(valid, scaled, 0), symmetrize_input=False)
    free = vectors - jnp.outer(roots, roots @ vectors / (roots @ roots)) if intercept else vectors

    uncentered = gram.__matmul__ if intercept else None
    precision = precision_of(working, problem.x, gram, weights)

    def solver_at(ridge: jax.Array) -> Operator:
        return lambda c: vectors @ by_row(1 / (values + ridge), vectors.T @ c)

    def system_at(ridge: jax.Array) -> WeightedSystem:
        return WeightedSystem(matrix.__matmul__, jnp.diag(matrix), weights, ridge, solver_at(ridge))

    def mean_square(misses: jax.Array) -> jax.Array:
        return shares @ jnp.mean(misses.reshape(len(y), -1) ** 2, axis=1)

    def errors_at(ridge: jax.Array, alpha: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The leave-one-out residuals, their likely relative error, and that of predictions."""
        solve, eps = solver_at(ridge), jnp.finfo(y.dtype).eps
        diagonal = jnp.where(used, free**2 @ (1 / (values + ridge)), 1)
        scales = jnp.where(used, 1 / weights, 0) / diagonal
        misses = by_row(scales, alpha)
        condition = jnp.max(diagonal * (jnp.diag(scaled) + ridge), where=used, initial=1)
        delta_y = backward_error(matrix, gram, weights, ridge, y, alpha, precision)
        error = prediction_error(delta_y, weights, ridge, jnp.diag(matrix), condition, solve)
        error = jnp.where(values[0] + ridge > 0, error, jnp.inf)
        # The misses move with that noise, and with the diagonal's 1 / (eigenvalue + ridge).
        signs = jnp.sign(hashed_noise(delta_y.shape, 0, y.dtype))
        noise = delta_y * target_sizes(y, weights) * signs
        moved = mean_square(by_row(scales * roots, solve(by_row(roots, noise))))
        of_diagonal = eps * values[-1] / 16 * diagonal.max(where=used, initial=0)
        of_misses = jnp.where(moved == 0, 0, jnp.sqrt(moved / mean_square(misses)))
        return misses, of_misses + of_diagonal, error

    def fit_at(ridge: jax.Array) -> tuple[KernelRidge, jax.Array, jax.Array, jax.Array]:
        alpha = system_at(ridge).solve(y)
        misses, loo_rounding, error = jax.lax.stop_gradient(
            errors_at(*jax.lax.stop_gradient((ridge, alpha)))
        )
        model = make_model(kernel, working, problem, alpha, direct_info(valid, error), uncentered)
        return model, misses, jnp.maximum(loo_rounding, error), error

    @jax.checkpoint
    def misses_at(ridge: jax.Array) -> jax.Array:
        """The same with derivatives, also at weight 0 and at repeated eigenvalues."""
        identity = jnp.eye(len(y), dtype=y.dtype)
        inverse = system_at(ridge).inverse(zero_sum(identity, shares) if intercept else identity)
        return by_row(1 / jnp.diag(inverse), inverse.T @ y)

    models, misses, loo_roundings, errors = jax.vmap(fit_at)(ridges)
    # Each has a formula of its own, since a row of weight 0 counts in a derivative of the mean.
    loo_errors = with_derivative_of(
        lambda: jax.lax.map(lambda r: mean_square(misses_at(r)), ridges),
        jax.vmap(mean_square)(misses),
    )
    misses = with_derivative_of(
        lambda: jax.lax.map(lambda r: by_row(used, misses_at(r)), ridges), misses
    )
    known = 2 * loo_roundings <= TOLERABLE_ERROR  # The misses are squared.
    info = direct_info(valid, loo_roundings.max())
    info = info.replace(refused=valid & ~known.any())
    return RidgePath(
        nan_unless(has_answer(info), ridges),
        nan_unless(valid & known, loo_errors),
        info,
        jax.tree.map(lambda leaf: leaf[0], models),
        models.coefficients,
        models.intercept,
        models._offset,
        nan_unless(has_answer(info), errors),
        jax.vmap(nan_unless)(valid & known, misses),
    )


@compiled()
def _best_index(loo_errors: jax.Array, errors: jax.Array) -> jax.Array:
    known = ~jnp.isnan(loo_errors)
    trusted = known & (errors <= ACCURACY)
    allowed = jnp.where(trusted.any(axis=-1, keepdims=True), trusted, known)
    best = jnp.argmin(jnp.where(allowed, loo_errors, jnp.inf), axis=-1)
    return jnp.where(known.any(axis=-1), best, -1)


@compiled()
def _select(path: RidgePath, index: ArrayLike, valid: ArrayLike) -> KernelRidge:
    index = _best_index(path.loo_errors, path._errors) if index is None else index
    info = direct_info(valid & (path.info.status != Status.INVALID_INPUT), path._errors[index])
    stacks = path._coefficients, path._intercepts, path._offsets
    alpha, intercept, offset = nan_unless(has_answer(info), [stack[index] for stack in stacks])
    function = path._first.function.replace(coefficients=alpha)
    return path._first.replace(function=function, intercept=intercept, info=info, _offset=offset)
