"""The lowest eigenvectors of a graph's normalised Laplacian."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import sums
from kernax._core.fitted import Fitted, on_model
from kernax._core.inputs.arrays import ArrayLike, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count
from kernax._core.limits import Limits
from kernax._core.status import Cause, Info, Status, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.interrupt import is_outermost
from kernax._core.transforms.padding import on_new_points
from kernax.cluster._inputs import as_n_clusters
from kernax.cluster._spectral.eigenpairs import (
    Mode,
    Vertices,
    gains,
    lowest_pairs,
    through_landmarks,
)
from kernax.cluster._spectral.graph import Graph, as_graph
from kernax.cluster._spectral.kernel_graphs import LandmarkGraph, SimilarityGraph
from kernax.linalg._internal import as_limits, require_eigenvectors


class SpectralEmbedding(Fitted):
    """The result of `spectral_embedding`."""

    eigenvalues: jax.Array
    """`(k,)`, the smallest of the normalised Laplacian, ascending."""
    embedding: jax.Array
    """`(n, k)`, the solutions f of (D - W)f = λDf, scaled so that fᵀDf = 1."""
    info: Info
    _graph: Graph
    _volume: jax.Array

    def transform(self, x: Points) -> jax.Array:
        """The `(m, k)` coordinates of new points, by Nyström's extension.

        That is the mean of their neighbours' over 1 - λ, or 0 for a point without an edge. If the
        graph is a matrix, `x` holds the `(m, n)` affinities to its vertices.
        """
        return on_new_points(_transform, self, *self._graph._check_new(x))


@on_model
def spectral_embedding(
    graph: Graph | ArrayLike,
    n_components: int,
    *,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
) -> SpectralEmbedding:
    """Laplacian eigenmaps: the eigenvectors of I - D⁻¹W with the smallest eigenvalues.

    The first is constant if the graph is connected. There is one eigenvalue 0 for each component,
    and an isolated vertex is one. A step takes one product with the graph, or up to 2,000 with a
    sparse one, and memory is O(n · n_components) beside the graph and a cache of at most 256 MB.
    See Belkin and Niyogi, Neural Computation 15 (2003).

    Args:
        graph: a `Graph`, or a symmetric, non-negative matrix, dense or SciPy sparse.
        n_components: how many eigenpairs to find.
        weights: `(n,)` factors for each vertex's edges. A vertex of weight 0 is embedded as a new
            point is. The derivative with respect to that weight is NaN if an eigenvalue reaches 1,
            since any positive weight would add an eigenvalue there.
        tol: the largest residual of an eigenpair to accept: by default 1e-5, or 1e-9 in float64.
            The search also goes on until the span of the eigenvectors is within about √tol. If
            rounding may move that by more than about 1%, the answer is refused.
        max_steps: the most steps of the eigensolver.

    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> print(kx.cluster.spectral_embedding(path, 3).eigenvalues.round(3))
    [0. 1. 2.]
    """
    graph = as_graph(graph, weights)
    k, limits = check_spectrum(graph, "n_components", n_components, tol, max_steps)
    result, fragmented = with_fallback(partial(_embed, graph, k, limits), graph, to_cluster=False)
    report("spectral_embedding", result, explain(graph, "n_components", fragmented))
    return result


def embed_to_cluster(graph: Any, weights: Any, k: int, tol: Any, advice: str) -> SpectralEmbedding:
    """`spectral_embedding` for `SpectralClustering`, which refuses what `spectral` does."""
    graph = as_graph(graph, weights)
    k, limits = check_spectrum(graph, "n_clusters", k, tol, 1000)
    result, _ = with_fallback(partial(_embed, graph, k, limits), graph, to_cluster=True)
    report("SpectralClustering", result, advice, limit=advice)
    return result


def with_fallback(fit: Callable[[Mode], Any], graph: Graph, to_cluster: bool) -> tuple[Any, Any]:
    """`fit` in a mode that compiles faster, and in the thorough one unless that converged."""
    if isinstance(graph, SimilarityGraph) and is_outermost():
        model, fragmented = fit(Mode(to_cluster, thorough=False))
        if int(model.info.status) == Status.CONVERGED:
            return model, fragmented
    return fit(Mode(to_cluster))


def check_spectrum(
    graph: Graph, name: str, size: int, tol: ArrayLike | None, max_steps: int
) -> tuple[int, Limits]:
    checks, k = Checks(), as_n_clusters(size, len(graph.weights), name)
    checks.require(
        k <= (on_host(graph.weights) > 0).sum(),
        f"{name} must be at most the number of vertices of positive weight, but is {k}.",
    )
    if isinstance(graph, LandmarkGraph) and k > count(graph.landmarks):
        raise ValueError(
            f"{name} must be at most the {count(graph.landmarks)} landmarks, but is {k}."
        )
    n = len(graph.weights)
    if isinstance(graph, LandmarkGraph):
        require_room(f"An embedding of shape {n:,} × {k:,}", 3 * n * k, f"Lower {name}.")
    else:
        require_eigenvectors(name, k, n)
    # Tighter than other eigenproblems', since the gaps that decide a clustering are small.
    return k, as_limits(checks, tol, max_steps, defaults=(1e-5, 1e-9))


def explain(graph: Graph, name: str, fragmented: Any) -> Cause:
    """Why rounding hides the lowest eigenvectors, whose number is the argument `name`."""

    def cause() -> str:
        if fragmented:
            return (
                "Vertices without an edge that rounding keeps would decide the answer, as when a "
                "kernel is too narrow. Standardise the features or widen the kernel, or give those "
                "vertices weight 0."
            )
        return (
            "Rounding cannot tell the last eigenvalue wanted from the next: the graph nearly falls "
            f"into more than {name} parts, or its edges are all alike. {graph._remedy}, change "
            f"{name}, or enable jax_enable_x64."
        )

    return cause


def eigenmap(
    graph: Graph, k: int, limits: Limits, mode: Mode
) -> tuple[SpectralEmbedding, jax.Array]:
    """`embed`, except that what is refused keeps its numbers."""
    multiply, constant = jax.jit(graph._multiplier()), jax.lax.stop_gradient  # One trace a width.

    def times(v: jax.Array) -> jax.Array:
        return constant(multiply(constant(v)))

    strengths = with_derivative_of(graph._strengths, times(graph.weights[:, None])[:, 0])
    present, linked, degrees = graph.weights > 0, ~(strengths <= 0), graph.weights * strengths
    counted = (flags.astype(degrees.dtype) for flags in (present, present & ~linked))
    volume, (n_present, n_isolated) = degrees.sum(), sums(*counted)
    mean_degree = jnp.where(volume > 0, volume / n_present, 1)
    safe = jnp.where(linked, strengths, 1)
    vertices = Vertices(present, linked, safe, degrees, mean_degree, n_present)
    limits = limits.replace(valid=limits.valid & graph._valid & jnp.isfinite(volume))
    if isinstance(graph, LandmarkGraph):  # A point that reaches no landmark joins no cluster.
        values, embedding, info = through_landmarks(graph, vertices, k, limits, mode.to_cluster)
        fragmented = jnp.array(False)
    else:
        values, embedding, info = lowest_pairs(graph, times, vertices, k, limits, mode)
        n_pieces = n_isolated + (n_isolated < n_present)
        lost = graph._has_lost_edges(strengths) if mode.thorough else graph._faint(strengths).any()
        fragmented = (lost | (mode.to_cluster & (n_pieces > k))) & (k > 1)
    values -= jax.lax.stop_gradient(jnp.minimum(values, 0))
    return SpectralEmbedding(values, embedding, info, graph, mean_degree * n_present), fragmented


def embed(graph: Graph, k: int, limits: Limits, mode: Mode) -> tuple[SpectralEmbedding, jax.Array]:
    """`spectral_embedding` for other cores, and whether isolated vertices made it arbitrary."""
    result, fragmented = eigenmap(graph, k, limits, mode)
    refusal = result.info.replace(status=np.int32(Status.ILL_CONDITIONED), refused=np.True_)
    refuses = fragmented & (result.info.status != Status.INVALID_INPUT)
    info = jax.tree.map(partial(jnp.where, refuses), refusal, result.info)
    values, embedding = nan_unless(has_answer(info), (result.eigenvalues, result.embedding))
    return result.replace(eigenvalues=values, embedding=embedding, info=info), fragmented


_embed = compiled("k", "mode")(embed)


def extend(result: SpectralEmbedding, x: Points, sound: jax.Array) -> jax.Array:
    """`transform` for the cores of other functions."""
    graph, k = result._graph, len(result.eigenvalues)
    if not count(x):
        return jnp.zeros((0, k), result.embedding.dtype)
    columns = jnp.pad(result.embedding, ((0, 0), (0, 1)), constant_values=1)
    totals = graph._extend(x, graph.weights[:, None] * columns)
    means = totals[:, :k] / jnp.where(totals[:, k:] > 0, totals[:, k:], 1)
    coupling = with_derivative_of(lambda: _coupling(result), jnp.zeros((k, k), means.dtype))
    coordinates = means @ gains(jnp.diag(result.eigenvalues) + coupling)
    return nan_unless(jnp.reshape(sound, (-1, 1)), coordinates)


def _coupling(result: SpectralEmbedding) -> jax.Array:
    """fᵢᵀ(D - W)fⱼ for i ≠ j. It is 0, but between equal eigenvalues its derivative is not."""
    graph, f = result._graph, result.embedding
    totals = graph._multiply(
        graph.weights[:, None] * jnp.pad(f, ((0, 0), (0, 1)), constant_values=1)
    )
    matrix = (graph.weights[:, None] * f).T @ (totals[:, -1:] * f - totals[:, :-1])
    return matrix - jnp.diag(jnp.diag(matrix))


_transform = compiled()(extend)
