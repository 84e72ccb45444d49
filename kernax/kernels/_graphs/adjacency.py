"""Reads one graph, in any of the forms that users hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernax._core.arrays import as_array, is_traced


class Edges(NamedTuple):
    """The non-zero entries of an adjacency matrix, row by row."""

    n_vertices: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def is_networkx(graph: Any) -> bool:
    return hasattr(graph, "adj") and hasattr(graph, "is_multigraph")


def read_edges(name: str, graph: Any) -> Edges:
    if is_networkx(graph):
        return _from_networkx(name, graph)
    if hasattr(graph, "tocoo"):
        _require_square(name, graph.shape)
        entries = graph.tocsr(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        sources = np.repeat(np.arange(graph.shape[0]), np.diff(entries.indptr))
        return Edges(graph.shape[0], sources, entries.indices, as_array(name, entries.data))
    if type(graph) is not np.ndarray or graph.dtype.kind not in "biuf":
        graph = as_array(name, graph)
        if is_traced(graph):
            raise TypeError(f"{name} must be concrete: encode graphs outside jit and vmap.")
        graph = np.asarray(graph)
    _require_square(name, graph.shape)
    # Scanning booleans in one dimension is several times faster than `nonzero` on the matrix.
    sources, targets = np.divmod((graph != 0).ravel().nonzero()[0], max(1, len(graph)))
    return Edges(len(graph), sources, targets, graph[sources, targets])


def read_vertex_labels(name: str, graph: Any, edges: Edges, labels: Any) -> Any:
    """A label for each vertex, from a sequence, a mapping or the name of a NetworkX attribute."""
    if isinstance(labels, Attribute):
        return labels.read(graph, lambda: graph.nodes.values())
    if isinstance(labels, Mapping):
        vertices = graph if is_networkx(graph) else range(edges.n_vertices)
        labels = [labels[vertex] for vertex in vertices if vertex in labels]
    ordered = hasattr(labels, "__len__") and not isinstance(labels, set | frozenset)
    if not ordered or len(labels) != edges.n_vertices:
        raise ValueError(
            f"{name} must have a label for each of its graph's {edges.n_vertices} vertices, in "
            f"order, but is {labels!r:.80}. The graphs' classes go to a fit, as y."
        )
    return labels


def read_edge_labels(name: str, graph: Any, edges: Edges, labels: Any) -> Any:
    """A label for each entry, from a matrix, a mapping or the name of a NetworkX attribute."""
    if isinstance(labels, Attribute | Mapping):
        names = list(graph) if is_networkx(graph) else range(edges.n_vertices)
        pairs = [(names[u], names[v]) for u, v in zip(edges.sources, edges.targets, strict=True)]
        if isinstance(labels, Attribute):
            return labels.read(graph, lambda: (graph.adj[u][v] for u, v in pairs))
        try:
            return [labels[pair] if pair in labels else labels[pair[::-1]] for pair in pairs]
        except KeyError as error:
            raise ValueError(f"{name} must label every edge, but lacks {error}.") from None
    sparse = hasattr(labels, "tocsr")
    if sparse or hasattr(labels, "__array__"):
        labels = labels.tocsr() if sparse else np.asarray(labels)
    else:
        labels = np.array(labels, object)  # Or NumPy would turn numbers beside text into text.
    if labels.shape != (edges.n_vertices,) * 2:
        raise ValueError(
            f"{name} must be a matrix of its graph's shape {(edges.n_vertices,) * 2} or a dict "
            f"from pairs of vertices, but has shape {labels.shape}."
        )
    return np.asarray(labels[edges.sources, edges.targets]).ravel() if len(edges.sources) else []


class Attribute(NamedTuple):
    """Labels that NetworkX graphs hold themselves."""

    argument: str
    key: str

    def read(self, graph: Any, attributes: Any) -> list[Any]:
        if not is_networkx(graph):
            raise TypeError(f"{self.argument} may name an attribute only for NetworkX graphs.")
        try:
            return [entry[self.key] for entry in attributes()]
        except KeyError:
            raise ValueError(
                f"{self.argument} names the attribute {self.key!r}, but a graph lacks it somewhere."
            ) from None


def _from_networkx(name: str, graph: Any) -> Edges:
    if graph.is_multigraph():
        raise TypeError(f"{name} must not be a multigraph. networkx.Graph(graph) merges its edges.")
    number = {vertex: i for i, vertex in enumerate(graph)}
    entries = sorted(
        (number[u], number[v], attributes.get("weight", 1))
        for u, neighbors in graph.adjacency()
        for v, attributes in neighbors.items()
    )
    table = np.array(entries, float).reshape(-1, 3)
    sources, targets, weights = table[table[:, 2] != 0].T
    return Edges(len(number), sources.astype(int), targets.astype(int), weights)


def _require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"{name} must be a square matrix or a NetworkX graph, but has shape {shape}. "
            "Put a single graph in a list."
        )
