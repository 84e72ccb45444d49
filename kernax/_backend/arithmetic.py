"""Arithmetic that is as accurate on an accelerator as on a CPU.

A TPU's usual float32 `exp` is off by up to 116 units in the last place and its `log` by 4,030,
while every estimate of rounding in the library assumes one or two.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import has_tensor_cores, primitive

_ACCURATE = jax.lax.AccuracyMode.HIGHEST
# Six products of bfloat16 parts, summed in float32, keep all 24 bits of each factor.
_SPLIT = jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X6
# A smaller or thinner product is bound by its launch or by memory, and not by arithmetic.
_LARGE_WORK, _LARGE_SIDE = 2**24, 16


@primitive(cpu=jnp.exp)
def exp(x: Any) -> jax.Array:
    return jax.lax.exp(_inexact(x), accuracy=_ACCURATE)


@primitive(cpu=jnp.expm1)
def expm1(x: Any) -> jax.Array:
    return jax.lax.expm1(_inexact(x), accuracy=_ACCURATE)


@primitive(cpu=jnp.log)
def log(x: Any) -> jax.Array:
    x = _inexact(x)
    return _refined(jax.lax.log(x, accuracy=_ACCURATE), x, x - 1)


@primitive(cpu=jnp.log1p)
def log1p(x: Any) -> jax.Array:
    x = _inexact(x)
    return _refined(jax.lax.log1p(x, accuracy=_ACCURATE), x + 1, x)


def _refined(logarithm: jax.Array, x: Any, x_minus_one: Any) -> jax.Array:
    """One Newton step on eʸ = x. JAX's table of accuracy promises a better `exp`, but no `log`."""
    y, x, x_minus_one = jax.lax.stop_gradient((logarithm, x, x_minus_one))
    excess = jnp.where(x > 0.5, expm1(y) - x_minus_one, exp(y) - x) / x
    return logarithm - jnp.where(jnp.isfinite(excess) & (x > 2.0**-100), excess, 0)


@primitive(cpu=jax.nn.sigmoid)
def sigmoid(x: jax.Array) -> jax.Array:
    small = exp(jnp.where(x > 0, -x, x))  # Unlike -|x|, this is smooth on either branch.
    return jnp.where(x > 0, 1, small) / (1 + small)


@primitive(cpu=jnp.tanh)
def tanh(x: jax.Array) -> jax.Array:
    excess = expm1(-2 * jnp.where(x > 0, x, -x))
    return jnp.where(x > 0, -excess, excess) / (2 + excess)


@primitive(cpu=jax.nn.softplus)
def softplus(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, 0) + log1p(exp(jnp.where(x > 0, -x, x)))


@primitive(cpu=jax.nn.logsumexp)
def logsumexp(x: jax.Array, axis: int | None = None) -> jax.Array:
    top = jax.lax.stop_gradient(x.max(axis, keepdims=True))
    top = jnp.where(jnp.isfinite(top), top, 0)
    return log(exp(x - top).sum(axis)) + top.squeeze(axis)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b`, on a GPU's tensor cores if it is large, at float32's accuracy.

    The highest precision alone would leave them idle. A caller's lower precision is kept.
    """
    sides = (*a.shape[-2:], b.shape[-1]) if min(a.ndim, b.ndim) > 1 else (1,)
    large = min(sides) >= _LARGE_SIDE and np.prod(sides, dtype=float) >= _LARGE_WORK
    exact = jax.default_matmul_precision.value == "highest"
    split = large and exact and a.dtype == b.dtype == np.float32 and has_tensor_cores()
    return jnp.matmul(a, b, precision=_SPLIT if split else None)


def tile_times(tile: jax.Array, v: jax.Array) -> jax.Array:
    """`tile @ v`. A sum fuses with the tile's computation, where a product would store it."""
    return jnp.sum(tile * v[None, :], axis=1) if v.ndim == 1 else matmul(tile, v)


def safe_sqrt(squared: jax.Array) -> jax.Array:
    """A square root whose derivative at 0 is 0."""
    zero = squared <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def _inexact(x: Any) -> Any:
    return x if jnp.issubdtype(jnp.result_type(x), jnp.floating) else 1.0 * x
