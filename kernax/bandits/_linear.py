"""Policies whose model of the reward is linear in the context."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.totals import Sum, is_short
from kernax._core.arrays import ArrayLike, PyTree
from kernax._core.checks import Checks
from kernax._core.compile import exact_products
from kernax._core.record import positive
from kernax.bandits._builtin import Builtin, if_valid
from kernax.bandits._interface import Feedback, Policy, Problem, context_of
from kernax.bandits._random import normal, random_argmax


def is_per_arm(policy: Policy, problem: Problem) -> bool:
    """Whether the context is one point for each arm, and not one point for all of them."""
    if problem.context is None or problem.context_kind in ("advice", "states"):
        raise ValueError(
            f"{type(policy).__name__} needs features as its context, but the problem has none. "
            "Use an environment such as Linear or Classification, or set Problem.context."
        )
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(as_context(problem.context))]
    if problem.context_kind is None:
        return all(len(shape) > 1 and shape[0] == problem.n_arms for shape in shapes)
    if problem.context_kind == "per_arm" and {s[:1] for s in shapes} != {(problem.n_arms,)}:
        raise ValueError(f"The context must have a row for each arm, but has shapes {shapes}.")
    return problem.context_kind == "per_arm"


def as_context(context: PyTree) -> PyTree:
    return jax.tree.map(jnp.asarray, context, is_leaf=lambda part: isinstance(part, list))


class _Ridge(NamedTuple):
    """Ridge regressions: one for all arms, or else one for each, along a leading axis."""

    coefficients: Sum  # (d,)
    root: Sum  # (d, d): S with SᵀS = A⁻¹, which rounding cannot make indefinite.

    @property
    def per_arm(self) -> bool:
        return self.coefficients.rounded.ndim == 1

    def features(self, context: PyTree) -> jax.Array:
        """The context as `(n_arms, d)` or `(d,)` floats."""
        leaves = jax.tree.leaves(as_context(context))
        rows = [leaf.reshape((len(leaf), -1) if self.per_arm else -1) for leaf in leaves]
        return jnp.concatenate(rows, axis=-1, dtype=float)


class _Linear(Builtin):
    def _start(self, problem: Problem, ridge: ArrayLike) -> _Ridge:
        models = () if is_per_arm(self, problem) else (problem.n_arms,)
        size = sum(map(np.size, jax.tree.leaves(problem.context)))
        size = size if models else size // problem.n_arms
        root = Sum.zeros((*models, size, size), plain=is_short(problem.horizon))
        identity = jnp.broadcast_to(jnp.eye(size), root.rounded.shape)
        coefficients = Sum.zeros((*models, size))
        return _Ridge(coefficients, root.add(identity / jnp.sqrt(ridge)))

    @if_valid
    @exact_products
    def update(self, state: _Ridge, feedback: Feedback) -> _Ridge:
        """Recursive least squares in Potter's square-root form."""
        x, arm = state.features(context_of(self, feedback)), feedback.arm
        coefficients, root = state.coefficients.value, state.root.value
        if state.per_arm:
            x = x[arm]
        else:
            coefficients, root = coefficients[arm], root[arm]
        whitened = root @ x
        spread = 1 + whitened @ whitened
        gain = whitened @ root
        shift = gain * ((feedback.reward - x @ coefficients) / spread)
        shrink = jnp.outer(whitened, gain / -(spread + jnp.sqrt(spread)))
        if state.per_arm:
            return _Ridge(state.coefficients.add(shift), state.root.add(shrink))
        return _Ridge(state.coefficients.add_at(arm, shift), state.root.add_at(arm, shrink))


class LinUCB(_Linear):
    """Plays the largest θ·x + alpha √(xᵀA⁻¹x), for A = ridge I + Σ x xᵀ and θ = A⁻¹ Σ r x.

    If the context has a row x for each arm, they share one regression. If it is one x for all arms,
    each arm has its own. A step takes O(n_arms d²) time.

    Li, Chu, Langford and Schapire (2010), A contextual-bandit approach to personalized news article
    recommendation.

    >>> kx.bandits.LinUCB(alpha=2)
    LinUCB(alpha=2.0, ridge=1.0)
    """

    alpha: ArrayLike = field(default=1.0)
    ridge: ArrayLike = positive(default=1.0, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        checks.non_negative(f"{name}.alpha", self.alpha)

    def init(self, problem: Problem) -> _Ridge:
        return self._start(problem, self.ridge)

    @exact_products
    def select(self, key: jax.Array, state: _Ridge, context: PyTree) -> tuple[jax.Array, _Ridge]:
        x, coefficients = state.features(context), state.coefficients.value
        means = x @ coefficients if state.per_arm else coefficients @ x
        whitened = x @ state.root.value.T if state.per_arm else state.root.value @ x
        widths = jnp.sqrt(jnp.sum(whitened**2, axis=-1))
        return random_argmax(key, means + self.alpha * widths), state


class LinearThompson(_Linear):
    """Plays the largest θ̃·x for a draw θ̃ ~ N(θ, scale² A⁻¹), with θ and A as in `LinUCB`.

    This is the exact posterior for noise of standard deviation `scale` and the prior
    N(0, scale² I / ridge).

    Agrawal and Goyal (2013), Thompson sampling for contextual bandits with linear payoffs.

    >>> kx.bandits.LinearThompson(scale=0.5)
    LinearThompson(scale=0.5, ridge=1.0)
    """

    scale: ArrayLike = positive(default=1.0)
    ridge: ArrayLike = positive(default=1.0, kw_only=True)

    def init(self, problem: Problem) -> _Ridge:
        return self._start(problem, self.ridge)

    @exact_products
    def select(self, key: jax.Array, state: _Ridge, context: PyTree) -> tuple[jax.Array, _Ridge]:
        x, coefficients = state.features(context), state.coefficients.value
        noise = normal(key, jnp.arange(coefficients.size).reshape(coefficients.shape))
        drawn = coefficients + self.scale * jnp.einsum("...ji,...j", state.root.value, noise)
        return random_argmax(key, x @ drawn if state.per_arm else drawn @ x), state
