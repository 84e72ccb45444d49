"""Traces, histories, first states, and the gradient of regret."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import kernax as kx
from kernax import bandits as b
from tests import emulation

KEY, ARMS = jax.random.key(0), b.Bernoulli([0.4, 0.5, 0.6])


class Gradient(b.Policy):
    """Sutton and Barto's gradient bandit, from random preferences."""

    rate: float
    spread: jax.Array

    def start(self, key, problem):
        return self.spread * jax.random.normal(key, (problem.n_arms,))

    def probabilities(self, state, context):
        return jax.nn.softmax(state)

    def select(self, key, state, context):
        return jax.random.categorical(key, state), state

    def update(self, state, feedback):
        played = jnp.arange(len(state)) == feedback.arm
        return state + self.rate * feedback.reward * (played - jax.nn.softmax(state))


def beliefs(state):
    return {"pulls": state.pulls, "means": state.means, "all tried": state.pulls.min() > 0}


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
def test_a_trace_is_the_state_that_the_history_implies_paused_or_not(backend):
    def play(**options):
        sizes = {"horizon": 40, "n_runs": 3, "checkpoints": [0, 7, 7, 25], "record": True}
        return b.simulate(KEY, b.Softmax(0.3), ARMS, trace=beliefs, **sizes, **options)

    with emulation.using(backend):
        paused = play(until=20)
        runs = play(init=paused, until=40)
    played = np.eye(3)[np.asarray(runs.history.arms)]
    for i, time in enumerate(runs.times):
        pulls = played[:, :time].sum(axis=1)
        total = np.einsum("rta,rt->ra", played[:, :time], runs.history.rewards[:, :time])
        np.testing.assert_array_equal(runs.trace["pulls"][:, i], pulls)
        np.testing.assert_allclose(runs.trace["means"][:, i], total / np.maximum(pulls, 1), 1e-6)
        if time == 25:
            chances = special.softmax(total / pulls / 0.3, axis=1)
            expected = chances[np.arange(3), runs.history.arms[:, 25]]
            np.testing.assert_allclose(runs.history.propensities[:, 25], expected, 1e-5)
    assert np.isnan(paused.trace["means"][:, 3:]).all()
    assert (paused.trace["pulls"][:, 3:] == -1).all()


def test_a_history_has_the_contexts():
    x = np.arange(12.0).reshape(6, 2)
    world = b.Classification(x, x[:, 0] > 4)
    history = b.simulate(KEY, b.LinUCB(), world, horizon=30, n_runs=2, record=True).history
    np.testing.assert_array_equal(history.rewards, (history.contexts[..., 0] > 4) == history.arms)
    assert (history.propensities[:, 0] == 0.5).all()


def test_each_run_starts_from_a_draw_of_its_own():
    def first(**options):
        policy = Gradient(0.1, 2.0)
        runs = b.simulate(KEY, policy, ARMS, horizon=1, checkpoints=[0], trace=jnp.copy, **options)
        return runs.trace[:, 0]

    drawn = first(n_runs=500)
    assert abs(drawn.std() - 2) < 0.15
    chex.assert_trees_all_close(first(n_runs=500, first_run=7)[:5], drawn[7:12])


def test_the_hooks_names_stay_free_for_fields_and_helpers():
    class Fixed(b.Policy):
        probabilities: jax.Array
        start: int = kx.data()

        def init(self, problem):
            return ()

        def select(self, key, state, context):
            return jnp.argmax(self.probabilities), state

        def update(self, state, feedback):
            return state

    class Helped(b.UCB1):
        def probabilities(self, weights, eta):
            raise AssertionError

        def start(self, size):
            raise AssertionError

    class Contrary(b.UCB1):
        def select(self, key, state, context):
            return 0, state

    for policy in Fixed([0.0, 1.0, 0.0], 0), Helped(), Contrary():
        runs = jax.eval_shape(lambda p: b.simulate(KEY, p, ARMS, horizon=3, record=True), policy)
        assert runs.history.propensities is None


def exact_regret(policy, means, horizon):
    """The expectation, over every sequence of arms and rewards."""

    def one(arms, rewards):
        def step(state, pull):
            arm, reward = pull
            chance = policy.probabilities(state, None)[arm]
            chance *= jnp.where(reward, means[arm], 1 - means[arm])
            state = policy.select(KEY, state, None)[1]
            return policy.update(state, b.Feedback(arm, reward * 1.0)), chance

        first = policy.start(KEY, b.Problem(2, horizon))
        return jax.lax.scan(step, first, (arms, rewards))[1].prod() * (means.max() - means[arms])

    paths = np.array(list(itertools.product([0, 1], repeat=2 * horizon)))
    return jax.vmap(one)(paths[:, :horizon], paths[:, horizon:]).sum()


@pytest.mark.slow(unless=["Exp3"])
@pytest.mark.parametrize(
    "make",
    [b.Exp3, b.EpsilonGreedy, lambda v: b.Batched(b.Softmax(v), 2), lambda v: Gradient(v, 0.0)],
    ids=["Exp3", "EpsilonGreedy", "Batched", "own"],
)
def test_the_estimates_have_the_exact_gradient_as_their_mean(make):
    means = jnp.array([0.2, 0.9])

    def regrets(value):
        runs = b.simulate(KEY, make(value), b.Bernoulli(means), horizon=4, n_runs=100_000)
        return runs.regret[:, -1]

    exact = jax.jit(jax.grad(lambda value: exact_regret(make(value), means, 4)))(0.5)
    estimates = jax.jit(jax.jacfwd(regrets))(0.5)
    error = estimates.std() / len(estimates) ** 0.5
    assert abs(estimates.mean() - exact) < 4 * error < abs(exact) / 4


@pytest.mark.optimized
def test_softmax_has_the_gradient_of_finite_differences_and_only_for_its_mean():
    def figures(temperature):
        runs = b.simulate(KEY, b.Softmax(temperature), ARMS, horizon=300, n_runs=8192, record=True)
        final = runs.regret[:, -1]
        return final.mean(), final.std(), runs.history.rewards.mean()

    slopes = [jax.grad(lambda t, i=i: figures(t)[i])(0.2) for i in range(3)]
    assert abs(slopes[0] - 46) < 5
    assert np.isnan(slopes[1:]).all()


@pytest.mark.slow(unless=["comparisons"])
@pytest.mark.parametrize(
    ("make", "value"),
    [(b.UCB1, 1.0), (b.EpsilonGreedy, 0.0), (lambda c: b.EpsilonGreedy(lambda t: c / t), 3.0)],
    ids=["comparisons", "arms that are never played", "a closure"],
)
def test_a_gradient_that_the_estimate_would_miss_is_nan(make, value):
    def regret(value):
        return b.simulate(KEY, make(value), ARMS, horizon=30, n_runs=8).regret[:, -1].mean()

    assert np.isnan(jax.jit(jax.grad(regret))(value))


def test_a_lone_run_has_no_gradient():
    slope = jax.grad(lambda t: b.simulate(KEY, b.Softmax(t), ARMS, horizon=9).regret[0, -1])
    assert np.isnan(jax.jit(slope)(0.2))


@pytest.mark.slow
def test_gradients_batch_reach_each_leaf_and_have_no_second_order():
    def regret(policy):
        return b.simulate(KEY, policy, ARMS, horizon=20, n_runs=64).regret[:, -1].mean()

    policies = Gradient(jnp.array([0.1, 0.5]), jnp.ones((2, 3)))
    batch = jax.jit(jax.vmap(jax.grad(regret)))(policies)
    alone = jax.grad(jax.jit(regret))(Gradient(0.5, jnp.ones(3)))
    chex.assert_trees_all_close(jax.tree.map(lambda a: a[1], batch), alone, rtol=1e-3)
    assert np.all(alone.spread != 0)
    assert np.isnan(jax.jit(jax.hessian(lambda t: regret(b.Softmax(t))))(0.2))


def test_the_memory_of_a_gradient_does_not_grow_with_the_horizon():
    def scratch(horizon):
        def regret(t):
            return b.simulate(KEY, b.Softmax(t), ARMS, horizon=horizon, n_runs=64).regret.mean()

        return jax.jit(jax.grad(regret)).lower(0.2).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**7) < 10**6
