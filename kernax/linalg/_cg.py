"""Conjugate gradients, for the cores of other functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Operator = Callable[[jax.Array], jax.Array]


class _State(NamedTuple):
    x: jax.Array
    residual: jax.Array  # b - Ax, by recurrence
    direction: jax.Array
    squared: jax.Array  # each column's squared residual
    step: jax.Array


def conjugate_gradients(
    operator: Operator, b: jax.Array, *, tol: Any, max_steps: Any
) -> tuple[jax.Array, jax.Array]:
    """Solve Ax = b for a positive semidefinite A, each column of `(n,)` or `(n, k)` b by itself.

    Returns x, and each column's true residual relative to its b.
    """
    size = jnp.max(jnp.abs(b), axis=0, keepdims=True)
    b = b / jnp.where(size > 0, size, 1)  # So that no square underflows.

    def dot(u: jax.Array, v: jax.Array) -> jax.Array:
        return jnp.sum(u * v, axis=0, keepdims=True)

    def unfinished(state: _State) -> jax.Array:
        return state.squared > tol**2 * dot(b, b)

    def iterate(state: _State) -> _State:
        image = operator(state.direction)
        curvature = dot(state.direction, image)
        moving = unfinished(state) & (curvature > 0)
        length = jnp.where(moving, state.squared / curvature, 0)
        residual = state.residual - length * image
        squared = jnp.where(moving, dot(residual, residual), 0)
        direction = residual + jnp.where(moving, squared / state.squared, 0) * state.direction
        return _State(
            state.x + length * state.direction, residual, direction, squared, state.step + 1
        )

    start = _State(jnp.zeros_like(b), b, b, dot(b, b), jnp.int32(0))
    x = jax.lax.while_loop(lambda s: unfinished(s).any() & (s.step < max_steps), iterate, start).x
    error = b - operator(x)
    return x * size, jnp.sqrt(dot(error, error) / jnp.where(size > 0, dot(b, b), 1))[0]
