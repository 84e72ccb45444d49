"""The one-class SVM."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import OutlierMixin

from kernax import svm
from kernax._core.inputs.arrays import ArrayLike
from kernax.sklearn._base import as_sample_weight, n_rows
from kernax.sklearn._svm import SupportVectorEstimator


@dataclass(repr=False, eq=False, kw_only=True)
class OneClassSVM(OutlierMixin, SupportVectorEstimator):
    """`kx.svm.one_class` with the parameters and attributes of `sklearn.svm.OneClassSVM`.

    `kernel` may also be a kernax kernel. `shrinking` and `cache_size` have no effect.

    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2]]).predict([[1], [5]])
    array([ 1, -1])
    """

    nu: float = 0.5

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find a region that holds all but a share `nu` of the weight."""
        X = self._training_data(X)
        weights, design = as_sample_weight(sample_weight, n_rows(X)), self._design(X)
        model = self._solve(
            svm.one_class, design, weights=design.layout.weights(weights), nu=self.nu
        )
        self._keep(X, design, model)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """`(m,)`, positive inside the region."""
        return self._decisions(X)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The decisions without their threshold `offset_`."""
        return self._decisions(X) + self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """1 inside the region, and -1 for an outlier."""
        return np.where(self._decisions(X) > 0, 1, -1)
