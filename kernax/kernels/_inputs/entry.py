"""The decorator through which a user's points enter a public function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from kernax._core.fitted import (
    Fitted,
    adopt,
    attach,
    call_with,
    parameter_names,
    require_paired_rows,
)
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.origins import may_round
from kernax._core.inputs.points import Points
from kernax._core.inputs.schema import Invariance, Schema, conform, describe, order_columns, restore
from kernax._core.record import assemble, fields_of
from kernax._core.transforms.compile import standard_modes
from kernax.kernels._inputs.invariance import common, invariances
from kernax.kernels._inputs.sparse import has_sparse_part, settle_sparse
from kernax.kernels._kernel import Kernel
from kernax.kernels._transforms import Centered, OnImages, in_column_order

F = TypeVar("F", bound=Callable[..., Any])

# The arguments that say how a function compares its points.
_MEASURES = ("kernel", "kernels", "metric", "bandwidth")


def takes_points(
    *sets: str,
    kernel: str | None = None,
    centered: bool = False,
    gives_points: bool = False,
    holder: str | None = None,
    sparse: bool | None = None,
) -> Callable[[F], F]:
    """Hand a function its points by name and from an origin, and tell its model of both.

    Args:
        sets: the arguments that hold points of one space, by default "x". Any other argument
            that has a pandas index must list the first one's rows in the same order.
        kernel: the argument that compares them, if it has none of the usual names.
            A function without one must depend on the points' differences alone.
        centered: whether terms f(a) + f(b) in the kernel leave the answer as it is. An argument
            `intercept` says so for itself.
        gives_points: whether the result is a set of points.
        holder: the field of the result that is the model of these points, if not all of it.
        sparse: whether it can use sparse rows as they are. By default its kernel decides.
    """
    sets = sets or ("x",)

    def decorate(function: F) -> F:
        names, parameters = parameter_names(function), inspect.signature(function).parameters
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        measure = kernel or next((n for n in _MEASURES if n in names), "")

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(names, args, strict=False)) | kwargs
            require_paired_rows(arguments, *sets)
            settled = _settle_sparse(defaults | arguments, sets, measure, sparse)
            schema, changes = _read_sets(defaults | arguments | settled, sets, measure, centered)
            changes = settled | changes
            for name, value in arguments.items():
                if isinstance(value, Fitted):
                    changes[name] = adopt(value, schema)
            result = call_with(function, names, args, kwargs, changes)
            if gives_points:
                return restore(schema, result, keyed=True)
            if holder is None:
                return attach(result, schema)
            fields = fields_of(result)
            return assemble(type(result), fields | {holder: attach(fields[holder], schema)})

        return cast(F, standard_modes(call))

    return decorate


def _settle_sparse(
    arguments: dict[str, Any], sets: tuple[str, ...], measure: str, sparse: bool | None
) -> dict[str, Any]:
    """The sets that have a sparse part, all in the form that suits the first."""
    found: dict[str, Any] = {}
    judge, like = arguments.get(measure), None
    if sparse is False or not isinstance(judge, Kernel | list | tuple):
        judge = bool(sparse) and not callable(judge)
    for name in sets if _has_points(measure, arguments) else ():
        if _is_points(x := arguments.get(name)):
            if has_sparse_part(x):
                found[name] = x = settle_sparse(judge, x, like)
            like = x if like is None else like
    return found


def _read_sets(
    arguments: dict[str, Any], sets: tuple[str, ...], measure: str, centered: bool
) -> tuple[Schema | None, dict[str, Any]]:
    """The schema of a call's points, and the arguments as that schema has them."""
    given = {name: arguments[name] for name in sets if _is_points(arguments.get(name))}
    if all(map(_is_plain, given.values())) or not _has_points(measure, arguments):
        return None, {}
    kernel, schema, changes = arguments.get(measure), None, {}
    given = {name: _match_columns(kernel, name, x) for name, x in given.items()}
    # The origin must come from points that have all their digits, and not from centres.
    first = next(name for name in given if not _is_plain(given[name]))
    if kernel is not None:
        changes[measure] = in_column_order(kernel, column_names(given[first]))
    if first == sets[0] or measure not in ("", "metric"):
        weights = arguments.get(f"weights_{first}", arguments.get("weights"))
        how = functools.partial(_invariances_of_call, arguments | changes, measure, centered)
        schema, changes[first] = describe(first, given.pop(first), how, weights)
    return schema, changes | {n: conform(schema, n, x) if schema else x for n, x in given.items()}


def _is_points(value: Any) -> bool:
    return value is not None and not isinstance(value, str | Fitted) and not callable(value)


def _is_plain(x: Points) -> bool:
    """Whether `x` is an array that has no names, and no digits to lose."""
    return (type(x) is np.ndarray or isinstance(x, jax.Array)) and (
        x.dtype.kind == "f" and not may_round(x.dtype)
    )


def _has_points(measure: str, options: dict[str, Any]) -> bool:
    """False for a matrix of distances, and for a wrong kernel, which the function will refuse."""
    value = options.get(measure)
    if measure in ("kernel", "kernel_x", "kernel_y"):
        return isinstance(value, Kernel)
    return not (isinstance(value, str) and value == "precomputed")


def _match_columns(kernel: Any, name: str, x: Points) -> Points:
    """A frame, arranged as the points that the kernel holds."""
    if isinstance(kernel, Centered):
        if isinstance(kernel.x, dict) and set(column_names(x) or [None]) == set(kernel.x):
            return {column: x[column] for column in kernel.x}
        x = order_columns(kernel._columns, name, x)
    if isinstance(kernel, Kernel) and not isinstance(kernel, OnImages):
        for value in vars(kernel).values():
            x = _match_columns(value, name, x)
    return x


def _invariances_of_call(
    options: dict[str, Any], measure: str, centered: bool, x: Points
) -> list[Invariance]:
    value, intercept = options.get(measure), options.get("intercept")
    centered = bool(intercept) if isinstance(intercept, bool | np.bool_) else centered
    if isinstance(value, Kernel):
        return invariances(value, x, centered or measure == "metric")
    if measure == "kernels" and isinstance(value, list | tuple) and value:
        return common([invariances(kernel, x, centered) for kernel in value])
    if measure == "bandwidth" and not isinstance(value, str):
        return Invariance(length=np.nan).for_parts(x)
    by_differences = value is None or (isinstance(value, str) and value != "cosine")
    has_slopes = intercept is not None
    movable = by_differences and (centered or not has_slopes)
    return Invariance(movable, anchored=has_slopes).for_parts(x)
