"""Policies that play the best sample mean, and explore by a fixed rule."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive
from kernax.bandits._checks import within_unit
from kernax.bandits._interface import Choice, Problem
from kernax.bandits._policies.averages import Averages, Averaging
from kernax.bandits._random.draws import among_best, certainly, draw, random_argmax, uniform

Schedule = ArrayLike | Callable[[jax.Array], ArrayLike]


def scheduled(schedule: Schedule, steps: jax.Array) -> jax.Array:
    """A parameter's value after so many `steps`. It is NaN, and so reported, if it is negative."""
    value = schedule(steps.astype(float) + 1) if callable(schedule) else schedule
    return jnp.where(value >= 0, value, jnp.nan)


class EpsilonGreedy(Averaging):
    """Plays a uniformly random arm with probability `epsilon`, and otherwise the best sample mean.

    `epsilon` is a number in [0, 1], or a function of the step t = 1, 2, ... whose values above 1
    count as 1. Arms that have not been pulled count as best.

    Auer, Cesa-Bianchi and Fischer (2002), Finite-time analysis of the multiarmed bandit problem.

    >>> kx.bandits.EpsilonGreedy(lambda t: 50 / t).epsilon(100)
    0.5
    """

    epsilon: Schedule

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        if not callable(self.epsilon):
            within_unit(checks, f"{name}.epsilon", self.epsilon)

    def select(self, key: jax.Array, state: Averages, context: PyTree) -> Choice[Averages]:
        margin = computed_once(scheduled(self.epsilon, state.steps) - uniform(key))
        scores = jnp.where(margin > 0, jnp.inf, state.means)
        return jnp.where(jnp.isnan(margin), -1, state.best(key, scores)), state

    def probabilities(self, state: Averages, context: PyTree) -> jax.Array:
        epsilon = scheduled(self.epsilon, state.steps)
        epsilon = jnp.where(epsilon > 1, 1, epsilon)
        greedy = among_best(state.untried_first(state.means))
        return epsilon / len(greedy) + (1 - epsilon) * greedy


class Softmax(Averaging):
    """Plays each arm with probability proportional to exp(sample mean / `temperature`).

    `temperature` is a positive number, or a function of the step t = 1, 2, ... It first plays every
    arm once. This is also called Boltzmann exploration.

    Sutton and Barto (1998), Reinforcement learning: an introduction, section 2.3.

    >>> kx.bandits.Softmax(0.1)
    Softmax(temperature=0.1)
    """

    temperature: Schedule = positive()

    def select(self, key: jax.Array, state: Averages, context: PyTree) -> Choice[Averages]:
        return draw(key, self._chances(state)), state

    def probabilities(self, state: Averages, context: PyTree) -> jax.Array:
        return self._chances(state)

    def _chances(self, state: Averages) -> jax.Array:
        means = computed_once(state.means)
        weights = arithmetic.exp((means - means.max()) / scheduled(self.temperature, state.steps))
        untried = state.pulls == 0
        weights = jnp.where(untried.any(), untried, weights)
        return weights / weights.sum()


class _Commitment(NamedTuple):
    arms: Averages
    arm: jax.Array  # -1 while it explores.


class ExploreThenCommit(Averaging):
    """Plays every arm `pulls` times, and then for ever the one with the best sample mean.

    For 1-subgaussian rewards the regret is at most Σ Δ (pulls + T exp(-pulls Δ²/4)) over the gaps.

    Lattimore and Szepesvári (2020), Bandit algorithms, chapter 6.

    >>> kx.bandits.ExploreThenCommit(100)
    ExploreThenCommit(pulls=100.0)
    """

    pulls: ArrayLike = positive()

    def init(self, problem: Problem) -> _Commitment:
        return _Commitment(Averages.empty(problem), jnp.int32(-1))

    def select(self, key: jax.Array, state: _Commitment, context: PyTree) -> Choice[_Commitment]:
        exploring, scores = self._scores(state.arms)
        arm = jnp.where(state.arm < 0, random_argmax(key, scores), state.arm)
        return arm, state._replace(arm=jnp.where(exploring, -1, arm))

    def probabilities(self, state: _Commitment, context: PyTree) -> jax.Array:
        free = among_best(self._scores(state.arms)[1])
        return jnp.where(state.arm < 0, free, certainly(state.arm, len(free)))

    def _scores(self, arms: Averages) -> tuple[jax.Array, jax.Array]:
        exploring = arms.pulls.min() < self.pulls
        return exploring, jnp.where(exploring, -arms.pulls.astype(float), arms.means)


class _Forced(NamedTuple):
    arms: Averages
    step: jax.Array  # Choices so far, which run ahead of the feedback under a delay.

    def forced(self) -> tuple[jax.Array, jax.Array]:
        """Whether this step is set aside, and for which arm."""
        lap, turn = divmod(self.step, len(self.arms.pulls))
        return jnp.round(jnp.sqrt(lap.astype(float))).astype(lap.dtype) ** 2 == lap, turn


class ForcedExploration(Averaging):
    """Plays the best sample mean, except at ever rarer steps set aside for each arm.

    For K arms, arm a is forced at the steps K j² + a, for j = 0, 1, 2, ... These have density 0, so
    the average reward tends to the best mean.

    Robbins (1952), Some aspects of the sequential design of experiments.

    >>> kx.bandits.ForcedExploration()
    ForcedExploration()
    """

    def init(self, problem: Problem) -> _Forced:
        return _Forced(Averages.empty(problem), jnp.int32(0))

    def select(self, key: jax.Array, state: _Forced, context: PyTree) -> Choice[_Forced]:
        arm = jnp.where(*state.forced(), state.arms.best(key, state.arms.means))
        return arm, state._replace(step=state.step + 1)

    def probabilities(self, state: _Forced, context: PyTree) -> jax.Array:
        (forced, turn), free = (
            state.forced(),
            among_best(state.arms.untried_first(state.arms.means)),
        )
        return jnp.where(forced, certainly(turn, len(free)), free)
