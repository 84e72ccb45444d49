"""Repeated products with the Gram matrix of one set of points, from half of its entries.

A tile above the diagonal also serves as its mirror image. That halves the kernel values, and the
fresh memory for keeping them, which can cost more than they do.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import Vectors, without_needless_guards
from kernax._backend.sizes import tile_shape
from kernax._core.arrays import PyTree, float_dtype
from kernax._core.blocks import CACHE_BYTES, even_size, split_blocks
from kernax._core.points import count, rows_at
from kernax._core.select import at
from kernax.kernels._gram.products import repeated_multiply
from kernax.kernels._kernel import Kernel
from kernax.kernels._sharded import mesh_of
from kernax.linalg._cg import Operator


def is_costly(kernel: Kernel, rows: PyTree, cols: PyTree) -> bool:
    """Whether products on one device take long enough to repay a larger program."""
    large = count(rows) > 4 * tile_shape()[0]
    return large and mesh_of(kernel) is None and not kernel._factors(rows, cols)


def is_cheap(rows: PyTree) -> bool:
    """Whether a few products are faster if they compute each tile again than if they keep it."""
    return isinstance(rows, Vectors) and rows.smooth and rows.n_features <= 16


def symmetric_multiply(
    kernel: Kernel, rows: PyTree, cols: PyTree, level: Any = 0.0, *, keep: bool = True
) -> Operator:
    """v ↦ Kv for `(n,)` or `(n, k)` v, in a loop that is not differentiated.

    It may `keep` the tiles if they fit in 256 MB. If v's columns sum to 0, `level` may be a number
    that all entries share, which would round differently in each tile and look like structure.
    """
    if not is_costly(kernel, rows, cols):
        return repeated_multiply(kernel, rows, cols)
    kernel, rows, cols, level = jax.lax.stop_gradient((kernel, rows, cols, level))
    order = _far_points_last(rows)
    n, size = count(rows), tile_shape()[1]
    positions = jnp.zeros_like(order).at[order].set(jnp.arange(n, dtype=order.dtype))
    rows, cols = split_blocks(rows_at((rows, cols), order), size)
    places = np.array(np.triu_indices(count(rows)), np.int32).T

    def compute(place: jax.Array) -> jax.Array:
        def block(some: PyTree, others: PyTree) -> jax.Array:
            return kernel._block(some, others) - level

        return without_needless_guards(block, rows_at(rows, place[0]), rows_at(cols, place[1]))

    fits = len(places) * even_size(n, size) ** 2 * float_dtype().itemsize <= CACHE_BYTES
    kept = jax.lax.map(compute, places) if keep and fits else None

    def times(v: jax.Array) -> jax.Array:
        parts = split_blocks(rows_at(v.reshape(n, -1), order), size, zeros=True)
        # The mirror images take v on their left, since a CPU is slow to read a tile by columns.
        lying = parts.swapaxes(1, 2)

        def add(sums: Any, visit: Any) -> tuple[Any, None]:
            (i, j), tile = visit[0], compute(visit[0]) if kept is None else visit[1]
            own, mirrored = tile @ at(parts, j), jnp.where(i == j, 0, at(lying, i)) @ tile
            return (_add_at(sums[0], i, own), _add_at(sums[1], j, mirrored)), None

        zeros = jnp.zeros_like(parts), jnp.zeros_like(lying)
        own, mirrored = jax.lax.scan(add, zeros, (places, kept))[0]
        total = (own + mirrored.swapaxes(1, 2)).reshape(-1, *v.shape[1:])
        return rows_at(total, positions)

    return times


def _add_at(sums: jax.Array, i: jax.Array, term: jax.Array) -> jax.Array:
    update = at(sums, i) + term
    return jax.lax.dynamic_update_index_in_dim(sums, update, i, 0, allow_negative_indices=False)


def _far_points_last(rows: PyTree) -> jax.Array:
    """Points far from the rest need guarded distances. In this order they slow only their tiles."""
    parts = jax.tree.leaves(rows, is_leaf=lambda part: isinstance(part, Vectors))
    norms = [part.norms for part in parts if getattr(part, "norms", None) is not None]
    norms = [part.reshape(len(part), -1).max(axis=1) for part in norms]  # A set has several.
    return jnp.argsort(sum(norms)) if norms else jnp.arange(count(rows))
