"""Kernel methods, clustering and bandits as pure JAX functions."""

from kernax import bandits, cluster, decomposition, kernels, linalg, rkhs, svm
from kernax._core.record import Record, data, positive, static
from kernax._core.status import Info, Status, check
from kernax._core.warn import ConvergenceWarning, PrecisionWarning

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Info",
    "PrecisionWarning",
    "Record",
    "Status",
    "bandits",
    "check",
    "cluster",
    "data",
    "decomposition",
    "kernels",
    "linalg",
    "positive",
    "rkhs",
    "static",
    "svm",
]
