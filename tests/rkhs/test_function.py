"""Kernel expansions and their geometry."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.kernels import Gaussian, Linear
from kernax.rkhs import Function

_rng = np.random.default_rng(0)
X, Y = (_rng.normal(size=(n, 2)).astype(np.float32) for n in (6, 4))
C, D = _rng.normal(size=6), _rng.normal(size=4)
F, G = Function(Gaussian(), X, C), Function(Gaussian(), Y, D)


def gram(a, b):
    return rbf_kernel(a.astype(float), b.astype(float), gamma=0.5)


def test_arithmetic():
    f, g = gram(Y, X) @ C, gram(Y, Y) @ D
    assert_allclose(F(Y), f, atol=1e-6)
    assert_allclose((np.float32(2) * F - G / 4)(Y), 2 * f - g / 4, atol=1e-6)
    assert_allclose(sum([F, -G])(Y), f - g, atol=1e-6)
    assert len((F + F).points) == len(X)


@pytest.mark.parametrize("outputs", [(), (3,)])
def test_sparse_coefficients_across_tiles_eagerly_and_under_jit(outputs):
    rng = np.random.default_rng(1)
    x, new = (rng.normal(size=(n, 6)).astype(np.float32) for n in (1500, 2500))
    coefficients = rng.normal(size=(1500, *outputs)) * (rng.uniform(size=(1500, *outputs)) < 0.3)
    f, expected = Function(Gaussian(), x, coefficients), gram(new, x) @ coefficients
    assert_allclose(f(new), expected, atol=1e-5)
    assert_allclose(jax.jit(lambda f: f(new))(f), expected, atol=1e-5)


def test_inner_product_and_norm():
    assert_allclose(kx.rkhs.inner(F, G), C @ gram(X, Y) @ D, rtol=1e-5)
    assert_allclose(kx.rkhs.norm(F), np.sqrt(C @ gram(X, X) @ C), rtol=1e-5)
    several = Function(Gaussian(), X, np.eye(6)[:, :3])
    assert_allclose(kx.rkhs.inner(several, G), gram(X[:3], Y) @ D, rtol=1e-5)
    assert_allclose(kx.rkhs.inner(several, several), gram(X[:3], X[:3]), rtol=1e-5)
    assert_allclose(kx.rkhs.norm(several), np.ones(3), rtol=1e-6)


def test_gradients_reach_zero_coefficients_and_the_zero_function():
    def value(c):
        return Function(Gaussian(), X, c)(Y).sum()

    zeros = np.zeros(6, np.float32)
    assert_allclose(jax.grad(value)(zeros), gram(Y, X).sum(0), rtol=1e-5)
    assert_allclose(jax.grad(lambda c: kx.rkhs.norm(Function(Gaussian(), X, c)))(zeros), 0)


def test_functions_of_different_kernels_do_not_mix():
    for other in (Gaussian(2.0), Linear()):
        with pytest.raises(ValueError, match="one kernel"):
            kx.rkhs.inner(F, G.replace(kernel=other))
    traced = jax.vmap(lambda v: (F + G.replace(kernel=Gaussian(v)))(Y))(np.float32([1, 2]))
    assert np.isnan(traced).tolist() == [[False] * 4, [True] * 4]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Function(Gaussian(), X, D), "a row for each point"),
        (lambda: F(np.ones((2, 3))), "has shape"),
        (lambda: F([[0, np.nan]]), "row 0"),
        (lambda: F * [1, 2], "one number"),
        (lambda: F + Function(Gaussian(), X, np.ones((6, 2))), "equally many outputs"),
        (lambda: (F * np.nan)(Y), "not finite"),
    ],
)
def test_bad_input_raises(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_distance_between_mean_embeddings_is_the_mmd():
    counts = np.array([2, 1, 0, 1, 3, 1])
    spoilt, repeated = np.where(counts[:, None] > 0, X, np.nan), X.repeat(counts, 0)
    f = kx.rkhs.mean_embedding(Gaussian(), spoilt, weights=counts)
    squared = gram(repeated, repeated).mean() + gram(Y, Y).mean() - 2 * gram(repeated, Y).mean()
    assert_allclose(kx.rkhs.distance(f, kx.rkhs.mean_embedding(Gaussian(), Y)) ** 2, squared, 1e-5)
    assert_allclose(kx.rkhs.inner(f, G), np.mean(gram(repeated, Y) @ D), rtol=1e-5)
    assert kx.rkhs.distance(F, F) == 0


def test_the_value_bound_holds_and_is_attained():
    sections = Function(Linear(), X, 3 * np.eye(6))
    values, bounds = np.abs(sections(X)), np.asarray(kx.rkhs.value_bound(sections, X))
    assert np.all(values <= bounds * (1 + 1e-6))
    assert_allclose(np.diag(values), np.diag(bounds), rtol=1e-6)


def test_the_distance_of_a_function_from_itself_has_no_slope():
    def distance(lengthscale, x):
        embedding = kx.rkhs.mean_embedding(Gaussian(lengthscale), x)
        return kx.rkhs.distance(embedding, embedding)

    both = jax.jit(jax.value_and_grad(distance))
    for seed in range(16):
        assert both(1.0, np.random.default_rng(seed).normal(size=(300, 2))) == (0, 0)


def test_distances_keep_their_digits_for_a_wide_kernel_and_at_an_offset():
    gap = np.linalg.norm(X.mean(0, float) - Y.mean(0, float))
    for kernel, offset, expected in (Gaussian(1e5), 0, 1e-5 * gap), (Linear(), 100, gap):
        f, g = (kx.rkhs.mean_embedding(kernel, x + offset) for x in (X, Y))
        assert_allclose(kx.rkhs.distance(f, g), expected, rtol=1e-3)


def test_a_norm_that_is_lost_in_rounding_is_refused():
    x = np.linspace(-3, 3, 40, dtype=np.float32)[:, None]
    f = Function(Gaussian(), x, 1e4 * (-1.0) ** np.arange(40) * np.exp(-(x[:, 0] ** 2)) + 0.1)
    with pytest.raises(kx.NumericalError, match="regularisation"):
        kx.rkhs.norm(f)
    assert np.isnan(jax.jit(kx.rkhs.norm)(f))
