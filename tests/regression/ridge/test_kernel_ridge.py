"""Kernel ridge regression, by both solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax.kernels import Gaussian, Linear, Mapped
from kernax.regression import kernel_ridge
from tests.accuracy.problems import hard

N = 80
_rng = np.random.default_rng(0)
X, NEW = _rng.normal(size=(N, 3)), _rng.normal(size=(9, 3))
Y = np.sin(X[:, :2]) + 0.2 * _rng.normal(size=(N, 2)) + [0, 5]
WEIGHTS = _rng.integers(0, 4, N).astype(float)
ITERATIVE = {"solver": "iterative", "preconditioner_rank": 8}

both_solvers = pytest.mark.parametrize("options", [{}, ITERATIVE], ids=["direct", "iterative"])


def with_intercept(lengthscale=1.5, x=X, weights=WEIGHTS, ridge=0.1):
    """Predictions from the bordered system, which holds for weights near 0 of either sign."""
    gram = rbf_kernel(np.r_[x, NEW], x, 0.5 / lengthscale**2)
    top = np.c_[weights[:, None] * gram[:N] + ridge * np.eye(N), weights]
    found = np.linalg.solve(np.r_[top, [[1] * N + [0]]], np.r_[weights[:, None] * Y, [[0, 0]]])
    return gram[N:] @ found[:N] + found[N]


@both_solvers
def test_float64_equals_scikit_learn(options, x64):
    model = kernel_ridge(Gaussian(1.5), X, Y, ridge=0.1, weights=WEIGHTS, **options)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5 / 1.5**2).fit(X, Y, WEIGHTS)
    assert_allclose(model.predict(NEW), peer.predict(NEW), atol=1e-8, rtol=0)
    assert_allclose(model.coefficients, peer.dual_coef_, atol=1e-8, rtol=0)


@both_solvers
@pytest.mark.parametrize("mode", [pytest.param("forward", marks=pytest.mark.slow), "reverse"])
def test_float32_derivatives_with_an_intercept_duplicates_and_zero_weights(options, mode):
    x = np.r_[X[:1], X[:-1]]
    arguments = 1.5, x, WEIGHTS, 0.1

    def loss(lengthscale, x, weights, ridge):
        kernel = Gaussian(lengthscale)
        model = kernel_ridge(kernel, x, Y, ridge=ridge, intercept=True, weights=weights, **options)
        return jnp.sum(jnp.sin(model.predict(NEW)))

    derivative = jax.grad if mode == "reverse" else jax.jacfwd
    for i, found in enumerate(jax.jit(derivative(loss, range(4)))(*arguments)):
        step = 1e-6 * np.random.default_rng(i).normal(size=found.shape)
        up, down = ([*arguments[:i], arguments[i] + s, *arguments[i + 1 :]] for s in (step, -step))
        expected = np.sum(np.sin(with_intercept(*up)) - np.sin(with_intercept(*down))) / 2
        assert_allclose(np.sum(found * step), expected, rtol=0.01)


@pytest.mark.parametrize("options", [{}, {"solver": "direct"}, ITERATIVE], ids=str)
def test_a_linear_kernel_far_from_the_origin(options):
    x, new = (np.float32(points + 1000) for points in (X, NEW))
    model = kernel_ridge(Linear(), x, Y, ridge=1, intercept=True, **options)
    peer = Ridge(1).fit(x.astype(float), Y)
    assert_allclose(model.predict(new), peer.predict(new.astype(float)), atol=1e-3)
    assert_allclose(model.intercept, peer.intercept_, rtol=1e-3)


def test_a_linear_kernel_needs_no_scaling_and_no_ridge():
    x = np.float32((X + 1e4) * [1e-3, 1, 1e4]).astype(float)
    model = kernel_ridge(Linear(), x, Y, ridge=1e-6, intercept=True)
    expected = Ridge(1e-6, solver="svd").fit(x, Y).predict(x)
    assert_allclose(model.predict(x), expected, atol=1e-4)
    assert_allclose(model.function(x) + model.intercept[None], expected, atol=5e-3)
    assert_allclose(1e-6 * model.coefficients, Y - expected, atol=1e-4)
    line = np.arange(1.0, 5)
    model = jax.jit(lambda x: kernel_ridge(Linear(), x, 2 * x, ridge=0))(line)
    assert_allclose(model.predict([5]), 10, rtol=1e-6)
    assert_allclose(model.coefficients, line / 15, rtol=1e-5)


def test_a_linear_kernel_has_the_derivatives_of_its_rows(x64):
    def loss(scale, ridge, solver):
        model = kernel_ridge(
            scale * Linear() + 2, X, Y, ridge=ridge, weights=WEIGHTS, solver=solver
        )
        return jnp.sin(model.predict(NEW)).sum() + jnp.sin(model.coefficients).sum()

    slopes = jax.jit(jax.value_and_grad(loss, (0, 1)), static_argnums=2)
    assert_allclose(*(jax.tree.leaves(slopes(3.0, 0.5, s)) for s in ("auto", "direct")), rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint32])
def test_targets_at_a_large_offset_keep_their_differences(dtype):
    steps = np.round(9 * Y - 9 * Y.min())
    near, far = (
        kernel_ridge(Gaussian(), X, y, ridge=0.1, intercept=True, weights=WEIGHTS)
        for y in (steps, (steps + 1.7e9).astype(dtype))
    )
    assert_allclose(far.coefficients, near.coefficients, atol=1e-2)
    assert_allclose(far.predict(NEW), np.float64(near.predict(NEW)) + 1.7e9, rtol=2e-7)


def test_the_intercept_of_a_map_that_is_undefined_at_zero():
    model = kernel_ridge(Mapped(Linear(), jnp.log), np.exp(X), Y, ridge=1, intercept=True)
    assert_allclose(model.intercept, Ridge(1).fit(X, Y).intercept_, atol=1e-4)


@both_solvers
def test_a_ridge_below_rounding_is_refused(options):
    def fit(ridge):
        return kernel_ridge(Gaussian(), np.arange(8) / 8, np.arange(8) % 2, ridge=ridge, **options)

    with pytest.raises(kx.NumericalError, match="Raise ridge"):
        fit(1e-6)
    models = jax.vmap(fit)(jnp.array([1e-6, 0.1]))
    assert models.info.refused.tolist() == [True, False]
    assert np.isnan(models.coefficients).all(axis=1).tolist() == [True, False]


def test_no_ridge_interpolates_unless_the_system_is_singular():
    def fit(x, weights):
        return kernel_ridge(Gaussian(), x, [0, 1, 4], ridge=0, intercept=True, weights=weights)

    assert_allclose(fit([0.0, 1, 2], [1, 1, 1]).predict([0.0, 1, 2]), [0, 1, 4], atol=1e-5)
    assert_allclose(fit([0.0, 1, 1], [1, 1, 0]).predict([0.0, 1, 1]), [0, 1, 1], atol=1e-5)
    with pytest.raises(kx.NumericalError, match="rows repeat") as refusal:
        fit([0.0, 1, 1], [1, 1, 1])
    assert np.isnan(refusal.value.result.predict([0.0, 1, 1])).all()


def test_the_intercept_is_not_the_mean_and_a_removed_row_changes_nothing():
    @jax.jit
    def values_and_slopes(x, y, weights):
        def predict(ridge):
            model = kernel_ridge(Gaussian(), x, y, ridge=ridge, intercept=True, weights=weights)
            return model.predict([1, 100])

        return predict(0.1), jax.jacrev(predict)(0.1)

    x, y = np.array([0, 1, 2, np.nan]), np.array([1000, 1001, 1004, np.nan])
    clean = values_and_slopes(x[:3], y[:3], np.ones(3))
    assert_allclose(clean[0], [1001.198, 1001.978], atol=1e-3, rtol=0)
    assert_allclose(values_and_slopes(x, y, np.arange(4) < 3), clean, rtol=1e-5)


def test_a_model_keeps_no_removed_row():
    model = kernel_ridge(Gaussian(), [0.0, 77, 2], [0, 1, 4], ridge=0.1, weights=[1, 0, 1])
    assert 77 not in model.function.points


def test_the_derivative_at_weight_zero():
    def predict(w):
        model = kernel_ridge(Gaussian(), [0, 1, 2], [0, 1, 4], ridge=0.1, weights=[1, 1, w])
        return model.predict([2])[0]

    assert_allclose(jax.jit(jax.value_and_grad(predict))(0.0), [0.694792, 20.2868], rtol=1e-5)


def test_limits_start_and_progress(capsys):
    def fit(**options):
        return kernel_ridge(Gaussian(1.5), X, Y, ridge=0.1, progress=True, **ITERATIVE, **options)

    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS after 2 steps"):
        early = fit(init=np.zeros_like(Y), max_steps=2)
    model = fit(init=early)
    assert model.info.steps > 5
    assert fit(init=model).info.steps == 0
    jax.effects_barrier()
    assert "kernel_ridge" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.cpu
def test_many_rows_are_matrix_free_forwards_and_backwards():
    def loss(x):
        return kernel_ridge(Gaussian(), x, x[:, 0], ridge=1).predict(x[:9]).sum()

    program = jax.jit(jax.grad(loss)).lower(jax.ShapeDtypeStruct((200_000, 2), "f")).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1.5e9
    with pytest.raises(ValueError, match='solver="iterative" is matrix-free'):
        kernel_ridge(Gaussian(), np.zeros(10**6), np.zeros(10**6), ridge=1, solver="direct")


@pytest.mark.optimized
def test_more_rows_than_are_kept_have_a_small_residual():
    x = np.random.default_rng(1).uniform(size=(8500, 5))
    y, some = np.sin(4 * x[:, :2]), np.arange(0, 8500, 85)
    alpha = kernel_ridge(Gaussian(), x, y, ridge=1, preconditioner_rank=100).coefficients
    assert_allclose(rbf_kernel(x[some], x, 0.5) @ alpha + alpha[some], y[some], atol=5e-4)


def test_strings_and_a_column_of_targets():
    kernel, texts = kx.kernels.Spectrum(1), kx.kernels.encode_strings(["aa", "b"])
    model = kernel_ridge(kernel, texts, [[5], [2]], ridge=1)
    assert_allclose(model.predict(kx.kernels.encode_strings(["ab"])), [[3]], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"y": Y[1:]}, ValueError, "y must have a row for each point"),
        ({"y": np.full(N, np.inf)}, ValueError, "y must be finite"),
        ({"ridge": -1}, ValueError, "ridge must be finite and at least 0"),
        ({"solver": "cg"}, ValueError, "solver must be one of"),
        ({"intercept": "no"}, TypeError, "intercept must be True or False"),
        ({"init": np.zeros(N)}, ValueError, "init must have shape"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        kernel_ridge(Gaussian(), X, **{"y": Y, "ridge": 1} | options)


def test_function_and_intercept_add_up_to_the_prediction_at_an_offset():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(60, 2)) + 1e4).astype(np.float32)
    y = x[:, 0] - x[:, 1] + np.sin(x[:, 0])
    kernel = kx.kernels.Linear() + kx.kernels.Gaussian()
    model = kx.regression.kernel_ridge(kernel, x, y, ridge=0.1, intercept=True)
    np.testing.assert_allclose(model.function(x) + model.intercept, model.predict(x), atol=0.02)


def test_a_fit_far_off_at_the_default_step_limit_is_refused():
    p = hard(183)  # Its weights run from 1e-7 to 1e7, and 1,000 steps leave it 50% off.
    options = {"ridge": p.ridge, "weights": p.weights, "solver": "iterative"}
    arguments = kx.kernels.Gaussian(p.lengthscale), p.x, p.y
    with pytest.raises(kx.NumericalError, match="larger max_steps"):
        kx.regression.kernel_ridge(*arguments, **options)
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        early = kx.regression.kernel_ridge(*arguments, **options, max_steps=1000)
    assert np.isfinite(early.coefficients).all()
