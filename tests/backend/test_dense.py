"""The blocked factorisation and solves that a TPU runs, against LAPACK's in float64."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import kernax as kx
from kernax._backend.dense import cholesky, solve_factored, solve_lower
from tests.emulation import using

N = 1030  # Three blocks, the last of them padded.
_rng = np.random.default_rng(0)
_root = _rng.normal(size=(N, N)) / N**0.5
MATRIX, B = _root @ _root.T + np.eye(N), _rng.normal(size=(N, 2))
LOWER = np.linalg.cholesky(MATRIX)


@pytest.fixture(autouse=True)
def _as_on_a_tpu(x64):
    with using("tpu"):
        yield


def test_the_factor_and_its_failure():
    indefinite = MATRIX - 3 * np.diag(np.arange(N) == 600)
    sound, failed = jax.jit(jax.vmap(cholesky))(np.stack([MATRIX, indefinite]))
    assert_allclose(sound, LOWER, atol=1e-12)
    assert np.isnan(failed[np.tril_indices(N)]).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("b", [B, B[:, 0]], ids=["matrix", "vector"])
def test_substitution_reads_the_lower_triangle_alone(b, transposed):
    expected = scipy.linalg.solve_triangular(LOWER, b, lower=True, trans=int(transposed))
    actual = solve_lower(jnp.asarray(LOWER + np.triu(MATRIX, 1)), b, transposed=transposed)
    assert_allclose(actual, expected, atol=1e-12)


def test_the_gradient_of_a_solve():
    def form(shift, b):
        return b @ solve_factored(cholesky(MATRIX + shift * jnp.eye(N)), b)

    x = np.linalg.solve(MATRIX, B[:, 0])
    in_shift, in_b = jax.jit(jax.grad(form, (0, 1)))(0.0, B[:, 0])
    assert_allclose(in_shift, -x @ x, rtol=1e-10)
    assert_allclose(in_b, 2 * x, atol=1e-10)


def test_a_fit_factorises_and_solves_nothing_larger_than_a_block():
    def variance(x):
        model = kx.regression.gaussian_process(kx.kernels.Gaussian(), x, x, noise=1.0)
        return model.variance(x[:3])

    exported = jax.export.export(jax.jit(variance), platforms=["tpu"])
    program = exported(jax.ShapeDtypeStruct((4096,), np.float64)).mlir_module()
    calls = re.findall(r"stablehlo.(?:cholesky|triangular_solve).*?tensor<(\d+)x", program)
    assert set(calls) == {"512"}
