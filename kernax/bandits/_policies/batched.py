"""A policy that learns in batches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks, require_scalar, require_type
from kernax.bandits._interface import Choice, Feedback, Policy, Problem, first_state, on_device
from kernax.bandits._simulator.round import tree_where


class PolicyWrapper(Policy):
    """A policy made from another."""

    policy: Policy

    def __post_init__(self) -> None:
        require_type("policy", self.policy, Policy, "kx.bandits.UCB1()")

    @property
    def _rounding(self) -> str | None:  # type: ignore[override]
        return self.policy._rounding

    def _fault(self) -> str:
        return self.policy._fault()

    def _has_probabilities(self) -> bool:
        return super()._has_probabilities() and self.policy._has_probabilities()

    def init(self, problem: Problem) -> PyTree:
        return self._around(on_device(self.policy.init(problem)), problem)

    def start(self, key: jax.Array, problem: Problem) -> PyTree:
        return self._around(on_device(first_state(self.policy, key, problem)), problem)

    def _around(self, inner: PyTree, problem: Problem) -> PyTree:
        """The first state, from that of `policy`."""
        raise NotImplementedError


class _Batches(NamedTuple):
    acting: PyTree  # The state from which it chooses.
    learning: PyTree  # The one that has seen every reward, and takes over with the next batch.
    left: jax.Array  # The steps until then.


class Batched(PolicyWrapper):
    """`policy`, which sees the rewards only after every `batch_size` steps.

    Within a batch it chooses from the same knowledge, so a policy without chance repeats one arm.
    As under a delay, it must learn from `feedback.arm`, which `Exp3` and its kin cannot.

    Perchet, Rigollet, Chassang and Snowberg (2016), Batched bandit problems.

    >>> policy, arms = kx.bandits.Batched(kx.bandits.UCB1(), 50), kx.bandits.Bernoulli([0, 1])
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=100, record=True)
    >>> runs.history.arms[0, 50:].min().item()
    1
    """

    batch_size: ArrayLike

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.batch_size", self.batch_size)
        wanted = "a whole number from 1 to 2²⁴"
        checks.each(
            f"{name}.batch_size", self.batch_size, lambda s: (s >= 1) & (s <= 2**24), wanted
        )
        checks.each(f"{name}.batch_size", self.batch_size, lambda s: s % 1 == 0, wanted)

    def _around(self, inner: PyTree, problem: Problem) -> _Batches:
        return _Batches(inner, inner, jnp.int32(0))

    def _acting(self, state: _Batches) -> PyTree:
        return tree_where(state.left == 0, state.learning, state.acting)

    def select(self, key: jax.Array, state: _Batches, context: PyTree) -> Choice[_Batches]:
        arm, acting = self.policy.select(key, self._acting(state), context)
        _, learning = self.policy.select(key, state.learning, context)  # It may count its steps.
        left = jnp.where(state.left == 0, jnp.asarray(self.batch_size).astype(np.int32), state.left)
        return arm, _Batches(acting, learning, left - 1)

    def probabilities(self, state: _Batches, context: PyTree) -> jax.Array:
        return self.policy.probabilities(self._acting(state), context)

    def update(self, state: _Batches, feedback: Feedback) -> _Batches:
        late = feedback.replace(valid=True) if feedback.valid is None else feedback
        return state._replace(learning=self.policy.update(state.learning, late))
