"""The dense solve of a weighted system, and its verdict on rounding."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from kernax.linalg._internal import ACCURACY
from kernax.regression._system.dense import factorize


def test_derivatives_of_two_orders_at_zero_tiny_and_large_weights(x64):
    rng = np.random.default_rng(0)
    gram, y = jnp.array(rbf_kernel(rng.normal(size=(4, 2)))), rng.normal(size=4)
    weights = jnp.array([0, 1e-30, 1, 1e3])

    def ours(weights):
        return jnp.sin(factorize(gram, weights, jnp.array(0.3)).solve(y)).sum()

    def by_elimination(weights):
        matrix = weights[:, None] * gram + 0.3 * jnp.eye(4)
        return jnp.sin(jnp.linalg.solve(matrix, weights * y)).sum()

    def derivatives(f):
        return jax.jit(lambda w: jnp.vstack([jax.jacfwd(f)(w), jax.grad(f)(w), jax.hessian(f)(w)]))

    assert_allclose(derivatives(ours)(weights), derivatives(by_elimination)(weights), atol=1e-9)


def test_float32_is_right_or_flagged_and_ordinary_ridges_are_not_flagged():
    @jax.jit
    def fit(gram, y, ridge):
        system = factorize(gram, jnp.ones(len(y)), ridge)
        alpha = system.solve(y)
        return alpha, system.error(
            system.backward_error(y, alpha, np.finfo("f").eps / 2)
        ) <= ACCURACY

    rng, flagged = np.random.default_rng(0), 0
    for _ in range(150):
        d, ridge = rng.choice([1, 2, 8]), 10 ** rng.uniform(-7, 0)
        x, gamma = rng.normal(size=(150, d)), 10 ** rng.uniform(-1.5, 1) / d
        y = np.sin(2 * x[:100, 0]) + rng.choice([0, 0.3]) * rng.normal(size=100)
        gram = rbf_kernel(1.0 * x, x[:100], gamma)
        exact = gram @ np.linalg.solve(gram[:100] + ridge * np.eye(100), y)
        alpha, converged = fit(gram[:100], y, ridge)
        if converged:
            assert_allclose(gram.astype("f") @ np.asarray(alpha), exact, atol=1e-3 * abs(y).max())
        assert converged or ridge < 1e-2
        flagged += not converged
    assert flagged > 20
