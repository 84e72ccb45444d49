"""A periodic kernel keeps its phase at any distance, or refuses."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx
from kernax.kernels import Gaussian, Periodic

NEAR = np.linspace(-1, 2, 9, dtype=np.float32)


def exact(a, b, period):
    return np.exp(-2 * np.sin(np.pi * (np.float64(a)[:, None] - b[None]) / period) ** 2)


@pytest.mark.parametrize("distance", [3e5, -1e7, 1.7e9])
def test_distant_points_keep_their_phase(distance):
    far = np.float32(distance) * np.float32([1, 1.01, 1.3])
    assert_allclose(kx.gram(Periodic(period=7.0), far, NEAR), exact(far, NEAR, 7), atol=2e-6)


def test_the_slope_in_the_period_at_whole_periods():
    x, period = np.float32([0.3, 0.6, 0.7, -0.9, 0.33]), float(np.float32(0.1))
    slopes = jax.jacrev(lambda p: kx.gram(Periodic(period=p), x))(period)
    expected = (exact(x, x, period + 1e-8) - exact(x, x, period - 1e-8)) / 2e-8
    assert_allclose(slopes, expected, rtol=1e-4, atol=0.01)


@pytest.mark.parametrize("period", [1.0, 7.0])
def test_new_points_whose_phase_is_rounded_away_are_refused(period):
    def fit(kernel):
        return kx.regression.kernel_ridge(kernel, NEAR, np.sin(NEAR), ridge=0.1)

    far = 1.7e9 + np.array([0.1, 0.4, 0.7])
    with pytest.raises(kx.NumericalError, match="Rounding"):
        fit(Periodic(period=period)).predict(far)
    assert_allclose(fit(Periodic(period=period) * Gaussian()).predict(far), 0)
