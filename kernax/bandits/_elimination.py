"""Methods that find the best arm in rounds: pull the remaining arms equally, then drop some.

The (ε, δ) methods return, with probability at least 1 - δ, an arm whose mean is within ε of the
best. Their formulas are for rewards in [0, 1]; for Gaussian rewards ε is measured in units of twice
the standard deviation.
"""

import math
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import ArrayLike, PyTree
from kernax._core.checks import Checks
from kernax._core.record import Record, data, positive, static
from kernax.bandits._averages import Averages, Builtin, if_valid, supported, within_open_unit
from kernax.bandits._identify import Identifier
from kernax.bandits._interface import Environment, Feedback, Problem
from kernax.bandits._random import as_threefry, bits, random_argmax
from kernax.bandits._round import choose
from kernax.bandits._stochastic import Stochastic
from kernax.bandits._sums import Sum

_ORDER_SALT = 8


class Noise(Record):
    """What Hoeffding's inequality needs to know of the rewards."""

    width: jax.Array = data()  # Of their range, or of one with the same tail bound.
    family: str = static()

    @classmethod
    def of(cls, method: Builtin, problem: Problem) -> "Noise":
        method._require_family(problem, "bernoulli", "bounded", "gaussian", instead="TrackAndStop")
        if problem.family == "gaussian":
            return cls(2 * jnp.max(jnp.asarray(problem.scale, float)), "gaussian")
        return cls(jnp.ones(()), "bounded")


class _Rounds(NamedTuple):
    active: jax.Array  # (n_arms,)
    number: jax.Array  # Of the rounds that have ended.
    quota: jax.Array  # The pulls of each active arm in this round.
    current: Averages  # Of this round.
    totals: Sum  # (n_arms,): the rewards that the last decision rested on,
    pulls: Sum  # and their number for each active arm.
    order: jax.Array  # (n_arms,): random, to break ties.
    noise: Noise

    @property
    def means(self) -> jax.Array:
        return self.totals.value / jnp.maximum(self.pulls.value, 1)

    def top(self, count: jax.Array) -> jax.Array:
        """The `count` active arms with the highest means."""
        places = jnp.arange(len(self.active))
        order = jnp.lexsort((self.order, -self.means, ~self.active))
        return places.at[order].set(places) < count


class _InRounds(Identifier, Builtin):
    _always_stops = True
    _forgets = False  # Whether a decision rests on the last round alone.

    def _quota(self, state: _Rounds) -> jax.Array:
        """The pulls of each active arm in the coming round."""
        raise NotImplementedError

    def _survivors(self, state: _Rounds) -> jax.Array:
        raise NotImplementedError

    def _noise(self, problem: Problem) -> Noise:
        return Noise.of(self, problem)

    def init(self, problem: Problem) -> _Rounds:
        n_arms = problem.n_arms
        state = _Rounds(
            active=jnp.ones(n_arms, bool),
            number=jnp.int32(0),
            quota=jnp.zeros(()),
            current=Averages.empty(problem),
            totals=Sum.zeros(n_arms),
            pulls=Sum.zeros(),
            order=jnp.zeros(n_arms, np.uint32),
            noise=self._noise(problem),
        )
        return state._replace(quota=jnp.asarray(self._quota(state), float))

    def _shuffle(self, key: jax.Array, state: _Rounds) -> _Rounds:
        return state._replace(order=bits(key, jnp.arange(len(state.active)), _ORDER_SALT))

    def _end_round(self, state: _Rounds, means: jax.Array) -> _Rounds:
        totals, pulls = state.totals, state.pulls
        if self._forgets:
            totals, pulls = jax.tree.map(jnp.zeros_like, (totals, pulls))
        state = state._replace(
            number=state.number + 1,
            current=jax.tree.map(jnp.zeros_like, state.current),
            totals=totals.add(state.quota * means),
            pulls=pulls.add(state.quota),
        )
        state = state._replace(active=state.active & self._survivors(state))
        return state._replace(quota=jnp.asarray(self._quota(state), float))

    def select(self, key: jax.Array, state: _Rounds, context: PyTree) -> tuple[jax.Array, _Rounds]:
        arm = random_argmax(key, jnp.where(state.active, -state.current.pulls, -(2**31)))
        return jnp.where(self._is_sound(state), arm, -1), self._shuffle(key, state)

    def _is_sound(self, state: _Rounds) -> jax.Array:
        rewards = state.totals.value + state.current.rewards.value
        return jnp.isfinite(rewards.sum()) & ((state.quota >= 1) | self.stopped(state))

    @if_valid
    def update(self, state: _Rounds, feedback: Feedback) -> _Rounds:
        current = state.current.add(feedback.arm, supported(state.noise.family, feedback.reward))
        state = state._replace(current=current)
        over = jnp.all(~state.active | (current.pulls >= state.quota)) & ~self.stopped(state)
        return choose(over, self._end_round(state, current.means), state)

    def _leap(self, key: jax.Array, state: _Rounds, environment: Environment) -> Any:
        if not isinstance(environment, Stochastic):
            return None
        means = environment._draw_averages(key, jnp.where(state.active, state.quota, 1))
        if means is None:
            return None
        pulls = state.quota * state.active.sum()
        return self._end_round(self._shuffle(key, state), means), pulls

    def stopped(self, state: _Rounds) -> jax.Array:
        return state.active.sum() <= 1

    def recommend(self, key: jax.Array, state: _Rounds) -> jax.Array:
        pulls = state.pulls.value + state.current.pulls
        means = (state.totals.value + state.current.rewards.value) / jnp.maximum(pulls, 1)
        arm = random_argmax(key, jnp.where(state.active, means, -jnp.inf))
        return jnp.where(self._is_sound(state), arm, -1)


class _Confident(_InRounds):
    epsilon: ArrayLike = positive()
    delta: ArrayLike = field()

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        within_open_unit(checks, f"{name}.delta", self.delta)


class UniformSampling(_Confident):
    """An (ε, δ) method: pulls each of K arms (4/ε²) log(2K/δ) times, and picks the best mean.

    Even-Dar, Mannor and Mansour (2006), Action elimination and stopping conditions for the
    multi-armed bandit and reinforcement learning problems, where it is the naive algorithm.

    >>> kx.bandits.UniformSampling(0.1, 0.05)
    UniformSampling(epsilon=0.1, delta=0.05)
    """

    def _quota(self, state: _Rounds) -> jax.Array:
        level = jnp.log(2 * len(state.active) / self.delta)
        return jnp.ceil(4 * (state.noise.width / self.epsilon) ** 2 * level)

    def _survivors(self, state: _Rounds) -> jax.Array:
        return state.top(jnp.int32(1))


class MedianElimination(_Confident):
    """An (ε, δ) method with O((K/ε²) log(1/δ)) pulls, the least possible order, for K arms.

    Round l pulls each arm (4/εₗ²) log(3/δₗ) times and drops the worse half, where ε₁ = ε/4,
    δ₁ = δ/2, and each round multiplies them by 3/4 and 1/2. The constant is huge.

    Even-Dar, Mannor and Mansour (2006), Action elimination and stopping conditions for the
    multi-armed bandit and reinforcement learning problems.

    >>> kx.bandits.MedianElimination(0.1, 0.05)
    MedianElimination(epsilon=0.1, delta=0.05)
    """

    _forgets = True

    def _quota(self, state: _Rounds) -> jax.Array:
        number = state.number.astype(float)
        epsilon, delta = self.epsilon / 4 * 0.75**number, self.delta / 2 * 0.5**number
        return jnp.ceil(4 * (state.noise.width / epsilon) ** 2 * jnp.log(3 / delta))

    def _survivors(self, state: _Rounds) -> jax.Array:
        return state.top((state.active.sum() + 1) // 2)


class SuccessiveElimination(_Confident):
    """An (ε, δ) method that pulls each arm once a round, and drops those that are surely worse.

    After t rounds with K arms, it drops any whose sample mean trails the best by more than
    2r = 2 √(log(4 K t²/δ) / (2t)). It stops at one arm, or once 2r ≤ ε. With ε = 0 it seeks the
    best arm itself, and never stops if two are tied.

    Even-Dar, Mannor and Mansour (2006), Action elimination and stopping conditions for the
    multi-armed bandit and reinforcement learning problems.

    >>> kx.bandits.SuccessiveElimination(0, 0.05)
    SuccessiveElimination(epsilon=0.0, delta=0.05)
    """

    epsilon: ArrayLike = field()
    _always_stops = False

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        checks.non_negative(f"{name}.epsilon", self.epsilon)

    def _quota(self, state: _Rounds) -> jax.Array:
        return jnp.ones(())

    def _survivors(self, state: _Rounds) -> jax.Array:
        rounds = state.number.astype(float)
        level = jnp.log(4 * len(state.active) / self.delta) + 2 * jnp.log(rounds)
        margin = state.noise.width * jnp.sqrt(2 * level / rounds)
        means = jnp.where(state.active, state.means, -jnp.inf)
        leader = random_argmax(as_threefry(jnp.resize(state.order, (2,))), means)
        alone = jnp.arange(len(means)) == leader
        return jnp.where(margin <= self.epsilon, alone, means[leader] - means <= margin)


class _OnBudget(_InRounds):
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

    def _quota(self, state: _Rounds) -> jax.Array:
        rounds = max(1, math.ceil(math.log2(len(state.active))))
        return self.budget // (state.active.sum() * rounds)

    def _survivors(self, state: _Rounds) -> jax.Array:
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

    def _needs(self, state: _Rounds) -> jax.Array:
        """The pulls that each arm needs before one of k is dropped, for k = 2, ..., K."""
        sizes = np.arange(2, len(state.active) + 1)
        shares = sizes * (0.5 + np.sum(1 / sizes))
        return jnp.ceil((self.budget - len(state.active)) / shares)

    def _quota(self, state: _Rounds) -> jax.Array:
        lacking = self._needs(state) - state.pulls.value
        return jnp.min(lacking, where=lacking > 0, initial=self.budget) * (
            self.budget > len(state.active)
        )

    def _survivors(self, state: _Rounds) -> jax.Array:
        # On a small budget one round can meet the needs of several.
        return state.top(1 + jnp.sum(self._needs(state) > state.pulls.value))
