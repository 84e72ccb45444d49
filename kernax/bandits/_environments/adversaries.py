"""Environments whose rewards follow no distribution."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.record import static
from kernax.bandits._checks import require_resolved, require_rows
from kernax.bandits._interface import Environment, Feedback, Problem, stack_rows


def row_at(table: ArrayLike, step: jax.Array) -> jax.Array:
    """A row of a table, or NaN beyond its end."""
    return jnp.asarray(table, float).at[step].get(mode="fill")


class RewardTable(Environment):
    """Arm a pays `rewards[t, a]` at step t, and every arm's reward is revealed.

    Regret is the shortfall from the best sequence of arms in hindsight that changes at most
    `switches` times: by default, from the best fixed arm. It can be negative.

    >>> table = kx.bandits.RewardTable([[1, 0], [0, 1], [0, 1]])
    >>> runs = kx.bandits.simulate(jax.random.key(0), kx.bandits.Hedge(), table, horizon=3)
    >>> (runs.regret + runs.reward).tolist()
    [[1.0, 1.0, 2.0]]
    """

    rewards: ArrayLike
    switches: int = static(default=0, kw_only=True)

    def __post_init__(self) -> None:
        stack_rows(self, "rewards")

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        if np.ndim(self.rewards) != 2:
            raise ValueError(
                "RewardTable.rewards must have shape (horizon, n_arms), "
                f"but has shape {np.shape(self.rewards)}."
            )
        return self.rewards.shape[1]

    def _check(self, checks: Checks, name: str) -> None:
        checks.finite(f"{name}.rewards", self.rewards)
        require_resolved(checks, f"{name}.rewards", self.rewards)

    def problem(self, horizon: int | None) -> Problem:
        problem = super().problem(horizon)
        require_rows("RewardTable.rewards", self.rewards, horizon)
        return problem.replace(switches=self.switches)

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.int32(0)

    def expected_rewards(self, state: jax.Array, context: PyTree) -> jax.Array:
        return row_at(self.rewards, state)

    def step(
        self, key: jax.Array, state: jax.Array, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, jax.Array]:
        rewards = row_at(self.rewards, state)
        return Feedback(arm, rewards[arm], rewards=rewards), state + 1


class _Plot(NamedTuple):
    pulls: jax.Array
    rewards: jax.Array  # Of the coming step, fixed before the policy chooses.


class Adversary(Environment):
    """Sets the rewards of each step as `strategy(key, pulls, last_arm)`, of shape `(n_arms,)`.

    It sees the earlier plays but not the coming one: `pulls` counts them for each arm, and
    `last_arm` is -1 at first. Regret is that of `RewardTable`, on the rewards that it set. For an
    adversary with a longer memory, subclass `Environment`.

    >>> spite = kx.bandits.Adversary(lambda key, pulls, last_arm: jnp.arange(2) != last_arm, 2)
    >>> spite.expected_rewards(spite.init(jax.random.key(0)), None).tolist()
    [1.0, 1.0]
    """

    strategy: Callable[[jax.Array, jax.Array, jax.Array], ArrayLike]
    n_arms: int = static()
    switches: int = static(default=0, kw_only=True)

    def problem(self, horizon: int | None) -> Problem:
        return super().problem(horizon).replace(switches=self.switches)

    def _plan(self, key: jax.Array, pulls: jax.Array, last_arm: jax.Array) -> _Plot:
        rewards = jnp.asarray(self.strategy(key, pulls, last_arm), float)
        if rewards.shape != (self.n_arms,):
            raise ValueError(
                f"Adversary.strategy must return shape ({self.n_arms},), one reward for each arm, "
                f"but returned shape {rewards.shape}."
            )
        return _Plot(pulls, rewards)

    def init(self, key: jax.Array) -> _Plot:
        return self._plan(key, jnp.zeros(self.n_arms, np.int32), jnp.int32(-1))

    def expected_rewards(self, state: _Plot, context: PyTree) -> jax.Array:
        return state.rewards

    def step(
        self, key: jax.Array, state: _Plot, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, _Plot]:
        feedback = Feedback(arm, state.rewards[arm], rewards=state.rewards)
        return feedback, self._plan(key, state.pulls.at[arm].add(1), arm)
