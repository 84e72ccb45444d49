"""One suite for every method that looks for the best arm."""

import functools
import inspect
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import kernax as kx
from kernax import bandits as b
from kernax.bandits._identification.track_and_stop import refine_ratios
from tests.bandits.plain import bernoulli_kl

KEY, RUNS, DELTA, EPSILON = jax.random.key(0), 1000, 0.1, 0.15
MEANS = np.array([0.35, 0.15, 0.6, 0.44, 0.3])  # Only arm 2 is within ε of the best.
ARMS, K = b.Bernoulli(MEANS), len(MEANS)


# Each of these plays one run as its paper states it, and returns the arm and the pulls.


def best_of(rng, values, count=1):
    return np.lexsort((rng.random(len(values)), -values))[:count]


def halving(rng, quota):
    arms, pulls, number = np.arange(K), 0, 0
    while len(arms) > 1:
        each = quota(number, len(arms))
        pulls, number = pulls + each * len(arms), number + 1
        arms = arms[best_of(rng, rng.binomial(each, MEANS[arms]), math.ceil(len(arms) / 2))]
    return arms[0], pulls


def median_quota(number, _):
    epsilon, delta = EPSILON / 4 * 0.75**number, DELTA / 2 / 2**number
    return math.ceil(np.log(3 / delta) / (epsilon / 2) ** 2)


def uniform(rng):
    each = math.ceil(4 / EPSILON**2 * np.log(2 * K / DELTA))
    return best_of(rng, rng.binomial(each, MEANS))[0], each * K


def rejects(rng, budget):
    harmonic = 0.5 + sum(1 / i for i in range(2, K + 1))
    arms, totals, done, pulls = np.arange(K), np.zeros(K), 0, 0
    for phase in range(1, K):
        each = math.ceil((budget - K) / harmonic / (K + 1 - phase)) - done
        totals[arms] += rng.binomial(each, MEANS[arms])
        done, pulls = done + each, pulls + each * len(arms)
        arms = arms[best_of(rng, totals[arms], len(arms) - 1)]
    return arms[0], pulls


def elimination(rng):
    t = np.arange(1, 4000)[:, None]
    means = np.cumsum(rng.random((len(t), K)) < MEANS, axis=0) / t
    margins = 2 * np.sqrt(np.log(4 * K * t**2 / DELTA) / (2 * t))
    # The best arm is all but never dropped, so the leader of all is the leader of those left.
    dropped = (means.max(axis=1, keepdims=True) - means > margins) | (margins <= EPSILON)
    rounds = dropped.argmax(axis=0) + 1
    last = np.sort(rounds)[-2]
    return means[last - 1].argmax(), np.minimum(rounds, last).sum()


def lucb(rng, runs=300):
    rows, pulls = np.arange(runs), np.ones((runs, K))
    wins, live, t = 1.0 * (rng.random((runs, K)) < MEANS), np.ones(runs, bool), K
    while live.any():
        means, radii = wins / pulls, np.sqrt(np.log(5 * K * t**4 / (4 * DELTA)) / (2 * pulls))
        high = np.argmax(means + 1e-9 * rng.random((runs, K)), axis=1)
        upper = np.where(np.eye(K)[high], -np.inf, means + radii + 1e-9 * rng.random((runs, K)))
        live &= upper.max(axis=1) - (means - radii)[rows, high] >= EPSILON
        played = (np.eye(K)[high] + np.eye(K)[upper.argmax(axis=1)]) * live[:, None]
        pulls, wins, t = pulls + played, wins + played * (rng.random((runs, K)) < MEANS), t + 1
    return high, pulls.sum(axis=1)


def each_run(play):
    return lambda rng: np.array([play(rng) for _ in range(RUNS)]).T


CASES = {
    "UniformSampling": (b.UniformSampling(EPSILON, DELTA), each_run(uniform)),
    "MedianElimination": (
        b.MedianElimination(EPSILON, DELTA),
        each_run(partial(halving, quota=median_quota)),
    ),
    "SuccessiveElimination": (b.SuccessiveElimination(EPSILON, DELTA), each_run(elimination)),
    "LUCB": (b.LUCB(EPSILON, DELTA), lucb),
    "TrackAndStop": (b.TrackAndStop(DELTA), None),
    "SuccessiveHalving": (
        b.SuccessiveHalving(70),
        each_run(partial(halving, quota=lambda _, arms: 70 // (3 * arms))),
    ),
    "SuccessiveRejects": (b.SuccessiveRejects(70), each_run(partial(rejects, budget=70))),
}


@functools.cache
def identified(name):
    return jax.tree.map(np.asarray, b.identify(KEY, CASES[name][0], ARMS, n_runs=RUNS))


def assert_alike(found, arms, pulls):
    counts = np.array([np.bincount(a.astype(int), minlength=K) for a in (found.arm, arms)])
    assert stats.chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > 1e-4
    assert stats.ks_2samp(found.pulls, pulls, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("name", [name for name in CASES if hasattr(CASES[name][0], "delta")])
def test_fails_no_more_often_than_delta(name):
    assert identified(name).stopped.all()
    assert np.mean(identified(name).arm != 2) <= DELTA


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1]])
def test_agrees_in_distribution_with_its_paper(name):
    assert_alike(identified(name), *CASES[name][1](np.random.default_rng(0)))


def test_every_method_is_in_the_suite():
    methods = {c for c in vars(b).values() if inspect.isclass(c) and issubclass(c, b.Identifier)}
    missing = methods - {type(method) for method, _ in CASES.values()}
    assert missing == {b.Identifier, b.RoundRobin, b.BiasedRobin}  # In the suite of policies.


def test_rounds_played_pull_by_pull_agree_with_rounds_drawn_at_once():
    roomy = b.Budgeted(ARMS, 1, 1e6)  # A wrapped environment has no shortcut.
    for budget in (70, 8):  # At 8 several arms are dropped in one round.
        found = jax.tree.map(
            np.asarray, b.identify(KEY, b.SuccessiveRejects(budget), roomy, n_runs=RUNS)
        )
        assert found.pulls.max() <= budget
        assert_alike(found, *each_run(partial(rejects, budget=budget))(np.random.default_rng(0)))


def ideal_shares(means):
    """The proportions that maximise the least evidence for the best arm, and that evidence."""
    best, others = means.max(), means < means.max()

    def evidence(shares):
        top, rest = shares[means.argmax()], shares[others]
        middle = (top * best + rest * means[others]) / (top + rest)
        return top * bernoulli_kl(best, middle) + rest * bernoulli_kl(means[others], middle)

    unit = evidence(np.full(len(means), 1 / len(means))).min()
    solution = optimize.minimize(
        lambda z: -z[-1],
        np.append(np.full(len(means), 1 / len(means)), 1),
        bounds=[(1e-9, None)] * (len(means) + 1),
        constraints=[
            {"type": "eq", "fun": lambda z: z[:-1].sum() - 1},
            {"type": "ineq", "fun": lambda z: evidence(z[:-1]) / unit - z[-1]},
        ],
        tol=1e-12,
    )
    return solution.x[:-1], solution.x[-1] * unit


@pytest.mark.parametrize(
    "means", [MEANS, [0.5, 0.45, 0.43, 0.4, 0], [1, 0.9, 0, 0.5, 0.2], [0.01, 0.02, 0, 0.001, 0.3]]
)
def test_track_and_stop_finds_the_ideal_proportions_in_a_few_steps(means):
    means, ratios = np.array(means, np.float32), np.ones(K, np.float32)
    sample = b.TrackAndStop(DELTA).init(ARMS.problem(None)).sample
    for _ in range(6):
        ratios = np.asarray(jax.jit(refine_ratios)(sample, means, means.argmax(), ratios))
    np.testing.assert_allclose(
        ratios / ratios.sum(), ideal_shares(means.astype(float))[0], atol=1e-3
    )


@pytest.mark.slow
def test_track_and_stop_needs_about_the_ideal_number_of_pulls():
    delta = 1e-20
    pulls = np.mean(b.identify(KEY, b.TrackAndStop(delta), ARMS, n_runs=RUNS).pulls)
    ideal = np.log(2 * pulls * (K - 1) / delta) / ideal_shares(MEANS)[1]
    assert 0.95 * ideal < pulls < 1.1 * ideal


def test_the_pulls_may_pass_the_range_of_int32():
    arms = b.Bernoulli(np.append(np.full(9, 0.5), 0.5011))
    found = b.identify(KEY, b.MedianElimination(0.001, 0.05), arms, n_runs=8)
    np.testing.assert_allclose(found.pulls, 1.49e10, 5e-3)
    assert np.all(found.arm == 9)


@pytest.mark.parametrize(
    ("environment", "variances"),
    [
        (b.Gaussian([1, 3], [2, 1]), [4, 1]),
        (b.Exponential([1, 3]), [1, 9]),
        (b.Poisson([1, 3]), [1, 3]),
    ],
    ids=repr,
)
def test_averages_drawn_at_once_have_the_right_moments(environment, variances):
    counts = np.float32([5, 1e6])
    draws = jax.jit(jax.vmap(lambda key: environment._draw_averages(key, counts)))(
        jax.random.split(KEY, 20_000)
    )
    scores = (np.asarray(draws) - [1, 3]) / np.sqrt(variances / counts)
    np.testing.assert_allclose(
        [scores.mean(axis=0), scores.std(axis=0)], [[0, 0], [1, 1]], atol=0.03
    )


def test_gaussian_noise_widens_the_sample():
    found = b.identify(KEY, b.UniformSampling(EPSILON, DELTA), b.Gaussian(MEANS, 5), n_runs=RUNS)
    np.testing.assert_allclose(found.pulls, 100 * identified("UniformSampling").pulls, 2e-3)
    assert np.mean(found.arm != 2) <= DELTA


def test_a_run_that_cannot_stop_is_cut_short_with_a_warning():
    with pytest.warns(kx.ConvergenceWarning, match="1000 of 1000 runs of identify reached"):
        found = b.identify(
            KEY, b.LUCB(0, DELTA), b.Bernoulli([0, 1, 1, 0, 0]), n_runs=RUNS, max_pulls=99
        )
    assert np.all(found.pulls == 99)
    assert not found.stopped.any()
    assert np.unique(found.arm).tolist() == [1, 2]


def test_biased_robin_learns_more_than_round_robin_on_a_small_budget():
    means = np.linspace(0.05, 0.95, 10)[[3, 7, 0, 9, 5, 1, 8, 2, 6, 4]]
    shop = b.Budgeted(b.Bernoulli(means), 1, 25)
    found = [
        b.identify(KEY, method, shop, n_runs=4000) for method in (b.BiasedRobin(), b.RoundRobin())
    ]
    assert all(np.all(f.pulls == 25) and f.stopped.all() for f in found)
    assert stats.ttest_ind(*(means[f.arm] for f in found), alternative="greater").pvalue < 1e-4


def test_a_sweep_equals_separate_calls_and_flags_only_its_bad_members(capsys):
    def search(budget):
        return b.identify(
            KEY, b.SuccessiveHalving(budget), ARMS, n_runs=40, first_run=500, progress=True
        )

    found = jax.jit(jax.vmap(search))(jnp.array([70.0, 14.0]))
    np.testing.assert_array_equal(
        found.arm, [identified("SuccessiveHalving").arm[500:540], [-1] * 40]
    )
    assert found.info.status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]
    assert np.isnan(found.pulls[1]).all()
    jax.effects_barrier()
    assert "identify" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "environment", "message"),
    [
        (b.LUCB(0.1, 1), ARMS, r"method.delta must be within \(0, 1\)"),
        (b.MedianElimination(0, 0.1), ARMS, "method.epsilon must be positive"),
        (b.SuccessiveHalving(14), ARMS, "method.budget must be at least 15 for 5 arms"),
        (b.UniformSampling(0.1, 0.1), b.Poisson(MEANS), "Use TrackAndStop"),
        (b.UCB1(), ARMS, "method must be a"),
    ],
)
def test_bad_input_is_refused(method, environment, message):
    with pytest.raises((ValueError, TypeError), match=message):
        b.identify(KEY, method, environment)


def test_rounds_are_not_drawn_at_once_from_arms_that_a_subclass_has_changed():
    class Swapped(b.Bernoulli):
        def step(self, key, state, context, arm):
            return 1 - self.means[arm], state

    assert b.identify(KEY, b.SuccessiveHalving(4), Swapped([0, 1])).arm.tolist() == [0]


def test_runs_are_the_same_on_a_mesh(mesh):
    def search(**options):
        return b.identify(KEY, b.LUCB(0.3, 0.2), b.Bernoulli([0.2, 0.7]), n_runs=6, **options)

    np.testing.assert_array_equal(search(mesh=mesh).pulls, search().pulls)


@pytest.mark.optimized
def test_track_and_stop_with_the_papers_threshold_takes_its_draws():
    """Garivier and Kaufmann's first experiment takes about 4,090."""
    method = b.TrackAndStop(0.1, threshold=lambda t, delta: jnp.log((jnp.log(t) + 1) / delta))
    found = b.identify(KEY, method, b.Bernoulli([0.5, 0.45, 0.43, 0.4]), n_runs=1000)
    assert abs(found.pulls.mean() - 4090) < 3 * found.pulls.std() / 1000**0.5 < 350
    assert np.mean(found.arm != 0) < 0.1
