"""The checks of a solver's operator, start and limits."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_real, float_dtype, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.limits import Limits, check_limits
from kernax._core.record import Record, data, static


class _Operand(Record):
    """A user's matrix or function. In a record, either can be an argument of a compiled core."""

    name: str = static()
    value: ArrayLike | Callable[[jax.Array], jax.Array] = data()

    def times(self, v: jax.Array) -> jax.Array:
        image = jnp.asarray(self.value(v) if callable(self.value) else self.value @ v)
        if image.shape != v.shape:
            raise ValueError(f"{self.name} must keep the shape {v.shape}, but gives {image.shape}.")
        return image.astype(v.dtype)


def as_symmetric(checks: Checks, name: str, matrix: ArrayLike) -> ArrayLike:
    matrix = as_real(name, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
    checks.finite(name, matrix)
    entries = on_host(matrix)
    checks.require(
        abs(entries - entries.T).max() <= 1e-4 * abs(entries).max(),
        f"{name} must be symmetric, but is not. (A + A.T) / 2 is its symmetric part.",
    )
    return matrix


def as_start(checks: Checks, init: ArrayLike | None, shape: tuple[int, ...]) -> ArrayLike:
    if init is None:
        return None
    init = as_real("init", init)
    if init.shape != shape:
        raise ValueError(f"init must have shape {shape}, but has shape {init.shape}.")
    checks.finite("init", init)
    return init


def as_limits(
    checks: Checks,
    tol: ArrayLike | None,
    max_steps: ArrayLike,
    defaults: tuple[float, float] = (1e-4, 1e-9),
    progress: str | None = None,
) -> Limits:
    """`check_limits`, where `tol` has these `defaults` in float32 and float64."""
    default = defaults[0] if float_dtype() == np.float32 else defaults[1]
    return check_limits(checks, default if tol is None else tol, max_steps, progress=progress)
