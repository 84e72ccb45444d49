"""The weighted system (K + ridge·W⁻¹)α = y, and its derivatives.

Written as (WK + ridge·I)α = Wy it holds at weight 0 too, and so do its derivatives. It is solved
through the symmetric B = √W K √W + ridge·I, whose square roots are never differentiated.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.implicit import implicit_root
from kernax.linalg._internal import Operator, by_row


class WeightedSystem(NamedTuple):
    """J = WK + ridge·I, for `(n,)` or `(n, k)` vectors."""

    multiply: Operator
    """v ↦ Kv. Derivatives reach all that it closes over."""
    diagonal: jax.Array
    """That of K, or its order of size."""
    weights: jax.Array
    ridge: jax.Array
    solve_symmetric: Operator
    """c ↦ B⁻¹c, which need not be differentiable."""

    def product(self, v: jax.Array) -> jax.Array:
        """Jv."""
        ridges = ridges_for(self.weights, self.ridge)
        return by_row(self.weights, self.multiply(v)) + by_row(ridges, v)

    def solve(self, y: jax.Array) -> jax.Array:
        """α = J⁻¹Wy, with derivatives of any order, for a `solve_symmetric` that is direct."""
        roots = jnp.sqrt(jax.lax.stop_gradient(self.weights))
        c = self.solve_symmetric(by_row(roots, y))
        # A factorisation may round 20 times more than K did. One correction takes that back.
        c += self.solve_symmetric(
            by_row(roots, y - self.multiply(by_row(roots, c))) - self.ridge * c
        )
        return self.differentiable(y, by_row(roots, c))

    def inverse(self, b: jax.Array) -> jax.Array:
        """J⁻¹b, with derivatives of any order."""
        return self.inverse_of(self.product, b)

    def differentiable(self, y: jax.Array, found: jax.Array) -> jax.Array:
        """`found`, which solves the system for y, with derivatives of any order."""

        def conditions(alpha: jax.Array) -> jax.Array:
            return self.product(alpha) - by_row(self.weights, y)

        # J is not symmetric, and at weight 0 no scaling makes it so.
        found = jax.lax.stop_gradient(found)
        return implicit_root(conditions, found, self.inverse_of)

    def inverse_of(self, product: Operator, b: jax.Array) -> jax.Array:
        weights, ridge, diagonal = jax.lax.stop_gradient((self.weights, self.ridge, self.diagonal))
        roots = jnp.sqrt(weights)
        # A light row of J is nearly ridge·I. Solving it as that first avoids dividing by √w.
        light = weights * diagonal <= 1e-3 * ridge
        direct = jnp.where(light, 1 / ridges_for(weights, ridge), 0)
        scaled = jnp.where(light, 0, 1 / roots)

        def solve(_: Any, b: jax.Array) -> jax.Array:
            first = by_row(direct, b)
            rest = by_row(scaled, b) - by_row(roots, self.multiply(first))
            return first + by_row(roots, self.solve_symmetric(rest))

        def solve_transposed(_: Any, b: jax.Array) -> jax.Array:
            z = self.solve_symmetric(by_row(roots, b))
            return by_row(scaled, z) + by_row(direct, b - self.multiply(by_row(roots, z)))

        forward, backward = exact_products(solve), exact_products(solve_transposed)
        return jax.lax.custom_linear_solve(product, b, forward, backward)


def ridges_for(weights: jax.Array, ridge: jax.Array) -> jax.Array:
    """The ridge of each row. Without one, a row of weight 0 gets 1, so that its α is still 0."""
    return jnp.where((weights == 0) & (ridge == 0), 1, ridge)
