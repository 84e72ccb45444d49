"""The generator, the samplers and the random choices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from kernax import bandits
from kernax.bandits._random import draws as _random
from kernax.bandits._random import samplers as _samplers
from kernax.bandits._random.keys import Keys, Stream, seed_runs

KEY = jax.random.key(0)
N = 100_000
DRAWS = np.arange(N)
LEVEL = 1e-4  # Of each test. There are about a hundred.


def uniformity(cells, n_cells):
    return stats.chisquare(np.bincount(np.ravel(cells), minlength=n_cells)).pvalue


@jax.jit
def stream_bits(key):
    """(runs, steps, streams, arms)"""
    experiment, runs = seed_runs(key, jnp.arange(512))

    def draws(run, step):
        keys = Keys(experiment, run, step)
        return jnp.stack(
            [_random.bits(k, jnp.arange(2)) for k in map(keys, (Stream.POLICY, Stream.REWARD))]
        )

    return jax.vmap(lambda run: jax.vmap(lambda step: draws(run, step))(jnp.arange(1024)))(runs)


@pytest.mark.parametrize("shift", [0, 8, 16, 24])
def test_every_byte_is_independent_across_seeds_runs_steps_streams_and_arms(shift):
    words = np.stack([stream_bits(jax.random.key(seed)) for seed in (0, 1)])
    byte = (words >> shift & 255).astype(int)
    assert LEVEL < uniformity(byte, 256) < 1 - LEVEL
    for axis in range(byte.ndim):
        along = np.moveaxis(byte, axis, 0)
        assert LEVEL < uniformity(along[::2] * 256 + along[1::2], 256**2) < 1 - LEVEL
    # The keys of two runs at two steps have an exclusive or of 0, which must not show.
    corners = [byte[:, run::2, step::2] for run in (0, 1) for step in (0, 1)]
    assert LEVEL < uniformity(np.bitwise_xor.reduce(corners), 256) < 1 - LEVEL


def test_words_repeat_as_often_as_random_ones():
    words = np.ravel(stream_bits(KEY))
    repeats = words.size - np.unique(words).size
    assert LEVEL < stats.poisson(words.size**2 / 2**33).cdf(repeats) < 1 - LEVEL


def test_uniform_and_normal():
    assert stats.kstest(_random.uniform(KEY, DRAWS), "uniform").pvalue > LEVEL
    first, second = (_random.normal(KEY, DRAWS, salt) for salt in (0, 1))
    assert stats.kstest(first, "norm").pvalue > LEVEL
    assert stats.kstest(first**2 + second**2, stats.chi2(2).cdf).pvalue > LEVEL


def test_the_extreme_words_give_finite_draws(monkeypatch):
    monkeypatch.setattr(
        _random, "bits", lambda *_: jnp.array([0, 2**31 - 1, 2**31, 2**32 - 1], "u4")
    )
    assert np.all((_random.uniform(KEY) > 0) & (_random.uniform(KEY) < 1))
    assert np.abs(_random.normal(KEY)).max() < 5.5


def test_gamma_quantiles_at_every_shape():
    shapes = np.concatenate([np.linspace(1, 5, 101), np.geomspace(5, 1e12, 100)])
    shape, z = np.meshgrid(np.float32(shapes), np.linspace(-5.42, 5.42, 401, dtype=np.float32))
    logs = np.asarray(jax.jit(_samplers.log_gamma_quantile)(shape, z), float)
    shape, z = shape.astype(float), z.astype(float)
    # SciPy loses the far tails at huge shapes, where Wilson and Hilferty's form is exact.
    cube = special.ndtr((np.expm1(logs / 3) + 1 / (9 * shape)) * 3 * np.sqrt(shape))
    levels = np.where(shape < 1e5, special.gammainc(shape, shape * np.exp(logs)), cube)
    assert np.abs(levels - special.ndtr(z)).max() < 2e-6
    tails = np.minimum(levels, 1 - levels)
    np.testing.assert_allclose(tails, special.ndtr(-np.abs(z)), rtol=0.02)


@jax.jit
def logit_beta(alpha, beta):
    return _samplers.logit_beta(KEY, alpha + 0 * DRAWS, beta + 0 * DRAWS, DRAWS, small=True)


@pytest.mark.parametrize("alpha", [0.05, 0.5, 1.0, 3.0, 1e3, 3e7])
@pytest.mark.parametrize("beta", [0.05, 1.0, 20.0, 3e7])
def test_beta(alpha, beta):
    def cdf(logit):
        below = special.betainc(alpha, beta, special.expit(logit))
        return np.where(logit < 0, below, 1 - special.betainc(beta, alpha, special.expit(-logit)))

    assert stats.kstest(np.asarray(logit_beta(alpha, beta), float)[:20_000], cdf).pvalue > LEVEL


def fits(draws, distribution):
    """A chi-square test on cells of about equal probability."""
    edges = np.unique(distribution.ppf(np.linspace(0.002, 0.998, 30)))
    edges = edges[distribution.cdf(edges) < 1]
    expected = np.diff(distribution.cdf(edges), prepend=0, append=1) * len(draws)
    found = np.bincount(np.searchsorted(edges, np.asarray(draws, float)), minlength=len(expected))
    return stats.chisquare(found, expected).pvalue > LEVEL


binomial = jax.jit(lambda count, p: _samplers.binomial(KEY, count, p, DRAWS))
poisson = jax.jit(lambda mean: _samplers.poisson(KEY, mean, DRAWS))


@pytest.mark.parametrize(
    ("count", "p"),
    [(1, 0.3), (2, 0.5), (7, 0.9), (100, 0.01), (1e4, 0.999), (1e6, 0.5), (1e9, 1e-8), (1e9, 0.25)],
)
def test_binomial(count, p):
    assert fits(binomial(float(count), p), stats.binom(int(count), float(np.float32(p))))


@pytest.mark.parametrize("mean", [0.003, 0.5, 4.0, 100.0, 1e4, 1e9])
def test_poisson(mean):
    assert fits(poisson(mean), stats.poisson(mean))


def test_counts_that_are_certain():
    for count, p, expected in [
        (0.0, 0.5, 0),
        (1e6, 0.0, 0),
        (1e6, 1.0, 1e6),
        (np.nan, 0.5, np.nan),
    ]:
        np.testing.assert_array_equal(binomial(count, p), expected)
    np.testing.assert_array_equal(poisson(0.0), 0)


@pytest.mark.parametrize("level", [0.0, 1 - 2.0**-23])
def test_an_arm_of_weight_zero_is_never_drawn(level):
    weights = jnp.array([0] + [1 / 19] * 19 + [0])
    assert _random.invert_weights(weights, level) == (19 if level else 1)


def test_draws_follow_the_weights():
    weights = np.float32([0.5, 0, 0.125, 0.375])
    arms = jax.vmap(_random.draw, (0, None))(jax.random.split(KEY, N), weights)
    counts = np.bincount(arms)
    assert counts[1] == 0
    assert stats.chisquare(counts[weights > 0], N * weights[weights > 0]).pvalue > LEVEL
    assert _random.draw(KEY, jnp.array([0.5, jnp.nan])) == -1


@pytest.mark.parametrize("n", [3, 10, 150])
def test_random_argmax_is_uniform_over_any_ties(n):
    keys = jax.vmap(jax.random.key)(DRAWS)  # Consecutive seeds are the hardest case.
    choose = jax.jit(jax.vmap(bandits.random_argmax, (0, None)))
    rng = np.random.default_rng(0)
    for size in (2, 3, n // 2 + 1, n):
        tied = np.sort(rng.permutation(n)[:size])
        values = np.full(n, -np.inf, np.float32)
        values[tied] = rng.choice([-1, np.inf])
        counts = np.bincount(choose(keys, values), minlength=n)
        assert counts[tied].sum() == N
        assert stats.chisquare(counts[tied]).pvalue > LEVEL
    assert uniformity(choose(keys, np.full(n, -np.inf, np.float32)), n) > LEVEL


def test_random_argmax_on_other_input():
    assert bandits.random_argmax(jax.random.PRNGKey(0), [2**24, 2**24 + 1, 0]) == 1
    assert bandits.random_argmax(jax.random.key(0, impl="rbg"), [False, False, True]) == 2
    assert bandits.random_argmax(KEY, [np.inf, np.nan, 0]) == -1
    with pytest.raises(ValueError, match=r"values must have shape \(n,\)"):
        bandits.random_argmax(KEY, np.eye(2))


def test_the_series_of_gamma_quantiles_is_their_least_squares_fit():
    z, root = (g.ravel() for g in np.meshgrid(np.linspace(-5.5, 5.5, 89), np.linspace(0.02, 1, 25)))
    shape, tail = root**-2, stats.norm.sf(np.abs(z))
    x = np.where(z < 0, stats.gamma.ppf(tail, shape), stats.gamma.isf(tail, shape))
    powers = [(i, j) for i, row in enumerate(_samplers._QUANTILE_SERIES) for j in range(len(row))][
        1:
    ]
    weight = (np.exp(-(z**2) / 2) + 0.01) / root  # Errors count where the mass is.
    basis = np.stack([weight * shape**-i * (z * root) ** j for i, j in powers], axis=1)
    sizes = np.linalg.norm(basis, axis=0)
    fitted = np.linalg.lstsq(basis / sizes, np.log(x / shape) * weight)[0] / sizes
    stored = np.concatenate(_samplers._QUANTILE_SERIES)[1:]
    np.testing.assert_allclose(basis @ stored, basis @ fitted, atol=1e-9)
