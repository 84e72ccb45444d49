"""Off-policy estimates, against their formulas and against known values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

from kernax import bandits as b

KEY, ARMS = jax.random.key(0), b.Bernoulli([0.2, 0.5, 0.8])
LOG = b.Log([0, 1, 1, 0], [1.0, 0.0, 2.0, 3.0], [0.5, 0.25, 0.8, 1.0])
TARGET = np.array([[0.5, 0.5], [0.25, 0.75], [0.6, 0.4], [1.0, 0.0]])
PREDICTIONS = np.array([[1.0, 3.0], [0.0, 1.0], [2.0, 1.0], [2.0, 9.0]])


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("ips", [1, 0, 1, 3]),
        ("snips", np.array([1, 0, 1, 3]) * 4 / 5.5),
        ("direct", [2, 0.75, 1.6, 2]),
        ("doubly_robust", [2, -2.25, 2.1, 3]),
    ],
)
def test_each_method_by_hand(method, terms):
    predictions = None if "ips" in method else PREDICTIONS
    found = b.evaluate(TARGET, LOG, method=method, predictions=predictions)
    np.testing.assert_allclose(found.value, np.mean(terms), 1e-6)
    np.testing.assert_allclose(found.effective_size, 5.5**2 / 11.25, 1e-6)
    if method != "snips":
        np.testing.assert_allclose(found.standard_error, np.std(terms, ddof=1) / 2, 1e-6)


def test_intervals_cover_the_true_value_on_letter(dataset):
    letter = dataset("letter")
    x, y = letter["x_train"].astype(float), np.unique(letter["y_train"], return_inverse=True)[1]
    means = np.stack([x[y == c].mean(axis=0) for c in range(26)])
    distances = ((x[:, None] - means[None]) ** 2).sum(axis=2)
    target, predictions, logger = (special.softmax(-distances / t, axis=1) for t in (5, 20, 40))
    logger = 0.8 * logger + 0.2 / 26
    truth = target[np.arange(len(y)), y].mean()
    y, target, predictions, logger = map(jnp.asarray, (y, target, predictions, logger))

    def estimate(key):
        for_rows, for_arms = jax.random.split(key)
        rows = jax.random.randint(for_rows, (1000,), 0, len(y))
        arms = jnp.sum(
            logger[rows].cumsum(axis=1)[:, :-1] < jax.random.uniform(for_arms, (1000, 1)), axis=1
        )
        log = b.Log(arms, arms == y[rows], logger[rows, arms])
        methods = {"ips": None, "snips": None, "doubly_robust": predictions[rows]}
        return [b.evaluate(target[rows], log, method=m, predictions=p) for m, p in methods.items()]

    for found in jax.jit(jax.vmap(estimate))(jax.random.split(KEY, 1000)):
        assert abs(found.value.mean() - truth) < 3 * found.value.std() / 1000**0.5
        assert 0.93 <= np.mean(abs(found.value - truth) < 1.96 * found.standard_error) <= 0.97


def test_recorded_runs_become_logs_without_the_steps_that_rule_out_an_arm():
    runs = b.simulate(KEY, b.Softmax(1.0), ARMS, horizon=10, n_runs=10_000, record=True)
    target = np.array([0.5, 0.4, 0.1])
    values = jax.vmap(lambda log: b.evaluate(target, log).value)(runs.log())
    assert abs(values.mean() - target @ ARMS.means) < 3 * values.std() / 100 < 0.01
    np.testing.assert_allclose(b.evaluate(target, runs.log(3)).value, values[3], 1e-5)


def test_a_log_that_cannot_answer_is_refused():
    with pytest.raises(ValueError, match="could not have played"):
        b.evaluate([0.5, 0.5], b.Log(np.ones(100), np.ones(100), np.ones(100)))
    late = b.simulate(KEY, b.EpsilonGreedy(0.5), b.Delayed(ARMS, 1), horizon=9, record=True)
    with pytest.raises(ValueError, match="delayed"):
        late.log()


def test_the_gradient_in_the_target_is_the_weighted_reward():
    slope = jax.grad(lambda target: b.evaluate(target, LOG).value)(jnp.asarray(TARGET))
    np.testing.assert_allclose(slope * 4, [[2, 0], [0, 0], [0, 2.5], [3, 0]], 1e-6)


def test_columns_of_a_frame():
    frame = pd.DataFrame({"arm": [0, 1], "won": [True, False], "p": [0.5, 0.5]}).convert_dtypes()
    log = b.Log(frame.arm, frame.won, frame.p, contexts=frame[["p"]])
    assert b.evaluate([1, 0], log).value == 1


@pytest.mark.parametrize("propensity", [0.0, 1.5, np.nan])
def test_a_propensity_outside_its_range(propensity):
    def value(propensity):
        return b.evaluate([1, 0], b.Log([0, 1], [1, 1], [0.5, propensity])).value

    with pytest.raises(ValueError, match="propensities must be above 0 and at most 1"):
        value(propensity)
    assert np.isnan(jax.jit(value)(propensity))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (TARGET[:3], {}, r"shape \(4, n_arms\)"),
        (TARGET * 2, {}, "as in a distribution"),
        ([1.0], {}, "below the target's 1 arms"),
        (TARGET, {"method": "direct"}, "needs predictions"),
        (TARGET, {"predictions": PREDICTIONS}, "takes no predictions"),
    ],
)
def test_refuses(target, options, message):
    with pytest.raises(ValueError, match=message):
        b.evaluate(target, LOG, **options)
