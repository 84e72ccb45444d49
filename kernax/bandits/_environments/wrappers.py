"""Environments made from others: with costs, or with changes."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, on_host
from kernax._core.inputs.checks import Checks, require_scalar, require_type
from kernax._core.record import data, positive
from kernax.bandits._checks import require_per_arm
from kernax.bandits._environments.stochastic import Stochastic
from kernax.bandits._interface import Environment, Feedback, Problem, as_feedback, on_device


class Wrapper(Environment):
    """Behaves as `environment`, but for what a subclass overrides."""

    environment: Environment

    def __post_init__(self) -> None:
        require_type("environment", self.environment, Environment, "Bernoulli([0.1, 0.2])")

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return self.environment.n_arms

    def problem(self, horizon: int | None) -> Problem:
        return self.environment.problem(horizon)

    def _fault(self) -> str:
        return self.environment._fault()

    def init(self, key: jax.Array) -> PyTree:
        return self.environment.init(key)

    def observe(self, key: jax.Array, state: PyTree) -> PyTree:
        return self.environment.observe(key, state)

    def expected_rewards(self, state: PyTree, context: PyTree) -> jax.Array:
        return self.environment.expected_rewards(state, context)

    def _inner_step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: PyTree
    ) -> tuple[Feedback, PyTree]:
        outcome, state = self.environment.step(key, state, context, arm)
        return as_feedback(outcome, arm, context), state


class Budgeted(Wrapper):
    """`environment`, where a pull of arm a costs `costs[a]` out of a total `budget`.

    A run ends at the first pull that it cannot afford, and its figures then stay as they are. Each
    pull adds costs[a] · maxᵦ(μᵦ / costs[b]) - μₐ to the regret: the shortfall from spending the
    same on the arm with the best reward for its cost.

    >>> shop = kx.bandits.Budgeted(kx.bandits.Bernoulli([0.5, 0.6]), costs=[1, 1], budget=7.5)
    >>> runs = kx.bandits.simulate(jax.random.key(0), kx.bandits.CostUCB(), shop, horizon=100)
    >>> runs.pulls.sum().item(), runs.cost[0, -1].item()
    (7, 7.0)
    """

    costs: ArrayLike = positive()
    budget: ArrayLike = positive()

    def _costs(self) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(self.costs, float), (self.n_arms,))

    def problem(self, horizon: int | None) -> Problem:
        inner = self.environment.problem(horizon)
        if inner.action is not None:
            raise ValueError("Budgeted needs an environment whose actions are single arms.")
        require_per_arm("Budgeted.costs", self.costs, self.n_arms)
        require_scalar("Budgeted.budget", self.budget)
        return inner.replace(costs=self._costs(), budget=self.budget)

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        feedback, state = self._inner_step(key, state, context, arm)
        return feedback.replace(cost=self._costs()[arm]), state


class Piecewise(Environment):
    """Stochastic arms that change abruptly: `pieces[i + 1]` takes over after `changes[i]` steps.

    The pieces are of one family, such as `Bernoulli`. Regret is against the best arm of each step.

    >>> pieces = [kx.bandits.Bernoulli([1, 0]), kx.bandits.Bernoulli([0, 1])]
    >>> kx.bandits.Piecewise(pieces, changes=[500]).expected_rewards(500, None).tolist()
    [0.0, 1.0]
    """

    pieces: list[Stochastic]
    changes: ArrayLike = data()

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return self.pieces[0].n_arms

    def _check(self, checks: Checks, name: str) -> None:
        require_type(f"{name}.pieces", self.pieces, list, "[Bernoulli([1, 0]), Bernoulli([0, 1])]")
        forms = {(type(piece), *map(np.shape, jax.tree.leaves(piece))) for piece in self.pieces}
        if len(forms) != 1 or not isinstance(self.pieces[0], Stochastic):
            raise ValueError(
                f"{name}.pieces must be stochastic arms of one family and one shape, "
                f"but is {self.pieces!r:.200}."
            )
        if np.shape(self.changes) != (len(self.pieces) - 1,):
            raise ValueError(
                f"{name}.changes must hold {len(self.pieces) - 1} times, one between each two "
                f"pieces, but has shape {np.shape(self.changes)}."
            )
        changes = on_host(self.changes)
        checks.non_negative(f"{name}.changes", changes)
        checks.require(changes[1:] >= changes[:-1], f"{name}.changes must be in increasing order.")

    def __post_init__(self) -> None:
        for field in ("pieces", "changes"):  # A tuple means the same as a list here.
            if isinstance(getattr(self, field), tuple):
                vars(self)[field] = list(getattr(self, field))
        if isinstance(self.changes, list) and not self.changes:
            vars(self)["changes"] = np.zeros(0)

    def problem(self, horizon: int | None) -> Problem:
        problems = [piece.problem(horizon) for piece in self.pieces]
        return problems[0].replace(scale=jnp.stack([p.scale for p in problems]).max(axis=0))

    def _piece(self, step: jax.Array) -> Stochastic:
        index = jnp.sum(step >= self.changes)
        return jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *on_device(self.pieces))

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.int32(0)

    def expected_rewards(self, state: jax.Array, context: PyTree) -> jax.Array:
        return self._piece(state).expected_rewards(None, None)

    def step(
        self, key: jax.Array, state: jax.Array, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, jax.Array]:
        return self._piece(state).step(key, None, None, arm)[0], state + 1
