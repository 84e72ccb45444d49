"""Kernel principal component analysis."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import KernelCenterer
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernax import decomposition
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import as_flag, require_choice
from kernax._core.inputs.memory import require_room
from kernax.sklearn._base import require_square
from kernax.sklearn._kernel_ridge import KernelRidge
from kernax.sklearn._kernels import (
    ByMatrix,
    Design,
    KernelEstimator,
    KernelLike,
    as_rows,
    design_of,
    on_pairs,
)
from kernax.sklearn._layout import bucket
from kernax.sklearn._parameters import check_n_jobs

# As shares of the largest eigenvalue: scikit-learn's zero, and the most that it lets one be below.
_ZERO, _NEGATIVE = 1e-12, {True: 1e-5, False: 5e-3}
# Below this share of the largest entry it may be rounding, which centring would magnify.
_ASYMMETRY = 1e-3


@dataclass(repr=False, eq=False)
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """`kx.decomposition.kernel_pca` with the interface of `sklearn.decomposition.KernelPCA`.

    `kernel` may also be a kernax kernel. `n_components=None` keeps every component, which is dense.
    The column of `eigenvectors_` for an eigenvalue of 0 is 0. `eigen_solver`, `iterated_power`,
    `random_state` and `n_jobs` have no effect.

    >>> KernelPCA(1).fit([[0, 0], [3, 4], [9, 12]]).transform([[1, 4 / 3]]).round(3)
    array([[-5.]])
    """

    n_components: int | None = None
    _: KW_ONLY
    kernel: KernelLike = "linear"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    alpha: float = 1.0
    fit_inverse_transform: bool = False
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    iterated_power: int | str = "auto"
    remove_zero_eig: bool = False
    random_state: Any = None
    copy_X: bool = True
    n_jobs: int | None = None

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the components, and with `fit_inverse_transform` a ridge regression back to `X`."""
        X = self._training_data(X, copy=as_flag("copy_X", self.copy_X))
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError("fit_inverse_transform needs features, but the kernel is precomputed.")
        self.gamma_ = 1 / X.shape[1] if self.gamma is None else self.gamma
        kernel = on_pairs(self.kernel, self.kernel_params)
        rows = as_rows(X, self.kernel)
        is_matrix = self.kernel == "precomputed"
        design = design_of(self, _symmetric(rows) if is_matrix else rows, kernel, self.gamma_)
        k = X.shape[0] if self.n_components is None else as_size("n_components", self.n_components)
        k = min(k, X.shape[0])
        model = self._solve(design, k)

        values = _as_variances(np.asarray(model.eigenvalues), k, design.layout.x64)
        if self.remove_zero_eig or self.n_components is None:
            values = values[values > 0]
        embedding = np.asarray(model.embedding)[: X.shape[0], : len(values)]
        largest = np.take_along_axis(embedding, np.abs(embedding).argmax(axis=0)[None], axis=0)[0]
        self._signs = np.sign(largest) * (values > 0)
        vectors = embedding * self._signs / np.sqrt(np.where(values > 0, values, 1))
        self.eigenvalues_: np.ndarray = values.astype(_result_type(X))
        self.eigenvectors_: np.ndarray = vectors.astype(_result_type(X))
        self.X_fit_, self._n_features_out = X, len(values)
        self._inverse = self._fit_inverse(X) if self.fit_inverse_transform else None

        outputs = design.outputs(model, "transform")
        if isinstance(outputs, ByMatrix):
            matrix = np.asarray(design.kernel.matrix)[: X.shape[0], : X.shape[0]]  # type: ignore[attr-defined]
            mean = (rows if is_matrix else matrix).mean(axis=0, dtype=float) @ outputs.coefficients
            outputs = outputs._replace(offset=-mean)
        self._fitted = outputs
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> np.ndarray:
        """The `(n, n_components)` coordinates of the fitted rows."""
        return self.fit(X)._embedding()

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The `(m, n_components)` coordinates of new rows, centred with the fitted rows' mean."""
        X = self._new_data(X)
        coordinates = self._fitted(X, lambda block: block[:, : len(self._signs)] * self._signs)
        return coordinates.astype(_result_type(X), copy=False)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Approximate rows for the coordinates `X`. It needs `fit_inverse_transform=True`."""
        check_is_fitted(self)
        if self._inverse is None:
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        return self._inverse.predict(X)

    def _check_unused(self) -> None:
        require_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        if self.iterated_power != "auto":
            as_size("iterated_power", self.iterated_power, minimum=0)
        check_random_state(self.random_state)
        check_n_jobs(self.n_jobs)

    def _solve(self, design: Design, k: int) -> decomposition.KernelPCA:
        rows = design.layout.rows
        # Spare components let like numbers share a program. Those of a matrix may be negative.
        k = rows if k == design.n else min(rows, bucket(k, 8)) if design.values is None else k
        require_room(f"{k:,} components of {rows:,} rows", 4 * k * rows, "Lower n_components.")
        # Copies share their row's weight. At weight 0 they would blur the null space's residuals.
        weights = 1 / np.bincount(design.sources)[design.sources]
        options: dict[str, Any] = {"weights": weights, "tol": self.tol or None}
        if self.max_iter is not None:
            options["max_steps"] = as_size("max_iter", self.max_iter)
        with design.layout.precision():
            return decomposition.kernel_pca(design.kernel, design.points, k, **options)

    def _embedding(self) -> np.ndarray:
        return self.eigenvectors_ * np.sqrt(self.eigenvalues_)

    def _fit_inverse(self, X: np.ndarray) -> KernelRidge:
        shared = {
            name: getattr(self, name) for name in ("kernel", "degree", "coef0", "kernel_params")
        }
        ridge = KernelRidge(self.alpha, gamma=self.gamma_, **shared).fit(self._embedding(), X)
        self.dual_coef_, self.X_transformed_fit_ = ridge.dual_coef_, ridge.X_fit_
        return ridge

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    """A matrix with the same components. One that was centred on one side is centred on both."""
    require_square(matrix)
    if scipy.linalg.issymmetric(matrix, atol=_ASYMMETRY * np.abs(matrix).max()):
        return matrix
    return np.asarray(KernelCenterer().fit_transform(matrix))


def _as_variances(eigenvalues: np.ndarray, k: int, x64: bool) -> np.ndarray:
    """The first k eigenvalues, with zeros for those that are lost in the largest's rounding."""
    if eigenvalues[-1] < -_NEGATIVE[x64] * eigenvalues[0]:
        raise ValueError(
            "The kernel must be positive semidefinite, but its centred matrix has the eigenvalue "
            f"{eigenvalues[-1]:.3g} beside {eigenvalues[0]:.3g}."
        )
    return np.where(eigenvalues > _ZERO * eigenvalues[0], eigenvalues, 0)[:k]


def _result_type(X: np.ndarray) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64
