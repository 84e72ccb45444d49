"""Repeated products with the Gram matrix of one set of points, from half of its entries.

A tile above the diagonal also serves as its mirror image. That halves the kernel values, and the
fresh memory for keeping them, which can cost more than they do.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import PyTree, float_dtype
from kernax._core.blocks import CACHE_BYTES, n_blocks, split_blocks, tile_shape
from kernax._core.distances import Vectors, without_needless_guards
from kernax._core.points import count, rows_at
from kernax.kernels._kernel import Kernel
from kernax.kernels._products import repeated_multiply
from kernax.kernels._sharded import mesh_of
from kernax.linalg._cg import Operator


def is_costly(kernel: Kernel, rows: PyTree, cols: PyTree) -> bool:
    """Whether products on one device take long enough to repay a larger program."""
    large = count(rows) > 4 * tile_shape()[0]
    return large and mesh_of(kernel) is None and not kernel._factors(rows, cols)


def symmetric_multiply(kernel: Kernel, rows: PyTree, cols: PyTree, level: Any = 0.0) -> Operator:
    """v ↦ Kv for `(n,)` or `(n, k)` v, in a loop that is not differentiated.

    It keeps the tiles if they fit in 256 MB. If v's columns sum to 0, `level` may be a number that
    all entries share, which would round differently in each block of rows and look like structure.
    """
    if not is_costly(kernel, rows, cols):
        return repeated_multiply(kernel, rows, cols)
    kernel, rows, cols, level = jax.lax.stop_gradient((kernel, rows, cols, level))
    size = tile_shape()[0]
    entries = count(rows) * (count(rows) + size) // 2
    fits = entries * float_dtype().itemsize <= CACHE_BYTES
    return (_kept if fits else _afresh)(kernel, rows, cols, level)


def _kept(kernel: Kernel, rows: PyTree, cols: PyTree, level: Any) -> Operator:
    n, size = count(rows), tile_shape()[0]
    above, beside = _upper_half(n_blocks(n, size))

    def fill(rows: PyTree, cols: PyTree) -> jax.Array:
        rows, cols = split_blocks((rows, cols), size)

        def tile(place: Any) -> jax.Array:
            return kernel._block(rows_at(rows, place[0]), rows_at(cols, place[1])) - level

        return jax.lax.map(tile, (above, beside))

    tiles = without_needless_guards(fill, rows, cols)

    def times(v: jax.Array) -> jax.Array:
        parts = split_blocks(v.reshape(n, -1), size, zeros=True)
        owners = np.eye(len(parts), dtype=v.dtype)
        mirrors = owners[:, beside] * (above != beside)[None]
        # With the thin factor on the left, a CPU reads the tiles twice as fast.
        reflected = jnp.einsum("tij,tik->tkj", tiles, parts[above])
        total = jnp.tensordot(owners[:, above], tiles @ parts[beside], 1)
        total += jnp.tensordot(mirrors, reflected, 1).swapaxes(1, 2)
        return total.reshape(-1, *v.shape[1:])[:n]

    return times


def _afresh(kernel: Kernel, rows: PyTree, cols: PyTree, level: Any) -> Operator:
    n, size = count(rows), tile_shape()[1]
    order = _far_points_last(rows)
    (rows, cols), places = split_blocks(rows_at((rows, cols), order), size), jnp.argsort(order)

    def times(v: jax.Array) -> jax.Array:
        parts = split_blocks(v[order], size, zeros=True)

        def add_band(i: jax.Array, total: jax.Array) -> jax.Array:
            def add_tile(j: jax.Array, total: jax.Array) -> jax.Array:
                def products(some: PyTree, others: PyTree) -> tuple[jax.Array, jax.Array]:
                    tile = kernel._block(some, others) - level
                    return tile @ parts[j], (jnp.where(i == j, 0, parts[i]).T @ tile).T

                own, mirrored = without_needless_guards(
                    products, rows_at(rows, i), rows_at(cols, j)
                )
                return total.at[i].add(own).at[j].add(mirrored)

            return jax.lax.fori_loop(i, len(parts), add_tile, total)

        total = jax.lax.fori_loop(0, len(parts), add_band, jnp.zeros_like(parts))
        return total.reshape(-1, *v.shape[1:])[:n][places]

    return times


def _upper_half(n: int) -> tuple[np.ndarray, np.ndarray]:
    above, beside = np.triu_indices(n)
    return above.astype(np.int32), beside.astype(np.int32)


def _far_points_last(rows: PyTree) -> jax.Array:
    """Points far from the rest need guarded distances. In this order they slow only their tiles."""
    parts = jax.tree.leaves(rows, is_leaf=lambda part: isinstance(part, Vectors))
    norms = [part.norms for part in parts if getattr(part, "norms", None) is not None]
    return jnp.argsort(sum(norms)) if norms else jnp.arange(count(rows))
