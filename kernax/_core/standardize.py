"""Features of mean 0 and variance 1."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import Fitted, attach, on_model, require_paired_rows, sees_schema
from kernax._core.inputs.arrays import (
    ArrayLike,
    any_traced,
    as_real,
    finite_rows,
    float_dtype,
    namespace,
    on_host,
    stays_on_device,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import (
    Points,
    count,
    is_encoded,
    read_points,
    require_alike,
    require_finite_rows,
)
from kernax._core.inputs.schema import Invariance, describe, order_columns
from kernax._core.inputs.weights import as_weights
from kernax._core.record import data
from kernax._core.status import nan_unless
from kernax._core.transforms.symbolic import any_rows

# A feature that varies by less than this share of its size holds only float64's rounding.
_ROUNDING = 4 * np.finfo(np.float64).eps


class Standardizer(Fitted):
    """The map x ↦ (x - mean) / scale, from `standardize`. Both have the shape of one point.

    A NaN in the points stays where it is, so that its row can still be given weight 0.
    """

    mean: Points = data()
    scale: Points = data()

    _located = ("mean",)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return super()._from_version1(fields) | {"_precision": 32}  # It held float64 regardless.

    def __call__(self, x: Points) -> Points:
        return self._apply(lambda x, mean, scale: (x - mean) / scale, x)

    @sees_schema
    @any_rows("x")
    def inverse(self, x: Points) -> Points:
        """Standardised points, in the original units again."""
        return self._inverse(order_columns(self._schema.columns, "x", x) if self._schema else x)

    @functools.partial(on_model, points="", gives_points=True)
    def _inverse(self, x: Points) -> Points:
        return self._apply(lambda x, mean, scale: x * scale + mean, x)

    def _apply(self, formula: Callable[..., Any], x: Points) -> Points:
        x = _as_features(x, exact=not any_traced((self, x)))
        require_alike("x", x, "the fitted points", jax.tree.map(lambda m: m[None], self.mean))

        def of_part(part: Any, mean: Any, scale: Any) -> jax.Array:
            shape = (1, *part.shape[1:])
            result = formula(part, mean.reshape(shape), scale.reshape(shape))
            return jnp.asarray(result, float_dtype())

        return jax.tree.map(of_part, x, self.mean, self.scale)


def standardize(x: Points, *, weights: ArrayLike | None = None) -> Standardizer:
    """The map that gives each feature of `x` mean 0 and variance 1. Call it on points.

    The mean is Σ wᵢxᵢ / Σ wᵢ and the variance Σ wᵢ(xᵢ - mean)² / Σ wᵢ. A feature that is constant
    on the rows of positive weight is only centred. Concrete input is centred in float64, so
    features that float32 cannot resolve, such as timestamps, come out intact.

    >>> scaler = kx.standardize([[1, 5], [3, 5]])
    >>> scaler([[4, 5]])
    Array([[2., 0.]], dtype=float32)
    """
    require_paired_rows({"x": x, "weights": weights}, "x")
    checks = Checks()
    schema, x = describe("x", x, Invariance().for_parts, weights)
    x = _as_features(x, exact=not any_traced((x, weights)))
    if not count(x):
        raise ValueError("x must hold at least one point, but is empty.")
    weights = as_weights(checks, weights, count(x))
    require_finite_rows(checks, "x", finite_rows(x) | (weights == 0), ", or give it weight 0")
    parts, structure = jax.tree.flatten(x)
    moments = zip(*(_moments(part, weights) for part in parts), strict=True)
    mean, scale = (jax.tree.unflatten(structure, moment) for moment in moments)
    return attach(Standardizer(*nan_unless(checks.valid, (mean, scale))), schema)


def _moments(x: Any, weights: Any) -> tuple[Any, Any]:
    xp = namespace(x, weights)
    x, weights = xp.asarray(x), xp.asarray(weights, x.dtype)
    shares = (weights / weights.sum()).reshape(-1, *(1,) * (x.ndim - 1))
    # Measured from a row in units of the largest distance, a constant feature is exactly 0 and no
    # square overflows. A row of weight 0 stays, for its derivative, if its square is finite.
    heaviest = (xp.arange(len(x)) == weights.argmax()).reshape(shares.shape)
    origin = xp.where(heaviest, x, 0).sum(axis=0)  # An index would gather sharded rows.
    moved = x - origin[None]
    reach = xp.where(shares > 0, abs(moved), 0).max(axis=0)
    varies = reach > _ROUNDING * abs(origin)
    unit = xp.where(varies, reach, 1)
    unit = unit if xp is np else jax.lax.stop_gradient(unit)
    moved = xp.where(abs(moved) * 1e-15 <= unit[None], moved, 0) / unit[None]
    mean = (shares * moved).sum(axis=0)
    variance = (shares * (moved - mean[None]) ** 2).sum(axis=0)
    return origin + unit * mean, unit * xp.sqrt(xp.where(varies, variance, 1))


def _as_features(x: Points, *, exact: bool) -> Points:
    """Points of floats: in float64 on the host if `exact`, and otherwise in the working type.

    Floats that are divided among devices stay there.
    """
    x = read_points("x", x)
    parts = jax.tree.leaves(x, is_leaf=is_encoded)
    if encoded := [part for part in parts if is_encoded(part)]:
        raise TypeError(
            f"x must hold features, but holds encoded {type(encoded[0]).__name__}. "
            "Standardise the other parts by themselves."
        )
    if not exact or any(stays_on_device(part) and part.dtype == float_dtype() for part in parts):
        return jax.tree.map(lambda part: as_real("x", part), x)
    return jax.tree.map(lambda part: np.asarray(on_host(part), np.float64), x)
