"""The dense solve of (K + ridge·W⁻¹)α = y.

    system = factorize(gram, weights, ridge)
    alpha = system.solve(y)
    error = system.error(system.backward_error(y, alpha, precision))

Derivatives reach the Gram matrix, the weights (at 0 too), the ridge and y.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.dense import cholesky, solve_factored
from kernax._core.inputs.arrays import ArrayLike
from kernax.regression._system.rounding import backward_error, prediction_error
from kernax.regression._system.weighted import WeightedSystem, ridges_for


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

    def cancellation(self) -> jax.Array:
        """`(n,)` values Bᵢᵢ / Lᵢᵢ², by which each pivot magnifies rounding. 0 at weight 0."""
        gram, weights, ridge, lower = jax.lax.stop_gradient(tuple(self))
        return jnp.where(weights > 0, (weights * jnp.diag(gram) + ridge) / jnp.diag(lower) ** 2, 0)

    def backward_error(
        self, y: jax.Array, alpha: jax.Array, precision: ArrayLike, uncentered: ArrayLike = None
    ) -> jax.Array:
        """That of `alpha = solve(y)`. If `gram` was centred, give it `uncentered`."""
        rounded = self.gram if uncentered is None else uncentered
        return backward_error(self.gram, rounded, self.weights, self.ridge, y, alpha, precision)

    def error(self, delta_y: jax.Array) -> jax.Array:
        """The likely error of predictions, relative to max |y|."""
        lower, condition = jax.lax.stop_gradient(self.lower), self.cancellation().max()
        return prediction_error(
            delta_y,
            self.weights,
            self.ridge,
            jnp.diag(self.gram),
            condition,
            lambda c: solve_factored(lower, c),
        )


def factorize(gram: jax.Array, weights: jax.Array, ridge: jax.Array) -> Factorization:
    """Factorise the system of an `(n, n)` Gram matrix, `(n,)` weights and a ridge of 0 or more."""
    matrix, w, shift = jax.lax.stop_gradient((gram, weights, ridge))
    roots = jnp.sqrt(w)
    matrix = roots[:, None] * matrix * roots[None, :] + jnp.diag(ridges_for(w, shift))
    # LAPACK reads by columns. Given the matrix itself, XLA would keep `gram` in both layouts.
    return Factorization(gram, weights, ridge, cholesky(matrix.T))
