"""Kernel ridge regression on a few centres, for millions of rows."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.loops import solve_apart
from kernax._core.arrays import ArrayLike, as_key, as_size, is_traced
from kernax._core.blocks import require_room
from kernax._core.checks import Checks, as_flag, require_type
from kernax._core.compile import compiled
from kernax._core.implicit import implicit_solution
from kernax._core.mesh import gather_rows, takes_mesh
from kernax._core.points import Points, where_rows
from kernax._core.sampling import draw_distinct
from kernax._core.status import Info, Status, make_info, report
from kernax._core.warn import ConvergenceWarning, warn
from kernax.kernels._affine import as_affine
from kernax.kernels._gram.operator import Gram
from kernax.kernels._inputs import Sample
from kernax.kernels._kernel import Kernel
from kernax.linalg._cg import Operator, dot
from kernax.linalg._cholesky import ACCURACY
from kernax.linalg._conjugate_gradients import as_limits
from kernax.linalg._eigenpairs import as_start
from kernax.linalg._refinement import Limits
from kernax.linalg._weighted import by_row
from kernax.regression._falkon import Features, Preconditioner, least_jitter, precondition, solve
from kernax.regression._least_squares import fit_linear
from kernax.regression._ridge_model import KernelRidge, make_model
from kernax.regression._ridge_problem import check_regression, set_up

# What the jitter hides is lost as what the centres miss is, so more is allowed than for rounding.
_MOST_BIAS = 1e-2
# Its effect to first order misses the directions that it has damped most, by about this factor.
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
    that may move a fitted value by 1% of max |y|, the status is `ILL_CONDITIONED`. Derivatives
    hold the choice of centres fixed. See Rudi, Carratino and Rosasco, FALKON (2017).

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
            values‖ / ‖y‖. By default it aims at 1e-4, or 1e-10 in float64, and accepts 1e-3 if
            rounding stops it sooner.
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
    sample, y = check_regression(checks, kernel, x, y, weights)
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
    crowded: Any = False
    if form and form.n_features <= m:
        model = _fit_on_axes(kernel, sample, y, ridge, checks.valid, m, intercept, mesh)
    else:
        floor = ACCURACY if tol is None else 0.0
        model, crowded = _fit(
            key, kernel, sample, y, ridge, start, limits, floor, m, intercept, mesh
        )
    if is_traced(crowded) or not crowded:
        report("nystrom_ridge", model)
    else:
        warn(
            "nystrom_ridge ended with ILL_CONDITIONED: the centres are too alike for the "
            "precision, so the fit may be off by 1% of max |y| or more, most of all at outlying "
            "rows. Use fewer centres, a narrower kernel, jax_enable_x64 or kernel_ridge.",
            ConvergenceWarning,
        )
    return model


@compiled("m", "intercept", "mesh")
def _fit_on_axes(
    kernel: Kernel,
    sample: Sample,
    y: jax.Array,
    ridge: jax.Array,
    valid: Any,
    m: int,
    intercept: bool,
    mesh: Mesh | None,
) -> KernelRidge:
    """Centres that span the kernel's whole space, and in which no function cancels."""
    form, used = as_affine(kernel, sample.x), sample.weights[:, None] > 0
    assert form is not None
    features, centers = form.features(sample.x), form.axes(sample.x, sample.weights, m)
    linear = fit_linear(sample._replace(x=features), y, ridge, valid, intercept, mesh)
    w = linear.coefficients.reshape(form.n_features, -1)
    # Predictions are summed from the origin, however far from it the rows are.
    terms = jnp.max(jnp.abs(features) @ jnp.abs(w), axis=0, where=used, initial=0)
    sizes = jnp.max(jnp.abs(y).reshape(len(y), -1), axis=0, where=used, initial=0)
    rounding = jnp.finfo(w.dtype).eps * jnp.max(terms / jnp.where(sizes > 0, sizes, 1))
    info = make_info(
        valid=linear.info.status != Status.INVALID_INPUT,
        converged=True,
        ill_conditioned=~linear.info.converged | (rounding > ACCURACY),
        steps=0,
        residual=jnp.maximum(linear.info.residual, rounding),
    )
    beta = form.coefficients(w, centers).reshape(m, *y.shape[1:])
    return make_model(kernel, kernel, centers, beta, linear.intercept, info)


@compiled("m", "intercept", "mesh")
def _fit(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    y: jax.Array,
    ridge: jax.Array,
    start: tuple[jax.Array, jax.Array] | None,
    limits: Limits,
    floor: ArrayLike,
    m: int,
    intercept: bool,
    mesh: Mesh | None,
) -> tuple[KernelRidge, jax.Array]:
    """The model, and whether the jitter alone kept it from converging."""
    x, y, weights, level, valid = set_up(kernel, sample, y, limits.valid, intercept, mesh)
    indices = draw_distinct(key, jax.lax.stop_gradient(weights), m)
    centers, counts = gather_rows(mesh, (x, weights), indices)
    centers = where_rows(counts > 0, centers, jax.tree.map(lambda leaf: leaf[0], centers))
    gram = Gram.between(kernel, centers, centers).matrix()
    limits = limits.replace(valid=valid & jnp.isfinite(gram).all())
    used = (counts > 0) & (jnp.diag(gram) != 0)
    gram = jnp.where(used[:, None] & used[None, :], gram, jnp.eye(m, dtype=gram.dtype))
    jitter = solve_apart(lambda: least_jitter(gram)) * jnp.diag(gram)
    penalty = gram + jnp.diag(jitter)
    features = Features(
        Gram.between(kernel, x, centers, mesh), weights, jnp.append(used, intercept)
    )
    ridges = jnp.append(jnp.full(m, ridge), 0 if intercept else 1)

    def find() -> tuple[jax.Array, Preconditioner, Info, jax.Array]:
        targets = by_row(weights > 0, y)
        size = jnp.abs(targets).max(axis=0, keepdims=True)
        unit = jnp.where(size > 0, size, 1)  # So that no square underflows.
        targets /= unit
        factors, probes, first = precondition(features, targets, penalty, ridges)
        if start is not None:
            first = jnp.concatenate([start[0], (start[1] - level)[None]])
            first = by_row(features.used, jnp.where(size > 0, first / unit, 0))
        squared = dot(by_row(weights, targets), targets)
        end = solve(features, factors, limits, first, squared, targets)
        # What the jitter does to β, to first order. It shows most at the rows of high leverage.
        bias = factors.lift(factors.whiten(by_row(ridges * jnp.append(jitter, 0), end.x)))
        bias = jnp.abs(by_row(probes.weights > 0, probes.times(bias))).max()
        info = end.info(limits, floor)
        crowded = info.converged & (_SHORTFALL * bias > _MOST_BIAS)
        # Factors that are not finite come from an indefinite kernel, or from rounding.
        unsound = ~jnp.isfinite(factors.outer[-1, -1]) | crowded
        status = jnp.where(limits.valid & unsound, Status.ILL_CONDITIONED, info.status)
        return end.x * unit, factors, info.replace(status=status.astype(info.status.dtype)), crowded

    beta, factors, info, crowded = solve_apart(find)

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
    return make_model(kernel, kernel, centers, beta[:-1], level + beta[-1], info), crowded
