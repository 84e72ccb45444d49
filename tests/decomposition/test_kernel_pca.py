import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.linalg import eigsh
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
import kernax.sklearn
from kernax.decomposition import kernel_pca
from kernax.kernels import Gaussian, Linear, Precomputed
from tests.accuracy.centered import centered

SQUARE = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)


@pytest.mark.parametrize("n", [60, 2100])
def test_equals_scikit_learn_in_float64(dataset, n):
    usps = dataset("usps")
    x, new = usps["x_train"][:n], usps["x_test"][:20]
    peer = KernelPCA(10, kernel="rbf", gamma=1 / 256, eigen_solver="arpack")
    embedding = peer.fit_transform(x.astype(float))
    model = kernel_pca(Gaussian.from_gamma(1 / 256), x, 10)
    np.testing.assert_allclose(model.eigenvalues, peer.eigenvalues_, rtol=1e-4)
    np.testing.assert_allclose(model.embedding, embedding, atol=1e-3)
    np.testing.assert_allclose(model.transform(new), peer.transform(new.astype(float)), atol=1e-3)
    np.testing.assert_allclose(kx.rkhs.inner(model.function, model.function), np.eye(10), atol=1e-4)


@pytest.mark.optimized
@pytest.mark.slow
def test_a_component_that_the_sketch_lacks_is_found():
    # 150 clusters with no kernel value between them. Each in turn is just the heaviest, and a
    # sketch of 256 draws misses about one in six.
    cluster = np.arange(2100) % 150
    x = 20.0 * cluster
    for heaviest in range(130, 150):
        sizes = np.where(np.arange(150) == heaviest, 1.02, 0.99 ** np.arange(150))
        totals = 14 * sizes
        expected = np.linalg.eigvalsh(np.diag(totals) - np.outer(totals, totals) / totals.sum())
        model = kernel_pca(Gaussian(), x, 1, weights=sizes[cluster])
        np.testing.assert_allclose(model.eigenvalues, expected[-1], rtol=1e-4)


def test_components_beyond_the_rank_are_zero():
    model = kernel_pca(Linear(), [[0, 0], [1, 1], [2, 2], [3, 3]], 3)
    np.testing.assert_allclose(model.eigenvalues, [10, 0, 0], rtol=1e-6)
    assert not model.embedding[:, 1:].any()
    assert not model.transform([[5, -1]])[:, 1:].any()


def test_low_rank_at_a_large_offset_without_a_dense_solve():
    x = np.random.default_rng(0).normal(size=(900, 2)).astype(np.float32) * [3, 1] + 1e4
    x = x.astype(np.float32)
    model = kernel_pca(Linear(), x, 4)
    expected = np.linalg.svd(x - x.mean(0, dtype=float), compute_uv=False) ** 2
    np.testing.assert_allclose(model.eigenvalues, [*expected, 0, 0], rtol=1e-4)
    np.testing.assert_allclose(model.transform(x), model.embedding, atol=1e-3)


@pytest.mark.parametrize("n", [5, 600, pytest.param(2100, marks=pytest.mark.slow)])
def test_identical_points_have_no_components(n):
    model = kernel_pca(Gaussian(), np.full((n, 2), 0.3), 2)
    assert not model.eigenvalues.any()
    assert not model.embedding.any()


def test_gradient_at_a_double_eigenvalue():
    def loss(lengthscale, x):
        return jnp.sum(kernel_pca(Gaussian(lengthscale), x, 2).embedding[0] ** 2)

    by_lengthscale, by_x = jax.grad(loss, (0, 1))(1.0, SQUARE)
    np.testing.assert_allclose(by_lengthscale, -0.367879, rtol=1e-4)
    step = 1e-2 * np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    expected = (loss(1.0, SQUARE + step) - loss(1.0, SQUARE - step)) / 2  # It splits the pair.
    np.testing.assert_allclose(np.sum(by_x * step), expected, rtol=5e-3)


def test_rows_of_weight_zero_are_new_points_with_a_derivative(x64):
    x = np.random.default_rng(0).normal(size=(500, 2)) * [2, 1]

    def fit(w):
        return kernel_pca(Gaussian(2.0), x, 2, weights=jnp.ones(500).at[0].set(w))

    def loss(w):
        return fit(w).eigenvalues[0] + jnp.sum(fit(w).embedding[:3] ** 2)

    np.testing.assert_allclose(fit(0.0).embedding[0], fit(0.0).transform(x[:1])[0], atol=1e-8)
    expected = (4 * loss(1e-3) - loss(2e-3) - 3 * loss(0.0)) / 2e-3
    np.testing.assert_allclose(jax.grad(loss)(0.0), expected, rtol=1e-4)


def test_forward_derivative_at_weight_zero():
    x = np.random.default_rng(0).normal(size=(40, 2)) * [2, 1]
    gram, weights = rbf_kernel(x, gamma=1 / 8), 1.0 * (np.arange(40) > 2)

    def exact(w):
        means = gram @ w / w.sum()
        centered = (gram - means[:, None] - means + means @ w / w.sum()) * np.sqrt(w)
        values, vectors = np.linalg.eigh(np.sqrt(w)[:, None] * centered)
        return np.sum((centered @ vectors[:, -2:])[:6] ** 2 / values[-2:])

    def found(w):
        return jnp.sum(kernel_pca(Gaussian(2.0), x, 2, weights=w).embedding[:6] ** 2)

    expected = (exact(weights + 1e-6 * np.eye(40)[0]) - exact(weights)) / 1e-6
    np.testing.assert_allclose(jax.jvp(found, (weights,), (np.eye(40)[0],))[1], expected, rtol=1e-3)


@pytest.mark.slow
def test_components_beyond_the_rank_of_a_fold_converge(x64):
    x, fold = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 3 > 0
    model = kx.check(kernel_pca(Linear(), x, 5, weights=fold))
    expected = np.linalg.svd(x[fold] - x[fold].mean(0), compute_uv=False) ** 2
    np.testing.assert_allclose(model.eigenvalues, [*expected, 0, 0, 0], rtol=1e-9)


def test_precomputed_with_new_rows_and_padding():
    x = np.random.default_rng(0).normal(size=(12, 3))
    kernel = Precomputed(kx.gram(Gaussian(), x, x[:9]))
    model = kernel_pca(kernel, [*range(9), -1], 2, weights=[1] * 9 + [0])
    expected = kernel_pca(Gaussian(), x[:9], 2).transform(x[9:])
    np.testing.assert_allclose(model.transform([9, 10, 11]), expected, atol=1e-5)


def test_step_limit_warns_and_a_warm_start_saves_steps():
    x = np.random.default_rng(0).normal(size=(600, 5))
    model = kernel_pca(Gaussian(), x, 3)
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        kernel_pca(Gaussian(), x, 3, max_steps=1)
    assert kernel_pca(Gaussian(), x, 3, init=model.embedding).info.steps < model.info.steps


def test_a_warm_start_does_not_hide_a_larger_component():
    x = np.random.default_rng(0).normal(size=(500, 3))
    x = np.linalg.qr(x - x.mean(0))[0] * [30, 20, 10]
    start = kernel_pca(Linear(), x, 1).embedding
    np.testing.assert_allclose(
        kernel_pca(Linear(), x * [1, 2, 1], 1, init=start).eigenvalues, 1600, 1e-5
    )


def test_refusals():
    with pytest.raises(ValueError, match="n_components must be at most the 4 rows"):
        kernel_pca(Gaussian(), SQUARE, 5)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        kernel_pca(Gaussian(), SQUARE, 2).transform(np.ones((1, 3)))


@pytest.mark.optimized
@pytest.mark.slow
def test_gradient_on_many_rows_equals_central_differences():
    x = np.random.default_rng(0).normal(size=(2100, 3)) * [1, 0.8, 0.5]

    def exact(lengthscale):
        peer = KernelPCA(3, kernel="rbf", gamma=0.5 / lengthscale**2, eigen_solver="arpack")
        return np.sum(peer.fit(x).transform(x[:5]) ** 2)

    def found(lengthscale):
        return jnp.sum(kernel_pca(Gaussian(lengthscale), x, 3).transform(x[:5]) ** 2)

    expected = (exact(1.501) - exact(1.499)) / 0.002
    np.testing.assert_allclose(jax.jit(jax.grad(found))(1.5), expected, rtol=1e-3)


@pytest.mark.slow
def test_second_derivatives_beside_a_weight_of_zero_are_right_or_not_finite(x64):
    x = np.random.default_rng(0).normal(size=(20, 2))

    def value(lengthscale, weight):
        weights = jnp.ones(20).at[0].set(weight)
        model = kernel_pca(Gaussian(lengthscale), x, 2, weights=weights)
        return model.eigenvalues[0] + model.transform(x[3:4])[0, 0] ** 2

    slope = jax.jit(jax.jacfwd(value))
    expected = (slope(1 + 1e-5, 0.0) - slope(1 - 1e-5, 0.0)) / 2e-5
    np.testing.assert_allclose(jax.jacfwd(slope)(1.0, 0.0), expected, rtol=1e-5)
    assert not np.isfinite(jax.jacfwd(jax.jacfwd(value, 1), 1)(1.0, 0.0))


def exact_eigenvalues(x, lengthscale, weights):
    roots = np.sqrt(weights)[:, None]
    matrix = centered("Gaussian", lengthscale, np.float64(x), np.float64(x), weights)
    return np.linalg.eigvalsh(roots * matrix * roots.T)[:-4:-1]


@pytest.mark.parametrize(
    ("scale", "lengthscale", "weight", "rounded"),
    [(1, 30.0, 1e7, [0.5016, 0.1748, 0.1420]), (1e-4, 1.0, 1, [1.8e-6, 1.5e-6, 1.3e-6])],
    ids=["a heavy row", "a wide kernel"],
)
def test_components_that_centring_would_cancel(scale, lengthscale, weight, rounded):
    x = (scale * np.random.default_rng(0).normal(size=(150, 3))).astype(np.float32)
    weights = np.where(np.arange(150) == 3, weight, 1.0)
    expected = exact_eigenvalues(x, lengthscale, weights)
    np.testing.assert_allclose(expected, rounded, rtol=0.04)

    def fit(x):
        return kernel_pca(Gaussian(lengthscale), x, 3, weights=None if weight == 1 else weights)

    for model in fit(x), kx.check(jax.jit(fit)(x)):
        np.testing.assert_allclose(model.eigenvalues, expected, rtol=1e-4)
        size = np.abs(model.embedding).max()
        np.testing.assert_allclose(model.transform(x), model.embedding, atol=1e-4 * size)
    values = np.float64(fit(x).function(x))
    np.testing.assert_allclose(
        values - values[3], model.embedding - model.embedding[3:4], atol=1e-3 * size
    )


def test_a_component_that_two_heavy_rows_hide_is_refused():
    x = np.random.default_rng(0).normal(size=(150, 3)).astype(np.float32)
    with pytest.raises(kx.NumericalError, match="even out any weights") as caught:
        kernel_pca(Gaussian(), x, 3, weights=np.where(np.arange(150) < 2, 1e8, 1))
    assert np.isnan(caught.value.result.embedding).all()


@pytest.mark.parametrize("scales", [[3e4, 10], [1e-3, 1e6]])
@pytest.mark.parametrize("kernel", [Linear(), Linear() + 5], ids=["Linear", "affine"])
def test_a_small_linear_component_beside_a_large_one(kernel, scales):
    x = (np.random.default_rng(0).normal(size=(500, 2)) * scales).astype(np.float32)
    left, singular, _ = np.linalg.svd(x - x.mean(0, float), full_matrices=False)
    for model in kernel_pca(kernel, x, 2), kx.check(jax.jit(lambda x: kernel_pca(kernel, x, 2))(x)):
        np.testing.assert_allclose(model.eigenvalues, singular**2, rtol=1e-5)
        for found in model.embedding, model.transform(x):
            np.testing.assert_allclose(
                np.abs(np.float64(found) / singular), np.abs(left), atol=1e-5
            )


def test_a_small_component_among_very_many_features_is_refused():
    x = np.random.default_rng(0).normal(size=(20, 100))
    assert kernel_pca(Linear(), np.outer(x[:, 0], x[0]), 2).eigenvalues[1] == 0
    with pytest.raises(kx.NumericalError, match="Standardise"):
        kernel_pca(Linear(), x * np.r_[1e4, np.ones(99)], 2)


def test_linear_gradient_at_a_double_eigenvalue():
    def loss(x):
        return jnp.sum(kernel_pca(Linear(), x, 2).embedding[0] ** 2)

    expected = np.outer([0.75, -0.25, -0.25, -0.25], [-1, -1])  # That of ‖x₀ - mean‖².
    np.testing.assert_allclose(jax.grad(loss)(SQUARE), expected, atol=1e-5)


def test_negative_eigenvalues_are_refused_where_they_are_asked_for():
    basis = np.linalg.qr(np.c_[np.ones(6), np.random.default_rng(0).normal(size=(6, 5))])[0][:, 1:]
    matrix = basis * [9, 4, 1, -2, -3] @ basis.T
    with pytest.raises(kx.NumericalError, match="positive semidefinite"):
        kernel_pca(Precomputed(matrix), np.arange(6), 5)
    with pytest.raises(ValueError, match="positive semidefinite"):
        kx.sklearn.KernelPCA(5, kernel="precomputed").fit(matrix)
    found = kx.sklearn.KernelPCA(3, kernel="precomputed").fit(matrix).eigenvalues_
    np.testing.assert_allclose(found, [9, 4, 1], rtol=1e-5)


def test_too_many_components_are_refused_at_once():
    with pytest.raises(ValueError, match="Lower n_components"):
        kernel_pca(Gaussian(), np.zeros(3_000_000, np.float32), 1_000_000)


@pytest.mark.optimized
@pytest.mark.slow
def test_wide_kernels_and_a_heavy_row_among_many_rows():
    x = np.random.default_rng(0).normal(size=(2100, 6)).astype(np.float32)
    for lengthscale, weight in (1e4, 1), (30.0, 1e8), (2.0, 1e8), (0.5, 1e8), (10.0, 1):
        weights = np.where(np.arange(2100) == 3, weight, 1.0)
        model = kernel_pca(Gaussian(lengthscale), x, 3, weights=weights)
        roots = np.sqrt(weights)[:, None]
        matrix = roots * centered("Gaussian", lengthscale, *[np.float64(x)] * 2, weights) * roots.T
        np.testing.assert_allclose(model.eigenvalues, eigsh(matrix, 3)[0][::-1], rtol=1e-4)


@pytest.mark.slow
def test_a_fast_decay_of_weighted_components_is_no_failure():
    x = np.random.default_rng(0).normal(size=380)
    model = kernel_pca(Gaussian(), x, 30, weights=np.arange(380) % 4)
    assert model.info.converged
    assert model.eigenvalues[-1] == 0


@pytest.mark.slow
def test_the_gradient_of_a_wide_kernel():
    x = np.random.default_rng(0).normal(size=(40, 2))

    def first(lengthscale):
        return kernel_pca(Gaussian(lengthscale), x, 1).eigenvalues[0]

    value, slope = jax.jit(jax.value_and_grad(first))(1e3)
    np.testing.assert_allclose(slope, -2 * value / 1e3, rtol=1e-4)  # It falls as 1/ℓ².
