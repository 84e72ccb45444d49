"""JAX's default generator, unrolled, for the draws in users' policies and environments.

On a CPU JAX runs Threefry's rounds as a loop of small kernels, which costs more than the rest of a
step. These rules give the same bits from one kernel.

Salmon, Moraes, Dror and Shaw (2011), Parallel random numbers: as easy as 1, 2, 3.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_wrap = partial(jax.random.wrap_key_data, impl="threefry2x32")


def _encrypt(key: jax.Array, counter: Any) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds, on the block (0, counter)."""
    words = jax.random.key_data(key)
    schedule = words[0], words[1], words[0] ^ words[1] ^ np.uint32(0x1BD11BDA)
    left, right = schedule[0], schedule[1] + counter
    for turn in range(1, 6):
        for distance in _ROTATIONS[1 - turn % 2]:
            left += right
            right = left ^ (right << distance | right >> (32 - distance))
        left += schedule[turn % 3]
        right += schedule[(turn + 1) % 3] + np.uint32(turn)
    return left, right


def _as_keys(left: jax.Array, right: jax.Array) -> jax.Array:
    return _wrap(jnp.stack(lax.optimization_barrier((left, right)), axis=-1))


def unrolled(eqn: Any) -> Callable[..., jax.Array] | None:
    """An equivalent of `eqn`, if it draws from one Threefry key or derives keys from it."""
    name, key = eqn.primitive.name, eqn.invars[0].aval
    if (
        name not in ("random_bits", "random_split", "random_fold_in")
        or eqn.params.get("bit_width", 32) != 32
    ):
        return None
    threefry = jax.eval_shape(_wrap, np.zeros(2, np.uint32))
    counts_plainly = getattr(jax.config, "jax_threefry_partitionable", True)
    if (key.shape, key.dtype) != ((), threefry.dtype) or not counts_plainly:
        return None
    shape = eqn.outvars[0].aval.shape
    counters = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    if name == "random_bits":
        return lambda key: lax.optimization_barrier(lax.bitwise_xor(*_encrypt(key, counters)))
    return lambda key, counter=counters: _as_keys(*_encrypt(key, counter))
