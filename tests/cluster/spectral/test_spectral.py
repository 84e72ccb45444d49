import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import kernax as kx
from kernax.cluster import (
    landmark_graph,
    neighbor_graph,
    similarity_graph,
    spectral,
    spectral_embedding,
    suggest_n_clusters,
)
from kernax.cluster._spectral.components import component_roots
from kernax.cluster._spectral.graph import as_graph
from kernax.kernels import Gaussian
from tests.cluster.helpers import (
    KEY,
    blobs,
    gaussian_affinities,
    laplacian_eigenvalues,
    neighbor_affinities,
    rings,
    same_partition,
)

TRIANGLE = 1 - np.eye(3)
N = 900  # Enough rows for the eigensolvers to iterate.


def test_gaussian_graph_equals_a_dense_solve():
    x, y = blobs(N, 2, 3, spread=8, seed=3)
    x[0] = x[1:][np.argmax(x[1:, 0])] + [18, 0]  # Its degree is tiny.
    y[0] = y[1:][np.argmax(x[1:, 0])]
    model = spectral(KEY, similarity_graph(Gaussian(2.0), x), 3)
    expected = laplacian_eigenvalues(gaussian_affinities(x, 2.0))[:3]
    np.testing.assert_allclose(model.eigenvalues, expected, rtol=1e-3, atol=2e-6)
    np.testing.assert_allclose(np.linalg.norm(model.embedding, axis=1), 1, rtol=1e-5)
    assert same_partition(model.labels, y)
    np.testing.assert_array_equal(model.predict(x), model.labels)
    assert model.predict(x + 1000).max() == -1


@pytest.mark.parametrize("data", ["blobs", "rings"])
def test_neighbor_graph_equals_a_dense_solve(data):
    x, y = blobs(N, 2, 3, spread=8, seed=3) if data == "blobs" else rings(N)
    model = spectral(KEY, neighbor_graph(x, 15), 3)
    expected = laplacian_eigenvalues(neighbor_affinities(x, 15))[:3]
    np.testing.assert_allclose(model.eigenvalues, expected, rtol=1e-3, atol=2e-6)
    assert same_partition(model.labels, y)
    np.testing.assert_array_equal(model.predict(x), model.labels)


@pytest.mark.parametrize("link", [0, 1e-5])
@pytest.mark.slow(unless=["0"])
def test_long_paths_come_apart_although_the_gap_is_tiny(link):
    rows, edges = np.arange(3999), np.ones(3999)
    edges[[1999, 2999]] = link  # The fourth eigenvalue is 1e-6.
    matrix = scipy.sparse.coo_array(
        (np.r_[edges, edges], (np.r_[rows, rows + 1], np.r_[rows + 1, rows]))
    )
    model = spectral(KEY, matrix, 3)
    assert same_partition(model.labels, np.repeat([0, 1, 2], [2000, 1000, 1000]))
    assert model.eigenvalues.max() < 1e-7


def test_components_equal_scipys():
    matrix = scipy.sparse.random_array((3000, 3000), density=2e-4, rng=0)
    weights = np.arange(3000) % 9 > 0
    roots = jax.jit(component_roots)(as_graph(matrix + matrix.T, weights))
    kept = matrix.multiply(np.outer(weights, weights)) > 0
    assert same_partition(roots, scipy.sparse.csgraph.connected_components(kept)[1])


@pytest.mark.parametrize(("name", "k"), [("spiral", 3), ("jain", 2)])
def test_recovers_published_shapes(dataset, name, k):
    data = dataset("clustering")
    model = spectral(KEY, similarity_graph(Gaussian.from_gamma(1.0), data[f"{name}_x"]), k)
    assert same_partition(model.labels, data[f"{name}_y"])


def test_an_isolated_vertex_is_a_cluster():
    model = spectral(KEY, scipy.linalg.block_diag(TRIANGLE, TRIANGLE, 0), 3)
    assert same_partition(model.labels, [0, 0, 0, 1, 1, 1, 2])
    np.testing.assert_allclose(model.eigenvalues, 0, atol=1e-6)
    assert model.predict([[0, 0, 0, 2, 0, 0, 0]]) == model.labels[3]


def test_a_kernel_too_narrow_for_any_edge_is_refused():
    edges = kx.gram(Gaussian(), 1000.0 * np.arange(7)) - np.eye(7)
    with pytest.raises(kx.NumericalError, match="without an edge"):
        spectral(KEY, edges, 3)


def three_lines(step):
    return np.c_[np.arange(150) // 3 * step, np.arange(150) % 3 * 2 * step]


def test_edges_that_underflow_are_refused_also_under_jit():
    fit = jax.jit(lambda x: spectral(KEY, similarity_graph(Gaussian(), x), 3))
    assert same_partition(kx.check(fit(three_lines(5.0))).labels, np.arange(150) % 3)
    outlier = np.r_[three_lines(5.0)[:-1], [[-20, 0]]]  # It belongs to the first line.
    twins = three_lines(15.0)[np.arange(150) // 2]  # No vertex is isolated.
    for x in three_lines(15.0), outlier, twins, three_lines(1e-6):
        model = fit(x)
        assert (model.labels == -1).all()
        assert np.isnan(model.eigenvalues).all()
        with pytest.raises(kx.NumericalError):
            kx.check(model)


def test_a_concrete_call_tells_an_isolated_vertex_from_edges_that_underflow():
    def embed(outlier):
        return spectral_embedding(similarity_graph(Gaussian(), [0, 1, 2, outlier]), 2)

    result = kx.check(embed(1000))
    np.testing.assert_allclose(result.eigenvalues, 0, atol=1e-6)
    with pytest.raises(kx.NumericalError, match="without an edge"):
        embed(22)


@pytest.mark.optimized
@pytest.mark.slow
def test_a_graph_whose_half_is_kept_equals_a_dense_solve():
    x, _ = blobs(2100, 6, 3, spread=8, seed=3)
    kept = np.arange(2100) % 7 > 0
    result = spectral_embedding(similarity_graph(Gaussian(6.0), x), 3, weights=kept)
    expected = laplacian_eigenvalues(gaussian_affinities(x[kept], 6.0))[:3]
    np.testing.assert_allclose(result.eigenvalues, expected, rtol=1e-3, atol=2e-6)
    np.testing.assert_allclose(result.transform(x[~kept]), result.embedding[~kept], atol=1e-6)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_array])
def test_a_vertex_whose_edges_float32_cannot_hold_is_refused(convert):
    with pytest.raises(ValueError, match=r"vertex 2 .* too small"):
        spectral(KEY, convert([[0, 1, 0], [1, 0, 1e-60], [0, 1e-60, 0]]), 2)


@pytest.mark.parametrize("place", [199, 400])
def test_long_chains_in_a_dense_matrix_come_apart(place):
    w = np.ones(1999)
    w[place] = 0
    model = spectral(KEY, np.diag(w, 1) + np.diag(w, -1), 2)
    assert model.info.converged
    assert same_partition(model.labels, np.arange(2000) > place)


def test_a_repeated_eigenvalue_is_no_cause_for_refusal():
    ring = np.roll(np.eye(40), 1, 0) + np.roll(np.eye(40), -1, 0)
    labels = np.asarray(spectral(KEY, ring, 2).labels)
    assert np.sum(labels != np.roll(labels, 1)) == 2


def test_a_small_gap_that_rounding_resolves_is_no_repeat():
    """One heavier edge parts the ring's pair by 6e-7, too little to tell its eigenvectors by."""
    ring = np.roll(np.eye(40), 1, 0)
    ring[1, 0] += 5e-4
    with pytest.raises(kx.NumericalError, match="cannot tell"):
        spectral(KEY, ring + ring.T, 2)


def test_an_outlier_is_placed_by_another_outlier():
    w = np.r_[np.ones(34), 1e-3, 1e-8, 1e-16, 1e-24, 1e-32]
    result = spectral_embedding(np.diag(w, 1) + np.diag(w, -1), 6, weights=np.ones(40))
    tail, gains = np.asarray(result.embedding[-4:]), 1 / (1 - np.asarray(result.eigenvalues))
    np.testing.assert_allclose(tail[1:], tail[:-1] * gains, rtol=1e-3)
    np.testing.assert_allclose(tail[:, 0], (2 * w.sum()) ** -0.5, rtol=1e-3)


def test_a_networkx_graph_is_refused_with_advice():
    with pytest.raises(TypeError, match="nodelist"):
        spectral(KEY, pytest.importorskip("networkx").Graph([(3, 2), (0, 1), (1, 2)]), 2)


def test_more_components_than_clusters_splits_none():
    model = spectral(KEY, scipy.linalg.block_diag(TRIANGLE, TRIANGLE, TRIANGLE), 2)
    np.testing.assert_allclose(model.eigenvalues, 0, atol=1e-6)
    assert np.isfinite(model.embedding).all()
    assert not np.ptp(model.labels.reshape(3, 3), axis=1).any()
    assert model.counts.all()


def test_embedding_solves_the_generalised_problem_with_weights():
    x, _ = blobs(40, 2, 3, spread=8, seed=3)
    affinities, weights = gaussian_affinities(x, 6.0), np.arange(40) % 4
    result = spectral_embedding(affinities, 6, weights=weights)
    kept = weights > 0
    edges = (weights[:, None] * affinities * weights)[kept][:, kept]
    degrees = np.diag(edges.sum(1))
    values, vectors = scipy.linalg.eigh(degrees - edges, degrees)
    np.testing.assert_allclose(result.eigenvalues, values[:6], atol=2e-6)
    np.testing.assert_allclose(
        abs(vectors[:, :6].T @ degrees @ result.embedding[kept]), np.eye(6), atol=1e-3
    )
    np.testing.assert_allclose(result.transform(affinities), result.embedding, atol=1e-5)


def test_the_eigengap_counts_loosely_joined_groups():
    graph = scipy.linalg.block_diag(*4 * [1 - np.eye(10)]) + 0.01
    assert suggest_n_clusters(spectral_embedding(graph, 6).eigenvalues) == 4
    with pytest.raises(ValueError, match="ascending"):
        suggest_n_clusters([1, 0.5, 0])


def test_gradient_through_the_filter_equals_first_order_perturbation():
    x, _ = blobs(400, 2, 1)
    affinities, weights = neighbor_affinities(x, 8), 1 + np.arange(400.0) % 2
    graph = neighbor_graph(x, 8)
    gradient = jax.grad(lambda w: spectral_embedding(graph, 2, weights=w).eigenvalues[1])(weights)
    edges = weights[:, None] * affinities * weights
    values, vectors = scipy.linalg.eigh(np.diag(edges.sum(1)) - edges, np.diag(edges.sum(1)))
    f, g = vectors[:, 1:2], vectors[:, 1:2].T
    expected = (affinities * ((f - g) ** 2 - values[1] * (f**2 + g**2))) @ weights
    np.testing.assert_allclose(gradient, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("derivative", [jax.jacfwd, pytest.param(jax.grad, marks=pytest.mark.slow)])
def test_derivative_at_weight_zero(derivative):
    affinities = gaussian_affinities(np.random.default_rng(0).normal(size=(40, 2)) * [2, 1], 2.0)

    def exact(first):
        w = np.r_[first, 0, np.ones(38)]
        edges = (w[:, None] * affinities * w)[w > 0][:, w > 0]
        values, vectors = scipy.linalg.eigh(np.diag(edges.sum(1)) - edges, np.diag(edges.sum(1)))
        means = (affinities * w)[:, w > 0] @ vectors[:, :3] / (affinities @ w)[:, None]
        return values[1] + 100 * np.sum((means[:6] / (1 - values[:3])) ** 2)

    def found(first):
        result = spectral_embedding(affinities, 3, weights=jnp.r_[first, 0, np.ones(38)])
        return result.eigenvalues[1] + 100 * jnp.sum(result.embedding[:6] ** 2)

    expected = (exact(1e-6) - exact(0)) / 1e-6
    np.testing.assert_allclose(jax.jit(derivative(found))(0.0), expected, rtol=1e-3)


def test_new_points_have_a_derivative_at_a_double_eigenvalue():
    ring, rng = np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0), np.random.default_rng(0)
    change, new = ring * np.outer(*2 * [rng.normal(size=8)]), rng.uniform(size=8) ** 4

    def exact(t):
        edges = ring + t * change
        values, vectors = scipy.linalg.eigh(np.diag(edges.sum(1)) - edges, np.diag(edges.sum(1)))
        return np.sum((new @ vectors[:, :3] / new.sum() / (1 - values[:3])) ** 2)

    def found(t):
        return jnp.sum(spectral_embedding(ring + t * change, 3).transform(new[None]) ** 2)

    expected = (exact(1e-4) - exact(-1e-4)) / 2e-4
    np.testing.assert_allclose(jax.jit(jax.jacfwd(found))(0.0), expected, rtol=1e-3)


def test_a_sparse_graph_without_small_eigenvalues():
    star = scipy.sparse.coo_array(
        (np.ones(399), (np.zeros(399, int), np.arange(1, 400))), (400, 400)
    )
    result = spectral_embedding(star + star.T, 2, weights=np.arange(400) < 300)
    np.testing.assert_allclose(kx.check(result).eigenvalues, [0, 1], atol=1e-5)


def test_landmark_graph_equals_a_dense_solve():
    x, y = rings(5000)
    graph = landmark_graph(KEY, Gaussian(0.15), x, 300)
    model = spectral(KEY, graph, 3)
    assert same_partition(model.labels, y)
    np.testing.assert_array_equal(model.predict(x[:100]), model.labels[:100])
    small = landmark_graph(KEY, Gaussian(0.5), x[:200], 20)
    expected = laplacian_eigenvalues(np.asarray(small.to_dense(), float))[:4]
    np.testing.assert_allclose(spectral_embedding(small, 4).eigenvalues, expected, atol=1e-5)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 2, -1], [2, 0, 2], [-1, 2, 0]], "at least 0"),
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, np.nan], [np.nan, 0]], "finite"),
        ([[0, 1, 2], [1, 0, 1]], "square"),
        ([[1]], "at most the 1 rows"),
    ],
)
def test_refusals(convert, matrix, message):
    with pytest.raises(ValueError, match=message):
        spectral(KEY, convert(matrix), 2)


def test_a_traced_negative_affinity_is_flagged():
    matrix = scipy.linalg.block_diag(TRIANGLE, TRIANGLE, 0)
    matrix[0, 1] = matrix[1, 0] = -0.5
    model = jax.jit(lambda matrix: spectral(KEY, matrix, 3))(matrix)
    assert model.info.status == kx.Status.INVALID_INPUT
    assert (model.labels == -1).all()
    assert np.isnan(model.eigenvalues).all()
