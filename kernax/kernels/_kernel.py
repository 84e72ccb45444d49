"""The base class of kernels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import ArrayLike, PyTree, as_array, float_dtype
from kernax._core.blocks import map_blocks, tile_shape
from kernax._core.checks import Checks
from kernax._core.points import Points, as_matrix, count
from kernax._core.record import Record


class Kernel(Record):
    """A symmetric, positive semidefinite function of two points.

    Subclass it, declare the fields and define `__call__` for one pair of points. The kernel then
    works in every method, and `jit`, `vmap` and `grad` reach its parameters.

    >>> class Cauchy(kx.kernels.Kernel):
    ...     width: float = kx.positive(1.0)
    ...     def __call__(self, a, b):
    ...         return 1 / (1 + jnp.sum((a - b) ** 2) / self.width**2)
    >>> kx.gram(3 * Cauchy(), [0, 1])
    Array([[3. , 1.5],
           [1.5, 3. ]], dtype=float32)

    Kernels combine as `c * k`, `k + c`, `k1 + k2`, `k1 * k2` and `k ** n`.
    """

    __array_ufunc__ = None  # So that `np.float32(2) * kernel` reaches `__rmul__`.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A new formula must not inherit the block computation of the old one.
        if "__call__" in vars(cls) and not cls.__module__.startswith("kernax."):
            for hook in ("_prepare", "_block", "_diagonal", "_recentered", "_factors"):
                if hook not in vars(cls):
                    setattr(cls, hook, getattr(Kernel, hook))

    def __call__(self, a: Any, b: Any) -> jax.Array:
        """The value for one pair of points."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, a, b).")

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        """Do the work that is needed once a point. Any rows of the results may go to `_block`."""
        return x, y

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        """The `(m, n)` values between prepared points."""
        pair = self._for_pairs(rows, cols)
        pairs = jax.vmap(jax.vmap(pair, (None, 0)), (0, None))
        # The formula may hold an intermediate as large as a point for every pair.
        numbers = sum(leaf.size for leaf in jax.tree.leaves(cols))
        size = max(1, 8 * int(np.prod(tile_shape())) // max(1, numbers))
        return map_blocks(lambda block: pairs(block, cols), rows, size)

    def _diagonal(self, x: Points) -> jax.Array:
        """The `(n,)` values of points with themselves."""
        pair = self._for_pairs(x, x)
        return map_blocks(jax.vmap(lambda a: pair(a, a)), x, 8 * tile_shape()[1])

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        """Matrices with `_block(rows, cols) = A Bᵀ`, if the kernel has them at no cost."""
        return None

    def _recentered(self, x: Points, weights: jax.Array) -> "Kernel":
        """A kernel that differs only by f(a) + f(b), and that rounds less on these points."""
        return self

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        """State what the kernel requires of the points, apart from the rows in `ignored`."""

    def _for_pairs(self, x: Points, y: Points) -> Callable[[Any, Any], jax.Array]:
        pair = with_float_points(self, x, y)

        def value(a: Any, b: Any) -> jax.Array:
            result = jnp.asarray(pair(a, b), float_dtype())
            if result.size != 1:
                raise ValueError(
                    f"{type(self).__name__}(a, b) must be one number, but has shape "
                    f"{result.shape}. Sum over the features."
                )
            return result.reshape(())

        return value

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        from kernax.kernels._algebra import Sum, as_kernel  # They subclass this class.

        return Sum(self, as_kernel(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        from kernax.kernels._algebra import Product, Scaled

        return Product(self, other) if isinstance(other, Kernel) else Scaled(self, other)

    def __pow__(self, exponent: int) -> "Kernel":
        from kernax.kernels._algebra import Power

        return Power(self, exponent)

    def __radd__(self, other: ArrayLike) -> "Kernel":
        return self if type(other) is int and other == 0 else self + other  # `sum` starts at 0.

    __rmul__ = __mul__


def with_float_points(function: Callable[..., Any], *sets: Points) -> Callable[..., Any]:
    """A user's function of one point from each set, given integers as floats if it takes them.

    Integer features would overflow in its arithmetic, while integer indices must stay as they are.
    """

    def promote(leaf: Any) -> Any:
        return leaf.astype(float_dtype()) if leaf.dtype.kind == "i" else leaf

    def promoted(*points: Any) -> Any:
        return function(*jax.tree.map(promote, points))

    if not any(leaf.dtype.kind == "i" for leaf in jax.tree.leaves(sets)):
        return function
    try:
        jax.eval_shape(jax.vmap(promoted), *jax.tree.map(lambda leaf: leaf[:1], sets))
    except (TypeError, ValueError, IndexError):
        return function
    return promoted


def is_built_in(node: Any) -> bool:
    """Whether a kernel, with all that it holds, runs only the library's own code."""
    if not isinstance(node, Record):
        parts = node if isinstance(node, tuple) else ()
        return not callable(node) and all(map(is_built_in, parts))
    return type(node).__module__.startswith("kernax.") and all(
        map(is_built_in, vars(node).values())
    )


def as_one_point(point: Any) -> Points:
    """One point as a set of one, so that a pair can go through the block computation."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(as_array("A point", leaf))[None],
        point,
        is_leaf=lambda part: isinstance(part, list),
    )


def as_vector(point: Any) -> jax.Array:
    """One point as `(d,)` floats."""
    return as_matrix(as_one_point(point))[0]


class BlockKernel(Kernel):
    """A kernel defined by its block computation, of which one pair is the smallest case."""

    def __call__(self, a: Any, b: Any) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return self._block(*self._prepare(as_one_point(a), as_one_point(b)))[0, 0]


def ones_for(x: Points) -> jax.Array:
    return jnp.ones(count(x), float_dtype())
