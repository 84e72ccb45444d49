"""Several largest entries in one pass."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def maxima(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Those along the first axis of arrays of one shape, with no derivative.

    On a CPU this compiles to one loop, where each `max` or `any` of its own takes three.
    """
    least = tuple(np.array(_least(array.dtype), array.dtype) for array in arrays)
    return jax.lax.reduce(jax.lax.stop_gradient(arrays), least, _larger, (0,))


def _larger(a: Any, b: Any) -> tuple[jax.Array, ...]:
    return tuple(map(jax.lax.max, a, b))


def _least(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf
    return False if dtype == np.bool_ else np.iinfo(dtype).min
