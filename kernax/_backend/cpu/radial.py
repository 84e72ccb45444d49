"""Tiles of radial kernels, in the forms that XLA vectorises on a CPU (jaxlib 0.10)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import tile_times
from kernax._backend.cpu.exponential import fast_exp2
from kernax._backend.distances import FEW_FEATURES, Vectors, squared_distances
from kernax._core.inputs.points import count, rows_at
from kernax._core.transforms.blocks import n_blocks

Profile = Callable[[jax.Array], jax.Array]

_STRIPS = 4


def radial_times(
    profile: Profile, rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array
) -> jax.Array:
    if _suits_strips(rows, v):
        return _in_strips(profile, rows, cols, scale, v)
    return tile_times(profile(squared_distances(rows, cols, scale)), v)


def gaussian_times(rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array) -> jax.Array:
    """A tile that is stored before it is summed can take the faster exponential."""
    if _suits_strips(rows, v):
        return _in_strips(_stored_gaussian, rows, cols, scale, v)
    squared = squared_distances(rows, cols, scale)
    if v.ndim > 1 or (rows.n_features > FEW_FEATURES and squared.dtype == np.float32):
        return _stored_gaussian(squared) @ v
    return tile_times(jnp.exp(-0.5 * squared), v)


def _stored_gaussian(squared: jax.Array) -> jax.Array:
    if squared.dtype != np.float32:
        return jnp.exp(-0.5 * squared)
    return fast_exp2(squared * (-0.5 / math.log(2)))


def _suits_strips(rows: Vectors, v: jax.Array) -> bool:
    large = count(rows) >= 64 and count(rows) * len(v) >= 2**16  # Strips compile for longer.
    return rows.n_features <= FEW_FEATURES and large and v.ndim == 1


def _in_strips(
    profile: Profile, rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array
) -> jax.Array:
    """With few features the whole formula is one vectorised loop, unless it ends in a sum over an
    axis. So this adds up strips of the tile, and a product sums what is left.
    """
    size = n_blocks(len(v), _STRIPS)
    padded = jnp.pad(v, (0, _STRIPS * size - len(v))), rows_at(cols, np.arange(_STRIPS * size))
    rows = rows.replace(raw=jax.lax.optimization_barrier(rows.raw.T).T)  # Feature by feature.

    def strip(i: int) -> jax.Array:
        weights, some = jax.tree.map(lambda leaf: leaf[i * size : (i + 1) * size], padded)
        return weights[:, None] * profile(squared_distances(some, rows, scale))

    return jnp.ones(size, v.dtype) @ sum(map(strip, range(1, _STRIPS)), strip(0))
