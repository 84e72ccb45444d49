"""The counts and sample means that most policies keep."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import add_at
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import PyTree
from kernax.bandits._interface import Feedback, Problem
from kernax.bandits._policies.builtin import Builtin
from kernax.bandits._random.draws import random_argmax


class Averages(NamedTuple):
    pulls: jax.Array  # (n_arms,), integers.
    rewards: Sum  # (n_arms,)
    steps: jax.Array  # The sum of the pulls.

    @classmethod
    def empty(cls, problem: Problem) -> "Averages":
        # Rewards may differ by far less than their size, so only an exact sum is left plain.
        exact = problem.family == "bernoulli" and (problem.horizon or np.inf) <= 2**24
        rewards = Sum.zeros(problem.n_arms, plain=exact)
        return cls(jnp.zeros(problem.n_arms, np.int32), rewards, jnp.int32(0))

    def add(self, arm: jax.Array, reward: jax.Array) -> "Averages":
        pulls, rewards = add_at(self.pulls, arm, 1), self.rewards.add_at(arm, reward)
        return Averages(pulls, rewards, self.steps + 1)

    @property
    def counts(self) -> jax.Array:
        """The pulls as floats that can be divided by."""
        return jnp.maximum(self.pulls, 1).astype(float)

    @property
    def means(self) -> jax.Array:
        return self.rewards.value / self.counts

    @property
    def log_steps(self) -> jax.Array:
        return arithmetic.log(jnp.maximum(self.steps, 1).astype(float))

    def best(self, key: jax.Array, scores: jax.Array) -> jax.Array:
        """An arm that has not been pulled, or else one with the highest score."""
        return random_argmax(key, self.untried_first(scores))

    def untried_first(self, scores: jax.Array) -> jax.Array:
        return jnp.where(self.pulls == 0, jnp.inf, scores)

    def recommend(self, key: jax.Array) -> jax.Array:
        """An arm with the best sample mean, among those that have been pulled."""
        return random_argmax(key, jnp.where(self.pulls == 0, -jnp.inf, self.means))


class Averaging(Builtin):
    """A policy that learns only `Averages`. They are its state, or else its state's `arms`."""

    def init(self, problem: Problem) -> PyTree:
        return Averages.empty(problem)

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        if isinstance(state, Averages):
            return state.add(feedback.arm, feedback.reward)
        return state._replace(arms=state.arms.add(feedback.arm, feedback.reward))
