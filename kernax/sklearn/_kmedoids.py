"""k-medoids."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_non_negative

from kernax import cluster
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks, require_choice
from kernax.cluster._internal import NAMES
from kernax.kernels import Kernel
from kernax.sklearn._base import (
    Estimator,
    as_count,
    as_sample_weight,
    dense,
    next_key,
    one_start,
    require_square,
)
from kernax.sklearn._layout import Layout, layout_of

_METHODS = ("swap", "pam", "alternate")


@dataclass(repr=False, eq=False)
class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """`kx.cluster.kmedoids` and `kx.cluster.pam`, with the interface of `KMeans`.

    It holds the n × n distances. Unless they are precomputed or `init` is given, the result
    does not depend on the order of the rows.

    Args:
        n_clusters: k.
        metric: "euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed", or a NumPy
            function of a row and a medoid.
        method: "swap" (FasterPAM), "pam" or "alternate".
        init: k row numbers to start from, in place of the method's greedy start.
        n_init: how many random starts to try. "pam" has only one.
        max_iter: the most moves to make.
        random_state: the source of the random starts.

    Attributes:
        medoid_indices_: `(k,)` row numbers.
        cluster_centers_: those rows, or None if the distances are precomputed.
        labels_: `(n,)`, each row's nearest medoid.
        inertia_: the weighted sum of the rows' distances to their medoids.
        n_iter_: the searches for a move, with the last one that finds none.

    >>> KMedoids(2, random_state=0).fit([[0], [1], [3], [10], [11], [20]]).medoid_indices_
    array([1, 4])
    """

    n_clusters: int = 8
    _: KW_ONLY
    metric: str | Callable[..., float] = "euclidean"
    method: str = "swap"
    init: ArrayLike | None = None
    n_init: int = 1
    max_iter: int = 100_000
    random_state: Any = None

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the medoids among the rows of positive weight."""
        X, metric = self._training_data(self._unless_sparse_distances(X)), self.metric
        X, precomputed = dense(X), metric == "precomputed"
        if isinstance(metric, Kernel):
            raise ValueError(
                "metric must be a dissimilarity, but a kernel's values are similarities. "
                "kx.cluster.kmedoids takes a kernel, for the distance in its feature space."
            )
        if not callable(metric):
            require_choice("metric", metric, NAMES)
        if precomputed:
            require_square(X)
            check_non_negative(X, "KMedoids")
        k, weights = (
            as_count("n_clusters", self.n_clusters, len(X)),
            as_sample_weight(sample_weight, len(X)),
        )

        layout, rows = layout_of(X), np.arange(len(X))
        if not precomputed and self.init is None:
            rows, weights = _distinct_rows(X, weights, k)
        if callable(metric):
            x, name = layout.square(_distances(X[rows], X[rows], metric)), "precomputed"
        else:
            x, name = layout.square(X) if precomputed else layout.points(X[rows]), metric
        model = self._search(layout, x, k, metric=name, weights=layout.weights(weights))

        self.medoid_indices_ = rows[np.asarray(model.medoids)]
        self.cluster_centers_ = None if precomputed else X[self.medoid_indices_]
        self.inertia_ = float(model.loss)
        self.n_iter_ = min(int(model.info.steps) + 1, self.max_iter)
        self._n_features_out = k
        distances = self._to_medoids(X, metric)
        self.labels_ = distances.argmin(axis=1)
        # A medoid stays in its own cluster, even if an earlier one is its twin.
        among = distances[self.medoid_indices_]
        at_home = np.flatnonzero(among.diagonal() <= among.min(axis=1))
        self.labels_[self.medoid_indices_[at_home]] = at_home
        self._fitted = metric
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """`(m,)`, each row's nearest medoid."""
        X = self._new_data(self._unless_sparse_distances(X))
        return self._to_medoids(X, self._fitted).argmin(axis=1)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The `(m, n_clusters)` distances to the medoids."""
        X = self._new_data(self._unless_sparse_distances(X))
        return self._to_medoids(X, self._fitted).astype(X.dtype, copy=False)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The negative of the inertia of `X`."""
        X = self._new_data(self._unless_sparse_distances(X))
        distances = self._to_medoids(X, self._fitted).min(axis=1)
        return -float(as_sample_weight(sample_weight, len(X)) @ distances)

    def _search(self, layout: Layout, x: np.ndarray, k: int, **options: Any) -> cluster.KMedoids:
        require_choice("method", self.method, _METHODS)
        options |= {"init": self.init, "max_steps": as_size("max_iter", self.max_iter)}
        n_init = as_size("n_init", self.n_init)
        if self.method == "pam" or self.init is not None:
            n_init = one_start(n_init, "The start is not random")
        with layout.precision():
            if self.method == "pam":
                return cluster.pam(x, k, **options)
            key = next_key(check_random_state(self.random_state))
            return cluster.kmedoids(key, x, k, method=self.method, n_init=n_init, **options)

    def _to_medoids(self, X: np.ndarray, metric: Any) -> np.ndarray:
        if metric != "precomputed":
            return _distances(X, self.cluster_centers_, metric)
        check_non_negative(X, "KMedoids")
        return X[:, self.medoid_indices_]

    def _unless_sparse_distances(self, X: ArrayLike) -> ArrayLike:
        if self.metric == "precomputed" and hasattr(X, "tocoo"):
            raise TypeError("Precomputed distances must not be sparse: a gap would count as 0.")
        return X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _distinct_rows(X: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in sorted order, and their total weights, if there are at least k.

    The search then meets one problem, whether a row is repeated or weighted and wherever it is.
    """
    used = np.flatnonzero(weights)
    _, first, groups = np.unique(X[used], axis=0, return_index=True, return_inverse=True)
    if len(first) < k:
        return np.arange(len(X)), weights
    return used[first], np.bincount(groups.ravel(), weights[used])


def _distances(X: np.ndarray, medoids: Any, metric: Any) -> np.ndarray:
    distances = cdist(X, medoids, "cityblock" if metric == "manhattan" else metric)
    Checks().non_negative("metric(X, medoids)", distances)
    return distances
