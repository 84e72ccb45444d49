"""The nearest centre, sums by label and k-means++'s trials, in their plain forms and the CPU's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from kernax._backend.cpu.kmeans.marked import find_marked, fold_marked
from kernax._backend.kmeans.nearest import (
    assigner,
    distances_to,
    nearest_center,
    nearest_labels,
    own_distances,
    two_smallest,
)
from kernax._backend.kmeans.sums import accumulator, cluster_counts, cluster_sums
from kernax._backend.kmeans.trials import pick_trials, trial_distances
from kernax._backend.sizes import sizes
from kernax._core.numerics.sampling import pick, uniforms_for
from kernax._core.transforms.compile import compiled
from tests.cluster.helpers import KEY, assert_nearest, blobs, largest_array
from tests.emulation import using


@pytest.fixture(params=["cpu", "plain"])
def _both_forms(request):
    with using(request.param), jax.default_device(jax.devices("cpu")[0]):
        yield


both_forms = pytest.mark.usefixtures("_both_forms")


def run(function, *arguments):
    return jax.device_get(compiled()(function)(*arguments))


def exact_sums(x, weights, centers, labels):
    members = (labels == np.c_[: len(centers)]) * weights.astype(float)
    return members.sum(1), members @ x - members.sum(1)[:, None] * centers


@both_forms
def test_two_smallest():
    table = np.float32(np.random.default_rng(0).integers(1, 30, (37, 200)))  # With many ties.
    place, first, second = run(two_smallest, table)
    assert_array_equal(place, table.argmin(0))
    assert_array_equal([first, second], np.sort(table, axis=0)[:2])


@both_forms
def test_labels_survive_cancellation_and_overflow():
    x = blobs(9000, 9, 5)[0] + np.float32(3000 * (-1) ** np.arange(9000))[:, None]
    centers = x[:70] + np.float32(0.25)
    for first in (centers[0], 1e30):
        centers[0] = first
        assert_nearest(x, centers, run(nearest_labels, x, centers))


def test_without_repair_only_doubtful_labels_are_left_out():
    x = blobs(2000, 9, 5)[0]
    x[:100] += 3000

    def labels(x, centers):
        return nearest_center(x, centers, np.zeros(9, np.float32), repair=False)

    with using("plain"):
        found, doubt = run(labels, x, x[90:110])
        assert not run(labels, x[100:], x[90:110])[1]
    assert doubt
    assert 50 < np.sum(found[:100] == -1) == np.sum(found == -1)
    assert_nearest(x[found >= 0], x[90:110], found[found >= 0])


def test_a_batch_holds_no_more_distances_than_one_member():
    x = blobs(4000, 8, 5, seed=1)[0]
    nested = jax.vmap(jax.vmap(lambda centers: nearest_labels(x, centers)))
    centers = blobs(6 * 500, 8, 5)[0].reshape(2, 3, 500, 8)
    with using("plain"):
        assert largest_array(nested, 2, 3, 500, 8) < 1.1 * sizes().kmeans.distances < len(x) * 500
        assert_nearest(x, centers[1, 2], run(nested, centers)[1, 2])


@both_forms
def test_distances_come_from_differences():
    x = blobs(70_001, 9, 5)[0] + np.float32(3000)
    squared, labels = cdist(x, x[:3], "sqeuclidean"), np.arange(len(x)) % 3
    assert_allclose(run(distances_to, x, x[0]), squared[:, 0], rtol=1e-6)
    assert_allclose(run(own_distances, x, x[:3], labels), squared[np.arange(len(x)), labels], 1e-6)


@both_forms
def test_an_assigner_and_an_accumulator_follow_moving_centres():
    x, weights = blobs(5003, 6, 5)[0], np.float32(np.arange(5003) % 3)
    path = x[:7] + np.float32([0, 0.01, 0.2, 0.2, 3, 0])[:, None, None]

    def follow(x, path):
        origin = x.mean(0)
        assign, bounds = assigner(x, origin, distances_to(x, origin), path[0], lazy=False)
        add_up, running = accumulator(x, weights, x.var(0).sum(), path[0])

        def step(state, centers):
            labels, _, _, bounds = assign(centers, *state[:2], True, False)
            sums, running = add_up(centers, labels, state[2], False)
            return (labels, bounds, running), (labels, *sums)

        return jax.lax.scan(step, (np.full(len(x), 7, np.int32), bounds, running), path)[1]

    for centers, labels, counts, offsets in zip(path, *run(follow, x, path), strict=True):
        assert_nearest(x, centers, labels)
        expected = exact_sums(x, weights, centers, labels)
        assert_array_equal(counts, expected[0])
        assert_allclose(offsets, expected[1], atol=2e-5 * counts.max())


def test_a_lazy_assigner_is_late_for_few_points_and_exact_on_request():
    x = blobs(8192, 64, 1, spread=0)[0]
    steps = 0.001 * np.random.default_rng(1).standard_normal((12, 128, 64), np.float32)
    # The last two moves are along the one feature in which the points are far from the centres.
    x[:, 0] *= 8
    steps[:10, :, 0], steps[10:, :, 1:] = 0, 0
    steps[10:] *= 8
    path, exact = x[:128] / 4 + steps.cumsum(axis=0), np.arange(12) == 11

    def follow(x, path):
        assign, bounds = assigner(x, 0 * x[0], distances_to(x, 0 * x[0]), path[0], lazy=True)

        def step(state, move):
            labels, _, was_exact, bounds = assign(move[0], *state, True, move[1])
            return (labels, bounds), (labels, was_exact)

        return jax.lax.scan(step, (np.full(len(x), 128, np.int32), bounds), (path, exact))[1]

    with using("cpu"), jax.default_device(jax.devices("cpu")[0]):
        labels, was_exact = run(follow, x, path)
    assert_array_equal(was_exact, exact)
    assert 0 < np.mean(labels[10] != cdist(x, path[10]).argmin(1)) < 0.02
    assert_nearest(x, path[11], labels[11])


@pytest.mark.parametrize(("name", "k"), [("cpu", 5), ("plain", 5), ("gpu", 5), ("gpu", 300)])
def test_sums_and_their_derivative(name, k):
    rng = np.random.default_rng(0)
    x, weights = (
        np.float32(rng.integers(0, 9, (40_003, 15))),
        np.float32(rng.integers(0, 3, 40_003)),
    )
    labels = rng.integers(-1, k + 1, len(x), np.int32)  # Two of them belong to no cluster.

    def sums_and_slopes(x):
        sums, backwards = jax.vjp(lambda v: cluster_sums(v, weights, x[:k], labels), x)
        slopes = backwards((np.zeros(k, np.float32), np.ones((k, 15), np.float32)))[0]
        return *sums, cluster_counts(weights, labels, k), slopes[:, 0]

    with using(name):
        found = run(sums_and_slopes, x)
    counts, offsets = exact_sums(x, weights, x[:k], labels)
    slopes = weights * (labels >= 0) * (labels < k)
    for actual, expected in zip(found, (counts, offsets, counts, slopes), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(("name", "k"), [("plain", 2), ("gpu", 2), ("gpu", 200), ("tpu", 2)])
@pytest.mark.slow
def test_rounding_does_not_pile_up_over_ten_million_rows(name, k):
    tenths = np.full(10**7, 0.1, np.float32)  # One running sum of these is 9% too large.
    arguments = tenths[:, None], tenths, np.zeros((k, 1), np.float32), np.zeros(10**7, np.int32)
    with using(name):
        counts, offsets = run(cluster_sums, *arguments)
    assert_allclose([counts[0], offsets[0, 0]], [1e6, 1e5], rtol=1e-5)


@pytest.mark.parametrize("n", [19, 5000])
def test_trials_are_the_rows_that_pick_draws(n):
    masses = np.float32(np.random.default_rng(0).integers(0, 3, n) * (np.arange(n) % (n - 1) > 0))
    uniforms = np.array(uniforms_for(KEY, n, 50))
    uniforms[:2] = [[0], [1 - 2**-23]]
    with using("plain"):
        rows = run(pick_trials, uniforms, masses)
    assert_array_equal(rows, run(pick, uniforms, masses))
    assert masses[rows].all()


@both_forms
def test_the_winning_trials_distances_survive_cancellation():
    x = blobs(300, 9, 5)[0] + np.float32(3000 * (-1) ** np.arange(300))[:, None]

    def rough_and_refined(x):
        origin, rows = x.mean(0), jax.numpy.arange(300)
        rough, refine = trial_distances(x, 1.0 + 0 * rows, origin, distances_to(x, origin), rows)
        return rough(rows[:2]), refine(rows[1], rough(rows[:2])[1])

    (rough, refined), expected = run(rough_and_refined, x), cdist(x[:2], x, "sqeuclidean")
    assert_allclose(rough, expected, atol=1e-6 * expected.max())
    assert_allclose(refined, expected[1], rtol=1e-6)


def test_marked_rows_are_each_visited_once():
    def visits(mask):
        return fold_marked(lambda seen, rows: seen.at[rows].add(1), 0 * mask, find_marked(mask), 64)

    # So many rows that XLA would use several threads.
    masks = np.random.default_rng(0).random((4, 70_003)) < np.c_[[0, 0.02, 0.5, 1]]
    assert_array_equal(run(lambda masks: jax.lax.map(visits, masks), masks), masks)
