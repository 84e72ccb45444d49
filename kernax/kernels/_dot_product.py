"""Kernels that depend on dot products alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import safe_sqrt
from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._backend.sparse import directions, inner_products, squared_lengths
from kernax._core.inputs.arrays import PyTree, as_size, float_dtype
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.points import Points, as_matrix, as_row_pair, as_rows, count
from kernax._core.inputs.schema import Invariance
from kernax._core.inputs.sparse import Sparse
from kernax._core.record import data, non_negative, positive, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._inputs.invariance import stationary
from kernax.kernels._kernel import Kernel, once_if_same, ones_for

# That of a kernel whose points cannot be moved.
_FIXED = Invariance(movable=False, length=math.nan, by_kernel=True, sparse=True)


class Linear(BlockKernel):
    """k(a, b) = a·b.

    >>> kx.kernels.Linear()([1, 2], [3, 4])
    Array(11., dtype=float32)
    """

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_row_pair(x, y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return inner_products(rows, cols)

    def _diagonal(self, x: Points) -> jax.Array:
        return squared_lengths(self._prepare(x, x)[0])

    def _factors(self, rows: jax.Array, cols: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rows, cols

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return Invariance(movable=centered, anchored=True, by_kernel=True, sparse=True).for_parts(x)

    def _recenter(self, x: Points, weights: jax.Array) -> Kernel:
        if isinstance(as_rows(x), Sparse):  # Moved, they would be dense.
            return self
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
        return as_row_pair(x, y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return (self.scale * inner_products(rows, cols) + self.offset) ** self.degree

    def _diagonal(self, x: Points) -> jax.Array:
        return (self.scale * squared_lengths(as_rows(x)) + self.offset) ** self.degree

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return Linear()._invariances(x, centered) if self.degree == 1 else _FIXED.for_parts(x)


class Tanimoto(BlockKernel):
    """k(a, b) = a·b / (‖a‖² + ‖b‖² - a·b), for fingerprints, counts or any real vectors.

    On zeros and ones it is Jaccard's index. Two rows of zeros are equal, and give 1.
    See Ralaivola, Swamidass, Saigo and Baldi, Graph Kernels for Chemical Informatics (2005).

    >>> kx.kernels.Tanimoto()([1, 1, 1, 0], [0, 1, 1, 1])
    Array(0.5, dtype=float32)
    """

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        return once_if_same(lambda rows: (rows, squared_lengths(rows)), *as_row_pair(x, y))

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        shared = inner_products(rows[0], cols[0])
        union = rows[1][:, None] + cols[1][None] - shared
        values = jnp.where(union == 0, 1, shared / jnp.where(union == 0, 1, union))
        return jnp.where(union < jnp.inf, values, jnp.nan)

    def _diagonal(self, x: Points) -> jax.Array:
        return jnp.where(squared_lengths(as_rows(x)) < jnp.inf, ones_for(x), jnp.nan)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return _FIXED.for_parts(x)


class NeuralTangent(BlockKernel):
    """The neural tangent kernel of an infinitely wide ReLU network with `depth` hidden layers.

    The weights are standard normal, each hidden layer's output is scaled by √(2 / width), and there
    are no biases, so k(a, a) = (depth + 1)‖a‖². A constant feature gives the first layer biases.
    See Jacot, Gabriel and Hongler (2018), and for this form Bietti and Mairal, NeurIPS 2019.

    >>> print(f"{kx.kernels.NeuralTangent(1)([1, 0], [0, 1]):.4f}")  # 1/π
    0.3183
    """

    depth: int = static()

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.depth", self.depth)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        x, y = as_row_pair(x, y)
        lengths = once_if_same(lambda rows: safe_sqrt(squared_lengths(rows)), x, y)
        rows, cols = prepare_vectors(*once_if_same(directions, x, y))
        return (rows, lengths[0]), (cols, lengths[1])

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        # A small angle cannot be recovered from its cosine, so this follows 1 - cosine.
        def layer(state: tuple[jax.Array, jax.Array], _: None) -> tuple[Any, None]:
            gap, tangent = state
            near, far = safe_sqrt(gap), safe_sqrt(2 - gap)
            angle = 2 * jnp.arctan2(near, far)
            gap -= (near * far - angle * (1 - gap)) / math.pi
            return (gap, (1 - gap) + tangent * (1 - angle / math.pi)), None

        gap = squared_distances(rows[0], cols[0]) / 2
        step = jax.checkpoint(layer, prevent_cse=False)
        _, tangent = jax.lax.scan(step, (gap, 1 - gap), length=self.depth)[0]
        return tangent * (rows[1][:, None] * cols[1][None])

    def _diagonal(self, x: Points) -> jax.Array:
        return (self.depth + 1) * squared_lengths(as_rows(x))

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return _FIXED.for_parts(x)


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
        return stationary(math.inf, x, sparse=True)

    def _radial_parts(self) -> tuple[()]:
        return ()

    def _of_distances(self, squared: jax.Array, unit: jax.Array) -> jax.Array:
        return jnp.full_like(squared, self.value)

    def _lower(self, x: Points, weights: jax.Array) -> Kernel:
        return Constant(0.0)
