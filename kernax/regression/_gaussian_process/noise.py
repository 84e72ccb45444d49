"""Noise that is one variance, or one for each row.

A row with the noise σᵢ² and the weight wᵢ counts as one with a common noise σ² and the weight
wᵢσ²/σᵢ². So the solvers know only the common noise.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import log
from kernax._core.inputs.arrays import ArrayLike, as_real, namespace, on_host
from kernax._core.inputs.checks import Checks


def check_noise(checks: Checks, noise: ArrayLike, weights: Any) -> Any:
    """A row of weight 0 may have any."""
    noise = on_host(as_real("noise", noise))
    if noise.shape not in ((), weights.shape):
        raise ValueError(
            f"noise must be one number or one a row, shape {weights.shape}, but has shape "
            f"{noise.shape}. Use jax.vmap to try several."
        )
    if noise.ndim:
        unused = (weights == 0) & ~((noise > 0) & (noise < np.inf))
        noise = namespace(noise, weights).where(unused, noise.dtype.type(1), noise)
    checks.positive("noise", noise)
    return noise


def common_noise(noise: jax.Array, weights: jax.Array) -> tuple[jax.Array, Any]:
    """σ², and the factors σ²/σᵢ² of the weights."""
    if not noise.ndim:
        return noise, 1.0
    noise = jnp.where(noise > 0, noise, 1)  # Padding has 0.
    least = jnp.min(jax.lax.stop_gradient(noise), where=weights > 0, initial=jnp.inf)
    return least, least / noise


def log_volume(noise: jax.Array, weights: jax.Array) -> jax.Array:
    """Σ wᵢ log 2πσᵢ², less the log σ² for each row that log det(√W K √W + σ²I) holds."""
    common, factors = common_noise(noise, weights)
    repeats = jnp.sum(weights - (weights > 0))
    return repeats * log(common) + jnp.sum(weights * (math.log(math.tau) - log(factors)))
