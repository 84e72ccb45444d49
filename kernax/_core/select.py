"""Fast selection of rows under static shapes."""

import jax
import jax.numpy as jnp
import numpy as np


def at(array: jax.Array | np.ndarray, i: jax.Array) -> jax.Array:
    """`array[i]` for an index that is known not to be negative."""
    return jax.lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)


def marked_first(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A stable ordering of the rows that starts with the marked ones, and their number."""
    rows = jnp.arange(len(mask), dtype=np.int32)
    seen = jnp.cumsum(mask, dtype=np.int32)
    places = jnp.where(mask, seen - 1, seen[-1] + rows - seen)
    order = jnp.zeros_like(rows).at[places].set(rows, unique_indices=True, mode="promise_in_bounds")
    return order, seen[-1]
