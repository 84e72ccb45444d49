"""Kernel ridge regression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.status import report
from kernax.regression._internal import rounding_advice, solve_ridge
from kernax.sklearn._base import as_sample_weight, dense
from kernax.sklearn._kernels import KernelEstimator, KernelLike, as_rows, design_of, on_pairs


@dataclass(repr=False, eq=False)
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """`kx.regression.kernel_ridge` with the interface of `sklearn.kernel_ridge.KernelRidge`.

    `kernel` may also be a kernax kernel. `alpha` may have an entry for each target.

    >>> KernelRidge(alpha=5).fit([[1], [2]], [2, 4]).predict([[3]]).round(3)
    array([3.])
    """

    alpha: ArrayLike = 1
    _: KW_ONLY
    kernel: KernelLike = "linear"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Solve (K + alpha W⁻¹) `dual_coef_` = y, for `(n,)` or `(n, n_targets)` y."""
        X, y = self._training_data(X, y, multi_output=True, y_numeric=True)
        y = dense(y)
        gamma = 1 / X.shape[1] if self.gamma is None else self.gamma
        kernel = on_pairs(self.kernel, self.kernel_params)
        design = design_of(self, as_rows(X, self.kernel), kernel, gamma)
        weights = design.layout.weights(as_sample_weight(sample_weight, X.shape[0]))
        targets = design.layout.copies(y)

        def solve(targets: np.ndarray, alpha: float) -> Any:
            model = solve_ridge(design.kernel, design.points, targets, alpha, False, weights)
            report(
                "KernelRidge",
                model,
                lambda: rounding_advice("alpha", weights, "sample_weight"),
                "Raise alpha, or call kx.regression.kernel_ridge with more max_steps.",
            )
            return model

        alphas = self._alphas(y)
        with design.layout.precision():
            if (alphas == alphas[0]).all():
                model = solve(targets, alphas[0])
                function, dual = model.function, np.array(model.coefficients)
            else:
                parts = [solve(*pair) for pair in zip(targets.T, alphas, strict=True)]
                columns = np.column_stack([part.function.coefficients for part in parts])
                function = parts[0].function.replace(coefficients=columns)
                dual = np.column_stack([part.coefficients for part in parts])
        self.dual_coef_, self.X_fit_ = dual[: X.shape[0]], X
        self._fitted = design.outputs(function, "__call__")
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The `(m,)` or `(m, n_targets)` predicted values."""
        X = self._new_data(X)
        return self._fitted(X)

    def _alphas(self, y: np.ndarray) -> np.ndarray:
        alphas, n_targets = np.array(self.alpha, np.float64), y[0].size
        if alphas.shape not in ((), (1,), (n_targets,)):
            raise ValueError(
                f"alpha must be one number or one for each of the {n_targets} targets, but has "
                f"shape {alphas.shape}."
            )
        Checks().non_negative("alpha", alphas)
        return alphas.ravel()
