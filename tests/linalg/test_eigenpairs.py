import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import kernax as kx
from kernax.linalg import leading_eigenpairs

N = 500
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]


def with_spectrum(values):
    return (BASIS * values) @ BASIS.T


@pytest.mark.parametrize(
    "spectrum",
    [
        pytest.param(0.7 ** np.arange(N), id="fast decay"),
        pytest.param(np.linspace(1, 0, N), id="small gaps"),
        pytest.param(np.r_[[3] * 3, [2] * 3, np.linspace(1, 0, N - 6)], id="repeated"),
        pytest.param(np.r_[4, 3, 2, 1, np.linspace(0, -50, N - 4)], id="indefinite"),
        pytest.param(-np.linspace(1, 9, N), id="negative"),
        pytest.param(np.r_[5, 1, np.zeros(N - 2)], id="low rank"),
        pytest.param(np.ones(N), id="identity"),
        pytest.param(np.zeros(N), id="zero"),
        pytest.param(1e-15 * 0.7 ** np.arange(N), id="tiny"),
        pytest.param(1e15 * 0.7 ** np.arange(N), id="huge"),
    ],
)
def test_finds_a_known_spectrum(spectrum):
    matrix, size = with_spectrum(spectrum), np.abs(spectrum).max()
    pairs = leading_eigenpairs(matrix, 4)
    values, vectors = np.float64(pairs.eigenvalues), np.float64(pairs.eigenvectors)
    np.testing.assert_allclose(values, spectrum[:4], atol=1e-5 * size)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(4), atol=1e-5)
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() <= 1.1e-4 * size


def test_a_function_needs_no_matrix():
    diagonal = 1 / jnp.arange(1.0, 20_001)
    operator = Partial(lambda d, v: d[:, None] * v, diagonal)
    pairs = leading_eigenpairs(operator, 3, size=20_000)
    np.testing.assert_allclose(pairs.eigenvalues, [1, 1 / 2, 1 / 3], rtol=1e-5)
    np.testing.assert_allclose(pairs.eigenvectors[:3], np.eye(3), atol=1e-3)


def test_a_constant_eigenvector_keeps_its_digits():
    def to_mean(v):
        return jnp.broadcast_to(3 * v.reshape(100, 100, -1).mean(1).mean(0)[None], v.shape)

    pairs = leading_eigenpairs(to_mean, 1, size=10_000, tol=1e-5)
    np.testing.assert_allclose(pairs.eigenvalues, 3, rtol=3e-6)
    np.testing.assert_allclose(pairs.eigenvectors, 0.01, rtol=1e-5)


def test_an_asymmetric_function_is_refused():
    with pytest.raises(kx.NumericalError, match="symmetric") as caught:
        leading_eigenpairs(lambda v: jnp.cumsum(v, axis=0), 2, size=20)
    assert np.isnan(caught.value.result.eigenvalues).all()


def test_a_gap_below_tol_is_resolved():
    spectrum = np.r_[1, 1 - 1e-4, 1 - 2e-4, 1 - 3e-4, 1 - np.linspace(4e-4, 1e-2, N - 4)]
    pairs = leading_eigenpairs(with_spectrum(spectrum), 4, tol=1e-3)
    assert np.linalg.norm(BASIS[:, 4:].T @ pairs.eigenvectors, 2) < 1e-3**0.5


def test_a_second_derivative_is_nan_where_an_eigenvalue_repeats():
    def squares(s, second):
        change = np.float32(np.eye(4, k=1) + np.eye(4, k=-1)) * (np.add.outer(*2 * [range(4)]) == 1)
        matrix = jnp.diag(jnp.array([3, second, 1, 0.5])) + s * change
        return jnp.sum(leading_eigenpairs(matrix, 2).eigenvalues ** 2)

    slopes = jax.jit(jax.value_and_grad(jax.grad(squares)))
    np.testing.assert_allclose(slopes(0.0, 2.0), [0, 4], atol=1e-5)
    np.testing.assert_array_equal(slopes(0.0, 3.0), [0, np.nan])


def test_the_eigenvector_of_a_simple_zero_eigenvalue_has_its_derivative():
    def entry(s):
        return leading_eigenpairs(jnp.array([[0, s], [s, -2]]), 1).eigenvectors[1, 0]

    np.testing.assert_allclose(jax.jit(jax.grad(entry))(0.0), 0.5, rtol=1e-5)


@pytest.mark.slow
def test_two_derivatives_equal_those_of_a_dense_solve(x64):
    noise = np.random.default_rng(1).normal(size=(N, N)) / N
    matrix, direction = with_spectrum(0.8 ** np.arange(N)), noise + noise.T

    def ours(t):
        pairs = leading_eigenpairs(matrix + t * direction, 2)
        return pairs.eigenvalues[1] + 100 * jnp.sum(pairs.eigenvectors[:9] ** 2)

    def dense(t):
        values, vectors = np.linalg.eigh(matrix + t * direction)
        return values[-2] + 100 * np.sum(vectors[:9, -2:] ** 2)

    first, second = jax.jit(lambda t: jax.jvp(jax.grad(ours), (t,), (1.0,)))(0.0)
    up, here, down = dense(1e-3), dense(0), dense(-1e-3)
    np.testing.assert_allclose(first, (up - down) / 2e-3, rtol=1e-5)
    np.testing.assert_allclose(second, (up - 2 * here + down) / 1e-6, rtol=1e-4)


def test_a_bad_member_of_a_batch_is_flagged():
    matrices = np.array([np.diag([1, 2]), [[1, 2], [0, 1]], np.diag([1, np.nan])])
    pairs = jax.vmap(lambda m: leading_eigenpairs(m, 1))(matrices)
    np.testing.assert_allclose(pairs.eigenvalues[:, 0], [2, np.nan, np.nan])
    assert pairs.info.converged.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("operator", "options", "error", "cause"),
    [
        ([[1, 2], [0, 1]], {}, ValueError, "symmetric"),
        (np.ones((2, 3)), {}, ValueError, "square"),
        (np.eye(2), {"tol": 0}, ValueError, "tol must be positive"),
        (np.eye(2), {"init": np.ones(2)}, ValueError, r"init must have shape \(2, 1\)"),
        (lambda v: v, {}, TypeError, "size must be given"),
        (lambda v: v[1:], {"size": 3}, ValueError, "keep the shape"),
        (lambda v: v * np.nan, {"size": 3}, ValueError, "not finite"),
    ],
)
def test_refusals(operator, options, error, cause):
    with pytest.raises(error, match=cause):
        leading_eigenpairs(operator, 1, **options)
