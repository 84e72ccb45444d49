"""The loop of `simulate`: one block of runs, from checkpoint to checkpoint."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend.cpu.lanes import from_lanes, over_runs, to_lanes
from kernax._core.arrays import PyTree
from kernax._core.batching import batch_any
from kernax._core.progress import show_progress
from kernax.bandits._interface import Environment
from kernax.bandits._ledger import PAGE, Ledger, enter, open_ledger
from kernax.bandits._round import Keys, Players, play, seat
from kernax.bandits._setup import facing


class Options(NamedTuple):
    horizon: int
    record: bool
    progress: bool
    pause: bool


class Shared(NamedTuple):
    experiment: jax.Array
    policy: Any
    environment: Any  # None if each run has its own.
    times: jax.Array
    start: Any
    stop: Any
    discount: Any
    valid: Any


class _Loop(NamedTuple):
    step: jax.Array
    state: tuple[Players, Ledger]
    history: tuple[jax.Array, jax.Array] | None  # Arms and rewards, (horizon, width).


def begin(options: Options, shared: Shared, block: PyTree) -> tuple[Players, Ledger]:
    def one_run(words: jax.Array, instance: Environment | None) -> tuple[Players, Ledger]:
        environment, problem = facing(shared.environment, instance, options.horizon)
        players = seat(shared.policy, environment, problem, Keys(shared.experiment, words, 0))
        return players, open_ledger(problem, discounted=shared.discount is not None)

    return jax.vmap(one_run)(*block[:2])


def play_block(options: Options, shared: Shared, block: PyTree, place: jax.Array) -> PyTree:
    """Play a block of runs from `shared.start` to `shared.stop`."""
    words, instances, saved = block
    width, policy, horizon = len(words), shared.policy, options.horizon
    stop = jnp.where(batch_any(shared.valid), shared.stop, 0)

    state = begin(options, shared, block)
    state = to_lanes(state if saved is None else _restore(state, saved))
    fixed = to_lanes((words, instances))

    def one_step(loop: _Loop) -> _Loop:
        def one_run(state: Any, words: jax.Array, instance: Environment | None) -> Any:
            (before, ledger), keys = state, Keys(shared.experiment, words, loop.step)
            environment, problem = facing(shared.environment, instance, horizon)
            after, last = play(policy, environment, problem, keys, before)
            means = environment.expected_rewards(before.environment, last.context)
            weight = None if shared.discount is None else shared.discount ** (1.0 * loop.step)
            state = after, enter(ledger, problem, last, means, weight)
            if not options.record:
                return state, None
            reward = jnp.where(last.played & last.arrived, last.feedback.reward, jnp.nan)
            return state, (jnp.where(last.played, last.arm, -1), reward)

        state, row = over_runs(one_run, width, loop.step, loop.state, *fixed)
        history = jax.tree.map(
            lambda rows, new: lax.dynamic_update_index_in_dim(rows, new.ravel(), loop.step, 0),
            loop.history,
            row,
        )
        return _Loop(loop.step + 1, state, history)

    def to_checkpoint(loop: _Loop, time: jax.Array) -> tuple[_Loop, PyTree]:
        end = jnp.minimum(time, stop)

        def one_page(loop: _Loop) -> _Loop:
            # Pages end at fixed steps, so the checkpoints do not change the order of the sums.
            first, last = loop.step, jnp.minimum(end, (loop.step // PAGE + 1) * PAGE)
            loop = lax.while_loop(lambda loop: loop.step < last, one_step, loop)
            if options.progress:
                _show(first, last, place, horizon)
            players, ledger = loop.state
            return loop._replace(state=(players, ledger.turn_page(last % PAGE == 0)))

        loop = lax.while_loop(lambda loop: loop.step < end, one_page, loop)
        return loop, jax.tree.map(jnp.ravel, loop.state[1].totals)

    blank = jnp.full((horizon, width), -1, np.int32), jnp.full((horizon, width), jnp.nan, float)
    loop = _Loop(jnp.asarray(shared.start), state, blank if options.record else None)
    loop, curves = lax.scan(to_checkpoint, loop, shared.times)
    state = from_lanes(loop.state, width)
    curves, history = jax.tree.map(jnp.transpose, (curves, loop.history))
    return curves, state[1].pulls, history, jax.tree.leaves(state) if options.pause else None


def _restore(fresh: PyTree, saved: list[jax.Array]) -> PyTree:
    leaves, structure = jax.tree.flatten(fresh)
    if [(a.shape, a.dtype) for a in leaves] != [(a.shape, a.dtype) for a in saved]:
        raise ValueError("init was made with another kind of policy or environment.")
    return jax.tree.unflatten(structure, saved)


def _show(first: jax.Array, last: jax.Array, place: jax.Array, horizon: int) -> None:
    """Report about a hundred times in each block, as the mean number of steps of the runs."""
    stride = max(1, horizon // 100)
    done = jnp.round((place[0] * float(horizon) + last) / place[1])
    due = (last // stride > first // stride) | (last == horizon)
    lax.cond(due, lambda: show_progress("simulate", done, total=horizon), lambda: None)
