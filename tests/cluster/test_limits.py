"""Sizes that cannot fit, and JAX's own modes."""

import jax
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax import cluster
from kernax.kernels import Gaussian
from tests.cluster.helpers import KEY, same_partition

N, MANY = 10**6, 10**12
LINE = np.arange(N, dtype=np.float32)
NO_EDGES = scipy.sparse.eye_array(N)
X, Y = np.float32([0, 1, 1.5, 5, 6, 7]), np.arange(6) // 3


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: cluster.neighbor_graph(LINE, N // 2), "n_neighbors"),
        (lambda: cluster.landmark_graph(KEY, Gaussian(), LINE, N), "n_centers"),
        (lambda: cluster.kmeans(KEY, X, 2, n_init=MANY), "n_init"),
        (lambda: cluster.minibatch_kmeans(KEY, X, 2, batch_size=MANY), "batch_size"),
        (lambda: cluster.kmedoids(KEY, X, 2, n_init=MANY), "n_init"),
        (lambda: cluster.clara(KEY, X, 2, n_samples=MANY), "n_samples"),
        (lambda: cluster.clarans(KEY, LINE, N // 2), "n_clusters"),
        (lambda: cluster.spectral(KEY, 1 - np.eye(3), 2, n_init=MANY), "n_init"),
        (lambda: cluster.recursive_spectral(NO_EDGES, N // 2), "n_clusters"),
        (lambda: cluster.spectral_embedding(NO_EDGES, N // 2), "n_components"),
        (lambda: cluster.normalized_cut(NO_EDGES, LINE), "fewer clusters"),
        (lambda: cluster.silhouette(LINE, LINE), "fewer clusters"),
        (lambda: kx.linalg.leading_eigenpairs(lambda v: v, N // 2, size=N), "n_components"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_before_anything_is_traced(call, advice):
    with jax.no_tracing(), pytest.raises(ValueError, match=f"GB of memory.*{advice}"):
        call()


def similarities():
    return cluster.similarity_graph(Gaussian(), X)


FITS = {
    "kmeans": lambda: cluster.kmeans(KEY, X, 2, n_init=2),
    "lloyd": lambda: cluster.lloyd(X, X[:2]),
    "macqueen": lambda: cluster.macqueen(X, X[:2]),
    "minibatch": lambda: cluster.minibatch_kmeans(KEY, X, 2, batch_size=4, tol=0.1),
    "update": lambda: cluster.update(cluster.lloyd(X, X[:2]), X),
    "kmedoids": lambda: cluster.kmedoids(KEY, X, 2),
    "alternate": lambda: cluster.kmedoids(KEY, X, 2, method="alternate", metric=Gaussian(3.0)),
    "pam": lambda: cluster.pam(X, 2),
    "clara": lambda: cluster.clara(KEY, X, 2, n_samples=1),
    "clarans": lambda: cluster.clarans(KEY, X, 2),
    "spectral": lambda: cluster.spectral(KEY, similarities(), 2, n_init=1),
    "neighbors": lambda: cluster.spectral(KEY, cluster.neighbor_graph(X, 2), 2, n_init=1),
    "landmarks": lambda: cluster.spectral(
        KEY, cluster.landmark_graph(KEY, Gaussian(), X, 5), 2, n_init=1
    ),
    "recursive": lambda: cluster.recursive_spectral(similarities(), 2),
} | {
    name: lambda name=name: cluster.kmeans(KEY, X, 2, init=name)
    for name in ("first", "random_partition", "density", "intelligent", "subset_furthest_first")
}
MODES = {
    "eager": jax.disable_jit,
    "nans": lambda: jax.debug_nans(True),
    "strict": lambda: jax.numpy_dtype_promotion("strict"),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow(unless=["lloyd"])
def test_fits_work_in_every_mode(name):
    for mode in MODES.values():
        with mode():
            model = FITS[name]()
            labels = model.labels, model.predict(X)
        assert all(same_partition(found, Y) for found in labels)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_other_functions_work_in_every_mode(mode):
    def answers():
        return (
            cluster.silhouette(X, Y),
            cluster.adjusted_rand_index(Y, X > 1),
            cluster.normalized_mutual_information(Y, X > 1),
            cluster.normalized_cut(similarities(), Y, weights=1 + Y),
            cluster.laplacian(similarities()),
            cluster.spectral_embedding(similarities(), 2).transform(X),
            cluster.suggest_n_clusters([0, 0.1, 0.9]),
            cluster.seed_intelligent(X),
            cluster.seed_furthest_first(KEY, X, 2),
            kx.linalg.leading_eigenpairs(np.diag(X), 2).scaled(0.5),
        )

    with MODES[mode]():
        found = answers()
    for actual, expected in zip(found, answers(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
