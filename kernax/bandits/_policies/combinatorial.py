"""Policies that play a set of arms, and see the reward of each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive
from kernax.bandits._checks import require_per_arm
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.averages import Averages
from kernax.bandits._policies.builtin import Builtin, as_pulls, supported
from kernax.bandits._policies.thompson import COIN_SALT, Trials
from kernax.bandits._random.draws import random_top, redraw, uniform
from kernax.bandits._random.samplers import logit_beta


class _OfSets(NamedTuple):
    arms: PyTree  # What it has learnt of each.
    example: jax.Array  # An action, for its size.


class _SemiBandit(Builtin):
    _actions = ("arms",)

    def _as_pull(self, checks: Checks, state: _OfSets, feedback: Feedback) -> Feedback:
        shapes = np.shape(feedback.arm), np.shape(feedback.rewards)
        if shapes != (state.example.shape,) * 2:
            raise ValueError(
                f"The feedback's arm and rewards must both have shape {state.example.shape}, but "
                f"have shapes {shapes[0]} and {shapes[1]}."
            )
        arms = on_host(feedback.arm)
        if feedback.valid is None:
            checks.require((arms[:, None] == arms[None]).sum() == len(arms), "An arm is repeated.")
            checks.finite("feedback.rewards", feedback.rewards)
        return as_pulls(checks, feedback, self._count_arms(state, feedback))


def _by_arm(arms: jax.Array, rewards: jax.Array, n_arms: int) -> tuple[jax.Array, jax.Array]:
    """Whether each arm was played, and what it paid."""
    played = jnp.arange(n_arms)[None] == jnp.asarray(arms)[:, None]
    return played.any(axis=0), jnp.where(played, jnp.asarray(rewards)[:, None], 0).sum(axis=0)


class CombUCB(_SemiBandit):
    """Plays the arms with the largest m + scale √(1.5 log t / n), after t steps.

    With `scale=1` and rewards in [0, 1], its regret is logarithmic in t.

    Kveton, Wen, Ashkan and Szepesvári (2015), Tight regret bounds for stochastic combinatorial
    semi-bandits, where it is CombUCB1.

    >>> kx.bandits.CombUCB()
    CombUCB(scale=1.0)
    """

    scale: ArrayLike = positive(default=1.0)

    def init(self, problem: Problem) -> _OfSets:
        return _OfSets(Averages.empty(problem), jnp.asarray(problem.action))

    def select(self, key: jax.Array, state: _OfSets, context: PyTree) -> Choice[_OfSets]:
        arms = state.arms
        bonus = self.scale * jnp.sqrt(1.5 * arms.log_steps / arms.counts)
        return random_top(key, arms.untried_first(arms.means + bonus), len(state.example)), state

    def update(self, state: _OfSets, feedback: Feedback) -> _OfSets:
        pulls, rewards, steps = state.arms
        played, paid = _by_arm(feedback.arm, feedback.rewards, len(pulls))
        return state._replace(arms=Averages(pulls + played, rewards.add(paid), steps + 1))


class CombThompson(_SemiBandit):
    """Plays the arms with the largest draws from their posteriors, which are those of `Thompson`.

    Komiyama, Honda and Nakagawa (2015), Optimal regret analysis of Thompson sampling in stochastic
    multi-armed bandit problem with multiple plays.

    >>> kx.bandits.CombThompson()
    CombThompson(alpha=1.0, beta=1.0)
    """

    alpha: ArrayLike = positive(default=1.0)
    beta: ArrayLike = positive(default=1.0)
    _arrays = ("alpha", "beta")

    def init(self, problem: Problem) -> _OfSets:
        self._require_bounded(problem, instead="CombUCB")
        require_per_arm("alpha", self.alpha, problem.n_arms)
        require_per_arm("beta", self.beta, problem.n_arms)
        zeros = jnp.zeros(problem.n_arms, np.int32)
        trials = Trials(zeros, zeros, jnp.full(problem.n_arms, 0.5, float))
        return _OfSets(trials, jnp.asarray(problem.action))

    def select(self, key: jax.Array, state: _OfSets, context: PyTree) -> Choice[_OfSets]:
        (successes, failures, coins), labels = state.arms, jnp.arange(len(state.arms.coin))
        small = jnp.any(jnp.minimum(self.alpha, self.beta) < 1)
        draws = logit_beta(key, successes + self.alpha, failures + self.beta, labels, small=small)
        spoilt = jnp.isnan(coins)
        coins = jnp.where(spoilt, jnp.nan, uniform(key, labels, COIN_SALT))
        chosen = random_top(key, jnp.where(spoilt, jnp.nan, draws), len(state.example))
        return chosen, state._replace(arms=Trials(successes, failures, coins))

    def update(self, state: _OfSets, feedback: Feedback) -> _OfSets:
        successes, failures, coins = state.arms
        played, paid = _by_arm(feedback.arm, supported("bounded", feedback.rewards), len(coins))
        won, coins = coins < paid, jnp.where(jnp.isnan(paid), jnp.nan, redraw(coins))
        trials = Trials(successes + (played & won), failures + (played & ~won), coins)
        return state._replace(arms=trials)
