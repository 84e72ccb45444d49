"""What every estimator does with its input."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax.sklearn._parameters import inner_parameters, with_parameters

FLOATS = (np.float64, np.float32)  # Any other type becomes the first.


class Estimator(BaseEstimator):
    _fitted: Any
    """What prediction needs. It holds no JAX array, since unpickling would round that to float32.

    A fit sets it last, so one that fails leaves the estimator unfitted, not half refitted.
    """

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and if `deep` a kernax kernel's too, such as `kernel__lengthscale`."""
        params = super().get_params(deep)
        for name, value in list(params.items()) if deep else ():
            params |= inner_parameters(name, value)
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A kernax kernel is immutable, so it is replaced by a changed copy."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for name in {key.partition("__")[0] for key in params if "__" in key}:
            if hasattr(value := getattr(self, name, None), "set_params"):
                super().set_params(**{k: v for k, v in params.items() if k.startswith(f"{name}__")})
            else:
                setattr(self, name, with_parameters(name, value, params))
        return self

    def _check_unused(self) -> None:
        """Check the parameters with which scikit-learn only picks an implementation."""

    def _begin_fit(self, X: Any, y: Any) -> None:
        self.__dict__.pop("_fitted", None)
        self._check_unused()
        _require_unmasked(X=X, y=y)

    def _training_data(self, X: ArrayLike, y: Any = "no_validation", **options: Any) -> Any:
        """Checked `X`, or `X` and `y` if that is given. A sparse `X` stays sparse."""
        self._begin_fit(X, y)
        return validate_data(self, X, y, accept_sparse="csr", dtype=self._input_types(), **options)

    def _new_data(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        _require_unmasked(X=X)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=self._input_types())
        return X if self._takes_sparse() else dense(X)

    def _takes_sparse(self) -> bool:
        return getattr(getattr(self._fitted, "layout", None), "sparse", False)

    def _input_types(self) -> Any:
        return FLOATS

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _require_unmasked(**arrays: Any) -> None:
    """scikit-learn's checks would take what lies under a mask for data."""
    for name, array in arrays.items():
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise ValueError(f"{name} has masked entries. Fill them, or leave out their rows.")


def dense(X: Any) -> np.ndarray:
    if not sparse.issparse(X):
        return np.asarray(X)
    n, d = X.shape
    require_room(f"X as a dense {n:,} × {d:,} array", n * d, "Reduce it first, as by TruncatedSVD.")
    return X.toarray()


def n_rows(X: Any) -> int:
    return X.shape[0] if sparse.issparse(X) else len(X)


def as_sample_weight(sample_weight: ArrayLike | None, n: int) -> np.ndarray:
    _require_unmasked(sample_weight=sample_weight)
    weights = 1.0 if sample_weight is None else sample_weight
    weights = np.full(n, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight must have one entry a row, shape ({n},), but has shape {weights.shape}."
        )
    Checks().non_negative("sample_weight", weights)
    if not weights.any():
        raise ValueError("sample_weight must have a positive entry, but all are zero.")
    return weights


def as_count(name: str, value: Any, n_samples: int) -> int:
    """A number of clusters or components."""
    if as_size(name, value) > n_samples:
        raise ValueError(f"{name} must be at most n_samples={n_samples}, but is {value}.")
    return int(value)


def require_square(X: Any) -> None:
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed X must be a square matrix, but has shape {X.shape}.")


def next_key(random_state: np.random.RandomState) -> jax.Array:
    return jax.random.key(random_state.randint(2**31 - 1))


def one_start(n_init: int, reason: str) -> int:
    if n_init > 1:
        warnings.warn(
            f"{reason}, so one start is made, not n_init={n_init}.", RuntimeWarning, stacklevel=4
        )
    return 1
