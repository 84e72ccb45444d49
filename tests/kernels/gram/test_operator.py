"""The Gram operator, against float64 matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax._backend import sizes
from kernax._core.numerics.select import marked_first
from kernax.kernels import Convolution, Gaussian
from kernax.kernels._gram.operator import Gram
from tests.emulation import using


@pytest.mark.parametrize("shape", [(2100,), (2100, 2)])
@pytest.mark.parametrize("keep", [False, True])
def test_half_of_the_tiles_give_the_product(keep, shape):
    rng, kernel = np.random.default_rng(0), Gaussian()
    x, v = rng.normal(size=(2100, 5)).astype(np.float32), rng.normal(size=shape).astype(np.float32)
    x[:20] += 300  # The fast formula for distances would cancel among these.

    @jax.jit
    def product(x, v):
        return Gram.square(kernel, x).multiplier(few=not keep)(v)

    np.testing.assert_allclose(product(x, v), rbf_kernel(x.astype(float), gamma=0.5) @ v, atol=1e-4)


def test_a_gpu_tests_all_its_tiles_at_once_for_cancellation(monkeypatch):
    monkeypatch.setattr(sizes, "_GPU", sizes._GPU._replace(tile=(64, 128)))
    rng = np.random.default_rng(0)
    x, v = (rng.normal(size=shape).astype(np.float32) for shape in [(307, 5), 307])
    product = jax.jit(lambda x: Gram.square(Gaussian(), x).multiplier(few=True)(v))
    for offset in (0, 300):
        x[:20] += offset
        with using("gpu"):
            actual = product(x)
        np.testing.assert_allclose(actual, rbf_kernel(x.astype(float), gamma=0.5) @ v, atol=1e-4)


def test_points_may_be_sets_of_vectors():
    rng, kernel = np.random.default_rng(0), Convolution(Gaussian())
    x, v = (rng.normal(size=shape).astype(np.float32) for shape in [(2100, 2, 5), 2100])

    @jax.jit
    def product(x, v):
        return Gram.square(kernel, x).multiplier()(v)

    parts = x.reshape(-1, 5).astype(float)
    expected = rbf_kernel(parts[:40], parts, gamma=0.5) @ v.repeat(2)
    np.testing.assert_allclose(product(x, v)[:20], expected.reshape(-1, 2).sum(axis=1), atol=1e-4)


def with_outliers(n, d=6):
    """Points among which the fast formula for distances cancels, and their exact Gram matrix."""
    x = np.random.default_rng(0).normal(size=(n, d)).astype(np.float32)
    x[::7] += 300
    return x, rbf_kernel(x.astype(float), gamma=0.5)


@pytest.mark.parametrize("backend", ["cpu", "plain"])
def test_a_sparse_product_in_a_batch_with_near_far_and_no_columns(backend):
    x, _ = with_outliers(700, d=80)  # Long enough for skipping columns to pay.
    x -= np.float32(0.7) * (x - np.round(x / 300) * 300)
    far, rng = np.arange(700) % 7 == 0, np.random.default_rng(1)
    x[::14] *= -1  # So that the mean stays among the others, which then need no guards.
    matrix = rbf_kernel(x.astype(float), gamma=0.5)
    masks = np.stack([far, ~far, rng.random(700) < 0.5, np.zeros(700, bool)])
    vs, wanted = np.float32(masks * rng.normal(size=700)), rng.random(700) < 0.3

    def product(x, v):
        return Gram.square(Gaussian(), x).times_sparse(v, marked_first(wanted))

    with using(backend):
        batch = jax.jit(jax.vmap(product, (None, 0)))(x, vs)
        alone = np.stack([jax.jit(product)(x, v) for v in vs])
    for actual in (batch, alone):
        np.testing.assert_allclose(actual[:, wanted], (vs @ matrix)[:, wanted], atol=1e-4)


def test_views_compose_and_survive_taking_and_storing():
    x, matrix = with_outliers(40)
    tags, i, j = np.arange(40, dtype=np.float32), np.array([3, 0, 39]), np.array([7, 7, 1, 2])
    expected = np.triu(2 * matrix + tags[:, None])

    @jax.jit
    def parts(x):
        gram = Gram.square(Gaussian(), x).view(lambda c, k, a, _: c * k + a[:, None], tags, None, 2)
        gram = gram.view(lambda k, a, b: jnp.where(a[:, None] <= b[None], k, 0), tags, tags)
        return [
            (g.matrix(), g.take(i, j).block(), g.take(cols=j).matrix(), g.times(tags))
            for g in (gram, gram.stored())
        ]

    for actual in parts(x):
        wanted = expected, expected[np.ix_(i, j)], expected[:, j], expected @ tags
        for got, want in zip(actual, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kernel", [Gaussian(30.0), kx.kernels.Linear()])
def test_a_product_over_sorted_rows_rounds_like_one_over_shuffled_rows(kernel):
    x = np.random.default_rng(0).uniform(1, 2, size=(20_000, 1)).astype(np.float32)
    v = np.where(np.arange(20_000) < 10_000, 1, -1).astype(np.float32)
    exact = np.float64(x[:8]) @ x.T
    if isinstance(kernel, Gaussian):
        exact = rbf_kernel(np.float64(x[:8]), x, gamma=0.5 / 900)
    # One rounding of the sum at its peak, 10⁴, would be 5e-4.
    np.testing.assert_allclose(kx.gram_matvec(kernel, x[:8], x, v), exact @ v, atol=1e-4)


def test_a_stored_matrix_of_long_points_comes_from_half_of_its_tiles():
    x = np.random.default_rng(0).normal(size=(1030, 512)).astype(np.float32)
    program = jax.jit(lambda x: Gram.square(Gaussian(20.0), x).stored().values).lower(x)
    assert "-> tensor<528x528xf32>" in program.as_text()
    expected = rbf_kernel(x.astype(float), gamma=1 / 800)
    np.testing.assert_allclose(program.compile()(x), expected, atol=2e-6)
