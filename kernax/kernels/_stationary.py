"""Kernels that depend on the difference of two vectors alone."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import exp, log1p, safe_sqrt, tile_times
from kernax._backend.distances import (
    manhattan_distances,
    prepare_vectors,
    squared_distances,
    sum_over_features,
)
from kernax._backend.radial import gaussian_times, radial_times
from kernax._core.arrays import ArrayLike, as_real, float_dtype
from kernax._core.checks import Checks, require_choice, require_scalar
from kernax._core.points import Points, as_matrix
from kernax._core.record import positive, static
from kernax.kernels._kernel import BlockKernel, ones_for


def per_feature(name: str, value: Any, n_features: int) -> jax.Array:
    """A parameter that is one number or one a feature, as `(n_features,)`."""
    if jnp.shape(value) not in ((), (1,), (n_features,)):
        raise ValueError(
            f"{name} must be one number or one a feature, but has shape {jnp.shape(value)} for "
            f"points with {n_features} features. Use jax.vmap to try several kernels."
        )
    return jnp.broadcast_to(jnp.asarray(value, float_dtype()), (n_features,))


def inverse_lengthscales(kernel: Any, n_features: int) -> jax.Array:
    """What a radial kernel or a B-spline multiplies each feature by."""
    return kernel._scale(n_features)


class Radial(BlockKernel):
    """A function of r², the squared Euclidean distance in lengthscales, that is 1 at 0."""

    lengthscale: Any = positive(1.0)

    def _profile(self, squared: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _is_smooth(self) -> bool:
        """Whether the profile has a bounded slope."""
        return True

    def _scale(self, n_features: int) -> jax.Array:
        return 1 / per_feature("lengthscale", self.lengthscale, n_features)

    def _pair(self, x: Points, y: Points) -> jax.Array:
        gap = _difference(x, y)
        return self._profile(jnp.sum((gap * self._scale(len(gap))) ** 2))

    def _prepare(self, x: Points, y: Points) -> tuple[Any, Any]:
        x, y = as_matrix(x), as_matrix(y)
        return prepare_vectors(x, y, self._scale(x.shape[1]), smooth=self._is_smooth())

    def _block(self, rows: Any, cols: Any) -> jax.Array:
        return self._profile(squared_distances(rows, cols, self._scale(rows.n_features)))

    def _block_times(self, rows: Any, cols: Any, v: jax.Array) -> jax.Array:
        return radial_times(self._profile, rows, cols, self._scale(rows.n_features), v)

    def _diagonal(self, x: Points) -> jax.Array:
        self._scale(as_matrix(x).shape[1])  # Refuses a lengthscale of the wrong shape.
        return ones_for(x)


class Gaussian(Radial):
    """k(a, b) = exp(-‖a - b‖² / 2ℓ²), with one lengthscale ℓ or one a feature.

    >>> print(f"{kx.kernels.Gaussian(2.0)(0.0, 2.0):.4f}")
    0.6065
    """

    @classmethod
    def from_gamma(cls, gamma: ArrayLike) -> Self:
        """exp(-γ‖a - b‖²), as LIBSVM and scikit-learn write it: ℓ = 1/√(2γ)."""
        gamma = as_real("gamma", gamma)
        Checks().positive("gamma", gamma)  # A traced one gives a lengthscale that is refused.
        return cls((2 * gamma) ** -0.5)

    def _profile(self, squared: jax.Array) -> jax.Array:
        return exp(-0.5 * squared)

    def _block_times(self, rows: Any, cols: Any, v: jax.Array) -> jax.Array:
        return gaussian_times(rows, cols, self._scale(rows.n_features), v)

    def _log_block(self, rows: Any, cols: Any) -> jax.Array:
        return -squared_distances(rows, cols, self._scale(rows.n_features)) / 2


class Laplacian(Radial):
    """k(a, b) = exp(-‖a - b‖ / ℓ). scikit-learn's is the one with `metric="manhattan"`.

    >>> print(f"{kx.kernels.Laplacian(5.0)([0, 0], [3, 4]):.4f}")
    0.3679
    """

    metric: str = static("euclidean", kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_choice(f"{name}.metric", self.metric, ("euclidean", "manhattan"))

    def _profile(self, squared: jax.Array) -> jax.Array:
        return exp(-safe_sqrt(squared))

    def _is_smooth(self) -> bool:
        return False

    def _pair(self, x: Points, y: Points) -> jax.Array:
        if self.metric == "euclidean":
            return super()._pair(x, y)
        gap = _difference(x, y)
        return exp(-jnp.sum(jnp.sign(gap) * gap * self._scale(len(gap))))

    def _prepare(self, x: Points, y: Points) -> tuple[Any, Any]:
        if self.metric == "euclidean":
            return super()._prepare(x, y)
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: Any, cols: Any) -> jax.Array:
        return exp(Laplacian._log_block(self, rows, cols))

    def _block_times(self, rows: Any, cols: Any, v: jax.Array) -> jax.Array:
        if self.metric == "euclidean":
            return super()._block_times(rows, cols, v)
        return tile_times(self._block(rows, cols), v)

    def _log_block(self, rows: Any, cols: Any) -> jax.Array:
        if self.metric == "euclidean":
            return -safe_sqrt(squared_distances(rows, cols, self._scale(rows.n_features)))
        return -manhattan_distances(rows, cols, self._scale(rows.shape[1]))


class RationalQuadratic(Radial):
    """k(a, b) = (1 + ‖a - b‖² / 2αℓ²)^-α, a mixture of Gaussian kernels.

    >>> print(f"{kx.kernels.RationalQuadratic(alpha=2.0)(0.0, 2.0):.4f}")
    0.2500
    """

    alpha: Any = positive(1.0, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.alpha", self.alpha)

    def _profile(self, squared: jax.Array) -> jax.Array:
        return exp(-self.alpha * log1p(squared / (2 * self.alpha)))


class Periodic(BlockKernel):
    """k(a, b) = exp(-2 Σᵢ sin²(π (aᵢ - bᵢ) / period) / ℓ²).

    Both parameters are one number or one a feature. The sine is taken feature by feature, since
    the sine of a Euclidean distance is not positive semidefinite.

    >>> print(f"{kx.kernels.Periodic(period=7.0)(1.0, 15.0):.4f}")
    1.0000
    """

    lengthscale: Any = positive(1.0)
    period: Any = positive(default=1.0, kw_only=True)

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        def term(gap: jax.Array, lengthscale: jax.Array, period: jax.Array) -> jax.Array:
            turns = gap / period
            return (jnp.sin(math.pi * (turns - jnp.round(turns))) / lengthscale) ** 2

        lengthscale = per_feature("lengthscale", self.lengthscale, rows.shape[1])
        period = per_feature("period", self.period, rows.shape[1])
        return exp(-2 * sum_over_features(term, rows, cols, lengthscale, period))

    def _diagonal(self, x: Points) -> jax.Array:
        return ones_for(x)


def _difference(x: Points, y: Points) -> jax.Array:
    return as_matrix(x)[0] - as_matrix(y)[0]
