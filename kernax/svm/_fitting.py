"""The path of a fit, which the five machines share. Each brings its own `Formulation`."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.passes import maxima_and_sums
from kernax._core.inputs.arrays import ArrayLike, as_real
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits, check_limits
from kernax._core.record import Record, data, static
from kernax._core.status import Info, Status, has_answer, nan_unless
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import Padding, padding_for
from kernax._core.transforms.progress import close_progress
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, recentered, shift_of_origin, usable_sample
from kernax.rkhs import Function
from kernax.rkhs._internal import has_origin
from kernax.svm._advice import report_machine
from kernax.svm._dual.machine import Machine
from kernax.svm._models import Model
from kernax.svm._one_vs_one import sum_by_pair

Start = jax.Array | None
"""The dual coefficients to start from, if there are any."""


class Setting(NamedTuple):
    """The points of a fit, ready for the solver."""

    kernel: Kernel
    x: Points
    weights: jax.Array
    gram: Gram
    limits: Limits


class Formulation(Record):
    """What sets one machine apart: its targets, its parameters and its dual problem."""

    intercept: bool = static()
    """Whether the coefficients sum to 0, so that the kernel may move its origin."""
    C: Any = data()
    nu: Any = data()
    """Either may be None."""

    def coefficient_shape(self, n: int) -> tuple[int, ...]:
        return (n,)

    def padded(self, pad: Padding) -> Self:
        return self

    def fit(self, setting: Setting, start: Start) -> Model:
        raise NotImplementedError


def fit_model(
    name: str,
    checks: Checks,
    kernel: Kernel,
    sample: Sample,
    formulation: Formulation,
    init: Model | ArrayLike | None,
    tol: ArrayLike,
    max_steps: int | None,
    mesh: Mesh | None,
    progress: bool,
) -> Any:
    """The rest of the public function `name`, once it has checked its own arguments."""
    n, given = len(sample.weights), np.bool_(max_steps is not None)
    start = _as_start(checks, init, formulation.coefficient_shape(n))
    max_steps = max_steps if given else max(10**7, 100 * n)  # LIBSVM's default.
    bar = name if progress else None
    limits = check_limits(checks, tol, max_steps, keep_iterate=given, progress=bar)
    pad = padding_for(sample.x, kernel, sample, formulation, start, limits, mesh)
    padded = sample.padded(pad), formulation.padded(pad), pad.zeros(start)
    model = pad.trim(_fit(kernel, *padded, limits, mesh))
    report_machine(name, model, sample, formulation.C)
    return model


def as_nu(checks: Checks, nu: ArrayLike) -> Any:
    nu = checks.scalar("nu", nu)
    checks.each("nu", nu, lambda value: value <= 1, "at most 1")
    return nu


def _as_start(checks: Checks, init: Model | ArrayLike | None, shape: tuple[int, ...]) -> Start:
    if init is None:
        return None
    start = as_real("init", init.dual_coefficients if isinstance(init, Model) else init)
    if start.shape != shape:
        raise ValueError(
            f"init must be a model fitted to the same rows and not compacted, or its dual "
            f"coefficients of shape {shape}, but has shape {start.shape}."
        )
    checks.finite("init", start)
    return start


@compiled("mesh")
def _fit(
    kernel: Kernel, sample: Sample, form: Formulation, start: Start, limits: Limits, mesh: Any
) -> Model:
    (x, weights, _), valid = usable_sample(kernel, sample, limits.valid, mesh)
    limits = limits.replace(valid=valid)
    working = recentered(kernel, x, sample.weights) if form.intercept else kernel
    return form.fit(Setting(kernel, x, weights, Gram.square(working, x, mesh), limits), start)


def model_fields(
    setting: Setting, machine: Machine, offset: jax.Array, labels: Any = None
) -> dict[str, Any]:
    """The fields of a `Model`, from one machine or from several along the last axis."""
    info = _worst(machine.info)
    if setting.limits.progress:
        close_progress(setting.limits.progress, info.steps)
    valid, coefficients = has_answer(info), machine.coefficients
    numbers = {
        "intercept": offset,
        "objective": machine.objective,
        "primal_objective": machine.primal_objective,
        "margin": machine.margin,
        "slacks": machine.slacks,
        "_offset": offset,
    }
    if has_origin(setting.gram.kernel):
        numbers["intercept"] += _shifts(setting, coefficients, labels)
    x, labels = without_removed((setting.x, labels), setting.weights)
    return nan_unless(valid, numbers) | {
        "support": valid & jnp.any(coefficients.reshape(len(coefficients), -1) != 0, axis=1),
        "info": info,
        "_expansion": Function(setting.kernel, x, nan_unless(valid, coefficients)),
        "_recentered": setting.gram.kernel,
        "_labels": labels,
    }


def _shifts(setting: Setting, coefficients: jax.Array, labels: Any) -> jax.Array:
    """`shift_of_origin` for each machine."""

    def shift(alpha: jax.Array) -> jax.Array:
        return shift_of_origin(setting.gram.kernel, setting.x, alpha, setting.gram.mesh)

    if labels is None:
        return shift(coefficients)
    # It is linear, so each row's share serves all pairs, which are too many to hold a column each.
    shares = jax.grad(shift)(jax.lax.stop_gradient(jnp.abs(coefficients).max(axis=1)))
    return sum_by_pair(shares[:, None], coefficients, labels)[0]


def _worst(info: Info) -> Info:
    """One outcome for several machines."""
    if info.status.ndim == 0:
        return info
    (status, residual, refused), (steps,) = maxima_and_sums(
        [info.status, info.residual, info.refused], [info.steps.astype(info.residual.dtype)]
    )
    steps = jnp.minimum(steps, 2**31 - 128).astype(np.int32)
    return Info(status, steps, residual, refused & (status != Status.INVALID_INPUT))
