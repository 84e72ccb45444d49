import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import kernax as kx
from kernax.kernels import Gaussian, Laplacian, Linear
from kernax.stats import linear_time_mmd, mmd, mmd_fuse_test, mmd_test, mmd_witness
from tests.kernels.test_methods import two_groups
from tests.stats import dense

KEY = jax.random.key(0)
_rng = np.random.default_rng(0)
# Enough rows for several tiles, and enough features for distances by a product.
Z = _rng.normal(size=(601, 5)).astype(np.float32)
Z[350:] += 0.2
IN_X, COUNTS = np.arange(601) < 350, _rng.integers(0, 3, 601)
X, Y = np.where(COUNTS[:350, None] > 0, Z[:350], np.nan), Z[350:]
WEIGHTS = {"weights_x": COUNTS[:350], "weights_y": COUNTS[350:]}


@pytest.mark.parametrize(
    ("lengthscale", "rtol"),
    [(2.0, 1e-5), (200.0, 1e-3), (0.04, 1e-3)],
    ids=["usual", "nearly constant", "nearly the identity"],
)
def test_mmd_equals_the_dense_formula_on_repeated_rows(lengthscale, rtol):
    counts = COUNTS if lengthscale > 1 else np.minimum(COUNTS, 1)
    expected = dense.mmd(dense.gaussian(Z, lengthscale), IN_X, counts)
    actual = mmd(Gaussian(lengthscale), X, Y, weights_x=counts[:350], weights_y=counts[350:])
    assert_allclose(actual, expected, rtol=rtol)


def test_the_biased_mmd_is_the_difference_of_the_witness_means():
    x, y, weights = Z[:6, 0], Z[6:10, 0], np.array([1, 2, 0, 3, 1, 1])
    expected = dense.mmd(
        dense.gaussian(Z[:10, 0]), np.arange(10) < 6, [*weights, 1, 1, 1, 1], False
    )
    assert_allclose(mmd(Gaussian(), x, y, unbiased=False, weights_x=weights), expected, rtol=1e-5)
    values = np.asarray(mmd_witness(Gaussian(), x, y, weights_x=weights)(Z[:10, 0]))
    assert_allclose(np.average(values[:6], weights=weights) - values[6:].mean(), expected, 1e-5)


@pytest.mark.optimized
def test_the_number_of_pairs_may_pass_int32():
    assert_allclose(mmd(Gaussian(), np.zeros(50_000), np.ones(2)), 0.786939, atol=2e-6)


def test_the_unbiased_mmd_is_not_clipped():
    assert_allclose(mmd(Gaussian(), [0.0, 1.0], [0.0, 1.0]), -0.393469, atol=1e-6)


def test_a_linear_kernel_survives_an_offset():
    assert_allclose(mmd(Linear(), [100_000, 100_002], [100_004, 100_006]), 14, rtol=1e-6)


def test_a_linear_witness_survives_an_offset():
    x, y = 1_000_000 + np.arange(7), 1_000_000 + np.array([0, 1, 4])
    witness = mmd_witness(2 * Linear(), x, y)
    assert_allclose(witness([1.0, 1e6]), np.array([1, 1e6]) * 2 * (3 - 5 / 3), rtol=1e-6)


def test_gradients_across_tiles_with_duplicates(x64):
    x, y = np.float64(Z[:350, :2]), np.float64(Z[349:, :2])

    def value(lengthscale, x, weights):
        return mmd(Gaussian(lengthscale), x, y, weights_x=weights)

    dense.assert_gradients(value, np.float64(1.5), x, COUNTS[:350] + 0.5)


@pytest.mark.cpu
def test_the_gradient_holds_no_gram_matrix():
    x = jax.ShapeDtypeStruct((20_000, 2), np.float32)
    program = jax.jit(jax.grad(lambda x, y: mmd(Gaussian(), x, y))).lower(x, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 30e6


def test_the_linear_time_estimate_averages_to_the_mmd_on_sorted_data():
    z, counts = np.sort(Z[:19, 0]), np.array([2, 0, 2, 2, 0, 2, 2] + [1] * 12)
    estimates = jax.vmap(
        lambda key: linear_time_mmd(key, Gaussian(), z[:7], z[7:], weights_x=counts[:7])
    )(jax.random.split(KEY, 2000))
    estimates, expected = (
        np.array(estimates),
        dense.mmd(dense.gaussian(z), np.arange(19) < 7, counts),
    )
    assert 0 < 4 * estimates.std() / 2000**0.5 < 0.02 * expected
    assert abs(estimates.mean() - expected) < 4 * estimates.std() / 2000**0.5


def test_the_statistic_across_tiles_and_blocks_of_permutations(monkeypatch):
    monkeypatch.setattr("kernax.stats._permutations._ENTRIES", 1)
    test = mmd_test(KEY, Gaussian(2.0), X, Y, n_permutations=300, **WEIGHTS)
    assert_allclose(test.statistic, dense.mmd(dense.gaussian(Z, 2.0), IN_X, COUNTS), rtol=1e-5)
    null = np.asarray(test.null_distribution)
    assert len(np.unique(null)) == 300
    assert_allclose(test.p_value, (1 + np.sum(null >= test.statistic)) / 301)


@pytest.mark.parametrize("partitionable", [True, False])
def test_the_null_distribution_is_that_of_all_relabelings(partitionable):
    z, counts = np.array([0.0, 0.3, 9.0, 1.0, 1.8, 2.9]), np.array([1, 1, 0, 1, 1, 1])
    with jax.threefry_partitionable(partitionable):
        test = mmd_test(KEY, Gaussian(), z[:3], z[3:], weights_x=counts[:3])
        without = mmd_test(KEY, Gaussian(), z[:2], z[3:])
    possible = [
        dense.mmd(dense.gaussian(z), np.isin(range(6), chosen), counts)
        for chosen in itertools.combinations([0, 1, 3, 4, 5], 2)
    ]
    dense.assert_uniform_over(test.null_distribution, possible)
    assert_allclose(test.null_distribution, without.null_distribution, atol=1e-6)


def test_counts_give_the_test_of_the_repeated_rows():
    z, few, many = np.array([0.0, 1.0]), np.array([9, 3]), np.array([3, 9])
    test = mmd_test(KEY, Gaussian(), z, z, weights_x=few, weights_y=many)
    # Fisher's exact test of this table gives 0.039.
    assert abs(test.p_value - 0.039) < 0.015
    assert test.p_value == mmd_test(KEY, Gaussian(), z.repeat(few), z.repeat(many)).p_value
    with pytest.raises(ValueError, match="weights_x must be whole counts"):
        mmd_test(KEY, Gaussian(), z, z, weights_x=[1.5, 2])
    with pytest.raises(ValueError, match="random sample"):
        mmd_test(KEY, Gaussian(), z, z, weights_x=[1e7, 2])


def test_traced_counts_are_repeated_rows_or_a_failure_that_check_sees():
    x, y = Z[:4, 0], Z[4:9, 0]
    counts = np.float32([[2, 0, 0, 2], [1, 1, 0, 1], [5, 1, 1, 1], [1.5, 1, 0, 1]])
    tests = jax.vmap(lambda w: mmd_test(KEY, Gaussian(), x, y, weights_x=w))(counts)
    for w, null in zip(counts[:2], tests.null_distribution, strict=False):
        assert_allclose(
            null, mmd_test(KEY, Gaussian(), x, y, weights_x=w).null_distribution, atol=1e-6
        )
    assert np.isnan(tests.p_value).tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="2 of 4 members, at 2, 3"):
        kx.check(tests)


@pytest.mark.slow
def test_a_test_has_no_derivative_in_its_counts():
    def statistic(w):
        return mmd_test(KEY, Gaussian(), Z[:4, 0], Z[4:9, 0], weights_x=w).statistic

    assert np.isnan(jax.grad(statistic)(np.float32([1, 1, 0, 1]))).all()


def test_ties_count_against_the_statistic():
    def p_value(x, y, lengthscale=1.0):
        return mmd_test(KEY, Gaussian(lengthscale), np.float32(x), np.float32(y)).p_value

    assert 0.07 < p_value([0, 1, 2], [10, 11, 12]) < 0.13
    assert p_value([7, 7, 7], [7, 7, 7]) == 1
    for lengthscale in np.geomspace(0.3, 30, 10):  # The most even split, reached in many orders.
        assert p_value([0, 1, 3], [3, 0, 1], lengthscale) == 1


def test_a_batch_of_null_trials_keeps_its_level_and_an_invalid_one_stays_apart():
    z = np.random.default_rng(1).normal(size=(1001, 30))
    z[-1, 0] = np.nan
    tests = jax.vmap(lambda key, z: mmd_test(key, Gaussian(), z[:10], z[10:], n_permutations=59))(
        jax.random.split(KEY, 1001), z
    )
    p_values = np.asarray(tests.p_value)
    assert 0.03 <= np.mean(p_values[:-1] <= 0.05) <= 0.07
    assert np.isnan(p_values).nonzero()[0].tolist() == [1000]


@pytest.mark.parametrize("counts", [[1, 1, 1, 1, 1], [2, 0, 1, 2, 0]])
def test_the_fused_statistic_is_a_soft_maximum_of_normalised_mmds(counts):
    x, y, lengthscales = np.float64(Z[:5, 0]), np.float64(Z[5:12, 0]), (0.3, 2.0, 1e-6)
    kernels = [*map(Gaussian, lengthscales), Linear()]
    test = mmd_fuse_test(KEY, x, y, kernels=kernels, n_permutations=9, weights_x=counts)
    z = np.concatenate([x.repeat(counts), y])
    matrices = [dense.gaussian(z, scale) for scale in lengthscales]
    matrices.append(np.outer(z - z.mean(), z - z.mean()))
    norms = np.sqrt([np.sum(k[~np.eye(12, dtype=bool)] ** 2) / 20 for k in matrices])
    scores = [dense.mmd(k, np.arange(12) < 5) for k in matrices] / np.maximum(norms, 1e-30)
    assert_allclose(test.statistic, logsumexp(20**0.5 * scores, b=1 / 4) / 20**0.5, rtol=1e-4)


def test_the_default_fusion_keeps_its_level_and_finds_a_fine_difference():
    rng = np.random.default_rng(2)
    z = 1000 * rng.uniform(0, 4, size=(221, 60))
    z[200:220, :30] = 1000 * (rng.integers(0, 4, size=(20, 30)) + 0.5)  # The same range, in spikes.
    z[220] = 3
    tests = jax.vmap(lambda key, z: mmd_fuse_test(key, z[:30], z[30:], n_permutations=39))(
        jax.random.split(KEY, 221), z
    )
    p_values = np.asarray(tests.p_value)
    assert 0.02 <= np.mean(p_values[:200] <= 0.05) <= 0.09
    assert np.mean(p_values[200:220] <= 0.05) > 0.8
    assert p_values[220] == 1


def test_graphs_encoded_apart():
    kernel, x, y, matrix = two_groups("graphs")
    expected = dense.mmd(matrix, np.arange(12) < 10)
    assert_allclose(mmd_test(KEY, kernel, x, y, n_permutations=9).statistic, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": [1.0]}, "more than 1"),
        ({"weights_y": np.full(10, 0.1)}, "do not normalise"),
        ({"weights_x": [1, -1]}, r"weights_x\[1\] is -1"),
        ({"x": [0.0, np.nan]}, "x must be finite"),
        ({"x": np.zeros((2, 2))}, "Each point in y"),
        ({"kernel": Gaussian(-1.0)}, "lengthscale"),
    ],
)
def test_bad_input_is_refused(change, cause):
    arguments = {"kernel": Gaussian(), "x": [0.0, 1.0], "y": np.arange(10.0)} | change
    with pytest.raises(ValueError, match=cause):
        mmd(**arguments)
    with pytest.raises(ValueError, match=cause):
        mmd_test(KEY, **arguments)


def test_a_kernel_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="not finite"):
        mmd(kx.kernels.Exp(Linear()), [0.0, 1.0], [0.0, 100.0])


def test_the_weight_of_a_row_of_nan_has_no_derivative():
    x = np.array([np.nan, 0, 1, 3])
    slopes = jax.jit(jax.grad(lambda w: mmd(Gaussian(), x, x[1:], weights_x=w)))(
        np.r_[0.0, 0, 1, 1]
    )
    np.testing.assert_array_equal(slopes != 0, np.isfinite(x))


@pytest.mark.slow
def test_the_gradient_of_the_fused_statistic_follows_its_lengthscales():
    def statistic(scale):
        return mmd_fuse_test(KEY, scale * Z[:10], scale * (Z[-10:] + 1), n_permutations=1).statistic

    assert abs(jax.jit(jax.grad(statistic))(1.0)) < 1e-5  # The units of the data change nothing.


def test_a_wide_kernel_keeps_its_digits():
    x, y = 1e-4 * Z[:50], 1e-4 * (Z[50:100] + 1)
    matrix = np.expm1(-cdist(*[np.vstack([x, y])] * 2, "sqeuclidean") / 2)
    in_x = np.arange(100) < 50
    test = jax.jit(lambda x, y: mmd_test(KEY, Gaussian(), x, y))(x, y)
    assert kx.check(test).p_value == np.float32(0.001)
    assert_allclose(test.statistic, dense.mmd(matrix, in_x), rtol=1e-5)
    assert_allclose(mmd(2 * Gaussian() + 5, x, y), 2 * dense.mmd(matrix, in_x), rtol=1e-5)
    expected = matrix[:50] @ np.where(in_x, 1, -1) / 50
    assert_allclose(mmd_witness(Gaussian(), x, y)(x), expected, atol=1e-5 * abs(expected).max())
    assert np.isnan(jax.jit(lambda x: mmd_witness(Gaussian(), x, y))(x).coefficients).all()


def test_a_kernel_that_cannot_resolve_the_points_is_refused():
    kernel, x, y = kx.kernels.Polynomial(2), Z[:9] + 1e4, Z[9:18] + 1e4
    for function in mmd, mmd_witness, functools.partial(mmd_test, KEY):
        with pytest.raises(kx.NumericalError, match="narrower kernel"):
            function(kernel, x, y)
    with pytest.warns(kx.ConvergenceWarning, match="may be off by"):
        mmd(kernel, Z[:9] + 300, Z[9:18] + 300)
    value, test = jax.jit(lambda x: (mmd(kernel, x, y), mmd_test(KEY, kernel, x, y)))(x)
    assert np.isnan([value, test.p_value]).all()
    with pytest.raises(kx.NumericalError):
        kx.check(test)


def test_a_kernel_whose_values_all_underflow_is_refused():
    with pytest.raises(kx.NumericalError, match="wider"):
        mmd_test(KEY, Gaussian(1e-3), np.float32([0, 1, 2]), np.float32([10, 11, 12]))


def test_too_many_permutations_are_refused_at_once():
    with pytest.raises(ValueError, match="Lower n_permutations"):
        mmd_test(KEY, Gaussian(), [0, 1], [2, 3], n_permutations=10**12)


def test_too_few_rows_are_refused_within_jit():
    with pytest.raises(ValueError, match="but it has 1"):
        jax.jit(lambda x: mmd(Gaussian(), x, x))(Z[:1])


@pytest.mark.parametrize("offset", [0, 3e3], ids=["by the product", "by differences"])
def test_the_gradient_of_a_sum_of_radial_kernels(offset):
    z = np.random.default_rng(0).normal(size=(300, 20)) + offset * (np.arange(300) % 2)[:, None]
    z, in_x = z.astype(np.float32), np.arange(300) < 140
    distances = cdist(z, z)
    parts = np.exp(-(distances**2) / 18), 2 * np.exp(-distances / 5)
    pairs = np.where(in_x[:, None] == in_x, 1 / np.where(in_x, 140 * 139, 160 * 159), -1 / 22400)
    np.fill_diagonal(pairs, 0)
    pulls = 2 * pairs * (parts[0] / 9 + parts[1] / 5 / (distances + np.eye(300)))

    value, (by_kernel, by_x) = value_and_slopes(
        Gaussian(3.0) + 2 * Laplacian(5.0), z[:140], z[140:]
    )
    assert_allclose(value, np.sum(pairs * sum(parts)), atol=1e-7)
    assert_allclose(by_kernel.left.lengthscale, np.sum(pairs * parts[0] * distances**2) / 27, 1e-3)
    expected = pulls @ z - pulls.sum(axis=1)[:, None] * z
    assert_allclose(by_x, expected[:140], atol=1e-5 * abs(expected).max())


value_and_slopes = jax.jit(jax.value_and_grad(mmd, (0, 1)))


def test_the_second_derivative_counts_both_points_of_a_pair(x64):
    x, y = np.float64(Z[:140, :1]), np.float64(Z[350:500, :1])

    def by_hand(t):
        matrix = jax.numpy.exp(-((jax.numpy.r_[t * x, y] - jax.numpy.r_[t * x, y].T) ** 2) / 2)
        signs = np.where(np.arange(290) < 140, 1 / 140, -1 / 150)
        return signs @ matrix @ signs

    def ours(t):
        return mmd(Gaussian(), t * x, y, unbiased=False)

    assert_allclose(*(jax.jit(jax.hessian(f))(1.3) for f in (ours, by_hand)), rtol=1e-9)


@pytest.mark.parametrize("unbiased", [False, True])
def test_explicit_features_give_the_sum_over_pairs(unbiased):
    far = np.float32(1e4)
    z = np.float64(Z + far) - far
    actual = mmd(3 * Linear(), X + far, Y + far, unbiased=unbiased, **WEIGHTS)
    assert_allclose(actual, dense.mmd(3 * z @ z.T, IN_X, COUNTS, unbiased), rtol=1e-5)


def test_far_rows_of_weight_0_do_not_blur_the_gradient_of_a_wide_kernel():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 8))
    y, in_x, length = y + 0.5, np.arange(80) < 40, 1e4
    filled, weights = np.r_[x, np.full((20, 8), -9999)], np.arange(60) < 40
    slope = jax.grad(
        lambda s: mmd(Gaussian(s), np.float32(filled), np.float32(y), weights_x=weights)
    )
    squared = cdist(np.r_[x, y], np.r_[x, y], "sqeuclidean")
    expected = dense.mmd(squared / length**3 * np.exp(-squared / 2 / length**2), in_x)
    assert_allclose(slope(length), expected, rtol=1e-3)
