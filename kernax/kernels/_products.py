"""Gram matrices and their products, tile by tile, for the cores of other functions.

Nothing here checks its input. `rows` and `cols` come from `kernel._prepare(x, y)`, which a fit
calls once, outside its loops.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import PyTree
from kernax._core.batching import batch_max
from kernax._core.blocks import (
    even_size,
    map_blocks,
    n_blocks,
    slice_rows,
    split_blocks,
    sum_blocks,
    tile_shape,
)
from kernax._core.distances import without_needless_guards
from kernax._core.points import Points, count, rows_at
from kernax._core.select import marked_first
from kernax._core.weights import replace_rows
from kernax.kernels._kernel import Kernel


def dense(kernel: Kernel, rows: PyTree, cols: PyTree) -> jax.Array:
    """The `(m, n)` Gram matrix."""
    height, width = tile_shape()

    def band(some: PyTree) -> jax.Array:
        return map_blocks(lambda block: kernel._block(some, block), cols, 16 * width, axis=1)

    return map_blocks(band, rows, max(16, height * width // min(count(cols), 16 * width)))


def multiply(kernel: Kernel, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
    """K @ v for `(n,)` or `(n, k)` v, in memory linear in m and n."""
    if factors := kernel._factors(rows, cols):
        return factors[0] @ (factors[1].T @ v)
    height, width = tile_shape()
    # A tile keeps its area when one side is short.
    width = max(width, height * width // count(rows))
    height = max(height, height * tile_shape()[1] // count(cols))

    def loop(rows: PyTree, cols: PyTree) -> jax.Array:
        blocks = split_blocks(cols, width), split_blocks(v, width, zeros=True)
        return map_blocks(
            lambda some: sum_blocks(lambda b: tile_product(kernel, some, *b), blocks), rows, height
        )

    return without_needless_guards(loop, rows, cols)


def multiply_sparse(
    kernel: Kernel, rows: PyTree, cols: PyTree, v: jax.Array, *, width: int, n_rows: Any = None
) -> jax.Array:
    """K @ v at the cost of v's non-zero rows, taken `width` at a time. It has no reverse mode.

    Only the first `n_rows` of the result, which may be traced, are sure to be computed.
    """
    if factors := kernel._factors(rows, cols):
        return factors[0] @ (factors[1].T @ v)
    m, n = count(rows), count(cols)
    width = even_size(n, width)
    height = even_size(m, int(np.prod(tile_shape())) // width)
    order, n_used = marked_first(jnp.any(v.reshape(n, -1) != 0, axis=1))
    v = split_blocks(rows_at(v, order), width, zeros=True)
    order = split_blocks(order, width)

    def loop(rows: PyTree, cols: PyTree) -> jax.Array:
        cols = rows_at(cols, order)

        def write_band(i: jax.Array, product: jax.Array) -> jax.Array:
            start = jnp.minimum(i * height, m - height)
            some = slice_rows(rows, start, height)

            def add_tile(j: jax.Array, total: jax.Array) -> jax.Array:
                return total + tile_product(kernel, some, *rows_at((cols, v), j))

            n_tiles = n_blocks(batch_max(n_used), order.shape[1])
            band = jax.lax.fori_loop(0, n_tiles, add_tile, jnp.zeros_like(product[:height]))
            return jax.lax.dynamic_update_slice_in_dim(product, band, start, 0)

        n_bands = n_blocks(m if n_rows is None else batch_max(n_rows), height)
        return jax.lax.fori_loop(0, n_bands, write_band, jnp.zeros((m, *v.shape[2:]), v.dtype))

    return without_needless_guards(loop, rows, cols)


def tile_product(kernel: Kernel, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
    """K @ v for one tile."""
    tile = kernel._block(rows, cols)
    # A sum fuses with the tile's computation, where a matrix-vector product would store it.
    return jnp.sum(tile * v[None, :], axis=1) if v.ndim == 1 else tile @ v


def usable_points(kernel: Kernel, x: Points, weights: Any) -> tuple[Points, jax.Array]:
    """Replace the points on which the kernel is not finite, and say which were kept.

    The input is invalid unless `kept | (weights == 0)` holds throughout.
    """
    kept = jnp.isfinite(kernel._diagonal(x))
    return replace_rows(kept, x, weights), kept
