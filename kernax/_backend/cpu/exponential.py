"""An exponential for the inner loop of kernel products."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The minimax polynomial for (2ᶠ - 1) / f on [-½, ½], highest power first. 2ᶠ is then within 2e-9.
_SERIES = (1.53533619e-4, 1.33988744e-3, 9.61843736e-3, 5.55033247e-2, 0.240226479, 0.693147203)
# Adding this rounds a float32 to a whole number, and leaves that plus 127 in its lowest bits.
_ROUNDER = np.float32(1.5 * 2**23 + 127)


@jax.custom_jvp
def fast_exp2(t: jax.Array) -> jax.Array:
    """2ᵗ for float32 t below 127, to one unit in the last place. On a CPU it is twice as fast.

    It cannot fuse with a matrix product or a sum as `jnp.exp` does, so it pays only for a stored
    tile that goes on to a product.
    """
    power, excess = _split_exp2(t)
    return (excess + 1) * power


fast_exp2.defjvps(lambda tangent, value, _: tangent * np.float32(np.log(2)) * value)


@jax.custom_jvp
def exp_less(t: jax.Array, level: Any) -> jax.Array:
    """At the cost of one exponential, where `expm1` alone takes two."""
    if t.dtype == np.float32:
        power, excess = _split_exp2(t * (1 / math.log(2)))
        return power * excess + (power - level)
    series = jnp.ones_like(t)
    for order in range(6, 1, -1):
        series = 1 + series * (t * (1 / order))
    return jnp.where(jnp.abs(t) < 2.0**-8, t * series + (1 - level), jnp.exp(t) - level)


exp_less.defjvps(lambda tangent, _, t, __: tangent * exp_less(t, 0), None)


def _split_exp2(t: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The power of 2 nearest to 2ᵗ, and the share by which 2ᵗ exceeds it."""
    t = jnp.where(t < -127, -127, t)  # An exponent field of 0 gives exactly 0.
    bits = jax.lax.bitcast_convert_type(t + _ROUNDER, np.int32)
    fraction = t - (bits - _ROUNDER.view(np.int32)).astype(np.float32)
    series = _SERIES[0] * fraction
    for coefficient in _SERIES[1:]:
        series = (series + coefficient) * fraction
    return jax.lax.bitcast_convert_type(bits << 23, np.float32), series
