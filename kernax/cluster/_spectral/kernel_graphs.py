"""Graphs whose affinities are computed from a kernel whenever they are needed."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike, as_key
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.numerics.sampling import draw_distinct
from kernax._core.record import data
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import split_blocks
from kernax._core.transforms.compile import compiled
from kernax.cluster._inputs import as_n_clusters
from kernax.cluster._spectral.graph import Graph, least_degree, least_where
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    Sample,
    check_points,
    check_sample,
    stored_if_small,
    takes_points,
    usable_sample,
)
from kernax.linalg._internal import Operator


def _edges(
    kernel: Kernel, threshold: Any, x: Points, y: Points, ranks: Any = None, barred: Any = jnp.equal
) -> Gram:
    """The kernel's values above `threshold`, but for pairs of points whose ranks are `barred`."""

    def kept(threshold: Any, values: jax.Array, of_rows: Any, of_cols: Any) -> jax.Array:
        dropped = values <= threshold  # NaN stays, to be reported.
        if of_rows is not None:
            dropped |= barred(of_rows[:, None], of_cols[None, :])
        return jnp.where(dropped, 0, values)

    return Gram.between(kernel, x, y).view(kept, ranks, ranks, threshold)


class _KernelGraph(Graph):
    kernel: Kernel
    x: Points = data()
    _kept: Any = data()
    """False for the rows of weight 0 that were not finite. They have no edges."""

    _rounded: ClassVar[bool] = True
    _remedy: ClassVar[str] = "Standardise the features or change the kernel's lengthscale"

    def _check_new(self, x: Points) -> tuple[Points, Any]:
        return check_points(self.kernel, "x", x, like=self.x)


class SimilarityGraph(_KernelGraph):
    threshold: jax.Array

    def _to_others(self) -> Gram:
        ranks = jnp.arange(count(self.x), dtype=np.int32)
        return _edges(self.kernel, self.threshold, self.x, self.x, ranks)

    def _multiply(self, v: jax.Array) -> jax.Array:
        return self._to_others().times(v) * self._kept[:, None]

    def _multiplier(self) -> Operator:
        times = stored_if_small(self._to_others()).multiplier()
        return lambda v: times(v) * self._kept[:, None]

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        return _edges(self.kernel, self.threshold, self.x, self.x, ranks, jnp.less_equal).times(v)

    def _least_nearby(self, ranks: jax.Array) -> jax.Array:
        return self._to_others().map_rows(lambda band: least_where(band.block(), ranks))

    def _has_exact_zeros(self) -> Any:
        return self.threshold > 0

    def _faint(self, strengths: jax.Array) -> Any:
        faint = strengths < least_degree() * jnp.maximum(self.weights.max(), 1)
        return faint & (self.weights > 0) & (self.threshold == 0)

    def _has_lost_edges(self, strengths: jax.Array) -> Any:
        """An affinity counts as an edge if float64 could hold it."""
        gram = jax.lax.stop_gradient(Gram.between(self.kernel, self.x, self.x))
        rows = jnp.arange(count(self.x), dtype=np.int32)

        def has_edge(band: Gram, own: jax.Array) -> jax.Array:
            if (logs := band.log_block()) is None:
                return jnp.zeros(len(own), bool)
            others = (own[:, None] != rows[None]) & (self.weights > 0)[None]
            nearest = logs.max(axis=1, where=others, initial=-jnp.inf)
            return nearest - logs.max(axis=1) > np.log(np.finfo(np.float64).tiny)

        among = self._faint(strengths)
        return jax.lax.cond(
            batch_any(among), lambda: jnp.any(among & gram.map_rows(has_edge, rows)), lambda: False
        )

    def _matrix(self) -> jax.Array:
        return self._to_others().matrix()

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        return _edges(self.kernel, self.threshold, x, self.x).times(v)


class LandmarkGraph(_KernelGraph):
    landmarks: Points = data()
    _scales: jax.Array
    """`(m,)`, the diagonal of Λ⁻¹."""

    _remedy: ClassVar[str] = "Raise n_centers or change the kernel's lengthscale"

    def _links(self, x: Points, y: Points) -> Gram:
        return _edges(self.kernel, 0.0, x, y)

    def _extend(self, x: Points, v: jax.Array) -> jax.Array:
        gathered = self._links(self.landmarks, self.x).times(v)
        return self._links(x, self.landmarks).times(self._scales[:, None] * gathered)

    def _multiply(self, v: jax.Array) -> jax.Array:
        return self._extend(self.x, v) * self._kept[:, None]

    def _matrix(self) -> jax.Array:
        links = self._links(self.x, self.landmarks).matrix()
        return (links * self._scales[None]) @ links.T

    def _loops(self) -> jax.Array:
        edges = self._links(self.x, self.landmarks)
        return edges.map_rows(lambda band: band.block() ** 2 @ self._scales, height=tile_shape()[0])

    def _from_earlier(self, ranks: jax.Array, v: jax.Array) -> jax.Array:
        edges = self._links(self.x, self.landmarks)
        order, size = jnp.argsort(ranks), tile_shape()[0]

        def band(before: jax.Array, some: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            links = edges.take(rows=some[0]).block()
            terms = links * some[1][:, None]
            running = before[None] + jnp.cumsum(terms, axis=0)
            return running[-1], (links * (running - terms)) @ self._scales

        blocks = split_blocks(order, size), split_blocks(v[order], size, zeros=True)
        sums = jax.lax.scan(band, jnp.zeros_like(self._scales), blocks)[1]
        return jnp.zeros_like(v).at[order].set(sums.ravel()[: len(v)])

    def _small_matrix(self, factors: jax.Array) -> jax.Array:
        """BᵀB, `(m, m)`, where BBᵀ is S with its rows and columns scaled by `factors`."""
        edges = self._links(self.x, self.landmarks)
        size, roots = 4 * tile_shape()[0], jnp.sqrt(self._scales)

        def term(band: Gram, factors: jax.Array) -> jax.Array:
            block = band.block() * factors[:, None] * roots[None]
            return matmul(block.T, block)

        return edges.sum_rows(term, factors, height=size)

    def _from_landmarks(self, factors: jax.Array, v: jax.Array) -> jax.Array:
        """B @ v for the B of `_small_matrix`."""
        links = self._links(self.x, self.landmarks)
        return factors[:, None] * links.times(jnp.sqrt(self._scales)[:, None] * v)


@takes_points()
def similarity_graph(
    kernel: Kernel, x: Points, *, threshold: ArrayLike = 0.0, weights: ArrayLike | None = None
) -> Graph:
    """The graph with Sᵢⱼ = k(xᵢ, xⱼ) wherever i ≠ j and that exceeds `threshold`.

    So a negative kernel value is no edge. The graph holds only the points, and a product with
    it costs O(n²) kernel values, of which the spectral functions keep up to 256 MB. `weights` are
    the vertices', and 0 removes one.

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


@takes_points()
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
    require_room(f"The matrix of {m:,} landmarks", 3 * m * m, "Lower n_centers.")
    return _landmark_graph(as_key(key), kernel, sample, m, checks.valid)


@compiled("m")
def _landmark_graph(key: jax.Array, kernel: Kernel, sample: Sample, m: int, valid: Any) -> Graph:
    weights, valid, kernel, x, kept = _vertices(kernel, sample, valid)
    chosen = draw_distinct(key, jax.lax.stop_gradient(weights), m)
    landmarks = rows_at(x, chosen)
    sums = _edges(kernel, 0.0, landmarks, x).times(weights)
    used = (weights[chosen] > 0) & ~(sums <= 0)
    # An unused landmark's scale is not quite 0, so that its root has a derivative.
    scales = jnp.where(used, 1 / jnp.where(used, sums, 1), jnp.finfo(sums.dtype).tiny)
    return LandmarkGraph(weights, valid, kernel, x, kept, landmarks, scales)


def _vertices(kernel: Kernel, sample: Sample, valid: Any) -> tuple[Any, Any, Kernel, Points, Any]:
    (x, weights, kept), valid = usable_sample(kernel, sample, valid)
    return weights, valid, kernel, x, kept
