"""The short cuts of k-means on many rows: samples, momentum and lazy bounds."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.cluster import kmeans, lloyd, seed_kmeans_plus_plus
from kernax.cluster._kmeans.lloyd import spread_of
from kernax.cluster._kmeans.samples import without_replacement
from tests.cluster.helpers import KEY, assert_nearest, blobs, plain_lloyd, same_partition
from tests.core.transforms.test_padding import hold_to_padding
from tests.emulation import using


def assert_describes(model, x, weights):
    centers, labels = np.asarray(model.centers, float), np.asarray(model.labels)
    assert_nearest(x, centers, labels)
    assert_allclose(model.inertia, weights @ np.sum((x - centers[labels]) ** 2, axis=1), rtol=1e-5)
    assert_allclose(model.counts, np.bincount(labels, weights, len(centers)), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::kernax.ConvergenceWarning")
def test_an_accelerated_fit_gains_with_every_step_and_ends_at_a_fixed_point():
    x, ones = blobs(8192, 128, 200, spread=0.5)[0], np.ones(8192)
    early = [kmeans(KEY, x, 64, tol=0, max_steps=steps) for steps in (0, 3, 5, 12)]
    model = kmeans(KEY, x, 64, tol=0)
    assert model.info.converged
    assert np.all(np.diff([fit.inertia for fit in (*early, model)]) < 0)
    for fit in (early[-1], model):
        assert_describes(fit, x, ones)
    members = np.asarray(model.labels) == np.c_[:64]
    assert_allclose(model.centers, members @ x / members.sum(1)[:, None], atol=2e-5)
    start = np.asarray(early[0].centers)
    assert early[2].inertia < plain_lloyd(x, start, ones, max_steps=5)[2]  # By its momentum.


@pytest.mark.slow
def test_a_warm_start_keeps_a_tiny_far_cluster_and_leaves_few_steps():
    x = np.random.default_rng(0).random((180_000, 2), np.float32).repeat(8, axis=1)
    x[:3] += 100
    models = [kmeans(jax.random.key(seed), x, 6, tol=1e-3) for seed in range(3)]
    for model in models:
        assert model.counts[model.labels[0]] == 3
    assert_describes(models[0], x, np.ones(len(x)))
    assert np.median([model.info.steps for model in models]) <= 6


def test_a_sample_weighs_each_row_rightly_on_average():
    x = np.float32(np.c_[[0, 1, 2, 3, 4, 5, 6, 40, 1e4]])
    weights = np.float32([1, 1, 1, 2, 0.5, 0, 30, 0.1, 0])

    def shares(key):
        rows, shares = without_replacement(key, weights, spread_of(x, weights), 4)
        return jax.numpy.zeros(9).at[rows].add(shares)

    found = jax.jit(jax.vmap(shares))(jax.random.split(KEY, 200_000))
    assert_array_equal(np.count_nonzero(found, axis=1), 4)
    assert_allclose(np.mean(found, axis=0), weights / weights.sum(), rtol=0.03)


def test_sample_size_trains_on_some_rows_and_labels_all():
    x, y = blobs(600, 2, 3, spread=20)
    x[:2] += 1000  # A cluster that a uniform sample would miss.
    y[:2], weights = 3, np.float32(1 + np.arange(600) % 2)
    x[5], weights[5:7] = np.nan, 0
    fit = jax.jit(
        jax.vmap(lambda x, w, key: kmeans(key, x, 4, weights=w, sample_size=40), [None, 0, 0])
    )
    few = weights * (np.arange(600) < 30)
    models = fit(x, np.stack([weights, weights, few, -weights]), jax.random.split(KEY, 4))
    first, second, whole, invalid = (jax.tree.map(lambda a, i=i: a[i], models) for i in range(4))
    kept = np.arange(600) != 5
    for model, w in ((first, weights), (second, weights), (whole, few)):
        assert model.info.converged
        assert model.labels[5] == -1
        assert same_partition(model.labels[kept], y[kept])
        assert_describes(model.replace(labels=model.labels[kept]), x[kept], w[kept])
    assert cdist(first.centers, second.centers).min(1).max() > 0.01
    # A sample with room for every row of some weight is those rows.
    exact = plain_lloyd(x[kept], np.asarray(whole.centers), few[kept])[0]
    assert_allclose(whole.centers, exact, rtol=1e-5)
    assert invalid.info.status == kx.Status.INVALID_INPUT
    assert_array_equal(invalid.labels, -1)


def test_a_sampled_fit_takes_max_steps():
    x, weights = blobs(200, 2, 1)[0], np.arange(200) < 50
    for steps in (0, 1, 2):
        with pytest.warns(kx.ConvergenceWarning, match=f"after {steps} steps"):
            model = kmeans(KEY, x, 3, init=x[:3], weights=weights, sample_size=50, max_steps=steps)
        assert_allclose(model.centers, plain_lloyd(x, x[:3], weights, steps)[0], atol=1e-6)
        assert_describes(model, x, weights)


@pytest.mark.usefixtures("x64")
def test_the_derivative_of_a_sampled_fit():
    x, rng = blobs(90, 2, 3, spread=8)[0].astype(float), np.random.default_rng(0)
    weights, dx, dw = 1 + rng.random(90), rng.normal(size=x.shape), rng.normal(size=90)

    def outcome(t):
        model = kmeans(KEY, x + t * dx, 3, weights=weights + t * dw, sample_size=20, tol=0)
        return model.inertia + model.centers.sum()

    both = jax.jit(jax.value_and_grad(outcome))
    assert_allclose(both(0.0)[1], (both(1e-6)[0] - both(-1e-6)[0]) / 2e-6, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_sampled_fit_on_a_mesh_is_that_of_one_device(backend):
    x, devices = blobs(5001, 2, 5, spread=4)[0], jax.devices("cpu")
    mesh = jax.make_mesh((len(devices),), ("rows",), devices=devices)
    with using(backend):
        alone, shared = (kmeans(KEY, x, 5, sample_size=3001, mesh=m) for m in (None, mesh))
    assert_allclose(shared.centers, alone.centers, atol=1e-4)
    assert_describes(shared, x, np.ones(len(x)))


def test_seeding_finds_separate_blobs_among_long_rows():
    x, y = blobs(300, 200, 20)
    x[7], weights = 1e30, np.arange(300) != 7
    centers = seed_kmeans_plus_plus(KEY, x, 20, weights=weights)
    assert sorted(y[cdist(centers, x).argmin(1)]) == list(range(20))


def means(x, y):
    model = lloyd(x, x[:3])
    return model, kx.cluster.assign(x, model.centers), kx.cluster.silhouette(x, y, n_clusters=3)


def online(x, _):
    return kx.cluster.macqueen(x, x[:3]), kx.cluster.update(lloyd(np.eye(3), np.eye(3)), x)


def medoids(x, _):
    model = kx.cluster.pam(x, 3)
    return model, model.predict(x)


@pytest.mark.parametrize(
    "job", [means, *(pytest.param(j, marks=pytest.mark.slow) for j in (online, medoids))]
)
def test_a_new_size_is_no_new_program(job):
    hold_to_padding(job, *blobs(60, 3, 3))
