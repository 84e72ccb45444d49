"""k-means."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state

from kernax import cluster
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks, as_flag, require_choice
from kernax.sklearn._base import Estimator, as_count, as_sample_weight, dense, next_key, one_start
from kernax.sklearn._layout import layout_of
from kernax.sklearn._parameters import is_verbose

_SEEDINGS = {"k-means++": "kmeans++", "random": "forgy"}


@dataclass(repr=False, eq=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """`kx.cluster.kmeans` with the parameters and attributes of `sklearn.cluster.KMeans`.

    The same `random_state` gives other starts than scikit-learn's. `algorithm` and `copy_x` have
    no effect.

    >>> model = KMeans(2, random_state=0).fit([[0], [1], [10], [11]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([0.5, 10.5], 1.0)
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: str | Callable[..., Any] | ArrayLike = "k-means++"
    n_init: str | int = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    verbose: int = 0
    random_state: Any = None
    copy_x: bool = True
    algorithm: str = "lloyd"

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Run Lloyd's iteration from `n_init` starts, and keep the result of least inertia."""
        X = dense(self._training_data(X))
        (n, d), layout = X.shape, layout_of(X)
        k, random_state = (
            as_count("n_clusters", self.n_clusters, n),
            check_random_state(self.random_state),
        )
        points, weights = layout.points(X), layout.weights(as_sample_weight(sample_weight, n))
        max_steps = as_size("max_iter", self.max_iter)

        def attempt() -> cluster.KMeans:
            # The unit of `tol` is the features' mean variance, which the padding dilutes.
            tol = Checks().scalar("tol", self.tol, allow_zero=True) * (layout.features / d)
            options: dict[str, Any] = {"weights": weights, "max_steps": max_steps, "tol": tol}
            if isinstance(self.init, str):
                seeding = _SEEDINGS[self.init]
                return cluster.kmeans(next_key(random_state), points, k, init=seeding, **options)
            return cluster.lloyd(
                points, layout.widened(self._centers(X, k, random_state)), **options
            )

        with layout.precision():  # A loop here, so that a new `n_init` compiles nothing.
            n_starts = self._n_starts()
            attempts = (jax.device_get(attempt()) for _ in range(n_starts))
            if is_verbose(self.verbose):
                attempts = _announced(attempts, n_starts)
            best = min(attempts, key=lambda model: float(model.inertia))
        self.cluster_centers_ = np.array(best.centers[:, :d], X.dtype)
        self.labels_ = np.array(best.labels[:n], np.int32)
        self.inertia_, self.n_iter_ = float(best.inertia), int(best.info.steps)
        self._n_features_out = k
        self._fitted = layout
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """`(m,)`, each row's nearest centre."""
        return self._assign(X)[0]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The `(m, n_clusters)` Euclidean distances to the centres."""
        X = self._new_data(X)
        return cdist(X, self.cluster_centers_).astype(X.dtype, copy=False)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The negative of the inertia of `X`."""
        distances = self._assign(X)[1]
        return -float(as_sample_weight(sample_weight, len(distances)) @ distances)

    def _check_unused(self) -> None:
        require_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        as_flag("copy_x", self.copy_x)

    def _assign(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        X = self._new_data(X)
        centers = self._fitted.widened(self.cluster_centers_)
        return self._fitted.map(lambda block: cluster.assign(block, centers), X)

    def _n_starts(self) -> int:
        named = isinstance(self.init, str)
        if named:
            require_choice("init", self.init, tuple(_SEEDINGS))
        if self.n_init == "auto":
            return 10 if callable(self.init) or (named and self.init == "random") else 1
        n_init = as_size("n_init", self.n_init)
        return n_init if named or callable(self.init) else one_start(n_init, "init gives centres")

    def _centers(self, X: np.ndarray, k: int, random_state: Any) -> np.ndarray:
        centers = self.init(X, k, random_state=random_state) if callable(self.init) else self.init
        centers = check_array(centers, dtype=X.dtype, input_name="init")
        if centers.shape != (k, X.shape[1]):
            raise ValueError(
                f"init must give centres of shape {(k, X.shape[1])}, but gives {centers.shape}."
            )
        return centers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _announced(attempts: Iterable[cluster.KMeans], n: int) -> Generator[cluster.KMeans, None, None]:
    for start, model in enumerate(attempts, 1):
        outcome = f"inertia {model.inertia:.6g} after {model.info.steps} steps"
        print(f"KMeans: start {start} of {n} has {outcome}", flush=True)
        yield model
