"""Regrets and constants that are known from elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import kernax as kx
from kernax import bandits

TEN_ARMS = bandits.Bernoulli([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3)


@pytest.mark.parametrize(
    ("policy", "horizon", "expected"),
    [(bandits.UCB1(), 5000, 277), (bandits.KLUCB(), 2000, 64), (bandits.Thompson(), 1000, 41)],
    ids=["UCB1", "KLUCB", "Thompson"],
)
def test_mean_regret_on_ten_rare_arms(policy, horizon, expected):
    runs = bandits.simulate(jax.random.key(0), policy, TEN_ARMS, horizon=horizon, n_runs=1000)
    regret = np.asarray(runs.regret)[:, -1]
    # The expected figures are rounded to whole numbers.
    assert abs(regret.mean() - expected) < 0.5 + 3 * stats.sem(regret)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (TEN_ARMS, 17.445),
        (bandits.Bernoulli([0.5, 0.5, 0.4]), 4.96635),
        (bandits.Bernoulli([1, 0.5]), 0),
        (bandits.Bernoulli([0, 0.5]), 0.5 / np.log(2)),
        (bandits.Bernoulli([0.5, 0.5 - 2**-13]), 2**12),
        (bandits.Gaussian([1, 0, 0.5], [9, 2, 1]), 2 * 4 / 1 + 2 * 1 / 0.5),
        (bandits.Exponential([1, 2]), 1 / (np.log(2) - 0.5)),
        (bandits.Poisson([0, 1, 2]), 1 + 1 / (1 - np.log(2))),
    ],
)
def test_lai_robbins_constant(environment, expected):
    np.testing.assert_allclose(bandits.lai_robbins_constant(environment), expected, rtol=5e-5)


@pytest.mark.parametrize(("low", "high", "c"), [(0.3, 0.6, 5), (0.499, 0.5, 2), (0.02, 0.9, 100)])
def test_lai_robbins_constant_of_beta_arms(low, high, c):
    p, q = (stats.beta(c * mean, c * (1 - mean)) for mean in (low, high))
    kl, _ = integrate.quad(lambda u: p.logpdf(p.ppf(u)) - q.logpdf(p.ppf(u)), 0, 1, epsabs=1e-11)
    found = bandits.lai_robbins_constant(bandits.Beta([low, high], c))
    np.testing.assert_allclose(found, (high - low) / kl, rtol=1e-4)


def test_lai_robbins_constant_batches_differentiates_and_flags():
    def constant(means):
        return bandits.lai_robbins_constant(bandits.Bernoulli(means))

    def exact(p, q):
        return (q - p) / (special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q))

    found = jax.jit(jax.vmap(constant))(jnp.array([[0.2, 0.5], [0.2, 1.5]]))
    np.testing.assert_allclose(found, [exact(0.2, 0.5), np.nan], rtol=1e-5)
    slopes = optimize.approx_fprime([0.2, 0.5], lambda means: exact(*means))
    np.testing.assert_allclose(jax.grad(constant)(jnp.array([0.2, 0.5])), slopes, rtol=1e-4)
    with pytest.raises(TypeError, match="environment must be Bernoulli"):
        bandits.lai_robbins_constant(kx.bandits.UCB1())


def test_kl_limits_at_the_ends_of_the_range():
    low, high = bandits.kl_confidence_limits([0, 0.5, 1], 10, np.log(100))
    np.testing.assert_allclose(low, [0, 0.112091, 0.630957], atol=1e-6)
    np.testing.assert_allclose(high, [0.369043, 0.887909, 1], atol=1e-6)


DIVERGENCES = {
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "poisson": special.kl_div,
    "exponential": lambda p, q: p / q - 1 - np.log(p / q),
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
}


@pytest.mark.parametrize("family", DIVERGENCES)
def test_kl_limits_agree_with_bisection(family):
    means = [1e-6, 1e-3, 0.02, 0.1, 0.3, 0.5, 0.8, 0.99, 0.9999]
    means += {"bernoulli": [0, 1], "poisson": [0, 7, 1e3]}.get(family, [7, 1e3])
    mean, radius = np.meshgrid(np.float32(means), np.geomspace(1e-8, 20, 60, dtype=np.float32))
    p = mean.astype(float)
    ends = {"bernoulli": (0, 1), "gaussian": (-1e4, 1e4)}.get(family, (1e-300, 1e14))
    limits = bandits.kl_confidence_limits(mean, 1, radius, family=family)
    for found, end in zip(limits, ends, strict=True):
        inside, outside = p, np.full_like(p, end)
        for _ in range(200):
            middle = (inside + outside) / 2
            within = DIVERGENCES[family](p, middle) <= radius
            inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
        # The width of the interval is right to 1e-4, unless rounding the limit loses more.
        allowed = 1e-4 * np.abs(inside - p) + 2e-7 * np.abs(p) + 1e-11
        assert np.max(np.abs(np.asarray(found) - inside) / allowed) < 1


def test_kl_limits_refuse_or_flag_a_mean_outside_the_family():
    with pytest.raises(ValueError, match="mean must be a mean of bernoulli rewards"):
        bandits.kl_confidence_limits(1.5, 10, 1)
    low, high = jax.vmap(lambda m: bandits.kl_confidence_limits(m, 10, 1))(jnp.array([0.5, 1.5]))
    assert np.isnan([low, high]).tolist() == [[False, True]] * 2
