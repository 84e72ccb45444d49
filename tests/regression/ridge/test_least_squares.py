"""Linear least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import kernax as kx
from kernax.regression import least_squares
from tests.accuracy.problems import outcome, relative_error

_rng = np.random.default_rng(0)
TALL, WIDE = _rng.normal(size=(700, 6)), _rng.normal(size=(8, 12))
Y = _rng.normal(size=(700, 2)) + TALL[:, :2]
WEIGHTS = np.resize([1.0, 2, 0, 3], 700)
CLASSES = np.eye(4)[_rng.integers(0, 4, 700)]


def by_svd(x, ridge=0.0, weights=WEIGHTS):
    """The coefficients of the fit with an intercept, and the rank."""
    x, y, weights = x.astype(float), Y[: len(x)], weights[: len(x)]
    a, b = (weights[:, None] ** 0.5 * (v - np.average(v, 0, weights)) for v in (x, y))
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    kept = s > 1e-13 * s[0]
    return vt[kept].T * (s[kept] / (s[kept] ** 2 + ridge)) @ u[:, kept].T @ b, kept.sum()


def fit(x, ridge=0.0, weights=WEIGHTS):
    return least_squares(x, Y[: len(x)], ridge=ridge, intercept=True, weights=weights[: len(x)])


@pytest.mark.parametrize("x", [TALL, WIDE], ids=["tall", "wide"])
def test_float64_equals_scikit_learn(x, x64):
    model, peer = fit(x, 2.0), Ridge(2.0).fit(x, Y[: len(x)], WEIGHTS[: len(x)])
    assert_allclose(model.coefficients, peer.coef_.T, atol=1e-10)
    assert_allclose(model.intercept, peer.intercept_, atol=1e-10)
    assert_allclose(model.predict(x), peer.predict(x), atol=1e-10)


def test_without_an_intercept_it_equals_numpy():
    x = TALL[:5, [0, 1, 1]]
    expected = np.linalg.lstsq(x, Y[:5, 0])[0]
    model = least_squares(x, Y[:5, 0])
    assert_allclose(model.coefficients, expected, rtol=1e-5)
    assert (model.intercept, model.rank) == (0, 2)


AWKWARD = {
    "scales": TALL * np.logspace(-4, 5, 6),
    "offset": TALL + 1e4,
    "a repeated feature": TALL[:, [0, 1, 2, 3, 4, 0]],
    "a constant feature": np.c_[TALL[:, :5], np.full(700, 0.1)],
    "two units": np.c_[TALL[:, :5], 1024 * TALL[:, 0]],
    "all indicators": np.c_[CLASSES, TALL[:, :2] * [1e5, 1e-2]],
    "wide": WIDE,
    "wide scales": WIDE * np.logspace(-3, 3, 12),
    "wide with repeated rows": WIDE[[0, 1, 2, 3] * 2],
}


@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_features_in_float32(name, ridge):
    x = AWKWARD[name].astype("f")
    model, (expected, rank) = fit(x, ridge), by_svd(x, ridge)
    assert model.rank == rank
    assert_allclose(model.coefficients, expected, atol=1e-4 * abs(expected).max())
    centred = x - np.average(x.astype(float), 0, WEIGHTS[: len(x)])
    mean = np.average(Y[: len(x)], 0, WEIGHTS[: len(x)])
    assert_allclose(model.predict(x), centred @ expected + mean, atol=1e-4)


@pytest.mark.parametrize("gap", [1e-4, 1e-5, 2e-6])
def test_nearly_dependent_features_are_flagged_unless_a_ridge_settles_them(gap):
    x = np.c_[TALL[:, :5], TALL[:, 0] + gap * TALL[:, 5]].astype("f")
    kind, model = outcome(lambda: fit(x))
    assert kind != "converged"
    assert kind == "refused" or relative_error(model.coefficients, by_svd(x)[0]) < 0.01
    assert_allclose(fit(x, 1.0).coefficients, by_svd(x, 1.0)[0], atol=1e-3)


@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_derivatives_of_a_wide_fit_down_to_no_ridge(size):
    def loss(x, ridge, weights):
        return jnp.sum(jnp.sin(size * fit(size * x, size**2 * ridge, weights).coefficients))

    gradient = jax.grad(loss, range(3))
    for ridge in (0.0, 1e-5, 1.0):
        arguments = WIDE, ridge, WEIGHTS[:8] + 1
        for i, found in enumerate(gradient(*arguments)):
            step = 1e-6 * np.random.default_rng(i).normal(size=found.shape)
            ends = ([*arguments[:i], arguments[i] + s, *arguments[i + 1 :]] for s in (step, -step))
            up, down = (np.sin(by_svd(*end)[0]).sum() for end in ends)
            assert_allclose(np.sum(found * step), (up - down) / 2, rtol=0.01, atol=1e-11)


@pytest.mark.parametrize("offset", [1.7e9, 1_700_000_000, 1_700_000_000 * 10**9])
def test_targets_at_a_large_offset_keep_their_slope(offset):
    x = np.arange(20)
    model = least_squares(x, offset + 3 * x, intercept=True)
    assert_allclose([model.coefficients[0], model.intercept], [3, offset], rtol=1e-6)
    inside = jax.jit(lambda w: least_squares(x, offset + 3 * x, intercept=True, weights=w))
    assert_allclose(inside(np.ones(20)).coefficients, 3, rtol=1e-6)


def test_features_that_differ_only_in_their_last_digits_are_refused():
    with pytest.raises(kx.NumericalError, match="set intercept=True"):
        least_squares(np.float32(TALL + 1e7), Y)


def test_coefficients_are_keyed_as_the_points_are():
    x = {"width": [1.0, 0, 1], "height": [0.0, 1, 1]}
    model = least_squares(x, [2.0, 0, 2])
    assert_allclose([model.coefficients[name] for name in x], [2, 0], atol=1e-6)
    assert_allclose(model.predict(x), [2, 0, 2], atol=1e-6)
    parts = TALL[:, 0], TALL[:, 1:5].reshape(-1, 2, 2)
    first, rest = jax.jit(least_squares)(parts, Y).coefficients
    assert (first.shape, rest.shape) == ((2,), (2, 2, 2))
    expected = np.linalg.lstsq(TALL[:, :5], Y)[0]
    assert_allclose(np.r_[first[None], rest.reshape(4, 2)], expected, atol=1e-5)


def test_bad_input():
    with pytest.raises(ValueError, match="ridge must be finite and at least 0"):
        fit(TALL, -1)
    with pytest.raises(TypeError, match="must be vectors"):
        least_squares(kx.kernels.encode_strings(["a", "b"]), [0, 1])
    with pytest.raises(ValueError, match="Each point in x has shape"):
        fit(TALL).predict(TALL[0])
