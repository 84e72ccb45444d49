"""Gram matrices and their products, tile by tile, for the cores of other functions.

Nothing here checks its input. `rows` and `cols` come from `kernel._prepare(x, y)`, which a fit
calls once, outside its loops.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.distances import Vectors, without_needless_guards
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.arrays import PyTree, float_dtype
from kernax._core.batching import batch_max
from kernax._core.blocks import (
    CACHE_BYTES,
    even_size,
    map_blocks,
    n_blocks,
    slice_rows,
    split_blocks,
    sum_blocks,
)
from kernax._core.mesh import map_shards, sum_over_shards
from kernax._core.points import Points, count, rows_at
from kernax._core.select import marked_first
from kernax._core.weights import replace_rows
from kernax.kernels._kernel import Kernel
from kernax.kernels._sharded import mesh_of, unsharded


def dense(kernel: Kernel, rows: PyTree, cols: PyTree) -> jax.Array:
    """The `(m, n)` Gram matrix."""
    if (mesh := mesh_of(kernel)) is not None:

        def on_share(rows: PyTree, _: None, cols: PyTree, kernel: Kernel) -> tuple[jax.Array, None]:
            return dense(kernel, rows, cols), None

        return map_shards(mesh, on_share, rows, None, cols, unsharded(kernel))[0]
    if isinstance(rows, Vectors) and (rows.raw is None or rows.centered is None):
        # With no tile to check, the whole formula fuses and writes straight into the result.
        return jax.checkpoint(kernel._block)(rows, cols)
    height, width = tile_shape()

    def band(some: PyTree) -> jax.Array:
        return map_blocks(lambda block: kernel._block(some, block), cols, 16 * width, axis=1)

    return map_blocks(band, rows, max(16, height * width // min(count(cols), 16 * width)))


def whole_matrix(kernel: Kernel, rows: PyTree, cols: PyTree) -> jax.Array:
    """`dense`, for a matrix that is large enough to repay compiling a second, faster form."""
    return without_needless_guards(partial(dense, kernel), rows, cols)


def multiply(kernel: Kernel, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
    """K @ v for `(n,)` or `(n, k)` v, in memory linear in m and n."""
    if factors := kernel._factors(rows, cols):
        return factors[0] @ (factors[1].T @ v)
    if (mesh := mesh_of(kernel)) is not None:
        return sum_over_shards(
            mesh, lambda r, c, v, k: multiply(k, r, c, v), rows, cols, v, unsharded(kernel)
        )
    height, width = tile_shape()
    height, width = 4 * height, width // 2  # Tall tiles pack their columns less often.
    area = height * width  # A tile keeps it when one side is short.
    height, width = max(height, area // count(cols)), max(width, area // count(rows))

    def loop(rows: PyTree, cols: PyTree) -> jax.Array:
        blocks = split_blocks(cols, width), split_blocks(v, width, zeros=True)
        return map_blocks(
            lambda some: sum_blocks(lambda b: kernel._block_times(some, *b), blocks), rows, height
        )

    return without_needless_guards(loop, rows, cols)


def multiply_sparse(
    kernel: Kernel,
    rows: PyTree,
    cols: PyTree,
    v: jax.Array,
    *,
    width: int,
    only: tuple[jax.Array, jax.Array] | None = None,
) -> jax.Array:
    """K @ v at the cost of v's non-zero rows, taken `width` at a time. It has no reverse mode.

    `only` comes from `marked_first`, and names the rows of the result that must be computed.
    """
    if factors := kernel._factors(rows, cols):
        return factors[0] @ (factors[1].T @ v)
    m, n, v = count(rows), count(cols), v.astype(float_dtype())
    if (mesh := mesh_of(kernel)) is not None:

        def on_share(
            own: tuple[PyTree, Any], cols: PyTree, v: jax.Array, kernel: Kernel
        ) -> jax.Array:
            wanted = None if only is None else marked_first(own[1])
            return multiply_sparse(kernel, own[0], cols, v, width=width, only=wanted)

        marks = only and jnp.zeros(m, bool).at[only[0]].set(jnp.arange(m) < only[1])
        return sum_over_shards(mesh, on_share, (rows, marks), cols, v, unsharded(kernel))
    width = even_size(n, width)
    # Short bands waste little on a few wanted rows.
    height = even_size(m, tile_area() // width // (1 if only is None else 4))
    order, n_used = marked_first(jnp.any(v.reshape(n, -1) != 0, axis=1))
    v, order = split_blocks(rows_at(v, order), width, zeros=True), split_blocks(order, width)
    n_tiles = n_blocks(batch_max(n_used), order.shape[1])

    def loop(rows: PyTree, cols: PyTree) -> jax.Array:
        def band(some: PyTree) -> jax.Array:
            def add_tile(j: jax.Array, total: jax.Array) -> jax.Array:
                return total + kernel._block_times(some, rows_at(cols, order[j]), v[j])

            zero = jnp.zeros((count(some), *v.shape[2:]), v.dtype)
            return jax.lax.fori_loop(0, n_tiles, add_tile, zero)

        if only is None or height == m:
            return map_blocks(band, rows, height)

        def write_band(i: jax.Array, product: jax.Array) -> jax.Array:
            wanted = slice_rows(only[0], i * height, height)
            return product.at[wanted].set(band(rows_at(rows, wanted)), mode="promise_in_bounds")

        zero = jnp.zeros((m, *v.shape[2:]), v.dtype)
        return jax.lax.fori_loop(0, n_blocks(batch_max(only[1]), height), write_band, zero)

    return without_needless_guards(loop, rows, cols)


def repeated_multiply(kernel: Kernel, rows: PyTree, cols: PyTree) -> Callable[[Any], jax.Array]:
    """`multiply` for a loop that is not differentiated. It keeps a matrix of up to 256 MB."""
    kernel, rows, cols = jax.lax.stop_gradient((kernel, rows, cols))
    too_large = count(rows) * count(cols) * float_dtype().itemsize > CACHE_BYTES
    if too_large or mesh_of(kernel) is not None or kernel._factors(rows, cols):
        return partial(multiply, kernel, rows, cols)
    return partial(jnp.matmul, whole_matrix(kernel, rows, cols))


def usable_points(kernel: Kernel, x: Points, weights: Any) -> tuple[Points, jax.Array]:
    """Replace the points on which the kernel is not finite, and say which were kept.

    The input is invalid unless `kept | (weights == 0)` holds throughout.
    """
    # Without the barrier, XLA spends seconds folding a constant diagonal of a million rows.
    kept = jax.lax.optimization_barrier(jnp.isfinite(kernel._diagonal(x)))
    return replace_rows(kept, x, weights), kept
