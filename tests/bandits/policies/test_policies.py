"""One suite for every policy. A new policy joins it with a line in `CASES`.

Each case is simulated once, and all of its tests read that result.
"""

import functools
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import kernax as kx
from kernax import bandits as b
from tests.bandits import plain

KEY, RUNS, LEVEL = jax.random.key(0), 496, 1e-4
MEANS, COSTS = np.array([0.4, 0.9, 0.1]), np.array([0.3, 1.0, 0.5])
GAPS = np.array([0.5, 0.8])
ADVICE = np.array([[1, 0, 0], [0.1, 0.8, 0.1], [0, 0.3, 0.7], [0.5, 0, 0.5]])
FEATURES = np.array([[0.4, 1.0], [0.9, 0.3], [0.1, -0.5]])
GRAM = np.exp(-((FEATURES[:, None] - FEATURES[None]) ** 2).sum(axis=2) / 2)


class World(NamedTuple):
    environment: b.Environment
    draw: Callable[[Any, int, tuple], np.ndarray]  # (generator, step, shape) -> every arm's reward


def coins(rng, step, shape):
    return rng.random(shape) < MEANS


def normals(rng, step, shape):
    return rng.normal(MEANS, 0.5, shape)


COINS = World(b.Bernoulli(MEANS), coins)
NORMALS = World(b.Gaussian(MEANS, 0.5), normals)
BETAS = World(b.Beta(MEANS, 3), lambda rng, t, shape: rng.beta(3 * MEANS, 3 - 3 * MEANS, shape))
WAITS = World(b.Exponential(MEANS), lambda rng, t, shape: rng.exponential(MEANS, shape))
COUNTS = World(b.Poisson(MEANS), lambda rng, t, shape: rng.poisson(MEANS, shape))
LINEAR = World(b.Linear([1, 0], FEATURES, 0.5), normals)
CLICKS = World(
    b.Logistic([2, -1], FEATURES),
    lambda rng, t, shape: rng.random(shape) < special.expit(FEATURES @ [2, -1]),
)
ADVISED = World(b.ExpertAdvice(COINS.environment, ADVICE), coins)
PRICED = World(b.Budgeted(COINS.environment, COSTS, 1e4), coins)
DRIFTING = World(
    b.Piecewise([b.Bernoulli(MEANS), b.Bernoulli(1 - MEANS)], [70]),
    lambda rng, t, shape: rng.random(shape) < (MEANS if t < 70 else 1 - MEANS),
)


class Case(NamedTuple):
    policy: b.Policy
    reference: Callable
    world: World = COINS
    exact: bool = True  # Whether the reference's scores are free of chance.
    bound: Any = None  # On the mean regret, as a function of the horizon.
    horizon: int = 3000
    compared: int = 150  # The steps that the reference plays.


def adversarial(policy, reference, world=COINS):
    def bound(horizon):
        return b.regret_bound(policy, world.environment, horizon=horizon)

    return Case(policy, reference, world, exact=False, bound=bound, compared=400)


def optimal(environment):
    """These policies approach the asymptote, and lie below it at this horizon."""
    return lambda horizon: b.lai_robbins_constant(environment) * np.log(horizon) + GAPS.sum() * 3


CASES = {
    "UCB1": Case(b.UCB1(), plain.ucb1, bound=lambda T: np.sum(8 * np.log(T) / GAPS + 4.29 * GAPS)),
    "MOSS": Case(b.MOSS(), plain.moss),
    "UCBV": Case(
        b.UCBV(),
        plain.ucbv,
        BETAS,
        bound=lambda T: np.sum(10 * (np.array([0.06, 0.0225]) / GAPS + 2) * np.log(T)),
    ),
    "KLUCB": Case(b.KLUCB(), plain.klucb, bound=optimal(COINS.environment)),
    "KLUCB-gaussian": Case(
        b.KLUCB(c=3), partial(plain.klucb, kl=plain.gaussian_kl, top=16, c=3), NORMALS, compared=60
    ),
    "KLUCB-exponential": Case(
        b.KLUCB(), partial(plain.klucb, kl=plain.exponential_kl, top=2**11), WAITS, compared=60
    ),
    "IMED": Case(b.IMED(), plain.imed, bound=optimal(COINS.environment)),
    "IMED-poisson": Case(b.IMED(), partial(plain.imed, kl=special.kl_div), COUNTS, horizon=150),
    "EpsilonGreedy": Case(
        b.EpsilonGreedy(lambda t: 20 / t),
        partial(plain.epsilon_greedy, epsilon=lambda t: 20 / t),
        exact=False,
    ),
    "Softmax": Case(b.Softmax(0.2), plain.softmax, exact=False),
    "ExploreThenCommit": Case(
        b.ExploreThenCommit(12),
        plain.explore_then_commit,
        bound=lambda T: np.sum(GAPS * (12 + T * np.exp(-12 * GAPS**2))),
    ),
    "ForcedExploration": Case(b.ForcedExploration(), plain.forced_exploration),
    "Thompson": Case(
        b.Thompson(0.5, 0.5),
        partial(plain.thompson, prior=0.5),
        exact=False,
        bound=optimal(COINS.environment),
    ),
    "GaussianThompson": Case(b.GaussianThompson(0.3, 2), plain.gaussian_thompson, NORMALS, False),
    "BayesUCB": Case(b.BayesUCB(), plain.bayes_ucb, bound=optimal(COINS.environment), horizon=600),
    "Gittins": Case(b.Gittins(0.6), plain.gittins),
    "SlidingWindowUCB": Case(
        b.SlidingWindowUCB(60), partial(plain.sliding_window_ucb, window=60), DRIFTING, horizon=150
    ),
    "DiscountedUCB": Case(b.DiscountedUCB(0.97), plain.discounted_ucb, DRIFTING),
    "Hedge": adversarial(b.Hedge(), plain.hedge),
    "Exp3": adversarial(b.Exp3(), plain.exp3),
    "Exp3IX": adversarial(b.Exp3IX(), partial(plain.exp3, implicit=0.5)),
    "Exp3P": adversarial(b.Exp3P(), plain.exp3p),
    "Exp3S": adversarial(b.Exp3S(1), plain.exp3s),
    "TsallisINF": adversarial(b.TsallisINF(), plain.tsallis_inf),
    "Exp4": adversarial(b.Exp4(), partial(plain.exp4, advice=ADVICE), ADVISED),
    "LinUCB": Case(b.LinUCB(), partial(plain.linucb, features=FEATURES), LINEAR),
    "LinearThompson": Case(
        b.LinearThompson(0.5), partial(plain.linear_thompson, features=FEATURES), LINEAR, False
    ),
    "KernelUCB": Case(
        b.KernelUCB(kx.kernels.Gaussian(), ridge=2),
        partial(plain.kernel_ucb, gram=GRAM),
        LINEAR,
        horizon=30,
        compared=30,
    ),
    "GPUCB": Case(
        b.GPUCB(kx.kernels.Gaussian(), FEATURES), partial(plain.gp_ucb, gram=GRAM), NORMALS
    ),
    "GPThompson": Case(
        b.GPThompson(kx.kernels.Gaussian(), FEATURES),
        partial(plain.gp_thompson, gram=GRAM),
        NORMALS,
        False,
    ),
    "LogisticThompson": Case(
        b.LogisticThompson(),
        partial(plain.logistic_thompson, features=FEATURES),
        CLICKS,
        False,
        horizon=150,
    ),
    "Batched": Case(b.Batched(b.UCB1(), 7), partial(plain.batched_ucb1, size=7), horizon=150),
    "Restarting": Case(
        b.Restarting(b.UCB1(), delta=0.1, exploration=0.125),
        partial(plain.glr_ucb1, delta=0.1, exploration=0.125),
        DRIFTING,
        exact=False,
        horizon=150,
    ),
    "CostUCB": Case(b.CostUCB(), partial(plain.cost_ucb, costs=COSTS), PRICED),
    "RoundRobin": Case(b.RoundRobin(), plain.round_robin),
    "BiasedRobin": Case(b.BiasedRobin(), plain.biased_robin),
}


def cases(test=lambda case: True):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if test(case)])


def learns_weights(case):
    return inspect.isgeneratorfunction(case.reference)


@functools.cache
def simulated(name):
    policy, _, world, _, _, horizon, compared = CASES[name]
    runs = b.simulate(KEY, policy, world.environment, horizon=horizon, n_runs=RUNS, record=True)
    assert np.all(np.sum(runs.pulls, axis=1) == horizon)
    history = runs.history.arms, runs.history.rewards, runs.history.propensities
    history = jax.tree.map(lambda a: np.asarray(a)[:, :compared].T.copy(), history)
    return np.asarray(runs.regret)[:, -1], *history


def play_plainly(case, n_runs):
    """Yields the scores or probabilities, the arms and all rewards of each step."""
    rng = np.random.default_rng(0)
    past = plain.Past(n_runs, 3, case.horizon, rng)
    learner = case.reference(n_runs, 3, case.horizon) if learns_weights(case) else None
    news = None
    for step in range(case.compared):
        scores = learner.send(news) if learner else case.reference(past)
        arms = past.best(past.drawn(scores) if learner else scores)
        rewards = case.world.draw(rng, step, (n_runs, 3)).astype(float)
        past.add(arms, rewards[np.arange(n_runs), arms])
        news = np.eye(3)[arms], rewards
        yield scores, arms, rewards


@cases()
def test_agrees_in_distribution_with_its_paper(name):
    _, arms, rewards, _ = simulated(name)
    _, plain_arms, every_reward = map(np.array, zip(*play_plainly(CASES[name], RUNS), strict=True))
    plain_rewards = np.take_along_axis(every_reward, plain_arms[..., None], 2)[..., 0]
    pairs = [(arms == arm, plain_arms == arm) for arm in range(3)] + [(rewards, plain_rewards)]
    for ours, theirs in pairs:
        assert stats.ks_2samp(ours.sum(axis=0), theirs.sum(axis=0), method="asymp").pvalue > LEVEL


@cases(lambda case: case.exact)
def test_every_choice_has_the_best_score_of_its_paper(name):
    case, (_, arms, rewards, _) = CASES[name], simulated(name)
    past = plain.Past(64, 3, case.horizon, None)
    for played, paid in zip(arms[:, :64], rewards[:, :64], strict=True):
        scores = case.reference(past)
        np.testing.assert_allclose(scores[np.arange(64), played], scores.max(axis=1), 1e-4, 1e-5)
        past.add(played, paid)


@cases(lambda case: learns_weights(case) or type(case.policy) in (b.EpsilonGreedy, b.Softmax))
def test_the_inverse_propensities_of_an_arm_have_a_mean_of_one(name):
    _, arms, _, propensities = simulated(name)
    weights = ((arms == 1) / propensities)[3:]
    assert abs(weights.mean() - 1) < 4 * weights.std() / weights.size**0.5 < 0.05


@cases(lambda case: case.exact and not isinstance(case.policy, b.ExploreThenCommit))
def test_its_propensities_share_the_ties_of_its_paper(name):
    case, (_, arms, rewards, propensities) = CASES[name], simulated(name)
    past, expected = plain.Past(64, 3, case.horizon, None), []
    for played, paid in zip(arms[:, :64], rewards[:, :64], strict=True):
        scores = case.reference(past)
        expected.append(1 / np.sum(scores >= scores.max(axis=1, keepdims=True) - 1e-7, axis=1))
        past.add(played, paid)
    assert np.mean(np.isclose(propensities[:, :64], expected)) > 0.98  # Rounding may part a tie.


@cases(learns_weights)
def test_driven_by_hand_it_has_the_probabilities_of_its_paper(name):
    policy, problem = CASES[name].policy, CASES[name].world.environment.problem(CASES[name].horizon)
    expected, arms, rewards = (
        np.array(a)[:, 0] for a in zip(*play_plainly(CASES[name], 1), strict=True)
    )

    def step(state, news):
        arm, rewards = news
        feedback = b.Feedback(arm, rewards[arm], rewards=rewards, context=ADVICE)
        return policy.update(state, feedback), state.probabilities

    _, found = jax.jit(lambda: jax.lax.scan(step, policy.init(problem), (arms, rewards)))()
    np.testing.assert_allclose(np.dot(found, ADVICE) if name == "Exp4" else found, expected, 2e-3)


@cases(lambda case: case.bound)
def test_keeps_its_bound(name):
    regret, bound = simulated(name)[0], CASES[name].bound(CASES[name].horizon)
    assert bound < CASES[name].horizon * GAPS.sum() / 3, "the bound must rule out uniform play"
    assert (np.quantile(regret, 0.95) if name in ("Exp3P", "Exp3IX") else regret.mean()) < bound


def test_moss_keeps_its_bound():
    horizon = 200_000
    runs = b.simulate(KEY, b.MOSS(), COINS.environment, horizon=horizon, n_runs=16)
    assert runs.regret[:, -1].mean() < 49 * np.sqrt(3 * horizon) < horizon * GAPS.sum() / 3


@cases()
def test_its_state_keeps_its_form_in_float64(name, x64):
    def one_step(policy, environment):
        state, hidden = policy.init(environment.problem(10)), environment.init(KEY)
        context = environment.observe(KEY, hidden)
        arm, chosen = policy.select(KEY, state, context)
        feedback, _ = environment.step(KEY, hidden, context, arm)
        return state, policy.update(chosen, feedback.replace(context=context))

    before, after = jax.eval_shape(one_step, CASES[name].policy, CASES[name].world.environment)
    chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
    assert all(leaf.dtype != np.float32 for leaf in jax.tree.leaves(after))


@cases(lambda case: jax.tree.leaves(case.policy))
def test_a_parameter_that_is_nan_is_refused(name):
    spoilt = jax.tree.map(lambda leaf: leaf * np.nan, CASES[name].policy)
    with pytest.raises(ValueError, match=r"policy\.\S+ must be"):
        b.simulate(KEY, spoilt, CASES[name].world.environment, horizon=10)


def test_every_policy_is_in_the_suite():
    public = {value for value in vars(b).values() if inspect.isclass(value)}
    policies = {c for c in public if issubclass(c, b.Policy) and not issubclass(c, b.Identifier)}
    # Two are checked against exact dynamic programmes instead, and two with the other actions.
    missing = policies - {type(case.policy) for case in CASES.values()}
    assert missing == {b.Policy, b.IndexPolicy, b.BayesOptimal, b.CombUCB, b.CombThompson}


@pytest.mark.parametrize(
    ("policy", "environment", "message"),
    [
        (b.Thompson(), NORMALS, "Thompson assumes bernoulli or bounded rewards"),
        (b.Exp3(), WAITS, "environment's are exponential"),
        (b.KLUCB(family="bernoulli"), NORMALS, "Use family=None"),
        (b.KLUCB(family="cauchy"), NORMALS, "policy.family must be one of"),
        (b.GaussianThompson(), COUNTS, "environment's are poisson"),
        (b.Thompson([1, 2]), COINS, "one for each of the 3 arms"),
        (b.UCB1([1, 2]), COINS, "policy.scale must be one number"),
        (b.EpsilonGreedy(1.5), COINS, r"policy.epsilon must be within \[0, 1\]"),
        (b.DiscountedUCB(1), COINS, r"policy.discount must be within \(0, 1\)"),
        (b.SlidingWindowUCB(0), COINS, "window must be at least 1"),
        (b.Exp4(), COINS, "Exp4 needs advice"),
        (b.LinUCB(), COINS, "LinUCB needs features"),
        (b.LinUCB(), ADVISED, "LinUCB needs features"),
        (b.CostUCB(), COINS, "CostUCB needs the arms' costs"),
        (b.IndexPolicy(np.eye(3)), COINS, "IndexPolicy needs the arms' states"),
        (b.Exp3(), World(b.Delayed(COINS.environment, 2), None), "delayed feedback"),
        (b.Hedge(), World(b.Delayed(COINS.environment, 2), None), "needs the rewards of all arms"),
    ],
)
def test_refuses_what_is_outside_its_assumptions(policy, environment, message):
    with pytest.raises(ValueError, match=message):
        b.simulate(KEY, policy, environment.environment, horizon=10)


@pytest.mark.parametrize("name", ["KLUCB", "IMED", "UCBV", "Thompson", "Exp3", "TsallisINF"])
def test_plays_no_arm_after_a_reward_outside_its_range(name):
    @jax.jit
    def next_arm(reward):
        policy = CASES[name].policy
        state = policy.update(policy.init(b.Problem(3, 10)), b.Feedback(0, reward))
        return policy.select(KEY, state, None)[0]

    assert next_arm(1.0) >= 0
    assert next_arm(1.5) == -1


def test_feedback_that_is_not_valid_changes_nothing():
    state = b.UCB1().init(b.Problem(3))
    chex.assert_trees_all_equal(b.UCB1().update(state, b.Feedback(0, 1.0, valid=False)), state)


def test_thompson_rounds_a_fractional_reward_at_random():
    def successes(key):
        _, state = b.Thompson().select(key, b.Thompson().init(b.Problem(1)), None)
        return b.Thompson().update(state, b.Feedback(0, 0.3)).successes[0]

    wins = jax.jit(jax.vmap(successes))(jax.random.split(KEY, 10_000))
    assert stats.binomtest(int(jnp.sum(wins)), 10_000, 0.3).pvalue > LEVEL
