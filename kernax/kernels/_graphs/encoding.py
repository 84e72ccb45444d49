"""Graphs as arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.record import data, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._counting.hashes import Hash, split, symbol_codes
from kernax.kernels._encoded import (
    Encoded,
    as_list,
    padded,
    require_encoded,
    require_padded_room,
    round_up,
    stack_padded,
)
from kernax.kernels._graphs.adjacency import (
    Attribute,
    Edges,
    count_vertices,
    read_edge_labels,
    read_edges,
    read_vertex_labels,
)

# Up to this many vertices, their number is a good enough bound on a graph's diameter.
_SMALL_GRAPH = 128
_NUMBERS = 8  # About how many the encoder holds for each padded vertex or edge.


class Graphs(Encoded):
    """The result of `encode_graphs`. It has a length, and can be indexed as an array can."""

    _n_vertices: Any = data()
    _n_edges: Any = data()
    """An edge is listed in both directions."""
    _sources: Any = data()
    _targets: Any = data()
    _ranks: Any = data()
    """`(n, vertices)`, which of its own graph's distinct labels each vertex has."""
    _labels: Hash | None = data()
    _edge_labels: Hash | None = data()
    _weights: Any = data()
    """`(n, edges)`, or None if all are 1."""
    _most_labels: int = static()
    """A bound on the distinct vertex labels in one graph."""
    _diameter: int = static()
    """A bound on the length of a shortest path."""

    def _set_by_data(self) -> Any:
        absent = [part is None for part in (self._labels, self._edge_labels, self._weights)]
        return absent, self._most_labels, self._diameter

    def _concatenate(self, parts: Sequence["Graphs"]) -> "Graphs":
        for part in parts:
            require_comparable(self, part)
        weighted = any(part._weights is not None for part in parts)
        bounds = {
            name: max(getattr(part, name) for part in parts)
            for name in ("_most_labels", "_diameter")
        }

        def conform(part: Graphs) -> Graphs:
            if weighted and part._weights is None:
                part = part.replace(_weights=jnp.ones(part._sources.shape))
            return part.replace(**bounds)

        return stack_padded([conform(part) for part in parts])


def encode_graphs(
    adjacencies: Iterable[Any], labels: Any = None, *, edge_labels: Any = None
) -> Graphs:
    """Undirected graphs as the points of a graph kernel.

    Labels are strings, whole or half numbers, or tuples of them, and are only ever compared for
    equality. They are stored as hashes, so sets from separate calls can be compared and
    concatenated. It runs on the host, outside `jit`.

    Args:
        adjacencies: for each graph, a symmetric dense or SciPy sparse matrix, or a NetworkX graph.
            Entries other than 0 and 1 are edge weights, and so is NetworkX's attribute "weight".
            An edge of weight 0 is no edge.
        labels: for each graph, a sequence whose entry v labels the vertex v, or a dict from
            vertices, such as `graph.degree`. Or the name of a vertex attribute of NetworkX graphs.
        edge_labels: for each graph, a matrix that holds labels where the adjacency is not 0, or a
            dict from pairs of vertices. Or the name of an edge attribute of NetworkX graphs.

    >>> water = [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    >>> graphs = kx.kernels.encode_graphs([water, [[0, 1], [1, 0]]], ["OHH", "HH"])
    >>> kx.gram(kx.kernels.WeisfeilerLehman(1), graphs)
    Array([[10.,  4.],
           [ 4.,  8.]], dtype=float32)
    """
    graphs = as_list("adjacencies", adjacencies, "graph")
    lists = _read_all(graphs)
    codes = _label_codes("labels", labels, read_vertex_labels, graphs, lists)
    edge_codes = _label_codes("edge_labels", edge_labels, read_edge_labels, graphs, lists)

    n_vertices = np.array([edges.n_vertices for edges in lists], np.int32)
    n_edges = np.array([len(edges.sources) for edges in lists], np.int32)
    sources, targets, weights = (
        np.concatenate([np.zeros(0, dtype), *(edges[field] for edges in lists)], dtype=dtype)
        for field, dtype in ((1, np.int32), (2, np.int32), (3, np.float64))
    )
    shifts = np.repeat(np.cumsum(n_vertices) - n_vertices, n_edges)
    union = Edges(int(n_vertices.sum()), sources + shifts, targets + shifts, weights)
    weights = _symmetric_weights(union, edge_codes, n_edges)
    ranks = _label_ranks(codes, n_vertices)

    def as_hashes(codes: np.ndarray | None, sizes: np.ndarray) -> Hash | None:
        return None if codes is None else split(codes).map(lambda half: padded(half, sizes))

    largest = round_up(n_vertices.max(initial=0))
    return Graphs(
        np.zeros(len(graphs), np.float32),
        n_vertices,
        n_edges,
        padded(sources, n_edges),
        padded(targets, n_edges),
        padded(ranks, n_vertices),
        as_hashes(codes, n_vertices),
        as_hashes(edge_codes, n_edges),
        None if np.all(weights == 1) else padded(weights, n_edges),
        int(ranks.max(initial=0)) + 1,
        largest if largest <= _SMALL_GRAPH else min(largest, round_up(_diameter_bound(union), 32)),
    )


def require_comparable(x: Graphs, y: Graphs) -> None:
    for field in ("labels", "edge_labels"):
        if (getattr(x, f"_{field}") is None) != (getattr(y, f"_{field}") is None):
            raise ValueError(
                f"Graphs must be encoded alike, but one set has {field} and another has none."
            )


class GraphKernel(BlockKernel):
    """A kernel on `Graphs`."""

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        require_encoded(self, name, x, Graphs)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        require_comparable(x, y)
        return super()._prepare(x, y)


def _read_all(graphs: list[Any]) -> list[Edges]:
    """The edges of each graph. A size that cannot fit is refused as soon as it shows."""
    n, lists, most_edges = len(graphs), [], 0
    require_padded_room("adjacencies", n, max(map(count_vertices, graphs), default=0), _NUMBERS)
    for i, graph in enumerate(graphs):
        name = f"adjacencies[{i}]"
        if isinstance(graph, np.ndarray):
            require_room(f"Reading {name}", graph.size // 4, "Pass a SciPy sparse matrix.")
        lists.append(read_edges(name, graph))
        if len(lists[-1].sources) > most_edges:
            most_edges = len(lists[-1].sources)
            require_padded_room("adjacencies", n, most_edges, _NUMBERS)
    return lists


def _label_codes(
    name: str, labels: Any, read: Any, graphs: list[Any], lists: list[Edges]
) -> np.ndarray | None:
    if labels is None:
        return None
    if isinstance(labels, str):
        labels = [Attribute(name, labels)] * len(graphs)
    labels = as_list(name, labels, "graph")
    if len(labels) != len(graphs):
        raise ValueError(
            f"{name} must have an entry for each of the {len(graphs)} graphs, "
            f"but has {len(labels)}."
        )
    each = enumerate(zip(graphs, lists, labels, strict=True))
    return symbol_codes(name, [read(f"{name}[{i}]", *arguments) for i, arguments in each])


def _symmetric_weights(union: Edges, codes: np.ndarray | None, n_edges: np.ndarray) -> np.ndarray:
    """Check all graphs at once, as one graph, and remove any asymmetry that rounding left."""

    def require(holds: np.ndarray, message: str) -> None:
        if not holds.all():
            graph = np.searchsorted(np.cumsum(n_edges), np.argmin(holds), side="right")
            raise ValueError(message.format(graph))

    weights, mirror = union.weights, np.argsort(union.targets, kind="stable")
    require(
        (weights > 0) & (weights < np.inf),
        "adjacencies[{}] must be finite and at least 0 throughout, but is not.",
    )
    mirrored = (union.targets[mirror] == union.sources) & (union.sources[mirror] == union.targets)
    require(
        mirrored & (np.abs(weights - weights[mirror]) <= 1e-5 * weights),
        "adjacencies[{}] must be symmetric, but is not. np.maximum(A, A.T) makes it undirected.",
    )
    if codes is not None:
        require(codes == codes[mirror], "edge_labels[{}] must be symmetric, but is not.")
    return (weights + weights[mirror]) / 2


def _label_ranks(codes: np.ndarray | None, n_vertices: np.ndarray) -> np.ndarray:
    if codes is None or not len(codes):
        return np.zeros(n_vertices.sum(), np.int32)
    owners = np.repeat(np.arange(len(n_vertices)), n_vertices)
    kinds, labels = np.unique(codes, return_inverse=True)
    pairs, ranks = np.unique(owners * len(kinds) + labels, return_inverse=True)
    return (ranks - np.searchsorted(pairs, owners * len(kinds))).astype(np.int32)


def _diameter_bound(union: Edges) -> int:
    """Twice the depth of a search from one vertex of each component."""
    from scipy.sparse import csgraph, csr_array

    ends = union.sources.astype(np.int32), union.targets.astype(np.int32)
    matrix = csr_array((np.ones(len(ends[0])), ends), shape=(union.n_vertices,) * 2)
    _, roots = np.unique(csgraph.connected_components(matrix)[1], return_index=True)
    return 2 * int(csgraph.dijkstra(matrix, indices=roots, min_only=True).max())
