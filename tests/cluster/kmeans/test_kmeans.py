import contextlib

import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans

import kernax as kx
from kernax.cluster import kmeans, lloyd, seed_forgy, seed_kmeans_plus_plus
from tests.cluster.helpers import KEY, assert_nearest, blobs, closest_call, plain_lloyd
from tests.emulation import noisy, using

N, K = 3000, 12  # Enough rows for points to be skipped.


def assert_steps_are_lloyds(x, centers, weights, n_checks=8):
    """Rounding may break a tie either way and so change the path. Steps are judged one by one."""
    after = jax.jit(lambda x, steps: lloyd(x, centers, weights=weights, tol=0, max_steps=steps))
    info = after(x, 300).info
    assert info.converged
    assert info.steps > 3
    for step in np.unique(np.geomspace(1, info.steps, n_checks).round()).astype(int).tolist():
        labels = after(x, step - 1).labels if step > 1 else kx.cluster.assign(x, centers)[0]
        labels, model = jax.device_get((labels, after(x, step)))
        members = (labels == np.c_[: len(centers)]) * weights.astype(float)
        np.testing.assert_allclose(model.centers, members @ x / members.sum(1)[:, None], atol=2e-5)
        assert_nearest(x, model.centers, model.labels)
    np.testing.assert_array_equal(model.labels[weights > 0], labels[weights > 0])
    squared = np.sum((x.astype(float) - model.centers[labels]) ** 2, axis=1)
    np.testing.assert_allclose(model.inertia, weights @ squared, rtol=1e-5)
    np.testing.assert_allclose(model.counts, np.bincount(labels, weights), rtol=1e-5)


def two_far_halves(x):
    return x + np.float32(100 * (-1) ** np.arange(len(x)))[:, None]


@pytest.mark.parametrize("d", [2, 6, 40])
@pytest.mark.parametrize("case", ["plain", "weighted", "uneven", "offset"])
def test_skipping_changes_no_step(d, case):
    x, _ = blobs(N, d, 5, spread=1.5 if d < 40 else 0.5)
    rng = np.random.default_rng(1)
    weights = {
        "weighted": rng.integers(0, 4, N),
        "uneven": np.where(rng.random(N) < 0.004, 1e8, 0.1),
    }.get(case, np.ones(N))
    x = two_far_halves(x) if case == "offset" else x
    assert_steps_are_lloyds(x, x[:K], weights)


@pytest.mark.parametrize("backend", ["gpu", "tpu", "plain"])
@pytest.mark.slow(unless=["gpu"])
def test_plain_forms_repair_doubtful_labels_and_refill_clusters(backend):
    # So wide that a GPU takes the product.
    x = two_far_halves(np.pad(blobs(400, 6, 5, spread=1.5, seed=37)[0], [(0, 0), (0, 2000)]))
    with using(backend):
        assert_steps_are_lloyds(x, x[:K], np.ones(400), n_checks=4)
        assert lloyd(x, x[[0] * K], tol=0).counts.all()


@pytest.mark.parametrize("tol", [1e-4, 1e-2])
def test_stops_where_scikit_learn_does(tol):
    x, _ = blobs(400, 6, 5, spread=1.5, seed=37)
    assert closest_call(x, x[:K]) > 5e-4
    model, peer = lloyd(x, x[:K], tol=tol), KMeans(K, init=x[:K], n_init=1, tol=tol).fit(x)
    np.testing.assert_allclose(model.inertia, peer.inertia_, rtol=1e-5)
    assert model.info.steps == peer.n_iter_
    assert model.info.residual <= tol
    np.testing.assert_array_equal(model.labels, model.predict(x))


@pytest.mark.parametrize("backend", ["cpu", "gpu", "tpu", "plain"])
@pytest.mark.parametrize("name", ["pendigits", "satimage", "usps"])
@pytest.mark.slow
def test_inertia_on_real_data_is_scikit_learns(dataset, name, backend):
    x = dataset(name)["x_train"].astype(np.float32)
    start = x[:: len(x) // 10][:10]
    with using(backend), noisy() if backend == "tpu" else contextlib.nullcontext():
        model = lloyd(x, start, tol=0)
    peer = KMeans(10, init=start, n_init=1, tol=0).fit(x.astype(float))
    np.testing.assert_allclose(model.inertia, peer.inertia_, rtol=1e-4)


@pytest.mark.parametrize("backend", [pytest.param("", id="default"), "gpu"])
def test_each_member_of_a_batch_takes_its_own_steps(backend):
    x = np.stack([blobs(N, 2, 5, seed=seed)[0] for seed in (1, 2, 3)])
    x[1, 20] = np.nan
    with using(backend):
        models = jax.vmap(lambda x: lloyd(x, x[:K], tol=0))(x)
    assert models.info.status.tolist() == [0, kx.Status.INVALID_INPUT, 0]
    assert (models.labels[1] == -1).all()
    assert models.info.steps[0] != models.info.steps[2]
    for i in (0, 2):
        assert closest_call(x[i], x[i, :K]) > 5e-5
        _, labels, _, steps = plain_lloyd(x[i], x[i, :K], np.ones(N))
        np.testing.assert_array_equal(models.labels[i], labels)
        assert models.info.steps[i] - steps in (0, 1)  # One more confirms that nothing moves.


def test_far_apart_clusters_do_not_cancel():
    x = np.array([7997, 7998, 8000, 8001])
    for padding in (0, 7):  # With and without the matrix product.
        points = np.pad(np.c_[np.r_[x, -x]], [(0, 0), (0, padding)])
        model = lloyd(points, points[[0, 3, 4, 7]])
        assert model.centers[:, 0].tolist() == [7997.5, 8000.5, -7997.5, -8000.5]
        assert model.inertia == 2


@pytest.mark.parametrize("fit", [lloyd, kx.cluster.macqueen])
def test_a_far_point_does_not_stop_the_other_centres_early(fit):
    x = np.float32(np.r_[np.linspace(0, 1, 199), 1e5])
    model = fit(x, x[[0, 1, -1]])
    np.testing.assert_allclose(model.centers.ravel(), [0.25, 0.75, 1e5], atol=0.01)


def test_distances_that_underflow_are_refused():
    x = 1e-25 * np.float32([0, 1, 10, 11])
    for call in (
        lambda: kmeans(KEY, x, 2),
        lambda: kx.cluster.assign(x, x[::2]),
        lambda: kx.cluster.pam(x, 2),
        lambda: kx.cluster.neighbor_graph(x, 1),
    ):
        with pytest.raises(kx.NumericalError, match="underflow"):
            call()
    assert np.isnan(jax.jit(lambda x: lloyd(x, x[::2]).inertia)(x))


def test_a_long_sum_does_not_drift():
    model = lloyd(np.full(10**6, 0.1, np.float32), [0.0])
    np.testing.assert_allclose(model.centers, [[0.1]], rtol=2e-7)


def test_labels_follow_the_last_update():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        model = lloyd([0, 2, 3, 10], [0, 2], max_steps=1)
    np.testing.assert_allclose(model.centers.ravel(), [0, 5], rtol=3e-7)
    assert (model.labels.tolist(), model.inertia) == ([0, 0, 1, 1], pytest.approx(33))


def test_empty_clusters_are_refilled():
    model = lloyd([0, 1, 10, 11], [0, 10, 100])
    assert model.counts.all()
    assert model.inertia == 0.5
    x, _ = blobs(N, 2, 5)
    model = lloyd(x, np.full((K, 2), 1e4, np.float32), tol=0)
    assert model.counts.all()
    np.testing.assert_allclose(
        model.centers, plain_lloyd(x, model.centers, np.ones(N))[0], atol=1e-5
    )


@pytest.mark.parametrize("x", [[0.0, 0, 0, 5], [0.1, 0.1, 0.1, 0.1]])
def test_more_clusters_than_distinct_points(x):
    with pytest.warns(kx.ConvergenceWarning, match="empty"):
        model = kmeans(KEY, x, 3)
    assert np.isfinite(model.centers).all()
    assert model.inertia == 0


def test_seeding_tells_tight_clusters_apart_far_from_the_mean():
    x, y = blobs(N, 6, K, spread=100)
    x[:, 0] += np.float32(1e6) * (y % 2)
    nearest = kx.cluster.assign(seed_kmeans_plus_plus(KEY, x, K), x)[0]
    assert sorted(y[np.asarray(nearest)]) == list(range(K))


def test_seeding_from_a_sample_keeps_a_tiny_far_cluster():
    x, _ = blobs(7500, 2, 3, spread=10)
    x[:3] += 1000
    for seed in range(10):
        assert seed_kmeans_plus_plus(jax.random.key(seed), x, 4).max() > 900


@pytest.mark.parametrize("name", ["s1", "a3", "unbalance"])
@pytest.mark.slow(unless=["s1"])
def test_finds_the_true_clusters_as_often_as_scikit_learn(dataset, name):
    data = dataset("clustering")
    x, y = data[f"{name}_x"].astype(np.float32), data[f"{name}_y"]
    k = int(y.max()) + 1
    truth = np.stack([x[y == c].mean(0) for c in range(k)])

    def found(centers):  # Each true centre has a fitted one of its own, and the reverse.
        distances = np.linalg.norm(truth[:, None] - np.asarray(centers)[None], axis=2)
        return len(set(distances.argmin(0))) == len(set(distances.argmin(1))) == k

    ours = sum(found(kmeans(jax.random.key(seed), x, k).centers) for seed in range(20))
    peer = sum(found(KMeans(k, random_state=seed).fit(x).cluster_centers_) for seed in range(20))
    assert ours >= peer


def test_restarts_keep_the_best():
    x, _ = blobs(200, 2, 8, spread=8)
    single = [lloyd(x, seed_forgy(key, x, 8)).inertia for key in jax.random.split(KEY, 6)]
    assert max(single) > 1.1 * min(single)
    np.testing.assert_allclose(kmeans(KEY, x, 8, init="forgy", n_init=6).inertia, min(single), 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 5}, "at most the 4 rows"),
        ({"n_clusters": 0}, "at least 1"),
        ({"init": "random"}, "init must be one of"),
        ({"init": [0, 1, 2]}, "init must hold n_clusters"),
        ({"init": [0, np.nan]}, "init must be finite"),
        ({"init": np.ones((2, 2))}, "features"),
        ({"sample_size": 1}, "sample_size must be at least n_clusters"),
        ({"tol": -1}, "tol must be"),
        ({"x": np.zeros((4, 0))}, "at least one feature"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        kmeans(KEY, **{"x": [0, 1, 2, 3], "n_clusters": 2} | arguments)
