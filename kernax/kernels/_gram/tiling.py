"""Sums over all pairs of points, and their derivatives, from half of a symmetric matrix."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import count
from kernax._core.numerics.select import at
from kernax._core.transforms.blocks import n_blocks, split_blocks, sum_blocks
from kernax._core.transforms.compile import exact_products
from kernax.kernels._gram.operator import Gram

T = TypeVar("T")


def sum_over_pairs(term: Callable[..., Any], grams: tuple[Gram, ...], values: PyTree) -> Any:
    """The sum of `term(*tiles, values[I], values[J])` over all tiles I × J of square matrices.

    The term must be symmetric in I and J, since only half of the tiles are computed, and must be 0
    for rows whose `values` are.
    """

    def of_tile(rows: PyTree, cols: PyTree, left: PyTree, right: PyTree) -> Any:
        sides = zip(grams, rows, cols, strict=True)
        return term(*(gram.on(some, others) for gram, some, others in sides), left, right)

    rows, cols = [gram.rows for gram in grams], [gram.cols for gram in grams]
    n = count(values)
    size = square_side(n)
    if size >= n:
        return of_tile(rows, cols, values, values)
    rows, cols = split_blocks(rows, size), split_blocks(cols, size)
    blocks = split_blocks(values, size, zeros=True)
    # Block i is paired with the next half of the blocks, modulo their number. The upper triangle
    # would need loops of varying length, which have no reverse mode.
    n_bands = count(blocks)
    offsets = np.arange(n_bands // 2 + 1, dtype=np.int32)

    def band(own: tuple[jax.Array, PyTree, PyTree]) -> jax.Array:
        i, some, left = own

        def tile(offset: jax.Array) -> jax.Array:
            j = (i + offset) % n_bands
            others, right = jax.tree.map(lambda leaf: at(leaf, j), (cols, blocks))
            return jnp.where(2 * offset % n_bands == 0, 1, 2) * of_tile(some, others, left, right)

        return sum_blocks(tile, offsets)

    bands = (jnp.arange(n_bands), rows, blocks)
    return jax.lax.map(jax.checkpoint(band, prevent_cse=False), bands).sum(axis=0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def of_symmetric(function: Callable[..., T], grams: tuple[Gram, ...], rest: PyTree) -> T:
    """`function(*grams, rest)`, which must not change if each matrix of `Vectors` is transposed.

    The columns' points then add as much to its derivative as the rows', which saves a product.
    """
    return function(*grams, rest)


@of_symmetric.defjvp
@exact_products
def _from_rows_alone(function: Callable[..., T], primals: Any, tangents: Any) -> tuple[T, T]:
    def with_columns(gram: Gram, points: PyTree) -> Gram:
        return gram.replace(cols=gram.cols._replace(points=points))

    def of_rows(grams: list[Gram], rest: PyTree) -> T:
        return function(*map(with_columns, grams, (gram.cols.points for gram in primals[0])), rest)

    def doubled(gram: Gram) -> Gram:
        points = jax.tree.map(lambda t: t if t.dtype == jax.float0 else 2 * t, gram.rows.points)
        return with_columns(gram.replace(rows=gram.rows._replace(points=points)), None)

    grams = [with_columns(gram, None) for gram in primals[0]]
    return jax.jvp(of_rows, (grams, primals[1]), (list(map(doubled, tangents[0])), tangents[1]))


def square_side(n: int) -> int:
    """The rows of a tile in `sum_over_pairs`. A pass that uses it too shares compiled routines."""
    return n_blocks(n, n_blocks(n, tile_shape()[0]) | 1)  # An odd number repeats no pair.
