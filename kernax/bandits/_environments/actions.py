"""Environments in which an action is a set of arms, or a point."""

from collections.abc import Callable
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_size, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.record import positive, static
from kernax._core.status import TOLERABLE_ERROR
from kernax.bandits._checks import require_digits, require_resolved
from kernax.bandits._environments.wrappers import Wrapper
from kernax.bandits._interface import Environment, Feedback, Problem
from kernax.bandits._random.draws import normal, random_top
from kernax.bandits._simulator.actions import members


class Combinatorial(Wrapper):
    """`environment`, where an action is `n_chosen` distinct arms and pays the sum of their rewards.

    The feedback's `rewards` has each one's reward, in the order of the action. Regret is against
    the best `n_chosen` arms of each step.

    >>> pairs = kx.bandits.Combinatorial(kx.bandits.Bernoulli([0, 1, 0, 1]), n_chosen=2)
    >>> runs = kx.bandits.simulate(jax.random.key(0), kx.bandits.CombUCB(), pairs, horizon=2)
    >>> runs.pulls.tolist(), runs.regret[0, -1].item()
    ([[1, 1, 1, 1]], 2.0)
    """

    n_chosen: int = static()

    def __post_init__(self) -> None:
        super().__post_init__()
        as_size("n_chosen", self.n_chosen)

    def example_action(self) -> PyTree:
        return np.arange(self.n_chosen, dtype=np.int32)

    def problem(self, horizon: int | None) -> Problem:
        inner = self.environment.problem(horizon)
        if inner.action is not None or self.n_chosen > inner.n_arms:
            raise ValueError(
                f"Combinatorial needs an environment of at least {self.n_chosen} arms."
            )
        return inner.replace(action=self.example_action(), action_kind="arms")

    def expected_reward(self, state: PyTree, context: PyTree, action: jax.Array) -> jax.Array:
        # Summed in the arms' order, so that the best set has a regret of exactly 0.
        means = self.expected_rewards(state, context)
        return jnp.sum(jnp.where(members(action, self.n_arms), means, 0))

    def best_reward(self, state: PyTree, context: PyTree) -> jax.Array:
        means = self.expected_rewards(state, context)
        best = random_top(jax.random.key(0), jnp.asarray(means, float), self.n_chosen)
        return jnp.where(best.min() < 0, jnp.nan, self.expected_reward(state, context, best))

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        feedback, state = self._inner_step(key, state, context, arm[0])
        if feedback.rewards is None:
            raise ValueError(
                "Combinatorial needs an environment that reveals every arm's reward, as Bernoulli "
                "does. Put a delay outside: Delayed(Combinatorial(...), delay)."
            )
        rewards = jnp.asarray(feedback.rewards, float)[arm]
        return Feedback(arm, rewards.sum(), rewards=rewards), state


class Continuous(Environment):
    """An action is a point x of the box from `low` to `high`, and pays N(fn(x), scale²).

    `low` and `high` are `(d,)`, or numbers for d = 1. Regret is against `best`, the function's
    maximum.

    >>> hill = kx.bandits.Continuous(lambda x: -jnp.sum(x**2), [-1, -1], [1, 1], best=0)
    >>> hill.expected_reward(None, None, jnp.array([0.5, 0.0])).item()
    -0.25
    """

    fn: Callable[[jax.Array], ArrayLike]
    low: ArrayLike
    high: ArrayLike
    best: ArrayLike = field(kw_only=True)
    scale: ArrayLike = positive(default=1.0, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        if not callable(self.fn):
            raise TypeError(f"{name}.fn must be a function of a point.")
        if np.shape(self.low) != np.shape(self.high) or np.ndim(self.low) > 1:
            raise ValueError(
                f"{name}.low and high must both have shape (d,), but have shapes "
                f"{np.shape(self.low)} and {np.shape(self.high)}."
            )
        for field_name in ("low", "high", "best"):
            checks.finite(f"{name}.{field_name}", getattr(self, field_name))
        require_scalar(f"{name}.best", self.best)
        require_scalar(f"{name}.scale", self.scale)
        checks.require(on_host(self.low) < on_host(self.high), f"{name}.low must be below high.")
        if namespace(self.low, self.high) is np:
            shares = np.linspace(0, 1, 8)[:, None]
            low, high = (np.asarray(end, float).reshape(1, -1) for end in (self.low, self.high))
            require_digits(f"{name}.low and high", low + shares * (high - low))
        near = namespace(self.best, self.scale).stack([self.best, self.best - self.scale])
        require_resolved(checks, f"{name}.best", near, self.scale)

    def example_action(self) -> PyTree:
        return np.zeros(np.size(self.low), float_dtype())

    def problem(self, horizon: int | None) -> Problem:
        bounds = tuple(end.reshape(-1) for end in (self.low, self.high))
        declared = {"family": "gaussian", "scale": self.scale}
        return self._problem(horizon, action_kind="point", bounds=bounds, **declared)

    def expected_reward(self, state: PyTree, context: PyTree, action: jax.Array) -> jax.Array:
        value = jnp.asarray(self.fn(action), float)
        if value.size != 1:
            raise ValueError(f"fn must return one number, but returned shape {value.shape}.")
        return value.reshape(())

    def best_reward(self, state: PyTree, context: PyTree) -> jax.Array:
        return jnp.asarray(self.best, float)

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        mean = self.expected_reward(state, context, arm)
        beaten = mean - self.best > TOLERABLE_ERROR * jnp.maximum(abs(self.best), self.scale)
        return Feedback(arm, jnp.where(beaten, jnp.nan, mean + self.scale * normal(key))), state

    def _fault(self) -> str:
        return "The function must be finite, and at most best."
