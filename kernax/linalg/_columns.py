"""Columns of real numbers over weighted rows: checking them as targets, and centring them."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, as_real
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import as_points, count
from kernax._core.inputs.weights import clean_rows


def check_targets(checks: Checks, y: ArrayLike, weights: ArrayLike) -> tuple[Any, Any]:
    """`(n,)` or `(n, k)` targets, and which rows of them were kept."""
    n, y = len(weights), as_real("y", as_points("y", y))
    if y.ndim > 2 or count(y) != n or not y.size:
        raise ValueError(
            f"y must have a row for each point, shape ({n},) or ({n}, k), but has shape {y.shape}."
        )
    return clean_rows(checks, "y", y, weights)


def subtract_mean(values: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`values` less their weighted mean, then that mean and what rounding left out of it.

    A constant column becomes exactly 0.
    """
    shares = weights / weights.sum()
    heaviest = jnp.arange(len(weights)) == weights.argmax()
    origin = jnp.sum(by_row(heaviest, values), axis=0, keepdims=True)
    origin += jnp.sum(by_row(shares, values - origin), axis=0, keepdims=True)
    origin = jax.lax.stop_gradient(origin)
    rest = jnp.sum(by_row(shares, values - origin), axis=0, keepdims=True)
    return values - origin - rest, origin[0], rest[0]


def by_row(factors: jax.Array, v: jax.Array) -> jax.Array:
    """`(n,)` or `(n, k)` v with each row times its factor."""
    return factors.reshape(-1, *(1,) * (v.ndim - 1)) * v
