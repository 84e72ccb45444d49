"""The machines, judged by their optimality conditions in float64."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import expit

import kernax as kx
from kernax.kernels import Gaussian, Linear, Polynomial
from tests.accuracy.problems import SEEDS, hold_to_outcomes

pytestmark = pytest.mark.optimized  # Hard problems take millions of steps.

TOL, NU = 1e-3, 0.4
KERNELS = {
    "gaussian": lambda p: Gaussian(p.lengthscale),
    "linear": lambda p: Linear(),
    "quadratic": lambda p: Polynomial(2, scale=1 / 3),
    "cubic": lambda p: Polynomial(3, scale=1 / 3),
}


def exact_gram(kind, p, centred=False):
    """Between all of the points and the fitted ones. `centred` suits coefficients that sum to 0."""
    points = np.concatenate([p.x, p.new])
    if kind == "gaussian":
        return np.expm1(-cdist(points, p.x, "sqeuclidean") / 2 / p.lengthscale**2) + (not centred)
    mean = np.average(p.x, axis=0, weights=p.weights) * (centred and kind == "linear")
    products = (points - mean) @ (p.x - mean).T
    return products if kind == "linear" else (products / 3 + 1) ** (2 if kind == "quadratic" else 3)


def refusing_overflow(answer):
    """A kernel that overflows is refused as well, though as invalid input."""

    def guarded(p):
        try:
            return answer(p)
        except ValueError as error:
            if "does not overflow" not in str(error):
                raise
            raise kx.NumericalError(str(error)) from error

    return guarded


def nu_for(p):
    """Large enough for a margin, where the classes' weights allow it."""
    share = p.weights[p.labels > 0].sum() / p.weights.sum()
    return 1.7 * min(share, 1 - share)


FITS = {
    "svc": lambda k, p: kx.svm.svc(k, p.x, p.labels > 0, C=1 / p.ridge, weights=p.weights),
    "three_classes": lambda k, p: kx.svm.svc(k, p.x, p.labels, C=1 / p.ridge, weights=p.weights),
    "nu_svc": lambda k, p: kx.svm.nu_svc(k, p.x, p.labels > 0, nu=nu_for(p), weights=p.weights),
    "svr": lambda k, p: kx.svm.svr(
        k, p.x, p.y, C=1 / p.ridge, epsilon=p.y.std() / 8, weights=p.weights
    ),
    "nu_svr": lambda k, p: kx.svm.nu_svr(k, p.x, p.y, C=1 / p.ridge, nu=NU, weights=p.weights),
    "one_class": lambda k, p: kx.svm.one_class(k, p.x, nu=NU, weights=p.weights),
}


# With C above 25 a cubic regression is no ordinary problem for float32, and rightly warns.
CASES = [
    f"{name} {kind}"
    for name in FITS
    for kind in ("gaussian", "linear", "quadratic" if "svr" in name else "cubic")
]


def violation(gram, beta, decisions, targets, lower, upper, epsilon=0):
    """The largest of: the true gap, how far the decisions are from the coefficients' own, and how
    far their intercept is from optimal. A row within rounding of its bound counts as at it."""
    live, n, slack = lower < upper, len(beta), 32 * 2.0**-23 * np.abs(beta).max()
    sums = gram @ beta
    intercept = np.median((decisions - sums)[:n][live])
    scores = targets - sums[:n] - intercept
    rising = (scores - np.where(beta >= -slack, epsilon, -epsilon))[live & (beta < upper - slack)]
    falling = (scores - np.where(beta > slack, epsilon, -epsilon))[live & (beta > lower + slack)]
    top, bottom = rising.max(initial=-np.inf), falling.min(initial=np.inf)
    near = np.abs(sums + intercept) <= np.abs(sums + intercept)[:n][live & (beta != 0)].max(
        initial=0
    )
    off = np.abs(decisions - sums - intercept).max(where=near, initial=0)
    return max(top - bottom, top, -bottom, off)


def machine_error(name, kind, model, p):
    """In units of the margin, of the targets' range, or of the decisions if those are smaller."""
    points, gram = np.concatenate([p.x, p.new]), exact_gram(kind, p, name != "one_class")
    beta, box, n = np.float64(model.dual_coefficients), p.weights / p.ridge, len(p.x)
    decisions = np.float64(getattr(model, "machine_decisions", model.decision_function)(points))
    if name == "one_class":
        assert beta.sum() == pytest.approx(NU * p.weights.sum(), rel=1e-4)
        distances = np.diag(gram)[:, None] + np.diag(gram)[None] - 2 * gram[:n]
        size = max(np.abs(decisions[:n]).max(), beta.max() * distances.max())
        return violation(gram, beta, decisions, 0, 0, p.weights) / size
    if "svr" in name:
        rounding = np.spacing(np.float32(np.abs(p.y).max()))  # That of a float32 prediction.
        off = violation(gram, beta, decisions, p.y, -box, box, float(model.epsilon)) - rounding
        return off / np.abs(p.y - np.median(p.y)).max()
    if name == "nu_svc":  # Its answer is divided by the margin.
        box = p.weights * np.abs(beta).sum() / (nu_for(p) * p.weights.sum())
    machines = [(beta, decisions, p.labels > 0, p.labels == 0)]
    if name == "three_classes":
        machines = [
            (
                beta[:, a] * (p.labels == b) + beta[:, b] * (p.labels == a),
                d,
                p.labels == b,
                p.labels == a,
            )
            for a, b, d in zip([0, 0, 1], [1, 2, 2], decisions.T, strict=True)
        ]
    errors = []
    for beta, decisions, up, down in machines:
        assert abs(beta.sum()) <= 1e-4 * np.abs(beta).sum()
        off = violation(gram, beta, decisions, 2 * up - 1, -box * down, box * up)
        errors.append(off / min(1, np.abs(decisions).max()))
    return max(errors)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow(unless=["svc gaussian", "svr gaussian"])
def test_a_machine_is_optimal_or_says_so(case, seeds):
    name, kind = case.split()
    hold_to_outcomes(
        refusing_overflow(lambda p: FITS[name](KERNELS[kind](p), p)),
        lambda p: p,
        seeds,
        3 * TOL,
        lambda model, p: machine_error(name, kind, model, p),
    )


def platt(decisions, positive, weights):
    """The probabilities of Platt's fit, by bisection in each of its two numbers."""
    ups, downs = weights @ positive, weights @ ~positive
    targets = np.where(positive, (ups + 1) / (ups + 2), 1 / (downs + 2))
    z = (decisions - np.median(decisions)) / (np.ptp(decisions) or 1)

    def best(slope):
        reach = abs(slope) + 50
        shift = brentq(
            lambda b: weights @ (expit(slope * z + b) - targets), -reach, reach, maxiter=999
        )
        return expit(slope * z + shift)

    def pull(slope):
        return weights @ ((best(slope) - targets) * z)

    return best(brentq(pull, -1e9, 1e9, maxiter=999) if z.any() else 0)


@pytest.mark.parametrize("seeds", SEEDS)
def test_calibration_is_right_or_says_so(seeds):
    def model_of(p):
        return FITS["svc"](
            KERNELS["gaussian"](p), dataclasses.replace(p, weights=np.ones(len(p.x)))
        )

    def answer(p):
        calibrated = kx.svm.calibrate(model_of(p), p.x, p.labels > 0, weights=p.weights)
        return calibrated.predict_proba(p.x)[:, 1], calibrated.decision_function(p.x)

    def error(found, p):
        expected = platt(np.float64(found[1]), p.labels > 0, p.weights)
        return np.average(np.abs(found[0] - expected), weights=p.weights)

    hold_to_outcomes(answer, lambda p: p, seeds, TOL, error)


def structured_fit(kind, p):
    options = {"regularization": p.ridge / 10, "weights": p.weights, "max_steps": 300}
    return kx.svm.structured(
        jax.random.key(0), KERNELS[kind](p), p.x, p.labels, kx.svm.Multiclass(3), **options
    )


def structured_error(kind, model, p):
    """That of the objective, on which the duality gap rests."""
    beta, shares = np.float64(model.function.coefficients), p.weights / p.weights.sum()
    scores, truth = exact_gram(kind, p)[: len(p.x)] @ beta, np.eye(3)[p.labels]
    penalty = p.ridge / 20 * np.vdot(beta, scores)
    primal = penalty + shares @ ((scores + 1 - truth).max(axis=1) - (scores * truth).sum(axis=1))
    return abs(primal - float(model.objective))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("kind", ["gaussian", "linear"])
def test_a_structured_objective_is_right_or_says_so(kind, seeds):
    hold_to_outcomes(
        refusing_overflow(lambda p: structured_fit(kind, p)),
        lambda p: p,
        seeds,
        2 * TOL,
        lambda model, p: structured_error(kind, model, p),
    )
