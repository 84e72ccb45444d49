"""Nearest neighbours, and k-means by cosine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.cluster import nearest

KEY = jax.random.key(0)


def hold_to_brute_force(queries, x, k, metric="euclidean", given=lambda points: points):
    indices, distances = nearest(given(queries), given(x), k, metric=metric)
    table = cdist(queries, x, metric.replace("manhattan", "cityblock"))
    assert_allclose(distances, np.sort(table, axis=1)[:, :k], rtol=2e-5, atol=1e-7)
    assert_allclose(np.take_along_axis(table, np.asarray(indices), 1), distances, 2e-5, 1e-7)
    assert all(len(set(row)) == k for row in indices.tolist())


@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (37, 9, 37), (3001, 2, 5), (20_011, 8, 3), (5000, 40, 1)]
)
def test_any_shape(n, d, k):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, d)).astype(np.float32)
    hold_to_brute_force(np.r_[x[-1:], rng.normal(size=(70, d)).astype(np.float32)], x, k)


@pytest.mark.parametrize("spread", [0, 1e2, 1e5])
def test_distant_clusters_and_duplicates(spread):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, (3000, 8)) + spread * rng.normal(size=(3, 8))[np.arange(3000) % 3]
    x = x.astype(np.float32)
    hold_to_brute_force(x[:50] + np.float32(0.25), x, 4)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine"])
def test_other_metrics_on_dense_and_sparse_rows(metric):
    x = scipy.sparse.random(300, 600, 0.03, rng=0, dtype=np.float32).toarray()
    hold_to_brute_force(x[:20], x, 3, metric)
    hold_to_brute_force(x[:20], x, 3, metric, scipy.sparse.csr_array)


def test_under_transformations():
    x = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
    queries = np.stack([x[:3] + 0.1, x[3:6]])
    queries[1, 0, 0] = np.nan
    found = jax.jit(jax.vmap(lambda q: nearest(q, x, 2)))(queries)
    assert_array_equal(found.indices[..., 0], [[0, 1, 2], [-1, 4, 5]])
    assert np.isnan(found.distances[1, 0]).all()
    slopes = jax.grad(lambda q: nearest(q, x, 2).distances[:, 0].sum())(queries[0])
    assert_allclose(slopes, 6**-0.5, 1e-4)
    with pytest.raises(ValueError, match="at most the 200 rows"):
        nearest(x, x, 201)


@pytest.mark.parametrize("n", [300, 3000])
def test_spherical_kmeans_is_a_fixed_point_whatever_the_lengths(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 5)) + 2 * np.eye(5)[np.arange(n) % 4]
    units, weights = x / np.linalg.norm(x, axis=1, keepdims=True), 1 + np.arange(n) % 3
    x *= 10.0 ** rng.uniform(-20, 20, (n, 1))
    model = kx.cluster.kmeans(KEY, x, 4, metric="cosine", weights=weights, tol=0)
    cosines = units @ np.asarray(model.centers).T
    assert_array_equal(model.labels, cosines.argmax(axis=1))
    assert_array_equal(model.predict(x), model.labels)
    sums = np.eye(4)[model.labels].T @ (weights[:, None] * units)
    assert_allclose(model.centers, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-5)
    assert_allclose(model.inertia, weights @ (1 - cosines.max(axis=1)), 1e-5)


def test_a_zero_row_has_no_direction():
    x = jnp.array([[1.0, 0], [0, 0], [0, 1]])
    with pytest.raises(ValueError, match="Row 1 of x is zero"):
        kx.cluster.kmeans(KEY, x, 2, metric="cosine")
    model = kx.cluster.kmeans(KEY, x, 2, metric="cosine", weights=[1, 0, 1])
    assert jax.jit(model.predict)(x)[1] == -1
