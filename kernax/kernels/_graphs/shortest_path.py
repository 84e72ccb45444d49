"""The shortest-path kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.transforms.blocks import n_blocks
from kernax.kernels._counting.bags import CountingKernel, require_bag_room
from kernax.kernels._counting.dictionary import Bag
from kernax.kernels._counting.hashes import Hash, extend
from kernax.kernels._counting.ragged import gather
from kernax.kernels._encoded import round_up, sizes_of
from kernax.kernels._graphs.encoding import GraphKernel, Graphs
from kernax.kernels._graphs.unions import Packing, Union

# Searches from this many vertices of each graph run together: a vector register of bytes.
_STRIP = 32


class ShortestPath(GraphKernel, CountingKernel):
    """The number of pairs of shortest paths with equal lengths and equal labels at their ends.

    A graph has one path for each ordered pair of distinct, connected vertices, and its length
    is its number of edges. Edge labels play no part, and edge weights are refused. Its points come
    from `encode_graphs`. A graph costs O(vertices · edges · diameter) once, and a value at most
    O(labels² · diameter). See Borgwardt and Kriegel, Shortest-path Kernels on Graphs (2005).

    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> kx.gram(kx.kernels.ShortestPath(), kx.kernels.encode_graphs([path]))
    Array([[20.]], dtype=float32)
    """

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        super()._check_points(checks, name, x, ignored)
        if x._weights is not None:
            raise ValueError(
                f"ShortestPath counts edges, but {name} has edge weights. Encode adjacency != 0, "
                "or networkx.to_numpy_array(graph, weight=None)."
            )

    def _bag(self, x: Graphs) -> Bag:
        n, vertices = x._ranks.shape
        width = round_up(min(x._most_labels**2 * x._diameter, vertices**2))
        require_bag_room(n, width, "Use fewer distinct labels, or leave out the largest graphs.")
        all_n_labels = x._ranks.max(axis=1) + 1

        def add_union(union: Union, bag: Bag) -> Bag:
            rows, own = union.rows[:, None], union.vertices.offset[:, None]
            size, n_labels = gather(sizes_of(x._n_vertices), rows), gather(all_n_labels, rows)
            # Each kind of path has a place in its graph's row, unless they outnumber the paths.
            by_kind = 1.0 * n_labels**2 * jnp.minimum(size, x._diameter) <= 1.0 * size * size
            rank = gather(x._ranks, rows, own)

            def add_strip(strip: jax.Array, bag: Bag) -> Bag:
                others = strip * _STRIP + jnp.arange(_STRIP, dtype=np.int32)[None]
                lengths = _distances(union, (own == others) & union.vertices.valid[:, None])
                kind = ((lengths - 1) * n_labels + rank) * n_labels + gather(x._ranks, rows, others)
                places = jnp.where(by_kind, kind, own * size + others)
                cells = rows, jnp.where(lengths > 0, places, width)
                keys = Hash(*2 * [lengths.astype(np.uint32)])
                if x._labels:
                    keys = extend(keys, union.labels.map(lambda half: half[:, None]))
                    keys = extend(keys, x._labels.map(lambda half: gather(half, rows, others)))
                ends = jnp.where(lengths > 0, places + 1, 0).max(axis=1)
                return Bag(
                    jax.tree.map(lambda a, b: a.at[cells].set(b, mode="drop"), bag.keys, keys),
                    bag.counts.at[cells].add(1, mode="drop"),
                    bag.sizes.at[union.rows].max(ends, mode="drop"),
                )

            largest = jnp.where(union.vertices.valid, size[:, 0], 0).max()
            return jax.lax.fori_loop(np.int32(0), n_blocks(largest, _STRIP), add_strip, bag)

        zero = jnp.zeros((n, width), np.uint32)
        empty = Bag(Hash(zero, zero), zero.astype(np.int32), jnp.zeros(n, np.int32))
        bag = Packing(x, 2 * tile_shape()[1]).fold(add_union, empty)
        n_kinds = None if x._labels else x._diameter
        return bag._replace(counts=bag.counts.astype(float_dtype()), n_kinds=n_kinds)


class _Search(NamedTuple):
    reached: jax.Array  # (vertices, strip) bytes
    waits: jax.Array  # the steps for which each was not reached
    growing: jax.Array


def _distances(union: Union, origins: jax.Array) -> jax.Array:
    """Breadth-first distances from each column of `origins`, and 0 where there is no path."""

    def step(search: _Search) -> _Search:
        before = search.reached
        reached = before.at[union.sources].max(gather(before, union.targets), mode="drop")
        return _Search(reached, search.waits + (before == 0), jnp.any(reached != before))

    start = _Search(origins.astype(np.uint8), jnp.zeros(origins.shape, np.int32), jnp.array(True))
    search = jax.lax.while_loop(lambda search: search.growing, step, start)
    return jnp.where(search.reached > 0, search.waits, 0)
