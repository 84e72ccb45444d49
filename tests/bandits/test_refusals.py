"""Experiments that could give a plausible wrong number are right, or refused with the cause."""

import signal
import threading
import time
import tracemalloc
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from kernax import bandits as b
from kernax._backend.bandits.totals import Sum, is_short
from tests.emulation import using
from tests.files.write_release_0_1 import SWEEPS

KEY, COINS = jax.random.key(0), b.Bernoulli([0.4, 0.5, 0.6])
X = np.random.default_rng(0).normal(size=(2000, 3))


def classify(policy, x, **sizes):
    return b.simulate(KEY, policy, b.Classification(x, X.argmax(axis=1)), **sizes)


def test_linucb_learns_from_features_of_any_scale():
    runs = classify(b.LinUCB(), 1e7 * X, horizon=1000, n_runs=64)
    assert_allclose(runs.regret[:, -1].mean(), 53.75, 0.01)  # By Potter's form in float64.


@pytest.mark.parametrize(
    ("policy", "x"),
    [
        (b.LinUCB(), np.float32(1e6 + X)),
        (b.LinearThompson(), np.float32(1e6 + X)),
        (b.KernelUCB(kx.kernels.Linear()), 1e3 * X),
    ],
    ids=["LinUCB", "LinearThompson", "KernelUCB"],
)
@pytest.mark.slow(unless=["LinUCB"])
def test_contexts_that_rounding_swamps_are_refused(policy, x):
    with pytest.raises(kx.NumericalError, match="Standardise") as refusal:
        classify(policy, x, horizon=50)
    runs = refusal.value.result
    assert (runs.info.status, runs.info.refused) == (kx.Status.ILL_CONDITIONED, True)
    assert np.isnan([runs.summary().mean, runs.summary("reward").mean]).all()


class Own(b.Environment):
    means: jax.Array
    n_arms = 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Own([1e8, 1e8 + 1]),
        lambda: b.Gaussian([1e8, 1e8 + 1]),
        lambda: b.Gaussian(np.float32([1e8, 1e8 + 16])),
        lambda: b.Poisson([1e8, 1e8 + 1]),
        lambda: b.Bernoulli([0.5, 0.5 + 1e-9]),
        lambda: b.RewardTable(1e8 + np.eye(2)),
        lambda: b.Markov([np.eye(2)] * 2, 1e8 + np.eye(2)),
        lambda: b.Linear([1e8, 1], [[1, 0], [1, 1]]),
        lambda: b.Linear([1e8, 1], lambda key: jnp.array([[1, 0], [1, 1]])),
        lambda: b.Classification(1.7e9 + 60.0 * np.arange(1440), np.arange(1440) % 2),
    ],
)
def test_differences_that_float32_would_lose_are_refused(make):
    with pytest.raises(kx.NumericalError, match="Subtract"):
        b.simulate(KEY, b.UCB1(), make(), horizon=2)


def test_by_hand_a_reward_that_float32_would_move_is_refused():
    policy = b.UCB1()
    with pytest.raises(kx.NumericalError, match="Subtract"):
        policy.update(policy.init(b.Problem(2)), b.Feedback(0, 1e8 + 1))


def test_traced_means_that_float32_has_merged_give_nan():
    def regret(offset):
        arms = b.Gaussian(offset + jnp.arange(2.0))
        return b.simulate(KEY, b.UCB1(), arms, horizon=2).regret[0, -1]

    assert_array_equal(jax.vmap(regret)(jnp.array([0, 1e4, 1e8])), [1, 1, np.nan])


def test_a_discount_near_1_keeps_its_digits():
    arms, discount, steps = b.Bernoulli([1]), 1 - 1e-6, 2 * 10**6
    runs = b.simulate(KEY, b.RoundRobin(), arms, horizon=steps, discount=discount)
    assert_allclose(runs.discounted_reward[0, -1], (1 - discount**steps) / (1 - discount), 1e-5)
    with pytest.raises(kx.NumericalError, match="discount is too near 1"):
        b.optimal_value([[[1]]], [[1]], discount)


def test_exponential_limits_refuse_rewards_of_0():
    policy = b.KLUCB(family="exponential")
    with pytest.raises(ValueError, match="assumes exponential rewards"):
        b.simulate(KEY, policy, b.Bernoulli([0.3, 0.5]), horizon=20_000)
    with pytest.raises(ValueError, match="first reward is 0"):
        policy.update(policy.init(b.Problem(2)), b.Feedback(0, 0.0))


def test_track_and_stop_finds_the_best_exponential_arm():
    found = b.identify(KEY, b.TrackAndStop(0.05), b.Exponential([1.0, 2.0]), n_runs=16)
    assert_array_equal(found.arm, 1)


def by_hand(name):
    policy, environment = SWEEPS[name]()
    problem, state = (
        environment.problem(20 if name != "BayesOptimal" else None),
        environment.init(KEY),
    )
    context = environment.observe(KEY, state)

    def feedback(arm, reward=1.0):
        return b.Feedback(arm, reward, context=context, rewards=np.ones(problem.n_arms))

    return policy, policy.init(problem), context, feedback, problem.n_arms


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow(unless=["UCB1", "Thompson", "Exp4"])
def test_by_hand_a_wrong_pull_is_refused_in_every_mode(name):
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans(True):
        policy, state, context, feedback, n_arms = by_hand(name)
        arm, state = jax.jit(policy.select)(KEY, state, context)
        state = jax.jit(policy.update)(state, feedback(n_arms - 1))
    assert 0 <= arm < n_arms
    for arm in (-1, n_arms, 0.5):
        with pytest.raises(ValueError, match=f"arms 0 to {n_arms - 1}"):
            policy.update(state, feedback(arm))
    with pytest.raises(ValueError, match="reward must be finite"):
        policy.update(state, feedback(0, np.nan))
    if state is not None:
        spoilt = jax.jit(policy.update)(state, feedback(n_arms))
        assert jax.jit(policy.select)(KEY, spoilt, context)[0] == -1


def test_by_hand_a_reward_out_of_range_is_refused_unless_it_has_not_arrived():
    policy, state, *_ = by_hand("Thompson")
    with pytest.raises(ValueError, match=r"within \[0, 1\].* but is 5"):
        policy.update(state, b.Feedback(0, 5))
    with pytest.raises(ValueError, match="state holds NaN"):
        policy.select(KEY, jax.jit(policy.update)(state, b.Feedback(0, 5)), None)
    chex.assert_trees_all_equal(policy.update(state, b.Feedback(-1, 5, valid=False)), state)


class Careless(b.Policy):
    """From its fourth step it divides 0 by 0 for an arm that has never paid."""

    size: int = 3

    def init(self, problem):
        return jnp.zeros(3), jnp.int32(0)

    def select(self, key, state, context):
        wins, step = state
        return jnp.where(step < 3, step, b.random_argmax(key, wins / wins)), state

    def update(self, state, feedback):
        return state[0].at[feedback.arm].add(feedback.reward), state[1] + 1


class Spoiling(Careless):
    def update(self, state, feedback):
        wins, step = super().update(state, feedback)
        return jnp.where(step == 2, wins / wins, wins), step


@pytest.mark.parametrize(
    ("policy", "environment", "message"),
    [
        (Careless(), b.Bernoulli([1, 0, 1]), r"run 7, at step 3 .* Careless played -1.* 0 / 0"),
        (Spoiling(), b.Bernoulli([1, 1, 1]), r"state\[0\] has held NaN since step 1"),
        (b.Thompson(), b.RewardTable([[1], [5], [1], [1]]), "range .* at step 1, .* paid 5"),
        (b.UCB1(), b.Adversary(lambda k, n, a: 1 / (2 - n), 1), "step 2 .* reward .*not finite"),
    ],
    ids=["scores", "state", "range", "reward"],
)
@pytest.mark.slow(unless=["scores", "range"])
def test_a_failure_names_its_run_step_and_cause(policy, environment, message):
    with pytest.raises(ValueError, match=message):
        b.simulate(KEY, policy, environment, horizon=4, first_run=7)


def test_a_parameter_used_as_a_size_is_named():
    class Sized(Careless):
        def init(self, problem):
            return jnp.zeros(self.size), jnp.int32(0)

    class Sliced(Careless):
        def select(self, key, state, context):
            return state[0][: self.size].argmax(), state

    for policy in Sized(), Sliced():
        with pytest.raises(TypeError, match=r"ed\.size is a parameter.*kx\.static\(\)"):
            b.simulate(KEY, policy, COINS, horizon=4)


def regret(policy, arms=COINS):
    return b.simulate(KEY, policy, arms, horizon=30).regret[:, -1].mean()


DERIVATIVES = {
    "forward": jax.jacfwd(lambda a: regret(b.Thompson(a))),
    "reverse": jax.grad(lambda a: regret(b.Thompson(a))),
    "second": jax.hessian(lambda t: regret(b.Softmax(t))),
    "schedule": jax.jit(jax.grad(lambda c: regret(b.EpsilonGreedy(lambda t: c / t)))),
    "noise": jax.grad(lambda s: regret(b.UCB1(), b.Gaussian([0, 1], s))),
    "prior": jax.grad(lambda p: regret(b.UCB1(), lambda key: b.Bernoulli([p, 0.5]))),
    "pulls": jax.grad(lambda e: b.identify(KEY, b.LUCB(e, 0.1), COINS).pulls[0]),
}


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.slow(unless=["forward", "schedule", "second"])
def test_a_derivative_through_choices_is_nan(name):
    assert np.isnan(DERIVATIVES[name](0.2))


def test_the_derivative_in_the_discount_is_right():
    def reward(discount):
        runs = b.simulate(KEY, b.UCB1(), b.Bernoulli([1, 1]), horizon=3, discount=discount)
        return runs.discounted_reward[0, -1]

    assert_allclose(jax.jvp(reward, (0.5,), (1.0,)), [1.75, 2], 1e-6)  # 1 + γ + γ²


def wide(key):
    return b.Bernoulli(jax.random.uniform(key, (10**6,)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: b.simulate(KEY, b.UCB1(), COINS, horizon=10**4, n_runs=10**9),
        lambda: b.simulate(KEY, b.UCB1(), COINS, horizon=10**9, checkpoints=10**9, n_runs=10**3),
        lambda: b.simulate(KEY, b.UCB1(), wide, horizon=1, n_runs=10**8),
        lambda: b.simulate(KEY, b.SlidingWindowUCB(10**5), COINS, horizon=1, n_runs=10**8, until=1),
        lambda: b.simulate(KEY, b.SlidingWindowUCB(10**12), COINS, horizon=1),
        lambda: b.simulate(KEY, b.UCB1(), b.Delayed(COINS, 10**12), horizon=1),
        lambda: b.simulate(KEY, b.UCB1(), b.RewardTable([[1]], switches=10**12), horizon=1),
        lambda: b.identify(KEY, b.LUCB(0.1, 0.1), COINS, n_runs=10**12),
        lambda: b.UCB1().init(b.Problem(10**12)),
        lambda: b.LinUCB().init(b.Problem(3, context=np.zeros(10**6))),
        lambda: b.Gittins(0.9, depth=10**6),
        lambda: b.bernoulli_gittins_index(1, 1, 0.9, depth=10**12),
        lambda: b.kl_confidence_limits(np.ones((10**6, 1)), np.ones((1, 10**6)), 1),
        lambda: b.optimal_value([np.eye(2)] * 2000, np.ones((2000, 2)), 0.5),
    ],
)
def test_a_size_is_refused_before_anything_is_built(call):
    began = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="GB of memory"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < 1


@pytest.mark.parametrize(
    "mode",
    [jax.disable_jit, lambda: jax.debug_nans(True), lambda: jax.numpy_dtype_promotion("strict")],
    ids=["disable_jit", "debug_nans", "strict"],
)
@pytest.mark.slow(unless=["debug_nans"])
def test_jaxs_modes_change_nothing(mode):
    swap = np.array([[[0, 1], [1, 0]]] * 2)

    def results():
        paused = b.simulate(KEY, b.Thompson(), COINS, horizon=8, until=4, record=True)
        return [
            b.simulate(
                KEY, b.Thompson(), COINS, horizon=8, until=4, record=True, init=paused
            ).pulls,
            paused.summary(),
            b.identify(KEY, b.LUCB(0.5, 0.1), COINS),
            b.lai_robbins_constant(b.Bernoulli([0, 0.5])),
            b.regret_bound(b.Exp3(), COINS, horizon=8),
            b.kl_confidence_limits(0, 10, 1),
            b.gittins_index(swap, np.eye(2), 0.5),
            b.optimal_value(swap, np.eye(2), 0.1),
            b.bernoulli_gittins_index(1, 1, 0.1, depth=8),
            b.Gittins(0.1, depth=8),
            b.BayesOptimal(2, 3).value,
        ]

    with mode():
        found = results()
    jax.tree.map(lambda a, e: assert_allclose(a, e, 1e-5, 1e-6), found, results())


TIED = b.Bernoulli([0.5] * 3)
LONG = {
    "one run": lambda **_: b.simulate(KEY, b.UCB1(), TIED, horizon=10**8, **_),
    "threads": lambda **_: b.simulate(KEY, b.UCB1(), TIED, horizon=10**8, n_runs=2000, **_),
    "search": lambda until: b.identify(KEY, b.LUCB(0, 1e-9), TIED, n_runs=8, max_pulls=until),
    "mesh": lambda **_: b.simulate(
        KEY, b.UCB1(), TIED, horizon=10**8, n_runs=4, mesh=jax.make_mesh((2,), ("runs",)), **_
    ),
}


@pytest.mark.cpu
@pytest.mark.optimized
@pytest.mark.parametrize("backend", ["cpu", "plain"])
@pytest.mark.parametrize("name", LONG)
@pytest.mark.slow(unless=["cpu"])
def test_ctrl_c_ends_an_experiment_and_the_next_one_runs(name, backend, hears_ctrl_c):
    with using(backend), warnings.catch_warnings(action="ignore", category=kx.ConvergenceWarning):
        expected = LONG[name](until=300).pulls
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        began, busy, threads = time.monotonic(), time.process_time(), threading.active_count()
        with pytest.raises(KeyboardInterrupt):
            LONG[name](until=2 * 10**6 if name == "threads" else 10**8)
        assert_array_equal(LONG[name](until=300).pulls, expected)
        while threading.active_count() >= threads and time.monotonic() - began < 30:
            time.sleep(0.01)
    # On a busy machine, the time that this process had on the cores is the fairer measure.
    assert min(time.monotonic() - began, time.process_time() - busy) < 2.3


def test_a_plain_sum_is_as_accurate_as_it_says():
    assert is_short(2**17)
    terms = np.float32([0.5137, 0.1, 0.999, 0.7501])
    total = jax.lax.fori_loop(0, 2**17, lambda _, s: s.add(terms), Sum.zeros(4, plain=True))
    assert_allclose(total.value, 2**17 * terms, 0.004)
