"""The library's warnings."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ConvergenceWarning(UserWarning):
    """A concrete fit ended with a status other than `CONVERGED`, or with a degenerate answer."""


class PrecisionWarning(UserWarning):
    """float32 cannot resolve the differences between the rows of concrete data."""


_convergence = ContextVar("convergence", default=ConvergenceWarning)


@contextlib.contextmanager
def warning_with(subclass: type[ConvergenceWarning]) -> Iterator[None]:
    """Give this `subclass` for each `ConvergenceWarning`, in this thread alone."""
    token = _convergence.set(subclass)
    try:
        yield
    finally:
        _convergence.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in the library the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    category = _convergence.get() if category is ConvergenceWarning else category
    warnings.warn(message, category, stacklevel=level)
