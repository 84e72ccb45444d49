"""k-way spectral clustering."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.nearest import nearest_labels
from kernax._core.fitted import Fitted, on_model
from kernax._core.inputs.arrays import ArrayLike, as_key, as_real
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count
from kernax._core.limits import Limits
from kernax._core.record import data
from kernax._core.status import Info, has_answer
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import on_new_points
from kernax.cluster._kmeans.fit import fit_kmeans
from kernax.cluster._kmeans.model import report_clusters
from kernax.cluster._restarts import as_n_init
from kernax.cluster._spectral.eigenpairs import Mode
from kernax.cluster._spectral.embedding import (
    SpectralEmbedding,
    check_spectrum,
    embed,
    explain,
    extend,
    with_fallback,
)
from kernax.cluster._spectral.graph import Graph, as_graph
from kernax.cluster._spectral.kernel_graphs import LandmarkGraph
from kernax.kernels._internal import Sample


class Spectral(Fitted):
    """The result of `spectral`."""

    labels: jax.Array = data()
    """`(n,)`. A vertex of weight 0 is labelled as a new point is."""
    counts: jax.Array
    """`(k,)`, the total weight of each cluster."""
    embedding: jax.Array
    """`(n, k)`, the eigenvectors, with each row scaled to length 1."""
    eigenvalues: jax.Array
    """`(k,)`, the smallest of the normalised Laplacian, ascending."""
    info: Info
    """The eigensolver's, unless only k-means failed to converge."""
    _spectrum: SpectralEmbedding
    _centers: jax.Array

    def transform(self, x: Points) -> jax.Array:
        """The `(m, k)` embedding of new points. See `SpectralEmbedding.transform`."""
        return on_new_points(_place, self, *self._spectrum._graph._check_new(x))[0]

    def predict(self, x: Points) -> jax.Array:
        """`(m,)`, the clusters of new points, or -1 for one without an edge to the graph."""
        return on_new_points(_place, self, *self._spectrum._graph._check_new(x))[1]


@on_model
def spectral(
    key: jax.Array,
    graph: Graph | ArrayLike,
    n_clusters: int,
    *,
    weights: ArrayLike | None = None,
    n_init: int = 10,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
) -> Spectral:
    """k-means on the k lowest eigenvectors of I - D^(-½) W D^(-½), with rows of length 1.

    A graph of k components gives exactly those, and an isolated vertex is a component. With more
    than k, none is split. The answer is refused if isolated vertices, or edges that rounding hides,
    would decide it. It costs one `spectral_embedding`, then O(nk²) a step. See Ng, Jordan and
    Weiss, NeurIPS 2001.

    Args:
        key: a random key, for k-means.
        graph: a `Graph`, or a symmetric, non-negative matrix, dense or SciPy sparse.
        n_clusters: k.
        n_init: how many starts k-means tries.
        weights, tol, max_steps: as in `spectral_embedding`.

    >>> graph = kx.cluster.similarity_graph(kx.kernels.Gaussian(), [0, 1, 2, 8, 9])
    >>> model = kx.cluster.spectral(jax.random.key(0), graph, 2)
    >>> model.labels == model.predict([0.5])
    Array([ True,  True,  True, False, False], dtype=bool)
    """
    graph = as_graph(graph, weights)
    k, limits = check_spectrum(graph, "n_clusters", n_clusters, tol, max_steps)
    n_init = as_n_init(n_init, len(graph.weights) + k * k)
    fit = partial(_fit, as_key(key), graph, k, n_init, limits)
    model, fragmented = with_fallback(fit, graph, to_cluster=True)
    report_clusters("spectral", model, explain(graph, "n_clusters", fragmented))
    return model


@compiled("k", "n_init", "mode", quick=True)
def _fit(
    key: jax.Array, graph: Graph, k: int, n_init: int, limits: Limits, mode: Mode
) -> tuple[Spectral, jax.Array]:
    spectrum, fragmented = embed(graph, k, limits, mode)
    embedding, info = _on_sphere(spectrum, spectrum.embedding), spectrum.info
    # A vertex of the eigenproblem may lie at 0. Any other that does has no edge.
    placed = jnp.any(embedding != 0, axis=1)
    if not isinstance(graph, LandmarkGraph):
        placed |= graph.weights > 0
    sample = Sample(embedding, graph.weights * placed, placed)
    valid = has_answer(info)
    means = fit_kmeans(key, sample, None, Limits(1e-4, 300, valid), k, "kmeans++", n_init)
    info = info.replace(status=jnp.maximum(info.status, valid * means.info.status))
    model = Spectral(
        means.labels, means.counts, embedding, spectrum.eigenvalues, info, spectrum, means.centers
    )
    return model, fragmented


def _on_sphere(spectrum: SpectralEmbedding, rows: jax.Array) -> jax.Array:
    # The constant vector alone gives a row the squared length 1 / volume. A row is shorter only
    # if there are more components than columns, and scaling it up would then magnify rounding.
    rows = rows * jnp.sqrt(spectrum._volume)
    rows /= jax.lax.stop_gradient(jnp.maximum(jnp.abs(rows).max(axis=1, keepdims=True), 1))
    return rows * jax.lax.rsqrt(jnp.maximum(jnp.sum(rows**2, axis=1, keepdims=True), 0.25))


@compiled()
def _place(model: Spectral, x: Points, sound: jax.Array) -> tuple[jax.Array, jax.Array]:
    rows = _on_sphere(model._spectrum, extend(model._spectrum, x, sound))
    if not count(x):
        return rows, jnp.zeros(0, np.int32)
    labels = nearest_labels(rows, model._centers)
    return rows, jnp.where(jnp.sum(rows**2, axis=1) > 0, labels, -1)


def suggest_n_clusters(eigenvalues: ArrayLike) -> jax.Array:
    """The eigengap heuristic: the k for which λₖ₊₁ - λₖ is largest, counting from λ₁.

    Pass the ascending `eigenvalues` of a `spectral_embedding` with more components than there can
    be clusters. It suits compact clusters: long, thin ones have small eigenvalues of their own.
    Traced eigenvalues that are not finite or not ascending give -1.

    >>> int(kx.cluster.suggest_n_clusters([0.0, 0.01, 0.02, 0.6, 0.7]))
    3
    """
    checks, eigenvalues = Checks(), as_real("eigenvalues", eigenvalues)
    if eigenvalues.ndim != 1 or len(eigenvalues) < 2:
        raise ValueError(
            f"eigenvalues must be two or more numbers, but has shape {eigenvalues.shape}."
        )
    checks.finite("eigenvalues", eigenvalues)
    gaps = eigenvalues[1:] - eigenvalues[:-1]
    checks.require(gaps >= 0, "eigenvalues must be ascending, as a Laplacian's are, but are not.")
    return jnp.where(checks.valid, jnp.argmax(gaps) + 1, -1)
