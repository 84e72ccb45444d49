"""Methods that eliminate arms in rounds, within a given number of pulls."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive
from kernax.bandits._identification.elimination import InRounds, Noise, Rounds
from kernax.bandits._interface import Problem


class _OnBudget(InRounds):
    budget: ArrayLike = positive()

    def _noise(self, problem: Problem) -> Noise:
        return Noise(jnp.ones(()), "gaussian")  # It only ranks, so any finite rewards will do.

    def _least_budget(self, n_arms: int) -> int:
        raise NotImplementedError

    def _check_arms(self, checks: Checks, n_arms: int) -> None:
        least = self._least_budget(n_arms)
        wanted = f"at least {least} for {n_arms} arms"
        checks.each("method.budget", self.budget, lambda pulls: pulls >= least, wanted)


class SuccessiveHalving(_OnBudget):
    """Divides `budget` pulls equally among ⌈log₂ K⌉ rounds, each of which drops the worse half.

    For rewards in [0, 1] it errs with probability at most 3 log₂K exp(-budget / (8 H log₂K)), where
    H is the largest i / Δᵢ² over the arms in order of their gaps.

    Karnin, Koren and Somekh (2013), Almost optimal exploration in multi-armed bandits.

    >>> kx.bandits.SuccessiveHalving(1000)
    SuccessiveHalving(budget=1000.0)
    """

    _forgets = True

    def _least_budget(self, n_arms: int) -> int:
        return n_arms * math.ceil(math.log2(n_arms))

    def _quota(self, state: Rounds) -> jax.Array:
        rounds = max(1, math.ceil(math.log2(len(state.active))))
        return self.budget // (state.active.sum() * rounds)

    def _survivors(self, state: Rounds) -> jax.Array:
        return state.top((state.active.sum() + 1) // 2)


class SuccessiveRejects(_OnBudget):
    """Drops the worst of k arms once each has had ⌈(budget - K) / (k L)⌉ pulls, for k = K, ..., 2.

    Here L = 1/2 + Σ 1/k. For rewards in [0, 1] it errs with probability at most
    K (K - 1) exp(-(budget - K) / (L H)) / 2, with H as in `SuccessiveHalving`.

    Audibert, Bubeck and Munos (2010), Best arm identification in multi-armed bandits.

    >>> kx.bandits.SuccessiveRejects(1000)
    SuccessiveRejects(budget=1000.0)
    """

    def _least_budget(self, n_arms: int) -> int:
        return n_arms + 1

    def _needs(self, state: Rounds) -> jax.Array:
        """The pulls that each arm needs before one of k is dropped, for k = 2, ..., K."""
        sizes = np.arange(2, len(state.active) + 1)
        shares = sizes * (0.5 + np.sum(1 / sizes))
        spare = self.budget - len(state.active)
        nearest = jnp.round(spare / shares)  # A quotient that is whole may be rounded up.
        return nearest + (nearest * shares < spare)

    def _quota(self, state: Rounds) -> jax.Array:
        lacking = self._needs(state) - state.pulls.value
        least = jnp.min(lacking, where=lacking > 0, initial=self.budget)
        return least * (self.budget > len(state.active))

    def _survivors(self, state: Rounds) -> jax.Array:
        # On a small budget one round can meet the needs of several.
        return state.top(1 + jnp.sum(self._needs(state) > state.pulls.value))
