"""Lloyd's iteration, which skips the points that cannot have changed cluster.

Each point keeps one bound, after Hamerly (2010): a margin by which its centre beats all others.
Centres that move use the margin up, and only a point without any is compared with them again.
Nothing here is differentiated.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.batching import batch_any
from kernax._core.blocks import even_size
from kernax._core.points import rows_at
from kernax.cluster._marked import fold_marked, put
from kernax.cluster._nearest import (
    distances_to,
    nearest_labels,
    own_distances,
    pass_size,
    scan_size,
    scanner,
)

# Up to this many rows, finding the points to skip costs more than comparing them.
_FEW_ROWS = 2048
# A cluster's running sums are taken afresh once it holds less than this share of its peak weight.
_DRAINED = 2.0**-8
# So are all sums after the centres' squared shifts were this many times the data's variance.
_LEAP = 100


class Sums(NamedTuple):
    """Sums about the centres, not about 0, which survive a large offset."""

    counts: jax.Array  # (k,), Σ w
    pulls: jax.Array  # (k, d), Σ w (x - centre)

    @property
    def shifts(self) -> jax.Array:
        """From each centre to the mean of its points."""
        return self.pulls / jnp.where(self.counts > 0, self.counts, 1)[:, None]


class Solution(NamedTuple):
    centers: jax.Array
    labels: jax.Array
    steps: jax.Array
    residual: jax.Array  # the last step's Σ ‖shift‖² over `unit`, or 0 if no label changed
    converged: jax.Array


class _State(NamedTuple):
    solution: Solution
    margins: jax.Array  # (n,)
    summed: jax.Array  # (n,), the labels that `sums` describes; k for none
    sums: Sums
    peaks: jax.Array  # (k,), the largest counts since the sums were last taken afresh


def block_sums(x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array) -> Sums:
    """The `Sums` of one block of points. Labels of k are left out."""

    def total(values: jax.Array) -> jax.Array:
        zeros = jnp.zeros((len(centers), *values.shape[1:]), x.dtype)
        return zeros.at[labels].add(values, mode="drop", wrap_negative_indices=False)

    sums = Sums(total(weights), total(weights[:, None] * (x - rows_at(centers, labels))))
    # The compiler would scatter straight into a running total, whose rounding then piles up.
    return jax.lax.optimization_barrier(sums)


def run_lloyd(
    x: jax.Array, weights: jax.Array, centers: jax.Array, unit: Any, tol: Any, max_steps: Any
) -> Solution:
    """Iterate until no label changes, or the centres' squared shifts sum to `tol` times `unit`.

    With `max_steps` below 0 it returns at once.
    """
    (n, d), k = x.shape, len(centers)
    skipping, counted = n > _FEW_ROWS, weights > 0

    def unfinished(state: _State) -> jax.Array:
        return ~state.solution.converged & (state.solution.steps < max_steps)

    def iterate(state: _State) -> _State:
        centers, labels, steps, residual, _ = state.solution
        # The first pass has no labels to sum, and only assigns. Under `vmap` a member that has
        # finished still runs, and must not make work for the others.
        started, running = steps >= 0, unfinished(state)
        settled = started & ~jnp.any((labels != state.summed) & counted)
        if skipping:
            afresh = settled | (residual > _LEAP * d)
            sums, peaks = _update_sums(x, weights, state, afresh, started & running)
        else:
            sums, peaks = block_sums(x, weights, centers, labels), state.peaks
        empty = (sums.counts <= 0) & started & running
        moved, refilled = refill(x, counted, centers + sums.shifts, labels, empty)
        shifts = moved - centers
        squared = jnp.sum(shifts**2, axis=1)
        if skipping:
            margins = state.margins - rows_at(_margin_losses(jnp.sqrt(squared)), labels)
            new_labels, margins = _rescan(x, moved, labels, margins, (margins <= 0) & running)
        else:
            new_labels, margins = nearest_labels(x, moved), state.margins
        settled &= ~refilled & ~jnp.any((new_labels != labels) & counted)
        residual = jnp.where(started, jnp.where(settled, 0, squared.sum() / unit), jnp.inf)
        converged = ~(residual > tol) & ~refilled  # NaN ends it too.
        sums = sums._replace(pulls=sums.pulls - sums.counts[:, None] * shifts)
        solution = Solution(moved, new_labels, steps + 1, residual, converged)
        return _State(solution, margins, labels, sums, peaks)

    none, zeros = jnp.full(n, k, np.int32), jnp.zeros(k, x.dtype)
    solution = Solution(centers, none, jnp.int32(-1), jnp.array(jnp.inf, x.dtype), jnp.array(False))
    margins = jnp.zeros(n if skipping else 0, x.dtype)
    start = _State(solution, margins, none, Sums(zeros, jnp.zeros((k, d), x.dtype)), zeros)
    return jax.lax.while_loop(unfinished, iterate, start).solution


def _update_sums(
    x: jax.Array, weights: jax.Array, state: _State, afresh: jax.Array, wanted: jax.Array
) -> tuple[Sums, jax.Array]:
    """Bring the sums up to date with the labels, by visiting the points that changed cluster.

    All points are visited if `afresh`, or if what has left a cluster dwarfs what remains.
    """
    centers, labels = state.solution.centers, state.solution.labels
    size = even_size(len(x), min(pass_size(x), max(256, len(x) // 64), 4096))

    def attempt(carry: tuple[Sums, Any, Any, Any]) -> tuple[Sums, Any, Any, Any]:
        sums, peaks, afresh, pending = carry
        sums, peaks = jax.tree.map(lambda a: jnp.where(afresh & pending, 0, a), (sums, peaks))

        def add(sums: Sums, rows: jax.Array, labels: jax.Array, sign: int) -> Sums:
            block = rows_at(x, rows), jnp.where(rows < len(x), sign * rows_at(weights, rows), 0)
            return jax.tree.map(jnp.add, sums, block_sums(*block, centers, rows_at(labels, rows)))

        def transfer(sums: Sums, rows: jax.Array) -> Sums:
            sums = add(sums, rows, labels, 1)
            return jax.lax.cond(
                batch_any(~afresh),
                lambda: add(sums, jnp.where(afresh, len(x), rows), state.summed, -1),
                lambda: sums,
            )

        sums = fold_marked(transfer, sums, ((labels != state.summed) | afresh) & pending, size)
        drained = pending & jnp.any(sums.counts < _DRAINED * peaks)
        return sums, jnp.maximum(peaks, sums.counts), drained, drained

    start = state.sums, state.peaks, afresh, wanted
    return jax.lax.while_loop(lambda carry: batch_any(carry[3]), attempt, start)[:2]


def _margin_losses(lengths: jax.Array) -> jax.Array:
    """For each cluster, its centre's shift plus the longest shift of any other."""
    is_longest = jnp.arange(len(lengths)) == jnp.argmax(lengths)
    others = jnp.where(is_longest, jnp.where(is_longest, 0, lengths).max(), lengths.max())
    return lengths + others


def _rescan(
    x: jax.Array, centers: jax.Array, labels: jax.Array, margins: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    scan = scanner(centers)
    # Blocks are a small share of the rows, since the last one is mostly padding.
    size = even_size(len(x), min(scan_size(*centers.shape[::-1]), max(512, len(x) // 12)))

    def visit(state: tuple[Any, Any], rows: jax.Array) -> tuple[Any, Any]:
        found = scan(rows_at(x, rows))
        return put(state[0], rows, found[0]), put(state[1], rows, found[1])

    return fold_marked(visit, (labels, margins), mask, size)


def refill(
    x: jax.Array, counted: jax.Array, centers: jax.Array, labels: jax.Array, empty: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Move each empty cluster's centre to the point furthest from its own, if any is not on it."""

    def move_one(state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        centers, distances, empty, refilled = state
        cluster, furthest = jnp.argmax(empty), jnp.argmax(distances)
        moves = empty[cluster] & (distances[furthest] > 0)
        centers = centers.at[cluster].set(jnp.where(moves, x[furthest], centers[cluster]))
        distances = jnp.minimum(distances, distances_to(x, x[furthest]))
        return centers, distances, empty.at[cluster].set(False) & moves, refilled | moves

    def move_all() -> tuple[jax.Array, jax.Array]:
        distances = jnp.where(counted, own_distances(x, centers, labels), 0)
        start = centers, distances, empty, jnp.array(False)
        return jax.lax.while_loop(lambda state: batch_any(state[2]), move_one, start)[::3]

    return jax.lax.cond(batch_any(empty), move_all, lambda: (centers, jnp.array(False)))
