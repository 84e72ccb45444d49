import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.kernels import Gaussian, Laplacian, Linear, Normalized
from kernax.stats import hsic, hsic_test
from tests.kernels.test_methods import LABELS, two_groups
from tests.stats import dense

KEY, G = jax.random.key(0), Gaussian()
_rng = np.random.default_rng(0)
X = _rng.normal(size=(530, 2)).astype(np.float32)  # Several tiles.
Y = (X[:, 0] ** 2 + _rng.normal(size=530)).astype(np.float32)
COUNTS = _rng.integers(0, 3, 530)
K, L = dense.gaussian(X), dense.gaussian(Y)


@pytest.mark.parametrize(("unbiased", "n"), [(False, 530), (True, 20)])
def test_hsic_equals_the_dense_formula_on_repeated_rows(unbiased, n):
    y = np.where(COUNTS > 0, Y, np.nan)
    actual = hsic(G, G, X[:n], y[:n], unbiased=unbiased, weights=COUNTS[:n])
    assert_allclose(actual, dense.hsic(K[:n, :n], L[:n, :n], COUNTS[:n], unbiased), rtol=2e-5)


def test_gradients(x64):
    def value(lengthscale, y, weights):
        return hsic(Gaussian(lengthscale), G, X[:20], y, unbiased=True, weights=weights)

    dense.assert_gradients(value, np.float64(1.5), np.float64(Y[:20]).round(), COUNTS[:20] + 0.5)


def test_a_kept_matrix_and_a_recomputed_kernel_give_one_test():
    computed, kept = (
        hsic_test(KEY, G, kernel, X, Y, n_permutations=9, weights=COUNTS) for kernel in (G, 1 * G)
    )
    assert_allclose(computed.statistic, dense.hsic(K, L, COUNTS), rtol=2e-5)
    assert_allclose(kept.null_distribution, computed.null_distribution, rtol=2e-5)
    assert kept.p_value == computed.p_value == np.float32(0.1)


def test_the_null_distribution_is_that_of_all_shuffles_of_y():
    x, y, counts = np.array([0, 5, 0.7, 2.0]), np.array([0.1, np.nan, 1.0, 2.5]), [1, 0, 1, 1]
    possible = [
        dense.hsic(dense.gaussian(x[[0, 2, 3]]), dense.gaussian(y[list(order)]))
        for order in itertools.permutations([0, 2, 3])
    ]
    dense.assert_uniform_over(
        hsic_test(KEY, G, G, x, y, weights=counts).null_distribution, possible
    )


def test_counts_give_the_test_of_the_repeated_rows():
    x, y, counts = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), [90, 10, 10, 90]
    test = hsic_test(KEY, G, G, x, y, weights=counts)
    assert test.p_value == np.float32(0.001)
    assert_allclose(test.statistic, dense.hsic(dense.gaussian(x), dense.gaussian(y), counts), 1e-5)
    traced = jax.jit(lambda w: hsic_test(KEY, G, G, x, y, weights=w))(np.float32(counts))
    with pytest.raises(ValueError, match="INVALID_INPUT"):
        kx.check(traced)
    assert np.isnan(traced.p_value)


def test_ties_count_against_the_statistic():
    x, constant = np.arange(4.0), np.full(4, 5.0)
    for test in hsic_test(KEY, G, G, x, constant), hsic_test(KEY, G, G, constant, x):
        assert abs(test.statistic) < 1e-12
        assert test.p_value == 1
    assert 0.06 < hsic_test(KEY, G, G, x, x).p_value < 0.11  # The reversal ties: 2 orders of 24.


def test_a_batch_of_null_trials_keeps_its_level_and_an_invalid_one_stays_apart():
    z = np.random.default_rng(1).normal(size=(1001, 2, 16))
    z[-1, 1, 0] = np.nan
    tests = jax.vmap(lambda key, z: hsic_test(key, G, G, z[0], z[1], n_permutations=59))(
        jax.random.split(KEY, 1001), z
    )
    p_values = np.asarray(tests.p_value)
    assert 0.03 <= np.mean(p_values[:-1] <= 0.05) <= 0.07
    assert np.isnan(p_values).nonzero()[0].tolist() == [1000]


def test_strings():
    kernel, texts, _, matrix = two_groups("strings")
    test = hsic_test(KEY, G, kernel, LABELS[:10], texts)
    assert_allclose(test.statistic, dense.hsic(dense.gaussian(LABELS[:10]), matrix[:10, :10]), 1e-5)
    assert test.p_value < 0.02


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="paired row by row"):
        hsic(G, G, X, Y[1:])
    with pytest.raises(ValueError, match="more than 3"):
        hsic(G, G, X[:3], Y[:3], unbiased=True)
    with pytest.raises(ValueError, match=r"kernel_y\.lengthscale"):
        hsic_test(KEY, G, Gaussian(0.0), X, Y)
    with pytest.raises(ValueError, match="n_permutations must be at least 1"):
        hsic_test(KEY, G, G, X, Y, n_permutations=0)


def test_tiles_give_what_whole_matrices_do(monkeypatch):
    monkeypatch.setattr("kernax.stats._pairs._WHOLE", 0)
    actual = hsic(G, G, X[1:], Y[1:], weights=COUNTS[1:])  # No other test traces this size.
    assert_allclose(actual, dense.hsic(K[1:, 1:], L[1:, 1:], COUNTS[1:]), rtol=2e-5)


def test_the_gradient_of_a_kernel_with_no_slope_at_0():
    x = np.random.default_rng(0).normal(size=(60, 20)).astype(np.float32)
    distances, centering = cdist(x, x), np.eye(60) - 1 / 60
    terms = np.exp(-distances / 4) * (centering @ L[:60, :60] @ centering) / 60**2
    pulls = 2 * terms / 4 / (distances + np.eye(60))
    expected = pulls @ x - pulls.sum(axis=1)[:, None] * x
    actual = jax.jit(jax.grad(lambda x: hsic(Laplacian(4.0), G, x, Y[:60])))(x)
    assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("unbiased", [False, True])
def test_explicit_features_give_the_dense_formula(unbiased):
    x, y = X[:260] + np.float32(1e4), np.c_[Y, X[:, 0]][:260]
    a, b = np.float64(x) - 1e4, y / np.linalg.norm(np.float64(y), axis=1, keepdims=True)
    actual = hsic(Linear(), Normalized(Linear()), x, y, unbiased=unbiased, weights=COUNTS[:260])
    assert_allclose(actual, dense.hsic(a @ a.T, b @ b.T, COUNTS[:260], unbiased), rtol=2e-5)


def test_a_shared_outlier_does_not_cancel_the_unbiased_estimate():
    x, y = X[:260, 0].copy(), X[:260].sum(axis=1)
    x[0] = y[0] = 3000
    expected = dense.hsic(
        *(np.outer(*[np.float64(z)] * 2) for z in (x, y)), np.ones(260, int), True
    )
    assert_allclose(hsic(Linear(), Linear(), x, y, unbiased=True), expected, rtol=1e-3)


def test_linear_kernels_in_blocks_of_rows_and_their_gradient():
    x, y = np.random.default_rng(0).normal(size=(2, 2101, 3)).astype(np.float32)
    a, b = (np.float64(z) - z.mean(axis=0, dtype=float) for z in (x, x + y))
    covariance = a.T @ b / 2101

    def value(x):
        return hsic(2 * Linear(), Linear(), x, b)

    assert_allclose(jax.jit(value)(x), 2 * np.sum(covariance**2), rtol=1e-6)
    slopes = 4 * b @ covariance.T / 2101
    assert_allclose(jax.jit(jax.grad(value))(x), slopes, atol=1e-5 * abs(slopes).max())


def test_linear_cka_is_kornbliths():
    rng, linear = np.random.default_rng(0), kx.kernels.Linear()
    x = rng.normal(size=(300, 5))
    y = x[:, :3] + rng.normal(size=(300, 3))
    a, b = x - x.mean(axis=0), y - y.mean(axis=0)
    expected = np.sum((a.T @ b) ** 2) / np.linalg.norm(a.T @ a) / np.linalg.norm(b.T @ b)
    np.testing.assert_allclose(kx.stats.cka(linear, linear, 1e3 * x, y + 1e6), expected, 1e-4)


def test_cka_is_one_for_a_rotation_and_refuses_a_constant():
    x, kernel = np.random.default_rng(0).normal(size=(30, 2)), kx.kernels.Gaussian()
    turned = x @ np.array([[0.6, 0.8], [-0.8, 0.6]])
    assert 1 - 1e-5 < kx.stats.cka(kernel, kernel, x, turned, unbiased=True) <= 1
    with pytest.raises(ValueError, match="undefined"):
        kx.stats.cka(kernel, kernel, x, 0 * x, unbiased=True)
