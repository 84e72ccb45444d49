"""Lloyd's iteration. Nothing here is differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import sum_over_features
from kernax._backend.kmeans.nearest import assigner, distances_to, own_distances
from kernax._backend.kmeans.sums import accumulator
from kernax._backend.loops import repeat_speculatively
from kernax._backend.sizes import sizes, tile_shape
from kernax._backend.sparse import directions
from kernax._core.inputs.arrays import PyTree
from kernax._core.limits import Limits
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


class Solution(NamedTuple):
    centers: jax.Array
    labels: Any  # (n,), or None if they are still to be found
    steps: jax.Array
    residual: jax.Array  # the last step's Σ ‖shift‖² over the unit, or 0 if no label changed
    converged: jax.Array


class _Assignment(NamedTuple):
    labels: jax.Array  # (n,)
    unchanged: jax.Array  # whether they are those of the step before
    exact: jax.Array  # whether they are known to be the nearest centres
    memory: PyTree  # the back end's bounds and running sums


class _State(NamedTuple):
    centers: jax.Array  # (k, d)
    assignment: _Assignment  # of the points to those centres
    means: jax.Array  # (k, d), of the clusters: where the centres go next
    relocated: jax.Array  # whether a far point stands in for the mean of an empty cluster
    previous: jax.Array | None  # the means of the step before, if there is momentum
    steps: jax.Array  # -1 until the first assignment
    unit: jax.Array  # the variance that the residual is relative to
    residual: jax.Array
    converged: jax.Array

    @classmethod
    def start(cls, centers: jax.Array, first: _Assignment, unit: jax.Array, coast: bool) -> Self:
        no, residual = jnp.array(False), jnp.array(jnp.inf, centers.dtype)
        previous = centers if coast else None
        return cls(centers, first, centers, no, previous, jnp.int32(-1), unit, residual, no)

    @property
    def shift(self) -> jax.Array:
        """Σ ‖shift‖² of the move to the means."""
        return jnp.where(self.steps >= 0, jnp.sum((self.means - self.centers) ** 2), jnp.inf)


def run_lloyd(
    x: jax.Array,
    weights: jax.Array,
    spread: Spread,
    centers: jax.Array,
    limits: Limits,
    *,
    accelerated: bool = False,
    relabel: bool = True,
    spherical: bool = False,
    axes: Axes = (),
) -> Solution:
    """Iterate until no label changes, or Σ ‖shift‖² is `tol` times the features' mean variance.

    If `accelerated`, centres have momentum and labels may be stale, except in steps that may end
    the run. Without `relabel`, the last step only moves the centres. With `axes`, the points are
    one device's share. If `spherical`, they have length 1, and so have the centres. A CPU's
    assigner cannot be batched, so call it within `solve_apart`.
    """
    assign, unassigned = _assignment(x, weights, spread, centers, accelerated, axes)
    max_steps = jnp.where(limits.valid, limits.max_steps, -1)
    last_step = max_steps if relabel else max_steps - 1

    def step(old: _State, careful: bool) -> tuple[_State, jax.Array]:
        is_small = ~(old.shift / old.unit > limits.tol)  # NaN ends the run too.
        may_end = is_small | old.assignment.unchanged | (old.steps + 1 >= max_steps)
        centers, previous = _next_centers(old, may_end)
        centers = placed(centers, old.centers, spherical)

        # Assign: each point joins its nearest centre.
        assignment, counts, offsets, is_unsure = assign(centers, old.assignment, careful, may_end)

        # Update: each centre's next place is the mean of its points.
        means = placed(centers + mean_shifts(counts, offsets), centers, spherical)
        empty, relocated = counts <= 0, old.relocated
        if careful:
            means, relocated = relocate_empty(x, weights, means, assignment.labels, empty, axes)
        counters = old.steps + 1, old.unit, old.shift / old.unit, old.converged
        new = _State(centers, assignment, means, relocated, previous, *counters)

        # Test. A quick step skips this and the relocation, and is redone if either may matter.
        needs_care = is_small | assignment.unchanged | empty.any() | is_unsure
        return _test(old, new, is_small, limits.tol) if careful else new, needs_care

    def done(state: _State) -> jax.Array:
        return state.converged | (state.steps >= last_step)

    start = _State.start(centers, unassigned, spread.unit, accelerated)
    chunk = sizes().kmeans.steps.for_work(x.size * len(centers))
    end = repeat_speculatively(done, step, start, chunk, "lloyd_step")
    found = Solution(end.centers, end.assignment.labels, end.steps, end.residual, end.converged)
    if relabel:
        return found
    moved = found._replace(centers=end.means, steps=max_steps, residual=end.shift / end.unit)
    return jax.tree.map(partial(jnp.where, end.converged | (max_steps < 1)), found, moved)


def _assignment(
    x: jax.Array, weights: jax.Array, spread: Spread, centers: jax.Array, lazy: bool, axes: Axes
) -> tuple[Callable[..., tuple[_Assignment, jax.Array, jax.Array, jax.Array]], _Assignment]:
    """The assignment step, and its start, at which every label is k.

    The step also gives the `cluster_sums` over all devices, and whether a label is in doubt.
    """
    nearest, bounds = assigner(x, spread.mean, spread.distances, centers, lazy=lazy)
    add_up, running = accumulator(x, weights, spread.variance, centers)

    def anywhere(flag: jax.Array) -> jax.Array:
        return jax.lax.psum(jnp.int32(flag), axes) > 0 if axes else flag

    def assign(centers: jax.Array, old: _Assignment, careful: bool, may_end: jax.Array) -> Any:
        bounds, running = old.memory
        labels, doubt, exact, bounds = nearest(centers, old.labels, bounds, careful, may_end)
        unchanged = ~anywhere(jnp.any((labels != old.labels) & (weights > 0)))
        sums, running = add_up(centers, labels, running, unchanged & ~old.unchanged)
        new = _Assignment(labels, unchanged, exact, (bounds, running))
        return new, *jax.lax.psum(sums, axes), anywhere(doubt)

    labels = jnp.full(len(x), len(centers), np.int32)
    return assign, _Assignment(labels, jnp.array(False), jnp.array(True), (bounds, running))


def _test(old: _State, new: _State, is_small: jax.Array, tol: jax.Array) -> _State:
    """`new` with its residual, and whether it has converged."""
    before, after = old.assignment, new.assignment
    # The labels must hold twice, since only then do the centres come from fresh sums.
    shift = jnp.where(before.unchanged & after.unchanged & ~old.relocated, 0, old.shift)
    recheck = is_small & (shift > 0)
    finer = jax.lax.cond(batch_any(recheck), finer_unit, lambda u, _: u, old.unit, new.centers)
    unit = jnp.where(recheck, finer, old.unit)
    residual = jnp.where(recheck, stricter_shift(shift, new.centers, new.means), shift) / unit
    converged = ~(residual > tol) & ~old.relocated & (before.exact | after.unchanged)
    return new._replace(unit=unit, residual=residual, converged=converged)


def _next_centers(state: _State, may_end: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    """The next step's `centers` and `previous`."""
    if state.previous is None:
        return state.means, None
    coasts = ~may_end & ~state.relocated & (state.steps > 0)
    overshoot = momentum(state.previous, state.centers, state.means)
    return state.means + jnp.where(coasts, overshoot, 0), state.means


def momentum(previous: jax.Array, centers: jax.Array, means: jax.Array) -> jax.Array:
    """How far to carry the `centers` past their `means`, which were at `previous` a step ago.

    Each goes on as its mean has just moved, unless it had gone too far. It ends nearer to its mean
    than it began, so the inertia still falls with every step.
    """
    drift, shifts = means - previous, means - centers
    along, speed, gap = jnp.sum(jnp.stack([drift * shifts, drift**2, shifts**2]), axis=2)
    factors = jnp.where(along > 0, _MOMENTUM * jnp.sqrt(jnp.minimum(gap / speed, 1)), 0)
    return factors[:, None] * drift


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


def stricter_shift(shift: jax.Array, centers: jax.Array, means: jax.Array) -> jax.Array:
    """A step's Σ ‖shift‖², or if it is more, a tenth of the next one's, from `centers` to `means`.

    A small step can be followed by a large one, if it makes a heavy point change cluster.
    """
    return jnp.maximum(shift, jnp.sum((means - centers) ** 2) / 10)


def placed(means: jax.Array, centers: jax.Array, spherical: bool) -> jax.Array:
    """Where the `centers` go. On a sphere that is their means' direction, if they have one."""
    if not spherical:
        return means
    return jnp.where(jnp.any(means != 0, axis=1, keepdims=True), directions(means), centers)


def mean_shifts(counts: jax.Array, offsets: jax.Array) -> jax.Array:
    """From each centre to the mean of its points, given their `cluster_sums`."""
    return offsets / jnp.where(counts > 0, counts, 1)[:, None]


def relocate_empty(
    x: jax.Array,
    weights: jax.Array,
    centers: jax.Array,
    labels: jax.Array,
    empty: jax.Array,
    axes: Axes = (),
) -> tuple[jax.Array, jax.Array]:
    """Move each `empty` cluster's centre to the point furthest from its own, and say if any moved.

    None moves once every point lies on a centre.
    """

    def move_one(state: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        centers, distances, empty, relocated = state
        furthest = jax.lax.argmax(distances, 0, np.int32)
        point, gap = at(x, furthest), at(distances, furthest)
        if axes:
            point, gap = from_device(axes, jax.lax.all_gather(gap, axes).argmax(), (point, gap))
        waiting = empty & (gap > 0)
        moves = waiting & (jnp.arange(len(empty)) == jnp.argmax(empty))
        centers = jnp.where(moves[:, None], point[None], centers)
        distances = jnp.minimum(distances, distances_to(x, point))
        return centers, distances, waiting & ~moves, relocated | moves.any()

    def move_all() -> tuple[jax.Array, ...]:
        distances = jnp.where(weights > 0, own_distances(x, centers, labels), 0)
        start = centers, distances, empty, jnp.array(False)
        moved, _, _, relocated = jax.lax.while_loop(lambda s: batch_any(s[2]), move_one, start)
        return moved, relocated

    return jax.lax.cond(batch_any(empty), move_all, lambda: (centers, jnp.array(False)))
