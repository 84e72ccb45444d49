"""The dense solve of (K + ridge·W⁻¹)α = y, and how far rounding lets it be trusted.

    system = factorize(gram, weights, ridge)
    alpha = system.solve(y)
    info = system.info(y, alpha, valid)

Derivatives reach the Gram matrix, the weights (at 0 too), the ridge and y.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.dense import cholesky, solve_factored
from kernax._core.status import Info, make_info
from kernax.linalg._weighted import WeightedSystem, by_row, ridges_for

ACCURACY = 1e-3
"""A fit is `ILL_CONDITIONED` if rounding may move its predictions by this share of max |y|."""


class Factorization(NamedTuple):
    """B = √W K √W + ridge·I = LLᵀ. Then (K + ridge·W⁻¹)⁻¹ = √W B⁻¹ √W."""

    gram: jax.Array
    weights: jax.Array
    ridge: jax.Array
    lower: jax.Array
    """L, which carries no derivative. It is NaN if B is not positive definite to rounding."""

    def solve(self, y: jax.Array) -> jax.Array:
        """α = (K + ridge·W⁻¹)⁻¹y, for `(n,)` or `(n, k)` y. It is 0 in the rows of weight 0."""
        return self.as_system().solve(y)

    def as_system(self) -> WeightedSystem:
        """Its `inverse` applies (WK + ridge·I)⁻¹."""
        return WeightedSystem(
            lambda v: self.gram @ v,
            jnp.diag(self.gram),
            self.weights,
            self.ridge,
            lambda c: solve_factored(self.lower, c),
        )

    def pivot_rounding(self) -> jax.Array:
        """The relative error of the least accurate Lᵢᵢ², on which variances and log det B rest."""
        gram, weights, ridge, lower = jax.lax.stop_gradient(tuple(self))
        diagonal = weights * jnp.diag(gram) + ridges_for(weights, ridge)
        return jnp.finfo(gram.dtype).eps * jnp.max(diagonal / jnp.diag(lower) ** 2)

    def error(self, y: jax.Array, alpha: jax.Array, uncentered: Any = None) -> jax.Array:
        """`prediction_error` of `alpha = solve(y)`. If `gram` was centred, give it `uncentered`."""
        rounded = self.gram if uncentered is None else uncentered
        condition = self.pivot_rounding() / jnp.finfo(y.dtype).eps
        return prediction_error(self.gram, rounded, self.weights, self.ridge, y, alpha, condition)

    def info(self, y: jax.Array, alpha: jax.Array, valid: Any, uncentered: Any = None) -> Info:
        """The outcome of `alpha = solve(y)`, with `error` as its residual."""
        error = self.error(y, alpha, uncentered)
        return make_info(
            valid=valid & jnp.isfinite(self.gram).all(),
            converged=True,
            ill_conditioned=error > ACCURACY,
            steps=0,
            residual=error,
        )


def factorize(gram: jax.Array, weights: jax.Array, ridge: jax.Array) -> Factorization:
    """Factorise the system of an `(n, n)` Gram matrix, `(n,)` weights and a ridge of 0 or more."""
    matrix, w, shift = jax.lax.stop_gradient((gram, weights, ridge))
    roots = jnp.sqrt(w)
    matrix = roots[:, None] * matrix * roots[None, :] + jnp.diag(ridges_for(w, shift))
    return Factorization(gram, weights, ridge, cholesky(matrix))


def prediction_error(
    gram: jax.Array,
    rounded: jax.Array,
    weights: jax.Array,
    ridge: jax.Array,
    y: jax.Array,
    alpha: jax.Array,
    condition: jax.Array,
) -> jax.Array:
    """An estimate of the error of predictions, relative to max |y|, in the worst output.

    A small residual proves nothing, since `gram` comes from a `rounded` matrix K. That moves each
    (Kα)ᵢ by about ε‖Kᵢ∘α‖, as noise in y would. Beside the data the fit magnifies such noise by up
    to half the root of `condition`, which is about the largest Bᵢᵢ(B⁻¹)ᵢᵢ.
    """
    gram, rounded, weights, ridge, y, alpha, condition = jax.lax.stop_gradient(
        (gram, rounded, weights, ridge, y, alpha, condition)
    )
    eps, used = jnp.finfo(gram.dtype).eps, weights > 0
    y, alpha = y.reshape(len(y), -1), alpha.reshape(len(y), -1)
    size = jnp.max(jnp.abs(y), axis=0, keepdims=True, where=used[:, None], initial=0)
    y, alpha = (v / jnp.where(size > 0, size, 1) for v in (y, alpha))

    unit = jnp.max(jnp.diag(rounded), where=used, initial=jnp.finfo(gram.dtype).tiny)
    squares = jnp.where(used[:, None] & used[None, :], rounded / unit, 0) ** 2
    noise = eps / 2 * jnp.sqrt(squares @ (unit * alpha) ** 2)
    residual = y - gram @ alpha - by_row(ridge / jnp.where(used, weights, 1), alpha)
    misfit = jnp.where(used[:, None], jnp.maximum(noise, jnp.abs(residual)), 0)
    typical = jnp.sqrt(jnp.mean(misfit**2, axis=0, where=used[:, None]))
    error = misfit.max() + typical.max() * jnp.sqrt(condition) / 2
    return jnp.where(jnp.isnan(error), jnp.inf, error)
