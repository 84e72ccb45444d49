"""How a fit ended, and how the user hears of it."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import is_traced
from kernax._core.record import Record, data
from kernax._core.warn import ConvergenceWarning, warn

T = TypeVar("T")

TOLERABLE_ERROR = 1e-2
"""An answer whose likely error, relative to its scale, is beyond this is refused."""

Cause = str | Callable[[], str]
"""What went wrong and what to do, in sentences. A function is called only if they are needed."""

_ROUNDING = "Standardise the data, regularise more, or enable jax_enable_x64."
_STEP_LIMIT = "Raise max_steps."


class NumericalError(ValueError):
    """Rounding may have made an answer wrong by more than about 1%, so it is refused.

    `result` is what the call gives under `jit`: for a fit, NaN and its `info`.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Status(enum.IntEnum):
    """The outcome of a fit. `info.status` is an integer array that compares with these."""

    CONVERGED = 0
    """The answer is within the error that is documented for its fit."""
    MAX_STEPS = 1
    """The step limit came first."""
    ILL_CONDITIONED = 2
    """Rounding keeps the answer from that accuracy. It is good to about 1%, or else `refused`."""
    INVALID_INPUT = 3
    """A traced argument had a wrong value. The results are NaN."""


class Info(Record):
    """The outcome of a fit: its `Status`, the steps it took, and the residual it ended with.

    `refused` says that the answer may be wrong beyond about 1%, and that NaN stands in its place.
    """

    status: jax.Array = data()
    steps: jax.Array = data()
    residual: jax.Array = data()
    refused: Any = data(default=None)

    def __post_init__(self) -> None:
        if self.refused is None:
            vars(self).update(self._from_version1(vars(self)))

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"refused": np.zeros(np.shape(fields["status"]), np.bool_)}

    @property
    def converged(self) -> jax.Array:
        """Whether `status` is `CONVERGED`."""
        return self.status == Status.CONVERGED


def make_info(
    *,
    valid: Any,
    converged: Any,
    steps: Any,
    residual: Any,
    ill_conditioned: Any = False,
    refused: Any = False,
) -> Info:
    """The `Info` of a finished loop. Invalid input overrides everything, then conditioning."""
    status = jnp.where(converged, Status.CONVERGED, Status.MAX_STEPS)
    status = jnp.where(ill_conditioned | refused, Status.ILL_CONDITIONED, status)
    status = jnp.where(valid, status, Status.INVALID_INPUT)
    residual = jax.lax.stop_gradient(nan_unless(valid, residual))
    refused = jnp.broadcast_to(valid & refused, status.shape)
    return Info(status.astype(np.int32), jnp.asarray(steps, np.int32), residual, refused)


def has_answer(info: Info) -> Any:
    """Whether a fit may show its numbers. Its core passes this to `nan_unless`."""
    return (info.status != Status.INVALID_INPUT) & ~info.refused


def nan_unless(valid: Any, tree: T) -> T:
    """`tree` if `valid`. Otherwise its floats, and their derivatives, are NaN."""

    def mask(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        return leaf * jnp.where(valid, 1, jnp.nan).astype(jnp.result_type(leaf))

    return tree if valid is np.True_ else jax.tree.map(mask, tree)


def require_finite_result(name: str, finite: Any) -> None:
    """Raise if the function `name` met NaN or infinity although its arguments were sound."""
    if not is_traced(finite) and not finite:
        raise ValueError(
            f"{name} met values that are not finite. Check that the kernel or operator is defined "
            "on all of the data and does not overflow; rescaling the data may help."
        )


def require_single(info: Info) -> None:
    if np.ndim(info.status):
        raise ValueError(
            "This is a batch of models. Use it as in jax.vmap(lambda m: m.predict(x))(models)."
        )


def report(name: str, fit: Any, rounding: Cause = _ROUNDING, limit: Cause = _STEP_LIMIT) -> None:
    """Warn or raise if the concrete `fit.info` of the function `name` is not `CONVERGED`.

    `rounding` and `limit` explain `ILL_CONDITIONED` and `MAX_STEPS`, in that function's arguments.
    """
    info = fit.info
    if is_traced(info.status):
        return
    status = Status(int(info.status))
    if status == Status.CONVERGED:
        return
    require_finite_result(name, status != Status.INVALID_INPUT)
    require_accuracy(name, ~np.asarray(info.refused), rounding, fit)
    warn(
        f"{name} ended with {status.name} after {int(info.steps)} steps, at residual "
        f"{float(info.residual):.3g}. {_text(limit if status == Status.MAX_STEPS else rounding)}",
        ConvergenceWarning,
    )


def require_accuracy(name: str, accurate: Any, cause: Cause, result: Any = None) -> None:
    """Refuse a concrete `result` of the function `name`, which holds NaN unless `accurate`."""
    if not is_traced(accurate) and not np.asarray(accurate).all():
        raise NumericalError(f"{name} cannot give a reliable answer. {_text(cause)}", result)


def check(tree: T) -> T:
    """Return `tree`, or raise if a fit anywhere in it, batched or not, did not converge.

    Traced fits cannot raise or warn, so call this on what `jit` or `vmap` returns. It raises
    `ValueError` if a member had invalid input, `NumericalError` if one was refused, and
    `RuntimeError` for any other failure.

    >>> fit = lambda C: kx.svm.svc(kx.kernels.Gaussian(), [0, 1], [0, 1], C=C)
    >>> kx.check(jax.vmap(fit)(jnp.array([1.0, -1.0])))
    Traceback (most recent call last):
    ValueError: result.info: INVALID_INPUT in 1 of 2 members, at 1. Repeat that call ...
    """
    failures, invalid, refused = [], False, False
    for path, node in jax.tree.leaves_with_path(tree, is_leaf=lambda n: isinstance(n, Info)):
        if not isinstance(node, Info):
            continue
        if is_traced(node.status):
            raise TypeError("kx.check needs concrete results: call it outside jit and vmap.")
        statuses = np.asarray(node.status)
        invalid |= bool(np.any(statuses == Status.INVALID_INPUT))
        refused |= bool(np.any(node.refused))
        failures += [
            f"result{jax.tree_util.keystr(path)}: {status.name}{_members(statuses == status)}."
            for status in Status
            if status != Status.CONVERGED and np.any(statuses == status)
        ]
    if not failures:
        return tree
    message = "\n".join(failures) + " Repeat that call outside jit and vmap to see the cause."
    if invalid:
        raise ValueError(message)
    raise NumericalError(message, tree) if refused else RuntimeError(message)


def _text(cause: Cause) -> str:
    return cause if isinstance(cause, str) else cause()


def _members(failed: np.ndarray) -> str:
    if failed.ndim == 0:
        return ""
    places = [str(i[0] if len(i) == 1 else tuple(i)) for i in np.argwhere(failed)[:10].tolist()]
    more = ", ..." if failed.sum() > len(places) else ""
    return f" in {failed.sum()} of {failed.size} members, at {', '.join(places)}{more}"
