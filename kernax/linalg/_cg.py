"""Conjugate gradients, for the cores of other functions. Nothing here is differentiated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Operator = Callable[[jax.Array], jax.Array]


class Descent(NamedTuple):
    """Conjugate gradients on Ax = b, from 0. A step is `aim`, one product with A, and `advance`."""

    x: jax.Array
    residual: jax.Array  # b - Ax, by recurrence
    direction: jax.Array
    energy: jax.Array  # each column's rᵀM⁻¹r when that direction was chosen
    target: jax.Array  # the squared residual at which a column stops
    moving: jax.Array  # the columns that have not
    step: jax.Array

    def aim(self, precondition: Operator | None) -> "Descent":
        guess = self.residual if precondition is None else precondition(self.residual)
        energy = dot(self.residual, guess)
        carried = jnp.where(self.moving, energy / self.energy, 0)
        return self._replace(direction=guess + carried * self.direction, energy=energy)

    def advance(self, image: jax.Array) -> tuple["Descent", jax.Array]:
        """The move along `direction`, whose product with A is `image`, and its length."""
        curvature = dot(self.direction, image)
        moving = self.moving & (curvature > 0) & (self.energy > 0)
        length = jnp.where(moving, self.energy / curvature, 0)
        residual = self.residual - length * image
        x = self.x + length * self.direction
        moving &= dot(residual, residual) > self.target
        return self._replace(x=x, residual=residual, moving=moving, step=self.step + 1), length

    def is_running(self, max_steps: Any) -> jax.Array:
        return self.moving.any() & (self.step < max_steps)


def begin(b: jax.Array, target: jax.Array, step: Any = 0) -> Descent:
    zeros, squared = jnp.zeros_like(b), dot(b, b)
    unknown = jnp.full_like(squared, jnp.inf)
    return Descent(zeros, b, zeros, unknown, target, squared > target, jnp.int32(step))


def conjugate_gradients(
    operator: Operator,
    b: jax.Array,
    *,
    tol: Any,
    max_steps: Any,
    precondition: Operator | None = None,
    start: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Solve Ax = b for a positive semidefinite A, each column of `(n,)` or `(n, k)` b by itself.

    `precondition` applies a positive definite approximation of A⁻¹. Returns x, and each column's
    true residual relative to its b.
    """
    size = jnp.max(jnp.abs(b), axis=0, keepdims=True)
    unit = jnp.where(size > 0, size, 1)
    b = b / unit  # So that no square underflows.
    x = jnp.zeros_like(b) if start is None else jnp.where(size > 0, start / unit, 0)
    residual = b if start is None else b - operator(x)

    def iterate(state: Descent) -> Descent:
        state = state.aim(precondition)
        return state.advance(operator(state.direction))[0]

    first = begin(residual, tol**2 * dot(b, b))
    x += jax.lax.while_loop(lambda state: state.is_running(max_steps), iterate, first).x
    error = b - operator(x)
    return x * size, jnp.sqrt(dot(error, error) / jnp.where(size > 0, dot(b, b), 1))[0]


def dot(u: jax.Array, v: jax.Array) -> jax.Array:
    """The inner product of each pair of columns, in a shape that broadcasts against them."""
    return jnp.sum(u * v, axis=0, keepdims=True)
