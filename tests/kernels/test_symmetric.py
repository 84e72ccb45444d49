import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from kernax.kernels import Convolution, Gaussian
from kernax.kernels._gram.operator import Gram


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


def test_points_may_be_sets_of_vectors():
    rng, kernel = np.random.default_rng(0), Convolution(Gaussian())
    x, v = (rng.normal(size=shape).astype(np.float32) for shape in [(2100, 2, 5), 2100])

    @jax.jit
    def product(x, v):
        return Gram.square(kernel, x).multiplier()(v)

    parts = x.reshape(-1, 5).astype(float)
    expected = rbf_kernel(parts[:40], parts, gamma=0.5) @ v.repeat(2)
    np.testing.assert_allclose(product(x, v)[:20], expected.reshape(-1, 2).sum(axis=1), atol=1e-4)
