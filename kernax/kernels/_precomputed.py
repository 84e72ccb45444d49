"""A kernel given as a table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_array,
    float_dtype,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.record import data
from kernax.kernels._block_kernel import BlockKernel


class Precomputed(BlockKernel):
    """k(a, b) = matrix[a, b]: the points are integer indices. Also the kernel on a finite set.

    New points may be extra rows below the square part, since methods evaluate k(new, fitted).
    An index outside the matrix is refused, or gives NaN if it is traced.

    >>> kernel = kx.kernels.Precomputed([[2, 1], [1, 2], [5, 7]])
    >>> kx.gram(kernel, [2], [0, 1])
    Array([[5., 7.]], dtype=float32)
    """

    matrix: Any = data()

    _takes_indices = True

    def __post_init__(self) -> None:
        vars(self)["matrix"] = as_quantities("Precomputed.matrix", self.matrix)

    def _check(self, checks: Checks, name: str) -> None:
        shape = np.shape(self.matrix)
        if len(shape) != 2 or not 0 < shape[1] <= shape[0]:
            raise ValueError(
                f"{name}.matrix must be square, with any new points as extra rows, "
                f"but has shape {shape}."
            )
        # A band of rows is enough to catch a matrix of features or of other points.
        xp = jnp if is_traced(self.matrix) else np
        rows, matrix = slice(0, shape[1], max(1, shape[1] // 16)), xp.asarray(self.matrix)
        band, mirrored = matrix[rows].astype(float), matrix[: shape[1], rows].T.astype(float)
        finite = xp.isfinite(band) & xp.isfinite(mirrored)
        band, mirrored = xp.where(finite, band, 0), xp.where(finite, mirrored, 0)
        checks.require(
            abs(band - mirrored).max() <= 1e-3 * abs(band).max(),
            f"The square part of {name}.matrix must be symmetric, but is not.",
        )

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        indices, size = on_host(_as_indices(name, x)), len(self.matrix)
        indices = namespace(indices, ignored).where(ignored, 0, indices)
        checks.each(name, indices, lambda i: (i >= 0) & (i < size), f"indices from 0 to {size - 1}")

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return _as_indices("x", x), _as_indices("y", y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return self._look_up(rows[:, None], cols[None, :])

    def _diagonal(self, x: Points) -> jax.Array:
        return self._look_up(*self._prepare(x, x))

    def _look_up(self, a: jax.Array, b: jax.Array) -> jax.Array:
        matrix = jnp.asarray(self.matrix)
        n_rows, n_cols = matrix.shape
        if n_rows > n_cols:  # By symmetry, a new point may come second too.
            a, b = jnp.where(b < n_cols, a, b), jnp.where(b < n_cols, b, a)
        inside = (a >= 0) & (a < n_rows) & (b >= 0) & (b < n_cols)
        return jnp.where(inside, matrix.at[a, b].get(mode="clip").astype(float_dtype()), jnp.nan)


def as_quantities(name: str, value: ArrayLike) -> Any:
    """An array for a field of data that holds amounts. JAX would cut its large integers short."""
    array = as_array(name, value)
    is_int64 = isinstance(array, np.ndarray) and array.dtype.kind in "iu" and array.itemsize > 4
    return array.astype(float) if is_int64 else array


def _as_indices(name: str, x: Points) -> Any:
    if not hasattr(x, "dtype") or x.dtype.kind not in "iu" or x.shape[1:] not in ((), (1,)):
        found = f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else type(x).__name__
        raise TypeError(
            f"The points of a Precomputed kernel are integer indices, but {name} is {found}. "
            "Pass the matrix to the kernel and np.arange(n) as the points."
        )
    return x.reshape(len(x))
