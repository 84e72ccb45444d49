"""Repeated products with the Gram matrix of one set of points, from half of its entries.

A tile T above the diagonal also serves as its mirror image, which halves both the kernel values
and the memory that keeps them. Tᵀv is computed as (vᵀT)ᵀ, since a CPU is slow to read by columns.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.distances import Vectors, far_columns
from kernax._backend.numbers import running_sum
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.memory import CACHE_BYTES
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import at
from kernax._core.numerics.summation import mixed_order
from kernax._core.transforms.blocks import even_size, n_blocks, split_blocks
from kernax.kernels._gram.products import mixed, times_in_order
from kernax.linalg._internal import Operator

if TYPE_CHECKING:
    from kernax.kernels._gram.operator import Gram


SMALL = 2048
"""Up to this many rows, products take far less time than compiling them."""


def is_costly(gram: "Gram") -> bool:
    """Whether products on one device take long enough to repay a larger program."""
    return gram.shape[0] > 4 * tile_shape()[0] and gram.mesh is None and not gram.is_factored


def stored_if_small(gram: "Gram") -> "Gram":
    """Each use of a small matrix would otherwise compile its kernel values anew."""
    return gram.stored() if gram.shape[0] <= SMALL else gram


def multiplier(gram: "Gram", level: Any, few: bool) -> Operator:
    n, size = gram.shape[0], tile_shape()[1]
    if gram.mesh is not None or gram.values is not None:
        return gram.times
    if not is_costly(gram):
        gram, in_order = mixed(gram)
        gram = gram.stored()
        return lambda v: times_in_order(gram, in_order(v))

    n_bands, size = n_blocks(n, size), even_size(n, size)
    order, positions = _far_last(far_columns(gram.rows, gram.cols), n, n_bands * size)
    whole, gram = gram, gram.on(*rows_at((gram.rows, gram.cols), order))
    upper = _upper_triangle(n_bands)
    fits = len(upper) * size**2 * float_dtype().itemsize <= CACHE_BYTES
    keep = fits and not (few and _is_cheap(gram))
    stored = jax.lax.map(_tile_function(gram, size, level), upper) if keep else None

    def times(v: jax.Array) -> jax.Array:
        if (few or stored is None) and whole.is_fused(v):  # Twice the values, but none is stored.
            return whole.times(v)
        real = (jnp.arange(len(order)) < n)[:, None]
        bands = jnp.where(real, rows_at(v.reshape(n, -1), order), 0).reshape(n_bands, size, -1)
        if stored is not None:
            product = _times_stored(stored, bands)
        elif sizes().host_waits:  # One check for cancellation, since each makes the host wait.
            product = gram.unguarded(lambda gram: _times_computed(gram, level, bands))
        else:
            product = _times_computed(gram, level, bands)
        return rows_at(product.reshape(-1, *v.shape[1:]), positions)

    return times


def _upper_triangle(n_bands: int) -> np.ndarray:
    """The places (i, j) of the tiles with i ≤ j."""
    return np.array(np.triu_indices(n_bands), np.int32).T


def _tile_function(gram: "Gram", size: int, level: Any) -> Callable[[jax.Array], jax.Array]:
    rows, cols = split_blocks((gram.rows, gram.cols), size)

    def tile_at(place: jax.Array) -> jax.Array:
        tile = gram.on(rows_at(rows, place[0]), rows_at(cols, place[1]))
        return tile.unguarded(lambda tile: tile.block() - level)

    return tile_at


def _times_stored(tiles: jax.Array, v: jax.Array) -> jax.Array:
    """Kv for `(bands, size, k)` v, as batched products. A loop would copy each tile out first."""
    (i, j), one_hot = _upper_triangle(len(v)).T, np.eye(len(v), dtype=v.dtype)
    own = jnp.tensordot(one_hot[:, i], matmul(tiles, rows_at(v, j)), 1)
    mirrored = jnp.tensordot(one_hot[:, j] * (i != j), matmul(rows_at(v.mT, i), tiles), 1)
    return own + mirrored.mT


def _times_computed(gram: "Gram", level: Any, v: jax.Array) -> jax.Array:
    """The same, from one tile at a time."""
    tile_at, transposed = _tile_function(gram, v.shape[1], level), v.mT

    def add(sums: Any, place: Any) -> tuple[Any, None]:
        (own, mirrored), (i, j), tile = sums, place, tile_at(place)
        own = _add_at(own, i, matmul(tile, at(v, j)))
        mirrored = _add_at(mirrored, j, matmul(jnp.where(i == j, 0, at(transposed, i)), tile))
        return (own, mirrored), None

    zeros = jnp.zeros_like(v), jnp.zeros_like(transposed)
    own, mirrored = jax.lax.scan(add, zeros, _upper_triangle(len(v)))[0]
    return own + mirrored.mT


def _far_last(far: jax.Array | None, n: int, length: int) -> tuple[Any, Any]:
    """`mixed_order`, filled up to `length` with its first row, and each row's place in it.

    The `far` rows need guarded distances. They come last, and so slow only their own tiles.
    """
    order = mixed_order(n)
    positions: Any = np.argsort(order).astype(np.int32)
    if far is None:
        return np.pad(order, (0, length - n), constant_values=order[0]), positions
    seen = running_sum(rows_at(far, order))
    before = rows_at(seen, positions)
    positions = jnp.where(far, n - seen[-1] + before - 1, positions - before)
    rows = jnp.full(length, order[0]).at[positions].set(jnp.arange(n, dtype=np.int32))
    return rows, positions


def _is_cheap(gram: "Gram") -> bool:
    """Whether a few products are faster if they compute each tile again than if they keep it."""
    points = gram.rows.points
    return isinstance(points, Vectors) and points.smooth and points.n_features <= 16


def _add_at(sums: jax.Array, i: jax.Array, term: jax.Array) -> jax.Array:
    update = at(sums, i) + term
    return jax.lax.dynamic_update_index_in_dim(sums, update, i, 0, allow_negative_indices=False)
