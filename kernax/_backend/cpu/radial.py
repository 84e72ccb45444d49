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
    tile = profile(squared_distances(rows, cols, scale))
    return tile @ v if _suits_product(rows, v) else tile_times(tile, v)


def gaussian_times(rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array) -> jax.Array:
    """A tile that is stored before it is summed can take the faster exponential."""
    is_stored = _suits_strips(rows, v) or _suits_product(rows, v)

    def profile(squared: jax.Array) -> jax.Array:
        if is_stored and squared.dtype == np.float32:
            return fast_exp2(squared * (-0.5 / math.log(2)))
        return jnp.exp(-0.5 * squared)

    return radial_times(profile, rows, cols, scale, v)


def _suits_product(rows: Vectors, v: jax.Array) -> bool:
    """Whether to store the tile. Fused with a sum, `fast_exp2` and `exp_less` are slow."""
    return v.ndim > 1 or (rows.n_features > FEW_FEATURES and v.dtype == np.float32)


def _suits_strips(rows: Vectors, v: jax.Array) -> bool:
    large = count(rows) >= 64 and count(rows) * len(v) >= 2**16  # Strips compile for longer.
    return rows.n_features <= FEW_FEATURES and large and v.ndim == 1


def _in_strips(
    profile: Profile, rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array
) -> jax.Array:
    """Add four strips of the tile entry by entry, and leave the rest of the sum to a product.

    With few features the whole formula is one vectorised loop, unless it ends in a reduction.
    """
    size = n_blocks(len(v), _STRIPS)
    padded = jnp.pad(v, (0, _STRIPS * size - len(v))), rows_at(cols, np.arange(_STRIPS * size))
    rows = rows.replace(raw=_in_column_order(rows.raw))

    def strip(i: int) -> jax.Array:
        weights, some = jax.tree.map(lambda leaf: leaf[i * size : (i + 1) * size], padded)
        return weights[:, None] * profile(squared_distances(some, rows, scale))

    return jnp.ones(size, v.dtype) @ sum(map(strip, range(1, _STRIPS)), strip(0))


def _in_column_order(x: jax.Array) -> jax.Array:
    """`x`, stored feature by feature, so that a loop over its rows reads adjacent numbers."""
    return jax.lax.optimization_barrier(x.T).T
