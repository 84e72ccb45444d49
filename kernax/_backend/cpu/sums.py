"""The sums over each cluster's points, from which its centre moves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import backend
from kernax._backend.cpu.marked import Marked, fold_marked
from kernax._backend.cpu.routine import as_one_routine
from kernax._core.blocks import n_blocks, split_blocks, sum_blocks
from kernax._core.points import rows_at
from kernax._core.select import at

# Sums run in blocks of this many rows, so that their rounding does not pile up.
_SUM_ROWS = 4096


class Sums(NamedTuple):
    """Sums about the centres, not about 0, which survive a large offset."""

    counts: jax.Array  # (k,), Σ w
    pulls: jax.Array  # (k, d), Σ w (x - centre)

    @property
    def shifts(self) -> jax.Array:
        """From each centre to the mean of its points."""
        return self.pulls / jnp.where(self.counts > 0, self.counts, 1)[:, None]


def no_sums(centers: jax.Array) -> Sums:
    return Sums(jnp.zeros(len(centers), centers.dtype), jnp.zeros(centers.shape, centers.dtype))


def block_sums(x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array) -> Sums:
    """The `Sums` of one block of points. Labels of k are left out."""

    def total(values: jax.Array) -> jax.Array:
        zeros = jnp.zeros((len(centers), *values.shape[1:]), x.dtype)
        return zeros.at[labels].add(values, mode="drop", wrap_negative_indices=False)

    sums = Sums(total(weights), total(weights[:, None] * (x - rows_at(centers, labels))))
    # The compiler would scatter straight into a running total, whose rounding then piles up.
    return jax.lax.optimization_barrier(sums)


def cluster_sums(x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array) -> Sums:
    blocks = split_blocks((x, labels), _SUM_ROWS), split_blocks(weights, _SUM_ROWS, zeros=True)
    return sum_blocks(lambda b: block_sums(b[0][0], b[1], centers, b[0][1]), blocks)


def cluster_counts(weights: jax.Array, labels: jax.Array, k: int) -> jax.Array:
    blocks = split_blocks((weights, labels), _SUM_ROWS // 8, zeros=True)
    return sum_blocks(
        lambda b: jax.lax.optimization_barrier(jax.ops.segment_sum(b[0], b[1], k)), blocks
    )


def marked_sums(
    x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array, marked: Marked
) -> Sums:
    """The `Sums` of the marked rows, at their cost alone. It has no derivative."""
    if not backend().plain:
        return as_one_routine(_row_by_row, x, weights, centers, labels, marked)

    def add_block(sums: Sums, rows: jax.Array) -> Sums:
        points, masses, owners = rows_at((x, weights, labels), rows)
        part = block_sums(points, masses * (rows < len(x)), centers, owners)
        return jax.tree.map(jnp.add, sums, part)

    return fold_marked(add_block, no_sums(centers), marked, min(len(x), _SUM_ROWS))


def _row_by_row(
    x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array, marked: Marked
) -> Sums:
    def add_row(place: jax.Array, sums: Sums) -> Sums:
        row = at(marked.rows, place)
        label, weight = at(labels, row), at(weights, row)

        def add(total: jax.Array, term: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(
                total, at(total, label) + term, label, 0, allow_negative_indices=False
            )

        return jax.tree.map(add, sums, Sums(weight, weight * (at(x, row) - at(centers, label))))

    def add_block(i: jax.Array, sums: Sums) -> Sums:
        end = jnp.minimum((i + 1) * _SUM_ROWS, marked.size)
        part = jax.lax.fori_loop(i * _SUM_ROWS, end, add_row, no_sums(centers))
        return jax.tree.map(jnp.add, sums, part)

    blocks = n_blocks(marked.size, _SUM_ROWS)
    return jax.lax.fori_loop(np.int32(0), blocks, add_block, no_sums(centers))
