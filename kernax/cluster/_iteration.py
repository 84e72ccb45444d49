"""Lloyd's iteration, which skips the points that cannot have changed cluster.

Each point keeps one bound, after Hamerly (2010): a margin by which its centre beats all others.
Centres that move use the margin up, and only a point without any is compared with them again.
A point of many features keeps a margin over each centre, after Elkan (2003). Nothing here is
differentiated.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.marked import Marked, find_marked, fold_marked, put
from kernax._backend.cpu.nearest import (
    distances_to,
    own_distances,
    scan_size,
    scanner,
)
from kernax._backend.cpu.sums import Sums, marked_sums, no_sums
from kernax._core.batching import batch_any
from kernax._core.blocks import even_size
from kernax._core.mesh import Axes, from_device
from kernax._core.points import rows_at

# Up to this many rows, finding the points to skip costs more than comparing them.
_FEW_ROWS = 2048
# A cluster's running sums are taken afresh once it holds less than this share of its peak weight.
_DRAINED = 2.0**-8
# So are all sums after the centres' squared shifts were this many times the data's variance.
_LEAP = 100


class Spread(NamedTuple):
    mean: jax.Array  # (d,)
    distances: Any  # (n,), squared, to the mean
    variance: jax.Array  # summed over the features

    @property
    def unit(self) -> jax.Array:
        """The features' mean variance, which `tol` is relative to. It is never 0."""
        return jnp.maximum(self.variance / len(self.mean), jnp.finfo(self.mean.dtype).tiny)


def spread_of(x: jax.Array, weights: jax.Array, axes: Axes = ()) -> Spread:
    shares = weights / jax.lax.psum(weights.sum(), axes)
    mean = jax.lax.psum(shares @ x, axes)
    distances = distances_to(x, mean)
    # This is right to second order in the rounding of the mean.
    variance = jnp.sum(shares * jnp.where(weights > 0, distances, 0))
    return Spread(mean, distances, jax.lax.psum(variance, axes))


class Solution(NamedTuple):
    centers: jax.Array
    labels: Any
    steps: jax.Array
    residual: jax.Array  # the last step's Σ ‖shift‖² in units, or 0 if no label changed
    converged: jax.Array


class _State(NamedTuple):
    solution: Solution
    margins: jax.Array  # (n,) or (n, k)
    summed: jax.Array  # (n,), the labels that `sums` describes
    switched: Marked  # the points whose label is another now
    sums: Sums
    peaks: jax.Array  # (k,), the largest counts since the sums were last taken afresh


def run_lloyd(
    x: jax.Array,
    weights: jax.Array,
    spread: Spread,
    centers: jax.Array,
    tol: Any,
    max_steps: Any,
    *,
    axes: Axes = (),
) -> Solution:
    """Iterate until no label changes, or the centres' squared shifts sum to `tol` units.

    With `max_steps` below 0 it returns at once. With `axes`, the points are one device's share:
    it keeps their margins and sums to itself, and only the totals travel.
    """
    (n, d), k = x.shape, len(centers)
    skipping, counted = n > min(_FEW_ROWS, scan_size(d, k)), weights > 0

    # A margin for each centre wears down more slowly, and is cheap beside a long row.
    each = skipping and d >= max(32, 2 * k)

    def unfinished(state: _State) -> jax.Array:
        return ~state.solution.converged & (state.solution.steps < max_steps)

    def iterate(state: _State) -> _State:
        centers, labels, steps, residual, _ = state.solution
        # The first pass has no labels to sum, and only assigns. Under `vmap` a member that has
        # finished still runs, and must not make work for the others.
        started, running = steps >= 0, unfinished(state)
        settled = started & (jax.lax.psum(state.switched.size, axes) == 0)
        afresh = settled | (residual > _LEAP * d)
        sums, peaks = _update_sums(x, weights, state, afresh, started & running)
        totals = jax.lax.psum(sums, axes)
        empty = (totals.counts <= 0) & started & running
        moved, refilled = refill(x, counted, centers + totals.shifts, labels, empty, axes)
        squared = jnp.sum((moved - centers) ** 2, axis=1)
        sums = sums._replace(pulls=sums.pulls - sums.counts[:, None] * (moved - centers))

        scan = scanner(moved, spread.mean, each=each)
        if skipping:
            margins = _worn(state.margins, jnp.sqrt(squared), labels)
            new_labels, margins = _rescan(scan, (x, spread.distances), k, labels, margins, running)
        else:
            new_labels, margins = scan(x, spread.distances)[0], state.margins
        switched = find_marked((new_labels != labels) & counted)

        settled &= ~refilled & (jax.lax.psum(switched.size, axes) == 0)
        residual = jnp.where(started, jnp.where(settled, 0, squared.sum() / spread.unit), jnp.inf)
        converged = ~(residual > tol) & ~refilled  # NaN ends it too.
        solution = Solution(moved, new_labels, steps + 1, residual, converged)
        return _State(solution, margins, labels, switched, sums, peaks)

    none, sums = jnp.full(n, k, np.int32), no_sums(centers)
    solution = Solution(centers, none, jnp.int32(-1), jnp.array(jnp.inf, x.dtype), jnp.array(False))
    margins = jnp.zeros((n, k) if each else n if skipping else 0, x.dtype)
    start = _State(solution, margins, none, Marked(none, jnp.int32(0)), sums, sums.counts)
    return jax.lax.while_loop(unfinished, iterate, start).solution


def _update_sums(
    x: jax.Array, weights: jax.Array, state: _State, afresh: jax.Array, wanted: jax.Array
) -> tuple[Sums, jax.Array]:
    """Bring the sums up to date with the labels, by visiting the points that changed cluster.

    All points are visited if `afresh`, or if what has left a cluster dwarfs what remains.
    """
    centers, labels = state.solution.centers, state.solution.labels
    everyone = Marked(jnp.arange(len(x), dtype=np.int32), jnp.int32(len(x)))

    def attempt(carry: tuple[Sums, Any, Any, Any]) -> tuple[Sums, Any, Any, Any]:
        sums, peaks, afresh, pending = carry
        sums, peaks = jax.tree.map(lambda a: jnp.where(afresh & pending, 0, a), (sums, peaks))
        rows, count = jax.tree.map(partial(jnp.where, afresh), everyone, state.switched)
        joined = marked_sums(x, weights, centers, labels, Marked(rows, count * pending))
        count *= pending & ~afresh
        left = marked_sums(x, weights, centers, state.summed, Marked(rows, count))
        sums = jax.tree.map(lambda old, plus, minus: old + (plus - minus), sums, joined, left)
        drained = pending & jnp.any(sums.counts < _DRAINED * peaks)
        return sums, jnp.maximum(peaks, sums.counts), drained, drained

    start = state.sums, state.peaks, afresh, wanted
    return jax.lax.while_loop(lambda carry: batch_any(carry[3]), attempt, start)[:2]


def _worn(margins: jax.Array, lengths: jax.Array, labels: jax.Array) -> jax.Array:
    """What is left of the margins after the centres moved by `lengths`."""
    if margins.ndim == 2:
        return margins - lengths[None] - rows_at(lengths, labels)[:, None]
    is_longest = jnp.arange(len(lengths)) == jnp.argmax(lengths)
    others = jnp.where(is_longest, jnp.where(is_longest, 0, lengths).max(), lengths.max())
    return margins - rows_at(lengths + others, labels)


def _rescan(
    scan: Any, points: tuple[Any, Any], k: int, labels: jax.Array, margins: jax.Array, wanted: Any
) -> tuple[jax.Array, jax.Array]:
    n, d = points[0].shape
    # Blocks are a small share of the rows, since the last one is mostly padding.
    size = even_size(n, min(scan_size(d, k), max(512, n // 12)))

    def visit(state: tuple[Any, Any], rows: jax.Array) -> tuple[Any, Any]:
        found = scan(*rows_at(points, rows))
        return put(state[0], rows, found[0]), put(state[1], rows, found[1])

    least = margins if margins.ndim == 1 else margins.min(axis=1)
    return fold_marked(visit, (labels, margins), find_marked(~(least > 0) & wanted), size)


def refill(
    x: jax.Array,
    counted: jax.Array,
    centers: jax.Array,
    labels: jax.Array,
    empty: jax.Array,
    axes: Axes = (),
) -> tuple[jax.Array, jax.Array]:
    """Move each empty cluster's centre to the point furthest from its own, if any is not on it."""

    def move_one(state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        centers, distances, empty, refilled = state
        cluster, furthest = jnp.argmax(empty), jnp.argmax(distances)
        point, gap = x[furthest], distances[furthest]
        if axes:
            point, gap = from_device(axes, jax.lax.all_gather(gap, axes).argmax(), (point, gap))
        moves = empty[cluster] & (gap > 0)
        centers = centers.at[cluster].set(jnp.where(moves, point, centers[cluster]))
        distances = jnp.minimum(distances, distances_to(x, point))
        return centers, distances, empty.at[cluster].set(False) & moves, refilled | moves

    def move_all() -> tuple[jax.Array, jax.Array]:
        distances = jnp.where(counted, own_distances(x, centers, labels), 0)
        start = centers, distances, empty, jnp.array(False)
        return jax.lax.while_loop(lambda state: batch_any(state[2]), move_one, start)[::3]

    return jax.lax.cond(batch_any(empty), move_all, lambda: (centers, jnp.array(False)))
