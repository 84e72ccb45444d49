"""A fit with local optima is judged by what it claims, in NumPy's float64."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx
from kernax import cluster
from kernax._core.inputs.schema import restore
from tests.accuracy.problems import SEEDS, N, hold_to_outcomes, relative_error

KEY, K, EPS = jax.random.key(0), 3, np.finfo(np.float32).eps
every_seed = pytest.mark.parametrize("seeds", SEEDS)


def hold_claims(fit, fault, seeds, documented):
    """`fault(model, problem)` measures how far the model is from what it claims."""
    hold_to_outcomes(lambda p: jax.device_get(fit(p)), lambda p: p, seeds, documented, fault)


def first_of_each_class(p):
    return p.x[[np.argmax(p.labels == c) for c in range(K)]]


def nearness_fault(distances, labels, weights, counts, loss):
    """Labels are the nearest, and the counts and the loss are theirs."""
    own = distances[np.arange(N), labels]
    return max(
        np.max((own - distances.min(axis=1)) / np.where(own > 0, own, 1)),
        relative_error(loss, weights @ own),
        relative_error(counts, np.bincount(labels, weights, K)),
    )


def kmeans_fault(model, p):
    """One more step would save little. Centres need be no finer than float32 can hold them."""
    squared = cdist(p.x, model.centers, "sqeuclidean")
    members = (model.labels == np.c_[:K]) * p.weights
    means = members @ p.x / members.sum(axis=1, keepdims=True)
    shifts = np.maximum(abs(means - model.centers) - EPS * abs(means), 0)
    saving = members.sum(axis=1) @ (shifts**2).sum(axis=1) / (p.weights @ squared.min(axis=1))
    exact = nearness_fault(squared, model.labels, p.weights, model.counts, model.inertia)
    return max(saving, 100 * exact)


KMEANS = {
    "kmeans": lambda p: cluster.kmeans(KEY, p.x, K, weights=p.weights),
    "lloyd": lambda p: cluster.lloyd(p.x, first_of_each_class(p), weights=p.weights),
    "macqueen": lambda p: cluster.macqueen(p.x, first_of_each_class(p), weights=p.weights),
    "minibatch": lambda p: cluster.minibatch_kmeans(KEY, p.x, K, weights=p.weights),
}


@every_seed
@pytest.mark.parametrize("name", KMEANS)
@pytest.mark.slow(unless=["lloyd"])
def test_centres_are_the_means_of_their_nearest_points(name, seeds):
    hold_claims(KMEANS[name], kmeans_fault, seeds, 1.01e-3)


@every_seed
@pytest.mark.parametrize("name", ["forgy", "density", "furthest_first", "subset_furthest_first"])
@pytest.mark.slow
def test_seeds_are_rows_of_positive_weight(name, seeds):
    seeding = getattr(cluster, f"seed_{name}")

    def fault(centers, p):
        return cdist(centers, p.x[p.weights > 0]).min(axis=1).max()

    hold_claims(lambda p: seeding(KEY, p.x, K, weights=p.weights), fault, seeds, 0)


@every_seed
@pytest.mark.slow
def test_mean_seeds_lie_among_the_points(seeds):
    def fit(p):
        means = cluster.seed_random_partition(KEY, p.x, K, weights=p.weights)
        return means, cluster.seed_intelligent(p.x, K, weights=p.weights)

    def fault(centers, p):
        beyond = np.maximum(
            np.vstack(centers) - p.x.max(axis=0), p.x.min(axis=0) - np.vstack(centers)
        )
        return np.max(beyond / abs(p.x).max(axis=0))

    hold_claims(fit, fault, seeds, 4 * EPS)


def gaussian_distances(p):
    return np.sqrt(-2 * np.expm1(-cdist(p.x, p.x, "sqeuclidean") / 2 / p.lengthscale**2))


def gaussian(p):
    return kx.kernels.Gaussian(p.lengthscale)


MEDOIDS = {
    "kmedoids": lambda p: cluster.kmedoids(KEY, p.x, K, weights=p.weights),
    "pam": lambda p: cluster.pam(p.x, K, weights=p.weights),
    "clara": lambda p: cluster.clara(KEY, p.x, K, weights=p.weights),
    "clarans": lambda p: cluster.clarans(KEY, p.x, K, weights=p.weights),
    "kernel": lambda p: cluster.pam(p.x, K, weights=p.weights, metric=gaussian(p)),
}


@every_seed
@pytest.mark.parametrize("name", MEDOIDS)
@pytest.mark.slow(unless=["pam"])
def test_no_swap_improves_the_medoids(name, seeds):
    def fault(model, p):
        distances = gaussian_distances(p) if name == "kernel" else cdist(p.x, p.x)
        to_medoids = distances[:, model.medoids]
        loss = p.weights @ to_medoids.min(axis=1)
        kept = (np.delete(to_medoids, j, axis=1).min(axis=1, keepdims=True) for j in range(K))
        best = min((p.weights @ np.minimum(d, distances[:, p.weights > 0])).min() for d in kept)
        saving = 0 if name == "clara" else 1 - best / loss  # It promises that of its sample alone.
        if name == "kernel":  # A light row's label may be lost where the loss is not.
            own = p.weights @ to_medoids[np.arange(N), model.labels]
            return max(saving, relative_error([model.loss, own], loss))
        return max(
            saving, nearness_fault(to_medoids, model.labels, p.weights, model.counts, model.loss)
        )

    hold_claims(MEDOIDS[name], fault, seeds, 1e-2 if name == "kernel" else 1e-5)


def graph_of(p, kind):
    if kind == "neighbor":
        return cluster.neighbor_graph(p.x, 10, weights=p.weights)
    if kind == "landmark":
        return cluster.landmark_graph(KEY, gaussian(p), p.x, 40, weights=p.weights)
    return cluster.similarity_graph(gaussian(p), p.x, weights=p.weights)


def exact_spectrum(p, kind):
    """Eigenvalues, the embedding of the vertices of positive weight, their degrees, and edges."""
    kept = p.weights > 0
    if kind == "neighbor":  # Rounding may break a tie between neighbours either way.
        edges = np.asarray(graph_of(p, kind).to_dense(), float)
    else:
        graph = graph_of(p, kind)
        ends = np.float64(restore(graph._schema, graph.landmarks)) if kind == "landmark" else p.x
        edges = np.exp(-cdist(p.x, ends, "sqeuclidean") / 2 / p.lengthscale**2)
        if kind == "landmark":
            edges = edges / (p.weights @ edges) @ edges.T
            kept &= edges @ p.weights > 1e-30
        else:
            np.fill_diagonal(edges, 0)
        edges = p.weights[:, None] * edges * p.weights
    edges = edges[kept][:, kept]
    degrees = edges.sum(axis=1)
    linked = degrees > 1e-300
    degrees = np.where(linked, degrees, degrees.mean() or 1)
    roots = np.sqrt(degrees)
    values, vectors = np.linalg.eigh(np.diag(1.0 * linked) - edges / roots[:, None] / roots)
    embedding = vectors[:, :K] / roots[:, None]
    faint = linked & (np.sum(vectors[:, :K] ** 2, axis=1) < 1e-16)  # Even for float64.
    embedding[faint] = 0
    for _ in range(100 * faint.any()):
        embedding[faint] = edges[faint] @ embedding / degrees[faint, None] / (1 - values[:K])
    return values, embedding, degrees, kept


def directions(rows):
    rows = rows / abs(rows).max(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def is_tied(values):
    return values[K] - values[K - 1] < 1e-14


@every_seed
@pytest.mark.parametrize("kind", ["similarity", "neighbor", "landmark"])
@pytest.mark.slow(unless=["similarity"])
def test_spectral_clusters_the_true_embedding(kind, seeds):
    def fault(model, p):
        values, embedding, _, kept = exact_spectrum(p, kind)
        off = 100 * abs(model.eigenvalues - values[:K]).max()
        if is_tied(values):
            return off
        rows, found, labels = directions(embedding), model.embedding[kept], model.labels[kept]
        left, _, right = np.linalg.svd(rows.T @ found)
        members = (labels == np.c_[:K]) * p.weights[kept]
        squared = cdist(rows, members @ rows / members.sum(axis=1, keepdims=True), "sqeuclidean")
        excess = squared[np.arange(len(rows)), labels] - squared.min(axis=1)
        return max(
            off, abs(rows @ left @ right - found).max(), np.average(excess, weights=p.weights[kept])
        )

    hold_claims(lambda p: cluster.spectral(KEY, graph_of(p, kind), K), fault, seeds, 1e-2)


def span_fault(model, p):
    values, embedding, degrees, kept = exact_spectrum(p, "similarity")
    off = 100 * abs(model.eigenvalues - values[:K]).max()
    if is_tied(values):
        return off
    ours, exact = (np.sqrt(degrees)[:, None] * f for f in (model.embedding[kept], embedding))
    return max(off, np.linalg.norm(ours - exact @ (exact.T @ ours), 2))


@every_seed
@pytest.mark.slow
def test_the_embedding_spans_the_lowest_eigenvectors(seeds):
    hold_claims(
        lambda p: cluster.spectral_embedding(graph_of(p, "similarity"), K), span_fault, seeds, 1e-2
    )


@every_seed
@pytest.mark.slow
def test_the_first_recursive_cut_is_the_best_along_the_second_eigenvector(seeds):
    def fault(model, p):
        values, embedding, degrees, kept = exact_spectrum(p, "similarity")
        edges = np.exp(-cdist(p.x, p.x, "sqeuclidean") / 2 / p.lengthscale**2)
        np.fill_diagonal(edges, 0)
        edges = (p.weights[:, None] * edges * p.weights)[kept][:, kept]

        def cut(side):
            return edges[side][:, ~side].sum() * (
                1 / degrees[side].sum() + 1 / degrees[~side].sum()
            )

        order = np.argsort(np.argsort(embedding[:, 1]))
        best = min(cut(order > place) for place in range(len(order) - 1))
        return max(
            cut(model.labels[kept] == 1) - best, 100 * abs(model.eigenvalues - values[:2]).max()
        )

    hold_claims(
        lambda p: cluster.recursive_spectral(graph_of(p, "similarity"), 2), fault, seeds, 1e-2
    )


@every_seed
def test_scores(seeds):
    def with_pairs(p):
        return dataclasses.replace(
            p, weights=p.weights * 2.0 ** np.ceil(max(0, -np.log2(p.weights.min() or 1)))
        )

    def scores(p):
        p, other = with_pairs(p), np.where(p.y > np.quantile(p.y, 0.9), 0, p.labels)
        return np.array(
            [
                cluster.adjusted_rand_index(p.labels, other, weights=p.weights),
                cluster.normalized_mutual_information(p.labels, other, weights=p.weights),
                cluster.silhouette(p.x, p.labels, weights=p.weights),
            ]
        )

    def exact(p):
        p, other = with_pairs(p), np.where(p.y > np.quantile(p.y, 0.9), 0, p.labels)
        members = (p.labels == np.c_[:K]) * p.weights
        table = np.longdouble(members @ (other[:, None] == np.arange(K)))
        parts = table, table.sum(axis=1), table.sum(axis=0), table.sum(keepdims=True)
        both, first, second, total = (np.sum(part * (part - 1)) for part in parts)
        chance = first * second / total
        joint, *each = (
            -np.sum((s := part[part > 0] / table.sum()) * np.log(s)) for part in parts[:3]
        )
        sums, counts, own = cdist(p.x, p.x) @ members.T, members.sum(axis=1), members.T > 0
        a = sums[np.arange(N), p.labels] / (counts[p.labels] - 1)
        b = np.where(own, np.inf, sums / counts).min(axis=1)
        widths = np.average((b - a) / np.maximum(a, b), weights=p.weights)
        return (both - chance) / ((first + second) / 2 - chance), 2 - 2 * joint / sum(each), widths

    hold_to_outcomes(scores, exact, seeds, 1e-5, lambda a, b: abs(a - np.float64(b)).max())


@every_seed
@pytest.mark.parametrize("copies", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_leading_eigenpairs(copies, seeds):
    def matrix(p):  # With three copies it is large enough for the iteration.
        x = np.vstack([np.roll(p.x - p.x.mean(axis=0), i, axis=1) for i in range(copies)])
        roots = np.tile(np.sqrt(p.weights), copies)
        gram = np.exp(-cdist(x, x, "sqeuclidean") / 2 / p.lengthscale**2)
        return np.float32(np.outer(roots, roots) * gram).astype(float)

    def fault(pairs, p):
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(matrix(p)))
        ours, exact = pairs.eigenvectors, vectors[:, :K]
        sine = np.linalg.norm(ours - exact @ (exact.T @ ours), 2)
        allowed = max(1e-2, 32 * EPS * values[0] / (values[K - 1] - values[K] + 1e-300))
        return max(relative_error(pairs.eigenvalues, values[:K]), 1e-4 * sine / allowed)

    hold_claims(lambda p: kx.linalg.leading_eigenpairs(matrix(p), K), fault, seeds, 1e-4)
