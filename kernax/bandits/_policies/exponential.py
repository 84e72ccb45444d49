"""Exponential weights on arms or on experts. The symbols are those of `adversarial`."""

import math

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.record import positive
from kernax._core.transforms.compile import exact_products
from kernax.bandits._interface import Choice, Feedback, Problem, context_of
from kernax.bandits._policies.adversarial import Randomized, Weights
from kernax.bandits._policies.builtin import supported
from kernax.bandits._random.draws import draw


def _trade_off(choices: int, rate: jax.Array, variance: float) -> jax.Array:
    return (math.log(choices) / rate if choices > 1 else 0) + rate * variance


class Hedge(Randomized):
    """Sees the reward of every arm, and multiplies each weight by exp(rate · reward).

    The default rate is √(8 log K / T), for an expected regret of at most √(T log K / 2).

    Freund and Schapire (1997), A decision-theoretic generalization of on-line learning.

    >>> kx.bandits.Hedge(rate=0.1)
    Hedge(rate=0.1)
    """

    rate: ArrayLike | None = positive(default=None)

    def init(self, problem: Problem) -> Weights:
        arms = problem.n_arms
        rate = math.sqrt(8 * arms) * self._base_rate(problem) if self.rate is None else self.rate
        return self._equal_weights(problem, arms, rate)

    def update(self, state: Weights, feedback: Feedback) -> Weights:
        if feedback.rewards is None:
            raise ValueError(
                "Hedge needs the rewards of all arms, but Feedback.rewards is None. "
                "Use Exp3 where only the played arm's is revealed."
            )
        return state.add(state.rate * supported("bounded", jnp.asarray(feedback.rewards)))

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        variance = self._require_horizon(problem) / 8
        return _trade_off(problem.n_arms, self.init(problem).rate, variance)


class Exp3(Randomized):
    """Multiplies the played arm's weight by exp(-rate · ℓ / p).

    The default rate is √(2 log K / (T K)), for an expected regret of at most √(2 T K log K). This
    is the form with losses, which needs no forced exploration.

    Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem;
    Bubeck and Cesa-Bianchi (2012), Regret analysis of stochastic and nonstochastic bandits.

    >>> kx.bandits.Exp3().init(kx.bandits.Problem(2, horizon=100)).probabilities.tolist()
    [0.5, 0.5]
    """

    rate: ArrayLike | None = positive(default=None)

    def init(self, problem: Problem) -> Weights:
        rate = math.sqrt(2) * self._base_rate(problem) if self.rate is None else self.rate
        return self._equal_weights(problem, problem.n_arms, rate)

    def update(self, state: Weights, feedback: Feedback) -> Weights:
        estimate = (1 - self._reward(feedback)) / self._weight(state, feedback.arm)
        return state.add(state.one_hot(feedback.arm, -state.rate * estimate))

    def _weight(self, state: Weights, arm: jax.Array) -> jax.Array:
        return state.probabilities[arm]

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        variance = self._require_horizon(problem) * problem.n_arms / 2
        return _trade_off(problem.n_arms, self.init(problem).rate, variance)


class Exp3IX(Exp3):
    """`Exp3` with the estimate ℓ / (p + rate / 2), whose bias keeps its variance small.

    At the default rate, √(2 log K / (T K)), the regret is with probability 1 - δ at most
    2 √(2 K T log K) + (√(2 K T / log K) + 1) log(2/δ).

    Neu (2015), Explore no more: improved high-probability regret bounds for non-stochastic bandits.

    >>> kx.bandits.Exp3IX()
    Exp3IX(rate=None)
    """

    def _weight(self, state: Weights, arm: jax.Array) -> jax.Array:
        return state.probabilities[arm] + state.rate / 2

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        self._require_tuned()
        spread = math.sqrt(2) / self._base_rate(problem)
        return 2 * spread * math.log(problem.n_arms) + (spread + 1) * arithmetic.log(2 / delta)


class Exp4(Randomized):
    """`Exp3` over M experts, whose advice is the context: `(M, K)`, a distribution in each row.

    It plays the weighted mean of the advice, and multiplies the weight of expert m by
    exp(-rate · advice[m, arm] · ℓ / p). The default rate is √(2 log M / (T K)), for an expected
    regret against the best expert of at most √(2 T K log M).

    Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem.

    >>> kx.bandits.Exp4()
    Exp4(rate=None)
    """

    rate: ArrayLike | None = positive(default=None)

    def init(self, problem: Problem) -> Weights:
        shape = getattr(problem.context, "shape", None)
        if problem.context_kind not in (None, "advice") or (shape or ())[1:] != (problem.n_arms,):
            raise ValueError(
                f"Exp4 needs advice of shape (n_experts, {problem.n_arms}) as its context. "
                "Wrap the environment in ExpertAdvice."
            )
        experts, rate = len(problem.context), self.rate
        if rate is None:
            steps = self._require_horizon(problem)
            rate = math.sqrt(2 * math.log(experts) / steps / problem.n_arms)
        return self._equal_weights(problem, experts, rate)

    def _count_arms(self, state: Weights, feedback: Feedback) -> int:
        return len(context_of(self, feedback)[0])

    @exact_products
    def select(self, key: jax.Array, state: Weights, context: PyTree) -> Choice[Weights]:
        advice = jnp.asarray(context, float)
        sound = jnp.all(advice >= 0) & jnp.all(jnp.abs(advice.sum(axis=1) - 1) < 1e-3)
        return jnp.where(sound, draw(key, state.probabilities @ advice), -1), state

    @exact_products
    def probabilities(self, state: Weights, context: PyTree) -> jax.Array:
        return state.probabilities @ jnp.asarray(context, float)

    def update(self, state: Weights, feedback: Feedback) -> Weights:
        support = jnp.asarray(context_of(self, feedback), float).T[feedback.arm]
        estimate = (1 - self._reward(feedback)) / jnp.sum(state.probabilities * support)
        return state.add(-state.rate * estimate * support)

    def _bound(self, problem: Problem, delta: jax.Array) -> jax.Array:
        state, variance = self.init(problem), self._require_horizon(problem) * problem.n_arms / 2
        return _trade_off(len(state.probabilities), state.rate, variance)
