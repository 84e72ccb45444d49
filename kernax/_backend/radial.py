"""One tile of a radial kernel: its exponential, and its product with `(n,)` or `(n, k)` v."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import exp, expm1, tile_times
from kernax._backend.choice import primitive
from kernax._backend.cpu import exponential
from kernax._backend.cpu import radial as cpu
from kernax._backend.distances import Vectors, squared_distances

Profile = Callable[[jax.Array], jax.Array]


@primitive(cpu=exponential.exp_less)
def exp_less(t: jax.Array, level: Any) -> jax.Array:
    """eᵗ - `level`, with a small relative error, for t up to about 0 and a level of 0 or 1."""
    return jnp.where(level > 0, expm1(t), exp(t))


@primitive(cpu=cpu.radial_times, hopper="radial")
def radial_times(
    profile: Profile, rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array
) -> jax.Array:
    """For the kernel that is this `profile` of the squared distance."""
    return tile_times(profile(squared_distances(rows, cols, scale)), v)


@primitive(cpu=cpu.gaussian_times, hopper="radial")
def gaussian_times(rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array) -> jax.Array:
    return tile_times(exp(-0.5 * squared_distances(rows, cols, scale)), v)


@primitive(hopper="radial")
def is_fused(profile: Profile, rows: Vectors, v: jax.Array) -> bool:
    """Whether those products store no tile, so that theirs may be of any size."""
    return False
