"""Sums, products and other functions of kernels' values."""

import functools
import operator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import exp
from kernax._backend.distances import Vectors
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_size
from kernax._core.inputs.checks import Checks, require_scalar, require_type
from kernax._core.inputs.points import Points
from kernax._core.inputs.schema import Invariance
from kernax._core.record import non_negative, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._dot_product import Constant
from kernax.kernels._inputs.invariance import common, invariances
from kernax.kernels._kernel import Change, Kernel
from kernax.kernels._shared_distances import prepare_shared, shared_block, shares_distances


def require_kernel(name: str, value: Any) -> None:
    require_type(name, value, Kernel, "kx.kernels.Gaussian()")


class Combination(BlockKernel):
    """A function, entry by entry, of the values of other kernels."""

    _is_additive = False  # Whether a term f(a) + f(b) in a part is such a term in the whole.

    def _parts(self) -> tuple[Kernel, ...]:
        raise NotImplementedError

    def _combine(self, *values: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _share(self, x: Points) -> tuple[Points, ...]:
        """The points of each part."""
        return (x,) * len(self._parts())

    def _check(self, checks: Checks, name: str) -> None:
        for part in self._parts():
            require_kernel(f"Each part of {name}", part)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        for part, points in zip(self._parts(), self._share(x), strict=True):
            part._check_points(checks, name, points, ignored)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        shares = zip(self._parts(), self._share(x), self._share(y), strict=True)
        rows, cols = zip(*(part._prepare(a, b) for part, a, b in shares), strict=True)
        return rows, cols

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        shares = zip(self._parts(), rows, cols, strict=True)
        return self._combine(*(part._block(a, b) for part, a, b in shares))

    def _diagonal(self, x: Points) -> jax.Array:
        shares = zip(self._parts(), self._share(x), strict=True)
        return self._combine(*(part._diagonal(points) for part, points in shares))

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return common([invariances(k, x, centered and self._is_additive) for k in self._parts()])

    def _radial_parts(self) -> tuple[Kernel, ...] | None:
        found: list[Any] = [part._radial_parts() for part in self._parts()]
        return None if any(parts is None for parts in found) else sum(found, ())

    def _of_distances(self, squared: jax.Array, unit: jax.Array) -> jax.Array:
        return self._combine(*(part._of_distances(squared, unit) for part in self._parts()))


class _OfOne(Combination):
    kernel: Kernel

    def _parts(self) -> tuple[Kernel, ...]:
        return (self.kernel,)


class _OfTwo(Combination):
    left: Kernel
    right: Kernel

    def _parts(self) -> tuple[Kernel, ...]:
        return self.left, self.right

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        return prepare_shared(self, x, y) if shares_distances(self) else super()._prepare(x, y)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        is_shared = isinstance(rows, Vectors)
        return shared_block(self, rows, cols) if is_shared else super()._block(rows, cols)


class Sum(_OfTwo):
    """`left + right`."""

    _is_additive = True

    def _combine(self, *values: jax.Array) -> jax.Array:
        return values[0] + values[1]

    def _map_terms(self, change: Change, x: Points, weights: jax.Array) -> Kernel:
        return Sum(*(part._map_terms(change, x, weights) for part in self._parts()))


class Product(_OfTwo):
    """`left * right`."""

    def _combine(self, *values: jax.Array) -> jax.Array:
        return values[0] * values[1]


class Scaled(_OfOne):
    """`factor * kernel`, for a factor of at least 0."""

    factor: Any = non_negative()

    _is_additive = True

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        require_scalar(f"{name}.factor", self.factor)

    def _combine(self, *values: jax.Array) -> jax.Array:
        return self.factor * values[0]

    def _block_times(self, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
        return self.factor * self.kernel._block_times(rows[0], cols[0], v)

    def _is_fused(self, rows: PyTree, v: jax.Array) -> bool:
        return self.kernel._is_fused(rows[0], v)

    def _log_block(self, rows: PyTree, cols: PyTree) -> jax.Array | None:
        logs = self.kernel._log_block(rows[0], cols[0])
        return None if logs is None else jnp.where(self.factor > 0, logs, -jnp.inf)

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        factors = self.kernel._factors(rows[0], cols[0])
        return factors and (self.factor * factors[0], factors[1])

    def _map_terms(self, change: Change, x: Points, weights: jax.Array) -> Kernel:
        return self.replace(kernel=self.kernel._map_terms(change, x, weights))


class Power(_OfOne):
    """`kernel ** exponent`, for a whole exponent: others may not be positive semidefinite."""

    exponent: int = static()

    def __post_init__(self) -> None:
        as_size("A kernel's exponent", self.exponent, minimum=0)

    def _combine(self, *values: jax.Array) -> jax.Array:
        return values[0] ** self.exponent


class Exp(_OfOne):
    """exp(k(a, b))."""

    def _combine(self, *values: jax.Array) -> jax.Array:
        return exp(values[0])


class _OnTuples(Combination):
    kernels: tuple[Kernel, ...]
    _operator: ClassVar[Any]

    def replace(self, **changes: Any) -> Self:
        """A copy with other `kernels`."""
        return type(self)(*changes.pop("kernels", self.kernels), **changes)

    def _parts(self) -> tuple[Kernel, ...]:
        return self.kernels

    def _combine(self, *values: jax.Array) -> jax.Array:
        return functools.reduce(self._operator, values)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        if not isinstance(x, tuple) or len(x) != len(self.kernels):  # `_share` refuses it.
            return Kernel._invariances(self, x, centered)
        shares, centered = zip(self.kernels, x, strict=True), centered and self._is_additive
        return [each for part, points in shares for each in invariances(part, points, centered)]

    def _radial_parts(self) -> None:
        return None

    def _share(self, x: Points) -> tuple[Points, ...]:
        if not isinstance(x, tuple) or len(x) != len(self.kernels):
            found = f"a tuple of {len(x)}" if isinstance(x, tuple) else "no tuple"
            raise TypeError(
                f"The points of this {type(self).__name__} must be a tuple with one part for each "
                f"of its {len(self.kernels)} kernels, but are {found}."
            )
        return x


class TensorProduct(_OnTuples):
    """k₁(a₁, b₁) k₂(a₂, b₂) ..., on tuples of points.

    >>> kernel = kx.kernels.TensorProduct(kx.kernels.Linear(), kx.kernels.Constant(2))
    >>> kx.gram_diagonal(kernel, ([1, 2], [5, 5]))
    Array([2., 8.], dtype=float32)
    """

    _operator = operator.mul

    def __init__(self, *kernels: Kernel) -> None:
        vars(self)["kernels"] = kernels


class DirectSum(_OnTuples):
    """k₁(a₁, b₁) + k₂(a₂, b₂) + ..., on tuples of points.

    >>> kernel = kx.kernels.DirectSum(kx.kernels.Linear(), kx.kernels.Constant(2))
    >>> kx.gram_diagonal(kernel, ([1, 2], [5, 5]))
    Array([3., 6.], dtype=float32)
    """

    _operator = operator.add
    _is_additive = True

    def __init__(self, *kernels: Kernel) -> None:
        vars(self)["kernels"] = kernels

    def _map_terms(self, change: Change, x: Points, weights: jax.Array) -> Kernel:
        shares = zip(self.kernels, self._share(x), strict=True)
        return DirectSum(*(part._map_terms(change, points, weights) for part, points in shares))


def _add(self: Kernel, other: Kernel | ArrayLike) -> Kernel:
    return Sum(self, other if isinstance(other, Kernel) else Constant(other))


def _multiply(self: Kernel, other: Kernel | ArrayLike) -> Kernel:
    return Product(self, other) if isinstance(other, Kernel) else Scaled(self, other)


Kernel.__add__ = _add  # type: ignore[method-assign]
Kernel.__mul__ = Kernel.__rmul__ = _multiply  # type: ignore[method-assign]
Kernel.__pow__ = lambda self, exponent: Power(self, exponent)  # type: ignore[method-assign]
