"""One block of runs, which the back end's `rollout` steps from checkpoint to checkpoint."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.layout import ring_size
from kernax._backend.bandits.rollouts import Runs, Schedule, rollout
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.interrupt import Switch
from kernax._core.transforms.progress import show_progress
from kernax.bandits._environments.stochastic import Beta, Exponential, Gaussian
from kernax.bandits._interface import Environment, Policy
from kernax.bandits._policies.budgeted import RoundRobin
from kernax.bandits._queue import pad_queues, unpad_queues
from kernax.bandits._random.keys import Keys
from kernax.bandits._simulator.derivatives import differentiable_only_in
from kernax.bandits._simulator.horizon import Horizon
from kernax.bandits._simulator.pausing import restore_runs, save_runs
from kernax.bandits._simulator.regret import Tally, empty_tally, score_round
from kernax.bandits._simulator.round import RunState, initial_state, play_round


class Options(NamedTuple):
    """What the program is compiled for."""

    horizon: int | None  # None if the program serves any.
    record: bool
    progress: bool
    pause: bool


class Shared(NamedTuple):
    """The input that all runs have in common."""

    experiment: jax.Array  # The words of the user's key.
    policy: Policy
    environment: Any  # None if each run has its own.
    horizon: Horizon
    times: jax.Array
    start: ArrayLike
    stop: ArrayLike
    log_discount: jax.Array | None
    valid: ArrayLike
    switch: Switch = None


class Block(NamedTuple):
    """The input of each run, along a leading axis."""

    words: jax.Array
    instances: Environment | None
    saved: list[jax.Array] | None  # The state in which it was paused.


class Played(NamedTuple):
    curves: dict[str, jax.Array]  # (runs, checkpoints)
    pulls: jax.Array
    history: PyTree  # The arms and the rewards, if they are recorded.
    saved: list[jax.Array] | None


@jax.named_scope("bandit_step")
def _step(
    options: Options, shared: Shared, time: jax.Array, state: tuple[RunState, Tally], own: Block
) -> tuple[PyTree, dict[str, jax.Array], PyTree]:
    """Play and score one round of one run. It gives the state, the terms and a row of history."""
    (before, tally), environment = state, own.instances or shared.environment
    problem, keys = shared.horizon.problem(environment), Keys(shared.experiment, own.words, time)
    after, last = play_round(shared.policy, environment, problem, keys, before)
    means = environment.expected_rewards(before.environment, last.context)
    weight = None if shared.log_discount is None else arithmetic.exp(time * shared.log_discount)
    tally, terms = score_round(tally, problem, last, means, weight)
    reward = jnp.where(last.played & last.arrived, last.feedback.reward, jnp.nan)
    row = jnp.where(last.played, last.arm, -1), reward
    return (after, tally), terms, row if options.record else None


def initial_runs(_options: Options, shared: Shared, block: Block) -> Runs:
    """The runs as the loop holds them before their first step, without a history."""
    return pad_queues(_fresh_runs(shared, block), ring_size)


def _fresh_runs(shared: Shared, block: Block) -> Runs:
    def one_run(words: jax.Array, instance: Environment | None) -> Runs:
        environment = instance or shared.environment
        problem, keys = shared.horizon.problem(environment), Keys(shared.experiment, words, 0)
        policy_state = shared.horizon.policy_state(environment, shared.policy)
        tally, totals = empty_tally(problem, discounted=shared.log_discount is not None)
        return Runs((initial_state(policy_state, environment, problem, keys), tally), totals)

    return jax.vmap(one_run)(block.words, block.instances)


def play_block(options: Options, shared: Shared, block: Block, place: jax.Array) -> Played:
    """Play a block of runs from `shared.start` to `shared.stop`."""

    def play(smooth: tuple[jax.Array | None, PyTree]) -> Played:
        inputs = shared._replace(log_discount=smooth[0]), block._replace(saved=smooth[1])
        return _play_block(options, *inputs, place)

    smooth, environment = (shared.log_discount, block.saved), block.instances or shared.environment
    if type(shared.policy) is RoundRobin and type(environment) in (Gaussian, Beta, Exponential):
        return play(smooth)  # No choice depends on a reward, and no reward jumps.
    return differentiable_only_in(smooth, play)


def _play_block(options: Options, shared: Shared, block: Block, place: jax.Array) -> Played:
    fresh = _fresh_runs(shared, block)
    runs = pad_queues(fresh if block.saved is None else restore_runs(fresh, block.saved), ring_size)
    if options.record:
        shape = len(block.words), options.horizon
        history = jnp.full(shape, -1, np.int32), jnp.full(shape, jnp.nan, float)
        runs = runs._replace(history=history)
    stop = jnp.where(batch_any(shared.valid), jnp.minimum(shared.stop, shared.horizon.steps), 0)
    length = options.horizon if block.saved is None and not options.pause else None
    runs, curves = rollout(
        partial(_step, options, shared),
        runs,
        block._replace(saved=None),
        Schedule(shared.start, stop, shared.times, length, shared.switch),
        report=partial(_show, place, options.horizon) if options.progress else None,
    )
    saved = save_runs(unpad_queues(runs._replace(history=None), fresh)) if options.pause else None
    return Played(curves, runs.states[1].pulls, runs.history, saved)


def _show(place: jax.Array, horizon: Any, first: jax.Array, last: jax.Array) -> None:
    """Report about a hundred times in each block, as the mean number of steps of the runs."""
    stride = max(1, horizon // 100)
    done = jnp.round((place[0] * float(horizon) + last) / place[1])
    due = (last // stride > first // stride) | (last == horizon)
    jax.lax.cond(due, lambda: show_progress("simulate", done, total=horizon), lambda: None)
