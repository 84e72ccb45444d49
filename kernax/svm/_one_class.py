"""The one-class SVM."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.smo.problem import Problem
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.limits import Limits
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, check_sample, takes_points
from kernax.svm._advice import report_machine
from kernax.svm._dual.machine import Scale, fit_machine
from kernax.svm._fitting import Start, as_limits, as_nu, as_start, model_fields, set_up
from kernax.svm._models import OneClass


@takes_points()
@takes_mesh
def one_class(
    kernel: Kernel,
    x: Points,
    *,
    nu: ArrayLike = 0.5,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: OneClass | ArrayLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> OneClass:
    """A region that holds all but a share ν of the weight.

    It minimises ½‖f‖² + Σ wᵢ max(0, ρ - f(xᵢ)) - νWρ, where W is the total weight, and the
    decision is f(x) - ρ. The decisions scale with νW and with the kernel, and where they are small
    `tol` shrinks with them. The other arguments and the cost are those of `svc`. See Schölkopf,
    Platt, Shawe-Taylor, Smola and Williamson, Neural Computation 13 (2001).

    >>> kx.svm.one_class(kx.kernels.Gaussian(), [0, 1, 2], nu=0.1).predict([1, 3])
    Array([ 1, -1], dtype=int32)
    """
    checks = Checks()
    sample, nu = check_sample(checks, kernel, x, weights), as_nu(checks, nu)
    start = as_start(checks, init, sample.weights.shape)
    limits = as_limits(checks, "one_class", len(sample.weights), tol, max_steps, progress)
    pad = padding_for(sample.x, kernel, sample, nu, start, limits, mesh)
    model = pad.trim(_fit(kernel, sample.padded(pad), nu, pad.zeros(start), limits, mesh))
    report_machine("one_class", model, sample)
    return model


@compiled("mesh")
def _fit(
    kernel: Kernel, sample: Sample, nu: jax.Array, start: Start, limits: Limits, mesh: Mesh | None
) -> OneClass:
    setting = set_up(kernel, sample, limits, mesh, recenter=False)
    gram, weights = setting.gram, setting.weights
    total, zeros = nu * weights.sum(), jnp.zeros_like(weights)
    # The decisions vary by νW times a squared distance, or by one row's term if k is narrow.
    one = jnp.full(2, weights.argmax())
    distances = gram.diagonal + gram.diagonal[one][0] - 2 * gram.take(cols=one).matrix()[:, 0]
    unit = jnp.minimum(nu * weights @ distances / 4, jnp.max(weights * gram.diagonal))
    scale = Scale(jax.lax.stop_gradient(jnp.clip(unit, 0, 1)), most=np.inf)
    problem = Problem(zeros, zeros, weights, (total,))
    machine = fit_machine(gram, problem, zeros if start is None else start, setting.limits, scale)
    return OneClass(**model_fields(setting, machine, machine.thresholds[0]))
