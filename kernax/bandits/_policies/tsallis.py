"""Mirror descent with the Tsallis entropy. The symbols are those of `adversarial`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.bandits.arms import computed_once
from kernax._backend.bandits.totals import Sum
from kernax.bandits._interface import Feedback, Problem
from kernax.bandits._policies.adversarial import Randomized


class _Losses(NamedTuple):
    probabilities: jax.Array
    losses: Sum  # Estimated, less the least.
    steps: jax.Array


class TsallisINF(Randomized):
    """Plays arm a with probability t / (Lₐ - x)², where Lₐ sums ℓ / p and x normalises.

    It needs no horizon. Its expected regret is at most 4 √(K T) + 1 against an adversary, and
    logarithmic on stochastic arms.

    Zimmert and Seldin (2021), Tsallis-INF: an optimal algorithm for stochastic and adversarial
    bandits.

    >>> kx.bandits.TsallisINF()
    TsallisINF()
    """

    def init(self, problem: Problem) -> _Losses:
        equal = self._equal_weights(problem, problem.n_arms, 0)
        return _Losses(equal.probabilities, equal.logits, jnp.int32(0))

    def update(self, state: _Losses, feedback: Feedback) -> _Losses:
        estimate = (1 - self._reward(feedback)) / state.probabilities[feedback.arm]
        losses = state.losses.add_at(feedback.arm, estimate)
        losses = losses.add(-losses.value.min())
        gaps = computed_once(losses.value / jnp.sqrt(state.steps.astype(float) + 2))
        # Σ (gap + x)⁻² = 1 at some x ≥ 1. Its inverse root is concave and almost linear in x, so
        # Newton's method rises to the root in a few steps.
        x = jnp.ones(())
        for _ in range(4 if len(gaps) <= 30 else 6):
            inverse = 1 / (gaps + x)
            total = jnp.sum(inverse**2)
            x += (jnp.sqrt(total) - 1) * total / jnp.sum(inverse**3)
        weights = 1 / (gaps + x) ** 2
        return _Losses(weights / weights.sum(), losses, state.steps + 1)

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        self._require_bounded(problem)
        return jnp.array(4 * math.sqrt(problem.n_arms * self._require_horizon(problem)) + 1)
