"""Origins, which keep the differences between values that are far from 0, such as timestamps.

An origin is `(2, d)`: two numbers of the working type for each feature or target, whose sum has
twice the digits. So it passes through `jit` and files whole.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    any_traced,
    as_array,
    float_dtype,
    is_traced,
    namespace,
    on_host,
    stays_on_device,
)
from kernax._core.status import TOLERABLE_ERROR, NumericalError, nan_unless, require_accuracy

# A feature is moved if rounding it could change it by more than this share of what matters in it.
_NEGLIGIBLE = 2.0**-12
_NOISE = 4 * np.finfo(np.float64).eps  # A smaller share of a value is float64's own rounding.
_SAMPLE = 32
# Targets are moved if rounding could change them by more than this share of their usual difference.
_NEGLIGIBLE_IN_TARGETS = 2e-4


class Extent(NamedTuple):
    """Where the features lie, judged from a few rows so that a few wild ones do not count."""

    rows: np.ndarray
    """`(m, d)`, with each column sorted."""
    center: np.ndarray
    spread: np.ndarray
    """0 for a feature that seems constant."""
    n_rows: int

    @property
    def spacing(self) -> np.ndarray:
        """About how far apart neighbours are among all of the rows."""
        return self.spread / self.n_rows ** (1 / len(self.spread))

    def scale(self, length: Any, unknown: Any) -> np.ndarray:
        """The size of the differences that matter in each feature, to a kernel of this `length`.

        It is `unknown` where the length is NaN, and infinite if nothing tells.
        """
        length = length if np.size(length) == len(self.spread) else np.min(length)
        with np.errstate(divide="ignore", invalid="ignore"):
            if np.isfinite(length).all():  # Data may be narrower than the kernel's length.
                scale = length * min(np.max(self.spread / length) or 1, 1) + 0 * self.spread
            else:
                scale = np.where(np.isnan(length), unknown, np.minimum(length, self.spread))
        return np.where(scale > 0, scale, np.inf)


class TargetOrigin(NamedTuple):
    """What was subtracted from `(n,)` targets."""

    origin: Any
    resolved: Any
    """Whether the working type holds the targets themselves to 1% of their differences."""

    def taken_from(self, y: np.ndarray) -> np.ndarray:
        return measure_from(self.origin, y)

    def added_to(self, values: jax.Array) -> Any:
        """In NumPy's float64. Traced values are NaN if their type would lose the differences."""
        total = add_origin(self.origin, on_host(values))
        return nan_unless(self.resolved, total) if is_traced(total) else total


def may_lose_digits(part: Any) -> bool:
    """Whether `part` is an array on the host that may have more digits than the working type."""
    if not isinstance(part, np.ndarray | jax.Array) or stays_on_device(part) or not part.size:
        return False
    return may_round(part.dtype) and part.ndim > 0


def may_round(dtype: Any) -> bool:
    width = float_dtype().itemsize
    if dtype.kind == "f":
        return dtype.itemsize > width
    return dtype.kind in "iu" and dtype.itemsize >= width


def used_rows(weights: Any, n: int) -> np.ndarray | None:
    """The rows of positive weight, or None if that is all of them or is not known."""
    if weights is None or any_traced(weights):
        return None
    weights = on_host(as_array("weights", weights))
    some = weights.shape == (n,) and weights.any() and not weights.all()
    return np.flatnonzero(weights) if some else None


def extent_of(part: Any, used: Any = None) -> Extent:
    """`used` are the numbers of the rows that count, by default all."""
    part, n = on_host(part), len(part if used is None else used)
    places = slice(None, None, max(1, n // _SAMPLE))
    rows = part[places if used is None else used[places]]
    rows = np.sort(rows.reshape(len(rows), -1).astype(np.float64), axis=0)
    edge, center = len(rows) // 8, rows[len(rows) // 2]
    noise = _NOISE * np.abs(center)
    with np.errstate(invalid="ignore"):
        spread = rows[-1 - edge] - rows[edge]
        spread = np.where(spread > noise, spread, np.fmax.reduce(rows) - rows[0])
    spread = np.where(spread > noise, spread, 0)
    return Extent(rows, center, spread, n)


def rounding_error(values: Any) -> Any:
    """How far the working type moves each of `values`."""
    high, low = _halves(values)
    xp = namespace(high)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = xp.asarray(values).astype(float_dtype())
        return xp.nan_to_num(abs(high - rounded + low), posinf=0)


def largest_rounding(part: np.ndarray) -> float:
    """A bound on `rounding_error`, at a small share of its cost. It is NaN if a value is."""
    size = np.maximum(-float(part.min()), float(part.max()))
    whole = part.dtype.kind != "f" and size * np.finfo(float_dtype()).epsneg <= 1
    return 0.0 if whole else float(size) * float(np.finfo(float_dtype()).epsneg)


def choose_origin(extent: Extent, length: Any) -> np.ndarray | None:
    """One for the features that need it, for a kernel of this `length`."""
    size, scale = np.abs(extent.center), extent.scale(length, unknown=extent.spread / 64)
    scale = np.where(scale < np.inf, scale, 1)  # Rows outside the sample may yet differ.
    limits = np.finfo(float_dtype())
    far = (size * limits.epsneg > _NEGLIGIBLE * scale) & (size > 4 * extent.spread)
    far &= size < limits.max
    return _origin_at(np.where(far, extent.center, 0)) if far.any() else None


def target_origin(y: Any, weights: Any) -> TargetOrigin | None:
    """The median of `(n,)` targets, if the working type would blur their differences."""
    if stays_on_device(y) or y.dtype.itemsize < 4 or y.dtype in (np.float32, float_dtype()):
        return None
    y = np.asarray(y)
    y = y[np.isfinite(y) if is_traced(weights) else np.isfinite(y) & (weights > 0)]
    for some in y[:: max(1, len(y) // 128)], y:  # Look at all only if a sample is constant.
        median = np.sort(some)[len(some) // 2 :][:1]
        gaps = np.sort(np.where(some > median, some - median, median - some).astype(np.float64))
        if len(gaps := gaps[gaps > 4 * np.spacing(np.abs(median)) * (y.dtype.kind == "f")]):
            break
    else:
        return None
    usual, size = gaps[3 * len(gaps) // 4], abs(float(median[0]))
    if size > float(np.finfo(float_dtype()).max) / 2:  # The check of finiteness reports it.
        return None
    error = float(np.spacing(float_dtype().type(size))) / 2 / usual
    if error <= _NEGLIGIBLE_IN_TARGETS:
        return None
    held = y.dtype.kind == "f" or np.spacing(size) / 2 <= TOLERABLE_ERROR * usual
    cause = f"The targets lie near {size:.3g}, where no float tells them apart. Subtract the least."
    require_accuracy("kernax", held, cause)
    return TargetOrigin(_origin_at(median), np.bool_(error <= TOLERABLE_ERROR))


def measure_from(origin: Any, part: Any) -> Any:
    """`part` less the origin, with no rounding before the subtraction."""
    high, low = _halves(part.reshape(len(part), origin.shape[1]))
    if namespace(origin, high) is np:
        origin = np.asarray(origin, np.float64)
        return (high - origin[0] + (low - origin[1])).reshape(part.shape)
    if namespace(high) is np:  # The rest of the digits go to the device apart.
        top = high.astype(float_dtype())
        high, low = top, (high - top + low).astype(float_dtype())
    origin = jax.lax.stop_gradient(origin)
    return _add_last(high - origin[:1], low - origin[1:]).reshape(part.shape)


def add_origin(origin: Any, part: Any) -> Any:
    """Undoes `measure_from`, for a batch too: in float64 on the host, unless it is traced."""
    if namespace(origin, part) is np:
        origin, part = np.asarray(origin, np.float64), np.asarray(part, np.float64)
    rows = part.reshape(*origin.shape[:-2], -1, origin.shape[-1])
    return (rows + origin[..., 1:, :] + origin[..., :1, :]).reshape(part.shape)


def times_origin(origin: Any, slopes: Any) -> Any:
    """origin·slopes for `(d,)` or `(d, k)` slopes: in float64 on the host, unless it is traced."""
    if namespace(origin, slopes) is np:
        return np.asarray(origin, np.float64).sum(axis=0) @ np.asarray(slopes, np.float64)
    return jnp.matmul(jax.lax.stop_gradient(origin), slopes, precision="highest").sum(axis=0)


def exactly(values: Any) -> Any:
    """In NumPy's float64, unless they are traced, so that adding a large number rounds nothing."""
    return values if stays_on_device(values) else np.asarray(values, np.float64)


def require_distinct(name: str, part: Any, weights: Any) -> None:
    """Refuse groups of rows that lie so far apart that rounding merges the rows within them."""
    if not may_lose_digits(part):
        return
    part, used = on_host(part).reshape(len(part), -1), used_rows(weights, len(part))
    extent = extent_of(part, used)
    groups, noticeable = [extent.rows], TOLERABLE_ERROR * extent.spread.max()
    if not largest_rounding(part) <= noticeable:  # A few rows far from the rest.
        rows = part if used is None else part[used]
        if len(far := rows[rounding_error(rows).max(axis=1) > noticeable]):
            groups.append(extent_of(far).rows)
    if any(map(_are_merged, groups)):
        raise NumericalError(
            f"{float_dtype()} cannot resolve {name}: some of its rows differ only in digits that "
            "it drops, and no one origin lies near them all. Enable jax_enable_x64."
        )


def require_resolved(name: str, argument: str, y: Any, weights: Any) -> None:
    """Refuse `(n,)` or `(n, k)` targets whose differences the working type would lose."""
    if stays_on_device(y):
        return
    for column in np.asarray(y).reshape(len(y), -1).T:
        if (far := target_origin(column, weights)) is not None:
            require_accuracy(
                name,
                far.resolved,
                f"{argument} lies near {far.origin[0, 0]:.3g}, where {float_dtype()} cannot tell "
                "its values apart. Subtract its mean first, or enable jax_enable_x64.",
            )


def _origin_at(center: np.ndarray) -> np.ndarray:
    """The `(2, d)` origin for a `(d,)` point of any type."""
    high, low = _halves(center)
    rounded = center.astype(float_dtype())
    return np.stack([rounded, (high - rounded + low).astype(float_dtype())])


def _add_last(first: jax.Array, second: jax.Array) -> jax.Array:
    """A sum that XLA cannot regroup. It would add up constant terms first, and round them."""
    return jax.lax.optimization_barrier(first) + second


def _are_merged(rows: np.ndarray) -> bool:
    """Whether many gaps between sorted rows are of the size of their rounding."""
    with np.errstate(invalid="ignore"):
        gaps, sizes = np.diff(rows, axis=0).max(axis=1), np.abs(rows[1:]).max(axis=1)
    close = (gaps < 4 * np.finfo(float_dtype()).eps * sizes) & (gaps > _NOISE * sizes)
    return close.sum() > max(1, len(rows) // 4) and rounding_error(rows[1:][close]).any()


def _halves(values: Any) -> tuple[Any, Any]:
    """Two floats that add up to each value exactly, even to a large integer."""
    if not stays_on_device(values):
        values = np.asarray(values)
    dtype = float_dtype() if stays_on_device(values) else np.float64
    if not jnp.issubdtype(values.dtype, jnp.integer) or values.dtype.itemsize < 4:
        return values.astype(dtype), np.zeros((), dtype)
    low = values % (2**16 if values.dtype.itemsize == 8 else 2**8)
    return (values - low).astype(dtype), low.astype(dtype)
