"""Explicit feature maps and spectral densities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

import kernax as kx
from kernax import kernels as k
from kernax.rkhs import fourier_features, nystrom_features, polynomial_features, spectral_density

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(-1, 1, size=(6, 2)).astype(np.float32)


@pytest.mark.parametrize(("degree", "offset"), [(0, 1), (2, 0), (4, 0.5)])
def test_polynomial_features_are_scaled_monomials(degree, offset):
    z = polynomial_features(k.Polynomial(degree, offset=offset, scale=2), X)
    assert_allclose(z @ z.T, (2 * X @ X.T + offset) ** degree, rtol=1e-5, atol=1e-5)
    ratios = z / PolynomialFeatures(degree).fit_transform(X)
    assert_allclose(ratios, np.tile(ratios[0], (6, 1)), rtol=1e-5)


def test_polynomial_features_refuse_what_cannot_fit():
    with pytest.raises(ValueError, match="nystrom_features"):
        polynomial_features(k.Polynomial(9), np.ones((2, 200)))


@pytest.mark.parametrize(
    "kernel",
    [
        k.Gaussian([0.5, 2]),
        k.Laplacian([0.5, 2]),
        k.Laplacian([0.5, 2], metric="manhattan"),
        k.Matern([0.5, 2], nu=2.2),
        k.RationalQuadratic([0.5, 2], alpha=4),
        k.RationalQuadratic([0.5, 2], alpha=500),
        2 * k.BSpline([0.5, 2]) + k.Gaussian(0.7),
    ],
    ids=repr,
)
def test_the_density_is_the_kernels_fourier_transform(kernel):
    # The grid is finest at the origin, where some kernels have a kink.
    t = np.linspace(0, 1, 401)
    axis, stretch = 60 * t**3, 180 * t**2
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    values = np.asarray(kx.gram(kernel, grid.reshape(-1, 2), [[0.0, 0.0]]), float).reshape(401, 401)
    frequencies = np.array([[0, 0], [0.5, 0.2], [2, 0.7]])
    expected = [
        integrate.simpson(
            integrate.simpson(values * np.outer(*(np.cos(np.outer(w, axis)) * stretch)), x=t), x=t
        )
        / np.pi**2
        for w in frequencies
    ]
    assert_allclose(spectral_density(kernel, frequencies), expected, rtol=1e-4)


@pytest.mark.parametrize("alpha", [0.2, 0.5, 1.0, 30.0])
def test_the_rational_quadratics_density_is_a_bessel_function(alpha):
    def bessel(alpha, w):
        order, s = alpha - 0.5, np.sqrt(2 * alpha) * w
        return (
            np.sqrt(2 * alpha / np.pi)
            * (s / 2) ** order
            * special.kv(order, s)
            / special.gamma(alpha)
        )

    w = np.geomspace(1e-6, 10, 8)
    density = spectral_density(k.RationalQuadratic(alpha=alpha), np.append(w, 0))
    assert_allclose(density[:-1], bessel(alpha, w), rtol=3e-5)
    assert_allclose(density[-1], bessel(alpha, 1e-8) if alpha > 0.5 else np.inf, rtol=3e-5)
    slope = jax.grad(lambda a: spectral_density(k.RationalQuadratic(alpha=a), [1.0])[0])(alpha)
    assert_allclose(slope, (bessel(alpha + 1e-6, 1) - bessel(alpha - 1e-6, 1)) / 2e-6, atol=1e-5)


def test_kernels_without_a_spectrum_are_refused():
    class Changed(k.Gaussian):
        def __call__(self, a, b):
            return super().__call__(a, b) ** 2

    for kernel in (k.Linear(), Changed(), k.Circle(kind="sine")):
        with pytest.raises(TypeError, match="knows no density"):
            spectral_density(kernel, [1.0])
        with pytest.raises(TypeError, match="nystrom_features"):
            fourier_features(KEY, kernel, X, 8)
    with pytest.raises(ValueError, match="Euclidean"):
        fourier_features(KEY, k.Periodic(), X, 8, orthogonal=True)


@pytest.mark.parametrize(
    ("kernel", "orthogonal"),
    [
        (lambda v: k.Gaussian(v * np.array([0.5, 2])) ** 2 + v, True),
        (lambda v: k.Matern(v, nu=3.2), True),
        (lambda v: k.RationalQuadratic(alpha=v), False),
        (lambda v: v * k.Laplacian(metric="manhattan") + 0.5 * k.Laplacian(), False),
        (lambda v: k.BSpline(v, degree=5), False),
        (lambda v: k.Periodic(v * np.array([1, 2]), period=3 * v) * k.Circle(2 * v), False),
    ],
)
def test_fourier_features_and_their_derivatives_are_unbiased(kernel, orthogonal):
    def error(v):
        z = fourier_features(KEY, kernel(v), X, 100_000, orthogonal=orthogonal)(X)
        return z @ z.T - kx.gram(kernel(v), X)

    value, slope = jax.jit(lambda v: jax.jvp(error, (v,), (1.0,)))(1.0)
    size = kx.gram_diagonal(kernel(1.0), X)[0]
    # One standard error of a value is at most size / √100,000, or 0.003 size.
    assert np.abs(value).max() < 0.012 * size
    assert np.abs(slope).max() < 0.03 * size


def test_an_odd_number_of_features_is_unbiased_far_from_the_origin():
    x = np.float32([1e6, 1e6 + 1])
    z = jax.vmap(lambda key: fourier_features(key, k.Gaussian(), x, 3)(x))(
        jax.random.split(KEY, 20_000)
    )
    assert_allclose((z @ z.mT).mean(0), rbf_kernel([[0], [1]], gamma=0.5), atol=0.015)


def test_orthogonal_features_have_less_error():
    x = np.random.default_rng(0).normal(size=(20, 16)) / 8

    def error(orthogonal):
        z = np.asarray(fourier_features(KEY, k.Gaussian(), x, 3200, orthogonal=orthogonal)(x))
        frames = z.reshape(20, 100, 32).swapaxes(0, 1)  # Each is an estimate from 16 frequencies.
        return np.mean((100 * frames @ frames.mT - rbf_kernel(x, gamma=0.5)) ** 2)

    assert error(True) < error(False) / 2


@pytest.mark.parametrize("method", ["pivoted", "uniform"])
def test_nystrom_features_project_on_their_centers(method):
    x = np.random.default_rng(0).normal(size=(40, 2))
    weights = np.arange(40) % 4
    x[0] = np.nan

    def project(lengthscale):
        features = nystrom_features(
            KEY, k.Gaussian(lengthscale), x, 6, weights=weights, method=method
        )
        return jnp.sum(features(X)[:, None] * features(X)[None], axis=2), features

    (matrix, slope, features) = jax.jit(lambda v: jax.jvp(project, (v,), (1.0,), has_aux=True))(0.7)
    centers = x[np.asarray(features.centers)]

    def by_hand(lengthscale, points=X):
        cross, square = (
            rbf_kernel(a, centers, gamma=0.5 / lengthscale**2) for a in (points, centers)
        )
        return cross @ np.linalg.solve(square, cross.T)

    assert (weights[np.asarray(features.centers)] > 0).all()
    assert_allclose(matrix, by_hand(0.7), atol=2e-5)
    assert_allclose(slope, (by_hand(0.7 + 1e-6) - by_hand(0.7 - 1e-6)) / 2e-6, atol=2e-4)
    left = 1 - np.average(np.diag(by_hand(0.7, x[1:])), weights=weights[1:])
    assert_allclose(features.info.residual, left, rtol=1e-4)


@pytest.mark.parametrize("method", ["pivoted", "uniform"])
def test_nystrom_features_with_equal_or_too_few_centers(method):
    x = np.float32([[0], [0], [1], [2], [7]])
    fit = jax.vmap(lambda w: nystrom_features(KEY, k.Polynomial(2), x, 5, weights=w, method=method))
    batch = fit(np.float32([[1, 1, 1, 1, 0], [1, 1, 1, 1, -1]]))
    z = jax.vmap(lambda features: features(x))(batch)
    assert_allclose(z[0] @ z[0].T, polynomial_kernel(x, degree=2, gamma=1), rtol=1e-4, atol=1e-3)
    assert batch.centers[0, -1] == -1
    assert batch.info.status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]
    assert np.isnan(z[1]).all()


def test_pivots_find_small_clusters():
    x = np.concatenate([np.zeros(995), 10 * np.arange(1, 6)])
    pivoted, uniform = (
        nystrom_features(KEY, k.Gaussian(), x, 6, method=m) for m in ("pivoted", "uniform")
    )
    assert pivoted.info.residual < 1e-5 < 0.003 < uniform.info.residual


@pytest.mark.parametrize("method", ["pivoted", "uniform"])
def test_a_column_that_rounding_hides_is_flagged(method):
    x = np.random.default_rng(0).normal(size=(40, 3))
    fit = jax.jit(lambda x: nystrom_features(KEY, k.Linear(), x, 5, method=method).info.status)
    sound = [x, x * [1, 30, 1], x * [1, 1, 0], x * [1, 1, 0] + [0, 0, 1], x[:, [0, 1, 0]]]
    flags = [fit(x) == kx.Status.ILL_CONDITIONED for x in (*sound, x * [1, 1e4, 1], x + 1e5)]
    assert flags == [False] * 5 + [True] * 2


def test_a_kernel_that_the_pivots_show_to_be_indefinite_is_refused():
    with pytest.raises(kx.NumericalError, match="not positive semidefinite"):
        nystrom_features(KEY, k.Precomputed([[1, 2], [2, 1]]), [0, 1], 2)


def test_features_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="Lower n_features"):
        fourier_features(KEY, k.Gaussian(), [0.0], 10**12)
    with pytest.raises(ValueError, match="fewer points"):
        fourier_features(KEY, k.Gaussian(), [0.0], 10**5)(np.zeros(10**7, "f"))
    with pytest.raises(ValueError, match="Lower n_centers"):
        nystrom_features(KEY, k.Gaussian(), np.zeros(10**6), 10**6, method="uniform")
    with pytest.raises(ValueError, match="The kernel itself needs none"):
        kx.rkhs.polynomial_features(k.Polynomial(10**6), np.zeros((1, 10**6), "f"))


@pytest.mark.parametrize(
    "features",
    [
        lambda c: kx.rkhs.polynomial_features(k.Polynomial(2, offset=c), [1.0]),
        lambda c: fourier_features(KEY, c * k.Gaussian(), [1.0], 4)([1.0]),
        lambda c: fourier_features(KEY, k.Gaussian() + c, [1.0], 4)([1.0]),
    ],
    ids=["offset", "factor", "term"],
)
def test_the_derivative_in_a_parameter_at_zero_is_never_zero(features):
    """The kernel's own is 1 or 2, but its features go as a square root."""
    assert np.isnan(jax.grad(lambda c: (features(c) ** 2).sum())(0.0))
