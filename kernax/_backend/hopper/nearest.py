"""The two nearest centres, as a running minimum over tiles that are never stored."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.hopper.launch import padded
from kernax._backend.hopper.tiles import (
    HEIGHT,
    WIDTH,
    Band,
    along_columns,
    along_rows,
    over_bands,
    unless_too_many,
)
from kernax._backend.kmeans.ties import TwoSmallest, merged


def two_nearest(
    plain: Callable[..., TwoSmallest], x: jax.Array, centers: jax.Array, norms: jax.Array
) -> TwoSmallest:
    # A batch of short problems would be mostly padding.
    suits = x.dtype == np.float32 and len(x) >= HEIGHT
    return (unless_too_many(_two_nearest, plain) if suits else plain)(x, centers, norms)


def _two_nearest(x: jax.Array, centers: jax.Array, norms: jax.Array) -> TwoSmallest:
    centers, norms = padded(centers, WIDTH), padded(norms, WIDTH, np.inf)
    types = np.int32, np.float32, np.float32
    found = over_bands(fused_nearest, padded(x, HEIGHT), centers, norms, types)
    return TwoSmallest(*(values[: len(x)] for values in found))


def fused_nearest(band: Band, norms: Any) -> TwoSmallest:
    def compare(best: TwoSmallest, products: jax.Array, columns: Any) -> TwoSmallest:
        scores = along_columns(norms, columns) - 2 * products
        scores = jnp.where(scores < jnp.inf, scores, jnp.inf)  # NaN counts as infinite.
        first, places = scores.min(1), jax.lax.broadcasted_iota(np.int32, scores.shape, 1)
        place = jnp.where(scores == along_rows(first), places, WIDTH).min(1)
        second = jnp.where(places == along_rows(place), jnp.inf, scores).min(1)
        return merged(best, TwoSmallest(columns.start + place, first, second))

    far = jnp.full(HEIGHT, np.inf, np.float32)
    return band.fold(compare, TwoSmallest(jnp.zeros(HEIGHT, np.int32), far, far))
