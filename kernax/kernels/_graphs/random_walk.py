"""The geometric random-walk kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree, any_traced, float_dtype
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.points import Points, count
from kernax._core.record import positive
from kernax._core.transforms.compile import compiled
from kernax.kernels._decay import smooth_in_decay
from kernax.kernels._graphs.encoding import GraphKernel, Graphs
from kernax.kernels._graphs.product_graph import all_pairs, self_pairs
from kernax.kernels._graphs.walk_counts import MARGIN, walk_features
from kernax.kernels._kernel import once_if_same


class RandomWalk(GraphKernel):
    """k(G, H) = Σₗ decayˡ · (the number of pairs of walks of length l with equal labels), l ≥ 0.

    That is 1ᵀ(I - decay W)⁻¹1, where W is the adjacency of the product graph: the pairs of
    vertices with equal labels, joined by the pairs of edges with equal labels. Edge weights
    multiply. Its points come from `encode_graphs`.

    The series converges if decay · ρ² < 1, where ρ is a graph's largest eigenvalue, and labels may
    allow more. A graph whose series with itself diverges, or comes within 0.1% of it, is refused,
    or gives NaN if traced. Without labels a value is one short dot product. With labels it costs
    a few passes of O(vertices · edges) each.
    See Vishwanathan, Schraudolph, Kondor and Borgwardt, Graph Kernels, JMLR 11 (2010).

    >>> complete = kx.kernels.encode_graphs([1 - np.eye(6)])
    >>> print(f"{kx.gram(kx.kernels.RandomWalk(0.02), complete)[0, 0]:.3f}")
    72.000
    """

    decay: Any = positive()

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.decay", self.decay)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        super()._check_points(checks, name, x, ignored)
        if any_traced((self, x)):
            return
        decay, bound = float(self.decay), _squared_radius_bound(x)
        if decay * bound < 1 - MARGIN:
            return
        with jax.core.eval_context():  # Even within a user's `jit`.
            converges = np.asarray(_converges(self, x))
        checks.require(
            converges | ignored,
            lambda: (
                f"RandomWalk diverges on {name}[{np.argmin(converges | ignored)}] at decay "
                f"{decay:.4g}. It must be below 1/ρ², where ρ is a graph's largest eigenvalue: "
                f"anything up to {0.99 / bound:.3g} is safe for these graphs."
            ),
        )

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        x, y = super()._prepare(x, y)
        if x._labels or x._edge_labels:
            return x, y
        return once_if_same(lambda some: smooth_in_decay(walk_features, self.decay, some), x, y)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        if isinstance(rows, Graphs):
            return smooth_in_decay(all_pairs, self.decay, (rows, cols))
        return rows @ cols.T

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        return None if isinstance(rows, Graphs) else (rows, cols)

    def _diagonal(self, x: Points) -> jax.Array:
        if not count(x):
            return jnp.zeros(0, float_dtype())
        rows, _ = self._prepare(x, x)
        if isinstance(rows, Graphs):
            return smooth_in_decay(self_pairs, self.decay, x)
        return jnp.sum(rows**2, axis=1)


@compiled()
def _converges(kernel: RandomWalk, x: Graphs) -> jax.Array:
    return jnp.isfinite(kernel._diagonal(x))


def _squared_radius_bound(x: Graphs) -> float:
    """A bound on ρ² for all the graphs. For any positive v, ρ² ≤ max (A²v)ᵢ / vᵢ."""
    x = jax.tree.map(np.asarray, x)
    rows, places = np.nonzero(np.arange(x._sources.shape[1]) < x._n_edges[:, None])
    n_vertices = np.maximum(x._n_vertices, 0)
    shifts = (np.cumsum(n_vertices) - n_vertices)[rows]
    sources, targets = shifts + x._sources[rows, places], shifts + x._targets[rows, places]
    weights = 1.0 if x._weights is None else x._weights[rows, places]
    powers = [np.ones(n_vertices.sum())]
    for _ in range(8):
        powers.append(np.bincount(sources, weights * powers[-1][targets], len(powers[0])))
    return float(np.max(powers[-1] / np.where(powers[-3] > 0, powers[-3], 1), initial=0))
