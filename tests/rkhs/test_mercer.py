"""Eigensystems against their closed forms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import hermite, hermite_e
from numpy.testing import assert_allclose

import kernax as kx
from kernax.kernels import Circle, Gaussian, Linear

NEW = np.linspace(-2, 2, 9)


def circle(n):
    return np.linspace(0, 2 * np.pi, n, endpoint=False)


def up_to_signs(actual, expected):
    return actual * np.sign(np.sum(actual * expected, axis=0, keepdims=True))


def test_the_heat_kernel_on_the_circle():
    system = kx.rkhs.mercer(Circle(0.1), circle(500), 7)  # Large enough to iterate.
    assert_allclose(system.eigenvalues, np.exp(-0.1 * np.array([0, 1, 1, 4, 4, 9, 9])), rtol=1e-5)
    # Each pair spans a cosine and a sine, in some basis.
    values = np.asarray(system.eigenfunctions(NEW))
    for n in (1, 2, 3):
        pair = values[:, 2 * n - 1 : 2 * n + 1]
        assert_allclose(pair @ pair.T, 2 * np.cos(n * (NEW[:, None] - NEW)), atol=5e-4)


def test_the_sine_kernel_under_arc_length():
    system, n = (
        kx.rkhs.mercer(Circle(0.1, kind="sine"), circle(40), 4, mass=2 * np.pi),
        np.arange(1, 5),
    )
    assert_allclose(system.eigenvalues, np.pi * np.exp(-0.1 * n**2), rtol=1e-5)
    sines = np.sin(np.outer(NEW, n)) / np.sqrt(np.pi)
    assert_allclose(up_to_signs(np.asarray(system.eigenfunctions(NEW)), sines), sines, atol=1e-5)


@pytest.mark.parametrize(("double", "tol"), [(False, 1e-4), (True, 1e-9)])
def test_the_gaussian_kernel_under_a_normal_measure(double, tol):
    nodes, weights = hermite_e.hermegauss(80)
    with jax.enable_x64(double):
        system = kx.rkhs.mercer(Gaussian(0.8), nodes, 6, weights=weights)
        values = np.asarray(system.eigenfunctions(NEW))
    a, b, n = 1 / 4, 1 / (2 * 0.8**2), np.arange(6)
    c = math.sqrt(a * a + 2 * a * b)
    eigenvalues = math.sqrt(2 * a / (a + b + c)) * (b / (a + b + c)) ** n
    norms = np.sqrt(math.sqrt(a / c) * 2.0**n * [math.factorial(i) for i in n])
    functions = np.exp((a - c) * NEW**2)[:, None] * hermite.hermvander(math.sqrt(2 * c) * NEW, 5)
    assert_allclose(system.eigenvalues, eigenvalues, rtol=tol)
    assert_allclose(up_to_signs(values, functions), functions / norms, atol=tol)


def test_features_give_back_the_kernel_and_are_zero_beyond_its_rank():
    x = np.random.default_rng(0).normal(size=(9, 2))
    system = kx.rkhs.mercer(Linear(), x[:5], 3)
    features = system.features(x)
    assert_allclose(features @ features.T, x @ x.T, atol=1e-5)
    assert system.eigenvalues[2] == 0
    assert_allclose(kx.rkhs.inner(system.features, system.features), np.diag([1, 1, 0]), atol=1e-5)


@pytest.mark.slow
def test_the_gradient_at_a_repeated_eigenvalue():
    def truncated(time):
        z = kx.rkhs.mercer(Circle(time), circle(40), 3).features(np.array([0.3, 1.0]))
        return jnp.sum(z[0] * z[1])

    assert_allclose(jax.grad(truncated)(0.5), -2 * np.exp(-0.5) * np.cos(0.7), rtol=1e-4)


def test_a_small_linear_feature_is_kept_and_a_flat_kernel_is_refused():
    x = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32) * np.float32([3e4, 1])
    system = kx.rkhs.mercer(Linear(), x, 2)
    assert_allclose(system.eigenvalues, np.linalg.svd(np.float64(x))[1] ** 2 / 50, rtol=1e-5)
    values = np.float64(system.eigenfunctions(x))
    assert_allclose(values.T @ values / 50, np.eye(2), atol=1e-5)
    with pytest.raises(kx.NumericalError, match="narrower kernel"):
        kx.rkhs.mercer(Gaussian(1e9), x, 2)
