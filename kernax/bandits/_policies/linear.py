"""Policies whose model of the reward is linear in the context."""

import math
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.record import positive
from kernax._core.status import TOLERABLE_ERROR
from kernax._core.transforms.compile import exact_products
from kernax.bandits._interface import Choice, Feedback, Policy, Problem, context_of
from kernax.bandits._policies.builtin import Builtin, Maximizing, supported
from kernax.bandits._random.draws import normal, random_argmax

_STEEP = 1e4  # Of ‖S x‖². Up to here Potter's form loses two digits at most.
_NEWTON_STEPS = 24  # In the sigmoid's tail each gains about 1, and the root is within log xᵀA⁻¹x.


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
    # (d, d): S with SᵀS = A⁻¹, which rounding cannot make indefinite. S x may cancel, so S must not
    # drift. It is read as `rounded`, since the rest is below its last digit.
    root: Sum

    @property
    def per_arm(self) -> bool:
        return self.coefficients.rounded.ndim == 1

    def features(self, context: PyTree) -> jax.Array:
        """The context as `(n_arms, d)` or `(d,)` floats."""
        leaves = jax.tree.leaves(as_context(context))
        rows = [leaf.reshape((len(leaf), -1) if self.per_arm else -1) for leaf in leaves]
        return jnp.concatenate(rows, axis=-1, dtype=float)


def with_plain_roots(states: PyTree) -> PyTree:
    """`states` as release 0.1 saved them for a short horizon: without their roots' compensation."""

    def plain(node: PyTree) -> PyTree:
        is_ridge = isinstance(node, _Ridge)
        return node._replace(root=Sum(node.root.rounded, None)) if is_ridge else node

    return jax.tree.map(plain, states, is_leaf=lambda node: isinstance(node, _Ridge))


class _Linear(Builtin):
    _rounding = (
        "Rounding has swamped the differences between the contexts, as it does if a feature lies "
        "far from 0, or if large features are collinear. Standardise them, raise ridge, or enable "
        "jax_enable_x64."
    )

    def _count_arms(self, state: _Ridge, feedback: Feedback) -> int:
        rows = as_context(context_of(self, feedback)) if state.per_arm else state
        return len(jax.tree.leaves(rows)[0])

    def _start(self, problem: Problem, ridge: ArrayLike) -> _Ridge:
        models = () if is_per_arm(self, problem) else (problem.n_arms,)
        size = sum(map(np.size, jax.tree.leaves(problem.context)))
        size = size if models else size // problem.n_arms
        numbers = 4 * math.prod(models) * size**2
        require_room(f"{type(self).__name__} on {size:,} features", numbers, "Use fewer features.")
        root = Sum.zeros((*models, size, size))
        identity = jnp.broadcast_to(jnp.eye(size), root.rounded.shape)
        coefficients = Sum.zeros((*models, size))
        return _Ridge(coefficients, root.add(identity / jnp.sqrt(ridge)))

    @exact_products
    def update(self, state: _Ridge, feedback: Feedback) -> _Ridge:
        """Recursive least squares in square-root form."""
        x, arm = state.features(context_of(self, feedback)), feedback.arm
        if state.per_arm:
            return self._learn(state, x[arm], feedback.reward)
        own = self._learn(
            jax.tree.map(lambda part: jnp.asarray(part)[arm], state), x, feedback.reward
        )
        return jax.tree.map(lambda part, row: jnp.asarray(part).at[arm].set(row), state, own)

    def _learn(self, model: _Ridge, x: jax.Array, reward: jax.Array) -> _Ridge:
        return _observe(model, x, reward - x @ model.coefficients.value)


def _observe(model: _Ridge, x: jax.Array, residual: jax.Array) -> _Ridge:
    """One regression after one more point. It is NaN if rounding has blurred that point.

    Potter's form shrinks S along w = S x by subtraction, which cancels if w is long, as it is for
    unscaled features. S is then reflected instead, so that w lies along one row, which is divided.
    """
    root = model.root.rounded
    whitened = root @ x
    square, gain = whitened @ whitened, whitened @ root
    length, spread = jnp.sqrt(square), 1 + square
    shift = gain * (residual / spread)
    blur = jnp.finfo(root.dtype).eps * (abs(root) @ abs(x))
    shift = jnp.where(blur @ blur <= TOLERABLE_ERROR**2 * spread, shift, jnp.nan)

    steep, pivot = square > _STEEP, jnp.argmax(abs(whitened))
    unit, largest = gain / jnp.where(steep, length, 1), whitened[pivot]
    mirror = (unit + jnp.sign(largest) * root[pivot]) / jnp.where(steep, length + abs(largest), 1)
    along = jnp.where(steep, mirror, gain / (spread + jnp.sqrt(spread)))
    divided = (steep & (jnp.arange(len(x)) == pivot))[:, None]
    rounded, lost = model.root.add(jnp.outer(whitened, -along))
    rounded = jnp.where(divided, (unit / jnp.sqrt(spread))[None], rounded)
    lost = None if lost is None else jnp.where(divided, 0, lost)
    return _Ridge(model.coefficients.add(shift), Sum(rounded, lost))


class LinUCB(Maximizing, _Linear):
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
    _ranges = (("alpha", Checks.non_negative),)

    def init(self, problem: Problem) -> _Ridge:
        return self._start(problem, self.ridge)

    def _indices(self, state: _Ridge, context: PyTree) -> jax.Array:
        x, coefficients = state.features(context), state.coefficients.value
        means = x @ coefficients if state.per_arm else coefficients @ x
        whitened = x @ state.root.rounded.T if state.per_arm else state.root.rounded @ x
        widths = jnp.sqrt(jnp.sum(whitened**2, axis=-1))
        return means + self.alpha * widths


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
    def select(self, key: jax.Array, state: _Ridge, context: PyTree) -> Choice[_Ridge]:
        x, coefficients = state.features(context), state.coefficients.value
        noise = normal(key, jnp.arange(coefficients.size).reshape(coefficients.shape))
        drawn = coefficients + self.scale * jnp.einsum("...ji,...j", state.root.rounded, noise)
        return random_argmax(key, x @ drawn if state.per_arm else drawn @ x), state


class LogisticThompson(LinearThompson):
    """`LinearThompson` for rewards in [0, 1] whose mean is p = 1 / (1 + exp(-θ·x)).

    The posterior is a running Laplace approximation, from the prior N(0, I / ridge). Each reward
    moves θ to the mode of its likelihood times the last approximation, and adds p (1 - p) x xᵀ to
    A. The paper keeps only the diagonal of A; this keeps all of it.

    Chapelle and Li (2011), An empirical evaluation of Thompson sampling, algorithm 3.

    >>> kx.bandits.LogisticThompson()
    LogisticThompson(scale=1.0, ridge=1.0)
    """

    def init(self, problem: Problem) -> _Ridge:
        self._require_bounded(problem, instead="LinearThompson")
        return super().init(problem)

    def _learn(self, model: _Ridge, x: jax.Array, reward: jax.Array) -> _Ridge:
        reward = supported("bounded", reward)
        prior, variance = x @ model.coefficients.value, jnp.sum((model.root.rounded @ x) ** 2)

        def slopes(logit: jax.Array) -> tuple[jax.Array, jax.Array]:
            p, q = arithmetic.sigmoid(logit), arithmetic.sigmoid(-logit)
            return reward * q - (1 - reward) * p, p * q

        def newton(_: jax.Array, logit: jax.Array) -> jax.Array:
            slope, curvature = slopes(logit)
            return logit + (prior + variance * slope - logit) / (1 + variance * curvature)

        # From the sigmoid's point of inflection, Newton's method never overshoots.
        slope, curvature = slopes(jax.lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros(())))
        weight = jnp.sqrt(jnp.maximum(curvature, 1e-20))
        return _observe(model, weight * x, slope * (1 + variance * weight**2) / weight)
