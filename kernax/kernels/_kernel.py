"""The base class of kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import tile_times
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_array, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count, is_encoded, read_points
from kernax._core.record import Record
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled

if TYPE_CHECKING:
    from kernax.kernels._stationary import Lowered, Radial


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
        if "__call__" in vars(cls) and not is_ours(cls):
            for hook in (
                "_prepare",
                "_block",
                "_block_times",
                "_diagonal",
                "_recenter",
                "_lower",
                "_map_terms",
                "_log_block",
                "_factors",
                "_radial_parts",
            ):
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
        size = max(1, 8 * tile_area() // max(1, numbers))
        return map_blocks(lambda block: pairs(block, cols), rows, size)

    def _block_times(self, rows: PyTree, cols: PyTree, v: jax.Array) -> jax.Array:
        """`_block(rows, cols) @ v`."""
        return tile_times(self._block(rows, cols), v)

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

    def _radial_parts(self) -> "tuple[Radial | Lowered, ...] | None":
        """Those with a lengthscale, if the kernel is a function of the Euclidean distance alone."""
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


class BlockKernel(Kernel):
    """A kernel defined by its block computation, of which one pair is the smallest case."""

    def __call__(self, a: Any, b: Any) -> jax.Array:
        from kernax.kernels._inputs.entry import as_pair  # It asks the subclasses of this class.

        checks = Checks()
        checks.record("kernel", self)
        x, y = as_pair(checks, self, self._as_set("a", a), self._as_set("b", b))
        self._check_points(checks, "a", x, np.False_)
        self._check_points(checks, "b", y, np.False_)
        return _pair_value(self, x, y, checks.valid)

    def _as_set(self, name: str, point: Any) -> Points:
        """One point as a set of one."""
        rows = jax.tree.map(
            lambda leaf: as_array(name, leaf)[None],
            point,
            is_leaf=lambda part: isinstance(part, list),
        )
        return read_points(name, rows)

    def _pair(self, x: Points, y: Points) -> jax.Array:
        """The value between two sets of one point."""
        # A subclass with a formula of its own gets here by `super()`, and its blocks call it.
        kernels = (cls for cls in type(self).__mro__ if issubclass(cls, Kernel))
        cls = next(cls for cls in kernels if cls._block is not Kernel._block)
        return cls._block(self, *cls._prepare(self, x, y))[0, 0]


@compiled()
def _pair_value(kernel: BlockKernel, x: Points, y: Points, valid: Any) -> jax.Array:
    return nan_unless(valid, kernel._pair(x, y))


def ones_for(x: Points) -> jax.Array:
    return jnp.ones(count(x), float_dtype())


def once_if_same(function: Callable[[Points], Any], x: Points, y: Points) -> tuple[Any, Any]:
    """`function` of both sets. The compiler does not merge two equal loops."""
    first = function(x)
    return first, first if y is x else function(y)
