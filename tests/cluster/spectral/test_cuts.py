import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.sparse import csgraph

from kernax import NumericalError, cluster
from kernax.cluster import laplacian, normalized_cut, recursive_spectral
from kernax.cluster._spectral.graph import as_graph
from kernax.kernels import Gaussian
from tests.cluster.helpers import KEY, blobs, gaussian_affinities, same_partition

X, Y = blobs(40, 2, 3, spread=1.5)
WEIGHTS = np.float32(1 + np.arange(40) % 3)
LOOPED = gaussian_affinities(X, 1.0) + np.eye(40)
GRAPHS = {
    "similarity": lambda: cluster.similarity_graph(Gaussian(), X, threshold=0.01),
    "neighbor": lambda: cluster.neighbor_graph(X, 4),
    "landmark": lambda: cluster.landmark_graph(KEY, Gaussian(), X, 10),
    "dense": lambda: LOOPED,
    "sparse": lambda: scipy.sparse.csr_array(LOOPED * (LOOPED > 0.01)),
}


def plain_cut(edges, labels):
    return sum(
        edges[labels == c][:, labels != c].sum() / edges[labels == c].sum() for c in set(labels)
    )


def plain_best_cut(edges):
    degrees = np.diag(edges.sum(1))
    second = scipy.linalg.eigh(degrees - edges, degrees)[1][:, 1]
    sides = [second > threshold for threshold in np.sort(second)[:-1]]
    return min(((plain_cut(edges, side), side) for side in sides), key=lambda pair: pair[0])


@pytest.mark.parametrize("name", GRAPHS)
def test_every_graph_agrees_with_its_matrix(name):
    graph, ranks = as_graph(GRAPHS[name](), WEIGHTS), np.random.default_rng(0).permutation(40)
    edges = np.asarray(graph.to_dense(), float)
    np.testing.assert_allclose(edges, edges.T, rtol=1e-5)
    np.testing.assert_allclose(normalized_cut(graph, Y), plain_cut(edges, Y), rtol=1e-5)
    earlier, loops = jax.jit(
        lambda g: (g._from_earlier(ranks + 0 * g.weights.astype(int), g.weights), g._loops())
    )(graph)
    expected = (edges * (ranks < ranks[:, None])).sum(1)
    np.testing.assert_allclose(WEIGHTS * earlier, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(WEIGHTS**2 * loops, edges.diagonal(), rtol=1e-5)


def test_laplacians_equal_scipys():
    edges = scipy.linalg.block_diag(gaussian_affinities(X, 1.0), 0)
    plain, degrees = csgraph.laplacian(edges, return_diag=True)
    expected = {
        "unnormalized": plain,
        "symmetric": csgraph.laplacian(edges, normed=True),
        "random_walk": plain / np.where(degrees, degrees, 1)[:, None],
    }
    for kind, matrix in expected.items():
        np.testing.assert_allclose(laplacian(edges, kind=kind), matrix, rtol=1e-5, atol=1e-7)


def test_recursive_cuts_equal_brute_force():
    weights = np.r_[WEIGHTS[:-1], 0]
    edges, labels, parents = (weights[:, None] * LOOPED * weights)[:-1, :-1], np.zeros(39, int), []
    for new in (1, 2, 3):
        cuts = [plain_best_cut(edges[labels == c][:, labels == c]) for c in range(new)]
        parents.append(np.argmin([value for value, _ in cuts]))
        side = cuts[parents[-1]][1]
        labels[np.flatnonzero(labels == parents[-1])[side != side[0]]] = new
    model = recursive_spectral(LOOPED, 4, weights=weights)
    np.testing.assert_array_equal(model.labels[:-1], labels)
    assert model.parents.tolist() == parents
    vote = np.bincount(labels, (weights * LOOPED[-1])[:-1]).argmax()
    assert model.labels[-1] == model.predict(LOOPED[-1:])[0] == vote


def test_recursive_cuts_take_components_and_isolated_vertices_first():
    graph = scipy.linalg.block_diag(1 - np.eye(20), 0, 1 - np.eye(18), 0)
    model = recursive_spectral(graph, 4, weights=np.ones(40))
    assert same_partition(model.labels, np.repeat([0, 1, 2, 3], [20, 1, 18, 1]))
    with pytest.raises(NumericalError, match="without an edge"):
        recursive_spectral(0 * graph, 4, weights=np.ones(40))


def test_recursive_cuts_recover_the_spiral(dataset):
    data = dataset("clustering")
    graph = cluster.similarity_graph(Gaussian.from_gamma(1.0), data["spiral_x"])
    model = jax.jit(recursive_spectral, static_argnums=1)(graph, 3)
    assert same_partition(model.labels, data["spiral_y"])


def test_a_degree_that_underflows_is_never_divided_by():
    graph = cluster.similarity_graph(Gaussian(), [0.0, 1, 2, 22])
    np.testing.assert_allclose(laplacian(graph, kind="unnormalized")[3], 0)
    edges = gaussian_affinities(np.c_[[0.0, 1, 2, 22]], 1.0)
    labels = np.array([0, 0, 1, 1])
    np.testing.assert_allclose(normalized_cut(graph, labels), plain_cut(edges, labels), rtol=1e-6)
    with pytest.raises(NumericalError, match="underflow"):
        laplacian(graph)
    with pytest.raises(NumericalError, match="underflow"):
        normalized_cut(graph, [0, 0, 0, 1])
