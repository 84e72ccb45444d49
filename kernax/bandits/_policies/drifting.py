"""Upper confidence bounds that forget, for arms that change.

Both are from Garivier and Moulines (2011), On upper-confidence bound policies for switching bandit
problems. Their analysis needs `exploration` > 1/2, and rewards in a range of length `scale`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import add_at
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_size
from kernax._core.record import positive, static
from kernax.bandits._checks import within_open_unit
from kernax.bandits._interface import Feedback, Problem
from kernax.bandits._policies.averages import Averages
from kernax.bandits._policies.builtin import Maximizing
from kernax.bandits._queue import Queue


class _Window(NamedTuple):
    arms: Averages  # Of the pulls within the window.
    queue: Queue  # Of (arm + 1, reward), so that its first zeros are no arm.


class SlidingWindowUCB(Maximizing):
    """Plays the largest m + scale √(exploration · log min(t, window) / n).

    An arm's sample mean m and pulls n are those of the last `window` steps. For Υ changes in T
    steps, a window of 2 √(T log T / Υ) gives regret of order √(Υ T log T).

    Garivier and Moulines (2011), On upper-confidence bound policies for switching bandit problems.

    >>> kx.bandits.SlidingWindowUCB(500)
    SlidingWindowUCB(window=500, exploration=0.6, scale=1.0)
    """

    window: int = static()
    exploration: ArrayLike = positive(default=0.6, kw_only=True)
    scale: ArrayLike = positive(default=1.0, kw_only=True)

    def init(self, problem: Problem) -> _Window:
        window = as_size("window", self.window)
        queue = Queue.of_zeros("window", window, (jnp.int32(0), jnp.zeros(())))
        return _Window(Averages.empty(problem), queue)

    def _indices(self, state: _Window, context: PyTree) -> jax.Array:
        arms = state.arms
        bonus = self.scale * jnp.sqrt(self.exploration * arms.log_steps / arms.counts)
        return arms.untried_first(arms.means + bonus)

    def update(self, state: _Window, feedback: Feedback) -> _Window:
        entry = jnp.asarray(feedback.arm + 1, np.int32), jnp.asarray(feedback.reward, float)
        queue, (old_arm, old_reward) = state.queue.push(self.window, entry)
        arms = state.arms.add(feedback.arm, feedback.reward)
        pulls = add_at(arms.pulls, old_arm - 1, -1)
        rewards = arms.rewards.add_at(old_arm - 1, -old_reward)
        return _Window(Averages(pulls, rewards, jnp.minimum(arms.steps, self.window)), queue)


class _Faded(NamedTuple):
    pulls: Sum  # (n_arms,), discounted.
    rewards: Sum


class DiscountedUCB(Maximizing):
    """Plays the largest m + 2 scale √(exploration · log(Σ n) / n).

    In an arm's sample mean m and pulls n, a pull s steps ago has weight `discount`ˢ. For Υ changes
    in T steps, a discount of 1 - √(Υ / T) / 4 gives regret of order √(Υ T) log T.

    Garivier and Moulines (2011), On upper-confidence bound policies for switching bandit problems.

    >>> kx.bandits.DiscountedUCB(0.99)
    DiscountedUCB(discount=0.99, exploration=0.6, scale=1.0)
    """

    discount: ArrayLike
    exploration: ArrayLike = positive(default=0.6, kw_only=True)
    scale: ArrayLike = positive(default=1.0, kw_only=True)
    _ranges = (("discount", within_open_unit),)

    def init(self, problem: Problem) -> _Faded:
        zeros = Sum.zeros(problem.n_arms)
        return _Faded(zeros, zeros)

    def _indices(self, state: _Faded, context: PyTree) -> jax.Array:
        pulls = state.pulls.value
        level = self.exploration * arithmetic.log(jnp.maximum(pulls.sum(), 1))
        scores = state.rewards.value / pulls + 2 * self.scale * jnp.sqrt(level / pulls)
        return jnp.where(pulls > 0, scores, jnp.inf)

    def update(self, state: _Faded, feedback: Feedback) -> _Faded:
        played, fade = jnp.arange(len(state.pulls.value)) == feedback.arm, 1 - self.discount
        return _Faded(
            state.pulls.add(played - fade * state.pulls.value),
            state.rewards.add(played * feedback.reward - fade * state.rewards.value),
        )
