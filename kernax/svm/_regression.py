"""ε-SVR and ν-SVR."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.passes import sums
from kernax._backend.smo.problem import Problem
from kernax._core.inputs.arrays import ArrayLike, as_real
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.labels import as_column
from kernax._core.inputs.origins import TargetOrigin, require_resolved, target_origin
from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import clean_rows
from kernax._core.record import data
from kernax._core.status import has_answer, nan_unless
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import Padding
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, check_sample, takes_points
from kernax.svm._dual.machine import Scale, fit_machine
from kernax.svm._fitting import Formulation, Setting, Start, as_nu, fit_model, model_fields
from kernax.svm._models import Regressor


@takes_points()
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

    `y` is `(n,)`, and `tol` is in its units, or in those of its spread if that is below 1. The
    other arguments and the cost are those of `svc`. See Vapnik, The Nature of Statistical Learning
    Theory (1995).

    >>> model = kx.svm.svr(kx.kernels.Linear(), [0, 1, 2], [0, 2, 4], C=100, epsilon=0.5)
    >>> model.w, model.intercept
    (Array([1.5], dtype=float32), Array(0.5, dtype=float32))
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    if not (intercept := as_flag("intercept", intercept)):
        require_resolved("svr", "y", as_column("y", y, len(sample.weights)), sample.weights)
    sample, y, origin = _as_targets(checks, y, sample, intercept)
    C, epsilon = checks.scalar("C", C), checks.scalar("epsilon", epsilon, allow_zero=True)
    form = _SVR(intercept, C, None, y, epsilon)
    model = fit_model("svr", checks, kernel, sample, form, init, tol, max_steps, mesh, progress)
    return _at(origin, model)


@takes_points(centered=True)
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
    sample, y, origin = _as_targets(checks, y, sample, intercept=True)
    form = _NuSVR(True, checks.scalar("C", C), as_nu(checks, nu), y, None)
    model = fit_model("nu_svr", checks, kernel, sample, form, init, tol, max_steps, mesh, progress)
    return _at(origin, model)


class _SVR(Formulation):
    y: jax.Array = data()
    epsilon: Any = data()

    def padded(self, pad: Padding) -> Self:
        return self.replace(y=pad.copies(self.y))

    def fit(self, setting: Setting, start: Start) -> Regressor:
        level, scale = _level_and_scale(self.y, setting, self.epsilon, self.intercept)
        box, totals = self.C * setting.weights, (jnp.zeros(()),) if self.intercept else ()
        problem = Problem(self.y - level, -box, box, totals, epsilon=self.epsilon)
        machine = fit_machine(setting.gram, problem, start, setting.limits, scale)
        fields = model_fields(setting, machine, level + machine.thresholds[0])
        return Regressor(**fields, epsilon=nan_unless(has_answer(machine.info), self.epsilon))


class _NuSVR(_SVR):
    def fit(self, setting: Setting, start: Start) -> Regressor:
        n, (level, scale) = len(self.y), _level_and_scale(self.y, setting, 0, intercept=True)
        # Each row has two variables, α and -α*, and each kind has a fixed sum.
        rows, above = np.tile(np.arange(n), 2), np.arange(2 * n) < n
        box, half = self.C * setting.weights[rows], self.C * self.nu * setting.weights.sum() / 2
        lower, upper = jnp.where(above, 0, -box), jnp.where(above, box, 0)
        problem = Problem((self.y - level)[rows], lower, upper, (half, -half), above)
        start = jnp.zeros_like(box) if start is None else start[rows]
        machine = fit_machine(setting.gram.among(rows), problem, start, setting.limits, scale)
        machine = machine._replace(
            coefficients=machine.coefficients.reshape(2, -1).sum(axis=0),
            slacks=machine.slacks.reshape(2, -1).sum(axis=0),
        )
        high, low = machine.thresholds
        fields = model_fields(setting, machine, level + (high + low) / 2)
        return Regressor(**fields, epsilon=nan_unless(has_answer(machine.info), (high - low) / 2))


def _level_and_scale(
    y: jax.Array, setting: Setting, epsilon: ArrayLike, intercept: bool
) -> tuple[ArrayLike, Scale]:
    """A typical target, and the scale of the others. An outlier changes neither.

    The intercept absorbs that level, so that a large one costs no precision.
    """
    y, epsilon, live = jax.lax.stop_gradient((y, epsilon, setting.weights > 0))
    (n_live,) = sums(live.astype(np.int32))
    places = (np.array([0, 0.05, 0.5, 0.95, 1]) * (n_live - 1) + 0.5).astype(np.int32)
    ranked = jnp.sort(jnp.where(live, y, jnp.inf))[places]
    level = ranked[2] if intercept else 0
    widest, usual = (jnp.abs(ends - level).max() for ends in (ranked, ranked[1:4]))
    widest = jnp.where(widest > 0, widest, 1)
    usual = jnp.clip(jnp.where(usual > 0, usual, widest), epsilon, widest)
    return level, Scale(jnp.minimum(usual, 1), usual, widest)


def _as_targets(
    checks: Checks, y: ArrayLike, sample: Sample, intercept: bool
) -> tuple[Sample, Any, TargetOrigin | None]:
    """The sample, and the targets less the origin that they may need."""
    y = as_column("y", y, len(sample.weights))
    origin = target_origin(y, sample.weights) if intercept else None
    y = as_real("y", y if origin is None else origin.taken_from(y))
    y, kept = clean_rows(checks, "y", y, sample.weights)
    return sample._replace(kept=sample.kept & kept), y, origin


def _at(origin: TargetOrigin | None, model: Regressor) -> Regressor:
    if origin is None:
        return model
    return model.replace(intercept=origin.added_to(model.intercept), _origin=origin)
