"""Lloyd's iteration. Nothing here is differentiated."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import sum_over_features
from kernax._backend.kmeans.nearest import assigner, distances_to, own_distances
from kernax._backend.kmeans.sums import accumulator
from kernax._backend.loops import repeat_speculatively
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.inputs.arrays import PyTree
from kernax._core.numerics.select import at
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.mesh import Axes, from_device

# Below 1, so that a step with momentum always gains.
_MOMENTUM = 0.95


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


def finer_unit(unit: jax.Array, centers: jax.Array) -> jax.Array:
    """`unit`, or if it is less, k times the least squared distance between two centres.

    One far point can make the variance so large that centres which still wander look settled.
    """

    def nearest(some: jax.Array) -> jax.Array:
        squared = sum_over_features(jnp.square, some, centers)
        return jnp.where(squared > 0, squared, jnp.inf).min(axis=1)

    return jnp.minimum(unit, len(centers) * map_blocks(nearest, centers, tile_shape()[0]).min())


class Solution(NamedTuple):
    centers: jax.Array
    labels: Any
    steps: jax.Array
    residual: jax.Array  # the last step's Σ ‖shift‖² in units, or 0 if no label changed
    converged: jax.Array


def unsolved(centers: jax.Array, n: int, steps: int = 0) -> Solution:
    """A start at which no point has a cluster: every label is k."""
    labels, residual = jnp.full(n, len(centers), np.int32), jnp.array(jnp.inf, centers.dtype)
    return Solution(centers, labels, jnp.int32(steps), residual, jnp.array(False))


class _State(NamedTuple):
    solution: Solution
    shifts: jax.Array  # from its centres to the means of their clusters
    lead: jax.Array | None  # by which momentum carried them past the means before
    empty: jax.Array  # which of those hold no point
    unit: jax.Array  # of the residual
    settled: jax.Array  # whether the last step changed no label
    exact: Any  # whether its labels are known to be the nearest centres
    bounds: PyTree  # the assigner's memory
    sums: PyTree  # the accumulator's memory


def run_lloyd(
    x: jax.Array,
    weights: jax.Array,
    spread: Spread,
    centers: jax.Array,
    tol: Any,
    max_steps: Any,
    *,
    hasty: bool = False,
    relabel: bool = True,
    axes: Axes = (),
) -> Solution:
    """Iterate until no label changes, or the centres' squared shifts sum to `tol` units.

    If `hasty`, centres have `momentum` and a point may be late to change cluster, except in the
    steps that end the run. Without `relabel`, step `max_steps` only moves the centres. With
    `max_steps` below 0 it returns at once. With `axes`, the points are one device's share, and only
    totals travel. Call it within `solve_apart`.
    """
    counted = weights > 0
    assign, bounds = assigner(x, spread.mean, spread.distances, centers, hasty=hasty)
    add_up, sums = accumulator(x, weights, spread.variance, centers)

    def anywhere(flag: Any) -> jax.Array:
        return jax.lax.psum(jnp.int32(flag), axes) > 0 if axes else flag

    def step(state: _State, careful: bool) -> tuple[_State, jax.Array]:
        old, unit = state.solution, state.unit

        # Update: each centre moves to the mean of its points. The first pass only assigns.
        centers, refilled = old.centers + state.shifts, jnp.array(False)
        if careful:
            centers, refilled = refill(x, counted, centers, old.labels, state.empty, axes)
        shift = jnp.where(old.steps >= 0, jnp.sum((centers - old.centers) ** 2), jnp.inf)
        is_small = ~(shift / unit > tol)  # NaN ends it too.
        may_end = is_small | state.settled | (old.steps + 1 >= max_steps)
        if (lead := state.lead) is not None:
            lead = jnp.where(may_end | (old.steps < 1), 0, momentum(lead, state.shifts))
            centers += lead

        # Assign: each point joins its nearest centre.
        labels, doubt, exact, bounds = assign(centers, old.labels, state.bounds, careful, may_end)
        settled = ~anywhere(jnp.any((labels != old.labels) & counted))
        totals, sums = add_up(centers, labels, state.sums, settled & ~state.settled)
        counts, pulls = jax.lax.psum(totals, axes)
        shifts, empty = mean_shifts(counts, pulls), counts <= 0

        new = old._replace(centers=centers, labels=labels, steps=old.steps + 1)
        after = state._replace(shifts=shifts, lead=lead, bounds=bounds, sums=sums)
        rare = empty.any() | anywhere(doubt) | is_small | settled
        if not careful:  # It stands only if it met nothing rare, so there is nothing to test.
            return after._replace(solution=new._replace(residual=shift / unit)), rare

        # Test. The labels must hold twice, since only then do the centres come from fresh sums.
        shift = jnp.where(state.settled & settled & ~refilled, 0, shift)
        moved = is_small & (shift > 0)
        finer = jax.lax.cond(batch_any(moved), finer_unit, lambda u, _: u, unit, centers)
        unit = jnp.where(moved, finer, unit)
        residual = jnp.where(moved, stricter_shift(shift, centers, shifts), shift) / unit
        converged = ~(residual > tol) & ~refilled & (state.exact | settled)
        new = new._replace(residual=residual, converged=converged)
        after = after._replace(solution=new, empty=empty, unit=unit, settled=settled, exact=exact)
        return after, rare

    def done(state: _State) -> jax.Array:
        return state.solution.converged | (state.solution.steps >= max_steps - (not relabel))

    no, still = jnp.array(False), jnp.zeros_like(centers)
    start = _State(
        unsolved(centers, len(x), steps=-1),
        shifts=still,
        lead=still if hasty else None,
        empty=jnp.zeros(len(centers), bool),
        unit=spread.unit,
        settled=no,
        exact=~no,
        bounds=bounds,
        sums=sums,
    )
    chunk = sizes().kmeans.steps.for_work(x.size * len(centers))
    end = repeat_speculatively(done, step, start, chunk, "lloyd_step")
    if relabel:
        return end.solution
    found, residual = end.solution, jnp.sum(end.shifts**2) / end.unit
    after = found._replace(centers=found.centers + end.shifts, steps=max_steps, residual=residual)
    return jax.tree.map(partial(jnp.where, found.converged | (max_steps < 1)), found, after)


def momentum(lead: jax.Array, shifts: jax.Array) -> jax.Array:
    """How far to carry the centres past their means, given the last such `lead` and the `shifts`.

    Each goes on as its mean has just moved, unless it had gone too far. It ends nearer to its mean
    than it began, so the inertia still falls with every step.
    """
    drift = lead + shifts
    ahead, speed, gap = jnp.sum(jnp.stack([drift * shifts, drift**2, shifts**2]), axis=2)
    return (
        jnp.where(ahead > 0, _MOMENTUM * jnp.sqrt(jnp.minimum(gap / speed, 1)), 0)[:, None] * drift
    )


def stricter_shift(shift: jax.Array, centers: jax.Array, coming: jax.Array) -> jax.Array:
    """A step's Σ ‖shift‖², or a tenth of the next's, since it may have sent a heavy point across.

    Only what rounding leaves of the `coming` shifts counts.
    """
    return jnp.maximum(shift, jnp.sum((centers + coming - centers) ** 2) / 10)


def mean_shifts(counts: jax.Array, pulls: jax.Array) -> jax.Array:
    """From each centre to the mean of its points, given their `cluster_sums`."""
    return pulls / jnp.where(counts > 0, counts, 1)[:, None]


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
        furthest = jax.lax.argmax(distances, 0, np.int32)
        point, gap = at(x, furthest), at(distances, furthest)
        if axes:
            point, gap = from_device(axes, jax.lax.all_gather(gap, axes).argmax(), (point, gap))
        waiting = empty & (gap > 0)
        moves = waiting & (jnp.arange(len(empty)) == jnp.argmax(empty))
        centers = jnp.where(moves[:, None], point[None], centers)
        distances = jnp.minimum(distances, distances_to(x, point))
        return centers, distances, waiting & ~moves, refilled | moves.any()

    def move_all() -> tuple[jax.Array, jax.Array]:
        distances = jnp.where(counted, own_distances(x, centers, labels), 0)
        start = centers, distances, empty, jnp.array(False)
        return jax.lax.while_loop(lambda state: batch_any(state[2]), move_one, start)[::3]

    return jax.lax.cond(batch_any(empty), move_all, lambda: (centers, jnp.array(False)))
