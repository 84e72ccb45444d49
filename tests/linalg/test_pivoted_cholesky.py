"""Randomly pivoted Cholesky."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.linalg import pivoted_cholesky
from kernax.linalg._jitter import jittered_cholesky

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(300, 6))


def nystrom(matrix, pivots):
    return matrix[:, pivots] @ np.linalg.solve(matrix[np.ix_(pivots, pivots)], matrix[pivots])


def test_it_is_the_nystrom_approximation_at_its_pivots():
    matrix = rbf_kernel(X, gamma=0.2)
    result = pivoted_cholesky(KEY, matrix, 150)
    expected = nystrom(matrix, np.asarray(result.pivots))
    assert_allclose(result.factor @ result.factor.T, expected, atol=1e-5)
    assert_allclose(result.info.residual, 1 - np.trace(expected) / 300, rtol=1e-4)
    by_columns = pivoted_cholesky(
        KEY, lambda i: jnp.asarray(matrix)[:, i], 150, diagonal=np.ones(300)
    )
    assert_allclose(by_columns.factor, result.factor, atol=1e-5)


def test_it_stops_at_the_rank_or_the_tolerance():
    result = pivoted_cholesky(KEY, X @ X.T, 150)
    assert 6 <= np.sum(result.pivots >= 0) <= 10  # Rounding may leave a little to pivot on.
    assert_allclose(result.factor @ result.factor.T, X @ X.T, atol=1e-3)
    early = pivoted_cholesky(KEY, rbf_kernel(X, gamma=0.2), 150, tol=0.5)
    assert early.info.residual <= 0.5
    assert early.pivots[-1] == -1


def test_blocks_draw_as_one_pivot_at_a_time_would():
    matrix = rbf_kernel([[0], [0.5], [2], [2.2]]) * np.outer(*[[1, 2, 1, 0.7]] * 2)
    pairs = list(itertools.permutations(range(4), 2))
    left = np.diag(matrix)[None] - matrix**2 / np.diag(matrix)[:, None]
    chances = [matrix[i, i] / np.trace(matrix) * left[i, j] / left[i].sum() for i, j in pairs]
    draws = jax.vmap(lambda key: pivoted_cholesky(key, matrix, 2).pivots)(
        jax.random.split(KEY, 8000)
    )
    counts = [np.all(np.asarray(draws) == pair, axis=1).sum() for pair in pairs]
    assert stats.chisquare(counts, 8000 * np.array(chances)).pvalue > 1e-3


def test_the_gradient_holds_the_pivots_fixed(x64):
    x, probe = X[:12, :2], np.random.default_rng(1).normal(size=(12, 5))

    def factorize(lengthscale):
        return pivoted_cholesky(KEY, kx.gram(kx.kernels.Gaussian(lengthscale), x), 5)

    def by_hand(lengthscale):
        matrix, pivots = (
            rbf_kernel(x, gamma=0.5 / lengthscale**2),
            np.asarray(factorize(1.0).pivots),
        )
        lower = np.linalg.cholesky(matrix[np.ix_(pivots, pivots)])
        return np.sum(np.linalg.solve(lower, matrix[pivots]).T * probe)

    gradient = jax.grad(lambda v: jnp.sum(factorize(v).factor * probe))(1.0)
    assert_allclose(gradient, (by_hand(1 + 1e-6) - by_hand(1 - 1e-6)) / 2e-6, rtol=1e-6)


def test_the_preconditioner_has_a_derivative_in_its_ridge():
    result = pivoted_cholesky(KEY, np.diag([1.0, 3]), 2)
    slopes = jax.jacfwd(lambda ridge: result.preconditioner(ridge)(jnp.ones(2)))(1.0)
    assert_allclose(slopes, [-1 / 4, -1 / 16], rtol=1e-5)


def test_bad_matrices():
    with pytest.raises(ValueError, match="at least 0"):
        pivoted_cholesky(KEY, -np.eye(2), 2)
    with pytest.raises(TypeError, match="diagonal must be given"):
        pivoted_cholesky(KEY, lambda i: i, 2)
    with pytest.raises(ValueError, match="Lower rank"):
        pivoted_cholesky(KEY, lambda i: i, 10**6, diagonal=np.ones(10**6))
    with pytest.raises(kx.NumericalError, match="not positive semidefinite"):
        pivoted_cholesky(KEY, [[1, 2], [2, 1]], 2)
    matrices = np.float32([np.eye(2), np.full((2, 2), np.nan), np.zeros((2, 2))])
    batch = jax.vmap(lambda matrix: pivoted_cholesky(KEY, matrix, 2))(matrices)
    assert batch.info.converged.tolist() == [True, False, True]
    assert_allclose(batch.factor @ batch.factor.mT, matrices)


def test_jitter_factorises_a_singular_matrix_but_no_indefinite_one():
    factor = jax.jit(jittered_cholesky)
    v = np.float32([1e-3, 1, 0, 1e3])
    lower = np.asarray(factor(np.outer(v, v)))
    assert_allclose(lower @ lower.T, np.outer(v, v) + np.diag(v == 0), rtol=1e-5)
    assert np.isnan(factor(np.float32(1 - 0.1 * np.eye(4)))[-1, -1])
