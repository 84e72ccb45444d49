"""Every machine at every size of the solver, judged by its optimality conditions in float64."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.kernels import Gaussian

# The first number of variables in each regime of a CPU's `sizes`, or the last in the smallest.
VARIABLES = {"single": 768, "dense": 1025, "fetched": 2049, "parts": 4097}
OPTIONS = {
    "svc": {"C": 100.0},
    "nu_svc": {"nu": 0.7},
    "svr": {"C": 50.0},
    "nu_svr": {"C": 50.0, "nu": 0.6},
    "one_class": {"nu": 0.5},
}
GAMMA = 0.03


def sorted_problem(n):
    """Noisy targets in rising order, so that a kernel sum cancels only at its end."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 2)).astype(np.float32)
    y = (x[:, 0] + rng.normal(size=n)).astype(np.float32)
    return x[np.argsort(y)], np.sort(y)


def exact_sums(x, coefficients, gamma):
    used = np.asarray(coefficients != 0)
    return np.exp(-gamma * cdist(x, x[used], "sqeuclidean")) @ np.float64(coefficients)[used]


def dual_problem(name, model, y, weights):
    """The targets, the bounds of the coefficients, and their sum."""
    options = OPTIONS[name]
    if name == "one_class":
        return 0, 0, weights, options["nu"] * weights.sum()
    if name == "nu_svc":  # Its answer is divided by the margin.
        box = weights * np.abs(model.dual_coefficients).sum() / (options["nu"] * weights.sum())
    else:
        box = weights * options["C"]
    return (y, -box, box, 0) if "svr" in name else (np.sign(y), -box * (y < 0), box * (y > 0), 0)


@pytest.mark.parametrize("case", [f"{name} {regime}" for name in OPTIONS for regime in VARIABLES])
@pytest.mark.slow(unless=["svc fetched", "nu_svr parts"])
def test_optimality_on_sorted_rows(case):
    name, regime = case.split()
    n = -(-VARIABLES[regime] // (2 if name == "nu_svr" else 1))
    (x, y), weights = sorted_problem(n), 1.0 * (np.arange(n) % 10 > 0)
    targets = () if name == "one_class" else (y if "svr" in name else y > 0,)
    fit = getattr(kx.svm, name)
    model = fit(Gaussian.from_gamma(GAMMA), x, *targets, weights=weights, **OPTIONS[name])

    beta = np.float64(model.dual_coefficients)
    wanted, lower, upper, total = dual_problem(name, model, y, weights)
    decisions = exact_sums(x, beta, GAMMA) + float(model.intercept)
    scores, epsilon = wanted - decisions, float(getattr(model, "epsilon", 0))
    slack = 1e-4 * upper.max()
    assert np.all((lower - slack <= beta) & (beta <= upper + slack))
    assert abs(beta.sum() - total) < 10 * slack
    assert np.max((scores - np.where(beta > -slack, 1, -1) * epsilon)[beta < upper - slack]) < 3e-3
    assert np.min((scores - np.where(beta > slack, 1, -1) * epsilon)[beta > lower + slack]) > -3e-3
    np.testing.assert_allclose(model.decision_function(x), decisions, atol=6e-3)
    np.testing.assert_allclose(model.function(x) + model.intercept, decisions, atol=6e-3)
    if name == "nu_svr":
        np.testing.assert_allclose(np.abs(beta).sum(), 0.6 * upper.sum(), rtol=1e-4)


def tight_clusters():
    """Distances by a product cancel within them."""
    rng = np.random.default_rng(0)
    centers, y = 4 * rng.normal(size=(4, 6)), rng.random(300) < 0.5
    return (centers[np.arange(300) % 4] + 0.01 * rng.normal(size=(300, 6))).astype(np.float32), y


def test_a_fit_with_exact_kernel_values_predicts_many_points_as_exactly():
    x, y = tight_clusters()
    model = kx.svm.svc(Gaussian(), x, y, C=100.0)
    expected = exact_sums(x, model.dual_coefficients, 0.5) + model.intercept
    found = model.decision_function(np.tile(x, (20, 1)))
    np.testing.assert_allclose(found, np.tile(expected, 20), atol=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
def test_scores_whose_squares_would_overflow(intercept):
    x, y = sorted_problem(100)
    small, large = (
        kx.svm.svr(unit * Gaussian(), x, unit * y, epsilon=unit / 8, intercept=intercept)
        for unit in (2.0**30, 2.0**80)  # At both, only rounding ends the search.
    )
    assert large.info.steps == small.info.steps
    np.testing.assert_allclose(large.dual_coefficients, small.dual_coefficients, atol=1e-6)


def test_inexact_kernel_values_under_a_large_cost_are_flagged():
    x, y = tight_clusters()
    x = np.pad(x, ((0, 0), (0, 14)))  # Too many features for differences.
    model = kx.svm.svc(Gaussian(), x, y, C=10.0)
    expected = exact_sums(x, model.dual_coefficients, 0.5) + model.intercept
    np.testing.assert_allclose(model.decision_function(x), expected, atol=5e-3)
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        model = kx.svm.svc(Gaussian(), x, y, C=100.0)
    assert model.info.residual < 1e-3  # The solver itself saw nothing wrong.
    with pytest.raises(kx.NumericalError, match="Lower C"):
        kx.svm.svc(Gaussian(), x, y, C=1500.0)


@pytest.mark.slow
@pytest.mark.optimized
def test_one_vs_one_sums_that_cancel_too_late_are_flagged():
    x, y = sorted_problem(3000)
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        kx.svm.svc(Gaussian.from_gamma(GAMMA), x, np.digitize(y, [0, 4]), C=30.0)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("regime", ["fetched", "parts"])
def test_constant_data_a_bad_member_and_a_warm_start(regime):
    x, y = sorted_problem(VARIABLES[regime])
    kernel = Gaussian.from_gamma(GAMMA)
    start = kx.svm.svr(kernel, x, y, C=30.0)

    def fit(C):
        model = kx.svm.svr(kernel, x, y, C=C, init=start)
        return model.predict(x), model.info.status

    predicted, status = jax.jit(jax.vmap(fit))(np.float32([20, np.nan]))
    assert status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]
    np.testing.assert_allclose(predicted[0], kx.svm.svr(kernel, x, y, C=20.0).predict(x), atol=1e-2)
    assert np.isnan(predicted[1]).all()


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("regime", ["fetched", "parts"])
def test_gradient_against_central_differences(regime, x64):
    x, y = sorted_problem(VARIABLES[regime])

    @jax.jit
    @jax.value_and_grad
    def loss(point):
        model = kx.svm.nu_svc(Gaussian(point[0]), x, y > 0, nu=point[1], tol=1e-10)
        return (model.decision_function(x[::500]) ** 2).sum()

    point = np.array([1.0, 0.7])
    expected = [(loss(point + 1e-6 * e)[0] - loss(point - 1e-6 * e)[0]) / 2e-6 for e in np.eye(2)]
    np.testing.assert_allclose(loss(point)[1], expected, rtol=1e-3, equal_nan=False)
