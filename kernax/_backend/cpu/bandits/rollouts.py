"""The loop over time for a CPU, which tests a condition at no cost."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from kernax._backend.bandits.layout import from_lanes, swap_first, to_lanes
from kernax._backend.bandits.totals import PERIOD, Total
from kernax._backend.cpu.bandits.lanes import over_runs
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import count
from kernax._core.transforms.interrupt import unless_stopped

if TYPE_CHECKING:
    from kernax._backend.bandits.rollouts import Read, Report, Runs, Schedule, Step


class _Loop(NamedTuple):
    time: jax.Array
    states: PyTree
    totals: dict[str, Total]
    history: PyTree  # (horizon, runs, ...)


def rollout(
    step: "Step",
    read: "Read",
    runs: "Runs",
    inputs: PyTree,
    schedule: "Schedule",
    report: "Report | None",
) -> tuple["Runs", dict[str, jax.Array], PyTree]:
    """The innermost loop only steps. It ends at each checkpoint, and where totals are flushed."""
    width, inputs = count(inputs), to_lanes(inputs)

    def one_step(loop: _Loop) -> _Loop:
        def write(history: jax.Array, row: jax.Array) -> jax.Array:
            return lax.dynamic_update_index_in_dim(history, row, loop.time, 0)

        states, terms, row = over_runs(step, width, loop.time, loop.states, inputs)
        totals = {name: total.add(terms[name]) for name, total in loop.totals.items()}
        history = jax.tree.map(write, loop.history, from_lanes(row, width))
        return _Loop(loop.time + 1, states, totals, history)

    def before(end: jax.Array, loop: _Loop) -> jax.Array:
        return unless_stopped(schedule.switch, loop.time < end)

    def to_checkpoint(loop: _Loop, time: jax.Array) -> tuple[_Loop, PyTree]:
        end = jnp.minimum(time, schedule.stop)

        def one_period(loop: _Loop) -> _Loop:
            first, last = loop.time, jnp.minimum(end, (loop.time // PERIOD + 1) * PERIOD)
            loop = lax.while_loop(partial(before, last), one_step, loop)
            if report is not None:
                report(first, last)
            return loop._replace(totals={n: t.flush(last) for n, t in loop.totals.items()})

        loop = lax.while_loop(partial(before, end), one_period, loop)
        totals = {name: total.value.ravel() for name, total in loop.totals.items()}
        return loop, (totals, jax.vmap(read)(from_lanes(loop.states, width)))

    history = swap_first(runs.history)
    loop = _Loop(jnp.asarray(schedule.start), to_lanes(runs.states), to_lanes(runs.totals), history)
    loop, readings = lax.scan(to_checkpoint, loop, schedule.times)
    states, totals = from_lanes((loop.states, loop.totals), width)
    history, (curves, kept) = swap_first((loop.history, readings))
    return runs._replace(states=states, totals=totals, history=history), curves, kept
