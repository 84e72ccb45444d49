"""The view of a Gram matrix that statistics sum over: shifted, and without its diagonal.

The diagonal is kept apart. Subtracting it afterwards would leave only rounding when the kernel is
narrow and all other values are tiny.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import are_vectors
from kernax._core.inputs.points import Points
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    Resolution,
    for_differences,
    is_radial,
    resolution,
    square_side,
    usable_points,
)

FEW_ROWS = 256
"""Up to this many, one block of all pairs is fast enough, and compiles soonest."""
# A matrix of distances up to this side is held whole, forwards and backwards.
_WHOLE = 1024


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
        return off_diagonal(self.gram, self.shift)


def is_held_whole(gram: Gram, side: int) -> bool:
    return side <= _WHOLE and are_vectors(gram.rows.points)


def off_diagonal(gram: Gram, shift: jax.Array) -> Gram:
    tags = jnp.arange(len(shift), dtype=np.int32), shift
    return gram.view(shifted_off_diagonal, tags, tags)


def shifted_off_diagonal(values: jax.Array, rows: Any, cols: Any) -> jax.Array:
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
    x, valid = usable(kernel, x, weights)
    gram = Gram.square(for_differences(kernel, x, weights), x)
    return Pairs(gram, jnp.zeros_like(weights), valid, resolution(gram, x, weights))


def usable(kernel: Kernel, x: Points, weights: jax.Array) -> tuple[Points, Any]:
    """`usable_points`, and whether all rows of positive weight were kept."""
    if is_radial(kernel):  # It is finite on all points.
        return x, True
    x, kept = usable_points(kernel, x)
    return x, jnp.all(kept | (weights == 0))


def shares_of(weights: jax.Array, unbiased: bool) -> tuple[jax.Array, jax.Array]:
    """Each row's share in the mean of another row, and in its own."""
    return weights / weights.sum(), (weights - unbiased) / weights.sum()


def centering_shift(means: jax.Array, weights: jax.Array, unbiased: bool) -> jax.Array:
    """The shift that takes these means of the rows to 0."""
    shares, unit = weights / weights.sum(), unbiased / weights.sum()
    return (means - jnp.sum(shares * means) / (2 * (1 - unit))) / (1 - 2 * unit)


def centered(pairs: Pairs, weights: jax.Array, *, unbiased: bool) -> tuple[Pairs, Size]:
    """Shift the matrix so that the weighted sum of each row is 0.

    If `unbiased`, that sum leaves out one count of the row itself. This is the U-centring of
    Székely and Rizzo, Annals of Statistics 42 (2014).
    """
    (shares, own), side = shares_of(weights, unbiased), square_side(len(weights))

    def of_tile(part: Gram, shares: jax.Array) -> tuple[jax.Array, ...]:
        tile = part.block()
        terms = tile * shares[None, :]
        return terms.sum(axis=1), jnp.abs(terms).sum(axis=1), (terms * tile).sum(axis=1)

    means, absolutes, squares = pairs.distinct.sum_columns(of_tile, shares, (side, side))
    own *= pairs.diagonal
    means, squares = means + own, squares + jnp.abs(own * pairs.diagonal)
    shift = centering_shift(means, weights, unbiased)
    size = Size(
        *(jnp.sum(shares * jnp.where(shares > 0, part, 0)) for part in (means, absolutes, squares))
    )
    return pairs._replace(shift=pairs.shift + shift), size
