"""The sparse and the iterative Gaussian process, noise for each row, and draws as functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kernax as kx
from kernax.kernels import Gaussian, Matern
from kernax.regression import gaussian_process, iterative_gaussian_process, sparse_gaussian_process

KEY = jax.random.key(0)


def problem(n, d=3, seed=0):
    rng = np.random.default_rng(seed)
    x, new = rng.normal(size=(n, d)), 1.5 * rng.normal(size=(20, d))
    y = np.sin(x.sum(axis=1)) + 0.3 * rng.normal(size=n)
    return x.astype(np.float32), y.astype(np.float32), new.astype(np.float32)


X, Y, NEW = problem(50)
NOISES = np.geomspace(0.02, 2, 50)
FITS = {
    "dense": gaussian_process,
    "sparse": lambda kernel, x, y, **options: sparse_gaussian_process(kernel, x, y, x, **options),
    "iterative": lambda *data, **options: iterative_gaussian_process(KEY, *data, **options),
}


@pytest.mark.parametrize("name", FITS)
def test_noise_for_each_row_and_two_outputs_against_scikit_learn(name):
    y = np.c_[Y, X[:, 0]]
    model = FITS[name](Gaussian(1.5), X, y, noise=NOISES)
    peer = GaussianProcessRegressor(kernels.RBF(1.5), alpha=NOISES, optimizer=None).fit(X, y)
    mean, covariance = peer.predict(NEW, return_cov=True)
    assert_allclose(model.predict(NEW), mean, atol=1e-3)
    assert_allclose(model.covariance(NEW), covariance[..., 0], atol=2e-4)
    assert_allclose(model.variance(NEW), np.diagonal(covariance).T, atol=2e-4)
    error = 0.02 + 4 * getattr(model, "standard_error", 0)
    assert_allclose(model.log_marginal_likelihood, peer.log_marginal_likelihood_value_, atol=error)
    assert_allclose(model.noise, NOISES, 1e-6)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow(unless=["dense"])
def test_gradient_in_the_noises_with_counts(name):
    counts = np.arange(50) % 3
    rows = np.repeat(np.arange(50), counts)

    def ours(noises):
        options = {"n_probes": 4096} if name == "iterative" else {}
        model = FITS[name](Gaussian(1.5), X, Y, noise=noises, weights=counts, **options)
        return model.log_marginal_likelihood

    covariance = np.exp(-cdist(X[rows], X[rows], "sqeuclidean") / 4.5) + np.diag(NOISES[rows])
    inverse = np.linalg.inv(covariance)
    slopes = np.bincount(rows, (inverse @ Y[rows]) ** 2 - np.diag(inverse), 50) / 2
    value, gradient = jax.value_and_grad(ours)(np.where(counts, NOISES, np.nan))
    assert_allclose(value, multivariate_normal.logpdf(Y[rows], cov=covariance), atol=0.02)
    assert_allclose(gradient * NOISES, slopes * NOISES, atol=0.05 if name == "iterative" else 2e-3)


def test_the_bound_is_titsias_with_first_and_second_derivatives(x64):
    x, y, _ = (a.astype(float) for a in problem(1500))

    def gram(a, b):
        return jnp.exp(-jnp.sum((a[:, None] - b[None]) ** 2, axis=2) / 2)

    def by_hand(t):
        z = t[1] * x[:8] / t[0]
        lower = jnp.linalg.cholesky(gram(z, z))
        a = jax.scipy.linalg.solve_triangular(lower, gram(z, x / t[0]), lower=True) / t[2] ** 0.5
        b = jnp.eye(8) + a @ a.T
        fit = (y @ y - (a @ y) @ jnp.linalg.solve(b, a @ y)) / t[2]
        trace = len(x) / t[2] - jnp.sum(a**2)
        return -(fit + jnp.linalg.slogdet(b)[1] + len(x) * jnp.log(2 * np.pi * t[2]) + trace) / 2

    def ours(t):
        model = sparse_gaussian_process(Gaussian(t[0]), x, y, t[1] * x[:8], noise=t[2])
        return model.log_marginal_likelihood

    t = jnp.array([1.3, 0.9, 0.2])
    for transform in (lambda f: f, jax.grad, jax.hessian):
        assert_allclose(jax.jit(transform(ours))(t), jax.jit(transform(by_hand))(t), 1e-7)


@pytest.mark.slow(unless=["iterative"])
@pytest.mark.optimized
@pytest.mark.parametrize("name", ["sparse", "iterative"])
def test_two_thousand_rows_against_the_dense_model(name):
    """The sparse model runs in float64, since float32's jitter moves its mean by 1e-3 itself."""
    x, y, new = problem(2000)

    def fit(logs, method):
        values = jnp.exp(logs)
        model = method(values[0] * Gaussian(values[1:4]), x, y, noise=values[4])
        return model.log_marginal_likelihood, model

    logs = np.log([1.5, 1.0, 1.3, 0.8, 0.1])

    def outcome(method, x64):
        with jax.enable_x64(x64):
            (value, model), gradient = jax.value_and_grad(fit, has_aux=True)(logs, method)
            return jax.device_get((model, value, gradient, model.predict(new), model.variance(new)))

    model, found, gradient, *moments = outcome(FITS[name], name == "sparse")
    _, expected, slopes, *exact = outcome(gaussian_process, True)
    assert model.info.converged
    assert_allclose(moments, exact, atol=1e-3)
    assert_allclose(found, expected, atol=0.1 + 4 * getattr(model, "standard_error", 0))
    # The estimate's variance is Fisher's information over the number of probes.
    errors = 0.1 if name == "sparse" else 4 * np.sqrt(information(x, np.exp(logs)) / 15)
    assert np.all(abs(gradient - slopes) < errors)


def information(x, values):
    """The diagonal of Fisher's, in the logarithms of the amplitude, lengthscales and noise."""
    squares = [cdist(c[:, None], c[:, None], "sqeuclidean") for c in (x / values[1:4]).T]
    gram, noise = values[0] * np.exp(-sum(squares) / 2), values[4] * np.eye(len(x))
    inverse = np.linalg.inv(gram + noise)
    changes = [inverse @ change for change in (gram, *(gram * s for s in squares), noise)]
    return np.array([np.sum(change * change.T) / 2 for change in changes])


@pytest.mark.optimized
@pytest.mark.slow
def test_the_estimates_are_unbiased_and_the_standard_error_is_theirs():
    x, y, _ = problem(200)

    def fit(logs, key):
        kernel, noise = Matern(jnp.exp(logs[0])), jnp.exp(logs[1])
        if key is None:
            return gaussian_process(kernel, x, y, noise=noise).log_marginal_likelihood, 0
        model = iterative_gaussian_process(key, kernel, x, y, noise=noise, preconditioner_rank=10)
        return model.log_marginal_likelihood, model.standard_error

    both, logs = jax.value_and_grad(fit, has_aux=True), np.log([1.5, 0.05])
    (values, errors), gradients = jax.vmap(both, (None, 0))(logs, jax.random.split(KEY, 200))
    (expected, _), slopes = both(logs, None)
    assert abs(values.mean() - expected) < 4 * values.std() / 200**0.5
    assert np.all(abs(gradients.mean(axis=0) - slopes) < 4 * gradients.std(axis=0) / 200**0.5)
    assert_allclose(np.sqrt(np.mean(errors**2)), values.std(), 0.2)


@pytest.mark.slow
def test_the_stochastic_likelihood_has_no_second_derivative():
    def likelihood(length):
        return FITS["iterative"](Gaussian(length), X, Y, noise=0.1).log_marginal_likelihood

    assert np.isnan(jax.hessian(likelihood)(1.0))
    assert np.isnan(jax.grad(jax.grad(likelihood))(1.0))


@pytest.mark.slow(unless=["sparse"])
@pytest.mark.optimized
@pytest.mark.parametrize("name", FITS)
def test_functions_have_the_posteriors_mean_and_covariance(name):
    model, n = FITS[name](2 * Matern(1.5, nu=2.5), X, Y, noise=NOISES), 4000
    points = np.r_[NEW[:5], X[:2]]
    draws = model.sample_function(KEY, n, n_features=128)
    values, covariance = np.asarray(draws(points)), np.asarray(model.covariance(points))
    scales = np.sqrt(np.diag(covariance))
    assert np.all(abs(values.mean(axis=0) - model.predict(points)) < 4 * scales / n**0.5)
    assert np.all(abs(np.cov(values.T) - covariance) < 6 * np.outer(scales, scales) / n**0.5)
    assert_allclose(draws(points[2:4]), values[:, 2:4], atol=1e-4)


def test_a_function_is_differentiable_and_has_each_output(x64):
    model = gaussian_process(Gaussian(), X.astype(float) + 1e9, np.c_[Y, Y + 5], noise=1e-4)
    draws = model.sample_function(KEY, 3)
    assert_allclose(draws(X.astype(float) + 1e9), np.stack(3 * [np.c_[Y, Y + 5]]), atol=0.2)

    def along(t):
        return draws(1e9 + t * jnp.ones((1, 3)))[1, 0, 1]

    assert_allclose(jax.grad(along)(0.5), (along(0.5 + 2**-10) - along(0.5 - 2**-10)) * 2**9, 1e-3)


@pytest.mark.slow
def test_many_rows_and_crowded_inducing_points_in_float32():
    x, y, new = problem(100_000, d=1)

    def outcome():
        model = sparse_gaussian_process(Gaussian(), x, y, np.linspace(-5, 5, 60), noise=0.09)
        return jax.device_get(
            (model.predict(new), model.variance(new), model.log_marginal_likelihood)
        )

    found = outcome()
    with jax.enable_x64():
        expected = outcome()
    assert_allclose(found[0], expected[0], atol=5e-3 * abs(y).max())
    assert_allclose(found[1], expected[1], atol=1e-2 * 0.09)
    assert_allclose(found[2], expected[2], atol=2e-3 * len(y))


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="inducing points needs"):
        sparse_gaussian_process(Gaussian(), X[:, 0], Y, np.zeros(10**6), noise=1)
    with pytest.raises(ValueError, match="Each point in inducing"):
        sparse_gaussian_process(Gaussian(), X, Y, X[:5, :2], noise=1)
    with pytest.raises(ValueError, match=r"one a row, shape \(50,\)"):
        gaussian_process(Gaussian(), X, Y, noise=[1, 2])
    with pytest.raises(kx.NumericalError):
        sparse_gaussian_process(Gaussian(3.0), X, Y, X, noise=1e-9)
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        FITS["iterative"](Gaussian(), X, Y, noise=0.1, max_steps=2, preconditioner_rank=1)
