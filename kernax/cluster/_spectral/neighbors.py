"""The graph of nearest neighbours."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, count, rows_at
from kernax._core.record import data
from kernax._core.transforms.compile import compiled
from kernax.cluster._inputs import check_new_vectors, check_vectors, n_features, require_distances
from kernax.cluster._nearest import search
from kernax.cluster._spectral.graph import Graph
from kernax.kernels._internal import Sample, takes_points


class NeighborGraph(Graph):
    x: jax.Array = data()
    neighbors: jax.Array = data()
    """`(n_neighbors, n)` row numbers, nearest first."""
    _candidates: jax.Array = data()
    """`(n,)`, whether a row may be a neighbour."""
    _halves: jax.Array = data()
    """`(n,)`, ½, or 0 for a row that was not finite."""

    _sparse: ClassVar[bool] = True
    _remedy: ClassVar[str] = "Raise n_neighbors"

    def _multiply(self, v: jax.Array) -> jax.Array:
        def add_choosers(total: jax.Array, column: jax.Array) -> tuple[jax.Array, None]:
            at = total.at[column]
            return at.add(v, mode="promise_in_bounds", wrap_negative_indices=False), None

        both = jax.lax.scan(add_choosers, _sum_rows(v, self.neighbors), self.neighbors)[0]
        return self._halves[:, None] * both

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        earlier = ranks[self.neighbors] < ranks[None]
        chosen = jnp.sum(v[self.neighbors], axis=0, where=earlier)
        return chosen.at[self.neighbors].add(jnp.where(earlier, 0, v[None])) / 2

    def _edge_list(self) -> tuple[jax.Array, jax.Array, Any]:
        choosers = jnp.tile(jnp.arange(len(self.x), dtype=np.int32), len(self.neighbors))
        return choosers, self.neighbors.ravel(), True

    def _matrix(self) -> jax.Array:
        n = len(self.x)
        chosen = jnp.zeros((n, n), self.x.dtype).at[jnp.arange(n)[None], self.neighbors].set(0.5)
        return chosen + chosen.T

    def _check_new(self, x: Points) -> tuple[Points, Any]:
        x, finite = check_new_vectors(x)
        if n_features(x) != self.x.shape[1]:
            raise ValueError(
                f"Each point in x has {n_features(x)} features, but each in the graph has "
                f"{self.x.shape[1]}. The first axis counts the points."
            )
        return x, finite

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        no_rows = jnp.full(count(x), -1, np.int32)
        m = len(self.neighbors)
        return _sum_rows(v, _search(as_matrix(x), no_rows, self.x, self._candidates, m)[0])


def _sum_rows(v: jax.Array, neighbors: jax.Array) -> jax.Array:
    def add(total: jax.Array, column: jax.Array) -> tuple[jax.Array, None]:
        return total + rows_at(v, column), None

    zeros = jnp.zeros((neighbors.shape[1], v.shape[1]), v.dtype)
    return jax.lax.scan(add, zeros, neighbors, unroll=16)[0]


@takes_points()
def neighbor_graph(x: Points, n_neighbors: int, *, weights: ArrayLike | None = None) -> Graph:
    """The graph that joins each point to the `n_neighbors` nearest others, by Euclidean distance.

    Sᵢⱼ is 1 if i and j choose each other, and ½ if only one does. A point is never its own
    neighbour, though its twin may be. `weights` are the vertices', and a row of weight 0 is
    nobody's neighbour. The search is exact, in O(n²d) time and O(n · n_neighbors) memory.

    >>> kx.cluster.neighbor_graph([0, 1, 5], 1).to_dense()
    Array([[0. , 1. , 0. ],
           [1. , 0. , 0.5],
           [0. , 0.5, 0. ]], dtype=float32)
    """
    checks = Checks()
    sample, m = check_vectors(checks, x, weights), as_size("n_neighbors", n_neighbors)
    too_many = f"n_neighbors must be less than the number of rows of positive weight, but is {m}."
    checks.require(m < count(sample.x), too_many)
    checks.require(m < (sample.weights > 0).sum(), too_many)
    require_room(
        f"A graph of {m:,} neighbours for each of {count(sample.x):,} points",
        3 * m * count(sample.x),
        "Lower n_neighbors, or use similarity_graph, which stores no edges.",
    )
    require_distances(checks, "neighbor_graph", sample)
    return _neighbor_graph(sample, m, checks.valid)


@compiled("m")
def _neighbor_graph(sample: Sample, m: int, valid: jax.Array) -> Graph:
    x, candidates = jax.lax.stop_gradient(as_matrix(sample.x)), sample.weights > 0
    neighbors, radii = _search(x, jnp.arange(len(x), dtype=np.int32), x, candidates, m)
    valid &= jnp.all(jnp.isfinite(radii) | ~candidates)
    halves = jnp.broadcast_to(sample.kept / 2, len(x)).astype(x.dtype)
    return NeighborGraph(sample.weights * sample.kept, valid, x, neighbors, candidates, halves)


def _search(
    queries: jax.Array, selves: jax.Array, x: jax.Array, candidates: jax.Array, m: int
) -> tuple[jax.Array, jax.Array]:
    """`(m, queries)` nearest `candidates` other than row `selves`, and the last distances²."""
    found, squared = search(jax.lax.stop_gradient(queries), x, m + 1, candidates)
    # Drop the query itself, or if it was not found, the furthest.
    own = jnp.where(found == selves[:, None], jnp.arange(m + 1)[None], m).min(axis=1)
    after = jnp.arange(m)[None] >= own[:, None]
    radii = jnp.where(own < m, squared[:, m], squared[:, m - 1])
    return jnp.where(after, found[:, 1:], found[:, :m]).T, radii
