"""Lloyd's iteration. Nothing here is differentiated."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import sum_over_features
from kernax._backend.loops import repeat_speculatively
from kernax._backend.nearest import assigner, distances_to, own_distances
from kernax._backend.sizes import sizes, tile_shape
from kernax._backend.sums import accumulator, cluster_sums
from kernax._core.arrays import PyTree
from kernax._core.batching import batch_any
from kernax._core.blocks import map_blocks
from kernax._core.mesh import Axes, from_device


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


def coming_shift(
    x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array, axes: Axes = ()
) -> jax.Array:
    """A tenth of the next step's Σ ‖shift‖². A small step may have sent a heavy point across."""
    means = centers + mean_shifts(*jax.lax.psum(cluster_sums(x, weights, centers, labels), axes))
    return jnp.sum((means - centers) ** 2) / 10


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
    settled: jax.Array  # whether the last step changed no label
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
    axes: Axes = (),
) -> Solution:
    """Iterate until no label changes, or the centres' squared shifts sum to `tol` units.

    With `max_steps` below 0 it returns at once. With `axes`, the points are one device's share,
    and only totals travel. Call it within `solve_apart`.
    """
    counted = weights > 0
    assign, bounds = assigner(x, spread.mean, spread.distances, centers)
    add_up, sums = accumulator(x, weights, spread.variance, centers)

    def anywhere(flag: Any) -> jax.Array:
        return jax.lax.psum(jnp.int32(flag), axes) > 0 if axes else flag

    def step(unit: jax.Array, state: _State, careful: bool) -> tuple[_State, jax.Array]:
        old = state.solution
        started = old.steps >= 0  # The first pass has no labels to sum, and only assigns.

        # Update: each centre moves to the mean of its points.
        totals, sums = add_up(old.centers, old.labels, state.sums, state.settled)
        counts, pulls = jax.lax.psum(totals, axes)
        centers, empty = old.centers + mean_shifts(counts, pulls), (counts <= 0) & started
        refilled = jnp.array(False)
        if careful:
            centers, refilled = refill(x, counted, centers, old.labels, empty, axes)

        # Assign: each point joins its nearest centre.
        labels, doubt, bounds = assign(centers, old.labels, state.bounds, careful)

        # Test. The labels must hold twice, since only then do the centres come from fresh sums.
        settled = ~anywhere(jnp.any((labels != old.labels) & counted))
        shift = jnp.where(started, jnp.sum((centers - old.centers) ** 2) / unit, jnp.inf)
        residual = jnp.where(state.settled & settled & ~refilled, 0, shift)
        converged = ~(residual > tol) & ~refilled  # NaN ends it too.
        new = Solution(centers, labels, old.steps + 1, residual, converged)
        return _State(new, settled, bounds, sums), empty.any() | anywhere(doubt)

    def done(state: _State) -> jax.Array:
        return state.solution.converged | (state.solution.steps >= max_steps)

    start = _State(unsolved(centers, len(x), steps=-1), jnp.array(False), bounds, sums)
    chunk = sizes().kmeans.steps.for_work(x.size * len(centers))

    def run(carry: tuple[_State, Any, Any]) -> tuple[_State, Any, Any]:
        """Iterate until done in this unit, then judge the last step in a finer one."""
        state, unit, _ = carry
        state = repeat_speculatively(done, partial(step, unit), state, chunk, "lloyd_step")
        last = state.solution
        moved = last.converged & (last.residual > 0)

        def judge() -> tuple[jax.Array, jax.Array]:
            coming = coming_shift(x, weights, last.centers, last.labels, axes)
            return finer_unit(unit, last.centers), coming

        finer, coming = jax.lax.cond(batch_any(moved), judge, lambda: (unit, 0 * unit))
        stricter = jnp.maximum(last.residual * (unit / finer), coming / finer)
        residual = jnp.where(moved, stricter, last.residual)
        last = last._replace(residual=residual, converged=last.converged & ~(residual > tol))
        state = state._replace(solution=last)
        return state, finer, ~done(state)

    return jax.lax.while_loop(lambda c: c[2], run, (start, spread.unit, jnp.array(True)))[
        0
    ].solution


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
