"""Kernel methods, clustering and bandits as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

from kernax._core.files.loading import load
from kernax._core.files.pickling import _unpickle  # noqa: F401
from kernax._core.files.saving import save
from kernax._core.folds import folds
from kernax._core.inputs.chunks import Chunks, chunks
from kernax._core.inputs.sparse import Sparse, sparse
from kernax._core.parameters import constrain, unconstrain
from kernax._core.record import Record, data, positive, static
from kernax._core.standardize import Standardizer, standardize
from kernax._core.status import Info, NumericalError, Status, check
from kernax._core.subsets import concatenate, take
from kernax._core.warn import ConvergenceWarning, PrecisionWarning

if TYPE_CHECKING:
    from kernax import (
        bandits,
        cluster,
        decomposition,
        kernels,
        linalg,
        plot,
        regression,
        risk,
        rkhs,
        stats,
        svm,
    )
    from kernax.kernels._internal import center_gram, gram, gram_diagonal, gram_matvec, is_psd
    from kernax.risk import tune

__version__ = "0.1.0"

__all__ = [
    "Chunks",
    "ConvergenceWarning",
    "Info",
    "NumericalError",
    "PrecisionWarning",
    "Record",
    "Sparse",
    "Standardizer",
    "Status",
    "bandits",
    "center_gram",
    "check",
    "chunks",
    "cluster",
    "concatenate",
    "constrain",
    "data",
    "decomposition",
    "folds",
    "gram",
    "gram_diagonal",
    "gram_matvec",
    "is_psd",
    "kernels",
    "linalg",
    "load",
    "plot",
    "positive",
    "regression",
    "risk",
    "rkhs",
    "save",
    "sparse",
    "standardize",
    "static",
    "stats",
    "svm",
    "take",
    "tune",
    "unconstrain",
]


def __getattr__(name: str) -> Any:
    """Import a package on first use, so that a program pays only for those it calls."""
    if name in ("center_gram", "gram", "gram_diagonal", "gram_matvec", "is_psd"):
        globals()[name] = getattr(importlib.import_module("kernax.kernels._internal"), name)
        return globals()[name]
    if name == "tune":
        return importlib.import_module("kernax.risk").tune
    if name in __all__ or name == "sklearn":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
