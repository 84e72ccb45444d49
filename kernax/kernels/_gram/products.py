"""Products with a Gram matrix that is not stored."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.distances import Vectors, are_vectors, far_columns, without_guards
from kernax._backend.sizes import sizes, tile_area, tile_shape
from kernax._backend.sparse import rows_times, transposed_times
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.points import point_size, rows_at, where_rows
from kernax._core.inputs.sparse import Sparse
from kernax._core.numerics.select import marked_first
from kernax._core.numerics.summation import mixed_order
from kernax._core.record import records_in
from kernax._core.transforms.batching import batch_max
from kernax._core.transforms.blocks import even_size, map_blocks, n_blocks, slice_rows, split_blocks
from kernax._core.transforms.mesh import gather_rows, sum_over_shards

if TYPE_CHECKING:
    from kernax.kernels._gram.operator import Gram


# A sum of up to this many terms cannot grow large, in whatever order they come.
_SHORT_SUM = 64
# A matrix of distances takes about a millisecond with up to this many entries, and multiply-adds.
_FEW_ENTRIES, _LITTLE_WORK = 2**20, 2**25


def times(gram: "Gram", v: jax.Array) -> jax.Array:
    if gram.mesh is not None:
        return _over_shards(gram, lambda part, v, _: times(part, v), v)
    if gram.values is not None:
        return times_in_order(gram, v)
    gram, in_order = mixed(gram)
    return times_in_order(gram, in_order(v))


def _is_small(gram: "Gram") -> bool:
    """Whether the whole matrix is so cheap that skipping parts would not repay its compilation."""
    entries, points = gram.shape[0] * gram.shape[1], gram.cols.points
    small = entries <= _FEW_ENTRIES and entries * point_size(points) <= _LITTLE_WORK
    return small and are_vectors(points) and gram.mesh is None


def mixed(gram: "Gram") -> tuple["Gram", Callable[[jax.Array], jax.Array]]:
    """The matrix with its columns in `mixed_order`, and what puts v's rows in the same."""
    if gram.shape[1] <= _SHORT_SUM:
        return gram, lambda v: v
    order = mixed_order(gram.shape[1])
    return gram.take(cols=order), lambda v: rows_at(v, order)


def times_in_order(gram: "Gram", v: jax.Array) -> jax.Array:
    (m, n), (height, width) = gram.shape, tile_shape()
    if gram.values is not None:
        return matmul(gram.values, v)
    if factors := gram.factors():
        return matmul(factors[0], matmul(factors[1].T, v))
    if rows := gram.sparse_factors():
        return _through_weights(*rows, v)
    if _is_small(gram) and m * n <= _FEW_ENTRIES // 4:
        return matmul(jax.checkpoint(type(gram).block)(gram), v)
    height, width = 4 * height, width // 2  # A product copies its columns once for each tile.
    area = height * width  # If one side is short, the other grows to keep this area.
    tile = max(height, area // n), max(width, area // m)

    def product(gram: "Gram") -> jax.Array:
        # With guards it keeps to tiles, so that a pair that cancels slows only its own.
        if gram.is_fused(v) and all(p.raw is None for p in records_in(gram.rows, Vectors)):
            return gram.block_times(v)
        return gram.sum_columns(type(gram).block_times, v, tile)

    return gram.unguarded(product)


def _through_weights(a: Sparse, b: Sparse, v: jax.Array) -> jax.Array:
    """A(Bᵀv), for a few of v's columns at a time."""
    size = max(1, 16 * tile_area() // max(b.n_features, b.values.size))
    columns = v.reshape(len(v), -1).T
    found = map_blocks(lambda some: rows_times(a, transposed_times(b, some.T)).T, columns, size)
    return found.T.reshape(len(a), *v.shape[1:])


def times_sparse(gram: "Gram", v: jax.Array, only: Any) -> jax.Array:
    """Put the columns whose v is not 0 first, and loop over as many tiles as those fill."""
    (m, n), v = gram.shape, v.astype(float_dtype())
    if gram.is_factored or _is_small(gram):
        return times(gram, v)
    if gram.mesh is not None:
        marks = only and jnp.zeros(m, bool).at[only[0]].set(jnp.arange(m) < only[1])

        def on_shard(part: "Gram", v: jax.Array, marks: Any) -> jax.Array:
            return times_sparse(part, v, only and marked_first(marks))

        return _over_shards(gram, on_shard, v, marks)
    # Narrow, short tiles waste little on a few columns and rows, but long points need more reuse.
    narrow = only is not None and not gram.has_long_points
    width = even_size(n, sizes().narrow if narrow else max(256, sizes().narrow))
    height = tile_area() // width // (1 if only is None else 4)
    if records_in(gram.cols, Sparse):  # Their table is built anew for each band.
        height = 2 * tile_area() // width
    height = m if gram.is_fused(v) else even_size(m, height)

    far = far_columns(gram.rows, gram.cols)
    order, n_near, n_used = summation_order(jnp.any(v.reshape(n, -1) != 0, axis=1), far)
    is_used = jnp.arange(n) < n_used
    v = split_blocks(where_rows(is_used, rows_at(v, order), 0), width, zeros=True)
    order = split_blocks(jnp.where(is_used, order, order[0]), width)
    n_tiles = n_blocks(batch_max(n_used), width)
    # The first tiles hold no far column in any member of a batch, and so need no guards.
    n_plain = n_tiles - batch_max(jnp.where(n_near < n_used, n_tiles - n_near // width, 0))

    def band(some: "Gram") -> jax.Array:
        def add_tiles(part: "Gram", first: Any, end: Any, total: jax.Array) -> jax.Array:
            return jax.lax.fori_loop(
                first, end, lambda j, s: s + part.take(cols=order[j]).block_times(v[j]), total
            )

        total = jnp.zeros((some.shape[0], *v.shape[2:]), v.dtype)
        if far is None:
            return add_tiles(some, 0, n_tiles, total)
        total = add_tiles(without_guards(some), 0, n_plain, total)
        return add_tiles(some, n_plain, n_tiles, jnp.where(n_used > 0, total, 0))

    if only is None or height == m:
        return gram.map_rows(band, height=height)

    def write_band(i: jax.Array, product: jax.Array) -> jax.Array:
        wanted = slice_rows(only[0], i * height, height)
        return product.at[wanted].set(band(gram.take(rows=wanted)), mode="promise_in_bounds")

    zero = jnp.zeros((m, *v.shape[2:]), v.dtype)
    return jax.lax.fori_loop(0, n_blocks(batch_max(only[1]), height), write_band, zero)


def summation_order(used: jax.Array, far: jax.Array | None) -> tuple[jax.Array, Any, Any]:
    """An order that starts with the `used` columns, how many of them are near, and their number.

    They are in `mixed_order`, but for the `far` ones, which come last. Those need guarded
    distances, and so slow only their own tiles.
    """
    mixed = mixed_order(len(used))
    queues = used[None] if far is None else jnp.stack([used & ~far, used & far])
    places, n_used = marked_first(rows_at(queues.T, mixed).T.ravel())
    return (
        rows_at(mixed, places[: len(used)] % len(used)),
        queues[0].sum(dtype=n_used.dtype),
        n_used,
    )


def _over_shards(
    gram: "Gram", product: Callable[..., jax.Array], v: jax.Array, marks: PyTree = None
) -> jax.Array:
    """`product(gram, v, marks)`, where each device meets the columns with its own rows."""

    def on_shard(rows: PyTree, cols: PyTree, v: jax.Array, rest: "Gram") -> jax.Array:
        return product(rest.on(rows[0], cols), v, rows[1])

    cols, rest = gram.cols, gram.on(None, None)
    if gram.mesh is not None and marks is None and len(v) > _SHORT_SUM:
        # Deal the columns out in mixed order, or a device might hold all of one class.
        order, size = mixed_order(len(v)), n_blocks(len(v), gram.mesh.size)
        # Within a shard they stay sorted: its device mixes them, and mixing twice partly undoes it.
        shares = [np.sort(order[start : start + size]) for start in range(0, len(v), size)]
        cols, v = gather_rows(gram.mesh, (cols, v), np.concatenate(shares))
    return sum_over_shards(gram.mesh, on_shard, (gram.rows, marks), cols, v, rest)
