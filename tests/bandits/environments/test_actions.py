"""Sets, points and other actions; and rewards that arrive after random delays."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import kernax as kx
from kernax import bandits as b
from tests import emulation

KEY, MEANS = jax.random.key(0), np.array([0.2, 0.7, 0.4, 0.55, 0.1])
PAIRS = b.Combinatorial(b.Bernoulli(MEANS), 2)
KERNEL = kx.kernels.Gaussian(0.2)
HILL = b.Continuous(lambda x: jnp.sin(3 * x), 0, 1, best=1, scale=0.2)


def comb_ucb(rng, n, total, t):
    with np.errstate(all="ignore"):
        return np.where(n == 0, np.inf, total / n + np.sqrt(1.5 * np.log(t) / n))


def comb_thompson(rng, n, total, t):
    return rng.beta(1 + total, 1 + n - total)


@pytest.mark.parametrize(
    ("policy", "scores"), [(b.CombUCB(), comb_ucb), (b.CombThompson(), comb_thompson)]
)
def test_semi_bandits_agree_in_distribution_with_their_papers(policy, scores):
    rng, (n, total) = np.random.default_rng(0), np.zeros((2, 496, 5))
    for t in range(150):
        order = np.lexsort((rng.random(n.shape), scores(rng, n, total, t)))
        played = np.eye(5)[order[:, -2:]].sum(axis=1)
        n, total = n + played, total + played * (rng.random(n.shape) < MEANS)
    runs = b.simulate(KEY, policy, PAIRS, horizon=150, n_runs=496)
    for arm in range(5):
        assert stats.ks_2samp(runs.pulls[:, arm], n[:, arm], method="asymp").pvalue > 1e-4
    np.testing.assert_allclose(runs.regret[:, -1], 150 * 1.25 - np.dot(runs.pulls, MEANS), 1e-4)


@pytest.mark.parametrize("name", ["GPUCB", "GPThompson"])
def test_in_a_box_they_agree_in_distribution_with_a_fine_grid(name):
    rng, x, regrets = np.random.default_rng(0), np.linspace(0, 1, 64), []
    for _ in range(200):
        mean, covariance = np.zeros(64), np.exp(-((x[:, None] - x) ** 2) / 0.08)
        regrets.append(0)
        for _ in range(15):
            if name == "GPUCB":
                scores = mean + 2 * np.sqrt(np.diag(covariance)) + 1e-9 * rng.random(64)
            else:
                root = np.linalg.cholesky(covariance + 1e-9 * np.eye(64))
                scores = mean + root @ rng.normal(size=64)
            best = scores.argmax()
            gain = covariance[best] / (covariance[best, best] + 0.04)
            mean = mean + gain * (rng.normal(np.sin(3 * x[best]), 0.2) - mean[best])
            covariance = covariance - np.outer(gain, covariance[best])
            regrets[-1] += 1 - np.sin(3 * x[best])
    options = {"beta": 4} if name == "GPUCB" else {}
    policy = getattr(b, name)(KERNEL, n_candidates=64, **options)
    runs = b.simulate(KEY, policy, HILL, horizon=15, n_runs=200, record=True)
    assert stats.ks_2samp(runs.regret[:, -1], regrets).pvalue > 1e-4
    assert runs.pulls is None
    gaps = 1 - np.sin(3 * runs.history.arms[..., 0])
    np.testing.assert_allclose(runs.regret[:, -1], gaps.sum(axis=1), 1e-4)


class Pricing(b.Environment):
    def example_action(self):
        return {"price": 0.0, "shelf": 0}

    def expected_reward(self, state, context, action):
        return action["price"] * (1 - action["price"]) * action["shelf"]

    def best_reward(self, state, context):
        return 0.25

    def step(self, key, state, context, action):
        return self.expected_reward(state, context, action), state


class Always(b.Policy):
    action: object = kx.data()

    def init(self, problem):
        return jnp.zeros(())

    def select(self, key, state, context):
        return self.action, state

    def update(self, state, feedback):
        return state + feedback.reward


def test_an_action_may_be_any_pytree_even_after_a_delay():
    policy = Always({"price": 0.25, "shelf": 1})
    runs = b.simulate(KEY, policy, b.Delayed(Pricing(), 1), horizon=4, record=True, trace=jnp.copy)
    np.testing.assert_allclose(runs.regret[0], np.arange(1, 5) / 16)
    np.testing.assert_allclose(runs.trace[0], np.arange(4) * 3 / 16)
    assert runs.history.arms["shelf"].tolist() == [[1] * 4]


@pytest.mark.parametrize(
    ("policy", "environment", "message"),
    [
        (Always([0, 1, 2]), PAIRS, r"integer of shape \(2,\), but returned integer of shape \(3"),
        (Always(0.5), Pricing(), "must return an action of the form"),
        (Always([1, 1]), PAIRS, "not distinct arms from 0 to 4"),
        (Always([1.5]), HILL, "outside the bounds"),
        (Always([0.5]), HILL.replace(best=0.5), "at most best"),
        (b.Restarting(b.LinUCB()), b.Classification(MEANS, MEANS > 0.3), "does not vary"),
        (b.UCB1(), PAIRS, "UCB1 plays one arm, but the environment takes a set"),
        (b.CombUCB(), b.Bernoulli(MEANS), "plays a set of arms"),
        (b.CombUCB(), b.Combinatorial(b.Bernoulli(MEANS), 6), "at least 6 arms"),
        (b.CombUCB(), b.Combinatorial(b.RewardTable(np.eye(4)), 2), "in hindsight"),
        (b.GPUCB(KERNEL, np.arange(4)), b.Bernoulli(MEANS), "a row for each of 5 arms"),
        (b.UCB1(), b.Delayed(b.Bernoulli(MEANS), lambda k, a: a, max_delay=3), "to max_delay, 3"),
    ],
)
def test_refuses(policy, environment, message):
    with pytest.raises((TypeError, ValueError), match=message):
        b.simulate(KEY, policy, environment, horizon=4, n_runs=4)


class Listener(b.Policy):
    """Plays at random, and spells out in base 6 the arms that it hears of in a step."""

    def init(self, problem):
        return jnp.int32(0)

    def select(self, key, state, context):
        return b.random_argmax(key, jnp.zeros(5)), 0 * state

    def update(self, state, feedback):
        return 6 * state + feedback.arm + 1


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
def test_each_reward_arrives_once_after_its_own_delay_and_the_oldest_first(backend):
    late = b.Delayed(b.Bernoulli(np.ones(5)), lambda key, arm: arm, max_delay=4)
    with emulation.using(backend):
        runs = b.simulate(KEY, Listener(), late, horizon=30, n_runs=3, record=True, trace=jnp.copy)
    heard, counts = np.zeros((2, 3, 34), int)
    for (run, step), arm in np.ndenumerate(np.asarray(runs.history.arms)):
        heard[run, step + arm] = 6 * heard[run, step + arm] + arm + 1
        counts[run, step + arm] += 1
    assert counts.max() > 2
    np.testing.assert_array_equal(runs.trace, heard[:, :30])
    np.testing.assert_array_equal(runs.reward, counts[:, :30].cumsum(axis=1))


@pytest.mark.slow
def test_a_drawn_delay_that_never_varies_equals_a_fixed_one():
    worlds = b.Delayed(PAIRS, 3), b.Delayed(PAIRS, lambda key, arms: 3, max_delay=5)
    fixed, drawn = (b.simulate(KEY, b.CombThompson(), w, horizon=60, n_runs=4) for w in worlds)
    chex.assert_trees_all_equal((fixed.regret, fixed.reward), (drawn.regret, drawn.reward))


def test_thompson_rounds_rewards_that_arrive_together_independently():
    def successes(key):
        policy = b.Thompson()
        state = policy.select(key, policy.init(b.Problem(1)), None)[1]
        for _ in range(4):
            state = policy.update(state, b.Feedback(0, 0.3))
        return state.successes[0]

    counts = np.bincount(jax.jit(jax.vmap(successes))(jax.random.split(KEY, 10_000)))
    assert stats.chisquare(counts, 10_000 * stats.binom.pmf(range(5), 4, 0.3)).pvalue > 1e-4
