"""Kernels that depend on the difference of two vectors alone."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from kernax._core.arrays import ArrayLike, as_real, float_dtype
from kernax._core.checks import Checks, require_choice, require_scalar
from kernax._core.distances import (
    manhattan_distances,
    prepare_vectors,
    safe_sqrt,
    squared_distances,
    sum_over_features,
)
from kernax._core.points import Points, as_matrix
from kernax._core.record import positive, static
from kernax.kernels._kernel import BlockKernel, as_vector, ones_for


def per_feature(name: str, value: Any, n_features: int) -> jax.Array:
    """A parameter that is one number or one a feature, as `(n_features,)`."""
    if jnp.shape(value) not in ((), (1,), (n_features,)):
        raise ValueError(
            f"{name} must be one number or one a feature, but has shape {jnp.shape(value)} for "
            f"points with {n_features} features. Use jax.vmap to try several kernels."
        )
    return jnp.broadcast_to(jnp.asarray(value, float_dtype()), (n_features,))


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

    def __call__(self, a: Any, b: Any) -> jax.Array:
        gap = _difference(a, b)
        return self._profile(jnp.sum((gap * self._scale(len(gap))) ** 2))

    def _prepare(self, x: Points, y: Points) -> tuple[Any, Any]:
        x, y = as_matrix(x), as_matrix(y)
        return prepare_vectors(x, y, self._scale(x.shape[1]), smooth=self._is_smooth())

    def _block(self, rows: Any, cols: Any) -> jax.Array:
        return self._profile(squared_distances(rows, cols, self._scale(rows.n_features)))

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
        return jnp.exp(-0.5 * squared)


class Laplacian(Radial):
    """k(a, b) = exp(-‖a - b‖ / ℓ). scikit-learn's is the one with `metric="manhattan"`."""

    metric: str = static("euclidean", kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_choice(f"{name}.metric", self.metric, ("euclidean", "manhattan"))

    def _profile(self, squared: jax.Array) -> jax.Array:
        return jnp.exp(-safe_sqrt(squared))

    def _is_smooth(self) -> bool:
        return False

    def __call__(self, a: Any, b: Any) -> jax.Array:
        self._check(Checks(), "kernel")
        if self.metric == "euclidean":
            return super().__call__(a, b)
        gap = _difference(a, b)
        return jnp.exp(-jnp.sum(jnp.sign(gap) * gap * self._scale(len(gap))))

    def _prepare(self, x: Points, y: Points) -> tuple[Any, Any]:
        if self.metric == "euclidean":
            return super()._prepare(x, y)
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: Any, cols: Any) -> jax.Array:
        if self.metric == "euclidean":
            return super()._block(rows, cols)
        return jnp.exp(-manhattan_distances(rows, cols, self._scale(rows.shape[1])))


class Matern(Radial):
    """Matérn's kernel of smoothness ν, which is one of 1/2, 3/2, 5/2, ...

    With s = √(2ν) ‖a - b‖ / ℓ, the first three are e⁻ˢ, (1 + s) e⁻ˢ and (1 + s + s²/3) e⁻ˢ.
    See Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapter 4.
    """

    nu: float = static(1.5, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        if not (isinstance(self.nu, int | float) and self.nu > 0 and self.nu % 1 == 0.5):
            raise ValueError(f"{name}.nu must be 0.5, 1.5, 2.5, ..., but is {self.nu!r}.")

    def _is_smooth(self) -> bool:
        return self.nu > 1

    def _profile(self, squared: jax.Array) -> jax.Array:
        self._check(Checks(), "kernel")
        if self.nu == 0.5:
            return jnp.exp(-safe_sqrt(squared))
        # Near 0 the series in r² keeps the second derivative that the square root would lose.
        near = squared < jnp.finfo(squared.dtype).eps ** (2 / 3) / 4
        s = jnp.sqrt(2 * self.nu * jnp.where(near, 1, jnp.minimum(squared, 1e6)))
        order, polynomial = int(self.nu), jnp.ones_like(s)
        for power in range(order, 0, -1):
            ratio = 2 * (order - power + 1) / (power * (2 * order - power + 1))
            polynomial = 1 + ratio * s * polynomial
        slope = self.nu / (2 * (self.nu - 1))
        return jnp.where(near, 1 - slope * squared, polynomial * jnp.exp(-s))


class RationalQuadratic(Radial):
    """k(a, b) = (1 + ‖a - b‖² / 2αℓ²)^-α, a mixture of Gaussian kernels."""

    alpha: Any = positive(1.0, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.alpha", self.alpha)

    def _profile(self, squared: jax.Array) -> jax.Array:
        return jnp.exp(-self.alpha * jnp.log1p(squared / (2 * self.alpha)))


class Periodic(BlockKernel):
    """k(a, b) = exp(-2 Σᵢ sin²(π (aᵢ - bᵢ) / period) / ℓ²).

    Both parameters are one number or one a feature. The sine is taken feature by feature, since
    the sine of a Euclidean distance is not positive semidefinite.
    """

    lengthscale: Any = positive(1.0)
    period: Any = positive(1.0, kw_only=True)

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        def term(gap: jax.Array, lengthscale: jax.Array, period: jax.Array) -> jax.Array:
            turns = gap / period
            return (jnp.sin(math.pi * (turns - jnp.round(turns))) / lengthscale) ** 2

        lengthscale = per_feature("lengthscale", self.lengthscale, rows.shape[1])
        period = per_feature("period", self.period, rows.shape[1])
        return jnp.exp(-2 * sum_over_features(term, rows, cols, lengthscale, period))

    def _diagonal(self, x: Points) -> jax.Array:
        return ones_for(x)


def _difference(a: Any, b: Any) -> jax.Array:
    a, b = as_vector(a), as_vector(b)
    if a.shape != b.shape:
        raise ValueError(f"The points must be alike, but have {len(a)} and {len(b)} features.")
    return a - b
