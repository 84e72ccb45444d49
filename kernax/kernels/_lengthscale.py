"""A lengthscale from the data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._backend.numbers import nth_float, power_of_two
from kernax._backend.sizes import tile_area
from kernax._core.inputs.arrays import ArrayLike, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, as_points, as_rows, count
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax.kernels._inputs.entry import takes_points

# Each pass over the pairs settles this many bits of the median.
_BITS = 4


@takes_points(sparse=True)
def median_lengthscale(x: Points, *, weights: ArrayLike | None = None) -> jax.Array:
    """The median of the non-zero Euclidean distances between the points.

    It is exact, in O(n²) time and O(n) memory. A few thousand rows give nearly the same answer as
    all of them. Its derivative is that of the distance between the middle pair.

    >>> kx.kernels.median_lengthscale([0, 0, 0, 0, 3])
    Array(3., dtype=float32)
    """
    checks, x = Checks(), as_points("x", x)
    weights = as_weights(checks, weights, count(x))
    x, _ = clean_rows(checks, "x", x, weights)
    median = _median(x, weights, checks.valid)
    if not is_traced(median) and not np.isfinite(median):
        raise ValueError("x must hold two distinct points at a finite distance, but does not.")
    return median


@compiled()
def _median(x: Points, weights: jax.Array, valid: Any) -> jax.Array:
    moving = as_rows(x)
    x, weights = jax.lax.stop_gradient((moving, weights))
    weights *= power_of_two(-jnp.ceil(jnp.log2(weights.max())))  # Their products stay finite.
    rows, cols = prepare_vectors(x, x)
    width, height = 8 * weights.dtype.itemsize, max(16, tile_area() // len(x))
    integer = np.dtype(f"uint{width}")

    def value_of(number: jax.Array) -> jax.Array:
        return nth_float(jnp.minimum(number, np.array(np.inf, weights.dtype).view(integer)))

    def pairs_below(limits: jax.Array) -> jax.Array:
        """The weight of the non-zero squared distances below each limit, or of all for NaN."""

        def of_rows(block: Any) -> jax.Array:
            squared = squared_distances(block, cols)
            counted = jnp.where(squared > 0, weights[None, :], 0)
            return jax.lax.map(lambda top: (counted * ~(squared >= top)).sum(1), limits.ravel()).T

        per_row = map_blocks(of_rows, rows, height)
        return (weights @ per_row).reshape(limits.shape)

    half = pairs_below(jnp.full(1, jnp.nan, weights.dtype))[0] / 2
    digits = jnp.arange(1, 2**_BITS, dtype=integer)

    def settle(found: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        """Positive floats order like their bits. Find both middle values, a digit at a time."""
        below = pairs_below(value_of(found[:, None] + (digits << shift)[None, :]))
        digit = jnp.stack([jnp.sum(below[0] < half), jnp.sum(below[1] <= half)])
        return found + (digit.astype(integer) << shift), None

    shifts = jnp.arange(width - _BITS, -1, -_BITS).astype(integer)
    middle, _ = jax.lax.scan(settle, jnp.zeros(2, integer), shifts)

    def of_middle_pairs() -> jax.Array:
        def nearest(block: Any) -> tuple[jax.Array, jax.Array]:
            squared = squared_distances(block, cols)
            squared = jnp.where((squared > 0) & (weights > 0)[None, :], squared, jnp.inf)
            misses = jnp.abs(squared[:, None] - value_of(middle)[None, :, None])
            return misses.min(axis=2), misses.argmin(axis=2)

        misses, partners = map_blocks(nearest, rows, height)
        first = jnp.where((weights > 0)[:, None], misses, jnp.inf).argmin(axis=0)
        gaps = as_matrix(moving[first]) - as_matrix(moving[partners[first, np.arange(2)]])
        return jnp.linalg.norm(gaps, axis=1).mean()

    median = with_derivative_of(of_middle_pairs, jnp.sqrt(value_of(middle)).mean())
    return nan_unless(valid & (half > 0), median)
