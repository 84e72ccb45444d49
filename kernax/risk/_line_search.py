"""How much of Newton's step to take."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax.risk._problem import LocalModel, apply, over_all


class _Bracket(NamedTuple):
    low: jax.Array
    high: jax.Array
    step: jax.Array  # the last one tried
    beta: jax.Array
    found: jax.Array
    tries: jax.Array


def line_search(
    beta_at: Callable[[jax.Array], jax.Array],
    model: LocalModel,
    change: jax.Array,
    square: jax.Array,
    longest: float = 1,
) -> tuple[jax.Array, jax.Array]:
    """A step of at most `longest` at which the objective has nearly stopped falling, and β there.

    The whole step adds `change` to f, and has the squared norm `square` in the kernel's space. The
    search reads slopes, since values cancel long before Newton's method is done. The first slope is
    the quadratic model's, so that an inexact direction still gets its whole step where that holds.
    """
    moved, size, quadratic = over_all(
        largest=[jnp.abs(change), jnp.where(change != 0, jnp.abs(model.z), 0)],
        total=[change * apply(model.curvature, change)],
    )
    decrease = square + quadratic
    too_small = (moved <= 4 * jnp.finfo(change.dtype).eps * size) | (decrease <= 0)

    def attempt(bracket: _Bracket) -> _Bracket:
        low, high = bracket.low, bracket.high
        step = jnp.where(bracket.tries == 0, 1, jnp.where(low > 0, (low + high) / 2, high / 4))
        beta = beta_at(step)
        slope = step * square - jnp.vdot(change, beta - model.beta) - decrease
        short = slope < 0
        far_enough = short & (step >= jnp.maximum(1, 0.8 * longest))
        found = (jnp.abs(slope) <= decrease / 10) | far_enough | too_small
        low, high = jnp.where(short, step, low), jnp.where(short, high, step)
        return _Bracket(low, high, step, beta, found, bracket.tries + 1)

    zero = jnp.zeros_like(square)
    first = _Bracket(zero, zero + longest, zero, model.beta, jnp.bool(False), jnp.int32(0))
    last = jax.lax.while_loop(lambda b: ~b.found & (b.tries < 30), attempt, first)
    return jnp.where(last.found, last.step, last.low), last.beta
