"""Conjugate gradients, for the cores of other functions. Nothing here is differentiated."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import Chunk, sizes
from kernax._core.inputs.arrays import ArrayLike

Operator = Callable[[jax.Array], jax.Array]

KERNEL_VALUE = 32
"""About the multiply-adds that take as long as computing an entry, or reading it from memory."""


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

    def is_running(self, max_steps: ArrayLike) -> jax.Array:
        return self.moving.any() & (self.step < max_steps)


def begin(b: jax.Array, target: jax.Array, step: ArrayLike = 0) -> Descent:
    zeros, squared = jnp.zeros_like(b), dot(b, b)
    unknown = jnp.full_like(squared, jnp.inf)
    return Descent(zeros, b, zeros, unknown, target, squared > target, jnp.int32(step))


def solve_conjugate_gradients(
    operator: Operator,
    b: jax.Array,
    *,
    tol: ArrayLike,
    max_steps: ArrayLike,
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

    @jax.named_scope("cg_step")
    def iterate(state: Descent) -> Descent:
        state = state.aim(precondition)
        return state.advance(operator(state.direction))[0]

    first = begin(residual, tol**2 * dot(b, b))
    x += repeat_until(lambda state: ~state.is_running(max_steps), iterate, first, chunk_for(b)).x
    error = b - operator(x)
    return x * size, jnp.sqrt(dot(error, error) / jnp.where(size > 0, dot(b, b), 1))[0]


def chunk_for(b: jax.Array) -> Chunk:
    """The steps between two tests, if each is a product with an n × n Gram matrix."""
    return sizes().cg_steps.for_work(len(b) ** 2 * max(KERNEL_VALUE, b.size // len(b)))


def column_sizes(b: jax.Array) -> jax.Array:
    """Each column's max |b|, or 1 for zeros. Divided by it, a column's squares cannot underflow."""
    size = jnp.abs(b).max(axis=0, keepdims=True)
    return jnp.where(size > 0, size, 1)


def dot(u: jax.Array, v: jax.Array) -> jax.Array:
    """The inner product of each pair of columns, in a shape that broadcasts against them."""
    return jnp.sum(u * v, axis=0, keepdims=True)
