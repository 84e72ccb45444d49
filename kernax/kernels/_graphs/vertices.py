"""Which vertex a number stands for."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.record import data
from kernax.kernels._precomputed import Precomputed, _as_indices


def is_networkx(graph: Any) -> bool:
    return hasattr(graph, "adj") and hasattr(graph, "is_multigraph")


def listed_vertices(graph: Any) -> list[Any] | None:
    """The names of the vertices of a NetworkX graph or a pandas table. A matrix has none."""
    if is_networkx(graph):
        return list(graph)
    if hasattr(graph, "reindex") and hasattr(graph, "columns"):
        rows = list(graph.index)
        return rows if len(rows) == len(set(rows)) and set(rows) == set(graph.columns) else None
    return None


def ordered_vertices(graph: Any) -> list[Any] | None:
    """The names in the order of the matrix: ascending if they are integers, or else as listed."""
    names = listed_vertices(graph)
    return sorted(names) if names and all(map(_is_integer, names)) else names


def as_integer_names(name: str, graph: Any) -> np.ndarray | None:
    """The points that stand for the ordered vertices, unless they are 0, ..., n - 1."""
    names = ordered_vertices(graph) or []
    if all(vertex == i for i, vertex in enumerate(names) if _is_integer(vertex)):
        return None
    limits = np.iinfo(np.int32)
    if not all(_is_integer(vertex) and limits.min <= vertex <= limits.max for vertex in names):
        raise ValueError(
            f"The points of this kernel are the integers that name the vertices of {name}, but "
            "some of its names are no 32-bit integers. Number them from 0 first, as "
            "networkx.convert_node_labels_to_integers does."
        )
    return np.array(names, np.int32)


class OnVertices(Precomputed):
    """A table whose points are these ascending `vertices`, and not the numbers of its rows."""

    vertices: Any = data()

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        points, vertices = on_host(_as_indices(name, x)), on_host(self.vertices)
        known = namespace(points, vertices).isin(points, vertices)
        checks.each(name, points, lambda _: known | ignored, "vertices of the graph")

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        def row_of(points: jax.Array) -> jax.Array:
            vertices = jnp.asarray(self.vertices)
            rows = jnp.searchsorted(vertices, points)
            return jnp.where(vertices.at[rows].get(mode="clip") == points, rows, -1)

        first, second = super()._prepare(x, y)
        return row_of(first), row_of(second)


def _is_integer(vertex: Any) -> bool:
    """NetworkX takes 2.0 for 2, and a table of edges with weights gives such names."""
    if type(vertex) is int or isinstance(vertex, numbers.Integral):
        return True
    return isinstance(vertex, float | np.floating) and float(vertex).is_integer()
