import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from kernax.kernels import Gaussian, _symmetric


@pytest.mark.parametrize("shape", [(2100,), (2100, 2)])
@pytest.mark.parametrize("keep", [False, True])
def test_half_of_the_tiles_give_the_product(keep, shape):
    rng, kernel = np.random.default_rng(0), Gaussian()
    x, v = rng.normal(size=(2100, 5)).astype(np.float32), rng.normal(size=shape).astype(np.float32)
    x[:20] += 300  # The fast formula for distances would cancel among these.

    @jax.jit
    def product(x, v):
        return _symmetric.symmetric_multiply(kernel, *kernel._prepare(x, x), keep=keep)(v)

    np.testing.assert_allclose(product(x, v), rbf_kernel(x.astype(float), gamma=0.5) @ v, atol=1e-4)
