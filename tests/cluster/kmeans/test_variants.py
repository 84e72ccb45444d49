"""Online, mini-batch and kernel k-means."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.cluster import kernel_kmeans, lloyd, macqueen, minibatch_kmeans, update
from kernax.kernels import Gaussian, Linear
from tests.cluster.helpers import KEY, blobs, plain_lloyd, same_partition

X, Y = blobs(120, 2, 3, spread=1.5)
WEIGHTS = np.float32((1 + np.arange(120)) % 4)


@pytest.mark.parametrize("decay", [1.0, 0.5])
def test_updates_in_a_scan_keep_exact_running_statistics(decay):
    model, batches = lloyd(X[:40], X[:3]), X[40:].reshape(8, 10, 2)
    labels, weights, centers = np.asarray(model.labels), np.ones(40), np.asarray(model.centers)
    for batch in batches:
        labels = np.r_[labels, cdist(batch, centers).argmin(1)]
        weights = np.r_[decay * weights, np.ones(10)]
        members = (labels == np.c_[:3]) * weights
        centers = members @ X[: len(labels)] / members.sum(1, keepdims=True)
    model, _ = jax.lax.scan(lambda m, batch: (update(m, batch, decay=decay), None), model, batches)
    np.testing.assert_allclose(model.centers, centers, atol=1e-5)
    np.testing.assert_allclose(model.counts, members.sum(1), rtol=1e-6)
    np.testing.assert_allclose(model.inertia, weights @ ((X - centers[labels]) ** 2).sum(1), 1e-5)


def test_update_differentiates_and_checks():
    model = lloyd(X[:40], X[:3])
    gradient = jax.grad(lambda batch: update(model, batch).centers.sum())(X[:1])
    np.testing.assert_allclose(gradient, 1 / (model.counts[model.labels[0]] + 1), rtol=1e-6)
    with pytest.raises(ValueError, match="at most 1"):
        update(model, X, decay=2)
    spoilt = jax.jit(update)(model, np.full((1, 2), np.nan))
    assert spoilt.info.status == kx.Status.INVALID_INPUT
    assert np.isnan(spoilt.centers).all()


def test_one_pass_of_macqueen_equals_a_plain_loop():
    centers, counts = X[:3].astype(float), np.zeros(3)
    for point in X.repeat(WEIGHTS.astype(int), axis=0):
        nearest = cdist([point], centers).argmin()
        counts[nearest] += 1
        centers[nearest] += (point - centers[nearest]) / counts[nearest]
    with pytest.warns(kx.ConvergenceWarning):
        model = macqueen(X, X[:3], weights=WEIGHTS, max_steps=1)
    np.testing.assert_allclose(model.centers, centers, atol=1e-5)
    model = macqueen(X, X[:3], weights=WEIGHTS, tol=0)
    np.testing.assert_allclose(model.centers, plain_lloyd(X, model.centers, WEIGHTS)[0], atol=1e-5)


def test_minibatches_stop_where_a_full_step_would_save_little():
    x, _ = blobs(20_000, 2, 3, spread=1.0)
    weights = np.where(x[:, 0] > 0, 5.0, 1.0)
    start = np.float32([[0, 0], [0, 1], [50, 50]])  # The last would stay empty.
    model = minibatch_kmeans(KEY, x, 3, weights=weights, init=start, batch_size=64)
    means, *_ = plain_lloyd(x, np.asarray(model.centers), weights, max_steps=1)
    saving = model.counts @ ((means - model.centers) ** 2).sum(1)
    np.testing.assert_allclose(model.info.residual, saving / model.inertia, rtol=1e-2)
    assert model.info.residual <= 1e-3
    assert model.counts.all()


def test_kernel_kmeans_with_a_linear_kernel_is_lloyd_even_at_an_offset():
    x = X + np.float32(1000)
    start = cdist(x, x[:5]).argmin(1)
    _, labels, inertia, _ = plain_lloyd(x, x[:5], WEIGHTS)
    model = kernel_kmeans(KEY, Linear(), x, 5, weights=WEIGHTS, init=start)
    np.testing.assert_array_equal(model.labels, labels)
    np.testing.assert_array_equal(model.predict(x), labels)
    np.testing.assert_allclose(model.inertia, inertia, rtol=1e-5)
    assert kernel_kmeans(KEY, Linear(), x, 5, weights=WEIGHTS, init=0 * start).counts.all()


def test_kernel_kmeans_separates_a_disc_from_a_ring_and_differentiates():
    y, angles = np.arange(120) % 2, np.arange(120)
    x = (0.2 + 3 * y)[:, None] * np.c_[np.cos(angles), np.sin(angles)]

    def inertia(lengthscale):
        model = kernel_kmeans(KEY, Gaussian(lengthscale), x, 2, n_init=4)
        return model.inertia, model.labels

    (values, labels), slopes = jax.vmap(jax.value_and_grad(inertia, has_aux=True))(np.r_[1.5, -1])
    gram, squared = np.exp(-cdist(x, x, "sqeuclidean") / 4.5), cdist(x, x, "sqeuclidean")
    within = gram * (y[:, None] == y) / 60
    assert same_partition(labels[0], y)
    np.testing.assert_allclose(values, [120 - within.sum(), np.nan], rtol=1e-5)
    np.testing.assert_allclose(slopes[0], -(within * squared).sum() / 1.5**3, rtol=1e-4)
