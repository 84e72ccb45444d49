"""The base class of kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import tile_times
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import ArrayLike, PyTree, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count, is_encoded
from kernax._core.inputs.schema import Invariance
from kernax._core.record import Record
from kernax._core.transforms.blocks import map_blocks

# The methods that restate a kernel's formula. A user's subclass with a new one inherits none.
_RESTATEMENTS = (
    "_prepare",
    "_block",
    "_block_times",
    "_is_fused",
    "_log_block",
    "_diagonal",
    "_factors",
    "_radial_parts",
    "_recenter",
    "_lower",
    "_map_terms",
)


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
    _takes_indices = False  # Whether the points are row numbers, which are never made floats.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__call__" in vars(cls) and not is_ours(cls):
            for name in set(_RESTATEMENTS) - set(vars(cls)):
                setattr(cls, name, getattr(Kernel, name))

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
        size = max(1, 8 * tile_area() // max(1, numbers))
        return map_blocks(lambda block: pairs(block, cols), rows, size)

    def _block_times(self, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
        """`_block(rows, cols) @ v`."""
        return tile_times(self._block(rows, cols), v)

    def _is_fused(self, rows: PyTree, v: jax.Array) -> bool:
        """Whether `_block_times` stores no tile."""
        return False

    def _log_block(self, rows: PyTree, cols: PyTree) -> jax.Array | None:
        """The logarithm of `_block` up to a constant, if the kernel is an exponential."""
        return None

    def _diagonal(self, x: Points) -> jax.Array:
        """The `(n,)` values of points with themselves."""
        pair = self._for_pairs(x, x)
        return map_blocks(jax.vmap(lambda a: pair(a, a)), x, 8 * tile_shape()[1])

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        """Matrices with `_block(rows, cols) = A Bᵀ`, if the kernel has them at no cost."""
        return None

    def _radial_parts(self) -> "tuple[Kernel, ...] | None":
        """Its parts that have a lengthscale, if it depends on the Euclidean distance alone."""
        return None

    def _of_distances(self, squared: jax.Array, unit: jax.Array) -> jax.Array:
        """Its values, if it has `_radial_parts`, at these squared distances in this unit."""
        raise NotImplementedError

    def _recenter(self, x: Points, weights: jax.Array) -> "Kernel":
        """A kernel that differs only by f(a) + f(b), and that rounds less on these points."""
        return self

    def _lower(self, x: Points, weights: jax.Array) -> "Kernel":
        """A kernel that differs only by a constant, and that rounds less on these points."""
        return self

    def _map_terms(self, change: "Change", x: Points, weights: jax.Array) -> "Kernel":
        """This sum of kernels, with `change(term, its points, weights)` in the place of each."""
        return change(self, x, weights)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        """How it depends on each part of `x`. By default an origin may not be subtracted."""
        return Invariance(movable=False, length=np.nan, by_kernel=True).for_parts(x)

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

    if TYPE_CHECKING:  # Other modules supply these, since their results subclass this class.

        def on(self, columns: Any) -> "Kernel": ...
        def __add__(self, other: "Kernel | ArrayLike") -> "Kernel": ...
        def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel": ...
        def __rmul__(self, other: ArrayLike) -> "Kernel": ...
        def __pow__(self, exponent: int) -> "Kernel": ...

    def __radd__(self, other: ArrayLike) -> "Kernel":
        return self if type(other) is int and other == 0 else self + other  # `sum` starts at 0.


Change = Callable[[Kernel, Points, jax.Array], Kernel]


def with_float_points(
    function: Callable[..., Any],
    *sets: Points,
    then: Callable[[Any], Any] = lambda results: results,
) -> Callable[..., Any]:
    """A user's function of one point from each set, given integers as floats if it takes them.

    Integer features would overflow in its arithmetic, while integer indices must stay as they are.
    Its results, for a set of points, must also suit `then`.
    """

    def is_integer(part: Any) -> bool:
        return not is_encoded(part) and part.dtype.kind == "i"

    def promote(part: Any) -> Any:
        return part.astype(float_dtype()) if is_integer(part) else part

    def promoted(*points: Any) -> Any:
        return function(*jax.tree.map(promote, points, is_leaf=is_encoded))

    if not any(map(is_integer, jax.tree.leaves(sets, is_leaf=is_encoded))):
        return function
    try:
        first = jax.tree.map(lambda leaf: leaf[:1], sets)
        jax.eval_shape(lambda: then(jax.vmap(promoted)(*first)))
    except (TypeError, ValueError, IndexError):
        return function
    return promoted


def pair_function(kernel: Kernel, x: Points) -> Callable[[Any, Any], jax.Array]:
    """The kernel's formula for two points like those of `x`."""
    return kernel._for_pairs(x, x)


def is_radial(kernel: Kernel) -> bool:
    """Whether its values depend on the Euclidean distance alone."""
    return kernel._radial_parts() is not None


def ones_for(x: Points) -> jax.Array:
    return jnp.ones(count(x), float_dtype())


def once_if_same(function: Callable[[Points], Any], x: Points, y: Points) -> tuple[Any, Any]:
    """`function` of both sets. The compiler does not merge two equal loops."""
    first = function(x)
    return first, first if y is x else function(y)
