"""What the built-in policies share: their checks of a problem, of feedback and of their state."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import (
    ArrayLike,
    PyTree,
    any_traced,
    as_array,
    as_real,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.memory import require_room
from kernax._core.status import NumericalError, nan_unless, require_accuracy
from kernax._core.transforms.compile import exact_products
from kernax.bandits._families import SUPPORTS, in_support
from kernax.bandits._interface import Choice, Feedback, Policy, Problem
from kernax.bandits._random.draws import among_best, random_argmax
from kernax.bandits._simulator.actions import blank
from kernax.bandits._simulator.round import in_simulator, tree_where

Method = Callable[..., Any]

_ACTIONS = {
    "arm": "one arm",
    "arms": "a set of arms, as in Combinatorial",
    "point": "a point, as in Continuous",
    None: "an action of its own kind",
}


class Builtin(Policy):
    """A policy whose parameters are single numbers, unless it names them in `_arrays`.

    `_ranges` pairs a field with the check of its value, unless `positive()` says all.
    Driven by hand, its methods check their arguments. The simulator has cheaper checks of its own.
    """

    _arrays: ClassVar[tuple[str, ...]] = ()
    _ranges: ClassVar[tuple[tuple[str, Callable[[Checks, str, ArrayLike], object]], ...]] = ()
    _actions: ClassVar[tuple[str, ...]] = ("arm",)  # What it can play: that, or an `action_kind`.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        guards = {"init": _checked_init, "select": _checked_select, "update": _checked_update}
        for name in guards.keys() & vars(cls).keys() if is_ours(cls) else ():
            setattr(cls, name, functools.wraps(vars(cls)[name])(guards[name](vars(cls)[name])))
        super().__init_subclass__(**kwargs)

    def _check(self, checks: Checks, name: str) -> None:
        for field, value in vars(self).items():
            if field not in self._arrays and hasattr(value, "shape"):
                require_scalar(f"{name}.{field}", value)
        for field, check in self._ranges:
            check(checks, f"{name}.{field}", getattr(self, field))

    def _count_arms(self, state: PyTree, feedback: Feedback) -> int:
        """Most states begin with a number for each arm."""
        return len(jax.tree.leaves(getattr(state, "arms", state))[0])

    def _as_pull(self, checks: Checks, state: PyTree, feedback: Feedback) -> Feedback:
        """Feedback that was given by hand, checked."""
        if np.ndim(feedback.arm):
            raise ValueError(_one_pull(feedback))
        return as_pulls(checks, feedback, self._count_arms(state, feedback))

    def _require_family(self, problem: Problem, *families: str, instead: str) -> None:
        if problem.family not in (None, *families):
            raise ValueError(
                f"{type(self).__name__} assumes {' or '.join(families)} rewards, but the "
                f"environment's are {problem.family}. Use {instead} instead."
            )

    def _require_bounded(self, problem: Problem, instead: str = "KLUCB or IMED") -> None:
        self._require_family(problem, "bernoulli", "bounded", instead=instead)

    def _require_horizon(self, problem: Problem) -> int:
        if problem.horizon is None:
            raise ValueError(f"{type(self).__name__} needs the horizon, but the problem has none.")
        return problem.horizon


def supported(family: str, reward: ArrayLike) -> jax.Array:
    """The reward. Outside the family's range it raises, or is NaN so that the run is reported."""
    wanted = f"{SUPPORTS[family]} for this policy (rescale it, or choose a policy for its family)"
    Checks().each("The reward", reward, functools.partial(in_support, family), wanted)
    return jnp.where(in_support(family, reward), jnp.asarray(reward, float), jnp.nan)


def require_actions(policy: Builtin, problem: Problem) -> None:
    kind = "arm" if problem.action is None else problem.action_kind
    if kind not in policy._actions:
        plays = " or ".join(_ACTIONS[own] for own in policy._actions)
        raise ValueError(
            f"{type(policy).__name__} plays {plays}, but the environment takes {_ACTIONS[kind]}."
        )


def _checked_init(init: Method) -> Method:
    def checked(self: Builtin, problem: Problem) -> PyTree:
        require_actions(self, problem)
        n_arms = problem.n_arms or 0
        require_room(f"A state for {n_arms:,} arms", 8 * n_arms, "Use fewer arms.")
        return init(self, problem)

    return checked


def _checked_select(select: Method) -> Method:
    def checked(self: Builtin, key: jax.Array, state: PyTree, context: PyTree) -> Any:
        arm, after = select(self, key, state, context)
        if in_simulator.get():
            return arm, after
        sound = ~functools.reduce(operator.or_, nan_by_leaf(state).values(), np.False_)
        if is_traced(arm) or is_traced(sound):
            return jnp.where(sound, arm, blank(arm)), after
        found = on_host(arm)
        if sound and np.all(np.isfinite(found) if found.dtype.kind == "f" else found >= 0):
            return arm, after
        _require_context(Checks(), context)
        if self._rounding is not None:
            raise NumericalError(f"{type(self).__name__} cannot choose an arm. {self._rounding}")
        cause = (
            "Its scores are NaN. Check its parameters and the context, and that it is within its "
            "horizon."
            if sound
            else "Its state holds NaN, as it does after traced feedback that was not valid."
        )
        raise ValueError(f"{type(self).__name__} cannot choose an arm. {cause}")

    return checked


def _checked_update(update: Method) -> Method:
    """It ignores feedback that is not `valid`. Wrong traced feedback makes the state NaN."""

    def checked(self: Builtin, state: PyTree, feedback: Feedback) -> PyTree:
        if np.ndim(feedback.reward):
            raise ValueError(_one_pull(feedback))
        checks = Checks()
        if not in_simulator.get():
            feedback = self._as_pull(checks, state, feedback)
            _require_digits(self, feedback.reward)
        updated = nan_unless(checks.valid, update(self, state, feedback))
        return updated if feedback.valid is None else tree_where(feedback.valid, updated, state)

    return checked


def _one_pull(feedback: Feedback) -> str:
    return (
        f"update takes one arm and one reward, but they have shapes {np.shape(feedback.arm)} and "
        f"{np.shape(feedback.reward)}. Use jax.lax.scan for several pulls."
    )


def as_pulls(checks: Checks, feedback: Feedback, n_arms: int) -> Feedback:
    arm, reward = on_host(feedback.arm), feedback.reward
    if feedback.valid is None:
        _require_context(checks, feedback.context)
    else:  # Whatever stands in the place of a reward that has not arrived is harmless.
        xp = namespace(feedback.valid, arm, reward)
        arm, reward = xp.where(feedback.valid, arm, 0), xp.where(feedback.valid, reward, 1)
    wanted = f"one of the arms 0 to {n_arms - 1}"
    checks.each("feedback.arm", arm, lambda a: (a >= 0) & (a < n_arms) & (a % 1 == 0), wanted)
    checks.finite("feedback.reward", reward)
    return feedback.replace(arm=arm.astype(np.int32), reward=reward)


def _require_digits(policy: Builtin, reward: ArrayLike) -> None:
    """Refuse a reward that rounding moves by as much as the noise that the policy expects."""
    scale = getattr(policy, "scale", None)
    if scale is None or any_traced((scale, reward)):
        return
    error = abs(float(reward) - float(as_real("feedback.reward", reward)))
    require_accuracy(
        f"{type(policy).__name__}.update",
        error < np.min(on_host(scale)) / 2,
        f"Rounding moves a reward of {float(reward):.3g} by {error:.3g}, which is much for its "
        "scale. Subtract the rewards' common part first, or enable jax_enable_x64.",
    )


def _require_context(checks: Checks, context: PyTree) -> None:
    for leaf in jax.tree.leaves(context):
        checks.finite("context", as_array("context", leaf))


def nan_by_leaf(state: PyTree) -> dict[str, ArrayLike]:
    """Whether each float array of `state` holds NaN, by its path."""
    return {
        jax.tree_util.keystr(path): namespace(leaf).isnan(leaf).any()
        for path, leaf in jax.tree.leaves_with_path(state)
        if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
    }


class Maximizing(Builtin):
    """A policy that plays the arm with the largest index. Its only chance is in breaking ties."""

    def _indices(self, state: PyTree, context: PyTree) -> jax.Array:
        raise NotImplementedError

    @exact_products
    def select(self, key: jax.Array, state: PyTree, context: PyTree) -> Choice[PyTree]:
        return random_argmax(key, self._indices(state, context)), state

    @exact_products
    def probabilities(self, state: PyTree, context: PyTree) -> jax.Array:
        return among_best(self._indices(state, context))
