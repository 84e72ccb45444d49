"""One block of runs, which the back end's `rollout` steps from checkpoint to checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._backend.bandits.layout import ring_size
from kernax._backend.bandits.rollouts import Runs, Schedule, rollout
from kernax._backend.bandits.triangles import as_strips, as_whole
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.interrupt import Switch
from kernax._core.transforms.progress import show_progress
from kernax.bandits._environments.stochastic import Beta, Exponential, Gaussian
from kernax.bandits._interface import Environment, Policy, Problem, on_device
from kernax.bandits._policies.budgeted import RoundRobin
from kernax.bandits._policies.kernel_regression import map_whiteners
from kernax.bandits._queue import pad_queues, unpad_queues
from kernax.bandits._random.keys import Keys, Stream
from kernax.bandits._simulator.actions import blank, example_of
from kernax.bandits._simulator.derivatives import differentiable_only_in, log_ratio
from kernax.bandits._simulator.horizon import Horizon
from kernax.bandits._simulator.pausing import restore_runs, save_runs
from kernax.bandits._simulator.regret import Tally, empty_tally, means_of, score_round
from kernax.bandits._simulator.round import Round, RunState, initial_state, play_round


class Options(NamedTuple):
    """What the program is compiled for."""

    horizon: int | None  # None if the program serves any.
    record: bool
    progress: bool
    pause: bool
    scored: bool = False  # Whether the terms carry the derivative of the run's likelihood.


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
    trace: Callable[[PyTree], PyTree] | None
    switch: Switch = None


class Block(NamedTuple):
    """The input of each run, along a leading axis."""

    words: jax.Array
    instances: Environment | None
    saved: list[jax.Array] | None  # The state in which it was paused.


class Played(NamedTuple):
    curves: dict[str, jax.Array]  # (runs, checkpoints)
    pulls: jax.Array | None
    history: PyTree  # The fields of a `History`, if it is recorded.
    trace: PyTree
    saved: list[jax.Array] | None


@jax.named_scope("bandit_step")
def step(
    options: Options, shared: Shared, time: jax.Array, state: tuple[RunState, Tally], own: Block
) -> tuple[PyTree, dict[str, jax.Array], PyTree]:
    """Play and score one round of one run. It gives the state, the terms and a row of history."""
    (before, tally), environment = state, own.instances or shared.environment
    problem, keys = shared.horizon.problem(environment), Keys(shared.experiment, own.words, time)
    after, last = play_round(shared.policy, environment, problem, keys, before)
    means = means_of(environment, problem, before.environment, last)
    weight = None if shared.log_discount is None else arithmetic.exp(time * shared.log_discount)
    tally, terms = score_round(tally, problem, last, means, weight)
    chances = None
    if (options.record or options.scored) and _has_probabilities(shared.policy, problem):
        chances = _probabilities(shared.policy, problem, before.policy, last.context)
    if options.scored:
        score = tally.score + log_ratio(chances, last.arm)
        tally = tally._replace(score=score)
        terms = {name: term * (1 + score) for name, term in terms.items()} | {"score": score}
    return (after, tally), terms, _row(last, chances) if options.record else None


def _has_probabilities(policy: Policy, problem: Problem) -> bool:
    return problem.action is None and policy._has_probabilities()


def _probabilities(policy: Policy, problem: Problem, state: PyTree, context: PyTree) -> jax.Array:
    """They are NaN unless they are a distribution."""
    chances = jnp.asarray(policy.probabilities(state, context), float)
    if chances.shape != (problem.n_arms,):
        raise ValueError(
            f"{type(policy).__name__}.probabilities must return shape ({problem.n_arms},), one for "
            f"each arm, but returned shape {chances.shape}."
        )
    sound = (chances.min() >= 0) & (abs(chances.sum() - 1) < 1e-3)
    return chances * jnp.where(sound, 1, jnp.nan)


def _row(last: Round, chances: jax.Array | None) -> dict[str, PyTree]:
    row = {
        "arms": last.arm,
        "rewards": jnp.where(last.arrived, last.reward, jnp.nan),
        "contexts": _as_numbers(last.context),
        "propensities": None if chances is None else jnp.minimum(chances[last.arm], 1),
        "_all_possible": None if chances is None else chances.min() > 0,
    }
    return jax.tree.map(lambda leaf: jnp.where(last.played, leaf, blank(leaf)), row)


def _empty_history(options: Options, shared: Shared, block: Block, runs: Runs) -> PyTree:
    def one_row(instance: Environment | None, state: RunState) -> dict[str, PyTree]:
        environment, number = instance or shared.environment, jnp.zeros(())
        problem = shared.horizon.problem(environment)
        has_chances = _has_probabilities(shared.policy, problem)
        return {
            "arms": example_of(problem.action),
            "rewards": number,
            "contexts": _as_numbers(environment.observe(jax.random.key(0), state.environment)),
            "propensities": number if has_chances else None,
            "_all_possible": number > 0 if has_chances else None,
        }

    shape = len(block.words), options.horizon
    rows = jax.eval_shape(jax.vmap(one_row, axis_size=shape[0]), block.instances, runs.states[0])
    return jax.tree.map(lambda row: jnp.full((*shape, *row.shape[1:]), blank(row.dtype)), rows)


def _as_numbers(tree: PyTree) -> PyTree:
    """A random key is kept as its words."""

    def convert(leaf: jax.Array) -> jax.Array:
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(leaf) if is_key else leaf

    return jax.tree.map(convert, on_device(tree))


def initial_runs(options: Options, shared: Shared, block: Block) -> Runs:
    """The runs as the loop holds them before their first step, without a history."""
    return _for_the_loop(_fresh_runs(options, shared, block))


def _for_the_loop(runs: Runs) -> Runs:
    """The same states, in forms that are quicker to step. No file holds these."""
    return map_whiteners(as_strips, pad_queues(runs, ring_size))


def _fresh_runs(options: Options, shared: Shared, block: Block) -> Runs:
    def one_run(words: jax.Array, instance: Environment | None) -> Runs:
        environment = instance or shared.environment
        problem, keys = shared.horizon.problem(environment), Keys(shared.experiment, words, 0)
        luck = jax.random.key_data(keys(Stream.POLICY_START))
        policy_state = shared.horizon.policy_state(environment, shared.policy, luck)
        tally, totals = empty_tally(problem, discounted=shared.log_discount is not None)
        if options.scored:
            tally, totals["score"] = tally._replace(score=jnp.zeros(())), totals["regret"]
        return Runs((initial_state(policy_state, environment, problem, keys), tally), totals)

    return jax.vmap(one_run)(block.words, block.instances)


def play_block(options: Options, shared: Shared, block: Block, place: jax.Array) -> Played:
    """Play a block of runs from `shared.start` to `shared.stop`."""

    def play(smooth: tuple[jax.Array | None, PyTree]) -> Played:
        inputs = shared._replace(log_discount=smooth[0]), block._replace(saved=smooth[1])
        return _play_block(options, *inputs, place)

    smooth, environment = (shared.log_discount, block.saved), block.instances or shared.environment
    if options.scored:
        return play(smooth)
    if type(shared.policy) is RoundRobin and type(environment) in (Gaussian, Beta, Exponential):
        return play(smooth)  # No choice depends on a reward, and no reward jumps.
    return differentiable_only_in(smooth, play)


def _play_block(options: Options, shared: Shared, block: Block, place: jax.Array) -> Played:
    def read(state: tuple[RunState, Tally]) -> PyTree:
        return None if shared.trace is None else _as_numbers(shared.trace(state[0].policy))

    fresh = _fresh_runs(options, shared, block)
    runs = _for_the_loop(fresh if block.saved is None else restore_runs(fresh, block.saved))
    if options.record:
        runs = runs._replace(history=_empty_history(options, shared, block, runs))
    stop = jnp.where(batch_any(shared.valid), jnp.minimum(shared.stop, shared.horizon.steps), 0)
    length = options.horizon if block.saved is None and not options.pause else None
    runs, curves, trace = rollout(
        partial(step, options, shared),
        read,
        runs,
        block._replace(saved=None),
        Schedule(shared.start, stop, shared.times, length, shared.switch),
        report=partial(_show, place, options.horizon) if options.progress else None,
    )
    saved = None
    if options.pause:
        saved = save_runs(unpad_queues(map_whiteners(as_whole, runs._replace(history=None)), fresh))
    return Played(curves, runs.states[1].pulls, runs.history, trace, saved)


def _show(place: jax.Array, horizon: Any, first: jax.Array, last: jax.Array) -> None:
    """Report about a hundred times in each block, as the mean number of steps of the runs."""
    stride = max(1, horizon // 100)
    done = jnp.round((place[0] * float(horizon) + last) / place[1])
    due = (last // stride > first // stride) | (last == horizon)
    jax.lax.cond(due, lambda: show_progress("simulate", done, total=horizon), lambda: None)
