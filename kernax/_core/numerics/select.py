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


def spaced_rows(weights: jax.Array, count: int) -> jax.Array:
    """Evenly spaced rows up to the last of positive weight, so that padding does not move them."""
    last = jnp.max(jnp.where(weights > 0, jnp.arange(len(weights), dtype=np.int32), 0))
    steps = np.arange(count, dtype=np.int32)
    stride, left = jnp.divmod(last, count - 1)  # `last * steps` could overflow.
    return stride * steps + left * steps // (count - 1)


def top_k(values: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k`. If jaxlib 0.10 sees that the result is sliced, it sorts all `values` instead."""
    return jax.lax.optimization_barrier(jax.lax.top_k(values, k))
