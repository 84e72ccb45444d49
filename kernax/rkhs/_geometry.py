"""Inner products, norms and distances in a kernel's Hilbert space."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import safe_sqrt
from kernax._core.arrays import ArrayLike
from kernax._core.checks import Checks, require_type
from kernax._core.compile import compiled
from kernax._core.points import Points, as_points, require_alike
from kernax._core.status import nan_unless
from kernax.kernels._gram.functions import gram_diagonal
from kernax.kernels._gram.points import usable_points
from kernax.kernels._inputs import check_sample
from kernax.kernels._kernel import Kernel
from kernax.rkhs._function import Function, same_space


def inner(f: Function, g: Function) -> jax.Array:
    """⟨f, g⟩ = Σᵢⱼ cᵢ dⱼ k(xᵢ, yⱼ), for functions of one kernel.

    Several outputs give all pairs, such as `(k, l)` for coefficients `(m, k)` and `(n, l)`.

    >>> f = kx.rkhs.Function(kx.kernels.Linear(), [[3.0, 4.0]], [1.0])
    >>> float(kx.rkhs.inner(f, 2 * f)), float(kx.rkhs.norm(f))
    (50.0, 5.0)
    """
    same = same_space(f, g)
    return nan_unless(same, jnp.matmul(f.coefficients.T, g(f.points), precision="highest"))


def norm(f: Function) -> jax.Array:
    """‖f‖ = √⟨f, f⟩, one for each output, in O(n²) time."""
    require_type("f", f, Function, "model.function")
    return safe_sqrt(jnp.sum(f.coefficients * f(f.points), axis=0))


def distance(f: Function, g: Function) -> jax.Array:
    """‖f - g‖, one for each output. Between two mean embeddings it is the biased MMD.

    Its square is a difference of sums, so a distance below about √ε ‖f‖ is rounding.

    >>> f, g = (kx.rkhs.mean_embedding(kx.kernels.Linear(), x) for x in ([0, 2], [5]))
    >>> float(kx.rkhs.distance(f, g))
    4.0
    """
    same_space(f, g)
    return norm(f - g)


def value_bound(f: Function, x: Points) -> jax.Array:
    """√k(x, x) ‖f‖ in the shape of `f(x)`: no function of that norm has a larger |f(x)|.

    Its largest value over the domain is the uniform bound κ‖f‖, where κ² = sup k(x, x).

    >>> f = kx.rkhs.Function(kx.kernels.Linear(), [[3.0, 4.0]], [1.0])
    >>> kx.rkhs.value_bound(f, [[1.0, 0.0], [0.0, 2.0]])
    Array([ 5., 10.], dtype=float32)
    """
    size = norm(f)
    require_alike("x", x := as_points("x", x, allow_empty=True), "f.points", f.points)
    return jnp.tensordot(safe_sqrt(gram_diagonal(f.kernel, x)), size, 0, precision="highest")


def mean_embedding(kernel: Kernel, x: Points, *, weights: ArrayLike | None = None) -> Function:
    """μ = Σ wᵢ k(·, xᵢ) / Σ wᵢ, the function for which ⟨μ, f⟩ is the weighted mean of f(xᵢ).

    >>> kx.rkhs.mean_embedding(kx.kernels.Linear(), [0, 4], weights=[3, 1])([2])
    Array([2.], dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    return Function(kernel, *_mean(kernel, sample.x, sample.weights, checks.valid))


@compiled()
def _mean(kernel: Kernel, x: Points, weights: jax.Array, valid: Any) -> tuple[Points, jax.Array]:
    x, usable = usable_points(kernel, x, weights)
    return x, nan_unless(valid & jnp.all(usable | (weights == 0)), weights / weights.sum())
