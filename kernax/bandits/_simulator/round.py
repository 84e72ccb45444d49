"""One round of one run: the policy selects, the environment steps, and the policy updates."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.bandits.arms import computed_once, for_each
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax.bandits._interface import Environment, Feedback, Policy, Problem, as_feedback, on_device
from kernax.bandits._random.keys import Keys, Stream
from kernax.bandits._simulator.actions import read_action

in_simulator = contextvars.ContextVar("in_simulator", default=False)
"""Whether policies are being called by `play_round`, and not by hand."""


class RunState(NamedTuple):
    """What one run carries from round to round."""

    policy: PyTree
    environment: PyTree
    spent: Sum | None = None  # The cost so far, under a budget,
    within_budget: jax.Array | None = None  # and whether every pull so far was affordable.


class Round(NamedTuple):
    context: PyTree
    arm: PyTree
    feedback: Feedback
    played: ArrayLike = True  # False once the budget has run out.
    cost: jax.Array | None = None

    @property
    def arrived(self) -> jax.Array | bool:
        """Whether a reward came at this step."""
        return True if self.feedback.valid is None else jnp.any(self.feedback.valid)

    @property
    def reward(self) -> jax.Array:
        """The sum of those that came."""
        valid, reward = self.feedback.valid, self.feedback.reward
        return reward if valid is None else jnp.where(valid, reward, 0).sum()


def play_round(
    policy: Policy, environment: Environment, problem: Problem, keys: Keys, state: RunState
) -> tuple[RunState, Round]:
    with _simulating():
        context = computed_once(environment.observe(keys(Stream.CONTEXT), state.environment))

        choice = policy.select(keys(Stream.POLICY), state.policy, context)
        arm, policy_state = _read_choice(policy, problem, choice)

        outcome = environment.step(keys(Stream.REWARD), state.environment, context, arm)
        feedback, environment_state = _read_outcome(environment, outcome, arm, context)

        policy_state = _learn(policy, state.policy, policy_state, feedback)

    after = state._replace(
        policy=policy_state,
        environment=_require_same_shapes(environment, state.environment, environment_state),
    )
    return _pay(problem, state, after, Round(context, arm, feedback))


def initial_state(
    policy_state: PyTree, environment: Environment, problem: Problem, keys: Keys
) -> RunState:
    budget = () if problem.budget is None else (Sum.zeros(), jnp.array(True))
    return on_device(RunState(policy_state, environment.init(keys(Stream.START)), *budget))


def tree_where(flag: jax.Array | bool, new: PyTree, old: PyTree) -> PyTree:
    """`new` if `flag`, and otherwise `old`."""
    if flag is True:
        return new
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), new, old)


def _learn(policy: Policy, before: PyTree, state: PyTree, feedback: Feedback) -> PyTree:
    """The policy's state after each reward that has arrived."""

    def update(state: PyTree, feedback: Feedback) -> PyTree:
        return _require_same_shapes(policy, before, policy.update(state, feedback))

    if feedback.valid is None:
        return update(state, feedback)
    if jnp.ndim(feedback.valid) == 0:
        return tree_where(feedback.valid, update(state, feedback), state)
    state = _require_same_shapes(policy, before, state)
    return for_each(feedback.valid, on_device(feedback.replace(cost=None)), update, state)


def _pay(
    problem: Problem, before: RunState, after: RunState, pull: Round
) -> tuple[RunState, Round]:
    """Charge the pull to the budget, if there is one. One that it cannot cover is undone."""
    if before.spent is None:
        return after, pull
    cost = problem.costs[pull.arm] if pull.feedback.cost is None else pull.feedback.cost
    spent = before.spent.add(cost)
    # Ten pulls at 0.1 fit a budget of 1, although 0.1 is rounded up.
    limit = problem.budget * (1 + 2 * jnp.finfo(spent.value.dtype).eps)
    played = before.within_budget & ~(spent.value > limit)
    after = tree_where(played, after._replace(spent=spent), before)
    return after._replace(within_budget=played), pull._replace(played=played, cost=cost)


@contextlib.contextmanager
def _simulating() -> Iterator[None]:
    token = in_simulator.set(True)
    try:
        yield
    finally:
        in_simulator.reset(token)


def _read_choice(policy: Policy, problem: Problem, choice: object) -> tuple[PyTree, PyTree]:
    name = f"{type(policy).__name__}.select"
    if not isinstance(choice, tuple) or len(choice) != 2:
        raise TypeError(f"{name} must return a pair (arm, state).")
    return computed_once(read_action(name, problem, choice[0])), choice[1]


def _read_outcome(
    environment: Environment, outcome: object, arm: PyTree, context: PyTree
) -> tuple[Feedback, PyTree]:
    if not isinstance(outcome, tuple) or len(outcome) != 2:
        raise TypeError(f"{type(environment).__name__}.step must return a pair (reward, state).")
    feedback = as_feedback(outcome[0], arm, context)
    return feedback.replace(reward=computed_once(feedback.reward)), outcome[1]


def _require_same_shapes(owner: Policy | Environment, before: PyTree, after: PyTree) -> PyTree:
    after = on_device(after)
    old, new = jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", (before, after))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(
            f"The state of {type(owner).__name__} must keep its shapes and types, but starts as "
            f"{old} and becomes {new}."
        )
    return after
