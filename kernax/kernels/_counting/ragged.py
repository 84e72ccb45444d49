"""Loops over the entries of rows of different lengths, which spend nothing on the padding."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.transforms.blocks import n_blocks

T = TypeVar("T")


class Run(NamedTuple):
    """Consecutive entries of all the rows laid end to end."""

    row: jax.Array  # Past the last entry it is the number of rows, which a scatter drops.
    offset: jax.Array  # within the row
    valid: jax.Array


def locate(ends: jax.Array, start: jax.Array | int, size: int) -> Run:
    """`size` entries from the position `start`, where `ends` is the running sum of the lengths."""
    positions = start + jnp.arange(size, dtype=np.int32)
    row = jnp.searchsorted(ends, positions, side="right").astype(np.int32)
    return Run(row, positions - start_of(ends, row), row < len(ends))


def start_of(ends: jax.Array, row: jax.Array) -> jax.Array:
    return jnp.where(row > 0, gather(ends, row - 1), 0)


def for_runs(ends: jax.Array, size: int, body: Callable[[Run, T], T], state: T) -> T:
    """Fold `body` over all entries, `size` at a time."""

    def step(i: jax.Array, state: T) -> T:
        return body(locate(ends, i * size, size), state)

    return jax.lax.fori_loop(np.int32(0), n_blocks(ends[-1], size), step, state)


def gather(array: jax.Array, *indices: jax.Array) -> jax.Array:
    """`array[indices]`, with some entry of it wherever they are out of range."""
    index = indices[0]
    for size, inner in zip(array.shape[1:], indices[1:], strict=False):
        index = index * size + inner  # One index compiles faster than several.
    flat = jnp.reshape(array, (-1, *array.shape[len(indices) :])) if indices[1:] else array
    return jnp.asarray(flat).at[index].get(mode="clip", wrap_negative_indices=False)
