"""Kernels on vectors, at the inputs where they tend to go wrong."""

import math

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, special
from scipy.spatial.distance import pdist

import kernax as kx
from kernax import kernels as k
from tests.kernels.cases import CASES


@pytest.mark.parametrize(("kernel", "slope"), [(k.Laplacian, 1.471518), (k.Matern, 2.123054)])
def test_lengthscale_gradient_with_repeated_points(kernel, slope):
    gradient = jax.grad(lambda v: kx.gram(kernel(v), [0, 0, 1]).sum())(1.0)
    assert_allclose(gradient, slope, rtol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "curvature"),
    [
        (k.Matern(nu=2.5), -5 / 3),
        (k.Matern(nu=1.5), -3),
        (k.Matern(nu=2), -2),
        (k.Gaussian(), -1),
        (k.BSpline(), -2),
    ],
)
def test_second_derivative_at_distance_zero(kernel, curvature):
    assert_allclose(jax.grad(jax.grad(kernel))(0.0, 0.0), curvature, rtol=1e-5)


def test_periodic_takes_its_sine_feature_by_feature():
    assert_allclose(kx.gram(k.Periodic(), [[0, 0], [1, 0], [0, 1]]), np.ones((3, 3)))


def test_matern_takes_the_euclidean_distance():
    assert_allclose(k.Matern(nu=2.5)([0, 0], [0.6, 0.8]), 0.523994, rtol=1e-5)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("nu", [0.02, 0.5, 1, 1.01, 3.7, 10.5, 20.5])
def test_matern_equals_the_bessel_function(nu, double):
    r = np.float32(np.geomspace(1e-9, 1e4, 200)).astype(float)
    s = math.sqrt(2 * nu) * r
    log = (1 - nu) * math.log(2) + nu * np.log(s) - s + np.log(special.kve(nu, s))
    with jax.enable_x64(double):
        values = kx.gram(k.Matern(nu=nu), [0.0], np.append(0, r))[0]
    reference = np.append(1, np.exp(log - special.gammaln(nu)))
    assert_allclose(values, reference, rtol=0, atol=2e-13 if double else 1e-6)


@pytest.mark.parametrize("nu", [1e5, 1e12, math.inf])
def test_matern_tends_to_the_gaussian(nu):
    r = np.linspace(0, 5, 201)
    gap = np.abs(kx.gram(k.Matern(nu=nu), [0.0], r)[0] - np.exp(-(r**2) / 2)).max()
    assert gap < 1 / nu + 1e-6


@pytest.mark.parametrize("name", ["Circle", "Circle, sine"])
def test_circle_is_summed_to_rounding_at_any_time(name, x64):
    angles = np.linspace(-7, 7, 15)[:, None]
    for time in (0.002, 0.999, 1.0, 30.0):
        reference = CASES[name].expected(time, angles)
        matrix = kx.gram(CASES[name].kernel(time), angles)
        assert_allclose(matrix, reference, rtol=0, atol=1e-13 * reference.max())


def test_bspline_of_a_high_degree_does_not_cancel():
    basis, r = interpolate.BSpline.basis_element(np.arange(-8, 9)), np.arange(0, 7.5, 0.125)
    assert_allclose(kx.gram(k.BSpline(degree=15), [0.0], r)[0], basis(r), rtol=1e-5)


def test_a_bspline_that_would_underflow_is_refused():
    with pytest.raises(ValueError, match="underflows in float32 on 256 features"):
        kx.gram(k.Normalized(k.BSpline()), np.zeros((1, 256)))


def test_anova_takes_indices():
    matches = kx.gram(k.ANOVA(k.Precomputed(np.eye(3)), 1), [[0, 1, 2], [0, 2, 2]])
    assert matches.tolist() == [[3, 2], [2, 3]]


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (k.Gaussian(0.0), "lengthscale must be positive"),
        (k.Gaussian([1, 2, 3]), "one a feature"),
        (k.Matern(nu=0), "nu must be a positive"),
        (k.Laplacian(metric="cosine"), "metric must be one of"),
        (k.Polynomial(2, offset=-1), "offset must be"),
        (k.BSpline(degree=2), "must be odd"),
        (k.Circle(kind="cosine"), "kind must be one of"),
        (k.Spline(), "at least 0"),
        (k.ANOVA(k.Spline(), 1), "at least 0"),
        (k.ANOVA(k.Linear(), 3), "at most the 2 features"),
        (-1 * k.Linear(), "factor must be"),
        (k.Linear() + -1, "value must be"),
    ],
)
def test_bad_kernels_are_refused(kernel, cause):
    with pytest.raises(ValueError, match=cause):
        kx.gram(kernel, [[-1.0, 2.0]])
    with pytest.raises(ValueError, match=cause):
        kernel([-1.0, 2.0], [-1.0, 2.0])


def test_a_pair_must_be_alike():
    with pytest.raises(ValueError, match="shape"):
        k.Periodic()([0.0], [0.0, 0.5])


def test_a_traced_point_outside_the_splines_domain_spoils_its_own_entries():
    matrix = jax.jit(lambda x: kx.gram(k.Spline(), x))(np.float32([1, -1]))
    assert np.isnan(matrix).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize("shape", [(8, 1), (50, 6), (1100, 2)])
def test_median_lengthscale_is_the_median(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32) + 100
    assert_allclose(k.median_lengthscale(x), np.median(pdist(x)), rtol=1e-6)


def test_median_lengthscale_counts_weights_and_skips_zeros():
    x, counts = np.float32([0, 1, 3, 7, np.nan]), np.array([3, 1, 1, 2, 0])
    distances = pdist(x.repeat(counts)[:, None])
    assert k.median_lengthscale(x, weights=counts) == np.median(distances[distances > 0])
    assert k.median_lengthscale([0, 0, 0, 0, 3]) == 3
    with pytest.raises(ValueError, match="two distinct"):
        k.median_lengthscale([2, 2])
    batch = jax.vmap(k.median_lengthscale)(np.float32([[2, 2], [2, 5]]))
    assert_allclose(batch, [np.nan, 3])


def test_the_median_lengthscale_has_the_derivative_of_its_middle_pairs():
    x, y = np.random.default_rng(0).normal(size=(2, 8, 2)).astype(np.float32)

    def scale_free(s):
        return kx.stats.mmd(k.Gaussian(k.median_lengthscale(s * np.r_[x, y])), s * x, s * y)

    assert abs(jax.jit(jax.grad(scale_free))(1.0)) < 1e-6
    step = np.random.default_rng(1).normal(size=x.shape)
    expected = (np.median(pdist(x + 1e-7 * step)) - np.median(pdist(x - 1e-7 * step))) / 2e-7
    assert_allclose(np.sum(jax.grad(k.median_lengthscale)(x) * step), expected, rtol=1e-4)


def test_parameters_of_named_features_are_matched_by_name():
    x = {"width": np.array([0.0, 1.0]), "corner": np.array([[0.0, 0.0], [2.0, 3.0]])}
    scales = {"width": 2.0, "corner": [4.0, 5.0]}
    expected = np.exp(-(1 / 4 + 4 / 16 + 9 / 25) / 2)
    assert_allclose(kx.gram(k.Gaussian(scales), x)[0, 1], expected, rtol=1e-6)
    assert_allclose(jax.jit(kx.gram)(k.Gaussian(scales), x)[0, 1], expected, rtol=1e-6)
    expected = np.exp(-2 * np.sum(np.sin(np.pi * np.array([1 / 2, 2 / 4, 3 / 5])) ** 2))
    assert_allclose(kx.gram(k.Periodic(period=scales), x)[0, 1], expected, rtol=1e-5)
    for kernel, points in [
        (k.Gaussian([2.0, 4.0, 5.0]), x),
        (k.BSpline([2.0, 4.0, 5.0]), x),
        (k.Mapped(k.Gaussian([2.0, 4.0, 5.0]), dict), x),
        (k.Periodic(period={"width": 2.0, "centre": [4.0, 5.0]}), x),
        (k.Gaussian(scales), np.ones((2, 3))),
    ]:
        with pytest.raises(ValueError, match="dict with the same keys"):
            kx.gram(kernel, points)


def test_a_series_meets_the_columns_by_name():
    frame = pd.DataFrame({"b": [0.0, 1.0], "a": [0.0, 30.0]})
    lengths = pd.Series({"a": 10.0, "b": 0.5})
    assert_allclose(kx.gram(k.Gaussian(lengths), frame)[0, 1], np.exp(-(9 + 4) / 2), rtol=1e-5)
    for points in frame.to_numpy(), frame.rename(columns={"a": "c"}):
        with pytest.raises(ValueError, match="same keys"):
            kx.gram(k.Gaussian(lengths), points)
    kernel, value = k.Gaussian(lengths), np.exp(-(9 + 4) / 2)
    assert_allclose(kx.rkhs.Function(kernel, frame, [0, 1])(frame[["a", "b"]])[0], value, 1e-5)
    assert_allclose(kx.gram(k.Centered(kernel, frame), frame)[0, 0], (1 - value) / 2, 1e-5)
    both = kernel + k.Gaussian([0.5, 10])
    assert_allclose(kx.gram(both, frame, frame.to_numpy())[0, 1], 2 * value, 1e-5)
    ridge = kx.sklearn.KernelRidge(kernel=kernel).fit(frame, [0, 1])
    assert_allclose(ridge.dual_coef_, np.linalg.solve([[2, value], [value, 2]], [0, 1]), 1e-5)
    by_position = kx.gram(k.Gaussian(pd.Series([0.5, 10.0])), frame)
    assert_allclose(by_position[0, 1], np.exp(-(9 + 4) / 2), rtol=1e-5)


def test_a_tiny_alpha_survives_distances_that_round_below_0():
    x = np.random.default_rng(0).normal(size=(40, 20)).astype(np.float32)
    assert_allclose(kx.gram(k.RationalQuadratic(alpha=1e-8), x, x.copy()), 1, rtol=1e-6)


def test_a_smooth_matern_has_its_fourth_derivative_at_distance_0():
    def value(a):  # 1 - s²/6 + s⁴/24 - ..., with s² = 5a².
        return k.Matern(nu=2.5)(a, 0.0)

    assert_allclose(jax.jacfwd(jax.jacfwd(jax.jacfwd(jax.jacfwd(value))))(0.0), 25, rtol=1e-5)
