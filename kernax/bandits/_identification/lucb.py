"""The search for the best arm that sets a lower confidence limit against the upper ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax.bandits._checks import within_open_unit
from kernax.bandits._identification.elimination import Noise
from kernax.bandits._identification.identify import Identifier
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.averages import Averages
from kernax.bandits._policies.builtin import Builtin, supported
from kernax.bandits._random.draws import fold_in, random_argmax


class _Duel(NamedTuple):
    arms: Averages
    challenger: jax.Array  # The second pull of this round, or -1 between rounds.
    noise: Noise


class LUCB(Identifier, Builtin):
    """An (ε, δ) method whose rounds pull the best sample mean and its strongest challenger.

    That is the other arm with the highest upper limit. In round t with K arms, an arm with n pulls
    has limits at ± √(log(5 K t⁴/(4δ)) / (2n)). It stops once the challenger's upper limit is within
    ε of the leader's lower one; ε may be 0. The rewards are in [0, 1], or Gaussian.

    Kalyanakrishnan, Tewari, Auer and Stone (2012), PAC subset selection in stochastic multi-armed
    bandits.

    >>> kx.bandits.LUCB(0.1, 0.05)
    LUCB(epsilon=0.1, delta=0.05)
    """

    epsilon: ArrayLike
    delta: ArrayLike
    _ranges = ("epsilon", Checks.non_negative), ("delta", within_open_unit)

    def init(self, problem: Problem) -> _Duel:
        return _Duel(Averages.empty(problem), jnp.int32(-1), Noise.of(self, problem))

    def _radii(self, state: _Duel) -> jax.Array:
        arms, n_arms = state.arms, len(state.arms.pulls)
        rounds = (arms.steps.astype(float) + n_arms) / 2  # The first pulls are a round each.
        level = arithmetic.log(1.25 * n_arms / self.delta)
        level += 4 * arithmetic.log(jnp.maximum(rounds, 1))
        radii = state.noise.width * jnp.sqrt(level / 2 / arms.counts)
        return jnp.where(arms.pulls > 0, radii, jnp.inf)

    def _rivals(self, state: _Duel, leader: jax.Array) -> jax.Array:
        """The upper limits of the other arms."""
        limits = state.arms.means + self._radii(state)
        return jnp.where(jnp.arange(len(limits)) == leader, -jnp.inf, limits)

    def select(self, key: jax.Array, state: _Duel, context: PyTree) -> Choice[_Duel]:
        leader = state.arms.best(key, state.arms.means)
        challenger = random_argmax(fold_in(key, 0), self._rivals(state, leader))
        opens = (state.challenger < 0) & (state.arms.pulls.min() > 0)
        arm = jnp.where(state.challenger < 0, leader, state.challenger)
        return arm, state._replace(challenger=jnp.where(opens, challenger, -1))

    def update(self, state: _Duel, feedback: Feedback) -> _Duel:
        reward = supported(state.noise.family, feedback.reward)
        return state._replace(arms=state.arms.add(feedback.arm, reward))

    def _leader(self, state: _Duel) -> jax.Array:
        return jnp.argmax(state.arms.means)

    def stopped(self, state: _Duel) -> jax.Array:
        leader = self._leader(state)
        lower = (state.arms.means - self._radii(state))[leader]
        return (state.challenger < 0) & (self._rivals(state, leader).max() - lower < self.epsilon)

    def recommend(self, key: jax.Array, state: _Duel) -> jax.Array:
        # The guarantee is for the very arm that met the stopping rule.
        return jnp.where(self.stopped(state), self._leader(state), state.arms.recommend(key))
