"""The loop of `simulate`: one block of runs, from checkpoint to checkpoint."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend import arithmetic
from kernax._backend.bandits.layout import typed_as
from kernax._backend.bandits.rollouts import Runs, Schedule, rollout
from kernax._core.inputs.arrays import PyTree
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.interrupt import can_interrupt
from kernax._core.transforms.progress import show_progress
from kernax.bandits._environments.stochastic import Beta, Exponential, Gaussian
from kernax.bandits._interface import Environment, Policy, Problem
from kernax.bandits._policies.budgeted import RoundRobin
from kernax.bandits._simulator.derivatives import differentiable_only_in
from kernax.bandits._simulator.horizon import Staged, stage
from kernax.bandits._simulator.regret import Ledger, enter, open_ledger
from kernax.bandits._simulator.round import Keys, Players, play, seat
from kernax.bandits._simulator.setup import Setup, facing


class Options(NamedTuple):
    horizon: int | None  # None if the program serves any.
    record: bool
    progress: bool
    pause: bool


class Briefing(NamedTuple):
    """All that follows from the horizon."""

    horizon: Any
    problem: Staged  # Of an environment,
    first_state: Staged  # and of it and the policy.


def brief(policy: Policy, setup: Setup, horizon: int) -> Briefing:
    def one_of(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        weak = jax.typeof(leaf).weak_type
        return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype, weak_type=weak)

    environment = jax.tree.map(one_of, setup.instances) if setup.shared is None else setup.shared
    if can_interrupt():  # Nothing is traced, so the numbers can be kept with the trace.
        return _kept_briefing.eval_shape(horizon, environment, policy).briefing
    return _briefing(horizon, environment, policy)


def _briefing(horizon: int, environment: Environment, policy: Policy) -> Briefing:
    return Briefing(
        np.int32(horizon),
        stage(_timeless_problem, horizon, environment),
        stage(_first_state, horizon, environment, policy),
    )


@jax.tree_util.register_static
class _Kept:
    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing


@partial(jax.jit, static_argnums=0)
def _kept_briefing(horizon: int, environment: Environment, policy: Policy) -> _Kept:
    """Never compiled: `jit` serves as a cache that knows what a trace depends on."""
    return _Kept(_briefing(horizon, environment, policy))


@exact_products
def _timeless_problem(horizon: int, environment: Environment) -> Problem:
    return facing(environment, None, horizon)[1].replace(horizon=None)


@exact_products
def _first_state(horizon: int, environment: Environment, policy: Policy) -> PyTree:
    return policy.init(facing(environment, None, horizon)[1])


class Shared(NamedTuple):
    experiment: jax.Array
    policy: Any
    environment: Any  # None if each run has its own.
    briefing: Any
    times: jax.Array
    start: Any
    stop: Any
    log_discount: Any
    valid: Any
    switch: Any = None


def begin(_options: Options, shared: Shared, block: PyTree) -> Runs:
    """The runs before their first step, without a history."""

    def one_run(words: jax.Array, instance: Environment | None) -> Runs:
        environment = shared.environment if instance is None else instance
        problem = shared.briefing.problem(environment)
        state = shared.briefing.first_state(environment, shared.policy)
        players = seat(state, environment, problem, Keys(shared.experiment, words, 0))
        ledger, totals = open_ledger(problem, discounted=shared.log_discount is not None)
        return Runs((players, ledger), totals)

    return jax.vmap(one_run)(*block[:2])


def play_block(options: Options, shared: Shared, block: PyTree, place: jax.Array) -> PyTree:
    """Play a block of runs from `shared.start` to `shared.stop`."""

    def play_with(smooth: tuple[Any, PyTree]) -> PyTree:
        log_discount, saved = smooth
        own = *block[:2], saved
        return _play_block(options, shared._replace(log_discount=log_discount), own, place)

    smooth, environment = (shared.log_discount, block[2]), shared.environment or block[1]
    if type(shared.policy) is RoundRobin and type(environment) in (Gaussian, Beta, Exponential):
        return play_with(smooth)  # No choice depends on a reward, and no reward jumps.
    return differentiable_only_in(smooth, play_with)


def _play_block(options: Options, shared: Shared, block: PyTree, place: jax.Array) -> PyTree:
    (words, instances, saved), horizon = block, options.horizon
    runs = begin(options, shared, block)
    if saved is not None:
        runs = _restore(runs, saved)
    if options.record:
        shape = len(words), horizon
        runs = runs._replace(
            history=(jnp.full(shape, -1, np.int32), jnp.full(shape, jnp.nan, float))
        )
    stop = jnp.where(batch_any(shared.valid), jnp.minimum(shared.stop, shared.briefing.horizon), 0)
    length = horizon if saved is None and not options.pause else None
    runs, curves = rollout(
        partial(_step, options, shared),
        runs,
        (words, instances),
        Schedule(shared.start, stop, shared.times, length, shared.switch),
        report=partial(_show, place, horizon) if options.progress else None,
    )
    return curves, runs.states[1].pulls, runs.history, _save(runs) if options.pause else None


@jax.named_scope("bandit_step")
def _step(
    options: Options, shared: Shared, time: jax.Array, state: tuple[Players, Ledger], own: PyTree
) -> tuple[PyTree, dict[str, jax.Array], PyTree]:
    (before, ledger), (words, instance) = state, own
    environment = shared.environment if instance is None else instance
    problem, keys = shared.briefing.problem(environment), Keys(shared.experiment, words, time)
    after, last = play(shared.policy, environment, problem, keys, before)
    means = environment.expected_rewards(before.environment, last.context)
    weight = None if shared.log_discount is None else arithmetic.exp(time * shared.log_discount)
    ledger, figures = enter(ledger, problem, last, means, weight)
    reward = jnp.where(last.played & last.arrived, last.feedback.reward, jnp.nan)
    row = jnp.where(last.played, last.arm, -1), reward
    return (after, ledger), figures, row if options.record else None


def _save(runs: Runs) -> list[Any]:
    """The arrays of the states and totals, in the order in which files hold them."""
    players, ledger = runs.states
    pages, earlier = zip(*(runs.totals[name] for name in sorted(runs.totals)), strict=True)
    return jax.tree.leaves((players, ledger.pulls, pages, earlier, ledger.leaders))


def _restore(fresh: Runs, saved: list[jax.Array]) -> Runs:
    if [(a.shape, a.dtype) for a in _save(fresh)] != [(a.shape, a.dtype) for a in saved]:
        raise ValueError("init was made with another kind of policy or environment.")
    structure = jax.tree.structure(fresh)
    places = _save(jax.tree.unflatten(structure, range(len(saved))))
    restored = jax.tree.unflatten(structure, [saved[i] for i in np.argsort(places)])
    return jax.tree.map(lambda old, new: typed_as(old, jax.typeof(new)), restored, fresh)


def _show(place: jax.Array, horizon: Any, first: jax.Array, last: jax.Array) -> None:
    """Report about a hundred times in each block, as the mean number of steps of the runs."""
    stride = max(1, horizon // 100)
    done = jnp.round((place[0] * float(horizon) + last) / place[1])
    due = (last // stride > first // stride) | (last == horizon)
    lax.cond(due, lambda: show_progress("simulate", done, total=horizon), lambda: None)
