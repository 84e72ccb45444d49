"""Loops whose cost follows the number of marked rows, under static shapes.

They cannot be batched, so call them within `solve_apart`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.routine import as_one_routine
from kernax._core.numerics.select import at
from kernax._core.transforms.blocks import n_blocks

T = TypeVar("T")

# For each byte, the places of its set bits, first.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


class Marked(NamedTuple):
    rows: jax.Array  # (n,), starts with the marked rows in order
    size: jax.Array  # their number


def find_marked(mask: jax.Array) -> Marked:
    # A running sum and a scatter over all rows would cost as much as the work that is skipped.
    def list_rows(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
        def append_eight(i: jax.Array, found: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            byte = jnp.sum(at(groups, i) << np.arange(8, dtype=np.int32), dtype=np.int32)
            rows = jax.lax.dynamic_update_slice_in_dim(
                found[0], 8 * i + at(_SET_BITS, byte), found[1], 0, allow_negative_indices=False
            )
            return rows, found[1] + jax.lax.population_count(byte)

        start = jnp.zeros(groups.size, np.int32), np.int32(0)
        return jax.lax.fori_loop(np.int32(0), np.int32(len(groups)), append_eight, start)

    rows, count = as_one_routine(list_rows, jnp.pad(mask, (0, -len(mask) % 8)).reshape(-1, 8))
    return Marked(rows[: len(mask)], count)


def fold_marked(visit: Callable[[T, jax.Array], T], start: T, marked: Marked, size: int) -> T:
    """`visit(state, rows)` on the marked rows, `size` at a time.

    The last block is filled up with n, which a gather must clip and a scatter must drop.
    """
    n = len(marked.rows)

    def visit_block(i: jax.Array, state: T) -> T:
        first = jnp.minimum(i * size, n - size)
        places = first + jnp.arange(size)
        rows = jax.lax.dynamic_slice_in_dim(marked.rows, first, size, allow_negative_indices=False)
        return visit(state, jnp.where((places >= i * size) & (places < marked.size), rows, n))

    return jax.lax.fori_loop(0, n_blocks(marked.size, size), visit_block, start)
