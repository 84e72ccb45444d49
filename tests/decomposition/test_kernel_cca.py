import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.decomposition import kernel_cca
from kernax.kernels import Gaussian, Linear

N = 200
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 3)).astype(np.float32)
Y = (np.column_stack([X[:, 0], X[:, 1] ** 2]) + _rng.normal(size=(N, 2)) / 2).astype(np.float32)


def linear_correlations(x, y):
    return np.cos(subspace_angles(x - x.mean(0, float), y - y.mean(0, float)))[::-1]


def test_linear_kernels_give_linear_cca_in_any_units():
    x = X * np.float32([1e5, 1, 1e-5]) + np.float32([0, 1000, 0])
    model = kernel_cca(Linear(), Linear(), x, Y, 3, ridge=0)
    expected = [*linear_correlations(x, Y), 0]
    assert_allclose(model.correlations, expected, atol=1e-5)
    u, v = map(np.float64, model.transform(x, Y))
    assert_allclose(u.T @ v / N, np.diag(expected), atol=1e-5)
    assert_allclose(u.T @ u / N, np.diag([1, 1, 0]), atol=1e-5)
    assert_allclose(u.mean(0), 0, atol=1e-5)
    assert_allclose(model.transform(y=Y), v)


@pytest.mark.parametrize("column", [np.full(N, 0.1, np.float32), 3 * X[:, 0] - X[:, 1]])
def test_a_constant_or_dependent_feature_changes_nothing(column):
    model = kernel_cca(Linear(), Linear(), np.column_stack([X[:, :2], column]), Y, 3, ridge=0)
    assert_allclose(model.correlations, [*linear_correlations(X[:, :2], Y), 0], atol=1e-5)


def test_a_nearly_dependent_feature_is_flagged():
    x = np.column_stack([X[:, :2], X[:, 0] + 1e-5 * X[:, 2]])
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        kernel_cca(Linear(), Linear(), x, Y, 3, ridge=0)


def test_equals_the_dual_problem_in_float64():
    centering, ridge, new = np.eye(N) - 1 / N, 0.5, X[:4] + 0.5
    grams = [rbf_kernel(np.float64(a), gamma=0.5) for a in (X, Y)]
    kx_, ky = (centering @ gram @ centering for gram in grams)
    gx, gy = (np.linalg.inv(k + ridge * np.eye(N)) for k in (kx_, ky))
    squares, vectors = map(np.real, np.linalg.eig(gx @ ky @ gy @ kx_))
    order = np.argsort(-squares)[:3]
    alpha = vectors[:, order]
    alpha /= np.sqrt(np.sum(alpha * ((kx_ @ kx_ + ridge * kx_) @ alpha), axis=0) / N)
    expected = (rbf_kernel(np.float64(new), X, gamma=0.5) - grams[0].mean(0)) @ centering @ alpha

    model = kernel_cca(Gaussian(), Gaussian(), X, Y, 3, ridge=ridge)
    assert_allclose(model.correlations, np.sqrt(squares[order]), atol=1e-5)
    assert_allclose(np.abs(model.transform(new)), np.abs(expected), atol=2e-3)


@pytest.mark.parametrize("ridge", [0, 1e-6])
def test_too_small_a_ridge_is_refused(ridge):
    with pytest.raises(kx.NumericalError, match="Raise ridge") as caught:
        kernel_cca(Gaussian(), Gaussian(), X, Y, 3, ridge=ridge)
    assert np.isnan(caught.value.result.correlations).all()


def test_components_beyond_the_rank_of_a_kernel_are_zero():
    two_values = np.column_stack([X[:, 0] > 0, np.ones(N)])
    model = kernel_cca(Gaussian(), Gaussian(), X, two_values, 3, ridge=0.5)
    assert (model.correlations > 0).tolist() == [True, False, False]
    assert not kernel_cca(Gaussian(), Gaussian(), X, 0 * Y, 3, ridge=0.5).correlations.any()


@pytest.mark.slow
def test_gradient_at_a_double_correlation_and_a_weight_of_zero(x64):
    square = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0.2, 2]])

    @jax.jit
    @jax.value_and_grad
    def loss(t):
        weights = jnp.ones(5).at[4].set(t)
        model = kernel_cca(
            Gaussian(1 + t), Linear(), square, square, 2, ridge=0.1 + t, weights=weights
        )
        return model.correlations.sum() + jnp.sum(model.transform(square[3:]) ** 2)

    expected = (4 * loss(1e-5)[0] - loss(2e-5)[0] - 3 * loss(0.0)[0]) / 2e-5
    assert_allclose(loss(0.0)[1], expected, rtol=1e-5)


def test_refusals():
    with pytest.raises(ValueError, match="equally many rows"):
        kernel_cca(Linear(), Linear(), X, Y[1:], 1, ridge=1)
    with pytest.raises(ValueError, match="ridge must be finite and at least 0"):
        kernel_cca(Linear(), Linear(), X, Y, 1, ridge=-1)
    with pytest.raises(ValueError, match="nystrom_features"):
        kernel_cca(Gaussian(), Linear(), np.zeros(10**6), np.zeros(10**6), 1, ridge=1)
    with pytest.raises(ValueError, match=r"Each point in x has shape \(2,\)"):
        kernel_cca(Linear(), Linear(), X, Y, 3, ridge=0).transform(Y)


def test_a_new_point_far_from_the_data_gets_the_value_at_infinity():
    """Its rounding is judged against the fitted points."""
    x, kernel = np.linspace(0, 1, 20), kx.kernels.Gaussian()
    model = kx.decomposition.kernel_cca(kernel, kernel, x, x**2, 1, ridge=0.1)
    np.testing.assert_allclose(model.transform([1.7e9 + 0.5]), model.transform([100.0]), rtol=1e-6)
