import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA, KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

from kernax import Status
from kernax.decomposition import nystrom_pca
from kernax.kernels import Gaussian, Linear

KEY = jax.random.key(0)


def test_is_the_pca_of_its_centres_features_and_near_the_exact_one():
    x = (np.random.default_rng(0).normal(size=(2100, 2)) * [1, 0.6]).astype(np.float32)
    model = nystrom_pca(KEY, Gaussian(), x, 3, 24)
    centers, x = np.float64(model.function.points), np.float64(x)
    lower = np.linalg.cholesky(rbf_kernel(centers, gamma=0.5))
    z = np.linalg.solve(lower, rbf_kernel(centers, x, gamma=0.5)).T
    peer = PCA(3).fit(z)
    assert_allclose(model.eigenvalues, peer.singular_values_**2, rtol=1e-4)
    assert_allclose(np.abs(model.embedding), np.abs(peer.transform(z)), atol=1e-4)
    assert_allclose(model.transform(x[:9]), model.embedding[:9], atol=1e-5)
    outside = 1 - np.sum(z**2, axis=1)
    assert_allclose(model.info.residual, outside.mean() / (outside.mean() + z.var(0).sum()), 1e-2)
    inside = np.sum((z - peer.inverse_transform(peer.transform(z))) ** 2, axis=1)
    assert_allclose(model.reconstruction_error(x[:9]), (inside + outside)[:9], atol=1e-4)

    exact = KernelPCA(3, kernel="rbf", gamma=0.5, eigen_solver="arpack")
    assert_allclose(model.embedding, exact.fit_transform(x), atol=0.1)
    assert np.all(model.eigenvalues < exact.eigenvalues_)
    assert_allclose(model.eigenvalues, exact.eigenvalues_, rtol=5e-3)


@pytest.mark.slow
def test_low_rank_at_a_large_offset_and_no_rank_at_all():
    x = (np.random.default_rng(0).normal(size=(200, 2)) * [3, 1] + 1e4).astype(np.float32)
    model = nystrom_pca(KEY, Linear(), x, 3, 4)
    expected = np.linalg.svd(x - x.mean(0, dtype=float), compute_uv=False) ** 2
    assert_allclose(model.eigenvalues, [*expected, 0], rtol=1e-4)
    assert not model.embedding[:, 2].any()
    model = nystrom_pca(KEY, Linear(), np.full_like(x, 0.3), 3, 4)
    assert not model.eigenvalues.any()
    assert not model.embedding.any()


@pytest.mark.slow
def test_small_linear_features_are_kept():
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    fit = jax.jit(lambda x: nystrom_pca(KEY, Linear(), x, 2, 4))
    for scaled in x * np.float32([1, 0.5, 1e-5]), x * np.float32([1, 7e-4, 1e-5]):
        expected = np.linalg.svd(scaled - scaled.mean(0, float), compute_uv=False)[:2] ** 2
        assert fit(scaled).info.status == Status.CONVERGED
        assert_allclose(fit(scaled).eigenvalues, expected, rtol=1e-4)


@pytest.mark.cpu
def test_memory_does_not_hold_the_features():
    x = jax.ShapeDtypeStruct((10**6, 4), np.float32)
    text = jax.jit(lambda x: nystrom_pca(KEY, Gaussian(), x, 2, 200)).lower(x).as_text()
    assert "x200xf32" in text
    assert "1000000x200x" not in text
    assert "x2048x200x" not in text


def test_refuses_more_components_than_centres():
    with pytest.raises(ValueError, match="at most n_centers"):
        nystrom_pca(KEY, Gaussian(), np.arange(9), 3, 2)
