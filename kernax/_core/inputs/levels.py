"""Targets that lie far from 0 beside their differences, as timestamps do."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import float_dtype, is_traced, on_host, stays_on_device
from kernax._core.status import TOLERABLE_ERROR, nan_unless, require_accuracy
from kernax._core.transforms.compile import compiled

# Rounding to the working type may move a target by this share of the usual difference.
_HARMLESS = 2e-4


class Level(NamedTuple):
    """What was taken from the targets: `high + low`, which `jit` cannot round."""

    high: Any
    low: Any
    resolved: Any
    """Whether the working type holds the targets to 1% of their differences."""

    def added_to(self, values: jax.Array) -> Any:
        """In NumPy's float64. Traced values are NaN if their type would lose the differences."""
        if is_traced(values) or is_traced(self.high):
            return _add(self, values)
        return on_host(values).astype(np.float64) + np.float64(self.low) + np.float64(self.high)

    def taken_from(self, y: np.ndarray) -> np.ndarray:
        if y.dtype == np.int64:  # float64 would round the largest.
            return (y - int(self.high)) - np.float64(self.low)
        return y.astype(np.float64) - np.float64(self.high) - np.float64(self.low)


def level_of(y: Any, weights: Any) -> Level | None:
    """That of `(n,)` targets, if the working type would blur what their own type tells apart."""
    dtype = float_dtype()
    if stays_on_device(y) or y.dtype.itemsize < 4 or y.dtype in (np.float32, dtype):
        return None
    y = np.asarray(y)
    y = y[np.isfinite(y) if is_traced(weights) else np.isfinite(y) & (weights > 0)]
    for some in y[:: max(1, len(y) // 128)], y:  # A few nearly always tell.
        middle = np.sort(some)[len(some) // 2 :][:1]
        gaps = np.sort(np.where(some > middle, some - middle, middle - some).astype(np.float64))
        if len(gaps := gaps[gaps > 4 * np.spacing(np.abs(middle)) * (y.dtype.kind == "f")]):
            break
    else:
        return None
    usual, size = gaps[3 * len(gaps) // 4], abs(float(middle[0]))
    if size > float(np.finfo(dtype).max) / 2:  # The check of finiteness reports it.
        return None
    if (blur := float(np.spacing(dtype.type(size))) / 2 / usual) <= _HARMLESS:
        return None
    held = y.dtype.kind == "f" or np.spacing(size) / 2 <= TOLERABLE_ERROR * usual
    cause = f"The targets lie near {size:.3g}, where no float tells them apart. Subtract the least."
    require_accuracy("kernax", held, cause)
    high = dtype.type(middle[0])
    low = dtype.type(Level(high, 0, True).taken_from(middle)[0])
    return Level(high, low, np.bool_(blur <= TOLERABLE_ERROR))


def require_resolved(name: str, argument: str, y: Any, weights: Any) -> None:
    """Refuse `(n,)` or `(n, k)` targets whose differences the working type would lose."""
    if stays_on_device(y):
        return
    for column in np.asarray(y).reshape(len(y), -1).T:
        if (level := level_of(column, weights)) is not None:
            require_accuracy(
                name,
                level.resolved,
                f"{argument} lies near {level.high:.3g}, where {float_dtype()} cannot tell its "
                "values apart. Subtract its mean first, or enable jax_enable_x64.",
            )


@compiled()
def _add(level: Level, values: jax.Array) -> jax.Array:
    return nan_unless(jnp.asarray(level.resolved), values + level.low + level.high)
