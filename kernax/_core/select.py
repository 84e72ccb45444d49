"""Fast selection of rows under static shapes."""

import jax
import jax.numpy as jnp
import numpy as np


def at(array: jax.Array | np.ndarray, i: jax.Array) -> jax.Array:
    """`array[i]` for an index that is known not to be negative."""
    return jax.lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)


def pack(values: jax.Array, indices: jax.Array, n: int) -> jax.Array:
    """Integers that order like the floats `values`, with `indices` below `n` in their low bits.

    One `max` of them gives a largest value and its place, several times faster than `argmax`.
    Values closer than about n units in the last place may swap.
    """
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")
    bits = jax.lax.bitcast_convert_type(values, integer)
    ordered = bits ^ ((bits >> (8 * integer.itemsize - 1)) & np.iinfo(integer).max)
    return (ordered & ~_index_mask(n)) | indices.astype(integer)


def packed_index(packed: jax.Array, n: int) -> jax.Array:
    return (packed & _index_mask(n)).astype(np.int32)


def near_argmax(values: jax.Array) -> jax.Array:
    """The place of a value within about n units in the last place of the largest of `(n,)`."""
    n = len(values)
    return packed_index(jnp.max(pack(values, jnp.arange(n), n)), n)


def marked_first(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A stable ordering of the rows that starts with the marked ones, and their number."""
    rows = jnp.arange(len(mask), dtype=np.int32)
    seen = jnp.cumsum(mask, dtype=np.int32)
    places = jnp.where(mask, seen - 1, seen[-1] + rows - seen)
    order = jnp.zeros_like(rows).at[places].set(rows, unique_indices=True, mode="promise_in_bounds")
    return order, seen[-1]


def _index_mask(n: int) -> int:
    return (1 << max(n - 1, 1).bit_length()) - 1
