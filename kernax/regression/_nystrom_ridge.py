"""Kernel ridge regression on a few centres, for millions of rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.loops import solve_apart
from kernax._core.arrays import ArrayLike, as_key, as_size
from kernax._core.blocks import require_room
from kernax._core.checks import Checks, as_flag, require_type
from kernax._core.compile import compiled
from kernax._core.implicit import implicit_solution
from kernax._core.mesh import gather_rows, takes_mesh
from kernax._core.points import Points, where_rows
from kernax._core.sampling import draw_distinct
from kernax._core.status import TOLERABLE_ERROR, Info, report
from kernax.kernels._affine import as_affine
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import diagonal_of
from kernax.kernels._inputs import Sample
from kernax.kernels._kernel import Kernel
from kernax.linalg._cg import Operator, dot
from kernax.linalg._conjugate_gradients import as_limits
from kernax.linalg._eigenpairs import as_start
from kernax.linalg._refinement import Limits, Refined
from kernax.linalg._rounding import outcome
from kernax.linalg._weighted import by_row
from kernax.regression._falkon import (
    Features,
    Preconditioner,
    Probes,
    least_jitter,
    precondition,
    solve,
)
from kernax.regression._linear_kernel import fit_on_axes
from kernax.regression._ridge_model import KernelRidge, make_model
from kernax.regression._ridge_problem import Targets, check_regression, set_up

# The jitter's effect to first order misses what it has damped most, by up to this factor.
_SHORTFALL = 5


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
    that or rounding may move a fitted value by 1% of max |y|, the status is `ILL_CONDITIONED`, and
    if that is likely the fit is refused. Derivatives hold the choice of centres fixed.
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
    limits = as_limits(checks, "nystrom_ridge", tol, max_steps, progress)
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
    own_tol: Any,
    m: int,
    intercept: bool,
    mesh: Mesh | None,
) -> KernelRidge:
    x, y, weights, level, valid = set_up(kernel, sample, targets, limits.valid, intercept, mesh)
    indices = draw_distinct(key, jax.lax.stop_gradient(weights), m)
    centers, counts = gather_rows(mesh, (x, weights), indices)
    centers = where_rows(counts > 0, centers, jax.tree.map(lambda leaf: leaf[0], centers))
    gram = Gram.between(kernel, centers, centers).matrix()
    limits = limits.replace(valid=valid & jnp.isfinite(gram).all())
    used = (counts > 0) & (jnp.diag(gram) != 0)
    gram = jnp.where(used[:, None] & used[None, :], gram, jnp.eye(m, dtype=gram.dtype))
    jitter = solve_apart(lambda: least_jitter(gram))
    penalty = gram + jnp.diag(jitter * jnp.diag(gram))
    features = Features(
        Gram.between(kernel, x, centers, mesh), weights, jnp.append(used, intercept)
    )
    ridges = jnp.append(jnp.full(m, ridge), 0 if intercept else 1)

    def find() -> tuple[jax.Array, Preconditioner, Info]:
        targets = by_row(weights > 0, y)
        size = jnp.abs(targets).max(axis=0, keepdims=True)
        unit = jnp.where(size > 0, size, 1)  # So that no square underflows.
        targets /= unit
        factors, probes, first = precondition(features, targets, penalty, ridges)
        if start is not None:
            first = jnp.concatenate([start[0], (start[1] - level)[None]])
            first = by_row(features.used, jnp.where(size > 0, first / unit, 0))
        # The residual must be small beside the lightest rows that count, however heavy others are.
        diagonal = jnp.where(weights > 0, diagonal_of(kernel, x, mesh), 0)
        lightest = jnp.min(weights, where=weights > 0, initial=jnp.inf)
        counted = jnp.minimum(weights, 4 * jnp.fmax(lightest, ridge / diagonal.max()))
        end = solve(
            features, factors, limits, first, dot(by_row(counted, targets), targets), targets
        )
        sizes, asked = jnp.where(used, jnp.diag(gram), 0), own_tol & (end.error <= limits.tol)
        error = _error(end, factors, probes, sizes, diagonal.max(), jitter, asked)
        info = end.info(limits, error, own_tol & ~asked, TOLERABLE_ERROR)
        # Factors that are not finite come from an indefinite kernel, or from rounding.
        broken = limits.valid & ~jnp.isfinite(factors.outer[-1, -1])
        failure = outcome(True, jnp.full_like(info.residual, jnp.inf))
        return end.x * unit, factors, jax.tree.map(partial(jnp.where, broken), failure, info)

    beta, factors, info = solve_apart(find)

    def gradient(beta: jax.Array) -> jax.Array:
        penalized = jnp.concatenate([penalty @ beta[:-1], beta[-1:]])
        return by_row(ridges, penalized) - features.descent(beta, y)

    def solve_tangent(_: Operator, b: jax.Array) -> jax.Array:
        size = jnp.abs(factors.whiten(b)).max(axis=0, keepdims=True)
        b /= jnp.where(size > 0, size, 1)
        first, none = factors.whiten(b), jnp.zeros_like(y)
        end = solve(features, factors, limits.for_derivative(), 0 * b, dot(first, first), none, b)
        return size * end.or_nan()

    beta = implicit_solution(gradient, beta, solve_tangent)
    beta = by_row(features.used, beta)
    return make_model(kernel, kernel, centers, beta[:-1], level + beta[-1], info)


def _error(
    end: Refined,
    factors: Preconditioner,
    probes: Probes,
    sizes: jax.Array,
    reach: jax.Array,
    jitter: jax.Array,
    asked: Any,
) -> jax.Array:
    """The most that a fitted value may be off, over max |y|.

    `sizes` is k(c, c) for each centre, and `reach` is the largest k(x, x). What the iteration
    left does not count if the user `asked` for no more.
    """
    beta, ridge, m = end.x.reshape(len(end.x), -1), factors.ridges[0], len(sizes)
    bias = factors.whiten(by_row(ridge * jitter * jnp.append(sizes, 0), beta))
    steps = factors.lift(jnp.hstack([end.residual.reshape(beta.shape), bias]))
    values = by_row(probes.counts > 0, probes.features.times(jnp.hstack([beta, steps])))
    fitted, unsolved, bias = jnp.split(values, 3, axis=1)
    # Where the rows are all centres, each stands for a new point to the centres before it.
    unseen = by_row(jnp.diag(factors.inner), factors.inner.T @ jnp.split(steps, 2, axis=1)[1])
    bias = jnp.maximum(jnp.abs(bias).max(), jnp.abs(unseen[:-1]).max())
    # Functions far below the jitter are lost whole. Each row pulls on them with its residual.
    misses = probes.y.reshape(fitted.shape) - fitted
    pull = jnp.sqrt(jnp.sum(by_row(probes.features.weights * probes.counts, misses**2), axis=0))
    hidden = jitter * sizes.mean() * pull.max() / ridge / m**0.5
    crowded = jnp.any(jnp.diag(factors.inner)[:-1] ** 2 < 4 * jitter * sizes)
    hidden = jnp.where(crowded, jnp.minimum(hidden, jnp.abs(misses).max()), 0)
    noise = jnp.finfo(beta.dtype).eps * jnp.sqrt(reach * jnp.max(sizes @ beta[:-1] ** 2))
    unsolved = jnp.where(asked, 0, jnp.abs(unsolved).max())
    return _SHORTFALL * bias + hidden + noise + 2 * unsolved
