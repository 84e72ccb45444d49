"""Exponential weights mixed with uniform play. The symbols are those of `adversarial`."""

import math
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive, static
from kernax.bandits._checks import within_unit
from kernax.bandits._interface import Feedback, Problem
from kernax.bandits._policies.adversarial import Randomized, Weights


class _Mixture(NamedTuple):
    probabilities: jax.Array
    weights: Weights
    exploration: jax.Array
    bias: jax.Array


class Exp3P(Randomized):
    """Exponential weights on the optimistic estimates (reward · [played] + bias) / probability.

    It plays uniformly with probability `exploration`. With s = √(log K / (T K)) the defaults are
    rate = 0.95 s, exploration = 1.05 K s and bias = s. The regret is then with probability 1 - δ at
    most 5.15 √(T K log K) + log(1/δ) / s.

    Auer, Cesa-Bianchi, Freund and Schapire (2002), as tuned by Bubeck and Cesa-Bianchi (2012).

    >>> kx.bandits.Exp3P(exploration=0.1)
    Exp3P(rate=None, exploration=0.1, bias=None)
    """

    rate: ArrayLike | None = positive(default=None)
    exploration: ArrayLike | None = positive(default=None, kw_only=True)
    bias: ArrayLike | None = field(default=None, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        for label, value in (("exploration", self.exploration), ("bias", self.bias)):
            if value is not None:
                within_unit(checks, f"{name}.{label}", value)

    def init(self, problem: Problem) -> _Mixture:
        def tuned(given: ArrayLike, multiple: float) -> jax.Array:
            value = multiple * self._base_rate(problem) if given is None else given
            return jnp.asarray(value, float)

        weights = self._equal_weights(problem, problem.n_arms, tuned(self.rate, 0.95))
        exploration = jnp.minimum(tuned(self.exploration, 1.05 * problem.n_arms), 1)
        return _Mixture(weights.probabilities, weights, exploration, tuned(self.bias, 1))

    def update(self, state: _Mixture, feedback: Feedback) -> _Mixture:
        gains = state.weights.one_hot(feedback.arm, self._reward(feedback)) + state.bias
        weights = state.weights.add(state.weights.rate * gains / state.probabilities)
        mixed = _with_uniform(weights.probabilities, state.exploration)
        return state._replace(probabilities=mixed, weights=weights)

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        self._require_tuned()
        return (5.15 * math.log(problem.n_arms) - arithmetic.log(delta)) / self._base_rate(problem)


def _with_uniform(probabilities: jax.Array, exploration: jax.Array) -> jax.Array:
    return (1 - exploration) * probabilities + exploration / len(probabilities)


class _Shares(NamedTuple):
    probabilities: jax.Array
    weights: jax.Array  # They sum to 1, and sharing keeps them from underflowing.
    exploration: jax.Array
    sharing: jax.Array


class Exp3S(Randomized):
    """Competes with the best sequence of arms that changes at most `switches` times.

    It plays uniformly with probability γ = `exploration`. The played arm's weight is multiplied by
    exp(γ reward / (K p)), and each arm then gains e · `sharing` / K of the total. With
    c = (switches + 1) log(K T) + e the defaults are γ = √(K c / ((e - 1) T)) and sharing = 1 / T,
    for an expected regret of at most 2 √((e - 1) K T c).

    Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem.

    >>> kx.bandits.Exp3S(switches=3)
    Exp3S(switches=3, exploration=None, sharing=None)
    """

    switches: int = static()
    exploration: ArrayLike | None = positive(default=None, kw_only=True)
    sharing: ArrayLike | None = positive(default=None, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        as_size(f"{name}.switches", self.switches, minimum=0)
        if self.exploration is not None:
            within_unit(checks, f"{name}.exploration", self.exploration)

    def _tuned_exploration(self, problem: Problem) -> float:
        arms, steps = problem.n_arms, self._require_horizon(problem)
        complexity = (self.switches + 1) * math.log(arms * steps) + math.e
        return math.sqrt(arms * complexity / ((math.e - 1) * steps))

    def init(self, problem: Problem) -> _Shares:
        equal = self._equal_weights(problem, problem.n_arms, 0).probabilities
        gamma, alpha = self.exploration, self.sharing
        gamma = min(1, self._tuned_exploration(problem)) if gamma is None else gamma
        alpha = 1 / self._require_horizon(problem) if alpha is None else alpha
        return _Shares(equal, equal, jnp.asarray(gamma, float), jnp.asarray(alpha, float))

    def update(self, state: _Shares, feedback: Feedback) -> _Shares:
        arms, estimate = len(state.weights), self._reward(feedback)
        estimate /= state.probabilities[feedback.arm]
        growth = arithmetic.exp(state.exploration * estimate / arms)
        weights = state.weights.at[feedback.arm].mul(growth) + math.e * state.sharing / arms
        weights /= weights.sum()
        return state._replace(
            probabilities=_with_uniform(weights, state.exploration), weights=weights
        )

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        self._require_tuned()
        steps = self._require_horizon(problem)
        return jnp.array(2 * (math.e - 1) * steps * self._tuned_exploration(problem))
