"""The warning that filters written for either library catch."""

from sklearn import exceptions

from kernax._core import warn


class ConvergenceWarning(warn.ConvergenceWarning, exceptions.ConvergenceWarning):
    """What an estimator gives in the place of `kx.ConvergenceWarning`."""
