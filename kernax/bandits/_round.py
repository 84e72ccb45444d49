"""One round of play in one run, and the set-up that `simulate` and `identify` share."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._core.arrays import PyTree, as_size, is_traced, on_host
from kernax._core.checks import Checks, require_type
from kernax.bandits._interface import Environment, Feedback, Policy, Problem, as_feedback
from kernax.bandits._random import as_threefry, derive, key_words
from kernax.bandits._sums import Sum

LAST_STEP = 2**31 - 1024  # Counts are int32, with room for the loops' arithmetic.

NOT_FINITE = (
    "{} met a reward that is not finite, or an arm outside 0 to n_arms - 1. A built-in policy "
    "plays arm -1 once its scores are NaN, which they are after a reward outside the range that it "
    "assumes (most often [0, 1]). Rescale the rewards, or choose a policy for their family."
)


class Stream(enum.IntEnum):
    """The independent sources of chance."""

    RUN = 0
    INSTANCE = 1
    START = 2
    CONTEXT = 3
    POLICY = 4
    REWARD = 5
    ANSWER = 6


EnvironmentLike = Environment | Callable[[jax.Array], Environment]


class Keys(NamedTuple):
    """The keys of one run at one step, which depend on nothing but the key, the run and the step.

    The words of the run and of the step are hashed apart and then joined by an exclusive or, so a
    step's key costs each run one instruction.
    """

    experiment: jax.Array
    run: jax.Array
    step: Any

    def __call__(self, stream: Stream) -> jax.Array:
        return as_threefry(self.run ^ derive(self.experiment, self.step, stream))


class Setup(NamedTuple):
    """An experiment's checked input."""

    experiment: jax.Array  # The words of the user's key.
    runs: jax.Array  # (n_runs, 2): the words of each run.
    shared: Environment | None  # The environment of every run, or else
    instances: Environment | None  # one for each, stacked.
    n_arms: int


def _run_words(key: jax.Array, runs: Any) -> tuple[Any, Any]:
    """The words of the experiment, and of each run."""
    seed = on_host(key_words(key))
    experiment = derive(seed, 0) ^ derive(seed[::-1], 1)  # So that close seeds are unrelated.
    return experiment, derive(experiment, runs, Stream.RUN)


@jax.jit
def _instance_keys(experiment: jax.Array, runs: jax.Array) -> jax.Array:
    return jax.vmap(lambda run: Keys(experiment, run, 0)(Stream.INSTANCE))(runs)


def set_up(
    checks: Checks,
    key: jax.Array,
    environment: EnvironmentLike,
    horizon: int | None,
    n_runs: int,
    first_run: Any,
) -> Setup:
    """Check an environment, or draw and check one for each run."""
    n_runs = as_size("n_runs", n_runs)
    if not is_traced(first_run) and as_size("first_run", first_run, minimum=0) + n_runs > LAST_STEP:
        raise ValueError(f"first_run + n_runs must be below 2³¹, but first_run is {first_run}.")
    numbers = checks.step_limit("first_run", first_run) + np.arange(n_runs, dtype=np.int32)
    experiment, runs = _run_words(key, numbers)
    sizes = []

    def check(checks: Checks, instance: Any) -> None:
        require_type("environment", instance, Environment, "kx.bandits.Bernoulli([0.1, 0.2])")
        checks.record("environment", instance)
        problem = instance.problem(horizon)
        checks.record("problem", problem.replace(context=None))
        sizes.append(problem.n_arms)

    if isinstance(environment, Environment | type) or not callable(environment):
        check(checks, environment)
        return Setup(experiment, runs, environment, None, *sizes)  # type: ignore[arg-type]

    def draw(key: jax.Array) -> tuple[Environment, Any]:
        instance, own = environment(key), Checks()
        check(own, instance)
        return instance, own.valid

    keys = _instance_keys(experiment, runs)
    instances, valid = jax.vmap(draw)(keys)
    if not is_traced(valid) and not np.all(valid):
        draw(keys[np.argmin(valid)])  # Concrete this time, so it raises with the cause.
    checks.require(valid, "environment drew an instance that is not valid.")
    return Setup(experiment, runs, None, instances, *sizes)


class Players(NamedTuple):
    """What one run carries from round to round."""

    policy: PyTree
    environment: PyTree
    spent: Sum | None  # The cost so far, under a budget,
    solvent: Any  # and whether every pull so far was affordable.


class Round(NamedTuple):
    arm: jax.Array
    context: PyTree
    feedback: Feedback
    played: Any  # False once the budget has run out. The players are then unchanged.


def seat(policy: Policy, environment: Environment, problem: Problem, keys: Keys) -> Players:
    """The players before the first round."""
    purse = (None, None) if problem.budget is None else (Sum.zeros(), jnp.array(True))
    players = Players(policy.init(problem), environment.init(keys(Stream.START)), *purse)
    return jax.tree.map(jnp.asarray, players)


def play(
    policy: Policy, environment: Environment, problem: Problem, keys: Keys, players: Players
) -> tuple[Players, Round]:
    # The barriers keep XLA from computing each of these again for every arm.
    context = environment.observe(keys(Stream.CONTEXT), players.environment)
    context = lax.optimization_barrier(context)
    arm, chosen = _pair(
        policy, "select", policy.select(keys(Stream.POLICY), players.policy, context)
    )
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise TypeError(
            f"{type(policy).__name__}.select must return one integer arm, but returned "
            f"{jnp.result_type(arm)} of shape {jnp.shape(arm)}."
        )
    arm = lax.optimization_barrier(jnp.asarray(arm, np.int32))
    stepped = environment.step(keys(Stream.REWARD), players.environment, context, arm)
    outcome, moved = _pair(environment, "step", stepped)
    feedback = as_feedback(outcome, arm, context)
    feedback = feedback.replace(reward=lax.optimization_barrier(feedback.reward))

    learnt = _same_form(policy, players.policy, policy.update(chosen, feedback))
    if feedback.valid is not None:
        learnt = choose(feedback.valid, learnt, chosen)
    after = players._replace(
        policy=learnt, environment=_same_form(environment, players.environment, moved)
    )
    if players.spent is None:
        return after, Round(arm, context, feedback, True)

    spent = players.spent.add(problem.costs[arm] if feedback.cost is None else feedback.cost)
    played = players.solvent & affordable(spent.value, problem.budget)
    after = choose(played, after._replace(spent=spent), players)
    return after._replace(solvent=played), Round(arm, context, feedback, played)


def affordable(cost: jax.Array, budget: jax.Array) -> jax.Array:
    """Ten pulls at 0.1 fit a budget of 1, although 0.1 is rounded up."""
    return ~(cost > budget * (1 + 2 * jnp.finfo(cost.dtype).eps))


def choose(flag: Any, new: PyTree, old: PyTree) -> PyTree:
    if flag is True:
        return new
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), new, old)


def _pair(owner: Any, method: str, returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple) or len(returned) != 2:
        first = "arm" if method == "select" else "reward"
        raise TypeError(f"{type(owner).__name__}.{method} must return a pair ({first}, state).")
    return returned


def _same_form(owner: Any, before: PyTree, after: PyTree) -> PyTree:
    def form(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", tree)

    after = jax.tree.map(jnp.asarray, after)
    if jax.tree.flatten(form(before)) != jax.tree.flatten(form(after)):
        raise TypeError(
            f"The state of {type(owner).__name__} must keep its shapes and types, but starts as "
            f"{form(before)} and becomes {form(after)}."
        )
    return after
