"""Support vector regressors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from kernax import svm
from kernax._core.inputs.arrays import ArrayLike
from kernax.sklearn._base import as_sample_weight, n_rows
from kernax.sklearn._svm import SupportVectorEstimator


class _Regressor(RegressorMixin, SupportVectorEstimator):
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The `(m,)` predicted values."""
        return self._decisions(X)

    def _fit(
        self, solver: Callable[..., Any], X: Any, y: Any, sample_weight: Any, **options: Any
    ) -> Self:
        X, y = self._training_data(X, y, y_numeric=True)
        weights, design = as_sample_weight(sample_weight, n_rows(X)), self._design(X)
        y = design.layout.copies(y)
        model = self._solve(solver, design, y, weights=design.layout.weights(weights), **options)
        self._keep(X, design, model)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class SVR(_Regressor):
    """`kx.svm.svr` with the parameters and attributes of `sklearn.svm.SVR`.

    `kernel` may also be a kernax kernel. `shrinking` and `cache_size` have no effect.

    >>> SVR(C=10, epsilon=0.5).fit([[0], [1]], [0, 4]).predict([[0], [1]]).round(2)
    array([0.5, 3.5])
    """

    C: float = 1.0
    epsilon: float = 0.1

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the machine. A row's weight multiplies its C."""
        return self._fit(svm.svr, X, y, sample_weight, C=self.C, epsilon=self.epsilon)


@dataclass(repr=False, eq=False, kw_only=True)
class NuSVR(_Regressor):
    """`kx.svm.nu_svr` with the parameters and attributes of `sklearn.svm.NuSVR`.

    `kernel` may also be a kernax kernel. `shrinking` and `cache_size` have no effect.

    >>> NuSVR(C=10).fit([[0], [1]], [1, 4]).predict([[0], [1]]).round(2)
    array([1., 4.])
    """

    nu: float = 0.5
    C: float = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the machine. A row's weight multiplies its C, and `nu` is a share of the weight."""
        return self._fit(svm.nu_svr, X, y, sample_weight, C=self.C, nu=self.nu)
