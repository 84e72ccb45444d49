"""Losses, empirical risks and Bayes rules against their formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from kernax import risk

rng = np.random.default_rng(0)
Y, F, WEIGHTS = rng.normal(size=12), 2 * rng.normal(size=12), rng.integers(0, 3, 12)
LABELS = np.where(Y > 0, 7, 3)
R, MARGINS = Y - F, np.sign(Y) * F
P = np.array([0.1, 0.4, 0.75])
TABLE = np.stack([1 - P, P], axis=1)


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        ("squared", Y, R**2),
        ("absolute", Y, abs(R)),
        (risk.EpsilonInsensitive(0.5), Y, np.maximum(abs(R) - 0.5, 0)),
        (risk.Huber(1.5), Y, special.huber(1.5, R)),
        (risk.Pinball(0.9), Y, R * (0.9 - (R < 0))),
        (lambda y, f: y * f**2, Y, Y * F**2),
        ("hinge", LABELS, np.maximum(1 - MARGINS, 0)),
        ("logistic", LABELS, np.log1p(np.exp(-MARGINS))),
        ("softmax", LABELS, np.log1p(np.exp(-MARGINS))),
        ("exponential", LABELS, np.exp(-MARGINS)),
    ],
)
def test_empirical_risk_is_the_weighted_mean(loss, y, expected):
    spoilt = np.where(WEIGHTS > 0, F, np.nan)
    actual = risk.empirical_risk(loss, y[:, None], spoilt, weights=WEIGHTS)
    np.testing.assert_allclose(actual, np.average(expected, weights=WEIGHTS), rtol=1e-5)


def test_zero_one_compares_labels_exactly():
    assert risk.empirical_risk("zero_one", [2**24, 2**24 + 1], [2**24, 2**24]) == 0.5
    assert risk.empirical_risk("zero_one", [0.1, 0.2], np.float32([0.1, 0.1])) == 0.5


def test_an_overflow_at_weight_zero_reaches_no_gradient():
    def value(f):
        return risk.empirical_risk("exponential", [0, 1], f, weights=[0, 1], classes=[0, 1])

    assert jax.jit(jax.grad(value))(np.float32([1000, 0])).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("loss", "rule", "risks"),
    [
        ("zero_one", [3, 3, 7], np.minimum(P, 1 - P)),
        ("hinge", [-1, -1, 1], 2 * np.minimum(P, 1 - P)),
        ("logistic", special.logit(P), stats.entropy(TABLE, axis=1)),
        ("softmax", special.logit(P), stats.entropy(TABLE, axis=1)),
        (risk.Pinball(0.8), [3, 7, 7], [0.32, 0.48, 0.2]),
        ("squared", 3 + 4 * P, 16 * P * (1 - P)),
    ],
)
def test_bayes_rule_and_risk_in_closed_form(loss, rule, risks):
    distribution = [7, 3], TABLE[:, ::-1]  # The outcomes need not be sorted.
    np.testing.assert_allclose(risk.bayes_rule(loss, *distribution), rule, rtol=1e-5)
    actual = risk.bayes_risk(loss, *distribution, weights=[1, 2, 5])
    np.testing.assert_allclose(actual, np.average(risks, weights=[1, 2, 5]), rtol=1e-5)


def test_certain_outcomes_have_no_risk():
    certain = [[1, 0], [0, 1], [0, 1]]
    for loss in ("zero_one", "hinge", "logistic", "softmax", "squared"):
        assert 0 <= risk.bayes_risk(loss, [3, 7], certain) < 1e-12
    assert risk.bayes_rule("hinge", [3, 7], certain).tolist() == [-1, 1, 1]


def test_bayes_rule_of_more_classes():
    table = [0.2, 0.7, 0.1]
    np.testing.assert_allclose(np.exp(risk.bayes_rule("logistic", [0, 1, 2], table)), table, 1e-6)
    assert risk.bayes_rule("hinge", [0, 1, 2], table).tolist() == [-1, 1, -1]


def test_a_median_moves_with_its_outcome_alone():
    def median(outcomes):
        return risk.bayes_rule("absolute", outcomes, [0.3, 0.3, 0.4])

    np.testing.assert_allclose(jax.jit(jax.grad(median))(np.float32([1, 2, 5])), [0, 1, 0], 3e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: risk.empirical_risk("hing", Y, F), "loss must be one of"),
        (lambda: risk.empirical_risk(risk.Pinball(1), Y, F), "quantile must be below 1"),
        (lambda: risk.empirical_risk("zero_one", LABELS, F), "must be labels"),
        (lambda: risk.empirical_risk("hinge", np.arange(12) % 3, F), r"shape \(12, 3\)"),
        (lambda: risk.empirical_risk("squared", Y, F, classes=[0, 1]), "classes must be None"),
        (lambda: risk.bayes_rule("hinge", [0, 1], [0.5, 0.6]), "sums of probabilities"),
        (lambda: risk.bayes_rule("hinge", [0, 1, 2], TABLE), "a column for each outcome"),
        (lambda: risk.bayes_rule(lambda y, f: jnp.tanh((y - f) ** 2), [3, 7], TABLE), "convex"),
    ],
)
def test_bad_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
