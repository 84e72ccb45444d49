"""Repeated products with the Gram matrix of one set of points, from half of its entries.

A tile above the diagonal also serves as its mirror image. That halves the kernel values, and the
fresh memory for keeping them, which can cost more than they do.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.distances import Vectors, far_columns
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.arrays import float_dtype
from kernax._core.blocks import even_size, n_blocks, split_blocks
from kernax._core.points import rows_at
from kernax._core.room import CACHE_BYTES
from kernax._core.select import at
from kernax.kernels._gram.products import mixed, summation_order, times_in_order
from kernax.linalg._cg import Operator

if TYPE_CHECKING:
    from kernax.kernels._gram.operator import Gram


def is_costly(gram: "Gram") -> bool:
    """Whether products on one device take long enough to repay a larger program."""
    return gram.shape[0] > 4 * tile_shape()[0] and gram.mesh is None and not gram.factors()


def multiplier(gram: "Gram", level: Any, few: bool) -> Operator:
    n, size = gram.shape[0], tile_shape()[1]
    if gram.mesh is not None:
        return gram.times
    if not is_costly(gram):
        gram, in_order = mixed(gram)
        gram = gram.stored()
        return lambda v: times_in_order(gram, in_order(v))

    order = summation_order(jnp.ones(n, bool), far_columns(gram.rows, gram.cols))[0]
    positions = jnp.zeros_like(order).at[order].set(jnp.arange(n, dtype=order.dtype))
    gram = gram.on(*rows_at((gram.rows, gram.cols), order))
    places = jnp.array(np.triu_indices(n_blocks(n, size)), np.int32).T

    def tiles_of(gram: "Gram") -> Callable[[jax.Array], jax.Array]:
        rows, cols = split_blocks((gram.rows, gram.cols), size)

        def compute(place: jax.Array) -> jax.Array:
            tile = gram.on(rows_at(rows, place[0]), rows_at(cols, place[1]))
            return tile.unguarded(lambda tile: tile.block() - level)

        return compute

    fits = len(places) * even_size(n, size) ** 2 * float_dtype().itemsize <= CACHE_BYTES
    keep = fits and not (few and _is_cheap(gram))
    kept = jax.lax.map(tiles_of(gram), places) if keep else None

    def times(v: jax.Array) -> jax.Array:
        parts = split_blocks(rows_at(v.reshape(n, -1), order), size, zeros=True)
        # The mirror images take v on their left, since a CPU is slow to read a tile by columns.
        lying = parts.swapaxes(1, 2)

        def products(place: jax.Array, tile: jax.Array) -> tuple[jax.Array, jax.Array]:
            i, j = place
            return matmul(tile, at(parts, j)), matmul(jnp.where(i == j, 0, at(lying, i)), tile)

        def tile_by_tile(gram: "Gram") -> Any:
            compute = tiles_of(gram)

            def add(sums: Any, place: jax.Array) -> tuple[Any, None]:
                return tuple(map(_add_at, sums, place, products(place, compute(place)))), None

            return jax.lax.scan(add, (jnp.zeros_like(parts), jnp.zeros_like(lying)), places)[0]

        if kept is not None:  # A loop would copy each tile out first.
            add_up = partial(jax.ops.segment_sum, num_segments=len(parts))
            own, mirrored = map(add_up, jax.vmap(products)(places, kept), places.T)
        elif sizes().host_waits:  # One test for all the tiles spares it a wait at each.
            own, mirrored = gram.unguarded(tile_by_tile)
        else:
            own, mirrored = tile_by_tile(gram)
        total = (own + mirrored.swapaxes(1, 2)).reshape(-1, *v.shape[1:])
        return rows_at(total, positions)

    return times


def _is_cheap(gram: "Gram") -> bool:
    """Whether a few products are faster if they compute each tile again than if they keep it."""
    points = gram.rows.points
    return isinstance(points, Vectors) and points.smooth and points.n_features <= 16


def _add_at(sums: jax.Array, i: jax.Array, term: jax.Array) -> jax.Array:
    update = at(sums, i) + term
    return jax.lax.dynamic_update_index_in_dim(sums, update, i, 0, allow_negative_indices=False)
