"""Weighted sums of Gaussians that do not underflow."""

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import exp
from kernax._core.inputs.arrays import ArrayLike

# Only a row of weight 0 can be nearer than the nearest. Its term must stay finite, to count as 0.
_LARGEST_EXPONENT = 60


def relative_gaussians(
    squared: jax.Array, shares: jax.Array, precision: ArrayLike = 1.0
) -> tuple[jax.Array, jax.Array]:
    """shares · exp(precision (nearest - r²) / 2), and `nearest`, the least r² that counts."""
    largest = jnp.finfo(squared.dtype).max
    nearest = jnp.min(jax.lax.stop_gradient(squared), axis=1, where=shares > 0, initial=largest)
    exponents = precision / 2 * (nearest[:, None] - squared)
    return shares * exp(jnp.minimum(exponents, _LARGEST_EXPONENT)), nearest
