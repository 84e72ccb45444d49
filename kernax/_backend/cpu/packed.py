"""Maxima of floats as maxima of integers, which XLA vectorises on a CPU (jaxlib 0.10)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.passes import in_one_loop
from kernax._core.numerics.select import at


def pack(values: jax.Array, indices: jax.Array, n: int) -> jax.Array:
    """Integers that order like the floats `values`, with `indices` below `n` in their low bits.

    One `max` of them gives a largest value and its place, several times faster than `argmax`.
    Values closer than about n units in the last place may swap.
    """
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")
    bits = jax.lax.bitcast_convert_type(values, integer)
    ordered = bits ^ ((bits >> (8 * integer.itemsize - 1)) & np.iinfo(integer).max)
    return (ordered & ~_index_mask(n)) | indices.astype(integer)


def packed_index(packed: jax.Array, n: int) -> jax.Array:
    return (packed & _index_mask(n)).astype(np.int32)


def choose(rate: Callable[..., Any], *arrays: Any) -> tuple[jax.Array, Any, Any]:
    """It rates the winner again by itself, so that nothing is stored for all the others."""
    gains, _, slopes = rate(*arrays)
    n = len(gains)
    keys = pack(gains, jnp.arange(n), n)
    # Floats that are not negative order like their bits.
    sizes = [] if slopes is None else [jax.lax.bitcast_convert_type(jnp.abs(slopes), keys.dtype)]
    (best, *largest), _ = in_one_loop([keys, *sizes], [])
    place = packed_index(best, n)
    values = rate(*jax.tree.map(lambda v: at(v, place) if np.ndim(v) else v, arrays))[1]
    return place, values, jax.lax.bitcast_convert_type(largest[0], gains.dtype) if largest else None


def packed_value(packed: jax.Array, n: int) -> jax.Array:
    """The value that was packed, rounded towards 0."""
    bits = jnp.where(packed < 0, packed ^ np.iinfo(packed.dtype).max, packed)
    bits -= packed_index(bits, n)
    return jax.lax.bitcast_convert_type(bits, f"float{8 * bits.dtype.itemsize}")


def _index_mask(n: int) -> int:
    return (1 << max(n - 1, 1).bit_length()) - 1
