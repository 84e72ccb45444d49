"""Kernel ridge regression on a few centres, for millions of rows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks, as_flag, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import draw_distinct
from kernax._core.status import TOLERABLE_ERROR, Info, Status, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution
from kernax._core.transforms.mesh import takes_mesh
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, as_affine, diagonal_of, takes_points
from kernax.linalg._internal import (
    Operator,
    as_cg_limits,
    as_start,
    by_row,
    column_sizes,
    dot,
    nan_unless_solved,
    tangent_limits,
)
from kernax.regression._ridge.centers import Basis, basis_of, spread_centers
from kernax.regression._ridge.falkon import (
    Preconditioner,
    RowSample,
    least_jitter,
    likely_errors,
    precondition,
    solve,
)
from kernax.regression._ridge.linear_kernel import fit_on_axes
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.problem import Problem, Targets, check_regression, set_up
from kernax.regression._system.rounding import direct_info
from kernax.rkhs import Function


@takes_points()
@takes_mesh
def nystrom_ridge(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    n_centers: int,
    *,
    ridge: ArrayLike,
    intercept: bool = False,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 200,
    init: KernelRidge | None = None,
    progress: bool = False,
    mesh: Mesh | None = None,
) -> KernelRidge:
    """`kernel_ridge` among the functions Σ βⱼ k(·, cⱼ) on m centres drawn from the rows.

    A step is one pass over the rows, in O(nm) time. Memory is O(n + m²), and the model holds only
    its centres. Their Gram matrix gets a jitter at the level of rounding, so they may repeat. If
    they crowd so that it may move a fitted value by 1% of max |y|, the fit is made again on rows
    that pivoted Cholesky spreads out. If that fails too, it is `ILL_CONDITIONED` or refused.
    Derivatives hold the choice of centres fixed.
    See Rudi, Carratino and Rosasco, FALKON (2017).

    A linear kernel with at most m features gets a centre on each axis, and is solved exactly as in
    `least_squares`, so its features need no scaling.

    Args:
        key: a random key.
        kernel: any kernel.
        x: the n points.
        y: `(n,)` targets, or `(n, k)` for k outputs.
        n_centers: m. Distinct rows are drawn, in proportion to their weights.
        ridge: the positive factor of ‖f‖², as in `kernel_ridge`. Falkon's λ is ridge / n.
        intercept: whether to fit an unpenalised constant.
        weights: `(n,)` counts.
        tol: the largest preconditioned residual to accept, which is about ‖error of the fitted
            values‖ / ‖y‖. By default it aims at 1e-4, or 1e-10 in float64, and rounding may stop
            it sooner.
        max_steps: the most steps to take.
        init: a model to start from, fitted with the same key, weights and number of centres.
        progress: whether to show a progress bar.
        mesh: devices to divide the rows among.

    >>> key, kernel, x = jax.random.key(0), kx.kernels.Gaussian(), np.linspace(0, 3, 40)
    >>> model = kx.regression.nystrom_ridge(key, kernel, x, np.sin(x), 10, ridge=0.01)
    >>> print(f"{model.predict([1.0])[0]:.2f}")
    0.84
    """
    checks = Checks()
    intercept = as_flag("intercept", intercept)
    sample, targets = check_regression(checks, kernel, x, y, weights, intercept)
    y = targets.values
    m, ridge = as_size("n_centers", n_centers), checks.scalar("ridge", ridge)
    if m > len(y):
        raise ValueError(f"n_centers must be at most the {len(y)} rows, but is {m}.")
    require_room(f"A fit on {m:,} centres", 8 * m * m, "Lower n_centers.")
    start = None
    if init is not None:
        require_type("init", init, KernelRidge, "an earlier result")
        start = as_start(checks, init.coefficients, (m, *y.shape[1:])), init.intercept
    limits = as_cg_limits(checks, "nystrom_ridge", tol, max_steps, progress)
    key, form = as_key(key), as_affine(kernel, sample.x)
    if form and (d := form.n_features) <= m:
        require_room(f"Factorising {len(y):,} × {d:,} features", 4 * len(y) * d, "Use fewer rows.")
        model = fit_on_axes(kernel, sample, targets, ridge, checks.valid, m, intercept, False, mesh)
        cause = "Some features are nearly dependent. Drop one, raise ridge,"
    else:
        options = tol is not None, m, intercept, mesh
        model = _fit(key, kernel, sample, targets, ridge, start, limits, *options)
        cause = (
            "The centres are too alike for the precision at this ridge, which shows most at "
            "outlying rows. Lower n_centers, raise ridge, use a narrower kernel or kernel_ridge,"
        )
    report("nystrom_ridge", model, f"{cause} or enable jax_enable_x64.")
    return model


@compiled("m", "intercept", "mesh")
def _fit(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    ridge: jax.Array,
    start: tuple[jax.Array, jax.Array] | None,
    limits: Limits,
    own_tol: ArrayLike,
    m: int,
    intercept: bool,
    mesh: Mesh | None,
) -> KernelRidge:
    problem = set_up(kernel, sample, targets, limits.valid, intercept, mesh)
    limits = limits.replace(valid=problem.valid)
    ridges = jnp.append(jnp.full(m, ridge), 0 if intercept else 1)

    def basis_at(indices: jax.Array) -> Basis:
        return basis_of(kernel, problem, indices, intercept, mesh)

    def attempt(indices: jax.Array, first: Any) -> tuple[_Attempt, jax.Array]:
        basis = basis_at(indices)
        found, probes = _solve(basis, problem, ridges, start, first, limits, own_tol)
        failed = (found.info.status == Status.ILL_CONDITIONED) & ~(found.error <= TOLERABLE_ERROR)
        # If most rows are centres already, no others would do better.
        again = first & failed & (jnp.sum(problem.weights > 0) > 2 * m)
        return found, spread_centers(kernel, problem.x, probes, m, again, mesh)

    def find() -> tuple[jax.Array, _Attempt]:
        """The fit on drawn centres, or if they crowd too much for it, on centres spread out."""

        def retry(state: _Search) -> _Search:
            found, others = attempt(state.to_try, state.first)
            better = state.first | ~(found.error >= state.best.error) & ~jnp.isnan(found.error)
            new, old = (state.to_try, found), (state.centers, state.best)
            chosen = jax.tree.map(partial(jnp.where, better), new, old)
            return _Search(others, jnp.array(False), *chosen)

        drawn = draw_distinct(key, problem.weights, m).astype(np.int32)
        square, zero = jnp.zeros((m + 1, m + 1), ridges.dtype), jnp.zeros((), ridges.dtype)
        beta = jnp.zeros((m + 1, *problem.y.shape[1:]), ridges.dtype)
        factors = Preconditioner(square, square, ridges)
        blank = _Attempt(beta, factors, zero, zero, direct_info(True, zero))
        first = _Search(drawn, jnp.array(True), drawn, blank)
        return jax.lax.while_loop(lambda state: state.to_try[0] >= 0, retry, first)[2:]

    indices, (beta, factors, jitter, _, info) = solve_apart(find)
    centers, gram, features = basis_at(indices)
    y, penalty = problem.y, gram + jnp.diag(jitter * jnp.diag(gram))

    def gradient(beta: jax.Array) -> jax.Array:
        penalized = jnp.concatenate([penalty @ beta[:-1], beta[-1:]])
        return by_row(ridges, penalized) - features.descent(beta, y)

    def solve_tangent(_: Operator, b: jax.Array) -> jax.Array:
        unit, tight = column_sizes(factors.whiten(b)), tangent_limits(b, 1000)
        first, none = factors.whiten(b / unit), jnp.zeros_like(y)
        end = solve(features, factors, tight, 0 * b, dot(first, first), none, b / unit)
        return unit * nan_unless_solved(end.x, end.error)

    beta = by_row(features.used, implicit_solution(gradient, beta, solve_tangent))
    beta = nan_unless(has_answer(info), beta)
    offset = problem.level + beta[-1]
    return KernelRidge(Function(kernel, centers, beta[:-1]), offset, info, kernel, offset)


class _Attempt(NamedTuple):
    beta: jax.Array
    factors: Preconditioner
    jitter: jax.Array
    error: jax.Array
    info: Info


class _Search(NamedTuple):
    to_try: jax.Array  # the rows of the next centres, or -1 to stop
    first: jax.Array
    centers: jax.Array  # the rows of `best`
    best: _Attempt


def _solve(
    basis: Basis,
    problem: Problem,
    ridges: jax.Array,
    start: tuple[jax.Array, jax.Array] | None,
    drawn: ArrayLike,
    limits: Limits,
    own_tol: ArrayLike,
) -> tuple[_Attempt, RowSample]:
    (_, gram, features), weights = basis, problem.weights
    limits = limits.replace(valid=limits.valid & jnp.isfinite(gram).all())
    targets = by_row(weights > 0, problem.y)
    unit = column_sizes(targets)
    targets, jitter = targets / unit, least_jitter(gram, features.used[:-1])
    penalty = gram + jnp.diag(jitter * jnp.diag(gram))
    factors, probes, first = precondition(features, targets, penalty, ridges)
    if start is not None:
        given = jnp.concatenate([start[0], (start[1] - problem.level)[None]])
        given = by_row(features.used, jnp.where(dot(targets, targets) > 0, given / unit, 0))
        first = jnp.where(drawn, given, first)

    # The residual must be small beside the lightest rows that count, however heavy others are.
    diagonal = diagonal_of(features.gram.kernel, problem.x, features.gram.mesh)
    reach = jnp.max(diagonal, where=weights > 0, initial=0)
    lightest = jnp.min(weights, where=weights > 0, initial=jnp.inf)
    counted = jnp.minimum(weights, 4 * jnp.fmax(lightest, ridges[0] / reach))
    end = solve(features, factors, limits, first, dot(by_row(counted, targets), targets), targets)

    asked = own_tol & (end.error <= limits.tol)
    unsolved, rest = likely_errors(end, factors, probes, jnp.diag(gram), reach, jitter, ~drawn)
    # Factors that are not finite come from an indefinite kernel, or from rounding.
    broken = limits.valid & ~jnp.isfinite(factors.outer[-1, -1])
    error = jnp.where(broken, jnp.inf, rest + jnp.where(asked, 0, unsolved))
    info = end.info(limits, error, own_tol & ~asked, TOLERABLE_ERROR)
    info = jax.tree.map(partial(jnp.where, broken), direct_info(True, error), info)
    return _Attempt(end.x * unit, factors, jitter, error, info), probes
