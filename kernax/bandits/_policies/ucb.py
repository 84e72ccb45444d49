"""Policies that play the arm with the highest upper confidence bound (UCB).

In the formulas t is the number of pulls so far, n an arm's pulls and m its sample mean. Each policy
first plays every arm once.
"""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.record import Record, data, positive, static
from kernax.bandits._families import divergence, upper_limit
from kernax.bandits._interface import FAMILIES, Feedback, Problem
from kernax.bandits._policies.averages import Averages, Averaging
from kernax.bandits._policies.builtin import Builtin, Maximizing, supported

_FIRST_REWARD_IS_ZERO = (
    'An arm\'s first reward is 0, after which family="exponential" would never play it again. '
    'Use family="poisson" for counts, or "bernoulli" for rewards in [0, 1].'
)


class UCB1(Maximizing, Averaging):
    """Plays the arm with the largest m + scale √(2 log t / n).

    With `scale=1` and rewards in [0, 1], its regret is at most Σ 8 log(t)/Δ + (1 + π²/3) Δ over the
    gaps Δ > 0. For other rewards set `scale` to their range, or to twice their standard deviation.

    Auer, Cesa-Bianchi and Fischer (2002), Finite-time analysis of the multiarmed bandit problem.

    >>> kx.bandits.UCB1(scale=0.5)
    UCB1(scale=0.5)
    """

    scale: ArrayLike = positive(default=1.0)

    def _indices(self, state: Averages, context: PyTree) -> jax.Array:
        bonus = self.scale * jnp.sqrt(2 * state.log_steps / state.counts)
        return state.untried_first(state.means + bonus)


class _Allotted(NamedTuple):
    arms: Averages
    share: jax.Array  # T / K


class MOSS(Maximizing, Averaging):
    """Plays the arm with the largest m + scale √(log₊(T / (K n)) / n), for K arms and horizon T.

    With `scale=1` and rewards in [0, 1], its regret is at most 49 √(K T) whatever the means are.

    Audibert and Bubeck (2009), Minimax policies for adversarial and stochastic bandits.

    >>> kx.bandits.MOSS()
    MOSS(scale=1.0)
    """

    scale: ArrayLike = positive(default=1.0)

    def init(self, problem: Problem) -> _Allotted:
        share = self._require_horizon(problem) / problem.n_arms
        return _Allotted(Averages.empty(problem), jnp.array(share))

    def _indices(self, state: _Allotted, context: PyTree) -> jax.Array:
        arms = state.arms
        bonus = jnp.sqrt(jnp.maximum(arithmetic.log(state.share / arms.counts), 0) / arms.counts)
        return arms.untried_first(arms.means + self.scale * bonus)


class _Moments(NamedTuple):
    arms: Averages
    squares: Sum  # (n_arms,)


class UCBV(Maximizing):
    """Plays the arm with the largest m + √(2 v E / n) + 3 E / n, for rewards in [0, 1].

    Here v is the arm's sample variance and E = `exploration` · log t. At the default, the regret is
    at most Σ 10 (σ²/Δ + 2) log t over the arms with gap Δ > 0 and variance σ².

    Audibert, Munos and Szepesvári (2009), Exploration-exploitation tradeoff using variance
    estimates in multi-armed bandits.

    >>> kx.bandits.UCBV()
    UCBV(exploration=1.2)
    """

    exploration: ArrayLike = positive(default=1.2)

    def init(self, problem: Problem) -> _Moments:
        self._require_bounded(problem)
        arms = Averages.empty(problem)
        return _Moments(arms, squares=jax.tree.map(jnp.zeros_like, arms.rewards))

    def _indices(self, state: _Moments, context: PyTree) -> jax.Array:
        arms = state.arms
        variances = jnp.maximum(state.squares.value / arms.counts - arms.means**2, 0)
        radius = self.exploration * arms.log_steps / arms.counts
        return arms.untried_first(arms.means + jnp.sqrt(2 * variances * radius) + 3 * radius)

    def update(self, state: _Moments, feedback: Feedback) -> _Moments:
        arm, reward = feedback.arm, supported("bounded", feedback.reward)
        return _Moments(state.arms.add(arm, reward), state.squares.add_at(arm, reward**2))


class InFamily(Record):
    """Sample means, with the family whose divergence compares them."""

    arms: Averages = data()
    scale: jax.Array | None = data()
    family: str = static()

    def divergence(self, p: jax.Array, q: jax.Array) -> jax.Array:
        return divergence(self.family, p, q, self.scale)

    def add(self, feedback: Feedback) -> "InFamily":
        reward = supported(self.family, feedback.reward)
        if self.family == "exponential":
            usable = (reward > 0) | (self.arms.pulls[feedback.arm] > 0)
            Checks().require(usable, _FIRST_REWARD_IS_ZERO)
            reward = jnp.where(usable, reward, jnp.nan)
        return self.replace(arms=self.arms.add(feedback.arm, reward))


class UsingDivergence(Builtin):
    """A policy that uses the divergence of `family`: by default the problem's, or Bernoulli's."""

    family: str | None = static(default=None, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        if self.family is not None:
            require_choice(f"{name}.family", self.family, FAMILIES)

    def init(self, problem: Problem) -> PyTree:
        family = self.family or problem.family or "bernoulli"
        # Rewards in [0, 1] are at least as concentrated as those of the other families. But
        # exponential rewards are never 0, so an arm that pays 0 at first would be given up.
        bounded = () if family == "exponential" else ("bernoulli", "bounded")
        self._require_family(problem, *dict.fromkeys((family, *bounded)), instead="family=None")
        scale = jnp.asarray(problem.scale, float) if family == "gaussian" else None
        return InFamily(Averages.empty(problem), scale, family)

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        return state.add(feedback)


class KLUCB(Maximizing, UsingDivergence):
    """Plays the arm with the largest q such that n KL(m ‖ q) ≤ log t + c log log t.

    KL is the divergence of `family`, by default the environment's. Bernoulli's serves for any
    rewards in [0, 1]. Its regret approaches `lai_robbins_constant` times log t; on `Beta` arms,
    that is the larger constant of `Bernoulli` arms with the same means.

    Garivier and Cappé (2011), The KL-UCB algorithm for bounded stochastic bandits and beyond.

    >>> kx.bandits.KLUCB(family="poisson").family
    'poisson'
    """

    c: ArrayLike = field(default=0.0, kw_only=True)
    _ranges = (("c", Checks.non_negative),)

    def _indices(self, state: InFamily, context: PyTree) -> jax.Array:
        arms = state.arms
        level = arms.log_steps + self.c * arithmetic.log(jnp.maximum(arms.log_steps, 1))
        radius = computed_once(level) / arms.counts
        return arms.untried_first(upper_limit(state.family, arms.means, radius, state.scale))


class IMED(Maximizing, UsingDivergence):
    """Plays the arm with the least n KL(m ‖ m*) + log n, where m* is the best sample mean.

    KL is the divergence of `family`, as in `KLUCB`. It has the same asymptotic regret, and solves
    no equation.

    Honda and Takemura (2015), Non-asymptotic analysis of a new bandit algorithm for semi-bounded
    rewards.

    >>> kx.bandits.IMED()
    IMED(family=None)
    """

    def _indices(self, state: InFamily, context: PyTree) -> jax.Array:
        arms = state.arms
        means = computed_once(arms.means)
        evidence = jnp.where(means == means.max(), 0, state.divergence(means, means.max()))
        return arms.untried_first(-(arms.counts * evidence + arithmetic.log(arms.counts)))
