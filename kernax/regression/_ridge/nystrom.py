"""Kernel ridge regression on a few centres, for millions of rows."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, as_key
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.chunks import or_in_chunks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.limits import Limits
from kernax._core.status import has_answer, nan_unless
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution
from kernax._core.transforms.mesh import takes_mesh
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, as_affine, takes_points
from kernax.linalg._internal import (
    Operator,
    as_cg_limits,
    by_row,
    column_sizes,
    dot,
    nan_unless_solved,
    tangent_limits,
)
from kernax.regression._ridge.centers import basis_of
from kernax.regression._ridge.falkon import (
    solve,
)
from kernax.regression._ridge.linear_kernel import fit_on_axes
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.problem import NYSTROM_STEPS, Targets, check_regression, set_up
from kernax.regression._ridge.search import (
    as_start_of,
    check_centers,
    report_nystrom,
    ridges_of,
    search,
)
from kernax.regression._ridge.streaming import fit_in_chunks
from kernax.rkhs import Function


@or_in_chunks(fit_in_chunks)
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
    max_steps: int | None = None,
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
        x: the n points, or `kx.chunks` of them. Then a step is one pass over those.
        y: `(n,)` targets, or `(n, k)` for k outputs.
        n_centers: m. Distinct rows are drawn, in proportion to their weights.
        ridge: the positive factor of ‖f‖², as in `kernel_ridge`. Falkon's λ is ridge / n.
        intercept: whether to fit an unpenalised constant.
        weights: `(n,)` counts.
        tol: the largest preconditioned residual to accept, which is about ‖error of the fitted
            values‖ / ‖y‖. By default it aims at 1e-4, or 1e-10 in float64, and rounding may stop
            it sooner.
        max_steps: the most steps to take: by default 200, after which a fit that is still far
            off is refused.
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
    m, ridge = check_centers(n_centers, len(y)), checks.scalar("ridge", ridge)
    start = None if init is None else as_start_of(checks, init, (m, *y.shape[1:]))
    limits = as_cg_limits(checks, "nystrom_ridge", tol, max_steps, progress, NYSTROM_STEPS)
    key, form = as_key(key), as_affine(kernel, sample.x)
    if form and (d := form.n_features) <= m:
        require_room(f"Factorising {len(y):,} × {d:,} features", 4 * len(y) * d, "Use fewer rows.")
        model = fit_on_axes(kernel, sample, targets, ridge, checks.valid, m, intercept, False, mesh)
        report_nystrom(model, "Some features are nearly dependent. Drop one, raise ridge,")
    else:
        options = tol is not None, m, intercept, mesh
        model = _fit(key, kernel, sample, targets, ridge, start, limits, *options)
        report_nystrom(model)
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
    ridges = ridges_of(ridge, m, intercept)
    indices, _, (beta, factors, jitter, _, info) = solve_apart(
        lambda: search(key, kernel, problem, ridges, start, limits, own_tol, intercept, mesh)
    )
    centers, gram, features = basis_of(kernel, problem, indices, intercept, mesh)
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
