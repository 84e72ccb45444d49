"""scikit-learn's ways to name a kernel, and predictions under each of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.metrics import pairwise_kernels
from sklearn.metrics.pairwise import chi2_kernel

from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.sparse import is_mostly_zero, is_sparse_matrix
from kernax._core.transforms.padding import padded_size
from kernax.kernels import Gaussian, Kernel, Laplacian, Linear, Normalized, Polynomial, Precomputed
from kernax.kernels._internal import in_column_order, invariances
from kernax.sklearn._base import FLOATS, Estimator, dense, n_rows, require_square
from kernax.sklearn._layout import Layout, layout_of

KernelLike = str | Kernel | Callable[..., Any]
_Finish = Callable[[np.ndarray], np.ndarray]

NAMES = ("linear", "poly", "polynomial", "rbf", "laplacian", "cosine", "chi2", "precomputed")


class ByModel(NamedTuple):
    """Outputs for new rows from a method of a record, whose leaves are NumPy arrays."""

    layout: Layout
    model: Any
    method: str

    def __call__(self, X: np.ndarray, finish: _Finish = np.asarray) -> np.ndarray:
        with self.layout.precision():
            method = getattr(jax.device_put(self.model), self.method)
        return self.layout.map(lambda block: finish(np.asarray(method(block))), X)


class ByMatrix(NamedTuple):
    """Outputs for new rows from their kernel values with the fitted rows."""

    values: Callable[[np.ndarray], np.ndarray]
    coefficients: np.ndarray
    offset: Any

    def __call__(self, X: np.ndarray, finish: _Finish = np.asarray) -> np.ndarray:
        return finish(self.values(X) @ self.coefficients + self.offset)


class Design(NamedTuple):
    """The kernel and the padded points to give a fit."""

    layout: Layout
    kernel: Kernel
    points: np.ndarray
    n: int
    """The rows that are no padding."""
    values: Callable[[np.ndarray], np.ndarray] | None = None
    """For a kernel that JAX sees only as a matrix: the `(m, n)` values of new rows."""

    @property
    def sources(self) -> np.ndarray:
        """The row of which each point is a copy."""
        return self.layout.copies(np.arange(self.n))

    def outputs(self, model: Any, method: str, offset: Any = 0) -> ByModel | ByMatrix:
        """`model.method` for new rows, which must equal `model.function` plus `offset`."""
        if self.values is None:
            return ByModel(self.layout, jax.device_get(model), method)
        with self.layout.precision():
            by_point = np.asarray(getattr(model, "function", model).coefficients)
        by_row = np.zeros_like(by_point[: self.n])
        np.add.at(by_row, self.sources, by_point)
        return ByMatrix(self.values, by_row, np.asarray(offset))


def as_rows(X: Any, kernel: KernelLike) -> Any:
    """`X`, which stays sparse if the kernel can use that and most of it is 0."""
    if isinstance(kernel, Kernel):
        suits = invariances(kernel, jax.ShapeDtypeStruct((1,), np.float32))[0].sparse
    else:
        suits = kernel in ("linear", "poly", "polynomial", "rbf", "cosine")
    return X if suits and is_sparse_matrix(X) and is_mostly_zero(X) else dense(X)


def design_of(estimator: Any, X: Any, kernel: KernelLike, gamma: Any) -> Design:
    """A `kernel` that is a function maps two arrays of rows to their matrix."""
    if isinstance(kernel, Kernel):  # It may count the features, as a lengthscale for each does.
        layout = layout_of(X, widen=False)
        kernel = in_column_order(kernel, getattr(estimator, "feature_names_in_", None))
        return Design(layout, kernel, layout.points(X), X.shape[0])
    layout = layout_of(X)
    if kernel == "chi2":
        with layout.precision():
            kernel = partial(_chi2, _as_gamma(gamma).item())
    if callable(kernel):
        return function_design(kernel, X, layout.x64)
    if kernel == "precomputed":
        require_square(X)
        return _matrix_design(np.asarray, X, layout.x64)
    with layout.precision():
        kernel = _named(kernel, gamma, estimator.degree, estimator.coef0)
    return Design(layout, kernel, layout.points(X), X.shape[0])


def function_design(function: Callable[..., Any], X: Any, x64: bool) -> Design:
    """Only `function` looks at the items of `X`, so they may be anything."""
    require_room(
        f"The matrix of this kernel on {n_rows(X):,} rows",
        3 * n_rows(X) ** 2 * (1 + x64),
        "Use fewer rows, or a kernax kernel, which needs no matrix.",
    )
    return _matrix_design(partial(_call, function, X.copy() if hasattr(X, "copy") else X), X, x64)


def _matrix_design(values: Callable[..., np.ndarray], X: Any, x64: bool) -> Design:
    n = n_rows(X)
    layout = Layout(padded_size(n), 1, x64)
    matrix = Precomputed(layout.square(values(X)))
    return Design(layout, matrix, layout.copies(np.arange(n)), n, values)


def is_function(kernel: KernelLike) -> bool:
    return callable(kernel) and not isinstance(kernel, Kernel)


def on_pairs(kernel: KernelLike, kernel_params: dict[str, Any] | None) -> KernelLike:
    """Outside its SVMs, scikit-learn calls a function on one pair of rows at a time."""
    if is_function(kernel):
        return partial(pairwise_kernels, metric=kernel, **(kernel_params or {}))
    if kernel_params:
        raise ValueError(
            f"kernel_params are the keyword arguments of a function, but the kernel is {kernel!r}. "
            "Set gamma, degree and coef0 instead, or the fields of a kernax kernel."
        )
    return kernel


def input_types(kernel: KernelLike) -> Any:
    return "numeric" if isinstance(kernel, Kernel) else FLOATS  # Its points may be indices.


class KernelEstimator(Estimator):
    kernel: KernelLike

    def _input_types(self) -> Any:
        return input_types(self.kernel)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _named(name: str, gamma: Any, degree: Any, coef0: Any) -> Kernel:
    if name not in NAMES:
        raise ValueError(
            f"The kernel must be one of {NAMES}, a kernax kernel or a function, but is {name!r}."
            + (" It is not positive semidefinite." if name in ("sigmoid", "additive_chi2") else "")
        )
    if name in ("linear", "cosine"):
        return Linear() if name == "linear" else Normalized(Linear())
    gamma = _as_gamma(gamma)
    if name == "rbf":
        return Gaussian.from_gamma(gamma)
    if name == "laplacian":
        return Laplacian(1 / gamma, metric="manhattan")
    if Checks().scalar("degree", degree, allow_zero=True) % 1:
        raise ValueError(f"degree must be a whole number, but is {degree}.")
    offset = Checks().scalar("coef0", coef0, allow_zero=True)
    return Polynomial(int(degree), scale=gamma, offset=offset)


def _as_gamma(gamma: Any) -> Any:
    if isinstance(gamma, str):
        raise ValueError(f"gamma must be a positive number, but is {gamma!r}.")
    return Checks().scalar("gamma", gamma)


def _chi2(gamma: float, X: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    Checks().each("X", X, lambda values: values >= 0, 'at least 0 for the kernel "chi2"')
    return chi2_kernel(X.copy(), fitted.copy(), gamma=gamma)  # It refuses a read-only array.


def _call(function: Callable[..., Any], fitted: Any, X: Any) -> np.ndarray:
    matrix, shape = dense(function(X, fitted)), (n_rows(X), n_rows(fitted))
    if matrix.shape != shape:
        raise ValueError(
            f"kernel(A, B) must have a row for each of A and a column for each of B, shape "
            f"{shape}, but has shape {matrix.shape}."
        )
    Checks().finite("kernel(A, B)", matrix)
    return matrix
