"""What the five support vector machines share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from kernax._core.inputs.arrays import as_size
from kernax.kernels import Linear
from kernax.sklearn._kernels import ByModel, Design, KernelEstimator, KernelLike, design_of
from kernax.svm import Model


class ByPairs(NamedTuple):
    """One-vs-one decisions from kernel values, without a column of n rows for each pair."""

    values: Callable[[np.ndarray], np.ndarray]
    members: list[np.ndarray]
    """The support vectors of each class."""
    table: np.ndarray
    offset: np.ndarray

    def __call__(self, X: np.ndarray, finish: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
        (a, b), values = np.triu_indices(len(self.members), 1), self.values(X)

        def of_block(block: np.ndarray) -> np.ndarray:
            sums = np.stack([block[:, rows] @ self.table[rows] for rows in self.members], axis=1)
            return finish(sums[:, a, b] + sums[:, b, a] + self.offset)

        size = max(1, 2**20 // len(a))
        return np.concatenate([of_block(values[i : i + size]) for i in range(0, len(X), size)])


def _variance(X: Any) -> float:
    """That of all entries."""
    if isinstance(X, np.ndarray):
        return X.var(dtype=np.float64)
    X = X.astype(np.float64)
    return X.multiply(X).mean() - X.mean() ** 2


@dataclass(repr=False, eq=False, kw_only=True)
class SupportVectorEstimator(KernelEstimator):
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    verbose: bool = False
    max_iter: int = -1

    @property
    def coef_(self) -> np.ndarray:
        """A linear kernel's primal weights, with a row for each binary machine."""
        check_is_fitted(self)
        if not self._is_linear:
            raise AttributeError("coef_ is only available with a linear kernel.")
        with self._fitted.layout.precision():
            w = np.array(self._fitted.model.w, np.float64)[: self.n_features_in_]
        return w[None] if w.ndim == 1 else -w.T

    def _design(self, X: np.ndarray) -> Design:
        gamma = self.gamma
        if isinstance(gamma, str) and gamma not in ("scale", "auto"):
            raise ValueError(f'gamma must be "scale", "auto" or a number, but is {gamma!r}.')
        if gamma == "auto":
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            variance = _variance(X)
            gamma = 1 / (X.shape[1] * variance) if variance else 1.0
        return design_of(self, X, self.kernel, gamma)

    def _solve(
        self, solver: Callable[..., Model], design: Design, *targets: np.ndarray, **options: Any
    ) -> Any:
        max_steps = None if self.max_iter == -1 else as_size("max_iter", self.max_iter, minimum=0)
        options |= {"tol": self.tol, "max_steps": max_steps, "progress": bool(self.verbose)}
        with design.layout.precision():
            return jax.device_get(solver(design.kernel, design.points, *targets, **options))

    def _keep(self, X: np.ndarray, design: Design, model: Model) -> None:
        """Set the attributes of a single machine. A classifier then rearranges them."""
        self.support_ = np.flatnonzero(model.support).astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if design.values else X[self.support_]
        self.support_vectors_ = self.support_vectors_.astype(np.float64, copy=False)
        self.n_support_ = np.array([len(self.support_)], np.int32)
        self.dual_coef_ = np.atleast_2d(model.dual_coefficients[self.support_].T).astype(np.float64)
        self.intercept_ = np.array(model.intercept, np.float64, ndmin=1)
        self.n_iter_: Any = int(model.info.steps)
        self.fit_status_ = int(not model.info.converged)
        self.shape_fit_ = X.shape
        method = "machine_decisions" if hasattr(model, "classes") else "decision_function"
        outputs: Any
        if design.values is None or model._labels is None:
            outputs = design.outputs(model, method, model.intercept)
        else:
            labels, k = model._labels[self.support_], len(model.classes)  # type: ignore[attr-defined]
            members = [self.support_[labels == c] for c in range(k)]
            coefficients, intercept = map(np.asarray, (model.dual_coefficients, model.intercept))
            outputs = ByPairs(design.values, members, coefficients, intercept)
        self._is_linear = isinstance(outputs, ByModel) and type(design.kernel) is Linear
        self._fitted = outputs

    def _decisions(self, X: Any) -> np.ndarray:
        X = self._new_data(X)
        return self._fitted(X).astype(np.float64, copy=False)
