import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.cluster import clara, clarans, kmedoids, pam
from kernax.kernels import Gaussian
from tests.cluster.helpers import KEY, blobs, largest_array, same_partition

N, K = 90, 4
X, _ = blobs(N, 6, 3, spread=1.0)
WEIGHTS = np.arange(N) % 4


def chebyshev(a, b):
    return jnp.abs(a - b).max()


def loss_of(distances, medoids, weights):
    return weights @ distances[:, list(medoids)].min(1)


def best_swap(distances, medoids, weights):
    others = [row for row in np.flatnonzero(weights) if row not in medoids]
    options = [set(medoids) - {old} | {new} for old in medoids for new in others]
    return min(options, key=lambda option: loss_of(distances, option, weights))


def plain_pam(distances, k, weights):
    medoids = set()
    for _ in range(k):
        options = [medoids | {row} for row in np.flatnonzero(weights) if row not in medoids]
        medoids = min(options, key=lambda option: loss_of(distances, option, weights))
    while True:
        better = best_swap(distances, medoids, weights)
        if loss_of(distances, better, weights) >= loss_of(distances, medoids, weights):
            return sorted(medoids)
        medoids = better


ASYMMETRIC = np.random.default_rng(0).uniform(1, 2, (N, N)) * (1 - np.eye(N))
METRICS = {
    "euclidean": ("euclidean", cdist(X, X)),
    "sqeuclidean": ("sqeuclidean", cdist(X, X, "sqeuclidean")),
    "manhattan": ("manhattan", cdist(X, X, "cityblock")),
    "cosine": ("cosine", cdist(X, X, "cosine")),
    "precomputed": ("precomputed", ASYMMETRIC),
    "kernel": (Gaussian(2.0), np.sqrt(2 - 2 * np.exp(-cdist(X, X, "sqeuclidean") / 8))),
    "function": (chebyshev, cdist(X, X, "chebyshev")),
}


@pytest.mark.parametrize("name", METRICS)
def test_pam_equals_brute_force(name):
    metric, distances = METRICS[name]
    x = (distances if name == "precomputed" else X).copy()
    new, x[0] = x[1:9].copy(), np.nan  # Row 0 has weight 0.
    model, medoids = pam(x, K, metric=metric, weights=WEIGHTS), plain_pam(distances, K, WEIGHTS)
    assert model.medoids.tolist() == medoids
    np.testing.assert_allclose(model.loss, loss_of(distances, medoids, WEIGHTS), rtol=1e-5)
    assert model.labels.tolist() == [-1, *distances[1:, medoids].argmin(1)]
    np.testing.assert_array_equal(model.predict(new), model.labels[1:9])


def test_kernel_distances_that_are_lost_in_rounding_are_refused():
    with pytest.raises(kx.NumericalError, match="rounding hides") as caught:
        pam(1e-4 * X, K, metric=Gaussian(2.0), weights=WEIGHTS)
    model = caught.value.result
    assert model.info.status == kx.Status.ILL_CONDITIONED
    assert np.isnan(model.loss)
    assert "refused" in repr(model)
    assert (model.predict(X) == -1).all()
    with pytest.raises(kx.NumericalError, match="rounding hides"):
        X[model.medoids]
    twins = pam(X[np.arange(N) % 3], K, metric=Gaussian(2.0), weights=WEIGHTS)
    assert twins.info.converged
    assert twins.loss == 0


def test_kernel_distances_are_right_within_tight_clusters_far_apart():
    x = 0.02 * X + np.float32(7) * (np.arange(N) % 2)[:, None].astype("f")
    distances = np.sqrt(-2 * np.expm1(-cdist(x, x, "sqeuclidean") / 8))
    model = pam(x, K, metric=Gaussian(2.0), weights=WEIGHTS)
    best = loss_of(distances, plain_pam(distances, K, WEIGHTS), WEIGHTS)
    np.testing.assert_allclose(model.loss, best, rtol=1e-4)


@pytest.mark.parametrize("fit", [kmedoids, clarans])
def test_no_swap_improves_a_full_search(fit):
    distances = METRICS["precomputed"][1]
    model = fit(KEY, distances, K, metric="precomputed", weights=WEIGHTS)
    medoids = model.medoids.tolist()
    assert WEIGHTS[medoids].all()
    np.testing.assert_allclose(model.loss, loss_of(distances, medoids, WEIGHTS), rtol=1e-6)
    assert loss_of(distances, best_swap(distances, medoids, WEIGHTS), WEIGHTS) > model.loss


def test_alternating_ends_with_each_cluster_served_by_its_most_central_member():
    distances, start = METRICS["euclidean"][1], np.arange(K)
    model = kmedoids(KEY, X, K, method="alternate", init=start)
    for cluster, medoid in enumerate(model.medoids):
        members = np.flatnonzero(model.labels == cluster)
        assert members[distances[members][:, members].sum(0).argmin()] == medoid
    assert model.loss < loss_of(distances, start, np.ones(N))


@pytest.mark.parametrize("fit", [clara, clarans])
@pytest.mark.cpu  # An accelerator's tile alone is larger.
def test_sampling_finds_clusters_in_linear_memory(fit):
    n = 20_000
    x, y = blobs(n, 2, 3, spread=30)
    assert n < largest_array(lambda x: fit(KEY, x, 3), n, 2) < 100 * n
    assert same_partition(fit(KEY, x, 3).labels, y)


@pytest.mark.parametrize("number", [5, 20])
def test_p_median_instances(dataset, number):
    data = dataset("pmed")
    distances, p, optimum = (data[f"pmed{number}_{part}"] for part in ("distances", "p", "optimum"))
    loss = kmedoids(KEY, distances, int(p), metric="precomputed", n_init=10).loss
    assert optimum <= loss <= 1.005 * optimum


@pytest.mark.parametrize("fit", [pam, lambda *arguments: kmedoids(KEY, *arguments)])
def test_twins_give_distinct_medoids(fit):
    model = fit([0, 0, 0, 5], 3)
    assert len(set(model.medoids.tolist())) == 3
    assert 3 in model.medoids
    assert model.loss == 0
    assert model.counts.all()


def test_the_step_limit_warns():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        model = pam(X, K, weights=WEIGHTS, max_steps=0)
    assert model.info.residual > 0


def test_a_traced_negative_distance_spoils_its_own_member():
    matrices = np.stack([1 - np.eye(3)] * 2)
    matrices[1, 0, 1] = -1
    models = jax.vmap(lambda x: pam(x, 2, metric="precomputed"))(matrices)
    np.testing.assert_array_equal(models.loss, [1, np.nan])
    assert models.medoids[1].tolist() == [-1, -1]
    with pytest.raises(ValueError, match="negative or not finite"):
        X[jax.tree.map(lambda leaf: leaf[1], models).medoids]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "cosine"}, "Row 0 of x is zero"),
        ({"metric": "precomputed"}, "square distance matrix"),
        ({"metric": "precomputed", "x": -np.ones((3, 3))}, "at least 0"),
        ({"metric": "l1"}, "metric must be one of"),
        ({"metric": lambda a, b: jnp.sum(a - b)}, "negative"),
        ({"metric": kx.kernels.Precomputed(2 - np.eye(3)), "x": [0, 1, 2]}, "semidefinite"),
        ({"weights": [1, 0, 0]}, "rows of positive weight"),
        ({"init": [1, 1]}, "repeats"),
        ({"init": [1, 3]}, "from 0 to 2"),
        ({"x": np.zeros(10**7, "f")}, "clara and clarans"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        pam(**{"x": [[0, 0], [1, 0], [0, 1]], "n_clusters": 2} | arguments)
