"""The search for the best arm in rounds: pull the remaining arms equally, then drop some."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.record import Record, data, static
from kernax.bandits._environments.stochastic import is_stochastic
from kernax.bandits._identification.identify import Identifier
from kernax.bandits._interface import Choice, Environment, Feedback, Problem
from kernax.bandits._policies.averages import Averages
from kernax.bandits._policies.builtin import Builtin, supported
from kernax.bandits._random.draws import bits, random_argmax
from kernax.bandits._simulator.round import tree_where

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


class Rounds(NamedTuple):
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


class InRounds(Identifier, Builtin):
    """A method that says how long each round is, and which arms survive it."""

    _always_stops = True
    _forgets = False  # Whether a decision rests on the last round alone.

    def _quota(self, state: Rounds) -> jax.Array:
        """The pulls of each active arm in the coming round."""
        raise NotImplementedError

    def _survivors(self, state: Rounds) -> jax.Array:
        raise NotImplementedError

    def _noise(self, problem: Problem) -> Noise:
        return Noise.of(self, problem)

    def init(self, problem: Problem) -> Rounds:
        n_arms = problem.n_arms
        state = Rounds(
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

    def _shuffle(self, key: jax.Array, state: Rounds) -> Rounds:
        return state._replace(order=bits(key, jnp.arange(len(state.active)), _ORDER_SALT))

    def _end_round(self, state: Rounds, means: jax.Array) -> Rounds:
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

    def select(self, key: jax.Array, state: Rounds, context: PyTree) -> Choice[Rounds]:
        arm = random_argmax(key, jnp.where(state.active, -state.current.pulls, -(2**31)))
        return jnp.where(self._is_sound(state), arm, -1), self._shuffle(key, state)

    def _is_sound(self, state: Rounds) -> jax.Array:
        rewards = state.totals.value + state.current.rewards.value
        return jnp.isfinite(rewards.sum()) & ((state.quota >= 1) | self.stopped(state))

    def update(self, state: Rounds, feedback: Feedback) -> Rounds:
        current = state.current.add(feedback.arm, supported(state.noise.family, feedback.reward))
        state = state._replace(current=current)
        over = jnp.all(~state.active | (current.pulls >= state.quota)) & ~self.stopped(state)
        return tree_where(over, self._end_round(state, current.means), state)

    def _pulls_in_bulk(self, environment: Environment) -> bool:
        return is_stochastic(environment) and hasattr(environment, "_draw_averages")

    def _round_counts(self, state: Rounds) -> ArrayLike:
        """The pulls of each arm in the coming round, or 1 if it has been dropped."""
        return jnp.where(state.active, state.quota, 1)

    def _pull_many(self, key: jax.Array, state: Rounds, arms: Any) -> tuple[Rounds, jax.Array]:
        means = arms._draw_averages(key, self._round_counts(state))
        pulls = state.quota * state.active.sum()
        return self._end_round(self._shuffle(key, state), means), pulls

    def stopped(self, state: Rounds) -> jax.Array:
        return state.active.sum() <= 1

    def recommend(self, key: jax.Array, state: Rounds) -> jax.Array:
        pulls = state.pulls.value + state.current.pulls
        means = (state.totals.value + state.current.rewards.value) / jnp.maximum(pulls, 1)
        arm = random_argmax(key, jnp.where(state.active, means, -jnp.inf))
        return jnp.where(self._is_sound(state), arm, -1)
