"""Kernels that depend on the difference of two vectors alone."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp, log1p, safe_sqrt, tile_times
from kernax._backend.distances import (
    Vectors,
    manhattan_distances,
    prepare_vectors,
    squared_distances,
    sum_over_features,
)
from kernax._backend.radial import exp_less, gaussian_times, is_fused, radial_times
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real
from kernax._core.inputs.checks import Checks, require_choice, require_scalar
from kernax._core.inputs.points import Points, as_matrix, as_row_pair, as_rows, rows_at
from kernax._core.inputs.schema import Invariance
from kernax._core.inputs.sparse import Sparse
from kernax._core.numerics.select import spaced_rows
from kernax._core.record import data, map_records, positive, records_in, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._inputs.invariance import concrete, invariances, stationary
from kernax.kernels._inputs.per_feature import keep_names, per_feature, require_matching
from kernax.kernels._kernel import Kernel, ones_for

# A kernel is wide if its mean value with a typical point exceeds 0.75, as judged from 8 points.
_WIDE, _PROBES = 0.75, 8
_MANY_FEATURES = 2**16  # Sparse rows may have far more features than entries.

Level: TypeAlias = jax.Array | None
"""0 or 1, to be subtracted from a kernel's values with no loss of digits. See `Lowered`."""


def exp_minus_level(t: jax.Array, level: Level) -> jax.Array:
    return exp(t) if level is None else exp_less(t, level)


def inverse_lengthscales(kernel: Any, n_features: int) -> jax.Array:
    """What a radial kernel or a B-spline multiplies each feature by."""
    return jnp.broadcast_to(kernel._scale(n_features), (n_features,))


class Stationary(BlockKernel):
    """A function of the difference of two vectors, which is 1 at 0."""

    lengthscale: Any = positive(1.0)

    def __post_init__(self) -> None:
        keep_names(self)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        require_matching("lengthscale", self.lengthscale, x)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return stationary(concrete(self.lengthscale), x)

    def _prepare(self, x: Points, y: Points, origin: Any = None) -> tuple[PyTree, PyTree]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: PyTree, cols: PyTree, level: Level = None) -> jax.Array:
        raise NotImplementedError

    def _block_times(
        self, rows: PyTree, cols: PyTree, v: jax.Array, level: Level = None
    ) -> jax.Array:
        return tile_times(self._block(rows, cols, level), v)

    @jax.jit  # So that the like terms of a sum share one trace.
    def _lower(self, x: Points, weights: jax.Array) -> Kernel:
        """Subtract 1 if the kernel is wide, which its values among a few rows tell."""
        kernel, x, weights = jax.lax.stop_gradient((self, as_rows(x), weights))
        shares, heaviest = weights / weights.sum(), weights.argmax()
        spaced = spaced_rows(weights, _PROBES - 1)
        probes = rows_at(x, jnp.append(heaviest, spaced))
        if isinstance(x, Sparse):
            gram = kernel._block(*kernel._prepare(probes, probes))
        else:
            gram = jax.vmap(jax.vmap(kernel._pair, (None, 0)), (0, None))(*[probes[:, None]] * 2)
        # The heaviest row keeps its share of the weight, and the other probes divide the rest.
        others = shares[spaced] * (spaced != heaviest)
        others *= (1 - shares.max()) / jnp.where(others.any(), others.sum(), 1)
        means = gram @ jnp.append(shares.max(), others)
        wide = means.max() > _WIDE
        origin = jnp.zeros(1, means.dtype)  # Sparse rows are never moved.
        if not isinstance(x, Sparse):
            origin = jnp.where(wide, probes[means.argmax()], shares @ x)
        return Lowered(self, wide.astype(means.dtype), origin[None])


class Lowered(BlockKernel):
    """k(a, b) - level. All that a wide kernel tells of the points is in how far it is below 1."""

    kernel: Stationary
    level: jax.Array = data()
    """1 for a wide kernel. For a narrow one it is 0, which keeps the digits of its small values."""
    origin: jax.Array = data()
    """`(1, d)`, among the points."""

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        self.kernel._check_points(checks, name, x, ignored)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return invariances(self.kernel, x)

    def _pair(self, x: Points, y: Points) -> jax.Array:
        return self.kernel._pair(x, y) - self.level

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        return self.kernel._prepare(x, y, self.origin)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        return self.kernel._block(rows, cols, self.level)

    def _block_times(self, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
        return self.kernel._block_times(rows, cols, v, self.level)

    def _is_fused(self, rows: PyTree, v: jax.Array) -> bool:
        return self.kernel._is_fused(rows, v)

    def _diagonal(self, x: Points) -> jax.Array:
        return self.kernel._diagonal(x) - self.level

    def _radial_parts(self) -> "tuple[Lowered] | None":
        return None if self.kernel._radial_parts() is None else (self,)

    def _of_distances(self, squared: jax.Array, unit: jax.Array) -> jax.Array:
        return cast(Radial, self.kernel)._of_distances(squared, unit, self.level)


def levels_of(kernel: Kernel) -> list[jax.Array]:
    """Those of its `Lowered` terms."""
    return [part.level for part in records_in(kernel, Lowered)]


def with_levels(kernel: Kernel, levels: Iterable[Any]) -> Kernel:
    """The kernel with other levels in its `Lowered` terms."""
    rest = iter(levels)
    return map_records(lambda part: part.replace(level=next(rest)), kernel, Lowered)


class Radial(Stationary):
    """A function of r², the squared Euclidean distance in lengthscales."""

    def _log_profile(self, squared: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _profile(self, squared: jax.Array, level: Level = None) -> jax.Array:
        return exp_minus_level(self._log_profile(squared), level)

    def _is_smooth(self) -> bool:
        """Whether the profile has a bounded slope."""
        return True

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        euclidean = getattr(self, "metric", "euclidean") == "euclidean"
        return stationary(concrete(self.lengthscale), x, sparse=euclidean)

    def _scale(self, n_features: int) -> jax.Array:
        is_one = n_features > _MANY_FEATURES and self._radial_parts()  # It then broadcasts.
        return 1 / per_feature("lengthscale", self.lengthscale, 1 if is_one else n_features)

    def _pair(self, x: Points, y: Points) -> jax.Array:
        gap = _difference(x, y)
        return self._profile(jnp.sum((gap * self._scale(len(gap))) ** 2))

    def _prepare(self, x: Points, y: Points, origin: Any = None) -> tuple[PyTree, PyTree]:
        (x, y), smooth = as_row_pair(x, y), self._is_smooth()
        return prepare_vectors(x, y, self._scale(x.shape[1]), smooth=smooth, origin=origin)

    def _radial_parts(self) -> "tuple[Radial] | None":
        is_one = not isinstance(self.lengthscale, dict) and np.size(self.lengthscale) == 1
        return (self,) if is_one else None

    def _of_distances(self, squared: jax.Array, unit: jax.Array, level: Level = None) -> jax.Array:
        return self._profile(squared * (unit * self._scale(1)[0]) ** 2, level)

    def _block(self, rows: Vectors, cols: Vectors, level: Level = None) -> jax.Array:
        return self._profile(squared_distances(rows, cols, self._scale(rows.n_features)), level)

    def _block_times(self, rows: Any, cols: Any, v: jax.Array, level: Level = None) -> jax.Array:
        profile = partial(self._profile, level=level)
        return radial_times(profile, rows, cols, self._scale(rows.n_features), v)

    def _is_fused(self, rows: PyTree, v: jax.Array) -> bool:
        return isinstance(rows, Vectors) and is_fused(self._profile, rows, v)

    def _diagonal(self, x: Points) -> jax.Array:
        self._scale(as_rows(x).shape[1])  # Refuses a lengthscale of the wrong shape.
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

    def _log_profile(self, squared: jax.Array) -> jax.Array:
        return -0.5 * squared

    def _block_times(self, rows: Any, cols: Any, v: jax.Array, level: Level = None) -> jax.Array:
        if level is not None:
            return super()._block_times(rows, cols, v, level)
        return gaussian_times(rows, cols, self._scale(rows.n_features), v)

    def _log_block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        return -squared_distances(rows, cols, self._scale(rows.n_features)) / 2


class Laplacian(Radial):
    """k(a, b) = exp(-‖a - b‖ / ℓ). scikit-learn's is the one with `metric="manhattan"`.

    >>> print(f"{kx.kernels.Laplacian(5.0)([0, 0], [3, 4]):.4f}")
    0.3679
    """

    metric: str = static("euclidean", kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_choice(f"{name}.metric", self.metric, ("euclidean", "manhattan"))

    def _log_profile(self, squared: jax.Array) -> jax.Array:
        return -safe_sqrt(squared)

    def _is_smooth(self) -> bool:
        return False

    def _radial_parts(self) -> tuple[Radial] | None:
        return super()._radial_parts() if self.metric == "euclidean" else None

    def _pair(self, x: Points, y: Points) -> jax.Array:
        if self.metric == "euclidean":
            return super()._pair(x, y)
        gap = _difference(x, y)
        return exp(-jnp.sum(jnp.sign(gap) * gap * self._scale(len(gap))))

    def _prepare(self, x: Points, y: Points, origin: Any = None) -> tuple[PyTree, PyTree]:
        if self.metric == "euclidean":
            return super()._prepare(x, y, origin)
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: PyTree, cols: PyTree, level: Level = None) -> jax.Array:
        return exp_minus_level(Laplacian._log_block(self, rows, cols), level)

    def _block_times(self, rows: Any, cols: Any, v: jax.Array, level: Level = None) -> jax.Array:
        base = Radial if self.metric == "euclidean" else Stationary
        return base._block_times(self, rows, cols, v, level)

    def _log_block(self, rows: PyTree, cols: PyTree) -> jax.Array:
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

    def _log_profile(self, squared: jax.Array) -> jax.Array:
        # Rounding can make a squared distance negative, by more than a tiny α.
        return -self.alpha * log1p(jnp.maximum(squared / (2 * self.alpha), -0.5))


class Periodic(Stationary):
    """k(a, b) = exp(-2 Σᵢ sin²(π (aᵢ - bᵢ) / period) / ℓ²).

    Both parameters are one number or one a feature. The sine is taken feature by feature, since
    the sine of a Euclidean distance is not positive semidefinite.

    >>> print(f"{kx.kernels.Periodic(period=7.0)(1.0, 15.0):.4f}")
    1.0000
    """

    period: Any = positive(default=1.0, kw_only=True)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        super()._check_points(checks, name, x, ignored)
        require_matching("period", self.period, x)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        share = min(np.min(concrete(self.lengthscale)), 1) / math.tau
        return stationary(share * concrete(self.period), x)

    def _block(self, rows: jax.Array, cols: jax.Array, level: Level = None) -> jax.Array:
        def term(gap: jax.Array, lengthscale: jax.Array, period: jax.Array) -> jax.Array:
            turns = gap / period
            return (jnp.sin(math.pi * (turns - jnp.round(turns))) / lengthscale) ** 2

        lengthscale = per_feature("lengthscale", self.lengthscale, rows.shape[1])
        period = per_feature("period", self.period, rows.shape[1])
        x, y = (_within_a_period(points, period[None], cols[:1]) for points in (rows, cols))
        fixed = jax.lax.stop_gradient(period)
        return exp_minus_level(-2 * sum_over_features(term, x, y, lengthscale, fixed), level)

    def _diagonal(self, x: Points) -> jax.Array:
        return ones_for(x)


def _within_a_period(x: jax.Array, period: jax.Array, origin: jax.Array) -> jax.Array:
    """x less whole periods. This is exact, where a distant pair's difference would lose its phase.

    It carries the derivatives of x / period, in the units of x.
    """
    held = jax.lax.stop_gradient
    turns = (x - held(origin)) / period
    return held(jnp.fmod(x, period)) + held(period) * (turns - held(turns))


def _difference(x: Points, y: Points) -> jax.Array:
    return as_matrix(x)[0] - as_matrix(y)[0]
