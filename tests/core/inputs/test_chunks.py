"""Fits and predictions on rows that are read a chunk at a time."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import kernax as kx
from kernax._core.inputs import chunks
from kernax.cluster._kmeans import streaming as kmeans_streaming
from kernax.regression._ridge import streaming as ridge_streaming

KEY, KERNEL = jax.random.key(0), kx.kernels.Gaussian(2.0)
RNG = np.random.default_rng(0)
BLOBS = np.arange(5000) // 1000  # Sorted by cluster.
X = (RNG.normal(size=(5000, 5)) + 6 * np.eye(5)[BLOBS]).astype(np.float32)


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    monkeypatch.setattr(kmeans_streaming, "_LEAST_ROWS", 1)
    monkeypatch.setattr(kmeans_streaming, "_PER_CLUSTER", 64)
    monkeypatch.setattr(ridge_streaming, "_LEAST_ROWS", 1)


def ragged(x):
    edges = [0, 1, 1, 700, 3333, len(x)]
    return kx.chunks(lambda: (x[a:b] for a, b in itertools.pairwise(edges)), size=768)


@pytest.mark.parametrize("fit", [kx.cluster.kmeans, kx.cluster.minibatch_kmeans])
def test_kmeans_on_a_file_of_half_floats(fit, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X.astype(np.float16))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    expected = fit(KEY, np.array(x), 5).inertia
    monkeypatch.setattr(chunks, "_NUMBERS", 5 * 768)
    model = fit(KEY, x, 5)
    table = cdist(x, model.centers, "sqeuclidean")
    assert_array_equal(model.labels, table.argmin(axis=1))
    assert_array_equal(model.counts, np.bincount(model.labels))
    assert_allclose(model.inertia, table.min(axis=1).sum(), 1e-5)
    assert_allclose(model.inertia, expected, 1e-3)
    assert_array_equal(model.predict(x), model.labels)
    assert_array_equal(fit(KEY, ragged(x), 5).centers, model.centers)


def test_a_few_distant_rows_get_their_centre():
    x = X.copy()
    x[2500:2503] += 1000
    assert sorted(kx.cluster.kmeans(KEY, ragged(x), 6).counts.tolist())[0] == 3


def test_weights_timestamps_and_names():
    frame = pd.DataFrame(X.astype(float) + np.array([[1.7e9, 0, 0, 0, 0]]), columns=list("abcde"))
    weights = np.arange(5000) % 3
    frame.iloc[3] = np.nan
    model = kx.cluster.kmeans(KEY, ragged(frame), 5, weights=weights)
    assert_allclose(model.inertia, kx.cluster.kmeans(KEY, X, 5, weights=weights).inertia, 1e-3)
    assert model.labels[3] == -1
    assert_array_equal(model.predict(ragged(frame[4:][list("edcba")])), model.labels[4:])
    with pytest.raises(ValueError, match="row 3 holds NaN"):
        kx.cluster.kmeans(KEY, ragged(frame), 5)


def test_given_centres_start_the_steps_on_all_rows():
    with pytest.warns(kx.ConvergenceWarning):
        found, expected = (
            kx.cluster.kmeans(KEY, x, 5, init=X[:5], max_steps=1).centers for x in (ragged(X), X)
        )
    assert_allclose(found, expected, atol=1e-4)


def test_by_cosine_and_on_a_sample():
    model = kx.cluster.kmeans(KEY, ragged(X), 5, metric="cosine")
    assert_allclose(model.inertia, kx.cluster.kmeans(KEY, X, 5, metric="cosine").inertia, 1e-3)
    assert_allclose(kx.cluster.kmeans(KEY, ragged(X), 5, sample_size=500).inertia, 25_000, 0.03)


@pytest.mark.optimized
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.slow(unless=["True"])
def test_nystrom_ridge_is_the_least_squares_fit_on_its_centres(intercept):
    y, weights = np.sin(X[:, :2]) + 3, np.arange(5000) % 3
    options = {"ridge": 0.5, "intercept": intercept, "weights": weights}
    model = kx.regression.nystrom_ridge(KEY, KERNEL, ragged(X), y, 40, **options)
    centers = np.asarray(model.function.points)
    assert len(set(BLOBS[cdist(centers, X).argmin(axis=1)])) == 5
    features = np.c_[np.exp(-cdist(X, centers, "sqeuclidean") / 8), np.full(5000, intercept)]
    penalty = np.pad(0.5 * np.exp(-cdist(centers, centers, "sqeuclidean") / 8), (0, 1))
    weighted = weights[:, None] * features
    beta = np.linalg.lstsq(weighted.T @ features + penalty, weighted.T @ y)[0]
    assert_allclose(model.predict(ragged(X)), features @ beta, atol=5e-3)


def test_predictions_keep_their_types(capsys):
    model = kx.svm.svc(KERNEL, X[::50], np.array(list("abcde"))[BLOBS[::50]])
    assert_array_equal(model.predict(kx.chunks(X, size=2048, progress=True)), model.predict(X))
    assert "5.00k/5.00k" in capsys.readouterr().err
    assert_array_equal(kx.cluster.nearest(ragged(X), X[:9], 1).indices[:9, 0], np.arange(9))


def test_unsound_sources_are_refused():
    def fit(source):
        return kx.cluster.kmeans(KEY, kx.chunks(source), 2)

    once = iter([X])
    for source, cause in [
        (iter([X]), "cannot be read twice"),
        (lambda: once, "gave 5,000 rows, and then 0"),
        (lambda: [RNG.permutation(X)], "other rows than before"),
        (lambda: [X[:1], RNG.permutation(X)], "other rows than before"),
        (lambda: iter(X), "one row or several"),
        (lambda: [X, pd.DataFrame(X)], "frames throughout"),
        (lambda: [X, X[:, :3]], r"row 5,000 has points of shape \(3,\)"),
        (lambda: [(X, BLOBS)], "one array or frame"),
        (list, "is empty"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            fit(source)
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match="in another order"):
        kx.regression.nystrom_ridge(KEY, KERNEL, kx.chunks(frame), frame[0][::-1], 9, ridge=1)
    with pytest.raises(TypeError, match="in chunks"):
        kx.svm.svc(KERNEL, kx.chunks(X), BLOBS)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda key: kx.cluster.kmeans(key, kx.chunks(X), 2))(KEY)
