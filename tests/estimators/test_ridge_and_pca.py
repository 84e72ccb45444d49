import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_kernels

import kernax as kx
from kernax import sklearn as ks
from kernax.sklearn._kernels import design_of
from tests.estimators.samples import NEW, TARGET, WEIGHTS, N, X

TARGETS = np.column_stack([TARGET, X[:, 2]])


def cauchy(a, b, width):
    return 1 / (1 + np.sum((a - b) ** 2) / width)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "laplacian", "cosine"])
def test_named_kernels_agree_after_padding(name):
    x, options = np.vstack([X, np.zeros(5)]), {"gamma": 0.3, "degree": 2, "coef0": 0.7}
    design = design_of(kx.sklearn.KernelRidge(**options), x, name, options["gamma"])
    with design.layout.precision():
        matrix = np.asarray(kx.gram(design.kernel, design.points))[: N + 1, : N + 1]
    expected = pairwise_kernels(x, metric=name, filter_params=True, **options)
    assert_allclose(matrix, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("y", "weights", "options"),
    [
        (TARGET, None, {}),
        (TARGET, WEIGHTS * (np.arange(N) % 4 > 0), {"kernel": "rbf", "alpha": 0.01}),
        (TARGETS, WEIGHTS, {"kernel": "rbf", "gamma": 0.1, "alpha": [0.1, 3]}),
        (TARGET, 2.0, {"kernel": cauchy, "kernel_params": {"width": 3}}),
    ],
)
def test_kernel_ridge_agrees(y, weights, options):
    ours = ks.KernelRidge(**options).fit(X, y, weights)
    theirs = KernelRidge(**options).fit(X, y, weights)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-7, strict=True)
    assert_allclose(ours.predict(NEW[:20]), theirs.predict(NEW[:20]), atol=1e-7, strict=True)


@pytest.mark.parametrize("alpha", [-1, np.nan, [1, 2, 3]])
def test_kernel_ridge_refuses_a_bad_alpha(alpha):
    with pytest.raises(ValueError, match="alpha must be"):
        ks.KernelRidge(alpha).fit(X, TARGETS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 200, "remove_zero_eig": True},
        {"n_components": 200},
        {"n_components": 3, "kernel": "rbf"},
        {"n_components": 3, "kernel": cauchy, "kernel_params": {"width": 3}},
    ],
)
def test_kernel_pca_agrees(options):
    ours, theirs = ks.KernelPCA(**options), KernelPCA(**options)
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-7, strict=True)
    assert_allclose(ours.transform(NEW[:20]), theirs.transform(NEW[:20]), atol=1e-7, strict=True)
    assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, strict=True)
    assert_allclose(ours.eigenvectors_, theirs.eigenvectors_ * (ours.eigenvalues_ > 0), atol=1e-7)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_kernel_pca_inverse_agrees():
    options = {"kernel": "rbf", "alpha": 0.1, "fit_inverse_transform": True}
    ours, theirs = ks.KernelPCA(4, **options).fit(X), KernelPCA(4, **options).fit(X)
    coordinates = theirs.transform(NEW)
    found, expected = ours.inverse_transform(coordinates), theirs.inverse_transform(coordinates)
    assert_allclose(found, expected, atol=1e-7)
    with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
        ours.set_params(fit_inverse_transform=False).fit(X).inverse_transform(coordinates)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ridge_without_alpha_on_a_singular_matrix(dtype):
    x = np.arange(1, 5, dtype=dtype)[:, None]
    model = ks.KernelRidge(alpha=0).fit(x, 2 * x[:, 0])
    np.testing.assert_allclose(model.predict(np.array([[5]], dtype)), 10, rtol=1e-6)
    np.testing.assert_allclose(model.dual_coef_, x[:, 0] / 15, rtol=1e-5)
    with pytest.raises(kx.NumericalError, match="Raise alpha"):
        ks.KernelRidge(alpha=0, kernel="rbf").fit(x[[0, 0, 1]], [0, 1, 2])
