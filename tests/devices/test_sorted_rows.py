import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx


@pytest.mark.parametrize("divided", [False, True])
def test_a_product_over_rows_sorted_by_sign_keeps_its_digits(mesh, divided):
    y = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    v = np.where(np.arange(20_000) < 10_000, 1.1, -1.1).astype(np.float32)
    expected = np.exp(-cdist(y[:40], y, "sqeuclidean") / 1800) @ v
    kernel, mesh = kx.kernels.Gaussian(30.0), mesh if divided else None
    product = kx.gram_matvec(kernel, y[:40], y, v, mesh=mesh)
    for found in product, kx.rkhs.Function(kernel, y, v)(y[:40], mesh=mesh):
        np.testing.assert_allclose(found, expected, atol=3e-4 * np.abs(expected).max())
