"""Loops over time that step many independent runs side by side.

A step is written for one run. States and inputs come and go with the runs first.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import subjaxprs

from kernax._backend.bandits.layout import from_lanes, swap_first, to_lanes
from kernax._backend.bandits.totals import Total
from kernax._backend.choice import primitive
from kernax._backend.cpu.bandits import lanes
from kernax._backend.cpu.bandits import rollouts as on_cpu
from kernax._backend.sizes import Chunk, sizes
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import count
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.interrupt import Switch, costly_zero, unless_stopped

# The most operations to unroll, since each takes about 2 ms to compile for a GPU.
_UNROLLED_OPERATIONS = 8000

Step = Callable[[jax.Array, PyTree, PyTree], tuple[PyTree, dict[str, jax.Array], PyTree]]
"""(time, state, input) -> (state, a term for each total, a row of the history)"""

Read = Callable[[PyTree], PyTree]
"""What to keep of one run's state at each checkpoint."""

Report = Callable[[jax.Array, jax.Array], None]
"""Called with the times before and after each stretch of steps."""


class Runs(NamedTuple):
    """All that the runs carry from step to step."""

    states: PyTree
    totals: dict[str, Total]
    history: PyTree = None  # (runs, horizon, ...)


class Schedule(NamedTuple):
    start: Any
    stop: Any
    times: jax.Array  # The checkpoints, in order. One outside the steps is read at their near end.
    length: int | None  # If given, start is 0 and stop is this, or 0 if no result is wanted.
    switch: Switch = None


class _Loop(NamedTuple):
    time: jax.Array
    states: PyTree
    total: Total  # (totals, runs): stacked, since each array costs a few launches.
    readings: jax.Array  # (checkpoints, totals, runs)
    kept: PyTree  # (checkpoints, runs, ...)
    history: PyTree  # (horizon, runs, ...)


@primitive(cpu=lanes.over_runs)
def over_runs(function: Callable[..., PyTree], width: int, time: jax.Array, *args: Any) -> PyTree:
    """`function(time, *args)` for `width` runs, with arguments and results laid out in lanes."""
    return to_lanes(jax.vmap(partial(function, time))(*from_lanes(args, width)))


@primitive(cpu=lambda: False)
def needs_length() -> bool:
    """Whether a `rollout` is quicker for a static `length`, and so worth compiling for each."""
    return True


@primitive(cpu=on_cpu.rollout)
def rollout(
    step: Step, read: Read, runs: Runs, inputs: PyTree, schedule: Schedule, report: Report | None
) -> tuple[Runs, dict[str, jax.Array], PyTree]:
    """The runs after the scheduled steps; the totals and what was `read`, `(runs, checkpoints)`.

    A GPU's host waits at every test of a loop whose length it does not know. So the loops do not
    end at checkpoints: every step offers its totals, and those between checkpoints are dropped.
    """
    start, stop = schedule[:2] if schedule.length is None else (0, schedule.length)
    times, names, width = jnp.clip(schedule.times, start, stop), list(runs.totals), count(inputs)
    inputs = to_lanes(inputs)

    @jax.jit  # So that the loops share one trace.
    def step_all(states: PyTree, time: jax.Array) -> tuple[PyTree, PyTree]:
        states, terms, row = over_runs(step, width, time, states, inputs)
        terms, kept = jnp.stack([terms[name] for name in names]), read_all(states)
        return states, (terms, kept, from_lanes(row, width))

    def read_all(states: PyTree) -> PyTree:
        return jax.vmap(read)(from_lanes(states, width))

    def stretch(length: int, unroll: int, _: Any, loop: _Loop) -> _Loop:
        trip = partial(_unrolled, step_all, times, unroll)
        after = lax.fori_loop(0, length // unroll, lambda _, loop: trip(loop), loop)
        if report is not None:
            report(loop.time, after.time)
        return after

    total = jax.tree.map(lambda *parts: jnp.stack(parts), *runs.totals.values())
    loop = _Loop(
        time=jnp.asarray(start, times.dtype),
        states=to_lanes(runs.states),
        total=total,
        readings=lax.broadcast(total.value, times.shape),
        kept=jax.tree.map(
            lambda leaf: lax.broadcast(leaf, times.shape), jax.vmap(read)(runs.states)
        ),
        history=swap_first(runs.history),
    )
    chunk = _unrolling(sizes().rollouts.chunk, step_all, loop.states, loop.time)
    for history in jax.tree.leaves(loop.history):  # A trip's rows must fit, even if none is taken.
        chunk = _unrolled_at_most(chunk, len(history))
    if schedule.length is not None and report is None:
        chunk = chunk._replace(steps=chunk.unroll)  # Nothing need happen between the trips.

    def all_stretches(loop: _Loop) -> _Loop:
        for trips, length, unroll in _stretches(start, stop, chunk):
            loop = _repeat(schedule.switch, trips, partial(stretch, length, unroll), loop)
        return loop

    loop = lax.cond(batch_any(schedule.stop > 0), all_stretches, lambda loop: loop, loop)

    totals = {name: jax.tree.map(itemgetter(i), loop.total) for i, name in enumerate(names)}
    runs = Runs(from_lanes(loop.states, width), totals, swap_first(loop.history))
    places = _first_place(times, times)  # A checkpoint may be repeated.
    readings, kept = jax.tree.map(lambda leaf: leaf[places], (loop.readings, loop.kept))
    return runs, dict(zip(names, readings.transpose(1, 2, 0), strict=True)), swap_first(kept)


def _repeat(switch: Switch, trips: Any, body: Callable[[Any, _Loop], _Loop], loop: _Loop) -> _Loop:
    if switch is None:
        return lax.fori_loop(0, trips, body, loop)
    return lax.while_loop(
        lambda counted: unless_stopped(switch, counted[0] < trips),
        lambda counted: (counted[0] + 1, body(*counted)),
        (costly_zero(switch), loop),
    )[1]


def _stretches(start: Any, stop: Any, chunk: Chunk) -> list[tuple[Any, int, int]]:
    """How many loops of what length and unrolling make up the steps, with none to spare.

    Masked steps would be simpler, but a mask copies all of a state of which a step changes one row.
    The unrolled trips start at multiples of their length, so that no `PERIOD` ends in one.
    """
    lead_in = 0 if isinstance(start, int) else jnp.minimum(-start % chunk.unroll, stop - start)
    plan, left = [(lead_in, 1, 1)], stop - start - lead_in
    middle = [(math.isqrt(chunk.steps), 1)] if chunk.steps > chunk.unroll else []
    for length, unroll in [chunk, *middle, (1, 1)]:
        trips, left = divmod(left, length)
        plan.append((trips, length, unroll))
    return [part for part in plan if not isinstance(part[0], int) or part[0] > 0]


def _unrolled(step_all: Callable[..., PyTree], times: jax.Array, length: int, loop: _Loop) -> _Loop:
    """One trip of `length` steps, whose totals and history are written together at its end."""

    def add(total: Total, terms: jax.Array) -> tuple[Total, jax.Array]:
        total = total.add(terms.reshape(total.recent.shape))
        return total, total.value

    def write(history: jax.Array, rows: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(history, rows, loop.time, 0)

    offsets = jnp.arange(length, dtype=times.dtype)
    states, (terms, kept, rows) = lax.scan(step_all, loop.states, loop.time + offsets, unroll=True)
    total, values = lax.scan(add, loop.total, terms, unroll=True)
    ends = loop.time + offsets + 1
    places = _first_place(times, ends)
    places = jnp.where(times[places] == ends, places, len(times) + offsets)
    readings, kept = jax.tree.map(
        lambda old, new: old.at[places].set(new, mode="drop", unique_indices=True),
        (loop.readings, loop.kept),
        (values, kept),
    )
    history, time = jax.tree.map(write, loop.history, rows), loop.time + length
    return _Loop(time, states, total.flush(time), readings, kept, history)


def _first_place(times: jax.Array, wanted: jax.Array) -> jax.Array:
    return jnp.searchsorted(times, wanted, method="scan_unrolled")


def rollout_until(
    done: Callable[[PyTree], jax.Array],
    step: Callable[[jax.Array, PyTree, PyTree], PyTree],
    states: PyTree,
    inputs: PyTree,
    *,
    limit: int,
    few_steps: bool,
    switch: Switch = None,
    report: Callable[[jax.Array, PyTree], None] | None = None,
) -> PyTree:
    """The states after `step(time, state, input)` has been applied until all are `done`.

    The steps run in chunks between the tests, unless they are `few_steps` and long. So a step
    must leave a run that is done as it is. `done` and `report(time, states)` are given all runs at
    once, and read only their scalars. No chunk begins at time `limit` or later.
    """
    width, inputs = count(inputs), to_lanes(inputs)

    @jax.jit
    def step_all(loop: tuple[jax.Array, PyTree], _: None) -> tuple[PyTree, None]:
        time, states = loop
        return (time + 1, over_runs(step, width, time, states, inputs)), None

    def one_chunk(loop: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        after, _ = lax.scan(step_all, loop, length=chunk.steps, unroll=chunk.unroll)
        if report is not None:
            report(loop[0], after[1])
        return after

    loop = jnp.int32(costly_zero(switch)), to_lanes(states)
    chunk = _unrolling(Chunk() if few_steps else sizes().rollouts.search, step_all, loop, None)
    loop = lax.while_loop(
        lambda loop: unless_stopped(switch, batch_any(~done(loop[1])) & (loop[0] < limit)),
        one_chunk,
        loop,
    )
    return from_lanes(loop[1], width)


def _unrolling(chunk: Chunk, step: Callable[..., PyTree], *args: PyTree) -> Chunk:
    """`chunk`, unrolled less if the step is long. It compiles sooner, and loses little."""

    def operations(jaxpr: Any) -> int:
        return len(jaxpr.eqns) + sum(map(operations, subjaxprs(jaxpr)))

    length = operations(jax.make_jaxpr(step)(*args).jaxpr)
    return _unrolled_at_most(chunk, _UNROLLED_OPERATIONS // length)


def _unrolled_at_most(chunk: Chunk, times: int) -> Chunk:
    """The unrolling stays a power of two, so that it divides the totals' `PERIOD`."""
    return chunk._replace(unroll=min(chunk.unroll, 2 ** int(math.log2(max(1, times)))))
