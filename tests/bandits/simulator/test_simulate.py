"""The simulator: its accounts, its streams, its transformations and its refusals."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import kernax as kx
from kernax import bandits as b
from kernax._backend.cpu.bandits import runs as cpu_runs
from tests.files.write_version1 import FOLDER, sweep

KEY = jax.random.key(0)
MEANS = np.array([0.3, 0.6, 0.5])
ARMS = b.Gaussian(MEANS, 0.5)


class Greedy(b.Policy):
    def init(self, problem):
        return jnp.zeros(problem.n_arms), jnp.zeros(problem.n_arms)

    def select(self, key, state, context):
        pulls, total = state
        return jnp.argmax(jnp.where(pulls == 0, jnp.inf, total / pulls)), state

    def update(self, state, feedback):
        pulls, total = state
        return pulls.at[feedback.arm].add(1), total.at[feedback.arm].add(feedback.reward)


class Always(b.Policy):
    arm: int = kx.data()

    def init(self, problem):
        return None

    def select(self, key, state, context):
        return self.arm, state

    def update(self, state, feedback):
        return state


def run(policy=None, key=KEY, arms=ARMS, **options):
    defaults = {"horizon": 700, "n_runs": 130, "record": True, "discount": 0.99, "until": 700}
    return b.simulate(key, policy or b.EpsilonGreedy(0.2), arms, **(defaults | options))


whole = functools.cache(run)
# Vectors of another width may round otherwise, which must not tip a choice between these arms.
distinct = functools.partial(run, arms=b.Gaussian(MEANS, 0.005))


def test_the_accounts_agree_with_the_history():
    runs = whole()
    arms, rewards = np.asarray(runs.history.arms), np.asarray(runs.history.rewards, float)
    at = np.asarray(runs.times) - 1
    np.testing.assert_array_equal(runs.times, np.arange(7, 701, 7))
    np.testing.assert_array_equal(runs.pulls, np.eye(3)[arms].sum(axis=1))
    np.testing.assert_allclose(runs.regret, np.cumsum(0.6 - MEANS[arms], axis=1)[:, at], 1e-5)
    np.testing.assert_allclose(runs.reward, np.cumsum(rewards, axis=1)[:, at], 1e-5, 1e-5)
    discounted = np.cumsum(rewards * 0.99 ** np.arange(700), axis=1)[:, at]
    np.testing.assert_allclose(runs.discounted_reward, discounted, 1e-5, 1e-5)
    assert runs.info.converged


@pytest.mark.parametrize(("first_run", "n_runs"), [(77, 1), (100, 21)])
def test_a_run_does_not_depend_on_the_others_or_on_the_checkpoints(first_run, n_runs):
    part = distinct(first_run=first_run, n_runs=n_runs, checkpoints=[7, 343])
    every, rows = distinct(), slice(first_run, first_run + n_runs)
    np.testing.assert_array_equal(part.times, [7, 343, 700])
    np.testing.assert_array_equal(part.history.arms, every.history.arms[rows])
    np.testing.assert_allclose(part.history.rewards, every.history.rewards[rows], 1e-6)
    np.testing.assert_allclose(part.reward, np.asarray(every.reward)[rows, [0, 48, 99]], 1e-6, 1e-6)


@pytest.mark.cpu
def test_a_run_does_not_depend_on_the_cores_or_the_blocks(monkeypatch):
    expected = distinct()
    monkeypatch.setattr(cpu_runs, "_cores", lambda: 3)
    monkeypatch.setattr(cpu_runs, "_WIDEST", 16)
    chex.assert_trees_all_close(distinct(), expected, rtol=1e-6, atol=1e-5)


def test_resuming_gives_the_uninterrupted_result():
    first = run(until=100)
    assert np.isnan(first.regret).all(axis=0).tolist() == (first.times > 100).tolist()
    assert np.all(np.sum(first.pulls, axis=1) == 100)
    copied = jax.tree.map(np.array, run(init=first, until=300))  # As if it had been saved.
    chex.assert_trees_all_equal(run(init=copied), whole())


@pytest.mark.slow
def test_queues_are_saved_at_their_length_and_resume_with_the_padding_of_the_release():
    def play(**options):
        late = b.Delayed(ARMS, 50)
        return b.simulate(KEY, b.SlidingWindowUCB(60), late, horizon=200, n_runs=2, **options)

    paused = play(until=130)
    state = paused._paused["state"]
    assert {a.shape[1:] for a in state} == {(), (3,), (50,), (60,)}
    expected = play(until=200)
    chex.assert_trees_all_equal(play(until=200, init=paused), expected)
    state[:] = [np.pad(a, [(0, 0), (0, 513 - len(a.T))]) if a.size >= 100 else a for a in state]
    chex.assert_trees_all_equal(play(until=200, init=paused), expected)


def test_a_result_saved_in_version_1_resumes():
    paused, ended = (kx.load(FOLDER / f"bandits.{name}.npz") for name in ("Simulation", "Summary"))
    resumed = sweep(until=4, record=True, init=paused)
    expected = sweep(until=4, record=True)  # Its first steps have no propensities to go on from.
    expected = expected.replace(
        history=expected.history.replace(propensities=None, _all_possible=None)
    )
    chex.assert_trees_all_equal(resumed, expected)
    np.testing.assert_allclose(resumed.regret.mean(axis=0), ended.mean, 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": jax.random.key(1)}, "another key"),
        ({"first_run": 1}, "another key, n_runs or first_run"),
        ({"n_runs": 5}, "another key, n_runs"),
        ({"horizon": 800}, "another horizon"),
        ({"checkpoints": 5}, "another set of checkpoints"),
        ({"discount": 0.9}, "another discount"),
        ({"discount": None}, "another discount"),
        ({"record": False}, "another value of record"),
        ({"until": 50}, "until must not be before"),
        ({"policy": b.Thompson}, "policy must be a Policy"),
        ({"policy": Greedy()}, r"another policy\. "),
        ({"policy": b.Softmax(0.2)}, r"another policy\. "),
        ({"policy": b.EpsilonGreedy(0.5)}, "another policy.epsilon"),
        ({"policy": b.EpsilonGreedy(lambda t: 0.2)}, "another policy.epsilon"),
        ({"arms": b.Gaussian(MEANS[::-1], 0.5)}, "another environment.means"),
        ({"arms": b.Bernoulli(MEANS)}, r"another environment\. "),
        ({"arms": lambda key: ARMS}, r"another environment\. "),
    ],
)
def test_resuming_refuses_another_experiment(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(init=run(until=100), **change)


@pytest.mark.parametrize(
    "experiment",
    [
        lambda c: (b.EpsilonGreedy(lambda t: c / t), ARMS),
        lambda c: (b.SlidingWindowUCB(100 * c), ARMS),
        lambda c: (Greedy(), b.RewardTable(np.eye(100)[np.arange(100) * c % 100])),
        lambda c: (Greedy(), lambda key: b.Gaussian(c * jax.random.normal(key, (3,)))),
    ],
    ids=["schedule", "static", "table", "prior"],
)
@pytest.mark.slow(unless=["schedule"])
def test_a_saved_sweep_knows_its_experiment(experiment, tmp_path):
    def resume(c, init, until=4):
        return b.simulate(KEY, *experiment(c), horizon=4, until=until, init=init)

    kx.save(tmp_path / "paused.npz", resume(1, None, until=2))
    paused = kx.load(tmp_path / "paused.npz")
    with pytest.raises(ValueError, match="init was made with another"):
        resume(3, paused)
    assert jax.jit(functools.partial(resume, 1))(paused).pulls.sum() == 4


def test_a_traced_sweep_resumed_with_other_numbers_gives_nan():
    paused = run(until=100)
    resumed = jax.vmap(lambda e: run(b.EpsilonGreedy(e), init=paused))(jnp.array([0.2, 0.5]))
    assert resumed.info.status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]
    assert np.isnan(resumed.summary().mean).all(axis=1).tolist() == [False, True]


def test_keys_decide_the_luck_and_policies_share_it():
    chex.assert_trees_all_equal(run(key=jax.random.PRNGKey(0)), whole())
    assert np.mean(run(key=jax.random.key(1)).history.rewards == whole().history.rewards) < 1e-3
    ours, theirs = whole().history, run(b.EpsilonGreedy(1)).history
    same = np.asarray(ours.arms == theirs.arms)
    assert 0.3 < same.mean() < 0.6
    np.testing.assert_array_equal(np.asarray(ours.rewards)[same], np.asarray(theirs.rewards)[same])


def test_a_sweep_equals_separate_calls_and_flags_only_its_bad_members():
    def experiment(epsilon, scale):
        arms = b.Gaussian(MEANS, scale / 100)
        return b.simulate(KEY, b.EpsilonGreedy(epsilon), arms, horizon=700, n_runs=130)

    sweep = jax.jit(jax.vmap(experiment))(jnp.array([0.2, 1, 2, 0.2]), jnp.array([0.5, 0.5, 1, -1]))
    np.testing.assert_allclose(sweep.regret[0], distinct().regret, 1e-6)
    np.testing.assert_array_equal(sweep.pulls[1], distinct(b.EpsilonGreedy(1)).pulls)
    assert sweep.info.status.tolist() == [0, 0, kx.Status.INVALID_INPUT, kx.Status.INVALID_INPUT]
    assert np.isnan(sweep.regret[2:]).all()
    assert np.all(sweep.pulls[2:] == -1)
    assert sweep.summary().quantiles.shape == (4, 3, 100)
    with pytest.raises(ValueError, match="INVALID_INPUT in 2 of 4"):
        kx.check(sweep)


def test_a_schedule_may_close_over_the_values_of_a_sweep():
    def pulls(c):
        return b.simulate(KEY, b.EpsilonGreedy(lambda t: c), ARMS, horizon=300, n_runs=300).pulls

    greedy, uniform = jax.vmap(pulls)(jnp.array([0.0, 1.0])).mean(axis=1)
    np.testing.assert_allclose(uniform, 100, 0.03)
    assert greedy[1] > 120


def test_a_beta_arm_near_zero_has_a_derivative():
    def reward(means):
        arms = b.Beta(means, 1.0)
        return b.simulate(KEY, b.RoundRobin(), arms, horizon=200, n_runs=64).reward[:, -1].mean()

    slope = jax.jvp(reward, (jnp.array([0.05, 0.6]),), (jnp.ones(2),))[1]
    np.testing.assert_allclose(slope, 200, rtol=0.1)  # Each pull gains what its mean does.


def test_summary():
    summary, rewards = whole().summary("reward", quantiles=[0.25, 1]), np.asarray(whole().reward)
    np.testing.assert_allclose(summary.mean, rewards.mean(axis=0), 1e-5)
    np.testing.assert_allclose(summary.standard_error, stats.sem(rewards), 1e-4)
    np.testing.assert_allclose(summary.quantiles, np.quantile(rewards, [0.25, 1], axis=0), 1e-5)
    with pytest.raises(ValueError, match="quantity must be one of"):
        whole().summary("cost")


def test_own_policy_and_environment_match_a_python_loop_and_compile_once():
    traces = []

    class Tiring(b.Environment):
        """An arm pays less the more it has been pulled."""

        rates: jax.Array
        n_arms: int = kx.static()

        def init(self, key):
            return jnp.zeros(self.n_arms)

        def expected_rewards(self, state, context):
            return 1 / (2 + self.rates * state) + self.rates / 10

        def step(self, key, state, context, arm):
            traces.append(arm)
            return self.expected_rewards(state, context)[arm], state.at[arm].add(1)

    for rates in np.array([[0.3, 1.1, 0.7], [2.0, 0.1, 0.9]]):
        pulls, total, regret = np.zeros(3), np.zeros(3), 0
        for step in range(50):
            arm = step if step < 3 else np.argmax(total / pulls)
            means = 1 / (2 + rates * pulls) + rates / 10
            pulls[arm], total[arm] = pulls[arm] + 1, total[arm] + means[arm]
            regret += means.max() - means[arm]
        runs = b.simulate(KEY, Greedy(), Tiring(rates, 3), horizon=50, n_runs=200)
        np.testing.assert_array_equal(runs.pulls, [pulls] * 200)
        np.testing.assert_allclose(runs.regret[:, -1], regret, 1e-5)
    assert len(traces) == 1


class Halfway(b.Policy):
    """Changes arms at a step that it works out in Python."""

    def init(self, problem):
        return jnp.int32(0), len(range(problem.horizon // 2))

    def select(self, key, state, context):
        return (state[0] >= state[1]).astype(int), state

    def update(self, state, feedback):
        return state[0] + 1, state[1]


class Allowance(b.Bernoulli):
    def problem(self, horizon):
        return super().problem(horizon).replace(costs=np.ones(2), budget=horizon - 3)


@pytest.mark.cpu
@pytest.mark.parametrize("paused", [False, True])
def test_a_new_horizon_compiles_nothing_and_is_obeyed(paused, caplog):
    def play(horizon):
        arms = Allowance([0, 1])
        call = functools.partial(b.simulate, KEY, Halfway(), arms, horizon=horizon, n_runs=5)
        return call(init=call(until=7)) if paused else call()

    def count_programs():
        return caplog.text.count("Finished XLA compilation")

    with jax.log_compiles():
        play(300)
        first = count_programs()
        results = {horizon: play(horizon) for horizon in (301, 20, 30_000)}
    assert count_programs() == first > 0
    for horizon, runs in results.items():
        assert len(runs.times) == min(horizon, 100)
        np.testing.assert_array_equal(runs.pulls, [[horizon // 2, (horizon + 1) // 2 - 3]] * 5)
        np.testing.assert_array_equal(runs.regret, [np.minimum(runs.times, horizon // 2)] * 5)


def test_own_draws_are_independent_and_a_key_can_be_kept_in_the_state(x64):
    class Dice(b.Policy):
        def init(self, problem):
            return jax.random.key(0)

        def select(self, key, state, context):
            return jax.random.randint(key, (), 0, 3), key

        def update(self, state, feedback):
            return state

    runs = b.simulate(KEY, Dice(), ARMS, horizon=200, n_runs=128, record=True, until=200)
    arms = np.asarray(runs.history.arms)
    for pairs in (3 * arms[::2] + arms[1::2], 3 * arms[:, ::2] + arms[:, 1::2]):
        assert stats.chisquare(np.bincount(pairs.ravel())).pvalue > 1e-4
    np.testing.assert_allclose(runs.regret[:, -1], np.sum(0.6 - MEANS[arms], axis=1), 1e-13)


def test_a_fresh_instance_for_each_run():
    def prior(key):
        return b.Bernoulli(jax.random.uniform(key, (2,)))

    runs = b.simulate(KEY, Always(0), prior, horizon=1, n_runs=4000)
    gaps = np.asarray(runs.regret[:, 0])
    assert stats.binomtest(np.sum(gaps > 0), 4000).pvalue > 1e-4
    assert stats.kstest(gaps[gaps > 0], stats.beta(1, 2).cdf).pvalue > 1e-4
    later = b.simulate(KEY, Always(0), prior, horizon=1, n_runs=4000, first_run=1000)
    np.testing.assert_array_equal(later.regret[:3000], runs.regret[1000:])
    with pytest.raises(ValueError, match=r"environment.means must be within \[0, 1\]"):
        b.simulate(
            KEY, Always(0), lambda k: b.Bernoulli(1.1 * prior(k).means), horizon=1, n_runs=4000
        )


@pytest.mark.parametrize("policy", [b.UCB1(), b.EpsilonGreedy(0)], ids=repr)
def test_ties_are_broken_at_random(policy):
    runs = b.simulate(KEY, policy, b.Bernoulli([0.5] * 3), horizon=1, n_runs=3000)
    assert stats.chisquare(np.sum(runs.pulls, axis=0)).pvalue > 1e-4


def test_long_sums_neither_stall_nor_drift():
    def always(arm, means, until):
        times = [10**7, 2**24 + 100]
        arms = b.Bernoulli(means)
        return b.simulate(KEY, Always(arm), arms, horizon=times[1], checkpoints=times, until=until)

    runs = always(0, [1, 0], 2**24 + 100)
    assert runs.pulls.tolist() == [[16_777_316, 0]]
    assert runs.reward[0, -1] == 16_777_316
    np.testing.assert_allclose(always(1, [0.1, 0], 10**7).regret[0, 0], 1e6, 5e-6)


def test_a_policys_own_sums_do_not_stall():
    policy = b.UCB1()
    state = policy.init(b.Problem(2))
    state = state._replace(pulls=state.pulls + 2**24, rewards=state.rewards.add(2.0**24))
    state = jax.lax.fori_loop(0, 1000, lambda _, s: policy.update(s, b.Feedback(0, 1.0)), state)
    assert state.pulls.tolist() == state.rewards.value.tolist() == [2**24 + 1000, 2**24]


@pytest.mark.parametrize(
    ("policy", "estimate"),
    [
        (b.UCB1(), lambda state: state.means),
        (b.DiscountedUCB(0.99999), lambda state: state.rewards.value / state.pulls.value),
        (b.LinUCB(ridge=1e-6), lambda state: state.coefficients.value),
    ],
    ids=["UCB1", "DiscountedUCB", "LinUCB"],
)
def test_an_offset_in_the_rewards_does_not_bias_a_policys_estimate(policy, estimate):
    def update(state, reward):
        return policy.update(state, b.Feedback(0, reward, context=np.ones(1))), None

    rewards = np.repeat(np.float32([1000.25, 1000.75]), 50_000)
    weights = getattr(policy, "discount", 1.0) ** np.arange(len(rewards))[::-1]
    state = policy.init(b.Problem(1, len(rewards), family="gaussian", context=np.ones(1)))
    found = estimate(jax.lax.scan(update, state, rewards)[0])
    np.testing.assert_allclose(found.item(), np.average(rewards, weights=weights), 0, 2e-3)


@pytest.mark.parametrize("policy", [b.Exp3(), b.Hedge()], ids=repr)
def test_weights_stay_finite(policy):
    runs = b.simulate(KEY, policy, b.Bernoulli([0, 1, 0]), horizon=10**5, n_runs=16, until=10**5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(runs))
    assert runs.regret[:, -1].mean() < 1510


def test_memory_does_not_grow_with_the_horizon():
    def experiment(key):
        return b.simulate(key, Always(0), ARMS, horizon=2 * 10**9, n_runs=8).regret

    assert jax.jit(experiment).lower(KEY).compile().memory_analysis().temp_size_in_bytes < 10**5


def test_progress(capsys):
    b.simulate(KEY, Always(0), ARMS, horizon=1000, n_runs=130, progress=True)
    jax.effects_barrier()
    assert "1000/1000" in capsys.readouterr().err


def test_an_arm_that_does_not_exist_is_reported():
    for arm in (-1, 3):
        with pytest.raises(ValueError, match="an arm outside 0 to n_arms - 1"):
            b.simulate(KEY, Always(arm), ARMS, horizon=5)


class Unpaired(Always):
    def select(self, key, state, context):
        return self.arm


class Growing(Always):
    def update(self, state, feedback):
        return feedback.reward


class Unmarked(b.Environment):
    n_arms: int = 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 1e3}, "horizon must be an integer"),
        ({"horizon": 2**31}, "horizon must be at most"),
        ({"horizon": 10**9, "n_runs": 10**4, "record": True}, "The result needs"),
        ({"until": 11}, "until must be at most the horizon"),
        ({"checkpoints": [5, 11]}, r"checkpoints\[1\] is 11"),
        ({"checkpoints": [2.5]}, "whole numbers"),
        ({"checkpoints": [5, 2]}, "increasing order"),
        ({"discount": 1.5}, "discount must be at most 1"),
        ({"first_run": -1}, "first_run must be at least 0"),
        ({"record": "no"}, "record must be True or False"),
        ({"key": 0}, "key must be one random key"),
        ({"policy": Always(0.5)}, "must return one integer arm"),
        ({"policy": Unpaired(0)}, r"must return a pair \(arm, state\)"),
        ({"policy": Growing(0)}, "must keep its shapes and types"),
        ({"environment": [0.1, 0.2]}, "environment must be a"),
        ({"environment": Unmarked()}, r"marked with kx.static\(\)"),
        ({"environment": b.Bernoulli([0.5, 1.2])}, r"within \[0, 1\], but environment.means\[1\]"),
        ({"environment": b.Bernoulli([[0.5, 0.2]])}, r"must have shape \(n_arms,\)"),
        ({"environment": b.Gaussian([0, np.inf])}, "environment.means must be finite"),
        ({"environment": b.Exponential([0, 1])}, "environment.means must be positive"),
        ({"environment": b.RewardTable(np.ones((9, 2)))}, "has 9 rows, but the horizon is 10"),
        ({"environment": b.Markov([[[0.5, 0.4], [0, 1]]], [[0, 1]])}, "as in a distribution"),
        ({"environment": b.Markov([np.eye(2)], [[0, 1]], start=2)}, "a state from 0 to 1"),
        ({"environment": b.ExpertAdvice(ARMS, [[0.5, 0.6, 0]])}, "as in a distribution"),
        ({"environment": b.ExpertAdvice(ARMS, [[0.5, 0.5]])}, r"shape \(n_experts, 3\)"),
        ({"environment": b.Budgeted(ARMS, [1, 0, 1], 5)}, "environment.costs must be positive"),
        ({"environment": b.Piecewise([ARMS, b.Poisson(MEANS)], [5])}, "of one family"),
        ({"environment": b.Piecewise([ARMS] * 3, [5, 2])}, "increasing order"),
        ({"environment": b.Linear([1, 2], np.eye(3))}, "Linear needs coefficients of shape"),
        ({"environment": b.Classification([0, 1], [0, 2], classes=[0, 1])}, "one of classes"),
        ({"environment": b.Classification([0, np.nan], [0, 1])}, "row 1 holds NaN"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"key": KEY, "policy": Always(0), "environment": ARMS, "horizon": 10} | change
    with pytest.raises((ValueError, TypeError), match=message):
        b.simulate(**arguments)
