"""Rewards that arrive late."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.record import static
from kernax.bandits._environments.wrappers import Wrapper
from kernax.bandits._interface import Feedback, on_device
from kernax.bandits._queue import Queue
from kernax.bandits._random.draws import fold_in
from kernax.bandits._simulator.actions import example_of


class _Waiting(NamedTuple):
    inner: PyTree
    queue: Queue  # Of (arm, reward, context, valid), and the rewards of a set of arms.


class _InFlight(NamedTuple):
    inner: PyTree
    entries: PyTree  # The same, for the last `max_delay` pulls, the oldest first.
    waits: jax.Array  # The steps that each has yet to wait.


class Delayed(Wrapper):
    """`environment`, with each reward arriving `delay` steps late.

    `delay` is a whole number, or a function `delay(key, arm)` that draws one from 0 to `max_delay`
    for each pull. Several rewards may then arrive at one step, the oldest first.

    Feedback names the arm and the context that earned it. Regret and cost count a pull when it is
    made, and reward when it arrives. The other arms' rewards are not revealed.

    >>> late = kx.bandits.Delayed(kx.bandits.Bernoulli([1, 1]), delay=2)
    >>> kx.bandits.simulate(jax.random.key(0), kx.bandits.UCB1(), late, horizon=4).reward.tolist()
    [[0.0, 0.0, 1.0, 2.0]]
    """

    delay: Any = static()
    max_delay: int | None = static(default=None, kw_only=True)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"max_delay": None}

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.delay) and self.max_delay is None:
            raise ValueError(
                "A delay that is a function needs max_delay, the most that it may give."
            )
        limit = (
            np.inf if self.max_delay is None else as_size("max_delay", self.max_delay, minimum=0)
        )
        if not callable(self.delay) and as_size("delay", self.delay, minimum=0) > limit:
            raise ValueError(f"delay must be at most max_delay, {limit}, but is {self.delay}.")

    def init(self, key: jax.Array) -> _Waiting | _InFlight:
        inner, problem = self.environment.init(key), self.environment.problem(None)
        arm, context = example_of(problem.action), self.environment.observe(key, inner)
        each = jnp.zeros(arm.shape) if problem.action_kind == "arms" else None
        entry = on_device((arm, jnp.zeros(()), context, False, each))
        if self.max_delay is None or not callable(self.delay):
            return _Waiting(inner, Queue.of_zeros("delay", self.delay, entry))
        size, numbers = self.max_delay, 2 * sum(map(jnp.size, jax.tree.leaves(entry)))
        require_room(f"A max_delay of {size:,} steps", size * numbers, "Use a shorter one.")
        entries = jax.tree.map(lambda leaf: jax.lax.broadcast(jnp.zeros_like(leaf), (size,)), entry)
        return _InFlight(inner, entries, jnp.zeros(size, np.int32))

    def observe(self, key: jax.Array, state: _Waiting) -> PyTree:
        return self.environment.observe(key, state.inner)

    def expected_rewards(self, state: _Waiting, context: PyTree) -> jax.Array:
        return self.environment.expected_rewards(state.inner, context)

    def example_action(self) -> PyTree:
        return self.environment.example_action()

    def expected_reward(self, state: _Waiting, context: PyTree, action: PyTree) -> jax.Array:
        return self.environment.expected_reward(state.inner, context, action)

    def best_reward(self, state: _Waiting, context: PyTree) -> jax.Array:
        return self.environment.best_reward(state.inner, context)

    def step(
        self, key: jax.Array, state: _Waiting | _InFlight, context: PyTree, arm: PyTree
    ) -> tuple[Feedback, PyTree]:
        now, inner = self._inner_step(key, state.inner, context, arm)
        state = state._replace(inner=inner)
        if self.delay == 0:
            return now, state
        if np.ndim(now.valid):
            raise ValueError("Delayed cannot hold a random delay. Add the two in one function.")
        is_set = self.environment.problem(None).action_kind == "arms"
        valid = True if now.valid is None else now.valid
        entry = now.arm, now.reward, now.context, valid, now.rewards if is_set else None
        if isinstance(state, _InFlight):
            entry, state = self._send(fold_in(key, 1), state, arm, on_device(entry))
        else:
            queue, entry = state.queue.push(self.delay, entry)
            state = state._replace(queue=queue)
        arm, reward, context, valid, each = entry
        feedback = Feedback(arm, reward, context=context, rewards=each, cost=now.cost, valid=valid)
        return feedback, state

    def _send(
        self, key: jax.Array, state: _InFlight, arm: PyTree, entry: PyTree
    ) -> tuple[PyTree, _InFlight]:
        """All entries with the new one, of which those that are due now are valid."""
        delay = jnp.asarray(self.delay(key, arm))
        if delay.shape:
            raise ValueError(f"delay must return one number, but returned shape {delay.shape}.")
        allowed = (delay >= 0) & (delay <= len(state.waits)) & (delay % 1 == 0)
        Checks().require(allowed, self._fault())
        entries, waits = jax.tree.map(
            lambda old, new: jnp.concatenate([old, new[None]]),
            (state.entries, state.waits),
            (entry, jnp.where(allowed, delay, 0).astype(np.int32)),
        )
        arms, rewards, contexts, valid, each = entries
        due = arms, jnp.where(allowed, rewards, jnp.nan), contexts, valid & (waits == 0), each
        later = jax.tree.map(lambda leaf: leaf[1:], (entries, waits - 1))
        return due, _InFlight(state.inner, *later)

    def _fault(self) -> str:
        if not callable(self.delay):
            return ""
        return f"A delay must be a whole number from 0 to max_delay, {self.max_delay}."
