"""Reads one graph, in any of the forms that users hold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernax._core.inputs.arrays import as_array, is_traced
from kernax.kernels._graphs.vertices import is_networkx, listed_vertices, ordered_vertices


class Edges(NamedTuple):
    """The non-zero entries of an adjacency matrix, row by row."""

    n_vertices: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def count_vertices(graph: Any) -> int:
    """How many vertices it seems to have, found without reading it."""
    shape = getattr(graph, "shape", None)
    if shape is not None:
        return shape[0] if len(shape) == 2 and shape[0] == shape[1] else 0
    return len(graph) if hasattr(graph, "__len__") else 0


def in_vertex_order(table: Any) -> Any:
    """A pandas table of pairs of vertices, with its rows and columns in one order."""
    names = ordered_vertices(table)
    return table if names is None else table.reindex(index=names, columns=names)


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
        graph = as_array(name, in_vertex_order(graph))
        if is_traced(graph):
            raise TypeError(f"{name} must be concrete: encode graphs outside jit and vmap.")
        graph = np.asarray(graph)
    _require_square(name, graph.shape)
    # Scanning booleans in one dimension is several times faster than `nonzero` on the matrix.
    sources, targets = np.divmod((graph != 0).ravel().nonzero()[0], max(1, len(graph)))
    return Edges(len(graph), sources, targets, graph[sources, targets])


def read_vertex_labels(name: str, graph: Any, edges: Edges, labels: Any) -> Any:
    """A label for each vertex, from a sequence, a mapping or the name of a NetworkX attribute."""
    names = ordered_vertices(graph)
    vertices = range(edges.n_vertices) if names is None else names
    if isinstance(labels, Attribute):
        return labels.read(graph, lambda: map(dict(graph.nodes.items()).get, vertices))
    if (named := _by_vertex(labels, vertices)) is not None:
        labels = [named[vertex] for vertex in vertices if vertex in named]
    elif names:
        indexed = isinstance(labels, Sequence) or hasattr(labels, "__array__")
        _require_one_order(name, graph, indexed=indexed)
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
        names = ordered_vertices(graph) or range(edges.n_vertices)
        pairs = [(names[u], names[v]) for u, v in zip(edges.sources, edges.targets, strict=True)]
        if isinstance(labels, Attribute):
            return labels.read(graph, lambda: (graph.adj[u][v] for u, v in pairs))
        try:
            return [labels[pair] if pair in labels else labels[pair[::-1]] for pair in pairs]
        except KeyError as error:
            raise ValueError(f"{name} must label every edge, but lacks {error}.") from None
    vertices = ordered_vertices(graph)
    if vertices and set(listed_vertices(labels) or ()) == set(vertices):
        labels = labels.reindex(index=vertices, columns=vertices)
    elif vertices:
        _require_one_order(name, graph, indexed=True)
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


def _by_vertex(labels: Any, vertices: Any) -> Mapping[Any, Any] | None:
    """`labels` as a mapping, if they name their vertices as `graph.degree` and a Series do."""
    if isinstance(labels, Mapping):
        return labels
    if type(labels).__module__.startswith("networkx."):
        return dict(labels)
    if isinstance(vertices, range) or not hasattr(labels, "__len__"):
        return None
    pairs = list(labels.items() if hasattr(labels, "reindex") else labels)
    if not all(type(pair) is tuple and len(pair) == 2 for pair in pairs):
        return None
    named = dict(pairs)
    return named if len(named) == len(labels) and named.keys() == set(vertices) else None


def _require_one_order(name: str, graph: Any, *, indexed: bool) -> None:
    """Entry v of a list or a matrix is for the vertex v. Otherwise its order must be plain."""
    vertices = ordered_vertices(graph) or []
    by_number = indexed and vertices == list(range(len(vertices)))
    if not by_number and vertices != listed_vertices(graph):
        raise ValueError(
            f"{name} must say which vertex each label is for, since its graph does not list its "
            "vertices in ascending order. Pass a dict, or the name of an attribute."
        )


def _from_networkx(name: str, graph: Any) -> Edges:
    if graph.is_multigraph():
        raise TypeError(f"{name} must not be a multigraph. networkx.Graph(graph) merges its edges.")
    number = {vertex: i for i, vertex in enumerate(ordered_vertices(graph) or ())}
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
