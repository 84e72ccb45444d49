"""The library's warnings."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ConvergenceWarning(UserWarning):
    """A concrete fit ended with a status other than `CONVERGED`, or with a degenerate answer."""


class PrecisionWarning(UserWarning):
    """float32 cannot resolve the differences between the rows of concrete data."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in the library the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
