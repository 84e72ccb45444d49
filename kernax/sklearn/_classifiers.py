"""Support vector classifiers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from kernax import svm
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, as_flag, require_choice
from kernax.sklearn._base import as_sample_weight
from kernax.sklearn._probabilities import Sigmoids, fit_sigmoids
from kernax.sklearn._svm import SupportVectorEstimator


@dataclass(repr=False, eq=False, kw_only=True)
class _Classifier(ClassifierMixin, SupportVectorEstimator):
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    probability: bool | str = "deprecated"  # scikit-learn's word for False.
    random_state: Any = None

    _sigmoids: Sigmoids | None = field(default=None, init=False)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """`(m,)` for two classes, positive for `classes_[1]`.

        With more, "ovr" gives each class's votes, plus less than a third of one from its summed
        decisions, and "ovo" each pair's decision, positive for its first class.
        """
        X = self._new_data(X)
        if len(self.classes_) == 2:
            return self._fitted(X).astype(np.float64)
        if self.decision_function_shape == "ovo":
            return -self._fitted(X).astype(np.float64)
        return self._fitted(X, lambda pairs: _votes(pairs, len(self.classes_), break_ties=True))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the most votes. A tie goes to the first, unless `break_ties`.

        As in LIBSVM, a decision of exactly 0 is a vote for the second class of its pair.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        X = self._new_data(X)
        k = len(self.classes_)

        def winners(decisions: np.ndarray) -> np.ndarray:
            pairs = decisions.reshape(len(decisions), -1)
            return _votes(pairs, k, self.break_ties and k > 2).argmax(axis=1)

        return self.classes_[self._fitted(X, winners)]

    def _wants_probabilities(self) -> bool:
        return self.probability != "deprecated" and as_flag("probability", self.probability)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`(m, n_classes)`. Near a boundary the likeliest class may differ from `predict`'s."""
        X = self._new_data(X)
        if self._sigmoids is None:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._fitted(X, self._sigmoids).astype(np.float64)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def _fit(
        self, solver: Callable[..., Any], X: Any, y: Any, sample_weight: Any, **options: Any
    ) -> Self:
        X, y = self._training_data(X, y)
        calibrated = self._wants_probabilities()
        random_state = check_random_state(self.random_state)
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        Checks().non_negative("class_weight", self.class_weight_)
        weights = as_sample_weight(sample_weight, len(y)) * self.class_weight_[labels]
        if (found := len(np.unique(labels[weights > 0]))) < 2:
            raise ValueError(f"y must hold two classes of positive weight, but has {found} class.")

        design, k = self._design(X), len(self.classes_)
        design = design._replace(layout=design.layout._replace(outputs=k * (k - 1) // 2))
        # The largest pair of classes shapes the program, so the padding keeps their shares.
        padded = design.layout.copies(np.sort(labels))
        padded[: len(y)] = labels
        weights, options["classes"] = design.layout.weights(weights), np.arange(k)

        def solve(weights: np.ndarray) -> Any:
            return self._solve(solver, design, padded, weights=weights, **options)

        model, self._sigmoids = solve(weights), None
        if calibrated:
            self._sigmoids = fit_sigmoids(solve, design, padded, weights, random_state)
        self._keep(X, design, model)
        return self

    def _set_support(self, model: Any) -> None:
        """LIBSVM's layout, which goes class by class."""
        super()._set_support(model)
        k = len(self.classes_)
        # With two classes, a coefficient's sign is its row's class.
        labels = (self.dual_coef_[0] > 0).astype(int) if k == 2 else model._labels[self.support_]
        order = np.argsort(labels, kind="stable")
        self.support_, self.dual_coef_ = self.support_[order], self.dual_coef_[:, order]
        self.n_support_ = np.bincount(labels, minlength=k).astype(np.int32)
        self.n_iter_ = np.array([self.n_iter_], np.int32)
        if k > 2:  # A vector has no entry for its own class, and a pair's first class is positive.
            opponents = np.arange(k - 1)[:, None] + (np.arange(k - 1)[:, None] >= labels[order])
            self.dual_coef_ = -np.take_along_axis(self.dual_coef_, opponents, axis=0)
            self.intercept_ = -self.intercept_


@dataclass(repr=False, eq=False, kw_only=True)
class SVC(_Classifier):
    """`kx.svm.svc` with the parameters and attributes of `sklearn.svm.SVC`.

    `kernel` may also be a kernax kernel. `n_iter_` has one entry, the total of all the machines.
    `probability=True` makes five more fits, on folds that `random_state` draws. `shrinking` and
    `cache_size` have no effect.

    >>> SVC(C=10).fit([[0], [1], [2], [3]], ["low", "low", "high", "high"]).predict([[2.5]])
    array(['high'], dtype='<U4')
    """

    C: float = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a machine to each pair of classes. A row's weight multiplies its C."""
        return self._fit(svm.svc, X, y, sample_weight, C=self.C)


@dataclass(repr=False, eq=False, kw_only=True)
class NuSVC(_Classifier):
    """`kx.svm.nu_svc` with the parameters and attributes of `sklearn.svm.NuSVC`.

    `class_weight`, which scikit-learn ignores here, multiplies the rows' weights. Otherwise it
    differs as `SVC` does.

    >>> NuSVC().fit([[0], [1], [2], [3]], [5, 5, 7, 7]).predict([[0.5]])
    array([5])
    """

    nu: float = 0.5

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a machine to each pair of classes. `nu` is a share of that pair's weight."""
        return self._fit(svm.nu_svc, X, y, sample_weight, nu=self.nu)


def _votes(decisions: np.ndarray, k: int, break_ties: bool) -> np.ndarray:
    """`(m, k)` votes from decisions that are positive for each pair's second class."""
    signs = _signs(k)
    # A decision of 0 goes to the second class in LIBSVM, and to the first in scikit-learn's scores.
    votes = np.arange(k)[::-1] + (decisions > 0 if break_ties else decisions >= 0) @ signs
    if not break_ties:
        return votes
    margins = decisions @ signs
    return votes + margins / (3 * (np.abs(margins) + 1))


@functools.lru_cache(1)
def _signs(k: int) -> Any:
    """`(pairs, k)` and sparse: -1 at each pair's first class, and 1 at its second."""
    sides = np.column_stack(np.triu_indices(k, 1))
    entries = np.tile([-1.0, 1.0], len(sides)), sides.ravel(), 2 * np.arange(len(sides) + 1)
    return sparse.csr_array(entries, (len(sides), k))
