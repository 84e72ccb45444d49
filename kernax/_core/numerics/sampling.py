"""Draws of rows in proportion to their weights, and noise that needs no key."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.hashing import GOLDEN, mix
from kernax._core.numerics.select import top_k

FANOUT = 64
"""The children of each node in the tree that `pick` descends."""


def uniform(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """The numbers of `jax.random.uniform`, without its bit cast, which a TPU refuses in float64."""
    if float_dtype() == np.float32:
        return jax.random.uniform(key, shape)
    return (jax.random.bits(key, shape, np.uint64) >> 12).astype(np.float64) * 2.0**-52


def normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Those of `jax.random.normal`, likewise."""
    above_minus_one = np.nextafter(float_dtype().type(-1), float_dtype().type(0))
    return math.sqrt(2) * jax.lax.erf_inv(above_minus_one + 2 * uniform(key, shape))


def cauchy(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Those of `jax.random.cauchy`, likewise."""
    least = np.finfo(float_dtype()).eps
    return jnp.tan(math.pi * (least + (1 - least) * uniform(key, shape) - 0.5))


def n_levels(n: int) -> int:
    """How many uniforms one draw from `n` rows takes."""
    return 1 if n <= FANOUT else 1 + n_levels(-(-n // FANOUT))


def uniforms_for(key: jax.Array, n: int, *shape: int) -> jax.Array:
    """The randomness for `pick` to draw `shape` rows from `n`."""
    return uniform(key, (*shape, n_levels(n)))


def pick(uniforms: jax.Array, masses: jax.Array) -> jax.Array:
    """One row for each of the `(m, levels)` uniforms, with chances in proportion to `masses`.

    It descends a tree of partial sums, since one running sum in float32 would give most of 10⁷
    rows no chance at all. A row of mass 0 is never drawn, unless all are 0: then it is row 0.
    """
    n = len(masses)
    parents: Any
    if n <= FANOUT:
        parents, children = np.int32(0), masses[None]
    else:
        groups = jnp.pad(masses, (0, -n % FANOUT)).reshape(-1, FANOUT)
        parents = pick(uniforms[:, 1:], groups @ np.ones(FANOUT, masses.dtype))
        children = rows_at(groups, parents)
    width = children.shape[1]
    before = children @ np.triu(np.ones((width, width), masses.dtype), 1)
    target = uniforms[:, :1] * (before[:, -1:] + children[:, -1:])
    reached = (children > 0) & (before <= target)
    places = jnp.where(reached, jnp.arange(width, dtype=np.int32)[None], 0)
    return parents * FANOUT + jax.lax.argmax(places, 1, np.int32)


def draw(key: jax.Array, masses: jax.Array, m: int) -> jax.Array:
    """`m` rows, with replacement."""
    return pick(uniforms_for(key, len(masses), m), masses)


def draw_distinct(key: jax.Array, weights: jax.Array, m: int) -> jax.Array:
    """`m` rows without replacement, by a race of exponentials. Rows of weight 0 come last."""
    times = -jnp.log1p(-uniform(key, weights.shape))
    speeds = jnp.where(weights > 0, weights / weights.max() / (times + 1e-30), -1)
    return jax.lax.top_k(speeds, m)[1]


def draw_by_priority(key: jax.Array, masses: jax.Array, m: int) -> tuple[jax.Array, jax.Array]:
    """`m` of more than `m` rows, and the factors that make a sum over them unbiased.

    If at most `m` rows have mass, each has the factor 1. See Duffield, Lund and Thorup, Journal of
    the ACM 54 (2007).
    """
    priorities, rows = top_k(masses / (1 - uniform(key, masses.shape)), m + 1)
    drawn = rows_at(masses, rows[:m])
    is_light = priorities[m] > drawn  # It stands for others that were left out.
    return rows[:m], jnp.where(is_light, priorities[m] / jnp.where(is_light, drawn, 1), 1)


def hashed_noise(shape: tuple[int, ...], seed: Any, dtype: Any) -> jax.Array:
    """Hashed numbers in [-1, 1]. No answer depends on them, and they compile in no time."""
    counters = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    bits = mix(counters + (jnp.asarray(seed).astype(np.uint32) + 1) * GOLDEN)
    return bits.astype(dtype) / 2.0**31 - 1
