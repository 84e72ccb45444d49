"""One round of play in one run."""

import contextvars
import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.arms import computed_once
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import PyTree
from kernax.bandits._interface import Environment, Feedback, Policy, Problem, as_feedback
from kernax.bandits._random.draws import as_threefry, derive

in_simulator = contextvars.ContextVar("in_simulator", default=False)
"""Whether policies are being called by `play`, and not by hand."""


class Stream(enum.IntEnum):
    """The independent sources of chance."""

    RUN = 0
    INSTANCE = 1
    START = 2
    CONTEXT = 3
    POLICY = 4
    REWARD = 5
    ANSWER = 6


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

    @property
    def arrived(self) -> Any:
        """Whether a reward came at this step."""
        return True if self.feedback.valid is None else self.feedback.valid


def seat(state: PyTree, environment: Environment, problem: Problem, keys: Keys) -> Players:
    """The players before the first round, given the policy's first `state`."""
    purse = (None, None) if problem.budget is None else (Sum.zeros(), jnp.array(True))
    players = Players(state, environment.init(keys(Stream.START)), *purse)
    return jax.tree.map(jnp.asarray, players)


def play(
    policy: Policy, environment: Environment, problem: Problem, keys: Keys, players: Players
) -> tuple[Players, Round]:
    token = in_simulator.set(True)
    try:
        return _play(policy, environment, problem, keys, players)
    finally:
        in_simulator.reset(token)


def _play(
    policy: Policy, environment: Environment, problem: Problem, keys: Keys, players: Players
) -> tuple[Players, Round]:
    context = computed_once(environment.observe(keys(Stream.CONTEXT), players.environment))
    arm, chosen = _pair(
        policy, "select", policy.select(keys(Stream.POLICY), players.policy, context)
    )
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise TypeError(
            f"{type(policy).__name__}.select must return one integer arm, but returned "
            f"{jnp.result_type(arm)} of shape {jnp.shape(arm)}."
        )
    arm = computed_once(as_arm(arm))
    stepped = environment.step(keys(Stream.REWARD), players.environment, context, arm)
    outcome, moved = _pair(environment, "step", stepped)
    feedback = as_feedback(outcome, arm, context)
    feedback = feedback.replace(reward=computed_once(feedback.reward))

    learnt = _same_form(policy, players.policy, policy.update(chosen, feedback))
    if feedback.valid is not None:
        learnt = choose(feedback.valid, learnt, chosen)
    after = players._replace(
        policy=learnt, environment=_same_form(environment, players.environment, moved)
    )
    if players.spent is None:
        return after, Round(arm, context, feedback, True)

    spent = players.spent.add(problem.costs[arm] if feedback.cost is None else feedback.cost)
    played = players.solvent & _affordable(spent.value, problem.budget)
    after = choose(played, after._replace(spent=spent), players)
    return after._replace(solvent=played), Round(arm, context, feedback, played)


def as_arm(arm: Any) -> jax.Array:
    """An int32. A number beyond that type stays beyond the arms, and does not wrap around."""
    arm = jnp.asarray(arm)
    narrow = arm.astype(np.int32)
    return jnp.where(narrow.astype(arm.dtype) == arm, narrow, -1) if arm.itemsize > 4 else narrow


def _affordable(cost: jax.Array, budget: jax.Array) -> jax.Array:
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
