"""Ridge paths and their leave-one-out errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.kernels import Gaussian
from kernax.regression import ridge_path

N, RIDGES = 14, np.array([0.01, 0.3, 10])
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 2))[[0, 0, 0, *range(3, N)]]  # Duplicates repeat an eigenvalue.
Y = np.sin(X) + 0.3 * _rng.normal(size=(N, 2)) + 3
WEIGHTS = np.resize([1.0, 2, 3, 0], N)


def fitted(lengthscale, weights, ridge, intercept):
    gram = rbf_kernel(X, gamma=0.5 / lengthscale**2)
    top = np.c_[weights[:, None] * gram + ridge * np.eye(N), weights]
    last = [[intercept] * N + [not intercept]]
    found = np.linalg.solve(np.r_[top, last], np.r_[weights[:, None] * Y, [[0, 0]]])
    return gram @ found[:N] + found[N]


def by_refitting(lengthscale, weights, ridges, intercept):
    def miss(i, ridge):
        return Y[i] - fitted(lengthscale, weights * (np.arange(N) != i), ridge, intercept)[i]

    squares = np.array([[miss(i, ridge) for i in range(N)] for ridge in ridges]) ** 2
    return squares.mean(-1) @ weights / weights.sum()


@pytest.mark.parametrize("intercept", [False, True])
def test_it_equals_refitting_without_each_row(intercept, x64):
    path = ridge_path(Gaussian(), X, Y, RIDGES, intercept=intercept, weights=WEIGHTS)
    expected = by_refitting(1, WEIGHTS, RIDGES, intercept)
    assert_allclose(path.loo_errors, expected, rtol=1e-9)
    assert_allclose(path.predict(X), fitted(1, WEIGHTS, RIDGES[expected.argmin()], intercept))
    last = path.model(-1)
    assert_allclose(last.function(X) + last.intercept[None], fitted(1, WEIGHTS, 10, intercept))


def test_float32_gradients_at_repeated_eigenvalues_and_weight_zero():
    def loss(lengthscale, weights, ridges):
        path = ridge_path(Gaussian(lengthscale), X, Y, ridges, intercept=True, weights=weights)
        return path.loo_errors.sum()

    arguments = 1.0, WEIGHTS, RIDGES
    for i, found in enumerate(jax.jit(jax.grad(loss, range(3)))(*arguments)):
        step = 1e-7 * np.random.default_rng(i).normal(size=found.shape)
        up, down = ([*arguments[:i], arguments[i] + s, *arguments[i + 1 :]] for s in (step, -step))
        expected = np.sum(by_refitting(*up, True) - by_refitting(*down, True)) / 2
        assert_allclose(np.sum(found * step), expected, rtol=0.01)


def test_a_ridge_below_rounding_is_flagged_and_never_chosen():
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        path = ridge_path(Gaussian(), X, Y, [1e-8, 0.3, 10], weights=WEIGHTS)
    assert path.trusted.tolist() == [False, True, True]
    assert_allclose(path.loo_errors[1:], by_refitting(1, WEIGHTS, [0.3, 10], False), rtol=1e-4)
    assert path.replace(loo_errors=np.arange(3)).best_index == 1
    assert path.model().info.converged
    assert np.isnan(path.loo_errors[0])
    with pytest.raises(kx.NumericalError, match="That ridge is too small"):
        path.model(0)
    with pytest.raises(ValueError, match="a place among 3 ridges"):
        path.model(3)


@pytest.mark.parametrize(("ridge", "error"), [(1e-9, kx.NumericalError), (-1, ValueError)])
def test_a_path_that_failed_has_no_best_ridge(ridge, error):
    @jax.jit
    def fit(ridges):
        path = ridge_path(Gaussian(), X, Y, ridges, weights=WEIGHTS)
        return path, path.best_index, path.predict(X)

    path, index, predictions = fit(np.float32(ridge * RIDGES / 10))
    assert index == -1
    assert np.isnan([path.ridges[index], path.loo_errors[index], *predictions[0]]).all()
    with pytest.raises(error, match=r"ILL_CONDITIONED|INVALID_INPUT"):
        _ = path.best_index


def test_tiny_errors_are_right_or_nan():
    x, ridges = np.linspace(0, 3, N), np.logspace(-9, -1, 9)
    with pytest.warns(kx.ConvergenceWarning, match="Raise the least of ridges"):
        path = ridge_path(Gaussian(), x, np.sin(x), ridges)
    inverses = np.linalg.inv(rbf_kernel(x[:, None], gamma=0.5) + ridges[:, None, None] * np.eye(N))
    expected = np.mean((inverses @ np.sin(x) / np.einsum("rii->ri", inverses)) ** 2, axis=1)
    known = np.isfinite(path.loo_errors)
    assert known[-3:].all()
    assert_allclose(path.loo_errors[known], expected[known], rtol=0.01)


def test_bad_input():
    with pytest.raises(ValueError, match="Pass fewer ridges"):
        ridge_path(Gaussian(), X, np.ones((N, 10**5)), np.ones(10**6))
    with pytest.raises(ValueError, match=r"ridges must have shape \(r,\)"):
        ridge_path(Gaussian(), X, Y, 1.0)
    with pytest.raises(ValueError, match=r"ridges\[1\] is 0"):
        ridge_path(Gaussian(), X, Y, [1, 0])
    with pytest.raises(ValueError, match="two rows must have positive weight"):
        ridge_path(Gaussian(), X[:1], Y[:1], [1], intercept=True)


@pytest.mark.parametrize("intercept", [False, True])
def test_each_residual_is_that_of_the_fit_without_its_row(intercept):
    rng, kernel = np.random.default_rng(0), kx.kernels.Gaussian()
    x, y, weights = rng.normal(size=(9, 2)), rng.normal(size=(9, 2)), np.arange(9) % 3

    def by_path(ridge):
        ridges = jnp.stack([1.0, ridge])
        path = kx.regression.ridge_path(kernel, x, y, ridges, intercept=intercept, weights=weights)
        return path.loo_residuals[1]

    def by_refits(ridge):
        def miss(i):
            rest = weights * (np.arange(9) != i)
            options = {"ridge": ridge, "intercept": intercept, "weights": rest}
            return (y - kx.regression.kernel_ridge(kernel, x, y, **options).predict(x))[i]

        return jax.vmap(miss)(jnp.arange(9)) * (weights > 0)[:, None]

    found, expected = (jax.jvp(f, (0.3,), (1.0,)) for f in (by_path, by_refits))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(by_path(0.3), expected[0], atol=1e-4)
