"""Functions in a kernel's Hilbert space."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.fitted import Fitted, is_anchored, on_model, sees_schema
from kernax._core.inputs.arrays import ArrayLike, all_finite, any_traced, as_real, on_host
from kernax._core.inputs.checks import Checks, require_scalar, require_type
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.origins import add_origin, exactly, times_origin
from kernax._core.inputs.points import Points, as_points, count, read_points, split_parts
from kernax._core.inputs.schema import describe
from kernax._core.record import assemble, data
from kernax._core.status import NumericalError, nan_unless, require_finite_result
from kernax._core.subsets import concatenate
from kernax._core.transforms.compile import compiled, exact_products
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.own_code import is_built_in
from kernax._core.transforms.padding import Fill, on_new_points
from kernax._core.transforms.symbolic import any_rows
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    check_domain,
    check_kernel,
    check_points,
    in_column_order,
    invariances,
    settle_sparse,
    split_linear,
)

F = TypeVar("F", bound=Callable[..., Any])

DRIFT = 1e-4
"""Coefficients that should sum to 0 do so to within this share of their sizes."""


def in_own_space(operation: F) -> F:
    """`on_model`, for an operation on functions that a shift of a linear kernel would change."""
    inner = on_model(operation)

    @functools.wraps(inner)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_anchored, (*args, *kwargs.values()))):
            raise NumericalError(
                "This function has a linear kernel and points far from 0, so only its values are "
                "accurate. Subtract an origin from the points before the fit."
            )
        return inner(*args, **kwargs)

    return cast(F, call)


class Function(Fitted):
    """f = Σ cᵢ k(·, xᵢ). Call it on points, add it to another, or scale it.

    `coefficients` is `(n,)`, or `(n, k)` for k functions on the same points. A call on m points
    gives `(m,)` or `(m, k)` values, in O(mn) time and O(m + n) memory. Outside `jit`, `vmap` and
    `grad` a built-in kernel pays only for the non-zero coefficients. `mesh=` divides both
    sets of points among devices.

    >>> f = kx.rkhs.Function(kx.kernels.Linear(), [1.0, 2.0], [1.0, 1.0])
    >>> (f + 2 * f)([1.0, 10.0])
    Array([ 9., 90.], dtype=float32)
    """

    kernel: Kernel
    points: Points = data()
    coefficients: jax.Array

    _located: ClassVar[tuple[str, ...]] = ("points",)
    _per_row: ClassVar = {"points": Fill.COPIES, "coefficients": Fill.ZEROS}
    __array_ufunc__ = None  # So that `np.float32(2) * f` reaches `__rmul__`.

    def __post_init__(self) -> None:
        points = settle_sparse(self.kernel, vars(self)["points"])
        vars(self)["kernel"] = in_column_order(self.kernel, column_names(points))
        schema, points = describe("points", points, lambda x: invariances(self.kernel, x))
        points = as_points("points", points, allow_empty=True)
        coefficients, n = as_real("coefficients", self.coefficients), count(points)
        if coefficients.ndim not in (1, 2) or len(coefficients) != n:
            raise ValueError(
                f"coefficients must have shape ({n},) or ({n}, k), with a row for each point, "
                f"but has shape {coefficients.shape}."
            )
        vars(self).update(points=points, coefficients=coefficients, _schema=schema)

    @sees_schema
    @any_rows("x")
    def __call__(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        if not is_anchored(self):
            return self._values(x, mesh=mesh)
        # Linear terms about 0 are far larger than their differences, so they are summed apart.
        rest = split_linear(self.kernel, vars(self)["points"])[1]
        values = exactly(assemble(Function, vars(self) | {"kernel": rest})._values(x, mesh=mesh))
        parts = zip(
            split_parts(self._measured(x))[0], self._schema.origins, self._slopes(), strict=True
        )
        for part, origin, slopes in parts:
            if slopes is not None:
                rows = part if origin is None else add_origin(origin, part)
                values = values + _product(rows.reshape(len(part), len(slopes)), slopes)
        return values

    def _slopes(self) -> list[Any]:
        """Those of its linear terms: `(d,)` or `(d, k)` for each part of the points, or None."""
        points, total = vars(self)["points"], self._total()
        found: list[Any] = []
        factors = split_linear(self.kernel, points)[0]
        for part, s, origin in zip(
            split_parts(points)[0], factors, self._schema.origins, strict=True
        ):
            if type(s) is int:  # There is no such term, and the part may hold anything.
                found.append(None)
                continue
            slopes = _product(part.reshape(len(part), -1).T, self.coefficients)
            if origin is not None:
                slopes = slopes + _product(exactly(origin).sum(axis=0)[:, None], total[None])
            found.append(exactly(s) * slopes)
        return found

    def _total(self) -> Any:
        """The sum of the coefficients, or 0 if that is only a solver's rounding."""
        coefficients = exactly(self.coefficients)
        total = coefficients.sum(axis=0)
        return total * (abs(total) > DRIFT * abs(coefficients).sum(axis=0))

    def _at_origin(self) -> Any:
        """What its linear terms gain between 0 and the origin."""
        pairs = zip(self._schema.origins, self._slopes(), strict=True)
        return sum(
            times_origin(o, slopes) for o, slopes in pairs if o is not None and slopes is not None
        )

    @on_model
    def _measured(self, x: Points) -> Points:
        return read_points("x", x)

    @on_model
    @takes_mesh
    def _values(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        valid = check_function(self)
        x, finite = check_points(self.kernel, "x", x, like=self.points)
        options = is_eager(self, x), mesh
        values, finite = on_new_points(evaluate, self, x, valid & finite, *options)
        require_finite_result("The function", finite)
        return values

    @in_own_space
    def __add__(self, other: "Function") -> "Function":
        if not isinstance(other, Function):
            return NotImplemented
        same = same_space(self, other)
        if self.coefficients.shape[1:] != other.coefficients.shape[1:]:
            raise ValueError(
                "Functions must have equally many outputs to be added, but their coefficients "
                f"have shapes {self.coefficients.shape} and {other.coefficients.shape}."
            )
        if self.points is other.points:
            points, coefficients = self.points, self.coefficients + other.coefficients
        else:
            points = concatenate([self.points, other.points])
            coefficients = jnp.concatenate([self.coefficients, other.coefficients])
        return Function(self.kernel, points, nan_unless(same, coefficients))

    def __radd__(self, other: int) -> "Function":
        return self if type(other) is int and other == 0 else NotImplemented  # `sum` starts at 0.

    def __mul__(self, factor: ArrayLike) -> "Function":
        factor = as_real("A function's factor", factor)
        require_scalar("A function's factor", factor)
        return self.replace(coefficients=factor * self.coefficients)

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> "Function":
        return self * (1 / divisor)

    def __neg__(self) -> "Function":
        return self * -1

    @in_own_space
    def __sub__(self, other: "Function") -> "Function":
        return self + -other


class OnAxes(Function):
    """A linear kernel's function, held by its slopes. Its points are axes, which have no origin."""

    _located = ()
    _per_row: ClassVar = {}

    def _total(self) -> Any:
        return 0 * super()._total()


@exact_products
def _product(a: Any, b: ArrayLike) -> Any:
    return exactly(a) @ exactly(b)


def same_space(f: Function, g: Function) -> Any:
    """Require that two functions have one kernel. Returns a flag if that is traced."""
    require_type("f", f, Function, "model.function")
    require_type("g", g, Function, "model.function")
    checks = Checks()

    def differ() -> str:
        return f"The functions must have one kernel, but have {f.kernel} and {g.kernel}."

    (ours, structure), (theirs, other) = map(jax.tree.flatten, (f.kernel, g.kernel))
    checks.require(structure == other, differ)  # type: ignore[operator]
    for a, b in zip(ours, theirs, strict=True):
        if a is b:
            continue
        checks.require(np.shape(a) == np.shape(b), differ)
        a, b = (on_host(as_real("kernel", leaf)) for leaf in (a, b))
        checks.require((a == b) | ((a != a) & (b != b)), differ)
    return checks.valid


def is_eager(f: Function, x: Points) -> bool:
    """Whether nothing can ask for a gradient. A user's code might hide a tracer in a closure."""
    return not any_traced((f, x)) and is_built_in(f.kernel)


def check_function(f: Function) -> ArrayLike:
    """Check its kernel and the points in use. Returns a flag if they are traced."""
    checks, zero = Checks(), on_host(f.coefficients) == 0
    check_kernel(checks, f.kernel)
    check_domain(checks, f.kernel, "points", f.points, zero if zero.ndim == 1 else zero.all(axis=1))
    return checks.valid


@compiled("skip_zeros", "mesh")
def evaluate(
    f: Function, x: Points, sound: ArrayLike, skip_zeros: bool, mesh: Mesh | None = None
) -> tuple[jax.Array, Any]:
    coefficients = f.coefficients
    if not count(x) or not count(f.points):
        return jnp.zeros((count(x), *coefficients.shape[1:]), coefficients.dtype), True
    gram = Gram.between(f.kernel, x, f.points, mesh)
    values = gram.times_sparse(coefficients) if skip_zeros else gram.times(coefficients)
    sound &= all_finite(f.points)
    values = nan_unless(jnp.reshape(sound, (-1, *(1,) * (values.ndim - 1))), values)
    return values, jnp.isfinite(values).all()
