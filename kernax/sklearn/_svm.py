"""What the five support vector machines share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from kernax._core.inputs.arrays import as_size
from kernax._core.inputs.checks import as_flag
from kernax._core.status import NumericalError
from kernax.kernels import Linear
from kernax.sklearn._kernels import (
    ByModel,
    Design,
    KernelEstimator,
    KernelLike,
    as_rows,
    design_of,
    function_design,
    is_function,
)
from kernax.sklearn._layout import layout_of
from kernax.sklearn._parameters import check_cache_size, is_verbose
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
        starts = range(0, len(values), size)
        return np.concatenate([of_block(values[i : i + size]) for i in starts])


def _variance(X: Any) -> float:
    """That of all entries."""
    if isinstance(X, np.ndarray):
        return X.var(dtype=np.float64)
    X = X.astype(np.float64)
    return X.multiply(X).mean() - X.mean() ** 2


def _is_table(X: Any) -> bool:
    """Whether `X` is rows of numbers, and not texts, sets or the like."""
    if sparse.issparse(X):
        return True
    try:
        cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
    except ValueError:  # Its items are arrays of several shapes.
        return False
    numbers = (isinstance(cell, Number | np.bool_) for cell in cells.flat)
    return cells.ndim == 2 and (cells.dtype.kind in "biufc" or all(numbers))


def _without_slack(solve: Callable[..., Model], weights: np.ndarray, dtype: Any) -> Model:
    """The fit for an infinite C, which is that for any C that no coefficient reaches."""
    C = float(np.finfo(dtype).max) ** 0.4  # Its square is finite.
    message = (
        "C=inf allows no errors, but this kernel cannot fit every row, or only by a margin too "
        "thin to find. Use a finite C."
    )
    try:
        model = jax.device_get(solve(C=C, weights=(weights > 0).astype(float)))
    except NumericalError as error:
        raise NumericalError(message, error.result) from None
    if np.abs(model.dual_coefficients).max() > C / 2:
        raise NumericalError(message)
    return model


def _as_sparse(matrix: Any) -> Any:
    """In the form that scikit-learn is set to return."""
    is_array = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


@dataclass(repr=False, eq=False, kw_only=True)
class SupportVectorEstimator(KernelEstimator):
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    _given_sparse = False  # A pickle of release 0.1 lacks it.

    @property
    def coef_(self) -> Any:
        """A linear kernel's primal weights, with a row for each binary machine."""
        check_is_fitted(self)
        if not self._is_linear:
            raise AttributeError("coef_ is only available with a linear kernel.")
        with self._fitted.layout.precision():
            w = np.array(self._fitted.model.w, np.float64)[: self.n_features_in_]
        w = w[None] if w.ndim == 1 else -w.T
        w.flags.writeable = False  # A change to it would not reach the predictions.
        return _as_sparse(w) if self._given_sparse else w

    def _check_unused(self) -> None:
        as_flag("shrinking", self.shrinking)
        check_cache_size(self.cache_size)

    def _training_data(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        self._given_sparse = sparse.issparse(X)
        if not is_function(self.kernel) or _is_table(X):
            return super()._training_data(X, y, **options)
        self._begin_fit(X, y)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if isinstance(y, str):
            return X
        check_consistent_length(X, y)
        return X, validate_data(self, y=y, **options)

    def _new_data(self, X: Any) -> Any:
        check_is_fitted(self)
        return super()._new_data(X) if hasattr(self, "n_features_in_") else X

    def _takes_sparse(self) -> bool:
        return self._given_sparse if is_function(self.kernel) else super()._takes_sparse()

    def _design(self, X: Any) -> Design:
        gamma = self.gamma
        if isinstance(gamma, str) and gamma not in ("scale", "auto"):
            raise ValueError(f'gamma must be "scale", "auto" or a number, but is {gamma!r}.')
        if is_function(self.kernel):
            x64 = not hasattr(self, "n_features_in_") or layout_of(X).x64
            return function_design(self.kernel, X, x64)  # type: ignore[arg-type]
        X = as_rows(X, self.kernel)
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
        options |= {"tol": self.tol, "max_steps": max_steps, "progress": is_verbose(self.verbose)}
        solve = partial(solver, design.kernel, design.points, *targets, **options)
        # With ν, the coefficients add up to a multiple of C, so there it must be finite.
        is_hard = "nu" not in options and np.array_equal(options["C"], np.inf)
        with design.layout.precision():
            if is_hard:
                return _without_slack(solve, options["weights"], design.layout.dtype)
            return jax.device_get(solve())

    def _keep(self, X: Any, design: Design, model: Model) -> None:
        self._set_support(model)
        self.support_vectors_ = np.empty((0, 0)) if design.values else X[self.support_]
        self.support_vectors_ = self.support_vectors_.astype(np.float64, copy=False)
        if self._given_sparse and not design.values:
            self.support_vectors_ = _as_sparse(self.support_vectors_)
            self.dual_coef_: Any = _as_sparse(self.dual_coef_)
        self.fit_status_ = int(not model.info.converged)
        self.shape_fit_ = getattr(X, "shape", (design.n,))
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

    def _set_support(self, model: Any) -> None:
        """The attributes of a single machine. A classifier rearranges them."""
        self.support_ = np.flatnonzero(model.support).astype(np.int32)
        self.n_support_ = np.array([len(self.support_)], np.int32)
        self.dual_coef_ = np.atleast_2d(model.dual_coefficients[self.support_].T).astype(np.float64)
        self.intercept_ = np.array(model.intercept, np.float64, ndmin=1)
        self.n_iter_: Any = int(model.info.steps)

    def _decisions(self, X: Any) -> np.ndarray:
        X = self._new_data(X)
        return self._fitted(X).astype(np.float64, copy=False)
