"""The one-class SVM."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.smo.problem import Problem
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.transforms.mesh import takes_mesh
from kernax.kernels import Kernel
from kernax.kernels._internal import check_sample, takes_points
from kernax.svm._dual.machine import Scale, fit_machine
from kernax.svm._fitting import Formulation, Setting, Start, as_nu, fit_model, model_fields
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
    options = init, tol, max_steps, mesh, progress
    return fit_model("one_class", checks, kernel, sample, _OneClass(False, None, nu), *options)


class _OneClass(Formulation):
    def fit(self, setting: Setting, start: Start) -> OneClass:
        gram, weights, nu = setting.gram, setting.weights, self.nu
        total, zeros = nu * weights.sum(), jnp.zeros_like(weights)
        # The decisions vary by νW times a squared distance, or by one row's term if k is narrow.
        one = jnp.full(2, weights.argmax())
        distances = gram.diagonal + gram.diagonal[one][0] - 2 * gram.take(cols=one).matrix()[:, 0]
        unit = jnp.minimum(nu * weights @ distances / 4, jnp.max(weights * gram.diagonal))
        scale = Scale(jax.lax.stop_gradient(jnp.clip(unit, 0, 1)), most=np.inf)
        problem, start = Problem(zeros, zeros, weights, (total,)), zeros if start is None else start
        machine = fit_machine(gram, problem, start, setting.limits, scale)
        return OneClass(**model_fields(setting, machine, machine.thresholds[0]))
