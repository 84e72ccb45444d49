"""Ridge regression with a linear kernel, solved as `least_squares` and held on the axes.

On the rows, α is the residuals over the ridge, and Σ αᵢ k(·, xᵢ) cancels as the ridge falls.
"""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import as_matrix
from kernax._core.status import Status, has_answer, nan_unless
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, as_affine
from kernax.regression._ridge.least_squares import fit_linear
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.problem import Targets
from kernax.regression._system.rounding import direct_info, target_sizes
from kernax.rkhs._internal import OnAxes


@compiled("size", "intercept", "dual", "mesh")
def fit_on_axes(
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    ridge: jax.Array,
    valid: ArrayLike,
    size: int,
    intercept: bool,
    dual: bool,
    mesh: Mesh | None,
) -> KernelRidge:
    """A model on `size` points that span the kernel's whole space, with α too if `dual`."""
    form, weights, y = as_affine(kernel, sample.x), sample.weights, targets.values
    assert form is not None
    x, axes = as_matrix(sample.x), form.axes(sample.x, weights, size)
    origin = jax.lax.stop_gradient(weights / weights.sum() @ x) * intercept
    features = form.features(x - origin[None])
    linear, alpha = fit_linear(sample._replace(x=features), targets, ridge, valid, intercept, mesh)
    w = linear.coefficients.reshape(form.n_features, -1)
    terms = jnp.max(jnp.abs(features) @ jnp.abs(w), axis=0, where=weights[:, None] > 0, initial=0)
    rounding = jnp.finfo(w.dtype).eps * jnp.max(terms[None] / target_sizes(y, weights))
    valid = linear.info.status != Status.INVALID_INPUT
    info = direct_info(valid, jnp.fmax(linear.info.residual, rounding))
    beta = form.coefficients(w, axes).reshape(size, *y.shape[1:])
    shift = (jnp.sqrt(form.slope) * origin @ w[: len(origin)]).reshape(y.shape[1:])
    beta, offset, alpha = nan_unless(has_answer(info), (beta, linear.intercept, alpha))
    function = OnAxes(kernel, axes, beta)
    return KernelRidge(
        function, offset - shift, info, kernel, offset, origin, alpha if dual else None
    )
