"""Sums along sparse rows that skip their padding, so that one long row slows only a few others."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.points import rows_at
from kernax._core.inputs.sparse import GRAIN
from kernax._core.transforms.batching import batch_max
from kernax._core.transforms.blocks import map_blocks, n_blocks

# Rows of up to this many entries have too little padding to repay sorting them.
_SHORT = 128
# The rows that are summed together, as far as the longest of them goes.
_BAND = 64


def sum_over_entries(
    plain: Callable[..., Any], terms: Callable[..., Any], entries: Any, table: jax.Array, k: int
) -> jax.Array:
    """A loop of varying length has no reverse mode, so derivatives take the `plain` form."""
    every = functools.partial(plain, terms, k=k)
    width = entries[0].shape[1]
    if width <= _SHORT or width % GRAIN:
        return every(entries, table)

    @jax.custom_jvp
    def by_length(entries: Any, table: jax.Array) -> jax.Array:
        places = jnp.arange(1, width + 1, dtype=np.int32)[None]
        lengths = jnp.where(entries[0] != 0, places, 0).max(axis=1)

        def of_band(rows: jax.Array) -> jax.Array:
            def add(j: jax.Array, total: jax.Array) -> jax.Array:
                for i in range(GRAIN):
                    column = jax.tree.map(lambda leaf, i=i: leaf[rows, GRAIN * j + i], entries)
                    total += terms(column, table)
                return total

            end = n_blocks(batch_max(lengths[rows].max()), GRAIN)
            return jax.lax.fori_loop(0, end, add, jnp.zeros((len(rows), k), table.dtype))

        order = jnp.argsort(lengths)
        return rows_at(map_blocks(of_band, order, _BAND), jnp.argsort(order))

    by_length.defjvp(lambda primals, tangents: jax.jvp(every, primals, tangents))
    return by_length(entries, table)
