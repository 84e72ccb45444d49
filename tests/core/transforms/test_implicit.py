import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernax._core.transforms.implicit import implicit_solution, no_derivative, with_derivative_of


def cube_root(a):
    found = jax.lax.stop_gradient(jnp.cbrt(a))
    return implicit_solution(lambda x: x**3 - a, found, lambda times, b: b / times(jnp.ones(())))


def in_a_loop(a):
    return jax.lax.map(lambda factor: cube_root(factor * a), jnp.array([1.0, 8.0])).sum()


SECOND = 3 * -2 / 9  # Of 3 ∛a at 1.


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_a_choice_has_no_second_derivative_either(outer, inner):
    assert np.isnan(outer(inner(lambda a: a**2 + no_derivative(a)))(1.0))


def test_first_and_second_derivatives():
    np.testing.assert_allclose(jax.grad(in_a_loop)(1.0), 1, rtol=1e-6)
    np.testing.assert_allclose(3 * jax.hessian(cube_root)(1.0), SECOND, rtol=1e-6)
    np.testing.assert_allclose(jax.jacfwd(jax.jacfwd(in_a_loop))(1.0), SECOND, rtol=1e-6)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_a_hessian_through_a_loop_is_right_from_jax_0_11_and_nan_before(outer):
    expected = SECOND if jax.__version_info__ >= (0, 11) else np.nan
    np.testing.assert_allclose(outer(jax.grad(in_a_loop))(1.0), expected, rtol=1e-6)


def test_gradient_of_a_batch_whose_value_is_a_constant():
    def member(a, b):
        return with_derivative_of(lambda: (a - 2) * b, jnp.zeros(()))

    assert jax.grad(lambda a: jax.vmap(member, (None, 0))(a, jnp.arange(4.0)).sum())(2.0) == 6
