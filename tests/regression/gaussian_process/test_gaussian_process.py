"""Gaussian process regression."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peers
from sklearn.gaussian_process.kernels import RBF

import kernax as kx
from kernax.kernels import Gaussian, Matern, Precomputed
from kernax.regression import gaussian_process
from tests.accuracy.problems import outcome

KEY = jax.random.key(0)
_rng = np.random.default_rng(0)
X = _rng.normal(size=(30, 2)).astype(np.float32).astype(float)
X[1] = X[0]
Y = np.column_stack([np.sin(2 * X[:, 0]), X[:, 1]]) + 0.1 * _rng.normal(size=(30, 2))
NEW = 1.5 * _rng.normal(size=(5, 2))
COUNTS = _rng.integers(0, 4, 30)


def peer(scale, lengthscale, noise, y=Y):
    kernel = scale * RBF(lengthscale)
    model = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
    return model.fit(X.repeat(COUNTS, 0), y.repeat(COUNTS, 0))


def test_float64_equals_scikit_learn_on_repeated_rows(x64):
    model = gaussian_process(3 * Gaussian([0.7, 2]), X, Y, noise=0.01, weights=COUNTS)
    expected = peer(3, [0.7, 2], 0.01)
    mean, covariance = expected.predict(NEW, return_cov=True)
    close = {"rtol": 1e-8, "atol": 1e-12}
    np.testing.assert_allclose(model.predict(NEW), mean, **close)
    np.testing.assert_allclose(model.covariance(NEW), covariance[..., 0], **close)
    np.testing.assert_allclose(model.variance(NEW), np.einsum("iik->ik", covariance), **close)
    evidence = expected.log_marginal_likelihood_value_
    np.testing.assert_allclose(model.log_marginal_likelihood, evidence, **close)


def test_float32_is_accurate_or_flagged():
    rng, flags = np.random.default_rng(1), []
    for _ in range(60):
        scale, lengthscale, share = 10 ** rng.uniform([-3, -0.5, -7], [4, 1, 0])
        noise, y = scale * share, Y + rng.choice([0, 100])
        kernel = scale * Gaussian(lengthscale)
        kind, model = outcome(partial(gaussian_process, kernel, X, y, noise=noise, weights=COUNTS))
        flags.append(kind != "converged")
        assert share < 0.01 or not flags[-1]
        if kind == "refused":
            continue
        expected, allowed = peer(scale, lengthscale, noise, y), 2e-2 if flags[-1] else 1e-3
        mean, spread = expected.predict(NEW, return_std=True)
        size = max(np.abs(y).max(), np.abs(mean).max())
        np.testing.assert_allclose(model.predict(NEW), mean, rtol=0, atol=allowed * size)
        evidence = expected.log_marginal_likelihood_value_
        np.testing.assert_allclose(model.log_marginal_likelihood, evidence, rtol=allowed)
        if not flags[-1]:
            np.testing.assert_allclose(model.variance(NEW), spread**2, rtol=1e-3, atol=1e-3 * noise)
    assert 10 < sum(flags) < 50


def in_float64(kernel, x, y, noise, new):
    expected = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(x, y)
    mean, spread = expected.predict(new, return_std=True)
    return mean, spread**2, expected.log_marginal_likelihood_value_


@pytest.mark.parametrize("d", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("nu", [2.5, pytest.param(np.inf, marks=pytest.mark.slow)])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_bayesian_optimisation_is_an_ordinary_problem(nu, d, spread):
    """The points crowd about the maximum. Those to come have weight 0, so that all is one shape."""
    rng = np.random.default_rng(0)
    x, grid = (np.float32(rng.uniform(size=(n, d))).astype(float) for n in (40, 400))
    kernel = Gaussian(0.5) if nu == np.inf else Matern(0.5, nu=nu)
    errors = spread * rng.normal(size=40)
    for n in range(5, 41):
        y = np.sin(3 * x).mean(axis=1) + errors
        model = gaussian_process(kernel, x, y, noise=1e-4, weights=np.arange(40) < n)
        mean, variance, evidence = in_float64(peers.Matern(0.5, nu=nu), x[:n], y[:n], 1e-4, grid)
        assert model.info.converged
        np.testing.assert_allclose(model.predict(grid), mean, atol=1e-3)
        np.testing.assert_allclose(model.variance(grid), variance, rtol=1e-2)
        np.testing.assert_allclose(model.log_marginal_likelihood, evidence, atol=1e-3 * n)
        x[n:] = grid[np.argmax(mean + 2 * variance**0.5)]
    assert len(np.unique(x, axis=0)) < 35  # They do crowd.


def test_repeated_points_raise_no_alarm():
    x, new = np.r_[np.linspace(0, 1, 5), [0.5] * 8][:, None], np.linspace(0, 1, 9)[:, None]
    y = np.sin(3 * x[:, 0])
    model = gaussian_process(Matern(0.5, nu=2.5), x, y, noise=1e-4)
    mean, variance, _ = in_float64(peers.Matern(0.5, nu=2.5), x, y, 1e-4, new)
    np.testing.assert_allclose(model.predict(new), mean, atol=1e-5)
    np.testing.assert_allclose(model.variance(new), variance, rtol=1e-2)
    np.testing.assert_allclose(np.diag(model.covariance(new)), variance, rtol=1e-2)


def test_a_tiny_variance_beside_the_data_keeps_its_digits_and_its_derivative():
    x, new = np.array([[0.0], [1], [3]]), np.array([[0.0], [1], [2**-13], [2]])

    def variance(noise):
        return gaussian_process(Gaussian(), x, [0, 1, 0], noise=noise).variance(new)

    _, expected, _ = in_float64(RBF(), x, [0, 1, 0], 1e-8, new)
    np.testing.assert_allclose(variance(1e-8), expected, rtol=1e-2)
    values, slopes = jax.jit(lambda noise: jax.jvp(variance, (noise,), (1.0,)))(1e-8)
    np.testing.assert_allclose(values, expected, rtol=1e-2)
    np.testing.assert_allclose(slopes[:2], 1, rtol=1e-2)


def test_a_variance_that_is_lost_in_rounding_is_refused():
    model = gaussian_process(Precomputed([[1, 1], [1, 1]]), [0], [1], noise=1e-8)
    with pytest.raises(kx.NumericalError, match="variance is too far below"):
        model.variance([1])
    assert np.isnan(jax.jit(lambda model: model.variance([1]))(model))


def test_samples_have_a_singular_covariance_exactly():
    model = gaussian_process(Gaussian(), [0, 1], [0, 1], noise=0.01)
    grid = np.linspace(0, 1, 50)
    draws = np.asarray(model.sample(KEY, grid, 20_000), float)
    np.testing.assert_allclose(model.variance(grid)[0], 0.009845, rtol=1e-3)
    np.testing.assert_allclose(draws.mean(axis=0), model.predict(grid), atol=0.005)
    np.testing.assert_allclose(np.cov(draws.T), model.covariance(grid), atol=0.001)
    # The paths are smooth: a jitter of 1e-6 would make this 0.004.
    assert np.diff(draws, 3).std() < 0.0004


def test_the_variance_at_a_heavy_row():
    for weight in np.logspace(0, 6, 25):
        model = gaussian_process(Gaussian(), [0, 1], [0, 1], noise=0.01, weights=[weight, 0])
        np.testing.assert_allclose(model.variance([0]), 1 / (1 + weight / 0.01), rtol=3e-3)


def test_a_noise_below_rounding_is_refused():
    def fit(noise):
        return gaussian_process(Gaussian(), np.arange(8) / 8, np.arange(8) % 2, noise=noise)

    with pytest.raises(kx.NumericalError, match="Raise noise") as refusal:
        fit(1e-7)
    model = refusal.value.result
    assert model.info.refused
    assert np.isnan(
        [model.log_marginal_likelihood, *model.predict([0]), *model.variance([0])]
    ).all()


def textbook(lengthscale, noise, weights, new):
    """The likelihood and a variance, in a form that JAX can differentiate at weight 0."""

    def gram(a, b):
        return jnp.exp(-jnp.sum((a[:, None] - b[None]) ** 2, axis=2) / (2 * lengthscale**2))

    y, cross = Y[:, 0], gram(X, new)[:, 0]
    matrix = weights[:, None] * gram(X, X) / noise + np.eye(len(X))
    solved = jnp.linalg.solve(matrix, weights[:, None] * jnp.stack([y, cross], axis=1)) / noise
    volume = jnp.linalg.slogdet(matrix)[1] + weights.sum() * jnp.log(2 * np.pi * noise)
    return -(y @ solved[:, 0] + volume) / 2 + 100 * (1 - cross @ solved[:, 1])


def ours(lengthscale, noise, weights, new):
    model = gaussian_process(Gaussian(lengthscale), X, Y[:, 0], noise=noise, weights=weights)
    return model.log_marginal_likelihood + 100 * model.variance(new)[0]


def test_first_and_second_derivatives_hold_at_weight_zero_too(x64):
    arguments = 0.8, 0.05, COUNTS.astype(float), NEW[:1]
    direction = 0.3, 0.01, np.linspace(0, 1, len(X)), NEW[1:2]

    def derivatives(f):
        return jax.jit(lambda: jax.jvp(jax.grad(f, (0, 1, 3)), arguments, direction))()

    results = (jax.tree.leaves(derivatives(f)) for f in (ours, textbook))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_forward_derivative_in_float32():
    arguments = [np.float32(a) for a in (0.8, 0.05, COUNTS, NEW[:1])]

    def along(f, step):
        lengthscale, noise, weights, new = arguments
        return f(lengthscale + step[0], noise + step[1], weights + step[2] * (weights == 0), new)

    found = jax.jit(jax.jacfwd(lambda step: along(ours, step)))(np.zeros(3, np.float32))
    with jax.enable_x64():
        value = jax.jit(lambda step: along(textbook, step))
        expected = [(value(1e-6 * d) - value(-1e-6 * d)) / 2e-6 for d in np.eye(3)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_variance_of_many_points_works_in_blocks():
    model = gaussian_process(Gaussian(), [0, 1], [0, 1], noise=0.01)
    grid = np.linspace(0, 1, 50)
    many = model.variance(np.tile(grid, 50))
    np.testing.assert_allclose(many, np.tile(model.variance(grid), 50), atol=1e-6)
    assert model.variance(grid[:0]).shape == (0,)


def test_a_kernel_that_is_not_semidefinite_gives_no_variance():
    model = gaussian_process(Precomputed([[1.0, 2.0], [2.0, 1.0]]), [0], [1], noise=0.01)
    with pytest.raises(ValueError, match="not finite"):
        model.variance([1])


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="iterative_gaussian_process"):
        gaussian_process(Gaussian(), np.zeros(10**6), np.zeros(10**6), noise=1)
    with pytest.raises(ValueError, match="noise must be positive"):
        gaussian_process(Gaussian(), [0, 1], [0, 1], noise=0)
    model = gaussian_process(Gaussian(), [0, 1], [0, 1], noise=0.01)
    with pytest.raises(ValueError, match="variance works in blocks"):
        model.sample(KEY, np.zeros(10**6))
    with pytest.raises(ValueError, match="Lower n_samples"):
        model.sample(KEY, [0, 1], 10**12)
    with pytest.raises(ValueError, match="batch of models"):
        jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model).variance([0])
