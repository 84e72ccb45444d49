"""Repeated products with the Gram matrix of one set of points, from half of its entries.

A tile above the diagonal also serves as its mirror image. That halves the kernel values, and the
fresh memory for keeping them, which can cost more than they do.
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
    return gram.shape[0] > 4 * tile_shape()[0] and gram.mesh is None and not gram.factors()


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
    gram = gram.on(*rows_at((gram.rows, gram.cols), order))
    places: Any = np.array(np.triu_indices(n_bands), np.int32).T

    def tiles_of(gram: "Gram") -> Callable[[jax.Array], jax.Array]:
        rows, cols = split_blocks((gram.rows, gram.cols), size)

        def compute(place: jax.Array) -> jax.Array:
            tile = gram.on(rows_at(rows, place[0]), rows_at(cols, place[1]))
            return tile.unguarded(lambda tile: tile.block() - level)

        return compute

    fits = len(places) * size**2 * float_dtype().itemsize <= CACHE_BYTES
    keep = fits and not (few and _is_cheap(gram))
    kept = jax.lax.map(tiles_of(gram), places) if keep else None

    def times(v: jax.Array) -> jax.Array:
        real = (jnp.arange(len(order)) < n)[:, None]
        parts = jnp.where(real, rows_at(v.reshape(n, -1), order), 0).reshape(n_bands, size, -1)
        # The mirror images take v on their left, since a CPU is slow to read a tile by columns.
        lying = parts.swapaxes(1, 2)

        def tile_by_tile(gram: "Gram") -> Any:
            compute = tiles_of(gram)

            def add(sums: Any, place: jax.Array) -> tuple[Any, None]:
                (i, j), tile = place, compute(place)
                own = matmul(tile, at(parts, j))
                mirrored = matmul(jnp.where(i == j, 0, at(lying, i)), tile)
                return (_add_at(sums[0], i, own), _add_at(sums[1], j, mirrored)), None

            return jax.lax.scan(add, (jnp.zeros_like(parts), jnp.zeros_like(lying)), places)[0]

        if kept is not None:  # A loop would copy each tile out first.
            (i, j), bands = places.T, np.eye(n_bands, dtype=v.dtype)
            own = jnp.tensordot(bands[:, i], matmul(kept, rows_at(parts, j)), 1)
            mirrored = jnp.tensordot(bands[:, j] * (i != j), matmul(rows_at(lying, i), kept), 1)
        elif sizes().host_waits:  # One test for all the tiles spares it a wait at each.
            own, mirrored = gram.unguarded(tile_by_tile)
        else:
            own, mirrored = tile_by_tile(gram)
        total = (own + mirrored.swapaxes(1, 2)).reshape(-1, *v.shape[1:])
        return rows_at(total, positions)

    return times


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
