"""Many products with one symmetric Gram matrix, for loops that are not differentiated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import PyTree, float_dtype
from kernax._core.blocks import split_blocks, tile_shape
from kernax._core.distances import without_needless_guards
from kernax._core.points import count, rows_at
from kernax.kernels._kernel import Kernel

_CACHE_BYTES = int(__import__("os").environ.get("CB", 2**28))


def symmetric_operator(
    kernel: Kernel, rows: PyTree, cols: PyTree
) -> Callable[[jax.Array], jax.Array]:
    """v ↦ K @ v for `(n, k)` v, where `rows, cols = kernel._prepare(x, x)`.

    Only the tiles on and above the diagonal are computed, and they are kept if they fit in 256 MB.
    """
    n, size = count(rows), tile_shape()[0]
    rows, cols = jax.lax.stop_gradient((rows, cols))
    n_tiles, size = split_blocks(np.arange(n), size).shape
    upper = tuple(index.astype(np.int32) for index in np.triu_indices(n_tiles))

    def scan_tiles(visit: Callable[..., Any], start: Any) -> Any:
        def loop(rows: PyTree, cols: PyTree) -> Any:
            rows, cols = split_blocks(rows, size), split_blocks(cols, size)

            def step(carry: Any, place: Any) -> Any:
                tile = kernel._block(rows_at(rows, place[0]), rows_at(cols, place[1]))
                return visit(carry, (place, tile))

            return jax.lax.scan(step, start, upper)

        return without_needless_guards(loop, rows, cols)

    fits = len(upper[0]) * size**2 * float_dtype().itemsize <= _CACHE_BYTES
    tiles = scan_tiles(lambda _, found: (None, found[1]), None)[1] if fits else None

    def times(v: jax.Array) -> jax.Array:
        blocks = split_blocks(v, size, zeros=True)
        flipped = jax.lax.optimization_barrier(blocks.mT)  # Or the compiler flips each tile.

        def add_tile(sums: Any, found: Any) -> tuple[Any, None]:
            (i, j), tile = found
            return (sums[0].at[i].add(tile @ blocks[j]), sums[1].at[j].add((flipped[i] * (i < j)) @ tile)), None

        zeros = jnp.zeros_like(blocks), jnp.zeros_like(flipped)
        sums, _ = jax.lax.scan(add_tile, zeros, (upper, tiles)) if fits else scan_tiles(add_tile, zeros)
        return (sums[0] + sums[1].mT).reshape(-1, v.shape[1])[:n]

    return times
