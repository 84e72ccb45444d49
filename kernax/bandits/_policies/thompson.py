"""Policies that play the arm that is best in a draw from the posterior."""

from dataclasses import field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.arms import computed_once
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive
from kernax.bandits._checks import require_per_arm
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.averages import Averages, Averaging
from kernax.bandits._policies.builtin import Builtin, supported
from kernax.bandits._random.draws import among_best, normal, random_argmax, redraw, uniform
from kernax.bandits._random.samplers import logit_beta

COIN_SALT = 4


class Trials(NamedTuple):
    successes: jax.Array  # (n_arms,), integers.
    failures: jax.Array
    coin: jax.Array  # Uniform, drawn by `select` to round the next reward. NaN after a bad reward.


class BetaPosterior(Builtin):
    """A policy with independent Beta(alpha, beta) priors on the means of rewards in [0, 1].

    A reward r counts as a success with probability r, which keeps its mean.
    """

    if TYPE_CHECKING:  # The subclasses declare the fields, each in its own order.

        @property
        def alpha(self) -> ArrayLike: ...
        @property
        def beta(self) -> ArrayLike: ...

    _arrays: ClassVar[tuple[str, ...]] = ("alpha", "beta")

    def init(self, problem: Problem) -> Trials:
        self._require_bounded(problem, instead="GaussianThompson or KLUCB")
        require_per_arm("alpha", self.alpha, problem.n_arms)
        require_per_arm("beta", self.beta, problem.n_arms)
        zeros = jnp.zeros(problem.n_arms, np.int32)
        return Trials(zeros, zeros, jnp.array(0.5, float))

    def select(self, key: jax.Array, state: Trials, context: PyTree) -> Choice[Trials]:
        alpha, beta = state.successes + self.alpha, state.failures + self.beta
        arm = random_argmax(key, self._scores(key, state, alpha, beta))
        spoilt = jnp.isnan(state.coin)
        coin = jnp.where(spoilt, jnp.nan, uniform(key, salt=COIN_SALT))
        return jnp.where(spoilt, -1, arm), state._replace(coin=coin)

    def _scores(
        self, key: jax.Array, state: Trials, alpha: jax.Array, beta: jax.Array
    ) -> jax.Array:
        """A score for each arm, given the parameters of its posterior."""
        raise NotImplementedError

    def update(self, state: Trials, feedback: Feedback) -> Trials:
        reward = supported("bounded", feedback.reward)
        coin = computed_once(jnp.where(jnp.isnan(reward), jnp.nan, state.coin))
        played, won = jnp.arange(len(state.successes)) == feedback.arm, coin < reward
        successes, failures = state.successes + (played & won), state.failures + (played & ~won)
        return Trials(successes, failures, redraw(coin))  # Another reward may come before a choice.


class BetaIndex(BetaPosterior):
    """One whose scores need no key."""

    def probabilities(self, state: Trials, context: PyTree) -> jax.Array:
        alpha, beta = state.successes + self.alpha, state.failures + self.beta
        return among_best(self._scores(jax.random.key(0), state, alpha, beta))


class Thompson(BetaPosterior):
    """Plays the arm with the largest draw from Beta(alpha + successes, beta + failures).

    `alpha` and `beta` are single numbers, or one for each arm. A reward r in [0, 1] counts as a
    success with probability r. On Bernoulli arms its regret approaches `lai_robbins_constant` times
    log t.

    Thompson (1933); Agrawal and Goyal (2012), Analysis of Thompson sampling for the multi-armed
    bandit problem.

    >>> kx.bandits.Thompson()
    Thompson(alpha=1.0, beta=1.0)
    """

    alpha: ArrayLike = positive(default=1.0)
    beta: ArrayLike = positive(default=1.0)

    def _scores(
        self, key: jax.Array, state: Trials, alpha: jax.Array, beta: jax.Array
    ) -> jax.Array:
        small = jnp.any(jnp.minimum(self.alpha, self.beta) < 1)
        return logit_beta(key, alpha, beta, jnp.arange(len(alpha)), small=small)


class _Normal(NamedTuple):
    arms: Averages
    noise: jax.Array  # The standard deviation of a reward.


class GaussianThompson(Averaging):
    """Thompson sampling for Gaussian rewards, with N(prior_mean, prior_scale²) priors on the means.

    After n pulls with sum s an arm's posterior has precision p = 1/prior_scale² + n/σ² and mean
    (prior_mean/prior_scale² + s/σ²)/p. The noise σ is `scale`, by default the environment's, or 1.
    Each parameter is a single number, or one for each arm.

    Agrawal and Goyal (2013), Further optimal regret bounds for Thompson sampling.

    >>> kx.bandits.GaussianThompson(prior_scale=10)
    GaussianThompson(prior_mean=0.0, prior_scale=10.0, scale=None)
    """

    prior_mean: ArrayLike = field(default=0.0)
    prior_scale: ArrayLike = positive(default=1.0)
    scale: ArrayLike | None = positive(default=None, kw_only=True)
    _arrays = ("prior_mean", "prior_scale", "scale")

    def _check(self, checks: Checks, name: str) -> None:
        checks.finite(f"{name}.prior_mean", self.prior_mean)

    def init(self, problem: Problem) -> _Normal:
        self._require_family(problem, "gaussian", "bernoulli", "bounded", instead="KLUCB or IMED")
        for name in self._arrays:
            require_per_arm(name, getattr(self, name), problem.n_arms)
        noise = problem.scale if self.scale is None else self.scale
        return _Normal(Averages.empty(problem), jnp.asarray(noise, float))

    def select(self, key: jax.Array, state: _Normal, context: PyTree) -> Choice[_Normal]:
        arms, noise = state
        prior_pulls = (noise / self.prior_scale) ** 2
        pulls = prior_pulls + arms.pulls
        means = (prior_pulls * self.prior_mean + arms.rewards.value) / pulls
        draws = means + noise / jnp.sqrt(pulls) * normal(key, jnp.arange(len(pulls)))
        return random_argmax(key, draws), state
