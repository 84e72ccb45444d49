"""The layout of a one-vs-one classifier, and its decisions.

Pairs of classes a < b come in the order (0, 1), (0, 2), ..., (1, 2), ..., and a pair's decision
is positive for b. As in LIBSVM, a row holds one coefficient for each class that it opposes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import sums
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import n_blocks
from kernax.kernels._internal import Gram
from kernax.rkhs import Function
from kernax.svm._dual.audit import as_audited


def pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(n_classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


def by_pair(table: jax.Array, labels: jax.Array) -> jax.Array:
    """`(n, n_pairs)` coefficients from the `(n, n_classes)` table."""
    a, b = pairs(table.shape[1])
    return table[:, b] * (labels[:, None] == a[None]) + table[:, a] * (labels[:, None] == b[None])


def sum_by_pair(features: jax.Array, table: jax.Array, labels: jax.Array) -> jax.Array:
    """`features.T @ by_pair(table, labels)`, without a column of n rows for each pair."""
    k = table.shape[1]

    def by_class(feature: jax.Array) -> jax.Array:
        totals = jax.ops.segment_sum(feature[:, None] * table, labels, k)
        return (totals + totals.T)[pairs(k)]

    return jax.lax.map(by_class, features.T)


def as_square(values: jax.Array, n_classes: int, mirror: Callable[[Any], Any]) -> jax.Array:
    """`(m, k, k)` with each pair's value at [b, a], `mirror` of it at [a, b], and 0 between."""
    a, b = pairs(n_classes)
    index = np.zeros((n_classes, n_classes), np.int32)
    index[a, b] = index[b, a] = np.arange(len(a))
    square, below = values[:, index], np.tri(n_classes, k=-1, dtype=bool)
    return jnp.where(below[None], square, jnp.where(below.T[None], mirror(square), 0))


def votes(decisions: jax.Array, n_classes: int) -> jax.Array:
    """`(m, n_classes)` votes, plus less than a third of one from the summed decisions for ties."""
    won = as_square(1.0 * (decisions > 0), n_classes, lambda wins: 1 - wins).sum(axis=2)
    margins = as_square(decisions, n_classes, jnp.negative).sum(axis=2)
    return won + margins / (3 * (jnp.abs(margins) + 1))


def map_pair_sums(
    finish: Callable[[jax.Array], PyTree],
    expansion: Function,
    labels: jax.Array,
    x: Points,
    finite: Any,
    skip_zeros: bool,
) -> PyTree:
    """`finish` of the `(rows, n_pairs)` kernel sums of blocks of `x`, NaN unless `finite`.

    Each tile holds support vectors of one class, so a kernel value is computed once and meets
    only that class's coefficients.
    """
    table = expansion.coefficients
    n, k = table.shape
    width = int(np.clip(2 ** np.floor(np.log2(max(1, n / k / 4))), 16, tile_shape()[1] // 4))
    if skip_zeros:
        labels = jnp.where(jnp.any(table != 0, axis=1), labels, k)
    classes, members, filled, n_tiles = _tiles_by_class(labels, k, width)
    a, b = pairs(k)

    def tables_of(tiles: Any) -> jax.Array:
        return rows_at(table, members[tiles]) * filled[tiles][..., None]

    # A gradient would pay for the whole table in each tile that gathered its own.
    table_of = tables_of if skip_zeros else tables_of(slice(None)).__getitem__

    def band(some: Gram, sound: jax.Array) -> PyTree:
        @jax.checkpoint
        def add_tile(i: jax.Array, totals: jax.Array) -> jax.Array:
            term = some.take(cols=members[i]).block_times(table_of(i))
            term += totals[classes[i]]
            return jax.lax.dynamic_update_index_in_dim(totals, term, classes[i], 0)

        zero = jnp.zeros((k, len(sound), k), table.dtype)
        totals = jax.lax.fori_loop(0, n_tiles if skip_zeros else len(classes), add_tile, zero)
        return finish(nan_unless(sound[:, None], (totals[a, :, b] + totals[b, :, a]).T))

    height = max(16, 2 * tile_area() // max(width, k * k))
    sound = jnp.broadcast_to(finite, count(x))
    gram = as_audited(expansion.kernel, x, expansion.points)
    return gram.unguarded(lambda gram: gram.map_rows(band, sound, height=height))


def class_ranges(labels: jax.Array, n_classes: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The rows sorted by class, and where each class starts and ends among them."""
    (bounds,) = sums((labels[:, None] < jnp.arange(n_classes + 1)[None]).astype(np.int32))
    return jnp.argsort(labels), bounds[:-1], bounds[1:]


def _tiles_by_class(labels: jax.Array, n_classes: int, width: int) -> tuple[jax.Array, ...]:
    """Each tile's class, its rows, which of those are no padding, and the number of tiles used."""
    order, starts, ends = class_ranges(labels, n_classes)
    needed = n_blocks(ends - starts, width)
    tiles = jnp.arange(len(labels) // width + n_classes)
    tile_ends = jnp.cumsum(needed)
    classes = jnp.minimum(jnp.sum(tiles[:, None] >= tile_ends[None], axis=1), n_classes - 1)
    offsets = starts[classes] + width * (tiles - (tile_ends - needed)[classes])
    places = offsets[:, None] + jnp.arange(width)[None]
    return classes, rows_at(order, places), places < ends[classes][:, None], needed.sum()
