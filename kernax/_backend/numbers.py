"""Running sums, and the floats in their order."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import primitive
from kernax._backend.cpu import small


@primitive(cpu=small.running_sum)
def running_sum(lengths: jax.Array) -> jax.Array:
    """Of `(n,)` whole numbers, as int32."""
    return jnp.cumsum(lengths, dtype=np.int32)


def nth_float(n: jax.Array) -> jax.Array:
    """The floats of the same width as the integers n, counted from 0 up to infinity.

    They have the bits of n, but a TPU cannot cast 64 bits. Those too small to be normal may be 0.
    """
    limits = np.finfo(f"float{8 * n.dtype.itemsize}")
    powers = np.r_[0, np.ldexp(1.0, np.arange(limits.minexp, limits.maxexp)), np.inf]
    fraction = (n & (2**limits.nmant - 1)).astype(limits.dtype) * limits.eps
    return (1 + fraction) * jnp.take(powers.astype(limits.dtype), n >> limits.nmant, mode="clip")


def power_of_two(exponent: jax.Array) -> jax.Array:
    """2 to a whole exponent, exactly, which `2.0 ** exponent` is not on an accelerator."""
    limits = np.finfo(exponent.dtype)
    field = jnp.clip(exponent, limits.minexp, limits.maxexp - 1) - limits.minexp + 1
    return nth_float(field.astype(f"int{limits.bits}") << limits.nmant)
