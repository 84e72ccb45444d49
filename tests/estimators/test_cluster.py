import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

import kernax as kx
from kernax import sklearn as ks
from tests.estimators.samples import APART, GROUP, NEW, WEIGHTS, N, X


@pytest.mark.parametrize(("tol", "weights"), [(0, None), (0, WEIGHTS), (0.1, None), (0.3, None)])
def test_kmeans_from_given_centres_agrees(tol, weights):
    ours, theirs = (
        library.KMeans(3, init=X[:3], tol=tol).fit(X, sample_weight=weights)
        for library in (ks, cluster)
    )
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, strict=True)
    assert_allclose(ours.inertia_, theirs.inertia_)
    assert theirs.n_iter_ - ours.n_iter_ in (0, 1)  # It counts a last step that moves nothing.
    for method in ("predict", "transform", "score"):
        assert_allclose(getattr(ours, method)(NEW), getattr(theirs, method)(NEW), strict=True)


@pytest.mark.parametrize(
    "init", ["k-means++", lambda x, k, random_state: x[random_state.choice(N, k)]]
)
def test_kmeans_keeps_the_best_of_its_starts(init):
    def inertia(seed, n_init):
        return ks.KMeans(3, init=init, n_init=n_init, random_state=seed).fit(X).inertia_

    stream = np.random.RandomState(0)
    singles = [inertia(stream, 1) for _ in range(8)]
    assert len(set(singles)) > 1
    assert inertia(0, 8) == min(singles)
    assert min(singles) < 1.01 * cluster.KMeans(3, n_init=8, random_state=0).fit(X).inertia_


def test_a_start_that_is_not_random_is_made_once():
    with pytest.warns(RuntimeWarning, match="one start"):
        ks.KMeans(3, init=X[:3], n_init=2).fit(X)


def best_medoids(distances, weights):
    triples = map(list, itertools.combinations(range(len(distances)), 3))
    return min(triples, key=lambda rows: weights @ distances[:, rows].min(axis=1))


def test_kmedoids_finds_the_best_medoids():
    x, weights = APART[:20], WEIGHTS[:20]
    distances = cdist(x, x)
    best = best_medoids(distances, weights)
    model = ks.KMedoids(3, random_state=0).fit(x, sample_weight=weights)
    assert sorted(model.medoid_indices_) == best
    assert_array_equal(model.cluster_centers_, x[model.medoid_indices_])
    assert_array_equal(model.labels_, distances[:, model.medoid_indices_].argmin(axis=1))
    assert_allclose(model.inertia_, weights @ distances[:, best].min(axis=1))
    assert_allclose(model.score(x, sample_weight=weights), -model.inertia_)


def test_kmedoids_takes_a_matrix_or_a_function():
    rows = APART[:20]
    distances, to_new = cdist(rows, rows, "chebyshev"), cdist(NEW, rows, "chebyshev")
    best = best_medoids(distances, WEIGHTS[:20])
    for metric, x, new in [
        ("precomputed", distances, to_new),
        (lambda a, b: np.abs(a - b).max(), rows, NEW),
    ]:
        model = ks.KMedoids(3, metric=metric, method="pam").fit(x, sample_weight=WEIGHTS[:20])
        assert sorted(model.medoid_indices_) == best
        assert_allclose(model.transform(new), to_new[:, model.medoid_indices_])


def test_kmedoids_ignores_the_order_and_the_repeats_of_rows():
    counts, model = np.arange(N) % 3, ks.KMedoids(3, random_state=0)
    centers = model.fit(X, sample_weight=counts).cluster_centers_
    assert_array_equal(centers, model.fit(X.repeat(counts, axis=0)[::-1]).cluster_centers_)


def test_kmedoids_of_twins_each_keep_a_cluster():
    model = ks.KMedoids(3, random_state=0).fit([[0], [0], [0], [5]])
    assert (set(model.labels_), model.inertia_) == ({0, 1, 2}, 0)


@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr", "discretize"])
@pytest.mark.parametrize("options", [{"gamma": 0.3}, {"affinity": "nearest_neighbors"}])
def test_spectral_clustering_agrees(options, assign_labels):
    x = X + 0.6 * np.eye(3, 5)[GROUP]  # The groups overlap, so a wrong embedding would show.
    options = options | {"assign_labels": assign_labels}
    ours = ks.SpectralClustering(3, random_state=0, **options).fit(x)
    # Labels are assigned by a local search, so scikit-learn's answer varies with its seed.
    fits = (cluster.SpectralClustering(3, random_state=s, **options).fit(x) for s in range(50))
    theirs = next((f for f in fits if adjusted_rand_score(f.labels_, ours.labels_) == 1), None)
    assert theirs is not None
    assert abs(ours.affinity_matrix_ - theirs.affinity_matrix_).max() < 1e-12


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_spectral_clustering_ignores_the_diagonal_of_a_matrix(container):
    matrix = rbf_kernel(APART, gamma=0.1) + np.diag(1e6 * (np.arange(N) < 4))
    given = container(matrix)
    model = ks.SpectralClustering(3, affinity="precomputed", random_state=0).fit(given)
    assert adjusted_rand_score(model.labels_, GROUP) == 1
    assert abs(given - container(matrix)).max() == 0


def test_spectral_clustering_symmetrises_a_precomputed_affinity():
    chosen = kneighbors_graph(X, 10)
    for given in chosen, chosen.toarray():
        ours = ks.SpectralClustering(3, affinity="precomputed", assign_labels="cluster_qr")
        theirs = cluster.spectral_clustering(
            (chosen + chosen.T) / 2, n_clusters=3, assign_labels="cluster_qr"
        )
        assert adjusted_rand_score(ours.fit_predict(given), theirs) == 1


def test_spectral_clustering_of_more_parts_than_clusters():
    model = ks.SpectralClustering(2, random_state=0)
    assert adjusted_rand_score(model.fit_predict([[0], [1], [50], [51]]), [0, 0, 1, 1]) == 1
    with pytest.raises(kx.NumericalError, match="gamma"):
        model.fit([[0], [1], [50], [51], [99]])
    with pytest.warns(kx.ConvergenceWarning, match="more than 2 parts"):
        model.set_params(affinity="precomputed").fit(np.kron(np.eye(3), np.ones((2, 2))))
    assert (model.labels_[::2] == model.labels_[1::2]).all()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ks.KMeans(N + 1), f"at most n_samples={N}"),
        (ks.KMeans(3, init=X[:3, :2]), "init must give centres"),
        (ks.KMeans(init="far"), "init must be one of"),
        (ks.KMedoids(N + 1), f"at most n_samples={N}"),
        (ks.KMedoids(2, init=[0, N]), "init must"),
        (ks.KMedoids(metric="precomputed"), "square matrix"),
        (ks.KMedoids(metric=lambda a, b: -1), "at least 0"),
        (ks.KMedoids(metric=kx.kernels.Gaussian()), "similarities"),
        (ks.SpectralClustering(3, n_components=4, assign_labels="discretize"), "must equal"),
        (ks.SpectralClustering(affinity="nearest_neighbors", n_neighbors=N + 1), "at most"),
        (ks.SpectralClustering(affinity=kx.kernels.Gaussian(), kernel_params={"a": 1}), "keyword"),
    ],
)
def test_bad_parameters_are_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)
