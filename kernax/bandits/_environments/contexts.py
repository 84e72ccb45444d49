"""Environments that show a context before each choice."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    PyTree,
    as_array,
    finite_rows,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.labels import as_column
from kernax._core.inputs.points import Points, count, require_finite_rows, rows_at
from kernax._core.record import data, positive
from kernax._core.transforms.compile import exact_products
from kernax.bandits._checks import (
    as_exact_points,
    require_digits,
    require_distributions,
    require_resolved,
    require_rows,
)
from kernax.bandits._environments.adversaries import row_at
from kernax.bandits._environments.wrappers import Wrapper
from kernax.bandits._interface import Environment, Feedback, Problem, stack_rows
from kernax.bandits._random.draws import bits, fold_in, normal, uniform
from kernax.bandits._random.samplers import expit


class _WithFeatures(Environment):
    """Arms whose means depend on features[a] · coefficients. The context is `features`."""

    coefficients: ArrayLike
    features: ArrayLike | Callable[[jax.Array], ArrayLike]

    def __post_init__(self) -> None:
        stack_rows(self, "features")

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        shape = jax.eval_shape(lambda: self.observe(jax.random.key(0), None)).shape
        if len(shape) != 2 or shape[1:] != np.shape(self.coefficients):
            raise ValueError(
                f"{type(self).__name__} needs coefficients of shape (d,) and features of shape "
                f"(n_arms, d), but they have shapes {np.shape(self.coefficients)} and {shape}."
            )
        return shape[0]

    def _check(self, checks: Checks, name: str) -> None:
        checks.finite(f"{name}.coefficients", self.coefficients)
        noise = getattr(self, "scale", None)
        require_scalar(f"{name}.scale", noise)
        if not callable(self.features):
            checks.finite(f"{name}.features", self.features)
        drawn = callable(self.features)  # One draw then stands for all.
        features = on_host(self.observe(jax.random.key(0), None) if drawn else self.features)
        if features.ndim == 2 and features.shape[1:] == np.shape(self.coefficients):
            require_digits(f"{name}.features", features)
            means = (features * on_host(self.coefficients)[None]).sum(axis=1)
            require_resolved(checks, f"{name}.features @ coefficients", means, noise)

    def observe(self, key: jax.Array, state: PyTree) -> jax.Array:
        return jnp.asarray(self.features(key) if callable(self.features) else self.features, float)


class Linear(_WithFeatures):
    """Arm a pays N(features[a] · coefficients, scale²), and the context is `features`.

    `coefficients` is `(d,)`. `features` is `(n_arms, d)`, or a function of a key that draws such an
    array for each step.

    >>> draw = lambda key: jax.random.normal(key, (5, 2))
    >>> kx.bandits.Linear([1.0, -1.0], draw, scale=0.1).n_arms
    5
    """

    scale: ArrayLike = positive(default=1.0)

    def problem(self, horizon: int | None) -> Problem:
        return self._problem(horizon, family="gaussian", scale=self.scale, context_kind="per_arm")

    @exact_products
    def expected_rewards(self, state: PyTree, context: jax.Array) -> jax.Array:
        return context @ self.coefficients

    def step(
        self, key: jax.Array, state: PyTree, context: jax.Array, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        reward = self.expected_rewards(state, context)[arm] + self.scale * normal(key, arm)
        return Feedback(arm, reward), state


class Logistic(_WithFeatures):
    """Arm a pays 1 with probability 1 / (1 + exp(-features[a] · coefficients)), and otherwise 0.

    The arguments and the context are those of `Linear`.

    >>> clicks = kx.bandits.Logistic([2.0], [[0.0], [1.0]])
    >>> print(clicks.expected_rewards(None, clicks.features).round(2))
    [0.5  0.88]
    """

    def problem(self, horizon: int | None) -> Problem:
        return self._problem(horizon, family="bernoulli", context_kind="per_arm")

    @exact_products
    def expected_rewards(self, state: PyTree, context: jax.Array) -> jax.Array:
        return expit(jnp.asarray(context @ self.coefficients))

    def step(
        self, key: jax.Array, state: PyTree, context: jax.Array, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        mean = self.expected_rewards(state, context)[arm]
        return Feedback(arm, (uniform(key, arm) < mean).astype(float)), state


class Classification(Environment):
    """Shows a random row of `x`, and pays 1 if the arm is its class in `y`, and otherwise 0.

    Arm a stands for `classes[a]`. The classes are sorted; they are found from a concrete `y`, and
    must be given for a traced one. Rows are drawn with replacement, and regret counts the mistakes.

    >>> kx.bandits.Classification([[0.0], [1.0], [2.0]], [7, 3, 7]).classes.tolist()
    [3, 7]
    """

    x: Points = data()
    y: ArrayLike = data()
    classes: ArrayLike = data(default=None, kw_only=True)
    _arms: ArrayLike = data(default=None, kw_only=True)  # Each row's arm, or -1 if it has none.

    def __post_init__(self) -> None:
        x = as_exact_points("x", self.x)
        y = as_column("y", self.y, count(x))
        if self.classes is None and namespace(y) is jnp:
            raise ValueError("classes must be given when y is traced, as in classes=[0, 1].")
        # Found here, since wide labels would be merged on their way into compiled code.
        given = np.unique(y) if self.classes is None else as_array("classes", self.classes)
        xp = namespace(y, given)
        classes = namespace(given).sort(on_host(given).reshape(-1))
        if not is_traced(classes) and np.any(classes[1:] == classes[:-1]):
            raise ValueError("classes must be distinct, but one is repeated.")
        arms = xp.minimum(xp.searchsorted(classes, y), len(classes) - 1)
        arms = xp.where(xp.asarray(classes)[arms] == y, arms, -1).astype(np.int32)
        vars(self).update(x=x, y=y, classes=classes, _arms=arms)

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return len(self.classes)

    def _check(self, checks: Checks, name: str) -> None:
        require_finite_rows(checks, f"{name}.x", finite_rows(self.x))
        checks.require(on_host(self._arms) >= 0, f"Each label in {name}.y must be one of classes.")

    def problem(self, horizon: int | None) -> Problem:
        return super().problem(horizon).replace(family="bernoulli", context_kind="shared")

    def init(self, key: jax.Array) -> jax.Array:
        """The state is the coming step's row."""
        return (bits(key) % np.uint32(len(self._arms))).astype(np.int32)

    def observe(self, key: jax.Array, state: jax.Array) -> Points:
        return jax.tree.map(lambda leaf: leaf[0], rows_at(self.x, state[None]))

    def expected_rewards(self, state: jax.Array, context: PyTree) -> jax.Array:
        return (jnp.arange(self.n_arms) == jnp.asarray(self._arms)[state]).astype(float)

    def step(
        self, key: jax.Array, state: jax.Array, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, jax.Array]:
        rewards = self.expected_rewards(state, context)
        return Feedback(arm, rewards[arm], rewards=rewards), self.init(key)


class _Advised(NamedTuple):
    inner: PyTree
    context: PyTree  # The inner environment's, for the coming step.
    step: jax.Array


class ExpertAdvice(Wrapper):
    """`environment`, with the advice of M experts as the context: a distribution from each.

    `advice` is `(M, n_arms)`, or `(horizon, M, n_arms)`, or a function `advice(key, context)` of
    the inner environment's context that returns `(M, n_arms)`. Regret is the shortfall in mean
    reward from the best expert in hindsight.

    >>> arms = kx.bandits.Bernoulli([0.2, 0.8])
    >>> kx.bandits.ExpertAdvice(arms, [[1, 0], [0.5, 0.5], [0, 1]]).problem(100).context.shape
    (3, 2)
    """

    advice: ArrayLike | Callable[[jax.Array, PyTree], ArrayLike]

    def __post_init__(self) -> None:
        super().__post_init__()
        stack_rows(self, "advice")

    def _check(self, checks: Checks, name: str) -> None:
        if not callable(self.advice) and np.ndim(self.advice) > 0:
            require_distributions(checks, f"{name}.advice", self.advice)

    def problem(self, horizon: int | None) -> Problem:
        inner, context = self.environment.problem(horizon), Environment.problem(self, None).context
        if context.shape[1:] != (self.n_arms,):
            raise ValueError(
                f"The advice of one step must have shape (n_experts, {self.n_arms}), "
                f"but has shape {context.shape}."
            )
        if not callable(self.advice) and self.advice.ndim == 3:
            require_rows("ExpertAdvice.advice", self.advice, horizon)
        return inner.replace(context=context, context_kind="advice", switches=inner.switches or 0)

    def _ready(self, key: jax.Array, inner: PyTree, step: jax.Array) -> _Advised:
        return _Advised(inner, self.environment.observe(fold_in(key, 0), inner), step)

    def init(self, key: jax.Array) -> _Advised:
        return self._ready(key, self.environment.init(key), jnp.int32(0))

    def observe(self, key: jax.Array, state: _Advised) -> jax.Array:
        if callable(self.advice):
            return jnp.asarray(self.advice(key, state.context), float)
        advice = jnp.asarray(self.advice, float)
        return row_at(advice, state.step) if advice.ndim == 3 else advice

    def expected_rewards(self, state: _Advised, context: PyTree) -> jax.Array:
        return self.environment.expected_rewards(state.inner, state.context)

    def step(
        self, key: jax.Array, state: _Advised, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, _Advised]:
        feedback, inner = self._inner_step(key, state.inner, state.context, arm)
        if feedback.valid is not None:
            raise ValueError("Put the delay outside: Delayed(ExpertAdvice(...), delay).")
        return feedback.replace(context=context), self._ready(key, inner, state.step + 1)
