"""Sums over the pairs of distinct rows of one sample, tile by tile.

The diagonal is kept apart. Subtracting it afterwards would leave only rounding when the kernel is
narrow and all other values are tiny.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.arrays import PyTree
from kernax._core.blocks import map_blocks, n_blocks, split_blocks, sum_blocks
from kernax._core.points import Points, count, rows_at
from kernax._core.select import at
from kernax.kernels._gram.products import usable_points
from kernax.kernels._gram.resolution import reach, resolution
from kernax.kernels._kernel import Kernel


class Side(NamedTuple):
    """The rows or the columns of a `Gram`, or any selection from them."""

    prepared: PyTree
    place: jax.Array
    shift: jax.Array


class Gram(NamedTuple):
    """The matrix k(xᵢ, xⱼ) - fᵢ - fⱼ, never stored. No statistic here depends on the shift f."""

    kernel: Kernel
    rows: Side
    cols: Side
    diagonal: jax.Array
    valid: jax.Array
    """Whether the kernel is finite on all rows of positive weight."""
    reach: jax.Array
    """The largest squared distance in feature space of those rows from one, or from their mean."""
    resolution: jax.Array

    @property
    def blurred(self) -> jax.Array:
        """Whether the rows differ, but by little more than the rounding of the kernel's values."""
        return self.reach < self.resolution

    def tile(self, rows: Side, cols: Side) -> jax.Array:
        """The values between some rows and columns, with 0 where a row meets itself."""
        values = self.kernel._block(rows.prepared, cols.prepared)
        values -= rows.shift[:, None] + cols.shift[None, :]
        return jnp.where(rows.place[:, None] == cols.place[None, :], 0, values)

    def at(self, i: jax.Array, j: jax.Array) -> jax.Array:
        """The tile with these row and column numbers."""
        return self.tile(rows_at(self.rows, i), rows_at(self.cols, j))

    def shifted(self, shift: jax.Array) -> "Gram":
        return self._replace(
            rows=self.rows._replace(shift=self.rows.shift + shift),
            cols=self.cols._replace(shift=self.cols.shift + shift),
            diagonal=self.diagonal - 2 * shift,
        )


class Size(NamedTuple):
    """How large a kernel's values are, before they are centred."""

    mean_absolute: jax.Array
    """Off the diagonal."""
    mean_square: jax.Array
    """Over the pairs that the centring counts, so among the copies of a row too."""


def lazy_gram(kernel: Kernel, x: Points, weights: jax.Array) -> Gram:
    x, usable = usable_points(kernel, x, weights)
    kernel = kernel._recentered(x, weights)
    rows, cols = (
        Side(prepared, jnp.arange(len(weights), dtype=np.int32), jnp.zeros_like(weights))
        for prepared in kernel._prepare(x, x)
    )
    diagonal, valid = kernel._diagonal(x), jnp.all(usable | (weights == 0))
    farthest = reach(kernel, rows.prepared, cols.prepared, diagonal, weights)
    return Gram(kernel, rows, cols, diagonal, valid, farthest, resolution(x, diagonal, weights))


def centered(gram: Gram, weights: jax.Array, *, unbiased: bool) -> tuple[Gram, Size]:
    """Shift the matrix so that the weighted sum of each row is 0.

    If `unbiased`, that sum leaves out one count of the row itself. This is the U-centring of
    Székely and Rizzo, Annals of Statistics 42 (2014).
    """
    total = weights.sum()
    shares, unit = weights / total, unbiased / total
    side = _tile_side(len(weights))

    def of_tile(rows: Side, cols: Side, shares: jax.Array) -> tuple[jax.Array, ...]:
        tile = gram.tile(rows, cols)
        terms = tile * shares[None, :]
        return terms.sum(axis=1), jnp.abs(terms).sum(axis=1), (terms * tile).sum(axis=1)

    blocks = split_blocks(gram.cols, side), split_blocks(shares, side, zeros=True)
    means, absolutes, squares = map_blocks(
        lambda some: sum_blocks(lambda block: of_tile(some, *block), blocks), gram.rows, side
    )
    own = (weights - unbiased) / total * gram.diagonal
    means, squares = means + own, squares + jnp.abs(own * gram.diagonal)
    shift = (means - jnp.sum(shares * means) / (2 * (1 - unit))) / (1 - 2 * unit)
    size = Size(
        *(jnp.sum(shares * jnp.where(shares > 0, part, 0)) for part in (absolutes, squares))
    )
    gram = gram.shifted(shift)
    # The diagonal now gives the reach, which spares compiling the column that gave it before.
    return gram._replace(reach=jnp.abs(gram.diagonal).max(where=weights > 0, initial=0)), size


def map_bands(function: Callable[[PyTree], PyTree], rows: PyTree, n: int) -> PyTree:
    """`function(rows)`, for as many rows at a time as can meet `n` columns within one tile."""
    height, width = tile_shape()
    return map_blocks(function, rows, max(16, height * width // n))


def sum_over_pairs(
    term: Callable[..., jax.Array], rows: PyTree, cols: PyTree, values: PyTree
) -> jax.Array:
    """The sum of `term(rows[I], cols[J], values[I], values[J])` over all blocks I and J.

    The term must be symmetric in I and J, since only half of the tiles are computed, and must be 0
    for rows whose `values` are.
    """
    n = count(values)
    size = _tile_side(n)
    if size >= n:
        return term(rows, cols, values, values)
    rows, cols = split_blocks(rows, size), split_blocks(cols, size)
    blocks = split_blocks(values, size, zeros=True)
    # Round a circle, each block meets the half that follow it. A triangle would need loops of
    # varying length, which have no reverse mode.
    n_bands = count(blocks)
    offsets = np.arange(n_bands // 2 + 1, dtype=np.int32)

    def band(own: tuple[jax.Array, PyTree, PyTree]) -> jax.Array:
        i, some, left = own

        def tile(offset: jax.Array) -> jax.Array:
            j = (i + offset) % n_bands
            others, right = jax.tree.map(lambda leaf: at(leaf, j), (cols, blocks))
            return jnp.where(2 * offset % n_bands == 0, 1, 2) * term(some, others, left, right)

        return sum_blocks(tile, offsets)

    bands = (jnp.arange(n_bands), rows, blocks)
    return jax.lax.map(jax.checkpoint(band, prevent_cse=False), bands).sum(axis=0)


def _tile_side(n: int) -> int:
    """The rows of a square tile. All passes use it, so that they share compiled routines."""
    return n_blocks(n, n_blocks(n, tile_shape()[0]) | 1)  # With an odd number, none meet twice.
