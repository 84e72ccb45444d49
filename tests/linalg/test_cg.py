"""Conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.linalg import conjugate_gradients
from kernax.linalg._tangent import solve_tangent

N = 60
_rng = np.random.default_rng(0)
GRAM = rbf_kernel(_rng.normal(size=(N, 3)), gamma=0.3)
A, B = GRAM + 0.1 * np.eye(N), _rng.normal(size=(N, 3))


def residual(matrix, x, b):
    x = np.asarray(x, float)
    return np.max(np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0))


def test_columns_of_any_size_are_solved_apart():
    sizes = np.array([1e-25, 0, 1e25])
    solution = conjugate_gradients(A, B * sizes)
    assert not solution.value[:, 1].any()
    found = residual(A, solution.value[:, ::2], (B * sizes)[:, ::2])
    assert found <= 1e-4
    assert_allclose(solution.info.residual, found, rtol=0.1)


def test_a_preconditioner_and_a_start_save_steps():
    plain = conjugate_gradients(A, B)
    inverse = kx.linalg.pivoted_cholesky(jax.random.key(0), GRAM, 30).preconditioner(0.1)
    fast = conjugate_gradients(A, B, preconditioner=inverse)
    assert residual(A, fast.value, B) <= 1e-4
    assert fast.info.steps < plain.info.steps / 2
    assert conjugate_gradients(A, B, init=fast).info.steps == 0
    assert residual(A, conjugate_gradients(A, B, init=1e3 * B).value, B) <= 1e-4


@pytest.mark.parametrize(
    ("matrix", "options", "status"),
    [
        (A, {"max_steps": 3}, "MAX_STEPS"),
        (A, {"tol": 1e-9}, "ILL_CONDITIONED"),  # The recurrence alone would get there.
    ],
)
def test_a_failure_is_reported_with_its_true_residual(matrix, options, status):
    with pytest.warns(kx.ConvergenceWarning, match=status):
        solution = conjugate_gradients(matrix, B, **options)
    assert 0.5 < solution.info.residual / residual(matrix, solution.value, B) < 2


def test_a_small_residual_is_not_taken_for_a_small_error():
    solution = conjugate_gradients(np.diag([1, 1e-8]), [1, 1e-5])
    assert_allclose(solution.value, [1, 1e3], rtol=1e-3)


def test_an_indefinite_system_is_refused():
    with pytest.raises(kx.NumericalError, match="not positive definite") as refusal:
        conjugate_gradients(-A, B)
    assert np.isnan(refusal.value.result.value).all()


def test_a_singular_system_is_solved_or_refused():
    matrix = np.diag(np.arange(N) % 2)
    assert_allclose(conjugate_gradients(matrix, matrix @ B).value, matrix @ B, atol=1e-6)
    with pytest.raises(kx.NumericalError, match="singular"):
        conjugate_gradients(matrix, B)


def test_derivatives_reach_what_the_operator_closes_over(x64):
    def loss(shift, b):
        solution = conjugate_gradients(lambda v: GRAM @ v + shift * v, b)
        return solution.value @ B[:, 1]

    inverse, b = np.linalg.inv(A), B[:, 0]
    by_shift, by_b = jax.grad(loss, (0, 1))(0.1, b)
    assert_allclose(by_b, inverse @ B[:, 1], atol=1e-8)
    assert_allclose(by_shift, -b @ inverse @ inverse @ B[:, 1], rtol=1e-8)
    assert_allclose(jax.jacfwd(loss)(0.1, b), by_shift, rtol=1e-8)


def test_bad_input():
    with pytest.raises(ValueError, match="must be symmetric"):
        conjugate_gradients(np.triu(A), B)
    with pytest.raises(ValueError, match="preconditioner must have the 60 rows"):
        conjugate_gradients(A, B, preconditioner=np.eye(2))
    with pytest.raises(ValueError, match="operator must keep the shape"):
        conjugate_gradients(lambda v: v[1:], B)
    batch = jax.vmap(lambda c: conjugate_gradients(lambda v: c * v, [2.0]))(jnp.array([2, np.nan]))
    assert batch.info.status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]
    assert_allclose(batch.value, [[1], [np.nan]])


def test_a_tangent_is_nan_in_just_the_columns_that_have_no_solution():
    values = np.float32([[1], [2], [0]])
    b = np.float32([[1e-30, 0, 1], [4e-30, 0, 1], [0, 0, 0.005]])
    x = jax.jit(lambda b: solve_tangent(lambda v: values * v, b, max_steps=20))(b)
    assert_allclose(x[:, :2], [[1e-30, 0], [2e-30, 0], [0, 0]], rtol=1e-5)
    assert np.isnan(x[:, 2]).all()
