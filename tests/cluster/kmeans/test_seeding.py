import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernax import cluster
from tests.cluster.helpers import KEY, blobs

X, Y = blobs(120, 2, 3, spread=30, seed=1)
WEIGHTS = np.float32(np.arange(120) % 4 > 0)
X[WEIGHTS == 0] += 500
X[0] = np.nan
KEPT = X[WEIGHTS > 0]


def seed(name, key=KEY, x=X):
    function = getattr(cluster, f"seed_{name}")
    keys = () if name in ("first", "intelligent") else (key,)
    return np.asarray(function(*keys, x, 3, weights=WEIGHTS))


def blobs_hit(centers):
    distances = cdist(centers, KEPT)
    assert distances.min(1).max() < 2
    return len(set(Y[WEIGHTS > 0][distances.argmin(1)]))


def test_first():
    np.testing.assert_array_equal(seed("first"), KEPT[:3])


@pytest.mark.parametrize("name", ["forgy", "subset_furthest_first"])
def test_draws_different_rows_of_positive_weight(name):
    rows = [cdist(seed(name, key), KEPT) == 0 for key in jax.random.split(KEY, 100)]
    assert all(hits.any(axis=0).sum() == 3 for hits in rows)
    assert np.any(rows, axis=(0, 1)).sum() > 60


@pytest.mark.parametrize("name", ["kmeans_plus_plus", "furthest_first", "density"])
def test_finds_separate_blobs(name):
    assert all(blobs_hit(seed(name, key)) == 3 for key in jax.random.split(KEY, 10))


def test_furthest_first_takes_the_furthest():
    centers = seed("furthest_first")
    for j in (1, 2):
        np.testing.assert_array_equal(centers[j], KEPT[cdist(KEPT, centers[:j]).min(1).argmax()])


def test_density_passes_over_an_outlier_that_furthest_first_takes():
    x = X.copy()
    x[1] = KEPT.mean(0) + 100
    assert blobs_hit(seed("density", x=x)) == 3
    assert (seed("furthest_first", x=x) == x[1]).all(1).any()


def test_random_partition_gives_means_of_groups():
    centers = np.stack([seed("random_partition", key) for key in jax.random.split(KEY, 100)])
    spread = np.sqrt(KEPT.var(0) * 2 / len(KEPT))  # Of a third's mean, without replacement.
    np.testing.assert_allclose(centers.std(axis=(0, 1)), spread, rtol=0.2)
    assert (abs(centers.mean(axis=(0, 1)) - KEPT.mean(0)) < spread / 4).all()


def test_intelligent_equals_a_plain_loop():
    x, _ = blobs(120, 2, 6)
    left, patterns = x[WEIGHTS > 0].astype(float), []
    mean = left.mean(0)
    while len(left):
        center = left[cdist(left, [mean]).argmax()]
        for _ in range(50):
            members = cdist(left, [center, mean]).argmin(1) == 0
            center = left[members].mean(0)
        patterns.append((members.sum(), center))
        left = left[~members]
    assert len(patterns) > 3
    heaviest = [center for _, center in sorted(patterns, key=lambda pattern: -pattern[0])[:3]]
    np.testing.assert_allclose(seed("intelligent", x=x), heaviest, atol=1e-5)


def test_intelligent_chooses_k_and_drops_a_singleton():
    x = np.array([[10, 0]] * 4 + [[-10, 0]] * 3 + [[0, 10]] * 2 + [[0, -30]])
    np.testing.assert_allclose(cluster.seed_intelligent(x), [[10, 0], [-10, 0], [0, 10]], 3e-7)
    with pytest.raises(TypeError, match="n_clusters"):
        jax.jit(cluster.seed_intelligent)(x)


def test_a_name_for_init_is_the_same_seeding():
    model = cluster.kmeans(KEY, X, 3, weights=WEIGHTS, init="random_partition")
    expected = cluster.lloyd(X, seed("random_partition"), weights=WEIGHTS)
    np.testing.assert_allclose(model.centers, expected.centers, rtol=1e-6)
    assert model.labels[0] == -1


def test_seeds_have_the_derivative_of_their_rows_or_nan():
    x = np.float32([5, 1, 9, 9.5])

    def slopes(seeding):
        return jax.grad(lambda x: seeding(x).sum())(x)

    np.testing.assert_array_equal(slopes(lambda x: cluster.seed_first(x, 2)), [1, 1, 0, 0])
    rows = np.isin(x, cluster.seed_kmeans_plus_plus(KEY, x, 2))
    np.testing.assert_array_equal(slopes(lambda x: cluster.seed_kmeans_plus_plus(KEY, x, 2)), rows)
    np.testing.assert_allclose(slopes(lambda x: cluster.seed_random_partition(KEY, x, 1)), 0.25)
    assert np.isnan(slopes(lambda x: cluster.seed_intelligent(x, 2))).all()
