"""Graphs whose affinities are computed from a kernel whenever they are needed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.arrays import ArrayLike, PyTree, as_key
from kernax._core.blocks import map_blocks, split_blocks, sum_blocks
from kernax._core.checks import Checks
from kernax._core.compile import compiled
from kernax._core.points import Points, count, rows_at
from kernax._core.record import data, static
from kernax._core.sampling import draw_distinct
from kernax.cluster._graph import Graph
from kernax.cluster._inputs import as_n_clusters
from kernax.kernels._gram.products import dense, multiply, usable_points
from kernax.kernels._inputs import Sample, check_points, check_sample
from kernax.kernels._kernel import Kernel


class _Edges(Kernel):
    """A kernel's values above a threshold, between prepared points that each carry a rank."""

    kernel: Kernel
    threshold: Any
    keep: str = static(default="all")
    """Which columns a row keeps: "all", "others" of another rank, or "earlier" ones."""

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        values = self.kernel._block(rows[0], cols[0])
        dropped = values <= self.threshold  # NaN stays, to be reported.
        if self.keep != "all":
            compare = jnp.equal if self.keep == "others" else jnp.less_equal
            dropped |= compare(rows[1][:, None], cols[1][None, :])
        return jnp.where(dropped, 0, values)

    def between(self, x: Points, y: Points, ranks: Any = None) -> tuple[Kernel, PyTree, PyTree]:
        """The first arguments of `multiply` and `dense`."""
        rows, cols = self.kernel._prepare(x, y)
        return self, (rows, ranks), (cols, ranks)


class _KernelGraph(Graph):
    kernel: Kernel
    x: Points = data()
    _kept: Any = data()
    """False for the rows of weight 0 that were not finite. They have no edges."""

    def _check_new(self, x: Points) -> tuple[Points, Any]:
        return check_points(self.kernel, "x", x, like=self.x)


class SimilarityGraph(_KernelGraph):
    threshold: jax.Array

    def _edges(self, keep: str, ranks: Any = None) -> tuple[Kernel, PyTree, PyTree]:
        ranks = jnp.arange(count(self.x), dtype=np.int32) if ranks is None else ranks
        return _Edges(self.kernel, self.threshold, keep).between(self.x, self.x, ranks)

    def _multiply(self, v: jax.Array) -> jax.Array:
        return multiply(*self._edges("others"), v) * self._kept[:, None]

    def _strengths(self) -> jax.Array:
        return multiply(*self._edges("others"), self.weights) * self._kept

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        return multiply(*self._edges("earlier", ranks), v)

    def _matrix(self) -> jax.Array:
        return dense(*self._edges("others"))

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        return multiply(*_Edges(self.kernel, self.threshold).between(x, self.x), v)


class LandmarkGraph(_KernelGraph):
    landmarks: Points = data()
    _scales: jax.Array
    """`(m,)`, the diagonal of Λ⁻¹."""

    def _links(self, x: Points, y: Points) -> tuple[Kernel, PyTree, PyTree]:
        return _Edges(self.kernel, 0.0).between(x, y)

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        gathered = multiply(*self._links(self.landmarks, self.x), v)
        return multiply(*self._links(x, self.landmarks), self._scales[:, None] * gathered)

    def _multiply(self, v: jax.Array) -> jax.Array:
        return self._extend(self.x, v) * self._kept[:, None]

    def _matrix(self) -> jax.Array:
        links = dense(*self._links(self.x, self.landmarks))
        return (links * self._scales[None]) @ links.T

    def _loops(self) -> jax.Array:
        edges, rows, cols = self._links(self.x, self.landmarks)
        return map_blocks(
            lambda some: edges._block(some, cols) ** 2 @ self._scales, rows, tile_shape()[0]
        )

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        edges, rows, cols = self._links(self.x, self.landmarks)
        order, size = jnp.argsort(ranks), tile_shape()[0]

        def band(before: jax.Array, some: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
            links = edges._block(rows_at(rows, some[0]), cols)
            terms = links * some[1][:, None]
            running = before[None] + jnp.cumsum(terms, axis=0)
            return running[-1], (links * (running - terms)) @ self._scales

        blocks = split_blocks(order, size), split_blocks(v[order], size, zeros=True)
        sums = jax.lax.scan(band, jnp.zeros_like(self._scales), blocks)[1]
        return jnp.zeros_like(v).at[order].set(sums.ravel()[: len(v)])

    def _small_matrix(self, factors: jax.Array) -> jax.Array:
        """BᵀB, `(m, m)`, where BBᵀ is S with its rows and columns scaled by `factors`."""
        edges, rows, cols = self._links(self.x, self.landmarks)
        size, roots = 4 * tile_shape()[0], jnp.sqrt(self._scales)

        def term(some: tuple[Any, Any]) -> jax.Array:
            block = edges._block(some[0], cols) * some[1][:, None] * roots[None]
            return block.T @ block

        return sum_blocks(term, (split_blocks(rows, size), split_blocks(factors, size, zeros=True)))

    def _from_landmarks(self, factors: jax.Array, v: jax.Array) -> jax.Array:
        """B @ v for the B of `_small_matrix`."""
        links = self._links(self.x, self.landmarks)
        return factors[:, None] * multiply(*links, jnp.sqrt(self._scales)[:, None] * v)


def similarity_graph(
    kernel: Kernel, x: Points, *, threshold: ArrayLike = 0.0, weights: ArrayLike | None = None
) -> Graph:
    """The graph with Sᵢⱼ = k(xᵢ, xⱼ) wherever i ≠ j and that exceeds `threshold`.

    So a negative kernel value is no edge. The graph holds only the points, and each product with
    it costs O(n²) kernel values. `weights` are the vertices', and 0 removes one.

    >>> kx.cluster.similarity_graph(kx.kernels.Linear(), [1, 2, 3], threshold=2).to_dense()
    Array([[0., 0., 3.],
           [0., 0., 6.],
           [3., 6., 0.]], dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    threshold = checks.scalar("threshold", threshold, allow_zero=True)
    return _similarity_graph(kernel, sample, threshold, checks.valid)


@compiled()
def _similarity_graph(kernel: Kernel, sample: Sample, threshold: Any, valid: Any) -> Graph:
    return SimilarityGraph(*_vertices(kernel, sample, valid), threshold)


def landmark_graph(
    key: jax.Array, kernel: Kernel, x: Points, n_centers: int, *, weights: ArrayLike | None = None
) -> Graph:
    """A graph of rank m, which joins the points through m = `n_centers` landmarks among them.

    S = CΛ⁻¹Cᵀ, where C holds the positive kernel values between points and landmarks and Λ is the
    diagonal of C's weighted column sums. That is Nyström's approximation with the landmarks' own
    matrix lumped onto its diagonal, which keeps every affinity non-negative. It has self-loops.
    Spectral clustering then takes O(nm²) time and O(n + m²) memory. The landmarks must lie closer
    to each other than the kernel's width, and a point that reaches none gets the label -1. See
    Liu, He and Chang, ICML 2010.

    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(9, 10, 50)]
    >>> graph = kx.cluster.landmark_graph(jax.random.key(0), kx.kernels.Gaussian(), x, 16)
    >>> kx.cluster.spectral(jax.random.key(0), graph, 2).counts
    Array([50., 50.], dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    m = as_n_clusters(n_centers, count(sample.x), "n_centers")
    return _landmark_graph(as_key(key), kernel, sample, m, checks.valid)


@compiled("m")
def _landmark_graph(key: jax.Array, kernel: Kernel, sample: Sample, m: int, valid: Any) -> Graph:
    weights, valid, kernel, x, kept = _vertices(kernel, sample, valid)
    chosen = draw_distinct(key, jax.lax.stop_gradient(weights), m)
    landmarks = rows_at(x, chosen)
    sums = multiply(*_Edges(kernel, 0.0).between(landmarks, x), weights)
    used = (weights[chosen] > 0) & ~(sums <= 0)
    # An unused landmark's scale is not quite 0, so that its root has a derivative.
    scales = jnp.where(used, 1 / jnp.where(used, sums, 1), jnp.finfo(sums.dtype).tiny)
    return LandmarkGraph(weights, valid, kernel, x, kept, landmarks, scales)


def _vertices(kernel: Kernel, sample: Sample, valid: Any) -> tuple[Any, Any, Kernel, Points, Any]:
    x, usable = usable_points(kernel, sample.x, sample.weights)
    valid &= jnp.all(usable | (sample.weights == 0))
    kept = usable & sample.kept
    return sample.weights * kept, valid, kernel, x, kept  # A stand-in has no derivative.
