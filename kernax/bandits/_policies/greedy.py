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
from kernax.bandits._random.draws import draw, random_argmax, uniform

Schedule = ArrayLike | Callable[[jax.Array], ArrayLike]


def _scheduled(schedule: Schedule, state: Averages) -> jax.Array:
    """A parameter's value at this step. It is NaN, and so reported, if it is negative."""
    value = schedule(state.steps.astype(float) + 1) if callable(schedule) else schedule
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
        margin = computed_once(_scheduled(self.epsilon, state) - uniform(key))
        scores = jnp.where(margin > 0, jnp.inf, state.means)
        return jnp.where(jnp.isnan(margin), -1, state.best(key, scores)), state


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
        means = computed_once(state.means)
        weights = arithmetic.exp((means - means.max()) / _scheduled(self.temperature, state))
        untried = state.pulls == 0
        weights = jnp.where(untried.any(), untried, weights)
        return draw(key, weights / weights.sum()), state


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
        arms, exploring = state.arms, state.arms.pulls.min() < self.pulls
        arm = random_argmax(key, jnp.where(exploring, -arms.pulls.astype(float), arms.means))
        arm = jnp.where(state.arm < 0, arm, state.arm)
        return arm, state._replace(arm=jnp.where(exploring, -1, arm))


class _Forced(NamedTuple):
    arms: Averages
    step: jax.Array  # Choices so far, which run ahead of the feedback under a delay.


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
        lap, turn = divmod(state.step, len(state.arms.pulls))
        forced = jnp.round(jnp.sqrt(lap.astype(float))).astype(lap.dtype) ** 2 == lap
        arm = jnp.where(forced, turn, state.arms.best(key, state.arms.means))
        return arm, state._replace(step=state.step + 1)
