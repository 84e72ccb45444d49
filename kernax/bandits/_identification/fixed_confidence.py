"""The (ε, δ) methods that eliminate arms in rounds.

They return, with probability at least 1 - δ, an arm whose mean is within ε of the best. Their
formulas are for rewards in [0, 1]. For Gaussian rewards of deviation σ, read ε / 2σ for ε in them.
"""

from dataclasses import field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.record import positive
from kernax.bandits._checks import within_open_unit
from kernax.bandits._identification.elimination import InRounds, Rounds
from kernax.bandits._random.draws import as_threefry, random_argmax


class _Confident(InRounds):
    epsilon: ArrayLike = positive()
    delta: ArrayLike = field()
    _ranges: ClassVar[tuple] = (("delta", within_open_unit),)


class UniformSampling(_Confident):
    """An (ε, δ) method: pulls each of K arms (4/ε²) log(2K/δ) times, and picks the best mean.

    Even-Dar, Mannor and Mansour (2006), Action elimination and stopping conditions for the
    multi-armed bandit and reinforcement learning problems, where it is the naive algorithm.

    >>> kx.bandits.UniformSampling(0.1, 0.05)
    UniformSampling(epsilon=0.1, delta=0.05)
    """

    def _quota(self, state: Rounds) -> jax.Array:
        level = arithmetic.log(2 * len(state.active) / self.delta)
        return jnp.ceil(4 * (state.noise.width / self.epsilon) ** 2 * level)

    def _survivors(self, state: Rounds) -> jax.Array:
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

    def _quota(self, state: Rounds) -> jax.Array:
        number = state.number.astype(float)
        epsilon, delta = self.epsilon / 4 * 0.75**number, self.delta / 2 * 0.5**number
        return jnp.ceil(4 * (state.noise.width / epsilon) ** 2 * arithmetic.log(3 / delta))

    def _survivors(self, state: Rounds) -> jax.Array:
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
    _ranges = ("delta", within_open_unit), ("epsilon", Checks.non_negative)

    def _quota(self, state: Rounds) -> jax.Array:
        return jnp.ones(())

    def _round_counts(self, state: Rounds) -> ArrayLike:
        return np.ones(len(state.active), float_dtype())  # Known, so their draw needs no loop.

    def _survivors(self, state: Rounds) -> jax.Array:
        rounds = state.number.astype(float)
        level = arithmetic.log(4 * len(state.active) / self.delta) + 2 * arithmetic.log(rounds)
        margin = state.noise.width * jnp.sqrt(2 * level / rounds)
        means = jnp.where(state.active, state.means, -jnp.inf)
        leader = random_argmax(as_threefry(jnp.resize(state.order, (2,))), means)
        alone = jnp.arange(len(means)) == leader
        return jnp.where(margin <= self.epsilon, alone, means[leader] - means <= margin)
