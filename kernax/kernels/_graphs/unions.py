"""Packs graphs of any sizes into disjoint unions of one size.

Work on a union costs what its vertices and edges do, so that no graph pays for its padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.numbers import running_sum
from kernax._core.inputs.arrays import float_dtype
from kernax.kernels._counting.hashes import Hash
from kernax.kernels._counting.ragged import Run, gather, locate, start_of
from kernax.kernels._encoded import sizes_of
from kernax.kernels._graphs.encoding import Graphs

T = TypeVar("T")


class Union(NamedTuple):
    """Some graphs as one. An index that stands for padding is one past the last valid index."""

    first: jax.Array  # how many graphs came before
    members: jax.Array  # each member's row in the set of graphs
    vertices: Run  # each vertex's member, and its number within that
    rows: jax.Array  # each vertex's row in the set of graphs
    labels: Hash
    sources: jax.Array
    targets: jax.Array
    weights: jax.Array
    edge_labels: Hash | None

    def collect(self, messages: jax.Array, *, only: Any = True) -> jax.Array:
        """Each vertex's sum of the messages on its edges, or on `only` some of them."""
        n = len(self.rows)
        return jax.ops.segment_sum(messages, jnp.where(only, self.sources, n), n, mode="drop")

    def multiply(self, values: jax.Array, *, only: Any = True) -> jax.Array:
        """The adjacency matrix times `(vertices, ...)` values."""
        weights = self.weights.reshape(-1, *(1,) * (values.ndim - 1))
        return self.collect(weights * gather(values, self.targets), only=only)

    def totals(self, values: jax.Array) -> jax.Array:
        """Each member's sum of `(vertices, ...)` values."""
        return jax.ops.segment_sum(values, self.vertices.row, len(self.members), mode="drop")


class _Layout(NamedTuple):
    """Where a union's vertices and edges come from."""

    vertices: Run
    rows: jax.Array
    at_vertices: Callable[[jax.Array], jax.Array]  # picks them from an (n, vertices) array
    edges: Run
    starts: jax.Array  # for each edge, the number of its graph's first vertex
    at_edges: Callable[[jax.Array], jax.Array]


class Packing:
    """The graphs in order of size, cut into unions of about `capacity` vertices."""

    def __init__(self, graphs: Graphs, capacity: int) -> None:
        n, vertices, edges = len(graphs), graphs._ranks.shape[1], graphs._sources.shape[1]
        self._graphs = graphs
        self._n_vertices = min(n * vertices, max(vertices, capacity))
        self._n_edges = edges * self._n_vertices // vertices
        self._n_members = min(n, max(1, self._n_vertices // 4))
        # Graphs that fit in one union with their padding need no packing, and compile faster.
        fit = self._n_vertices == n * vertices
        self._order = None if fit else jnp.argsort(graphs._n_vertices).astype(np.int32)

    def fold(self, body: Callable[[Union, T], T], state: T, *, first: Any = 0) -> T:
        """Fold `body` over the unions, from the one that has `first` graphs before it."""
        order = self._order
        if order is None:
            return body(self._whole(), state)

        def step(carry: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            union, n_members = self._packed(order, carry[0])
            return carry[0] + n_members, body(union, carry[1])

        start = jnp.asarray(first, np.int32), state
        return jax.lax.while_loop(lambda carry: carry[0] < len(order), step, start)[1]

    def _whole(self) -> Union:
        graphs, n = self._graphs, len(self._graphs)

        def run(sizes: jax.Array, total: int) -> Run:
            row, offset = jnp.indices((n, total // n), np.int32).reshape(2, total)
            valid = offset < jnp.repeat(sizes, total // n)
            return Run(jnp.where(valid, row, n), offset, valid)

        vertices = run(graphs._n_vertices, self._n_vertices)
        edges = run(graphs._n_edges, self._n_edges)
        members, starts = jnp.arange(n, dtype=np.int32), edges.row * (self._n_vertices // n)
        layout = _Layout(vertices, vertices.row, jnp.ravel, edges, starts, jnp.ravel)
        return self._union(jnp.int32(0), members, layout)

    def _packed(self, order: jax.Array, first: jax.Array) -> tuple[Union, jax.Array]:
        graphs, n = self._graphs, len(order)
        places = first + jnp.arange(self._n_members, dtype=np.int32)
        members = gather(order, places)
        sizes = (sizes_of(gather(s, members)) for s in (graphs._n_vertices, graphs._n_edges))
        ends = [running_sum(size) for size in sizes]
        fits = (ends[0] <= self._n_vertices) & (ends[1] <= self._n_edges) & (places < n)
        members, n_members = jnp.where(fits, members, n), jnp.maximum(fits.sum(dtype=np.int32), 1)
        vertex_ends, edge_ends = (jnp.minimum(end, gather(end, n_members - 1)) for end in ends)
        vertices = locate(vertex_ends, 0, self._n_vertices)
        edges = locate(edge_ends, 0, self._n_edges)

        def at(run: Run) -> Callable[[jax.Array], jax.Array]:
            return lambda array: gather(array, gather(members, run.row), run.offset)

        rows = jnp.where(vertices.valid, gather(members, vertices.row), n)
        starts = start_of(vertex_ends, edges.row)
        layout = _Layout(vertices, rows, at(vertices), edges, starts, at(edges))
        return self._union(first, members, layout), n_members

    def _union(self, first: jax.Array, members: jax.Array, layout: _Layout) -> Union:
        graphs, present = self._graphs, layout.edges.valid

        def renumber(ends: jax.Array) -> jax.Array:
            return jnp.where(present, layout.starts + layout.at_edges(ends), self._n_vertices)

        blank = jnp.zeros(self._n_vertices, np.uint32)
        weights = 1 if graphs._weights is None else layout.at_edges(graphs._weights)
        return Union(
            first,
            members,
            layout.vertices,
            layout.rows,
            graphs._labels.map(layout.at_vertices) if graphs._labels else Hash(blank, blank),
            renumber(graphs._sources),
            renumber(graphs._targets),
            jnp.where(present, weights, 0).astype(float_dtype()),
            graphs._edge_labels and graphs._edge_labels.map(layout.at_edges),
        )
