import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics

from kernax.cluster import adjusted_rand_index, normalized_mutual_information, silhouette
from kernax.kernels import Gaussian
from tests.cluster.helpers import blobs

AGREEMENTS = pytest.mark.parametrize(
    ("score", "peer"),
    [
        (adjusted_rand_index, metrics.adjusted_rand_score),
        (normalized_mutual_information, metrics.normalized_mutual_info_score),
    ],
)


@AGREEMENTS
def test_agreement_equals_scikit_learn(score, peer):
    n, rng = 100_000, np.random.default_rng(0)  # The number of pairs overflows int32.
    a, b, rows = rng.integers(-1, 5, n), rng.integers(0, 900, n), np.arange(n)
    pairs = [(a, b), (a, np.where(b < 100, b, a)), (a, -a), (0 * a, 0 * a), (rows, rows)]
    pairs += [(0 * a, a), (rows, a), (rows < 3, rows < 5)]
    actual = jax.jit(jax.vmap(score))(*np.swapaxes(pairs, 0, 1))
    np.testing.assert_allclose(actual, [peer(*pair) for pair in pairs], atol=2e-6)


@AGREEMENTS
def test_agreement_takes_weights_and_any_labels(score, peer):
    a, b = np.array([0, 2**32, 0, 2**32, 7]), np.array(["x", "y", "y", "y", "z"])
    weights = np.array([3, 1, 2, 2, 0])
    expected = peer(a.repeat(weights), b.repeat(weights))
    np.testing.assert_allclose(score(a, b, weights=weights), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="one entry a row"):
        score(a, b[1:])
    with pytest.raises(ValueError, match="invalid input"):
        score(a, np.full(5, -1))
    assert np.isnan(jax.jit(score)(np.arange(5), np.full(5, -1)))


def test_silhouette_equals_scikit_learn():
    x, y = blobs(1200, 6, 3)
    y[0] = 4  # Alone in its cluster, and cluster 3 is empty.
    actual = jax.jit(lambda x, y: silhouette(x, y, n_clusters=5, average=False))(x, y)
    np.testing.assert_allclose(actual, metrics.silhouette_samples(x.astype(float), y), atol=1e-5)


def test_silhouette_counts_weights():
    x, y = blobs(30, 2, 3)
    weights, distances = np.arange(30) % 4, cdist(x, x)
    expected = metrics.silhouette_score(x.repeat(weights, 0), y.repeat(weights))
    distances += np.eye(30) * (weights == 1)[None]  # A row is not among the rest of its cluster.
    distances[0] = distances[:, 0] = np.nan
    actual = silhouette(distances, 10 * y, metric="precomputed", weights=weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_silhouette_refuses_kernel_distances_that_are_lost_in_rounding():
    x, y = blobs(30, 2, 3)
    distances = np.sqrt(-2 * np.expm1(-cdist(x, x, "sqeuclidean") / 2))
    expected = metrics.silhouette_score(distances, y, metric="precomputed")
    np.testing.assert_allclose(silhouette(x, y, metric=Gaussian()), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="rounding hides"):
        silhouette(1e-4 * x, y, metric=Gaussian())


def test_silhouette_gradient():
    def plain(x):
        return metrics.silhouette_score(x[:, None], [0, 0, 1, 1])

    x = np.array([0.0, 1, 5, 8])
    expected = [(plain(x + step) - plain(x - step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    np.testing.assert_allclose(jax.grad(silhouette)(x, [0, 0, 1, 1]), expected, atol=1e-5)


def test_silhouette_refusals():
    with pytest.raises(ValueError, match="two clusters"):
        silhouette([0, 1, 2], [0, 0, 1], weights=[1, 1, 0])
    with pytest.raises(ValueError, match="from 0 to 1"):
        silhouette([0, 1, 2], [0, 1, 2], n_clusters=2)
    with pytest.raises(TypeError, match="n_clusters"):
        jax.jit(silhouette)(np.arange(3), np.arange(3))


@AGREEMENTS
def test_agreement_takes_a_column_and_refuses_missing_labels(score, peer):
    a, b = np.array([0, 1, 0, 1, 7]), pd.Series(["x", "y", "y", "y", "z"], index=[3, 1, 4, 0, 2])
    np.testing.assert_allclose(score(a[:, None], b.to_frame()), peer(a, b), rtol=1e-5)
    for missing in None, np.nan, pd.NA:
        for known in [1, 2, 2, 2], ["x", "y", "y", "y"]:
            gappy = np.array([*known, missing], object)
            with pytest.raises(ValueError, match="other must not hold NaN"):
                score(a, gappy)
            actual = score(a, gappy, weights=[1, 1, 1, 1, 0])
            np.testing.assert_allclose(actual, peer(a[:4], known), atol=1e-6)


@pytest.mark.parametrize("score", [adjusted_rand_index, silhouette])
def test_weights_that_sum_to_one_make_no_pairs(score):
    with pytest.raises(ValueError, match="weights are counts"):
        score([0, 0, 1, 1], [0, 1, 1, 1], weights=np.full(4, 0.25001))


@AGREEMENTS
def test_long_sums_of_fractional_weights_do_not_drift(score, peer):
    rows = np.arange(10**6)
    a = rows % 50 == 0
    b = a ^ (rows % 199 == 0)
    np.testing.assert_allclose(score(a, b, weights=np.full(10**6, 1.1)), peer(a, b), atol=1e-5)


@pytest.mark.parametrize(
    "gappy",
    [
        np.ma.masked_equal([0, 0, 1, 1, 9], 9),
        np.ma.masked_equal(["x", "x", "y", "y", "?"], "?"),
        ["x", "x", "y", "y", np.nan],
        np.array(["2020", "2020", "2021", "2021", "NaT"], "M8[Y]"),
        pd.Series([2**60, 2**60, 2**60 + 1, 2**60 + 1, None], dtype="Int64"),
        [2**60, 2**60, 2**60 + 1, 2**60 + 1, np.nan],
        [1, 1, "1", "1", None],
    ],
)
def test_a_missing_label_is_refused_unless_its_row_is_removed(gappy):
    x, weights = [0, 1, 10, 11, 5], [1, 1, 1, 1, 0]
    for score in adjusted_rand_index, normalized_mutual_information, silhouette:
        with pytest.raises(ValueError, match="missing"):
            score(x, gappy)
    assert adjusted_rand_index([0, 0, 1, 1, 0], gappy, weights=weights) == 1
    expected = metrics.silhouette_score(np.c_[x[:4]], [0, 0, 1, 1])
    np.testing.assert_allclose(silhouette(x, gappy, weights=weights), expected, rtol=1e-6)


def test_agreement_has_a_slope_at_a_removed_row_that_disagrees():
    def index(weight):
        weights = jax.numpy.array([2, 2, weight])
        return adjusted_rand_index([0, 1, 0], [0, 1, 1], weights=weights)

    np.testing.assert_allclose(jax.grad(index)(0.0), (index(1e-3) - 1) / 1e-3, rtol=1e-2)
