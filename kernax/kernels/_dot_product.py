"""Kernels that depend on the dot product alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._core.inputs.arrays import as_size, float_dtype
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.schema import Invariance
from kernax._core.record import data, non_negative, positive, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._inputs.invariance import stationary
from kernax.kernels._kernel import Kernel, ones_for


class Linear(BlockKernel):
    """k(a, b) = a·b.

    >>> kx.kernels.Linear()([1, 2], [3, 4])
    Array(11., dtype=float32)
    """

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return matmul(rows, cols.T)

    def _diagonal(self, x: Points) -> jax.Array:
        return jnp.sum(self._prepare(x, x)[0] ** 2, axis=1)

    def _factors(self, rows: jax.Array, cols: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rows, cols

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return Invariance(movable=centered, anchored=True, by_kernel=True).for_parts(x)

    def _recenter(self, x: Points, weights: jax.Array) -> Kernel:
        return ShiftedLinear(jax.lax.stop_gradient(weights / weights.sum() @ as_matrix(x)))


class ShiftedLinear(Linear):
    """k(a, b) = (a - origin)·(b - origin)."""

    origin: jax.Array = data()

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x) - self.origin[None], as_matrix(y) - self.origin[None]


class Polynomial(BlockKernel):
    """k(a, b) = (scale a·b + offset)^degree, for a whole degree and an offset of at least 0.

    >>> kx.kernels.Polynomial(2)([1, 2], [3, 4])
    Array(144., dtype=float32)
    """

    degree: int = static()
    offset: Any = non_negative(1.0, kw_only=True)
    scale: Any = positive(1.0, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.degree", self.degree, minimum=0)
        require_scalar(f"{name}.offset", self.offset)
        require_scalar(f"{name}.scale", self.scale)

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return (self.scale * matmul(rows, cols.T) + self.offset) ** self.degree

    def _diagonal(self, x: Points) -> jax.Array:
        return (self.scale * jnp.sum(as_matrix(x) ** 2, axis=1) + self.offset) ** self.degree

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return (Linear() if self.degree == 1 else Kernel())._invariances(x, centered)


class Constant(BlockKernel):
    """k(a, b) = value, which is at least 0, on points of any kind."""

    value: Any = non_negative()

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.value", self.value)

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return ones_for(x), ones_for(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return jnp.full((len(rows), len(cols)), self.value, float_dtype())

    def _diagonal(self, x: Points) -> jax.Array:
        return jnp.full(count(x), self.value, float_dtype())

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return stationary(math.inf, x)

    def _radial_parts(self) -> tuple[()]:
        return ()

    def _of_distances(self, squared: jax.Array, unit: jax.Array) -> jax.Array:
        return jnp.full_like(squared, self.value)

    def _lower(self, x: Points, weights: jax.Array) -> Kernel:
        return Constant(0.0)
