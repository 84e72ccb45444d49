"""Conjugate gradients, restarted from the true residual. Nothing here is differentiated.

Their own residual comes from a recurrence, which goes on falling after rounding has stopped the
true one. A restart removes that drift, and shows when no more can be gained.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import Chunk
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.limits import Limits
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.progress import close_progress, show_progress
from kernax.linalg._conjugate_gradients import CGState, Operator, chunk_for, column_sizes, dot

ACCURACY = 1e-3
"""A fit is `ILL_CONDITIONED` if rounding is likely to move its answer by this share."""


class Refined(NamedTuple):
    x: jax.Array
    residual: jax.Array
    error: jax.Array  # the largest relative residual of any column
    stalled: jax.Array  # whether the last restart gained nothing
    steps: jax.Array

    def info(
        self, limits: Limits, likely: jax.Array, own_tol: ArrayLike, accuracy: float = ACCURACY
    ) -> Info:
        """The outcome, by the `likely` error of the answer.

        The user's `own_tol` is a demand on the residual, and that is enough where it is met.
        """
        met = self.error <= limits.tol
        stuck = (self.stalled | jnp.isnan(self.error)) & (self.steps < limits.max_steps) & ~met
        # Exact arithmetic needs at most n steps, so far beyond that more of them will not help.
        n = len(self.x)
        hopeless = ~met & (self.steps >= jnp.where(self.error > 1, max(n, 100), max(5 * n, 100)))
        hopeless |= ~met & (self.steps >= limits.max_steps) & jnp.logical_not(limits.keep_iterate)
        judged = stuck | (met & jnp.logical_not(own_tol))
        # A later overflow is the divergence of a singular system, and no fault of the input.
        sound = jnp.isfinite(self.error) | (self.steps > 1)
        return make_info(
            valid=limits.valid & sound,
            converged=met | stuck,
            ill_conditioned=(judged & ~(likely <= accuracy)) | (stuck & own_tol),
            refused=(judged | hopeless) & ~(likely <= max(TOLERABLE_ERROR, 2 * accuracy)),
            steps=self.steps,
            residual=self.error,
        )


def solve(
    operator: Operator,
    b: jax.Array,
    limits: Limits,
    *,
    precondition: Operator | None = None,
    start: jax.Array | None = None,
    enough: Any = None,
) -> Refined:
    """Solve Ax = b for a positive semidefinite A, each column of `(n,)` or `(n, k)` b by itself."""
    unit = column_sizes(b)
    b = b / unit
    x = jnp.zeros_like(b) if start is None else jnp.where(dot(b, b) > 0, start / unit, 0)
    end = refine(
        lambda x, whole: jnp.where(whole, b, 0) - operator(x),
        x,
        dot(b, b),
        limits,
        residual=b if start is None else None,
        precondition=precondition,
        enough=enough,
    )
    return end._replace(x=end.x * unit, residual=end.residual * unit)


def refine(
    residual_of: Callable[[jax.Array, jax.Array], jax.Array],
    start: jax.Array,
    squared_size: jax.Array,
    limits: Limits,
    *,
    residual: jax.Array | None = None,
    precondition: Operator | None = None,
    lift: Operator = lambda step: step,
    chunk: Chunk | None = None,
    period: int | None = None,
    enough: Any = None,
) -> Refined:
    """Repeat x += lift(A⁻¹r) for the true residual r, from a `start` where that may be known.

    `residual_of(x, whole)` is r if `whole`, and otherwise r without its right-hand side, so that
    at lift(v) it is -Av. Steps and restarts then share one product, which is compiled once.
    With a `period` it restarts at least that often, and undoes the steps since if they did harm.
    The steps aim at `limits.tol`, but a true residual within `enough` needs no restart.
    """
    tol, max_steps = limits.tol, jnp.where(limits.valid, limits.max_steps, 0)
    squared_size = jnp.where(squared_size > 0, squared_size, 1)
    enough = tol if enough is None else enough
    # The recurrence stays near the true residual only until its square has fallen by this.
    deepest = jnp.finfo(start.dtype).eps ** 1.4

    def relative(squared: jax.Array) -> jax.Array:
        return jnp.sqrt(jnp.max(squared / squared_size))

    def restart(residual: jax.Array, steps: ArrayLike) -> CGState:
        target = jnp.maximum(tol**2 * squared_size / 2, deepest * dot(residual, residual))
        return CGState.start(residual, target, steps)

    @jax.named_scope("cg_step")
    def step_or_restart(state: tuple[Refined, CGState]) -> tuple[Refined, CGState]:
        last, cg = state[0], state[1].next_direction(precondition)
        ended = cg.is_done(max_steps)
        if period:
            ended |= cg.step >= last.steps + period
        x = jnp.where(ended, last.x, 0) + lift(jnp.where(ended, cg.x, cg.p))
        residual = residual_of(x, ended)
        error = relative(dot(residual, residual))
        checked = Refined(x, residual, error, ~(error < last.error / 2), cg.step)
        if period:
            undone = last._replace(stalled=checked.stalled, steps=cg.step)
            worse = ~(error < last.error) & (last.steps >= 0) & (cg.step < max_steps)
            checked = jax.tree.map(partial(jnp.where, worse), undone, checked)
        last, cg = jax.tree.map(
            partial(jnp.where, ended),
            (checked, restart(residual, cg.step)),
            (last, cg.advance(-residual)[0]),
        )
        if limits.progress:
            squared = dot(cg.r, cg.r)
            show_progress(limits.progress, cg.step, residual=relative(squared))
        return last, cg

    def done(state: tuple[Refined, CGState]) -> jax.Array:
        last = state[0]
        ended = ~(last.error > enough) | last.stalled | (last.steps >= max_steps)
        return ended & (last.steps >= 0)

    # With a residual of 0 the first pass takes no step, and only finds the true one.
    residual = jnp.zeros_like(start) if residual is None else residual
    unknown = jnp.full((), jnp.inf, start.dtype)
    first = Refined(start, residual, unknown, jnp.array(False), jnp.int32(-1)), restart(residual, 0)
    end = repeat_until(done, step_or_restart, first, chunk or chunk_for(start))[0]
    if limits.progress:
        close_progress(limits.progress, end.steps)
    return end
