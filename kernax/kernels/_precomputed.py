"""Kernels on finite sets, whose points are whole numbers."""

import math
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
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.points import Points, is_encoded
from kernax._core.inputs.schema import Invariance
from kernax._core.record import data, semidefinite
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._kernel import once_if_same, ones_for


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


class Categorical(BlockKernel):
    """k(a, b) = 1 if the ids a and b are equal, and otherwise 0; or `similarity[a, b]`.

    Ids are whole numbers, of any type. A point with several equals another if all of them do.
    `similarity` is a positive semidefinite matrix for one id from 0 to c - 1, such as a task's.
    It is a parameter, which `kx.tune` and `kx.unconstrain` keep semidefinite.

    >>> kx.gram(kx.kernels.Categorical([[1, 0.5], [0.5, 2]]), [1, 0])
    Array([[2. , 0.5],
           [0.5, 1. ]], dtype=float32)
    """

    similarity: Any = semidefinite(None)

    def __post_init__(self) -> None:
        if names := column_names(self.similarity):
            rows = getattr(self.similarity, "index", names)
            if set(names) == set(range(len(names))) and not [*names] == [*rows] == [
                *range(len(names))
            ]:
                raise ValueError("similarity goes by position, so sort its rows and columns by id.")
        if self.similarity is not None:
            vars(self)["similarity"] = as_array("Categorical.similarity", self.similarity)

    def _check(self, checks: Checks, name: str) -> None:
        if self.similarity is None:
            return
        name, matrix = f"{name}.similarity", on_host(self.similarity)
        if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
            raise ValueError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
        checks.finite(name, matrix)
        xp, rounding = namespace(matrix), 1e-5 * abs(matrix).max()
        checks.require(abs(matrix - matrix.T) <= rounding, f"{name} must be symmetric, but is not.")
        matrix = jax.lax.stop_gradient(matrix) if xp is jnp else matrix
        checks.require(
            xp.linalg.eigvalsh(matrix.astype(float))[0] >= -(len(matrix) ** 0.5) * rounding,
            f"{name} must be positive semidefinite, but has a negative eigenvalue.",
        )

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        most, size = _most_exact(), np.inf if self.similarity is None else len(self.similarity)
        for ids in self._columns(jax.tree.map(on_host, x)):
            ids = namespace(ids, ignored).where(ignored, 0, ids)
            if ids.dtype.kind == "f":
                wanted = f"whole ids of a size below {most:,.0f}, such as codes from 0"
                checks.each(name, ids, lambda i: (i % 1 == 0) & (abs(i) < most), wanted)
            if self.similarity is not None:
                wanted = f"known categories, from 0 to {size - 1}"
                checks.each(name, ids, lambda i: (i >= 0) & (i < size), wanted)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        # Integers are compared as they are. Among floats, an origin keeps large ids apart.
        exact = all(part.dtype.kind in "iub" for part in jax.tree.leaves(x))
        movable = self.similarity is None and not exact and all(map(_holds_ids, jax.tree.leaves(x)))
        return Invariance(movable, np.inf if exact else 1.0, by_kernel=True).for_parts(x)

    def _prepare(self, x: Points, y: Points) -> tuple[Any, Any]:
        return once_if_same(lambda part: (self._columns(part), self._marks(part)), x, y)

    def _block(self, rows: Any, cols: Any) -> jax.Array:
        values = rows[1][:, None] * cols[1][None]
        if self.similarity is not None:
            return values * self._look_up(rows[0][0][:, None], cols[0][0][None])
        for a, b in zip(rows[0], cols[0], strict=True):
            values *= a[:, None] == b[None]
        return values

    def _diagonal(self, x: Points) -> jax.Array:
        ids = self._columns(x)[0]
        return self._marks(x) * (1 if self.similarity is None else self._look_up(ids, ids))

    def _columns(self, x: Points) -> list[Any]:
        """`(n,)` ids for each feature, in their own types."""
        if any(map(is_encoded, jax.tree.leaves(x, is_encoded))):
            raise TypeError("The points of Categorical must be arrays of whole numbers.")
        parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in jax.tree.leaves(x)]
        columns = [part[:, j] for part in parts for j in range(part.shape[1])]
        if self.similarity is not None and len(columns) > 1:
            raise ValueError(
                f"Categorical with a similarity takes one id a point, but each has {len(columns)}. "
                "Choose the column with kernel.on."
            )
        return columns

    def _marks(self, x: Points) -> jax.Array:
        """`(n,)` ones, with NaN for a traced point that `_check_points` would refuse."""
        marks, most = ones_for(x), _most_exact()
        for ids in self._columns(x):
            sound = (ids % 1 == 0) & (abs(ids) < most) if ids.dtype.kind == "f" else True
            if self.similarity is not None:
                sound &= (ids >= 0) & (ids < len(self.similarity))
            marks = jnp.where(sound, marks, jnp.nan)
        return marks

    def _look_up(self, a: jax.Array, b: jax.Array) -> jax.Array:
        matrix = jnp.asarray(self.similarity, float_dtype())
        places = a.astype(np.int32), b.astype(np.int32)
        return ((matrix + matrix.T) / 2).at[places].get(mode="clip")


def _holds_ids(part: Any) -> bool:
    """False where float64 itself may have merged them, as it does in a frame with other floats."""
    return not isinstance(part, np.ndarray) or not np.any(abs(part) >= 2.0**53)


def _most_exact() -> float:
    """The size from which the working type merges whole numbers."""
    return 1 / float(np.finfo(float_dtype()).epsneg)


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
