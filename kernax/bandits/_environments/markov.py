"""Arms that are Markov chains, and move only when they are played."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.record import data
from kernax.bandits._checks import require_distributions, require_per_arm, require_resolved
from kernax.bandits._interface import Environment, Feedback, Problem, stack_rows
from kernax.bandits._policies.builtin import Maximizing
from kernax.bandits._random.draws import draw


def check_chains(
    checks: Checks, transitions: ArrayLike, rewards: ArrayLike, *, one: bool = False
) -> None:
    shape = np.shape(rewards)
    if not (1 if one else 2) <= len(shape) <= 2 or np.shape(transitions) != (*shape, shape[-1]):
        raise ValueError(
            "transitions must have shape (n_arms, n, n) and rewards (n_arms, n)"
            f"{', or (n, n) and (n,)' if one else ''}, but they have shapes "
            f"{np.shape(transitions)} and {shape}."
        )
    require_distributions(checks, "transitions", transitions)
    checks.finite("rewards", rewards)


def _at_states(table: ArrayLike, states: jax.Array) -> jax.Array:
    table = jnp.asarray(table, float)
    return table[jnp.arange(len(table)), states]


class Markov(Environment):
    """Arm a in state s pays `rewards[a, s]`, and moves to s' with `transitions[a, s, s']`.

    The other arms rest. `start` is the first state of every arm, or of each. The context is the
    arms' states, `(n_arms,)`. Judge a policy by `discounted_reward`: `regret` compares only with
    the best immediate reward, which an optimal policy often passes over.

    >>> swap = [[0, 1], [1, 0]]
    >>> kx.bandits.Markov([swap, swap], [[0, 1], [2, 3]], start=[1, 0]).init(None).tolist()
    [1, 0]
    """

    transitions: ArrayLike
    rewards: ArrayLike
    start: ArrayLike = data(default=0, kw_only=True)

    def __post_init__(self) -> None:
        stack_rows(self, "transitions", "rewards")

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return len(self.rewards)

    def _check(self, checks: Checks, name: str) -> None:
        check_chains(checks, self.transitions, self.rewards)
        require_resolved(checks, f"{name}.rewards", on_host(self.rewards).ravel())
        require_per_arm(f"{name}.start", self.start, self.n_arms)
        n = self.rewards.shape[1]
        wanted = f"a state from 0 to {n - 1}"
        checks.each(
            f"{name}.start", self.start, lambda s: (s >= 0) & (s < n) & (s % 1 == 0), wanted
        )

    def problem(self, horizon: int | None) -> Problem:
        return super().problem(horizon).replace(context_kind="states")

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(self.start, np.int32), (self.n_arms,))

    def observe(self, key: jax.Array, state: jax.Array) -> jax.Array:
        return state

    def expected_rewards(self, state: jax.Array, context: PyTree) -> jax.Array:
        return _at_states(self.rewards, state)

    def step(
        self, key: jax.Array, state: jax.Array, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, jax.Array]:
        moved = draw(key, jnp.asarray(self.transitions, float)[arm, state[arm]])
        return Feedback(arm, jnp.asarray(self.rewards)[arm, state[arm]]), state.at[arm].set(moved)


class IndexPolicy(Maximizing):
    """Plays the arm a with the largest `indices[a, s]`, where s is its state in the context.

    With the indices of `gittins_index` it earns the greatest expected discounted reward.

    >>> policy = kx.bandits.IndexPolicy([[0.0, 3.0], [1.0, 2.0]])
    >>> policy.select(jax.random.key(0), None, jnp.array([0, 1]))[0].item()
    1
    """

    indices: ArrayLike
    _arrays = ("indices",)

    def __post_init__(self) -> None:
        stack_rows(self, "indices")

    def _check(self, checks: Checks, name: str) -> None:
        require_resolved(checks, f"{name}.indices", on_host(self.indices).ravel())

    def _count_arms(self, state: None, feedback: Feedback) -> int:
        return len(self.indices)

    def init(self, problem: Problem) -> None:
        shape = getattr(problem.context, "shape", None)
        if problem.context_kind not in (None, "states") or shape != (problem.n_arms,):
            raise ValueError("IndexPolicy needs the arms' states as its context, as in Markov.")
        if np.ndim(self.indices) != 2 or len(self.indices) != problem.n_arms:
            raise ValueError(
                f"indices must have shape ({problem.n_arms}, n_states), "
                f"but has shape {np.shape(self.indices)}."
            )

    def _indices(self, state: None, context: jax.Array) -> jax.Array:
        states = jnp.asarray(context)
        known = (states >= 0) & (states < self.indices.shape[1])
        return jnp.where(known, _at_states(self.indices, states), jnp.nan)

    def update(self, state: None, feedback: Feedback) -> None:
        return None
