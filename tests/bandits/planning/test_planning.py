"""Gittins indices, dynamic programmes and beta quantiles."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from kernax import bandits as b
from kernax.bandits._policies import bayes_ucb as _bayes_ucb
from tests.bandits import plain

KEY = jax.random.key(0)


def chains(seed, n_arms=3, n=4):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(n, 0.3), (n_arms, n)), rng.normal(size=(n_arms, n))


def index_by_enumeration(transitions, rewards, discount):
    """The best ratio over every set of states in which to go on."""
    ratios = []
    for go_on in itertools.product([0, 1], repeat=len(rewards)):
        visits = np.linalg.inv(np.eye(len(rewards)) - discount * transitions * go_on)
        ratios.append(visits @ rewards / visits.sum(axis=1))
    return np.max(ratios, axis=0)


def value_of_index_policy(transitions, rewards, indices, discount):
    shape = (rewards.shape[1],) * len(rewards)
    moves, paid = np.zeros(shape + shape), np.zeros(shape)
    for state in np.ndindex(shape):
        arm = np.argmax(indices[np.arange(len(state)), state])
        paid[state] = rewards[arm, state[arm]]
        moves[(*state, *state[:arm], slice(None), *state[arm + 1 :])] = transitions[arm, state[arm]]
    system = np.eye(paid.size) - discount * moves.reshape(paid.size, -1)
    return np.linalg.solve(system, paid.ravel()).reshape(shape)


@pytest.mark.parametrize("discount", [0, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("seed", range(3))
def test_the_gittins_policy_earns_the_joint_optimum(seed, discount):
    transitions, rewards = chains(seed)
    indices = np.asarray(b.gittins_index(transitions, rewards, discount))
    expected = [
        index_by_enumeration(*arm, discount) for arm in zip(transitions, rewards, strict=True)
    ]
    np.testing.assert_allclose(indices, expected, atol=1e-5)
    np.testing.assert_allclose(
        b.optimal_value(transitions, rewards, discount) * (1 - discount),
        value_of_index_policy(transitions, rewards, indices, discount) * (1 - discount),
        atol=2e-5,
    )


def test_the_simulated_index_policy_earns_the_optimum_and_a_myopic_one_does_not():
    transitions, rewards = chains(0)
    markov = b.Markov(transitions, rewards, start=[3, 1, 2])
    best = b.optimal_value(transitions, rewards, 0.9)[3, 1, 2]

    def shortfall(indices):
        runs = b.simulate(
            KEY, b.IndexPolicy(indices), markov, horizon=120, n_runs=8000, discount=0.9
        )
        summary = runs.summary("discounted_reward")
        return (best - summary.mean[-1]) / summary.standard_error[-1]

    assert abs(shortfall(b.gittins_index(transitions, rewards, 0.9))) < 4
    assert shortfall(rewards) > 4


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (
            lambda p, r, d: b.gittins_index(p[0], r[0], d)[1],
            lambda p, r, d: index_by_enumeration(p[0], r[0], d)[1],
        ),
        (
            lambda p, r, d: b.optimal_value(p, r, d)[1, 0],
            lambda p, r, d: value_of_index_policy(
                p, r, np.array([index_by_enumeration(p[a], r[a], d) for a in range(2)]), d
            )[1, 0],
        ),
        (
            lambda p, r, d: b.bernoulli_gittins_index(2 + r[0, 0], 3, d, depth=64),
            lambda p, r, d: plain.beta_gittins(np.array([2 + r[0, 0]]), 3, d, 64)[0],
        ),
    ],
    ids=["gittins_index", "optimal_value", "bernoulli_gittins_index"],
)
def test_batches_differentiates_and_flags(function, exact):
    p, r = chains(1, n_arms=2)
    sweep = jax.vmap(jax.value_and_grad(lambda d: function(p, r, d)))
    values, slopes = jax.jit(sweep)(jnp.array([0.8, 1.0]))
    np.testing.assert_allclose(values, [exact(p, r, 0.8), np.nan], 1e-4)
    np.testing.assert_allclose(slopes[0], (exact(p, r, 0.802) - exact(p, r, 0.798)) / 0.004, 5e-3)
    with pytest.raises(ValueError, match="discount must be below 1"):
        function(p, r, 1.0)


def test_bernoulli_gittins_indices():
    found = b.bernoulli_gittins_index([1, 1, 2], [1, 2, 1], 0.9)
    np.testing.assert_allclose(found, [0.7029, 0.5001, 0.8001], atol=1e-4)
    found = jax.vmap(lambda d: b.bernoulli_gittins_index(1, 1, d))(jnp.array([0.5, 0.99, 0.999]))
    np.testing.assert_allclose(found, [0.5590, 0.8699, np.nan], atol=1e-4)  # The last is too deep.
    alpha, beta = np.array([0.1, 300, 5]), np.array([0.2, 100, 2000])
    expected = plain.beta_gittins(alpha, beta, 0.9, 200)
    np.testing.assert_allclose(b.bernoulli_gittins_index(alpha, beta, 0.9), expected, atol=1e-5)


def test_the_gittins_policy_tabulates_the_indices():
    policy = b.Gittins(0.9)
    wins, losses = (
        np.array([0, 1, 5, 0, 40, 60, 100, 3, 900]),
        np.array([0, 0, 9, 30, 1, 60, 99, 500, 99]),
    )
    state = policy.init(b.Problem(len(wins)))._replace(successes=wins, failures=losses)
    found = policy._scores(KEY, state, wins + 1.0, losses + 1.0)
    expected = plain.beta_gittins(wins + 1.0, losses + 1.0, 0.9, 150)
    np.testing.assert_allclose(found[:6], expected[:6], atol=1e-4)
    np.testing.assert_allclose(found[6:], expected[6:], atol=5e-4)  # Beyond the table.


def test_bayes_optimal_earns_the_value_of_a_plain_recursion():
    alpha, beta, horizon = (1, 2, 0.5), (1, 3, 0.5), 9

    @functools.cache
    def value(arms, left):
        def playing(i):
            (a, c), before, after = arms[i], arms[:i], arms[i + 1 :]
            win, loss = (
                value((*before, arm, *after), left - 1) for arm in [(a + 1, c), (a, c + 1)]
            )
            return (a * (1 + win) + c * loss) / (a + c)

        return max(map(playing, range(3))) if left else 0

    def prior(key):
        u = jax.random.uniform(key, (6,))  # Beta(2, 3) is the second of four uniforms.
        return b.Bernoulli([u[0], jnp.sort(u[1:5])[1], jnp.sin(u[5] * jnp.pi / 2) ** 2])

    policy = b.BayesOptimal(3, horizon, alpha=alpha, beta=beta)
    np.testing.assert_allclose(
        policy.value, value(tuple(zip(alpha, beta, strict=True)), horizon), 1e-6
    )
    rewards = np.asarray(b.simulate(KEY, policy, prior, horizon=horizon, n_runs=50_000).reward)[
        :, -1
    ]
    assert abs(rewards.mean() - policy.value) < 4 * stats.sem(rewards)
    with pytest.raises(ValueError, match="is for 3 arms and horizon 9"):
        policy.init(b.Problem(3, horizon=10))
    with pytest.raises(ValueError, match="cannot tabulate 5 arms for 100 steps"):
        b.BayesOptimal(5, 100)


def test_the_beta_distribution_function_at_large_parameters():
    offsets = -special.logit(np.array([0.5, 0.499])).astype(np.float32)
    log_tails, _, _ = jax.jit(_bayes_ucb.upper_tail)(*np.full((2, 2), 1e5, np.float32), offsets)
    np.testing.assert_allclose(np.exp(log_tails), [0.5, 0.185547], atol=1e-5)


def test_beta_quantiles_at_every_size():
    sizes = [0.5, 1, 2, 5, 30, 1e3, 1e5, 3e7]
    a, c, tail = np.meshgrid(sizes, sizes, [0.5, 0.3, 0.1, 1e-2, 1e-4, 1e-8])
    logits = jax.jit(_bayes_ucb.logit_quantile)(*np.float32([a, c, tail]))
    expected = np.log(special.betainccinv(a, c, tail) / special.betaincinv(c, a, tail))
    # Within a thousandth of the logit's standard deviation, or its own rounding.
    allowed = 1e-3 * np.sqrt(1 / a + 1 / c) + 2e-7 * np.abs(expected)
    assert np.max(np.abs(np.asarray(logits) - expected) / allowed) < 1
