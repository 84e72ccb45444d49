"""The view of a Gram matrix that statistics sum over: shifted, and without its diagonal.

The diagonal is kept apart. Subtracting it afterwards would leave only rounding when the kernel is
narrow and all other values are tiny.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.points import Points
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import for_differences, usable_points
from kernax.kernels._gram.resolution import Resolution, resolution
from kernax.kernels._gram.tiling import square_side
from kernax.kernels._kernel import Kernel


class Pairs(NamedTuple):
    """The matrix k(xᵢ, xⱼ) - fᵢ - fⱼ. No statistic here depends on the shift f."""

    gram: Gram
    shift: jax.Array
    valid: jax.Array
    """Whether the kernel is finite on all rows of positive weight."""
    resolution: Resolution

    @property
    def diagonal(self) -> jax.Array:
        return self.gram.diagonal - 2 * self.shift

    @property
    def distinct(self) -> Gram:
        """The matrix with 0 where a row meets itself."""
        tags = jnp.arange(len(self.shift), dtype=np.int32), self.shift
        return self.gram.view(_shifted_off_diagonal, tags, tags)


def _shifted_off_diagonal(values: jax.Array, rows: Any, cols: Any) -> jax.Array:
    values -= rows[1][:, None] + cols[1][None, :]
    return jnp.where(rows[0][:, None] == cols[0][None, :], 0, values)


class Size(NamedTuple):
    """How large a kernel's values are, before they are centred."""

    mean: jax.Array
    """Over the pairs that the centring counts, so among the copies of a row too."""
    mean_absolute: jax.Array
    """Off the diagonal."""
    mean_square: jax.Array
    """Over the same pairs as `mean`."""


def pairs_of(kernel: Kernel, x: Points, weights: jax.Array) -> Pairs:
    x, usable = usable_points(kernel, x, weights)
    gram = Gram.square(for_differences(kernel, x, weights), x)
    valid = jnp.all(usable | (weights == 0))
    return Pairs(gram, jnp.zeros_like(weights), valid, resolution(gram, x, weights))


def centered(pairs: Pairs, weights: jax.Array, *, unbiased: bool) -> tuple[Pairs, Size]:
    """Shift the matrix so that the weighted sum of each row is 0.

    If `unbiased`, that sum leaves out one count of the row itself. This is the U-centring of
    Székely and Rizzo, Annals of Statistics 42 (2014).
    """
    total = weights.sum()
    shares, unit = weights / total, unbiased / total
    side = square_side(len(weights))

    def of_tile(part: Gram, shares: jax.Array) -> tuple[jax.Array, ...]:
        tile = part.block()
        terms = tile * shares[None, :]
        return terms.sum(axis=1), jnp.abs(terms).sum(axis=1), (terms * tile).sum(axis=1)

    means, absolutes, squares = pairs.distinct.sum_columns(of_tile, shares, (side, side))
    own = (weights - unbiased) / total * pairs.diagonal
    means, squares = means + own, squares + jnp.abs(own * pairs.diagonal)
    shift = (means - jnp.sum(shares * means) / (2 * (1 - unit))) / (1 - 2 * unit)
    size = Size(
        *(jnp.sum(shares * jnp.where(shares > 0, part, 0)) for part in (means, absolutes, squares))
    )
    return pairs._replace(shift=pairs.shift + shift), size
