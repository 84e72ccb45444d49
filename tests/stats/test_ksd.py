"""The kernel Stein discrepancy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx
from kernax import kernels as k
from kernax.stats import ksd, ksd_test

X = np.random.default_rng(0).normal(0.5, 1, (20, 6)).astype(np.float32)
X[-1] = X[0]  # A Markov chain repeats its points.
IMQ, KEY = k.RationalQuadratic(alpha=0.5), jax.random.key(0)
SCORE = jax.grad(lambda a: -jnp.sum(a**2) / 2)
LENGTHS = np.linspace(1, 3, 6)


def by_differences(formula, x, h=1e-4):
    """The Stein kernel of the standard normal, from central differences in float64."""
    x = x.astype(float)
    a, b = x[:, None], x[None]
    total = (a * b).sum(axis=2) * formula(a, b)
    for i, e in enumerate(h * np.eye(x.shape[1])):
        corners = [s * t * formula(a + s * e, b + t * e) for s in (1, -1) for t in (1, -1)]
        total += sum(corners) / (4 * h**2)
        total -= b[..., i] * (formula(a + e, b) - formula(a - e, b)) / (2 * h)
        total -= a[..., i] * (formula(a, b + e) - formula(a, b - e)) / (2 * h)
    return total


def r(a, b, length=1.0):
    return np.linalg.norm((a - b) / length, axis=2)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (IMQ, lambda a, b: (1 + r(a, b) ** 2) ** -0.5),
        (
            2 * k.Matern(3.0) + k.Gaussian(2.0),
            lambda a, b: (
                2 * (1 + r(a, b, 3**0.5)) * np.exp(-r(a, b, 3**0.5)) + np.exp(-(r(a, b) ** 2) / 8)
            ),
        ),
        (k.Gaussian(LENGTHS), lambda a, b: np.exp(-(r(a, b, LENGTHS) ** 2) / 2)),
    ],
)
def test_against_the_definition(kernel, formula):
    stein, n = by_differences(formula, X), len(X)
    assert_allclose(ksd(kernel, X, SCORE, unbiased=False), stein.mean(), 3e-4)
    assert_allclose(ksd(kernel, X, -X), (stein.sum() - stein.trace()) / (n * (n - 1)), 3e-4)


def test_weights_are_counts_and_an_offset_costs_nothing():
    counts, spoilt = np.arange(20) % 3, X.copy()
    spoilt[0], spoilt[3] = np.nan, 1e20
    expected = ksd(IMQ, X.repeat(counts, axis=0), SCORE)
    assert_allclose(ksd(IMQ, spoilt, SCORE, weights=counts), expected, 1e-4)
    assert_allclose(ksd(IMQ, X.astype(float) + 1e9, -X, weights=counts), expected, 1e-4)


def test_gradient_equals_central_differences(x64):
    x = X[:-1].astype(float)

    def loss(t):
        return ksd(k.Gaussian(t[0]), x * t[1], lambda a: t[2] - a)

    t = np.array([2.0, 1.1, 0.3])
    expected = [(loss(t + e) - loss(t - e)) / 2e-6 for e in 1e-6 * np.eye(3)]
    assert_allclose(jax.grad(loss)(t), expected, 1e-6)


@pytest.mark.optimized
def test_level_and_power():
    @jax.jit
    def rejections(shift):
        def trial(key):
            x = jax.random.normal(key, (100, 2)) + shift
            return ksd_test(jax.random.fold_in(key, 1), IMQ, x, SCORE, n_bootstraps=199).p_value

        return jnp.mean(jax.vmap(trial)(jax.random.split(KEY, 1000)) <= 0.05)

    assert 0.03 <= rejections(0.0) <= 0.07
    assert rejections(0.4) > 0.95


def test_bad_input_is_refused():
    for kernel in (2 * k.Laplacian(), k.NeuralTangent(1)):
        with pytest.raises(ValueError, match="twice differentiable"):
            ksd(kernel, X, SCORE)
    with pytest.raises(kx.NumericalError, match="scores' values"):
        ksd(IMQ, X.astype(float) + 1e9, lambda a: 1e9 - a)
    with pytest.raises(ValueError, match="not the log density"):
        ksd(IMQ, X, lambda a: -jnp.sum(a**2))
    with pytest.raises(ValueError, match="The score must be finite"):
        ksd(IMQ, X, jnp.log)
    assert np.isnan(jax.jit(lambda x: ksd(IMQ, x, jnp.log))(X))
