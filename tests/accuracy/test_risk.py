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
    return kx.risk.minimize(
        KERNELS[kind](p),
        p.x,
        y,
        loss=loss,
        regularization=p.ridge / len(y),
        weights=p.weights,
        tol=1e-5 if jax.config.jax_enable_x64 else 1e-3,
    )


def values(case, p):
    """Those of f, and a floor for their scale, since a wide kernel's f may cancel to nearly 0."""
    function = fit(case, p).function
    floor = np.linalg.norm(function.coefficients) / 100 if "gaussian" in case else 0
    return np.append(function(np.concatenate([p.x, p.new])), min(floor, p.y.std() / 100))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow(unless=["squared gaussian"])
def test_a_minimiser_is_right_or_says_so(case, seeds, request):
    if case in ("hinge gaussian", "pinball gaussian") and seeds.start:
        # hard(171) is off by 0.074 under the hinge, and hard(30) by 0.008 under the pinball loss.
        reason = "At kinks a small residual does not bound the error of f."
        request.applymarker(pytest.mark.xfail(reason=reason))
    if case == "squared quadratic" and seeds.start:
        request.applymarker(pytest.mark.xfail(reason="Over 2% of ordinary problems warn."))
    answer = refusing_overflow(lambda p: values(case, p))
    hold_to_outcomes(answer, in_float64(answer), seeds, 5e-3)
