"""ε-SVR and ν-SVR."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.smo.problem import Problem
from kernax._core.arrays import ArrayLike, as_real, warn_if_unresolved
from kernax._core.checks import Checks, as_flag
from kernax._core.compile import compiled
from kernax._core.labels import as_column
from kernax._core.mesh import takes_mesh
from kernax._core.points import Points
from kernax._core.status import nan_unless, report
from kernax._core.weights import clean_rows
from kernax.kernels._inputs import Sample, check_sample
from kernax.kernels._kernel import Kernel
from kernax.svm._dual.machine import Limits, fit_machine
from kernax.svm._fitting import as_limits, as_nu, as_start, model_fields, set_up
from kernax.svm._models import Regressor


@takes_mesh
def svr(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    epsilon: ArrayLike = 0.1,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: Regressor | ArrayLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Regressor:
    """Support vector regression: minimise ½‖f‖² + C Σ wᵢ max(0, |yᵢ - f(xᵢ) - b| - ε).

    `y` is `(n,)`, and `tol` is in its units. The other arguments and the cost are those of `svc`.
    See Vapnik, The Nature of Statistical Learning Theory (1995).

    >>> model = kx.svm.svr(kx.kernels.Linear(), [0, 1, 2], [0, 2, 4], C=100, epsilon=0.5)
    >>> model.w, model.intercept
    (Array([1.5], dtype=float32), Array(0.5, dtype=float32))
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    y, C = _as_targets(checks, y, sample.weights), checks.scalar("C", C)
    epsilon = checks.scalar("epsilon", epsilon, allow_zero=True)
    start = as_start(checks, init, y.shape)
    limits = as_limits(checks, "svr", len(y), tol, max_steps, progress)
    model = _fit_svr(
        kernel, sample, y, C, epsilon, start, limits, mesh, as_flag("intercept", intercept)
    )
    report("svr", model)
    return model


@takes_mesh
def nu_svr(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    nu: ArrayLike = 0.5,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: Regressor | ArrayLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Regressor:
    """`svr` with the tube chosen so that at most a share ν of the weight lies outside it.

    At least ν of the weight is on support vectors, and `model.epsilon` is the half-width found.
    See Schölkopf, Smola, Williamson and Bartlett, Neural Computation 12 (2000).

    >>> kx.svm.nu_svr(kx.kernels.Constant(0), np.zeros(4), [0, 1, 3, 4], nu=0.25).epsilon
    Array(2., dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    y, C, nu = _as_targets(checks, y, sample.weights), checks.scalar("C", C), as_nu(checks, nu)
    start = as_start(checks, init, y.shape)
    limits = as_limits(checks, "nu_svr", len(y), tol, max_steps, progress)
    model = _fit_nu_svr(kernel, sample, y, C, nu, start, limits, mesh)
    report("nu_svr", model)
    return model


@compiled("mesh", "intercept")
def _fit_svr(
    kernel: Kernel,
    sample: Sample,
    y: jax.Array,
    C: Any,
    epsilon: Any,
    start: Any,
    limits: Limits,
    mesh: Mesh | None,
    intercept: bool,
) -> Regressor:
    setting, box = set_up(kernel, sample, limits, mesh, recenter=intercept), C * sample.weights
    level = _level(y, sample.weights) if intercept else 0
    problem = Problem(y - level, -box, box, (jnp.zeros(()),) if intercept else (), epsilon=epsilon)
    machine = fit_machine(setting.gram, problem, start, setting.limits)
    fields = model_fields(setting, machine, level + machine.thresholds[0])
    return Regressor(**fields, epsilon=nan_unless(setting.limits.valid, epsilon))


@compiled("mesh")
def _fit_nu_svr(
    kernel: Kernel,
    sample: Sample,
    y: jax.Array,
    C: Any,
    nu: Any,
    start: Any,
    limits: Limits,
    mesh: Mesh | None,
) -> Regressor:
    setting, level = set_up(kernel, sample, limits, mesh, recenter=True), _level(y, sample.weights)
    # Each row has two variables, α and -α*, and each kind has a fixed sum.
    rows, above = np.tile(np.arange(len(y)), 2), np.arange(2 * len(y)) < len(y)
    box, half = C * sample.weights[rows], C * nu * sample.weights.sum() / 2
    lower, upper = jnp.where(above, 0, -box), jnp.where(above, box, 0)
    problem = Problem((y - level)[rows], lower, upper, (half, -half), above)
    start = jnp.zeros_like(box) if start is None else start[rows]
    machine = fit_machine(setting.gram.among(rows), problem, start, setting.limits)
    machine = machine._replace(
        coefficients=machine.coefficients.reshape(2, -1).sum(axis=0),
        slacks=machine.slacks.reshape(2, -1).sum(axis=0),
    )
    high, low = machine.thresholds
    fields = model_fields(setting, machine, level + (high + low) / 2)
    return Regressor(**fields, epsilon=nan_unless(setting.limits.valid, (high - low) / 2))


def _level(y: jax.Array, weights: jax.Array) -> jax.Array:
    """A typical target. The intercept absorbs it, so that a large one costs no precision."""
    return jax.lax.stop_gradient(weights / weights.sum() @ y)


def _as_targets(checks: Checks, y: ArrayLike, weights: Any) -> Any:
    y = as_column("y", y, len(weights))
    warn_if_unresolved("y", y)
    return clean_rows(checks, "y", as_real("y", y), weights)[0]
