"""Probabilities as LIBSVM finds them: Platt's scaling of cross-validated decisions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernax.sklearn._kernels import Design
from kernax.sklearn._layout import Layout
from kernax.svm import Classifier
from kernax.svm._internal import calibrate_decisions, probabilities

_FOLDS = 5


class Sigmoids(NamedTuple):
    """One for each pair of classes."""

    slope: np.ndarray
    intercept: np.ndarray
    n_classes: int
    x64: bool

    def __call__(self, decisions: np.ndarray) -> np.ndarray:
        """`(m, n_classes)` probabilities."""
        k, logits = self.n_classes, decisions * self.slope + self.intercept
        logits = logits.reshape(len(logits), -1)

        def of_block(block: Any) -> Any:
            return probabilities(block[:, 0] if k == 2 else block, k, True)

        return Layout(0, logits.shape[1], self.x64, k * k).map(of_block, logits)


def fit_sigmoids(
    solve: Callable[[np.ndarray], Classifier],
    design: Design,
    labels: np.ndarray,
    weights: np.ndarray,
    random_state: np.random.RandomState,
) -> Sigmoids:
    """`solve` fits the points with any weights. A fold has weight 0, so it compiles nothing."""
    folds, decisions = _folds(labels, weights > 0, random_state), None
    with design.layout.precision():
        for fold in range(_FOLDS):
            model = solve(weights * (folds != fold))
            found = np.array(model.machine_decisions(design.points))
            decisions = found if decisions is None else decisions
            decisions[folds == fold] = found[folds == fold]
        # As in LIBSVM, the weights shape the machines, and each row counts once here.
        counts: np.ndarray = (weights > 0).astype(design.layout.dtype)
        fitted = calibrate_decisions(model, decisions, labels, counts)
        slope, intercept = np.array(fitted.slope), np.array(fitted.intercept)
    return Sigmoids(slope, intercept, len(model.classes), design.layout.x64)


def _folds(labels: np.ndarray, live: np.ndarray, random_state: np.random.RandomState) -> np.ndarray:
    """Each row's fold, with the classes spread evenly. A class's only row is in none."""
    counts = np.bincount(labels, live)
    rows = random_state.permutation(np.flatnonzero(live & (counts[labels] > 1)))
    folds = np.full(len(labels), -1)
    folds[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(len(rows)) % _FOLDS
    return folds
