"""When an iterative solver stops."""

from typing import Any

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.record import Record, data, static


class Limits(Record):
    """All but `progress` are arrays, so that a new value compiles nothing."""

    tol: Any = data()
    max_steps: Any = data()
    valid: Any = data()
    """Whether the input passed its checks. If not, the solver takes no step."""
    keep_iterate: Any = data(default=True)
    """Whether the iterate at `max_steps` is wanted, however far off. If not, it may be refused."""
    progress: str | None = static(default=None)
    """The name of the progress bar, if there is one."""


def check_limits(
    checks: Checks, tol: ArrayLike, max_steps: Any, *, allow_zero: bool = False, **others: Any
) -> Limits:
    """Call it after every other check, since it records their outcome."""
    tol = checks.scalar("tol", tol, allow_zero=allow_zero)
    return Limits(tol, checks.step_limit("max_steps", max_steps), checks.valid, **others)
