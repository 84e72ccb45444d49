"""What the built-in policies share: their checks of a problem and of feedback."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import PyTree
from kernax._core.checks import Checks, require_scalar
from kernax.bandits._families import in_support
from kernax.bandits._interface import Feedback, Policy, Problem
from kernax.bandits._round import choose

Update = TypeVar("Update", bound=Callable[..., Any])


class Builtin(Policy):
    """A policy whose parameters are single numbers, unless it names them in `_arrays`."""

    _arrays: ClassVar[tuple[str, ...]] = ()

    def _check(self, checks: Checks, name: str) -> None:
        for field, value in vars(self).items():
            if field not in self._arrays and hasattr(value, "shape"):
                require_scalar(f"{name}.{field}", value)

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


def require_one_pull(feedback: Feedback) -> None:
    """A batch of pulls would broadcast against the arms, and be counted as one step."""
    if np.ndim(feedback.arm) or np.ndim(feedback.reward):
        raise ValueError(
            f"update takes one arm and one reward, but they have shapes {np.shape(feedback.arm)} "
            f"and {np.shape(feedback.reward)}. Use jax.lax.scan for several pulls."
        )


def if_valid(update: Update) -> Update:
    """Make an `update` ignore feedback that is not valid, when it is driven by hand too."""

    @functools.wraps(update)
    def guarded(self: Policy, state: PyTree, feedback: Feedback) -> PyTree:
        require_one_pull(feedback)
        updated = update(self, state, feedback)
        return updated if feedback.valid is None else choose(feedback.valid, updated, state)

    return guarded  # type: ignore[return-value]


def supported(family: str, reward: Any) -> jax.Array:
    """The reward, or NaN if it is outside the family's range, so that the run is reported."""
    return jnp.where(in_support(family, reward), jnp.asarray(reward, float), jnp.nan)
