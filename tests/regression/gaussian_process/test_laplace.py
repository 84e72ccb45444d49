"""Gaussian process classification."""

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn import gaussian_process as peers
from sklearn.gaussian_process.kernels import RBF

import kernax as kx
from kernax.kernels import Gaussian
from kernax.regression import gaussian_process_classifier
from kernax.regression._gaussian_process.classification import _expected_sigmoid

_rng = np.random.default_rng(0)
PLACES = np.arange(30) % 3
X = np.array([[0, 0], [2, 0], [1, 2]])[PLACES] + 0.8 * _rng.normal(size=(30, 2))
X[1] = X[0]
LABELS = np.array([-5, 2, 40])[PLACES]
NEW = _rng.uniform(-1, 3, size=(5, 2))
COUNTS = _rng.integers(0, 4, 30)


def fit(scale, lengthscale, y, **options):
    kernel = scale * Gaussian(lengthscale)
    return gaussian_process_classifier(kernel, X, y, weights=COUNTS, **options)


def peer(scale, lengthscale, y):
    model = peers.GaussianProcessClassifier(scale * RBF(lengthscale), optimizer=None)
    return model.fit(X.repeat(COUNTS, 0), y.repeat(COUNTS))


def test_three_classes_in_float64_equal_scikit_learn(x64):
    model, expected = fit(3, 1.5, LABELS), peer(3, 1.5, LABELS)
    evidence = expected.log_marginal_likelihood_value_
    np.testing.assert_allclose(model.log_marginal_likelihood, evidence, rtol=1e-8)
    latents = [peer(3, 1.5, c == PLACES).latent_mean_and_variance(NEW) for c in range(3)]
    means, variances = np.transpose(latents, (1, 2, 0))
    np.testing.assert_allclose(model.function(NEW), means, rtol=1e-8)
    np.testing.assert_allclose(model.variance(NEW), variances, rtol=1e-8)
    # scikit-learn averages the sigmoid to three digits or so.
    np.testing.assert_allclose(model.predict_proba(NEW), expected.predict_proba(NEW), atol=1e-3)
    np.testing.assert_array_equal(model.predict(NEW), expected.predict(NEW))


@pytest.mark.parametrize("scale", [0.01, 3, 300])
def test_two_classes_in_float32_equal_scikit_learn(scale):
    y = LABELS > 0
    model, expected = fit(scale, 1.5, y), peer(scale, 1.5, y)
    mean, _ = expected.latent_mean_and_variance(NEW)
    np.testing.assert_allclose(model.decision_function(NEW), mean, rtol=1e-3)
    np.testing.assert_allclose(model.predict_proba(NEW), expected.predict_proba(NEW), atol=1e-3)
    np.testing.assert_array_equal(model.predict(NEW), expected.predict(NEW), strict=True)
    evidence = expected.log_marginal_likelihood_value_
    np.testing.assert_allclose(model.log_marginal_likelihood, evidence, rtol=1e-4)


def test_two_derivatives_in_float32_equal_scikit_learn():
    def evidence(logs):
        return fit(*jax.numpy.exp(logs), LABELS > 0).log_marginal_likelihood

    def slope(logs):
        return peer(30, 1.5, LABELS > 0).log_marginal_likelihood(logs, eval_gradient=True)[1]

    def derivatives(logs, step):
        value, forward = jax.jvp(jax.value_and_grad(evidence), (logs,), (step,))
        return value[1], *forward

    logs, step = np.log([30, 1.5]), np.array([1.0, 2.0])
    gradient, along, curvature = jax.jit(derivatives)(logs, step)
    np.testing.assert_allclose(gradient, slope(logs), rtol=1e-3)
    np.testing.assert_allclose(along, slope(logs) @ step, rtol=1e-3)
    expected = (slope(logs + 1e-3 * step) - slope(logs - 1e-3 * step)) / 2e-3
    np.testing.assert_allclose(curvature, expected, rtol=1e-3)


def test_the_sigmoid_is_averaged_exactly(x64):
    def by_quadrature(mean, spread):
        def integrand(f):
            return special.expit(f) * stats.norm.pdf(f, mean, spread)

        ends = mean - 12 * spread, mean + 12 * spread
        return integrate.quad(integrand, *ends, points=[-20, 0, 20], epsabs=0, epsrel=1e-11)[0]

    means, spreads = np.array([[-20, -3, 0.5, 40]]), np.array([[0.01], [2], [300]])
    found = jax.jit(_expected_sigmoid)(*np.broadcast_arrays(means, spreads**2))
    np.testing.assert_allclose(found, np.vectorize(by_quadrature)(means, spreads), rtol=1e-6)


def test_a_fit_that_falls_short_says_why():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS after 1 steps"):
        fit(300, 1.5, LABELS > 0, max_steps=1)
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        assert fit(3, 1.5, LABELS > 0, tol=1e-12).info.steps < 20
    with pytest.raises(kx.NumericalError, match="kernel's values or the weights"):
        fit(1e7, 30, LABELS > 0)


def test_a_start_saves_steps_and_a_bad_one_does_no_harm():
    cold = fit(300, 1.5, LABELS > 0)
    warm, bad = (fit(300, 1.5, LABELS > 0, init=start) for start in (cold, np.full(30, 1e6)))
    assert warm.info.steps <= 1 < cold.info.steps
    for model in (warm, bad):
        np.testing.assert_allclose(*(m.decision_function(NEW) for m in (model, cold)), rtol=1e-3)


def test_a_failed_fit_predicts_no_boolean():
    failed = jax.jit(lambda scale: fit(scale, 1.5, LABELS > 0))(-1.0)
    with pytest.raises(ValueError, match="fit failed"):
        failed.predict(NEW)


def test_names_as_labels():
    names = np.array(["ash", "elm", "oak"])
    by_places, by_names = (fit(3, 1.5, y).predict(NEW) for y in (PLACES, names[PLACES]))
    np.testing.assert_array_equal(by_names, names[by_places])


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="do not store the matrix"):
        gaussian_process_classifier(Gaussian(), np.zeros(10**6), np.arange(10**6) % 2)
    with pytest.raises(ValueError, match="init must have shape"):
        fit(1, 1, LABELS, init=np.zeros(30))
