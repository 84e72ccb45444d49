"""Laplacians, normalised cuts, and clustering by repeated cuts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.sums import cluster_counts
from kernax._backend.loops import solve_apart
from kernax._core.fitted import Fitted, on_model
from kernax._core.inputs.arrays import ArrayLike, on_host
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.points import Points, count
from kernax._core.limits import Limits
from kernax._core.record import data
from kernax._core.status import (
    Info,
    Status,
    has_answer,
    nan_unless,
    report,
    require_accuracy,
    require_finite_result,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import on_new_points
from kernax.cluster._inputs import check_labels, require_memberships
from kernax.cluster._spectral.eigenpairs import Mode
from kernax.cluster._spectral.embedding import check_spectrum, eigenmap, embed, explain
from kernax.cluster._spectral.graph import Graph, as_graph

_UNDERFLOW = (
    "It would divide by the degrees of vertices so far from all others that their edges underflow. "
    "Standardise the features or widen the kernel, or give those vertices weight 0."
)


def laplacian(
    graph: Graph | ArrayLike, *, kind: str = "symmetric", weights: ArrayLike | None = None
) -> jax.Array:
    """The dense `(n, n)` Laplacian of a graph with edges W and degrees D.

    `kind` is "unnormalized" for D - W, "symmetric" for I - D^(-½) W D^(-½), or "random_walk" for
    I - D⁻¹W. The row of a vertex without an edge is 0.

    >>> kx.cluster.laplacian([[0, 2], [2, 0]], kind="unnormalized")
    Array([[ 2., -2.],
           [-2.,  2.]], dtype=float32)
    """
    require_choice("kind", kind, ("unnormalized", "symmetric", "random_walk"))
    graph = as_graph(graph, weights, normalized=kind != "unnormalized")
    matrix, finite, held = _laplacian(graph, graph.to_dense(), kind)
    require_accuracy("laplacian", held, _UNDERFLOW, matrix)
    require_finite_result("laplacian", finite)
    return matrix


@compiled("kind")
def _laplacian(graph: Graph, edges: jax.Array, kind: str) -> tuple[jax.Array, Any, Any]:
    degrees = edges.sum(axis=1)
    links = jnp.where(jnp.eye(len(edges), dtype=bool), 0, edges)  # A self-loop would only cancel.
    matrix, safe = jnp.diag(links.sum(axis=1)) - links, jnp.where(degrees == 0, 1, degrees)
    if kind == "symmetric":
        matrix = matrix * jax.lax.rsqrt(safe)[:, None] * jax.lax.rsqrt(safe)[None]
    elif kind == "random_walk":
        matrix /= safe[:, None]
    held = np.True_ if kind == "unnormalized" else ~graph._has_lost_edges(degrees)
    return nan_unless(held, matrix), jnp.isfinite(degrees).all(), held


def normalized_cut(
    graph: Graph | ArrayLike,
    labels: ArrayLike,
    *,
    n_clusters: int | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Σ cut(A) / vol(A) over the clusters A: the share of each one's edge weight that leaves it.

    A cluster without edges adds 0. It takes one product with the graph, and is differentiable.
    Traced labels must run from 0 to `n_clusters` - 1, and need that argument.

    >>> path = np.eye(4, k=1) + np.eye(4, k=-1)
    >>> print(f"{kx.cluster.normalized_cut(path, [0, 0, 1, 1]):.3f}")
    0.667
    """
    checks, graph = Checks(), as_graph(graph, weights)
    labels, k = check_labels(checks, "labels", labels, on_host(graph.weights), n_clusters)
    require_memberships(len(labels), k)
    value, held = _normalized_cut(graph, labels, checks.valid, k)
    require_accuracy("normalized_cut", held, _UNDERFLOW, value)
    require_finite_result("normalized_cut", jnp.isfinite(value))
    return value


@compiled("k")
def _normalized_cut(graph: Graph, labels: jax.Array, valid: Any, k: int) -> tuple[jax.Array, Any]:
    members = _members(graph, labels, k)
    edges = graph.weights[:, None] * graph._multiply(members)  # From each vertex to each cluster.
    leaving = jnp.where(labels[:, None] == jnp.arange(k)[None], 0, edges).sum(axis=1)
    cuts, volumes = (cluster_counts(part, labels, k) for part in (leaving, edges.sum(axis=1)))
    held = ~graph._has_lost_edges(volumes[labels])
    value = jnp.sum(cuts / jnp.where(volumes == 0, 1, volumes))
    return nan_unless(valid & graph._valid & held, value), held


def _members(graph: Graph, labels: jax.Array, k: int) -> jax.Array:
    return jax.nn.one_hot(labels, k, dtype=graph.weights.dtype) * graph.weights[:, None]


class RecursiveSpectral(Fitted):
    """The result of `recursive_spectral`."""

    labels: jax.Array = data()
    """`(n,)`. A vertex of weight 0 is labelled as a new point is."""
    counts: jax.Array
    """`(k,)`, the total weight of each cluster."""
    parents: jax.Array = data()
    """`(k - 1,)`. Cluster j + 1 was cut from cluster `parents[j]`."""
    embedding: jax.Array
    """`(n, k)`, the whole graph's `spectral_embedding`."""
    eigenvalues: jax.Array
    """`(k,)`, the smallest of the whole graph's normalised Laplacian, ascending."""
    info: Info
    """The worst status and residual of all the eigenproblems, and their steps in all."""
    _graph: Graph

    def predict(self, x: Points) -> jax.Array:
        """`(m,)`, the cluster that each new point has most edge weight to, or -1 for none."""
        return on_new_points(_predict, self, *self._graph._check_new(x))


@compiled()
def _predict(model: RecursiveSpectral, x: Points, sound: jax.Array) -> jax.Array:
    if not count(x):
        return jnp.zeros(0, np.int32)
    members = _members(model._graph, model.labels, len(model.counts))
    return jnp.where(sound & has_answer(model.info), _vote(model._graph._extend(x, members)), -1)


def _vote(votes: jax.Array) -> jax.Array:
    return jnp.where(votes.max(axis=1) > 0, jax.lax.argmax(votes, 1, np.int32), -1)


class _State(NamedTuple):
    labels: jax.Array  # (n,)
    leaving: jax.Array  # (n,), the far side of the best cut of each vertex's cluster
    cuts: jax.Array  # (k,), the values of those cuts
    info: Info


@on_model
def recursive_spectral(
    graph: Graph | ArrayLike,
    n_clusters: int,
    *,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
) -> RecursiveSpectral:
    """k clusters by k - 1 two-way cuts, each time of the cluster that can be cut most cheaply.

    A cluster's vertices are ordered by the second eigenvector of its own subgraph, and the best
    normalised cut of all the places in that order is taken. It solves 2k - 2 eigenproblems, and
    needs no key. The arguments are as in `spectral`. See Shi and Malik, IEEE Transactions on
    Pattern Analysis and Machine Intelligence 22 (2000).

    >>> graph = kx.cluster.similarity_graph(kx.kernels.Gaussian(), [0, 1, 2, 6, 7])
    >>> kx.cluster.recursive_spectral(graph, 2).labels
    Array([0, 0, 0, 1, 1], dtype=int32)
    """
    graph = as_graph(graph, weights)
    k, limits = check_spectrum(graph, "n_clusters", n_clusters, tol, max_steps)
    model, fragmented = _fit(graph, k, limits)
    report("recursive_spectral", model, explain(graph, "n_clusters", fragmented))
    return model


@compiled("k")
def _fit(graph: Graph, k: int, limits: Limits) -> tuple[RecursiveSpectral, jax.Array]:
    (spectrum, fragmented), n = embed(graph, k, limits, Mode(to_cluster=True)), len(graph.weights)
    limits = limits.replace(valid=has_answer(spectrum.info))

    def examine(cluster: jax.Array, state: _State) -> _State:
        inside = state.labels == cluster
        cut, leaving, info = _best_cut(graph.replace(weights=graph.weights * inside), limits)
        # Cuts that tie come in any order. The whole graph's eigengap says whether that matters.
        tied = (info.status == Status.ILL_CONDITIONED) & (info.residual <= limits.tol)
        info = Info(
            jnp.maximum(state.info.status, (limits.valid & ~tied) * info.status),
            state.info.steps + info.steps,
            jnp.fmax(state.info.residual, info.residual),
            state.info.refused,
        )
        leaving = jnp.where(inside, leaving, state.leaving)
        return _State(state.labels, leaving, state.cuts.at[cluster].set(cut), info)

    def split(carry: tuple[_State, Any], new: Any) -> tuple[tuple[_State, Any], jax.Array]:
        state, parent = carry
        changed = jnp.stack([parent, new - 1])  # At first both are the whole graph.
        state = jax.lax.fori_loop(0, 1 + (new > 1), lambda i, s: examine(changed[i], s), state)
        parent = jax.lax.argmin(state.cuts, 0, np.int32)
        labels = jnp.where((state.labels == parent) & state.leaving, new, state.labels)
        return (state._replace(labels=labels), parent), parent

    def solve() -> tuple[jax.Array, jax.Array, Info]:
        cuts = jnp.full(k, jnp.inf, graph.weights.dtype)
        state = _State(jnp.zeros(n, np.int32), jnp.zeros(n, bool), cuts, spectrum.info)
        if k == 1:
            return state.labels, jnp.zeros(0, np.int32), state.info
        (state, _), parents = jax.lax.scan(split, (state, jnp.int32(0)), np.arange(1, k, dtype="i"))
        return state.labels, parents, state.info

    labels, parents, info = solve_apart(solve)
    members, valid = _members(graph, labels, k), has_answer(info)
    labels = jnp.where(graph.weights > 0, labels, _vote(graph._multiply(members)))
    labels, parents = jnp.where(valid, labels, -1), jnp.where(valid, parents, -1)
    counts = nan_unless(valid, _members(graph, labels, k).sum(axis=0))
    model = RecursiveSpectral(
        labels, counts, parents, spectrum.embedding, spectrum.eigenvalues, info, graph
    )
    return model, fragmented


def _best_cut(graph: Graph, limits: Limits) -> tuple[jax.Array, jax.Array, Info]:
    """The least normalised cut along the second eigenvector, and the vertices beyond it."""
    weights, spectrum = graph.weights, eigenmap(graph, 2, limits, Mode(to_cluster=False))[0]
    present, degrees, n = weights > 0, weights * graph._strengths(), len(weights)
    # Two tiny eigenvalues mix their eigenvectors, so take the mixture with no constant part.
    constant = degrees @ spectrum.embedding
    mixture = jnp.where(jnp.any(constant != 0), jnp.stack([-constant[1], constant[0]]), 1)
    order = jnp.argsort(jnp.where(present, spectrum.embedding @ mixture, jnp.inf))
    ranks = jnp.zeros(n, np.int32).at[order].set(jnp.arange(n, dtype=np.int32))

    # As a vertex changes side, its edges to later ones join the cut and those to earlier leave.
    changes = degrees - weights * (
        weights * graph._loops() + 2 * graph._from_earlier(ranks, weights)
    )
    terms = jnp.stack([changes, degrees])[:, order]
    cut_before, before = jax.lax.cumsum(terms, 1)[:, :-1]
    cut_after, after = jax.lax.cumsum(terms, 1, reverse=True)[:, 1:]
    cuts = jnp.maximum(jnp.where(before < after, cut_before, -cut_after), 0)  # The shorter sum.
    values = cuts / jnp.where(before > 0, before, 1) + cuts / jnp.where(after > 0, after, 1)
    values = jnp.where(present[order][1:], values, jnp.inf)
    leaving = ranks > jnp.argmin(values)
    return values.min(), leaving != leaving[jnp.argmax(present)], spectrum.info
