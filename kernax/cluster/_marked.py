"""Loops whose cost follows the number of marked rows, under static shapes."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.batching import batch_max
from kernax._core.blocks import n_blocks

T = TypeVar("T")

_WORD = 32
_PLACE_VALUES = np.kron(np.eye(16), 2.0 ** np.c_[:16]).astype(np.float32)


def fold_marked(visit: Callable[[T, jax.Array], T], start: T, mask: jax.Array, size: int) -> T:
    """`visit(state, rows)` on the marked rows, `size` at a time.

    The last block is filled up with n, which a gather must clip and a scatter must drop.
    """
    order, n_marked = _marked_rows(mask, n_blocks(len(mask), size) * size)

    def visit_block(i: jax.Array, state: T) -> T:
        return visit(state, jax.lax.dynamic_slice_in_dim(order, i * size, size))

    return jax.lax.fori_loop(0, n_blocks(batch_max(n_marked), size), visit_block, start)


def _marked_rows(mask: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
    """The marked rows in order, followed by n up to `length`, and their number.

    A running sum and a scatter over all n rows would cost as much as the work that is being
    skipped. So the mask is packed into words, and each round takes one bit from every word.
    """
    n = len(mask)
    # Products pack and count the bits much faster than sums do. Half a word fits a float32.
    bits = jnp.pad(mask, (0, -n % len(_PLACE_VALUES))).reshape(-1, len(_PLACE_VALUES))
    halves = (bits.astype(np.float32) @ _PLACE_VALUES).astype(np.uint32).reshape(-1, 2)
    words = halves[:, 0] | halves[:, 1] << 16
    counts = jax.lax.population_count(words).astype(np.int32)
    ends = _running_sum(counts) if n < 2**24 else jnp.cumsum(counts, dtype=np.int32)
    firsts = _WORD * jnp.arange(len(words), dtype=np.int32)

    def take_lowest_bit(turn: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        order, words = state
        rows = firsts + jax.lax.population_count(~words & (words - 1)).astype(np.int32)
        places = jnp.where(words != 0, ends - counts + turn, length)
        return put(order, places, rows), words & (words - 1)

    start = jnp.full(length, n, np.int32), words
    return jax.lax.fori_loop(0, batch_max(counts), take_lowest_bit, start)[0], ends[-1]


def _running_sum(counts: jax.Array, width: int = 64) -> jax.Array:
    """`cumsum` for totals below 2²⁴, by products, which compile and run faster."""
    n, width = len(counts), min(width, len(counts))
    groups = jnp.pad(counts, (0, -n % width)).reshape(-1, width).astype(np.float32)
    sums = groups @ np.triu(np.ones((width, width), np.float32))
    if len(groups) > 1:
        sums += (_running_sum(sums[:, -1]) - sums[:, -1])[:, None]
    return sums.ravel()[:n].astype(counts.dtype)


def any_marked(mask: jax.Array) -> jax.Array:
    """`any`. On a CPU the maximum of floats is several times faster."""
    return mask.astype(np.float32).max() > 0


def put(array: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
    """`array` with `values` at `rows`. Rows past the end are dropped."""
    return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)
