import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernax.decomposition import kernel_pca
from kernax.kernels import Gaussian, Linear

X, NEW = np.random.default_rng(0).normal(size=(2, 60, 3)).astype(np.float32)


@pytest.mark.parametrize("kernel", [Gaussian(1.5), Linear()], ids=["Gaussian", "Linear"])
@pytest.mark.slow(unless=["Gaussian"])
def test_a_new_size_is_no_new_program_and_keeps_the_signs(kernel):
    def job(x, new):
        model = kernel_pca(kernel, x, 2)
        values = model.transform(new), model.reconstruction_error(new), model.function(new)
        return model.embedding, model.function.coefficients, *values

    for found, expected in zip(job(X[:41], NEW), jax.jit(job)(X[:41], NEW), strict=True):
        assert_allclose(found, expected, atol=1e-4, strict=True)
    with jax.no_tracing():
        job(X[:33], NEW[:7]), job(X, NEW[:50])


@pytest.mark.parametrize("n", [5, 8])
def test_a_wide_kernel_on_a_few_rows_keeps_its_digits(n):
    expected = np.linalg.svd(X[:n] - X[:n].mean(0, float), compute_uv=False)[:2] ** 2 / 1e8
    assert_allclose(kernel_pca(Gaussian(1e4), X[:n], 2).eigenvalues, expected, rtol=1e-4)
