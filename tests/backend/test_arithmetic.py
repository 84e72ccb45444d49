import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernax._backend import arithmetic
from tests.emulation import noisy, using

X = np.linspace(0.01, 30, 4000, dtype=np.float32)


def ulps(actual, exact):
    return np.max(np.abs(actual - exact) / np.spacing(np.float32(np.abs(exact))))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_a_function_stays_accurate_where_the_usual_one_is_rough(name):
    exact = getattr(np, name)(np.float64(X))
    with using("tpu"), noisy(), jax.default_device(jax.devices("cpu")[0]):
        assert ulps(np.asarray(getattr(jnp, name)(X)), exact) > 50
        assert ulps(np.asarray(getattr(arithmetic, name)(X)), exact) < 6


def test_the_logarithms_keep_their_ends_and_their_slopes():
    x = np.float32([0, 1e-37, 1e-20, 1 - 1e-7, 1, 1 + 1e-6, 3e38, np.inf, -1, np.nan])
    with using("plain"), np.errstate(all="ignore"):
        np.testing.assert_allclose(arithmetic.log(x), np.log(np.float64(x)), rtol=3e-7)
        for near in (x, x - 1):
            np.testing.assert_allclose(arithmetic.log1p(near), np.log1p(np.float64(near)), 3e-7)
        assert jax.grad(jax.grad(arithmetic.log))(2.0) == pytest.approx(-0.25)


def test_noisy_division_is_inexact_and_ends_with_its_context():
    with jax.default_device(jax.devices("cpu")[0]):
        with noisy():
            assert 1 < jnp.divide(X, X).max() < 1 + 3e-7
        assert jnp.divide(X, X).max() == 1


@pytest.mark.parametrize(
    ("name", "shape", "precision", "split"),
    [
        ("gpu", (512, 64, 512), "highest", True),
        ("gpu", (512, 64, 512), "default", False),
        ("gpu", (32, 32, 32), "highest", False),
        ("gpu", (8192, 8192, 1), "highest", False),
        ("tpu", (512, 64, 512), "highest", False),
        ("cpu", (512, 64, 512), "highest", False),
    ],
)
def test_only_a_large_exact_product_on_a_gpu_is_split(name, shape, precision, split):
    a, b = (jax.ShapeDtypeStruct(sides, np.float32) for sides in (shape[:2], shape[1:]))
    with using(name), jax.default_matmul_precision(precision):
        program = jax.jit(arithmetic.matmul).lower(a, b).as_text()
    assert ("num_primitive_operations = 6" in program) == split


@pytest.mark.parametrize(
    ("ours", "usual"),
    [
        (arithmetic.sigmoid, jax.nn.sigmoid),
        (arithmetic.softplus, jax.nn.softplus),
        (arithmetic.tanh, jnp.tanh),
        (lambda x: arithmetic.logsumexp(jnp.stack([x, -x, 1 + 0 * x])), None),
    ],
)
def test_a_composite_function_and_two_of_its_derivatives(ours, usual):
    usual = usual or (lambda x: jax.nn.logsumexp(jnp.stack([x, -x, 1 + 0 * x])))
    x = np.float32([-200, -20, -1, -1e-4, 0, 1e-4, 0.3, 15, 200])
    for tolerance in ({"rtol": 1e-6, "atol": 1e-37}, {"atol": 4e-7}, {"atol": 4e-7}):
        with jax.enable_x64():
            expected = jax.vmap(usual)(np.float64(x))
        with using("tpu"), noisy():
            np.testing.assert_allclose(jax.jit(jax.vmap(ours))(x), expected, **tolerance)
        ours, usual = jax.grad(ours), jax.grad(usual)
