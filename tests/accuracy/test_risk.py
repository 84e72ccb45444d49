"""Minimisers of a risk, against those in float64."""

import jax
import numpy as np
import pytest

import kernax as kx
from tests.accuracy.problems import SEEDS, hold_to_outcomes, in_float64
from tests.accuracy.test_svm import KERNELS, refusing_overflow

pytestmark = pytest.mark.optimized  # Hard problems take millions of steps.

CASES = [
    "squared gaussian",
    "squared linear",
    "squared quadratic",
    "logistic gaussian",
    "logistic linear",
    "hinge gaussian",
    "hinge linear",
    "pinball gaussian",
]


def fit(case, p):
    loss, kind = case.split()
    y = {"hinge": p.labels > 0, "logistic": p.labels}.get(loss, p.y)
    quadratic = kx.kernels.Polynomial(2, scale=1 / np.sum(np.mean(p.x**2, axis=0)))
    return kx.risk.minimize(
        quadratic if kind == "quadratic" else KERNELS[kind](p),
        p.x,
        y,
        loss=loss,
        regularization=p.ridge / len(y),
        weights=p.weights,
        tol=1e-5 if jax.config.jax_enable_x64 else 1e-3,
    )


def error(found, expected):
    """As a share of the largest value, unless f cancels to nearly 0 beside its targets."""
    values, floor = expected
    return np.abs(found[0] - values).max() / max(np.abs(values).max(), floor)


def values(case, p):
    """Those of f, and a floor for their scale."""
    function = fit(case, p).function
    floor = min(np.linalg.norm(function.coefficients), p.y.std()) / 100
    return function(np.concatenate([p.x, p.new])), floor if "linear" not in case else 0


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow(unless=["squared gaussian"])
def test_a_minimiser_is_right_or_says_so(case, seeds):
    answer = refusing_overflow(lambda p: values(case, p))
    hold_to_outcomes(answer, in_float64(answer), seeds, 1e-2, error)
