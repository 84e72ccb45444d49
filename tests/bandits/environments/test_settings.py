"""Adversaries, delays, budgets and contexts: each against a direct computation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import kernax as kx
from kernax import bandits as b

KEY = jax.random.key(0)


def recorded(policy, environment, horizon, n_runs=4):
    runs = b.simulate(
        KEY, policy, environment, horizon=horizon, n_runs=n_runs, checkpoints=horizon, record=True
    )
    return jax.tree.map(np.asarray, runs)


@pytest.mark.parametrize("switches", [0, 2])
def test_regret_on_a_table_is_against_the_best_of_all_sequences(switches):
    table = np.random.default_rng(1).normal(size=(7, 3))
    runs = recorded(b.RoundRobin(), b.RewardTable(table, switches=switches), 7)
    sequences = np.array(list(itertools.product(range(3), repeat=7)))
    allowed = sequences[np.count_nonzero(np.diff(sequences), axis=1) <= switches]
    best = np.cumsum(table[np.arange(7), allowed], axis=1).max(axis=0)
    earned = np.cumsum(table[np.arange(7), np.arange(7) % 3])
    np.testing.assert_allclose(runs.regret[0], best - earned, atol=1e-5)


def test_exp3s_follows_switches_that_exp3_misses():
    table = b.RewardTable(np.repeat(np.eye(2)[[0, 1, 0, 1]], 10_000, axis=0), switches=3)
    regrets = [
        b.simulate(KEY, policy, table, horizon=40_000, n_runs=16).regret[:, -1].mean()
        for policy in (b.Exp3S(3), b.Exp3())
    ]
    assert regrets[0] < b.regret_bound(b.Exp3S(3), table, horizon=40_000) < regrets[1]
    with pytest.raises(ValueError, match="does not cover the rivals"):
        b.regret_bound(b.Exp3(), table, horizon=40_000)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (b.Hedge(), np.sqrt(1000 * np.log(4) / 2)),
        (b.Hedge(0.5), np.log(4) / 0.5 + 0.5 * 1000 / 8),
        (b.Exp3(), np.sqrt(2 * 4000 * np.log(4))),
        (b.Exp3P(), np.sqrt(4000 / np.log(4)) * np.log(20) + 5.15 * np.sqrt(4000 * np.log(4))),
        (b.Exp3IX(), 2 * np.sqrt(8000 * np.log(4)) + (np.sqrt(8000 / np.log(4)) + 1) * np.log(40)),
        (b.Exp3S(2), 2 * np.sqrt((np.e - 1) * 4000 * (3 * np.log(4000) + np.e))),
        (b.TsallisINF(), 4 * np.sqrt(4000) + 1),
    ],
    ids=repr,
)
def test_regret_bounds_are_those_of_the_papers(policy, expected):
    found = b.regret_bound(policy, b.Bernoulli([0.5] * 4), horizon=1000)
    np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (b.RewardTable(3 * np.eye(2)), r"within \[0, 1\]"),
        (b.Budgeted(b.RewardTable(np.eye(2)), [1, 2], 5), "no budget or delay"),
        (b.Delayed(b.RewardTable(np.eye(2)), 1), "no budget or delay"),
    ],
)
def test_no_bound_is_given_outside_its_assumptions(environment, message):
    with pytest.raises(ValueError, match=message):
        b.regret_bound(b.Exp3(), environment, horizon=2)


def test_an_adversary_sees_the_past_plays_and_exp3ix_withstands_it():
    def spite(key, pulls, last_arm):
        return 0.7 * (jnp.arange(3) != last_arm) + 0.3 * (pulls < pulls.max())

    runs = recorded(b.Exp3IX(), adversary := b.Adversary(spite, 3), 1000, n_runs=16)
    played = np.eye(3)[runs.history.arms]
    pulls, last = played.cumsum(axis=1) - played, np.pad(played, [(0, 0), (1, 0), (0, 0)])[:, :-1]
    table = 0.7 * (1 - last) + 0.3 * (pulls < pulls.max(axis=2, keepdims=True))
    earned = np.sum(table * played, axis=2)
    np.testing.assert_allclose(runs.history.rewards, earned, 1e-6)
    np.testing.assert_allclose(runs.regret, table.cumsum(1).max(2) - earned.cumsum(1), atol=2e-3)
    assert runs.regret.max() < b.regret_bound(b.Exp3IX(), adversary, horizon=1000)


def test_a_table_outside_a_policys_range_is_reported():
    with pytest.raises(ValueError, match="reward outside the range"):
        b.simulate(KEY, b.Exp3(), b.RewardTable(np.full((5, 2), 3.0)), horizon=5)


def test_regret_with_advice_is_against_the_best_expert():
    rng = np.random.default_rng(0)
    table, advice = rng.random((30, 3)), rng.dirichlet(np.ones(3), (30, 5))
    runs = recorded(b.Exp4(), b.ExpertAdvice(b.RewardTable(table), advice), 30)
    best = np.einsum("tmk,tk->tm", advice, table).cumsum(axis=0).max(axis=1)
    np.testing.assert_allclose(runs.regret + runs.reward, [best] * 4, 1e-5)


def test_exp4_finds_the_classifier_among_its_experts():
    x = np.linspace(0, 1, 200)

    def stumps(key, point):
        return jax.nn.one_hot(1 * (point > jnp.linspace(0.1, 0.9, 9)), 2)

    advised = b.ExpertAdvice(b.Classification(x, x > 0.3), stumps)
    runs = b.simulate(KEY, b.Exp4(), advised, horizon=4000, n_runs=16)
    np.testing.assert_allclose(runs.regret[:, -1] + runs.reward[:, -1], 4000)
    assert runs.regret[:, -1].mean() < b.regret_bound(b.Exp4(), advised, horizon=4000)


@pytest.mark.parametrize("delay", [1, 60])
def test_a_delay_shifts_the_rewards_and_the_policy_waits_for_them(delay):
    table = np.random.default_rng(0).random((200, 3))
    runs = recorded(b.UCB1(), b.Delayed(b.RewardTable(table), delay), 200)
    arms, paid = runs.history.arms[0], table[np.arange(200), runs.history.arms[0]]
    np.testing.assert_allclose(
        runs.history.rewards[0], [np.nan] * delay + list(paid[:-delay]), 1e-6
    )
    for step in range(delay + 1, 200):
        known = np.eye(3)[arms[: step - delay]]
        n = known.sum(axis=0) + 1e-30
        scores = paid[: step - delay] @ known / n + np.sqrt(2 * np.log(step - delay + 1e-9) / n)
        assert scores[arms[step]] >= scores.max() - 1e-5


def test_explore_then_commit_picks_the_best_arm_although_a_delay_makes_it_overshoot():
    late = b.Delayed(b.Bernoulli([0, 1, 0]), 7)
    assert np.all(recorded(b.ExploreThenCommit(2), late, 60).history.arms[:, -1] == 1)


def test_a_run_ends_at_the_first_pull_that_it_cannot_afford():
    def spend(costs, budget):
        return recorded(b.RoundRobin(), b.Budgeted(b.Bernoulli([1, 0.5]), costs, budget), 12)

    runs = spend([3, 1], 10.5)  # The fifth pull is too dear, and no cheaper one may follow.
    assert runs.history.arms[0].tolist() == [0, 1, 0, 1] + [-1] * 8
    assert runs.cost[0].tolist() == [3, 4, 7] + [8] * 9
    np.testing.assert_allclose(runs.regret[:, -1], 2 * (3 * 0.5 - 1), 1e-6)
    assert spend([0.1, 0.1], 1).pulls[0].tolist() == [5, 5]


class Watch(b.Policy):
    """Follows `leader`, and fails the run if `follower` would have chosen another arm."""

    leader: b.Policy
    follower: b.Policy

    def init(self, problem):
        return self.leader.init(problem), self.follower.init(problem)

    def select(self, key, state, context):
        arm, _ = self.leader.select(key, state[0], context)
        return jnp.where(self.follower.select(key, state[1], context)[0] == arm, arm, -1), state

    def update(self, state, feedback):
        return self.leader.update(state[0], feedback), self.follower.update(state[1], feedback)


def blobs():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    return 3 * np.eye(3, 4)[y] + rng.normal(size=(300, 4)), 10 * y - 5


@pytest.mark.parametrize(
    "environment",
    [
        b.Linear([1, -1, 0.5], lambda key: jax.random.normal(key, (4, 3))),
        b.Delayed(b.Classification(*blobs()), 2),
    ],
    ids=["per arm", "shared"],
)
def test_kernel_ucb_with_a_linear_kernel_is_linucb(environment):
    pair = Watch(b.LinUCB(0.7, ridge=2), b.KernelUCB(kx.kernels.Linear(), alpha=0.7, ridge=2))
    runs = b.simulate(KEY, pair, environment, horizon=80, n_runs=4)
    assert runs.regret[:, -1].mean() < 80 / 3  # Uniform play loses twice that or more.


def test_kernel_ucb_tells_close_widths_apart_on_large_linear_contexts():
    policy, rng = b.KernelUCB(kx.kernels.Linear()), np.random.default_rng(0)
    seen, pairs = 30 * rng.normal(size=(200, 2)), rng.normal(size=(50, 2, 2))
    inverse = np.linalg.inv(np.eye(2) + seen.T @ seen)
    widths = np.sqrt(np.sum(pairs @ inverse * pairs, axis=2, keepdims=True))
    pairs *= np.array([[0.1], [0.1005]]) / widths  # The second is wider by 0.5%.

    @jax.jit
    def choices(seen, pairs):
        def learn(state, x):
            return policy.update(state, b.Feedback(0, 0.0, context=jnp.stack([x, x]))), None

        problem = b.Problem(2, 200, context=pairs[0], context_kind="per_arm")
        state = jax.lax.scan(learn, policy.init(problem), seen)[0]
        return jax.vmap(lambda pair: policy.select(KEY, state, pair)[0])(pairs)

    np.testing.assert_array_equal(choices(seen, pairs), 1)


def test_kernel_ucb_learns_what_no_linear_model_can():
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    parity = b.Classification(x, x[:, 0] * x[:, 1] > 0)
    runs = b.simulate(KEY, b.KernelUCB(kx.kernels.Gaussian(0.4)), parity, horizon=200, n_runs=4)
    assert runs.regret[:, -1].mean() < 0.25 * 200


def test_kernel_ucb_by_hand_on_numbered_arms():
    policy = b.KernelUCB(kx.kernels.Precomputed([[1, 0, 0.9], [0, 1, 0], [0.9, 0, 1]]), alpha=0)
    select, update = jax.jit(policy.select), jax.jit(policy.update)
    state = update(policy.init(b.Problem(3, horizon=1)), b.Feedback(0, -1.0))
    assert select(KEY, state, None)[0] == 1
    assert select(KEY, update(state, b.Feedback(1, 0.0)), None)[0] == -1  # Beyond the horizon.
    with pytest.raises(ValueError, match="KernelUCB at horizon 10,000,000 needs"):
        policy.init(b.Problem(3, horizon=10**7))


def test_recursive_least_squares_survives_large_features_and_many_steps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 1, 3)) + np.array([300, 300, 0])
    y = x[:, 0] @ [1, -1, 2] + rng.normal(size=len(x))
    policy = b.LinUCB()

    def step(state, row):
        return policy.update(state, b.Feedback(0, row[1], context=row[0])), None

    state, _ = jax.lax.scan(step, policy.init(b.Problem(1, context=x[0])), (x, y))
    precision, root = np.eye(3) + x[:, 0].T @ x[:, 0], np.asarray(state.root.value, float)
    np.testing.assert_allclose(
        state.coefficients.value, np.linalg.solve(precision, y @ x[:, 0]), 1e-4
    )
    np.testing.assert_allclose(root @ precision @ root.T, np.eye(3), atol=1e-3)
    with pytest.raises(ValueError, match=r"Pass Feedback\(arm, reward, context=context\)"):
        policy.update(state, b.Feedback(0, 1.0))


def test_classification_draws_rows_evenly_and_keeps_wide_labels_apart():
    labels = np.array([2**40 + 1, 2**40, 2**40 + 1, 2**40 + 1])
    runs = recorded(b.RoundRobin(), b.Classification(np.arange(4.0), labels), 1, n_runs=2000)
    assert stats.binomtest(int(runs.reward.sum()), 2000, 0.25).pvalue > 1e-4


def test_kernel_ucb_in_strips_equals_linucb_and_is_saved_whole():
    world = b.Linear([1.0, -1.0], lambda key: jax.random.normal(key, (4, 2)), 0.5)

    def play(policy, **options):
        return b.simulate(KEY, policy, world, horizon=400, n_runs=2, **options)

    policy = b.KernelUCB(kx.kernels.Linear())
    paused = play(policy, until=200)
    assert (2, 400, 400) in [leaf.shape for leaf in paused._paused["state"]]
    np.testing.assert_allclose(play(policy, init=paused).regret, play(b.LinUCB()).regret, 1e-5)
