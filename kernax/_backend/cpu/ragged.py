"""Sums along sparse rows that skip their padding, so that one long row slows only a few others."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.points import rows_at
from kernax._core.transforms.batching import batch_max
from kernax._core.transforms.blocks import map_blocks

# Rows of up to this many pieces have too little padding to repay sorting them.
_SHORT = 16
# The rows that are summed together, as far as the longest of them goes.
_BAND = 64


def along_rows(
    plain: Callable[..., jax.Array], add: Callable[..., jax.Array], pieces: Any
) -> Callable[[Any], jax.Array]:
    """A loop of varying length has no reverse mode, so derivatives take the `plain` form."""
    every, n_pieces = functools.partial(plain, add), pieces[0].shape[1]
    if n_pieces <= _SHORT:
        return functools.partial(every, pieces)

    @jax.custom_jvp
    def by_length(pieces: Any, lookup: Any, plan: Any) -> jax.Array:
        (lengths, order, places), table = plan, lookup[0]
        listed = jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[2]), pieces)

        def of_band(rows: jax.Array) -> jax.Array:
            def step(j: jax.Array, total: jax.Array) -> jax.Array:
                return add(total, rows_at(listed, rows * n_pieces + j), lookup)

            zeros = jnp.zeros((len(rows), table.shape[1]), table.dtype)
            return jax.lax.fori_loop(0, batch_max(lengths[rows].max()), step, zeros)

        return rows_at(map_blocks(of_band, order, _BAND), places)

    by_length.defjvp(lambda primals, tangents: jax.jvp(every, primals[:2], tangents[:2]))
    ends = jnp.arange(1, n_pieces + 1, dtype=np.int32)[None, :, None]
    lengths = jnp.where(pieces[0] != 0, ends, 0).max(axis=(1, 2))
    order = jnp.argsort(lengths)
    plan = lengths, order, jnp.argsort(order)
    return lambda lookup: by_length(pieces, lookup, plan)
