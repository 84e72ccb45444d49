"""Inner products, norms and distances in a kernel's Hilbert space."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import safe_sqrt
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.points import Points, as_points, count, require_alike
from kernax._core.inputs.weights import without_removed
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    check_sample,
    constant_part,
    gram_diagonal,
    is_tolerable,
    lowered,
    noise_of,
    report_rounding,
    resolution,
    share_of,
    takes_points,
    usable_points,
)
from kernax.rkhs._function import Function, check_function, in_own_space, is_eager, same_space

_CANCELS = (
    "The terms of the expansion cancel to little more than their rounding. Fit it with more "
    "regularisation, standardise the points, or enable jax_enable_x64."
)


@in_own_space
def inner(f: Function, g: Function) -> jax.Array:
    """⟨f, g⟩ = Σᵢⱼ cᵢ dⱼ k(xᵢ, yⱼ), for functions of one kernel.

    Several outputs give all pairs, such as `(k, l)` for coefficients `(m, k)` and `(n, l)`.

    >>> f = kx.rkhs.Function(kx.kernels.Linear(), [[3.0, 4.0]], [1.0])
    >>> float(kx.rkhs.inner(f, 2 * f)), float(kx.rkhs.norm(f))
    (50.0, 5.0)
    """
    same = same_space(f, g)
    require_alike("f.points", f.points, "g.points", g.points)
    valid = same & check_function(f) & check_function(g)
    product, finite = _inner(f, g, valid, is_eager(g, (f,)))
    require_finite_result("inner", finite)
    return product


@in_own_space
def norm(f: Function) -> jax.Array:
    """‖f‖ = √⟨f, f⟩, one for each output, in O(n²) time.

    It is refused if the coefficients are so large that their terms cancel to rounding.
    """
    require_type("f", f, Function, "model.function")
    return _reported("norm", *_norm(f, None, check_function(f), is_eager(f, ())))


@in_own_space
def distance(f: Function, g: Function) -> jax.Array:
    """‖f - g‖, one for each output. Between two mean embeddings it is the biased MMD.

    Its square is a difference of sums, so a distance below about √ε ‖f‖ is rounding, and is given
    as 0, with a derivative of 0.

    >>> f, g = (kx.rkhs.mean_embedding(kx.kernels.Linear(), x) for x in ([0, 2], [5]))
    >>> float(kx.rkhs.distance(f, g))
    4.0
    """
    same_space(f, g)
    gap, both = f - g, (f + g).coefficients
    return _reported("distance", *_norm(gap, both, check_function(gap), is_eager(gap, ())))


@in_own_space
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


@takes_points()
def mean_embedding(kernel: Kernel, x: Points, *, weights: ArrayLike | None = None) -> Function:
    """μ = Σ wᵢ k(·, xᵢ) / Σ wᵢ, the function for which ⟨μ, f⟩ is the weighted mean of f(xᵢ).

    >>> kx.rkhs.mean_embedding(kx.kernels.Linear(), [0, 4], weights=[3, 1])([2])
    Array([2.], dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    return Function(kernel, *_mean(kernel, sample.x, sample.weights, checks.valid))


def _reported(name: str, value: jax.Array, finite: ArrayLike, error: ArrayLike) -> jax.Array:
    require_finite_result(name, finite)
    report_rounding(name, error, value, _CANCELS)
    return value


def _split_constant(f: Function) -> tuple[Kernel, jax.Array]:
    """Its kernel less the constant part, which would drown the rest, and that part."""
    sizes = jnp.abs(jax.lax.stop_gradient(f.coefficients)).reshape(count(f.points), -1)
    weights = sizes.max(axis=1) + ~sizes.any()
    return lowered(f.kernel, f.points, weights), constant_part(f.kernel, f.points, weights)


def _times(gram: Gram, v: jax.Array, skip_zeros: bool) -> jax.Array:
    return gram.times_sparse(v) if skip_zeros else gram.times(v)


@compiled("skip_zeros")
def _inner(f: Function, g: Function, valid: ArrayLike, skip_zeros: bool) -> tuple[jax.Array, Any]:
    c, d = f.coefficients, g.coefficients
    if not count(f.points) or not count(g.points):
        return c.T @ jnp.zeros((len(c), *d.shape[1:])), True
    kernel, constant = _split_constant(g)
    product = c.T @ _times(Gram.between(kernel, f.points, g.points), d, skip_zeros)
    product += constant * jnp.tensordot(c.sum(axis=0), d.sum(axis=0), 0)
    product = nan_unless(valid, product)
    return product, jnp.isfinite(product).all()


@compiled("skip_zeros")
def _norm(f: Function, larger: Any, valid: Any, skip_zeros: bool) -> tuple[jax.Array, Any, Any]:
    """‖f‖, whether it is finite, and its error relative to it, or to the norm of `larger`.

    Those are the coefficients of another function on the same points.
    """
    shape, n = f.coefficients.shape[1:], count(f.points)
    if not n:
        return jnp.zeros(shape), True, 0.0
    (kernel, constant), k = _split_constant(f), math.prod(shape)
    c = jnp.column_stack([f.coefficients] if larger is None else [f.coefficients, larger])
    gram = Gram.square(kernel, f.points)
    values = _times(gram, c, skip_zeros)
    squared = jnp.sum(c * values, axis=0) + constant * c.sum(axis=0) ** 2
    sizes = jnp.abs(c).max(axis=1)
    noise = jnp.maximum(resolution(gram, f.points, sizes).noise, noise_of(gram.diagonal))
    rounding = noise @ c[:, :k] ** 2
    if factors := gram.factors():  # Summing before squaring keeps twice the digits.
        squared = jnp.sum((factors[0].T @ c) * (factors[1].T @ c), axis=0)
        rounding *= 4 * jnp.finfo(c.dtype).eps
        rounding += jnp.sqrt(jax.lax.stop_gradient(rounding * squared[:k])) / 2

    squared, scale = nan_unless(valid, squared[:k]), jnp.maximum(squared[:k], squared[-k:])
    is_lost = squared <= rounding
    change = jnp.where(is_lost, jnp.sqrt(rounding), rounding / jnp.sqrt(squared) / 2)
    # A function whose values are all rounding is 0, as far as can be told.
    bounds = 4 * jnp.sqrt(noise[:, None] * (noise @ c[:, :k] ** 2)[None])
    is_zero = is_lost & jnp.all(
        jnp.abs(values[:, :k]) <= bounds, axis=0, where=(sizes > 0)[:, None]
    )
    error = jnp.where(is_zero, 0, share_of(change, safe_sqrt(scale)))
    value = nan_unless(is_tolerable(error), safe_sqrt(jnp.where(is_lost, 0, squared)))
    return value.reshape(shape), jnp.isfinite(squared).all(), error.max()


@compiled()
def _mean(kernel: Kernel, x: Points, weights: jax.Array, valid: Any) -> tuple[Points, jax.Array]:
    x, usable = usable_points(kernel, x)
    x = without_removed(x, weights)
    return x, nan_unless(valid & jnp.all(usable | (weights == 0)), weights / weights.sum())
