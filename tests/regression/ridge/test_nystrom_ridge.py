"""Nyström ridge regression."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import kernax as kx
from kernax.kernels import Gaussian, Linear
from kernax.regression import nystrom_ridge
from tests.accuracy.problems import outcome

KEY, N, M = jax.random.key(0), 900, 20  # More rows than the preconditioner samples.
_rng = np.random.default_rng(0)
X, NEW = _rng.normal(size=(N, 3)), _rng.normal(size=(9, 3))
Y = np.sin(X[:, :2]) + 0.2 * _rng.normal(size=(N, 2)) + [0, 50]
WEIGHTS = _rng.integers(0, 4, N).astype(float)


def fit(lengthscale=1.0, x=X, weights=WEIGHTS, ridge=0.1, **options):
    kernel = Gaussian(lengthscale)
    return nystrom_ridge(
        KEY, kernel, x, Y, M, ridge=ridge, intercept=True, weights=weights, **options
    )


def rows_of(model):
    gaps = np.asarray(model.function.points)[:, None] - X[None]
    return np.abs(gaps).sum(-1).argmin(1)


def peer(rows, lengthscale=1.0, x=X, weights=WEIGHTS, ridge=0.1):
    features = Nystroem(gamma=0.5 / lengthscale**2, n_components=M).fit(x[rows]).transform
    return Ridge(ridge).fit(features(x), Y, weights).predict(features(NEW))


def test_float64_equals_scikit_learn_on_the_same_centres(x64):
    model = fit()
    rows = rows_of(model)
    assert len(set(rows)) == M
    assert WEIGHTS[rows].all()
    assert_allclose(model.predict(NEW), peer(rows), atol=1e-8, rtol=0)


def test_float32_values_and_gradients():
    def loss(*arguments):
        model = fit(*arguments)
        return jnp.sum(jnp.sin(model.predict(NEW))), model

    arguments = 1.0, X, WEIGHTS + 1, 0.1
    gradients, model = jax.jit(jax.grad(loss, range(4), has_aux=True))(*arguments)
    rows = rows_of(kx.check(model))
    assert model.info.steps < 10
    assert_allclose(model.predict(NEW), peer(rows, *arguments), atol=1e-3, rtol=0)
    for i, found in enumerate(gradients):
        step = 1e-6 * np.random.default_rng(i).normal(size=found.shape)
        ends = ([*arguments[:i], arguments[i] + s, *arguments[i + 1 :]] for s in (step, -step))
        up, down = (np.sin(peer(rows, *end)).sum() for end in ends)
        assert_allclose(np.sum(found * step), (up - down) / 2, rtol=0.02)


def test_equal_centres_give_kernel_ridge_and_a_ridge_below_rounding_is_refused():
    model = nystrom_ridge(KEY, Gaussian(), [0.0, 0, 1, 2], [0, 1, 1, 4], 4, ridge=0.1)
    assert_allclose(model.predict([1]), 1.245973, rtol=1e-4)
    with pytest.raises(kx.NumericalError, match="centres are too alike"):
        nystrom_ridge(KEY, Gaussian(), np.arange(4) / 16, [0, 1, 0, 1], 4, ridge=1e-7)


def test_centres_that_crowd_are_spread_out():
    """On the centres that are drawn, the jitter would move outlying rows by over 1% of max |y|."""
    x = X * [1, 1, 0]
    model = fit(3.0, x=x, ridge=1.0)
    features = Nystroem(gamma=0.5 / 9, n_components=M).fit(model.function.points.astype(float))
    features = features.transform(x)
    misses = model.predict(x) - Ridge(1).fit(features, Y, WEIGHTS).predict(features)
    assert np.abs(misses[WEIGHTS > 0, 0]).max() < 0.003 * np.abs(Y[:, 0]).max()


def test_one_heavy_row_does_not_hide_the_error_at_the_others():
    answered = 0  # About half are refused, and which ones depends on the processor.
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, weights = np.float32(rng.standard_cauchy((150, 3))).astype(float), np.ones(150)
        y, weights[seed] = 1000 + np.sin(2 * x[:, 0]), 10 ** rng.uniform(5, 7)
        options = {"ridge": 0.003, "weights": weights}
        _, model = outcome(partial(nystrom_ridge, KEY, Gaussian(2.0), x, y, 150, **options))
        if model is not None:
            expected = KernelRidge(alpha=0.003, kernel="rbf", gamma=1 / 8).fit(x, y, weights)
            assert_allclose(model.predict(x), expected.predict(x), atol=10, rtol=0)
            answered += 1
    assert answered >= 15


def test_a_linear_kernel_needs_no_scaling():
    x = np.float32((X + 100) * [1e-2, 1, 1e5])
    model = nystrom_ridge(KEY, Linear(), x, Y, M, ridge=0.1, intercept=True, weights=WEIGHTS)
    expected = Ridge(0.1, solver="svd").fit(x.astype(float), Y, WEIGHTS)
    assert_allclose(model.predict(x), expected.predict(x.astype(float)), atol=1e-4, rtol=0)
    x = np.float32(X + 1e5).astype(float)
    model = nystrom_ridge(KEY, Linear(), x, Y, M, ridge=0.1, intercept=True)
    assert_allclose(model.predict(x), Ridge(0.1).fit(x, Y).predict(x), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_limits_and_start():
    like = kx.rkhs.Function(Gaussian(), X[:M], np.zeros((M, 2)))
    blank = kx.regression.KernelRidge(like, np.zeros(2), None, Gaussian(), np.zeros(2))
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS after 1 steps"):
        early = fit(init=blank, max_steps=1)
    assert fit(init=fit(init=early)).info.steps == 0


@pytest.mark.slow
@pytest.mark.cpu
def test_memory_does_not_grow_with_rows_times_centres():
    def loss(x):
        return nystrom_ridge(KEY, Gaussian(), x, x[:, 0], 2000, ridge=1).predict(x[:9]).sum()

    program = jax.jit(jax.grad(loss)).lower(jax.ShapeDtypeStruct((10**6, 2), "f")).compile()
    assert program.memory_analysis().temp_size_in_bytes < 0.5e9


def test_bad_input():
    with pytest.raises(ValueError, match="n_centers must be at most the 2 rows"):
        nystrom_ridge(KEY, Gaussian(), [0, 1], [0, 1], 3, ridge=1)
    with pytest.raises(ValueError, match="ridge must be positive"):
        fit(ridge=0)
    with pytest.raises(TypeError, match="init must be a KernelRidge"):
        fit(init=np.zeros((M, 2)))
