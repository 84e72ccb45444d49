"""Ways to spend a budget: on learning which arm is best, or on earning."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.record import positive
from kernax.bandits._identification.identify import Identifier
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.averages import Averages, Averaging
from kernax.bandits._policies.builtin import Builtin, Maximizing, supported
from kernax.bandits._random.draws import certainly, random_argmax, uniform


class _Turn(NamedTuple):
    arms: Averages
    arm: jax.Array  # The next to be pulled.


class RoundRobin(Identifier, Averaging):
    """Pulls the arms in turn until the budget is spent, and recommends the best sample mean.

    Madani, Lizotte and Greiner (2004), The budgeted multi-armed bandit problem.

    >>> shop = kx.bandits.Budgeted(kx.bandits.Bernoulli([0, 1]), costs=[1, 2], budget=7)
    >>> found = kx.bandits.identify(jax.random.key(0), kx.bandits.RoundRobin(), shop)
    >>> found.arm.tolist(), found.pulls.tolist()
    ([1], [5.0])
    """

    def init(self, problem: Problem) -> _Turn:
        return _Turn(Averages.empty(problem), jnp.int32(0))

    def select(self, key: jax.Array, state: _Turn, context: PyTree) -> Choice[_Turn]:
        return state.arm, state._replace(arm=(state.arm + 1) % len(state.arms.pulls))

    def probabilities(self, state: _Turn, context: PyTree) -> jax.Array:
        return certainly(state.arm, len(state.arms.pulls))

    def recommend(self, key: jax.Array, state: _Turn) -> jax.Array:
        return state.arms.recommend(key)


class _Streak(NamedTuple):
    arms: Averages
    arm: jax.Array  # The next to be pulled, or -1 for good after a reward outside [0, 1].
    coin: jax.Array  # Uniform, drawn by `select` to round the next reward.


class BiasedRobin(Identifier, Builtin):
    """Stays with an arm while it succeeds, and moves to the next when it fails.

    A reward r in [0, 1] is a success with probability r. It recommends the arm with the highest
    posterior mean under a uniform prior, (successes + 1) / (pulls + 2).

    Madani, Lizotte and Greiner (2004), The budgeted multi-armed bandit problem.

    >>> arms, policy = kx.bandits.Bernoulli([0, 1, 0]), kx.bandits.BiasedRobin()
    >>> kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=10).pulls.tolist()
    [[1, 9, 0]]
    """

    def init(self, problem: Problem) -> _Streak:
        self._require_bounded(problem, instead="RoundRobin")
        return _Streak(Averages.empty(problem), jnp.int32(0), jnp.array(0.5, float))

    def select(self, key: jax.Array, state: _Streak, context: PyTree) -> Choice[_Streak]:
        return state.arm, state._replace(coin=uniform(key))

    def probabilities(self, state: _Streak, context: PyTree) -> jax.Array:
        return certainly(state.arm, len(state.arms.pulls))

    def update(self, state: _Streak, feedback: Feedback) -> _Streak:
        reward = supported("bounded", feedback.reward)
        moves = (reward <= state.coin) & (feedback.arm == state.arm)
        arm = (state.arm + moves) % len(state.arms.pulls)
        arm = jnp.where(jnp.isnan(reward) | (state.arm < 0), -1, arm)
        return state._replace(arms=state.arms.add(feedback.arm, reward), arm=arm)

    def recommend(self, key: jax.Array, state: _Streak) -> jax.Array:
        return random_argmax(key, (state.arms.rewards.value + 1) / (state.arms.pulls + 2))


class _Priced(NamedTuple):
    arms: Averages
    costs: jax.Array  # (n_arms,)


class CostUCB(Maximizing, Averaging):
    """Plays the arm with the largest (m + scale √(2 log t / n)) / cost: `UCB1` per unit of cost.

    The costs are the problem's, as `Budgeted` declares them. Its regret is logarithmic in the
    budget.

    Tran-Thanh, Chapman, Rogers and Jennings (2012), Knapsack based optimal policies for
    budget-limited multi-armed bandits, where it is fractional KUBE.

    >>> kx.bandits.CostUCB()
    CostUCB(scale=1.0)
    """

    scale: ArrayLike = positive(default=1.0)

    def init(self, problem: Problem) -> _Priced:
        if problem.costs is None:
            raise ValueError("CostUCB needs the arms' costs. Wrap the environment in Budgeted.")
        return _Priced(Averages.empty(problem), jnp.asarray(problem.costs, float))

    def _indices(self, state: _Priced, context: PyTree) -> jax.Array:
        arms = state.arms
        limits = arms.means + self.scale * jnp.sqrt(2 * arms.log_steps / arms.counts)
        return arms.untried_first(limits / state.costs)
