"""What every graph can do, and graphs that are given as matrices."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import (
    ArrayLike,
    as_real,
    float_dtype,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, rows_at
from kernax._core.inputs.weights import as_weights
from kernax._core.record import data
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax.kernels._internal import is_networkx
from kernax.linalg._internal import Operator, as_symmetric


class Graph(Fitted):
    """Non-negative, symmetric affinities Sᵢⱼ between n vertices, which need not be stored.

    `similarity_graph`, `neighbor_graph` and `landmark_graph` make one. The edge between two
    vertices weighs Wᵢⱼ = wᵢ Sᵢⱼ wⱼ.
    """

    weights: jax.Array
    """`(n,)`, the vertices' weights w."""
    _valid: Any = data()

    _sparse: ClassVar[bool] = False
    """Whether a product costs O(n), and there is an `_edge_list`."""
    _rounded: ClassVar[bool] = False
    """Whether S comes from a kernel, whose rounding may lose edges or make them all alike."""
    _remedy: ClassVar[str] = "Check that the affinities come from a kernel of a suitable width"
    """What to do if rounding hides the graph's structure."""

    def to_dense(self) -> jax.Array:
        """The `(n, n)` matrix W. It refuses a size that cannot fit."""
        n = len(self.weights)
        require_room(
            f"A graph's {n:,} × {n:,} matrix", n * n, "The spectral functions never store it."
        )
        return _to_dense(self)

    def _multiply(self, v: jax.Array) -> jax.Array:
        """S @ v for `(n, b)` v."""
        raise NotImplementedError

    def _multiplier(self) -> Operator:
        """`_multiply` for many products that are not differentiated. It keeps up to 256 MB."""
        return self._multiply

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        """Σ Sᵢⱼ vⱼ over the j of lower rank than i, for `(n,)` v and distinct ranks."""
        raise NotImplementedError

    def _edge_list(self) -> tuple[jax.Array, jax.Array, Any]:
        """The two ends of each stored edge, and whether its affinity is positive."""
        raise NotImplementedError

    def _least_nearby(self, ranks: jax.Array) -> jax.Array:
        """For each vertex, the least of its neighbours' `(n,)` ranks, or n if it has none."""
        raise NotImplementedError

    def _has_exact_zeros(self) -> Any:
        """Whether an affinity of 0 is truly no edge."""
        return np.True_

    def _faint(self, strengths: jax.Array) -> Any:
        """Which of these `(n,)` sums of affinities are small enough to have underflowed."""
        return np.False_

    def _has_lost_edges(self, strengths: jax.Array) -> Any:
        """Whether some of these `(n,)` sums of affinities are tiny because they underflowed."""
        return np.False_

    def _loops(self) -> Any:
        """The diagonal of S."""
        return 0

    def _matrix(self) -> jax.Array:
        return self._multiply(jnp.eye(len(self.weights), dtype=self.weights.dtype))

    def _check_new(self, x: Points) -> tuple[Points, Any]:
        """New vertices, and which of them are sound. Here they are rows of affinities."""
        checks, x, n = Checks(), on_host(as_real("x", x)), len(self.weights)
        if x.ndim != 2 or x.shape[1] != n:
            raise ValueError(
                f"The graph is a matrix, so x must hold the (m, {n}) affinities of the new "
                f"vertices to its own, but has shape {x.shape}."
            )
        checks.non_negative("x", x)
        return x, ((x >= 0) & (x < np.inf)).all(axis=1)

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        """S(x, vertices) @ v for new vertices x."""
        return x @ v

    def _strengths(self) -> jax.Array:
        """S @ w. A vertex's degree is that times its own weight."""
        return self._multiply(self.weights[:, None])[:, 0]


@compiled()
def _to_dense(graph: Graph) -> jax.Array:
    weights = nan_unless(graph._valid, graph.weights)
    return weights[:, None] * graph._matrix() * weights[None, :]


def least_where(affinities: jax.Array, ranks: jax.Array) -> jax.Array:
    """`Graph._least_nearby` for some rows of S."""
    return jnp.where(affinities > 0, ranks[None], len(ranks)).min(axis=1)


def least_degree() -> float:
    """Below this, much of a vertex's sum of affinities may have been lost to underflow."""
    return 1e4 * float(np.finfo(float_dtype()).tiny)


class DenseGraph(Graph):
    matrix: jax.Array

    def _multiply(self, v: jax.Array) -> jax.Array:
        return self.matrix @ v

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        def band(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
            return jnp.where(ranks[None] < rows[1][:, None], rows[0], 0) @ v

        return map_blocks(band, (self.matrix, ranks), tile_shape()[0] // 4)

    def _least_nearby(self, ranks: jax.Array) -> jax.Array:
        return map_blocks(lambda rows: least_where(rows, ranks), self.matrix, tile_shape()[0] // 4)

    def _loops(self) -> jax.Array:
        return jnp.diag(self.matrix)

    def _matrix(self) -> jax.Array:
        return self.matrix


class SparseGraph(Graph):
    rows: jax.Array = data()
    cols: jax.Array = data()
    values: jax.Array

    _sparse: ClassVar[bool] = True

    def _edge_list(self) -> tuple[jax.Array, jax.Array, Any]:
        return self.rows, self.cols, self.values > 0

    def _sum_by_row(self, terms: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(terms, self.rows, len(self.weights))

    def _multiply(self, v: jax.Array) -> jax.Array:
        return self._sum_by_row(self.values[:, None] * rows_at(v, self.cols))

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        earlier = ranks[self.cols] < ranks[self.rows]
        return self._sum_by_row(jnp.where(earlier, self.values * v[self.cols], 0))

    def _loops(self) -> jax.Array:
        return self._sum_by_row(jnp.where(self.rows == self.cols, self.values, 0))

    def _matrix(self) -> jax.Array:
        zeros = jnp.zeros(2 * self.weights.shape, self.values.dtype)
        return zeros.at[self.rows, self.cols].add(self.values)


def as_graph(graph: Graph | ArrayLike, weights: ArrayLike | None, normalized: bool = True) -> Graph:
    """A checked `Graph`, with its own weights multiplied by `weights`.

    If it is to be `normalized` by its degrees, even the smallest of them must be right.
    """
    checks = Checks()
    if isinstance(graph, Graph):
        if weights is None:
            return graph
        weights = as_weights(checks, weights, len(graph.weights)) * on_host(graph.weights)
        checks.require((weights > 0).any(), "weights must be positive on a vertex of the graph.")
        return graph.replace(weights=weights, _valid=graph._valid & checks.valid)

    if is_networkx(graph):
        raise TypeError(
            "graph must be a matrix, whose rows give the order of the labels, but is a NetworkX "
            "graph. Pass networkx.to_scipy_sparse_array(graph, nodelist=sorted(graph))."
        )
    original = graph
    if not hasattr(graph, "tocoo"):
        graph = on_host(as_real("graph", graph))
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1] or not graph.shape[0]:
        raise ValueError(
            f"graph must be a square matrix of affinities, but has shape {graph.shape}. "
            "For points, use similarity_graph or neighbor_graph."
        )
    given, weights = weights, as_weights(checks, weights, graph.shape[0])
    if hasattr(graph, "tocoo"):
        return _from_scipy(checks, graph, weights, normalized)
    if given is not None:
        xp, removed = namespace(graph, weights), weights == 0
        graph = xp.where((removed[:, None] | removed[None]) & ~xp.isfinite(graph), 0, graph)
    checks.non_negative("graph", graph)
    graph = as_symmetric(checks, "graph", graph)
    if normalized and not is_traced(graph) and (faint := graph.max(axis=1) < least_degree()).any():
        _require_held(checks, faint & (np.asarray(original) > 0).any(axis=1), weights)
    return DenseGraph(weights, checks.valid, graph)


def _require_held(checks: Checks, lost: np.ndarray, weights: Any) -> None:
    """A vertex whose edges all underflow would become a component, and take a cluster."""
    checks.require(
        ~lost | (weights == 0),
        lambda: (
            f"The edges of vertex {np.argmax(lost & (weights > 0))} of graph are all too small "
            f"for {float_dtype()}. Compute them with a wider kernel, or give it weight 0."
        ),
    )


def _from_scipy(checks: Checks, matrix: Any, weights: Any, normalized: bool) -> SparseGraph:
    edges = matrix.tocsr().astype(float_dtype()).tocoo()
    rows, cols = edges.row.astype(np.int32), edges.col.astype(np.int32)
    finite = np.isfinite(edges.data)
    removed = namespace(weights).asarray(weights == 0)
    checks.require(finite | removed[rows] | removed[cols], "graph must be finite, but is not.")
    edges.data[~finite] = 0
    checks.non_negative("graph.data", edges.data)
    checks.require(
        abs(edges - edges.T).max() <= 1e-4 * edges.data.max(initial=0),
        "graph must be symmetric, but is not. (A + A.T) / 2 is its symmetric part.",
    )
    held = np.bincount(rows[edges.data >= least_degree()], minlength=len(weights)) > 0
    if normalized and not held.all():
        _require_held(checks, ~held & (np.ravel((matrix.tocsr() > 0).sum(axis=1)) > 0), weights)
    return SparseGraph(weights, checks.valid, rows, cols, edges.data)
