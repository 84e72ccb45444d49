"""What the policies share that face rewards in [0, 1] chosen by an adversary.

In their formulas there are K arms and T steps, p is the probability of the arm played, and its
loss is ℓ = 1 - reward. A rate left as None is tuned to the horizon, for which `regret_bound` gives
the guarantee.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once
from kernax._backend.bandits.totals import Sum, is_short
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.builtin import Builtin, supported
from kernax.bandits._random.draws import draw


class Weights(NamedTuple):
    probabilities: jax.Array  # Of the next choice.
    logits: Sum  # The weights' logarithms, since the weights themselves leave float32's range.
    rate: jax.Array

    def add(self, change: jax.Array) -> "Weights":
        """Add to the logits, and keep the largest at 0, where they are most precise."""
        logits = computed_once(self.logits.add(change))
        top = logits.value.max()
        weights = arithmetic.exp(logits.value - top)
        return Weights(weights / weights.sum(), logits.add(-top), self.rate)

    def one_hot(self, arm: jax.Array, value: jax.Array) -> jax.Array:
        return jnp.where(jnp.arange(len(self.probabilities)) == arm, value, 0)


class Randomized(Builtin):
    """A policy that draws its arm from `state.probabilities`."""

    def select(self, key: jax.Array, state: PyTree, context: PyTree) -> Choice[PyTree]:
        return draw(key, state.probabilities), state

    def probabilities(self, state: PyTree, context: PyTree) -> jax.Array:
        return state.probabilities

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        """See `regret_bound`."""
        raise NotImplementedError

    def _equal_weights(self, problem: Problem, size: int, rate: ArrayLike) -> Weights:
        self._require_bounded(problem)
        logits = Sum.zeros(size, plain=is_short(problem.horizon))
        return Weights(jnp.full(size, 1 / size, float), logits, jnp.asarray(rate, float))

    def _reward(self, feedback: Feedback) -> jax.Array:
        if feedback.valid is not None:
            raise ValueError(
                f"{type(self).__name__} weighs a reward by the probability of its latest choice, "
                "so it cannot learn from delayed feedback, or in batches. By hand, leave "
                "Feedback.valid as None."
            )
        return supported("bounded", feedback.reward)

    def _require_tuned(self) -> None:
        if jax.tree.leaves(self):
            raise ValueError(f"The bound of {type(self).__name__} needs its default rates.")

    def _base_rate(self, problem: Problem) -> float:
        """√(log K / (T K)), of which most rates are a multiple."""
        arms = problem.n_arms
        return math.sqrt(math.log(arms) / (self._require_horizon(problem) * arms))
