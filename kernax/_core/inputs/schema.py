"""What a model knows of its points beyond their numbers: the columns' names, and an origin."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import float_dtype, is_traced, namespace
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.origins import (
    Extent,
    add_origin,
    choose_origin,
    extent_of,
    may_lose_digits,
    may_round,
    measure_from,
    rounding_error,
    used_rows,
)
from kernax._core.inputs.points import Points, read_points, split_parts
from kernax._core.record import Record, data, static
from kernax._core.status import TOLERABLE_ERROR, NumericalError


class Invariance(NamedTuple):
    """How a method depends on one part of the points."""

    movable: bool = True
    """Whether its answers stay the same if all points are shifted."""
    length: Any = np.inf
    """The least difference that matters in each feature, or NaN if that is not known."""
    anchored: bool = False
    """Whether a shift moves a constant between the model's function and its intercept."""
    by_kernel: bool = False
    """Whether the rounding that remains is judged by its effect on a kernel."""
    sparse: bool = False
    """Whether it can use sparse rows as they are."""
    fixed: Any = False
    """A mask of the features that must stay where they are, although the part is `movable`."""

    def for_parts(self, x: Points) -> "list[Invariance]":
        """The same for each part of `x`. Several parts all get the least length."""
        n = len(split_parts(x)[0])
        return [self if n == 1 else self._replace(length=np.min(self.length))] * n


class Schema(Record):
    """Each of the tuples has an entry for each part of the points."""

    origins: tuple[Any, ...] = data()
    """What was subtracted, or None."""
    shapes: tuple[Any, ...] = static()
    columns: tuple[Any, ...] = static()
    """The names, if the part was a frame."""
    keys: tuple[str, ...] | None = static()
    """The sorted keys, if the points were a dict of arrays."""
    coarse: bool = static()
    """Whether the working type blurs points that lie around the origin."""
    anchored: bool = static()
    """As in `Invariance`."""

    @property
    def moves(self) -> bool:
        return any(hasattr(origin, "astype") for origin in self.origins)

    def _set_by_data(self) -> Any:
        unmoved = [origin is None for origin in self.origins]
        return unmoved, self.columns, self.keys, self.coarse, self.anchored


def describe(
    name: str, x: Points, invariances: Callable[[Points], Sequence[Invariance]], weights: Any = None
) -> tuple[Schema | None, Points]:
    """The schema of the points, unless it would say nothing, and the points as it has them."""
    columns = columns_of(x)
    x = read_points(name, x)
    parts, structure = split_parts(x)
    is_flat = type(x) is dict and len(x) == len(parts) and all(type(key) is str for key in x)
    keys = tuple(sorted(x)) if is_flat and not any(isinstance(p, Record) for p in parts) else None
    origins, coarse, anchored = [None] * len(parts), False, False
    if any(may_lose_digits(part) or _is_traced_integer(part) for part in parts):
        for i, (part, invariance) in enumerate(zip(parts, invariances(x), strict=True)):
            if invariance.movable and may_lose_digits(part):
                origins[i], blurs = _find_origin(part, invariance, weights)
                coarse |= blurs
                anchored |= invariance.anchored and origins[i] is not None
                parts[i] = part if origins[i] is None else measure_from(origins[i], part)
            elif invariance.movable and not invariance.by_kernel and _is_traced_integer(part):
                parts[i] = _nan_if_blurred(part)
        x = structure.unflatten(parts)
    if not any(columns) and keys is None and all(origin is None for origin in origins):
        return None, x
    shapes = tuple(getattr(part, "shape", (0,))[1:] for part in parts)
    return Schema(tuple(origins), shapes, columns, keys, coarse, anchored), x


def conform(schema: Schema, name: str, x: Points) -> Points:
    """Other points, as the schema has them. Those of a wrong shape are left for the method."""
    if schema.keys and (names := column_names(x)):
        x = {column: x[column] for column in names}
    if schema.keys and isinstance(x, dict) and set(x) != set(schema.keys):
        raise _other_names(name, list(x), schema.keys)
    if isinstance(x, dict) and len(schema.columns) == 1 and (wanted := schema.columns[0]):
        if set(x) != set(wanted):
            raise _other_names(name, list(x), wanted)
        columns = [read_points(name, x[column]) for column in wanted]
        x = namespace(*columns).column_stack(columns)
    x = order_columns(schema.columns, name, x)
    if not schema.moves:
        return x

    def measure(origin: Any, part: Any) -> Any:
        if math.prod(part.shape[1:]) != origin.shape[-1]:
            return part
        is_rounded = part.dtype.kind not in "iu" and part.dtype.itemsize <= origin.dtype.itemsize
        if schema.coarse and is_rounded:
            raise NumericalError(
                f"{name} is {part.dtype}, which cannot resolve points as far from 0 as those that "
                "it is compared with. Pass a NumPy array of float64 or integers, and close over "
                "it under jit, which rounds its arguments. Or subtract an origin from all points."
            )
        return measure_from(origin, part)

    return _map_moved(measure, schema, read_points(name, x))


def columns_of(x: Points) -> tuple[Any, ...]:
    """The names in each part that is a frame, in a form that a file can hold."""
    return tuple(map(_plain_names, split_parts(x)[0]))


def order_columns(columns: tuple[Any, ...], name: str, x: Points) -> Points:
    """`x`, with the columns of its frames in that order."""
    parts, structure = split_parts(x)
    if len(parts) != len(columns):
        return x
    return structure.unflatten(_by_name(name, *pair) for pair in zip(parts, columns, strict=True))


def restore(schema: Any, x: Points, *, keyed: bool = False) -> Points:
    """Points that the schema has measured, as the user knows them.

    If `keyed`, a matrix with all of a point's numbers in each row becomes a dict again.
    """
    if not isinstance(schema, Schema):
        return x
    if schema.moves:
        x = _map_moved(add_origin, schema, x)
    if not keyed or not schema.keys or not hasattr(x, "astype"):
        return x
    ends = np.cumsum([0, *map(math.prod, schema.shapes)])
    return {
        key: x[..., start:end].reshape(*x.shape[:-1], *shape)
        for key, shape, start, end in zip(schema.keys, schema.shapes, ends, ends[1:], strict=False)
    }


def change_origin(x: Points, old: Schema | None, new: Schema | None) -> Points:
    """Points measured by `old`, as `new` has them."""
    origins = [_origins(schema, x) for schema in (old, new)]

    def move(part: Any, before: Any, after: Any) -> Any:
        if before is None and after is None:
            return part
        zero = np.zeros((after if before is None else before).shape, float_dtype())
        before, after = (zero if origin is None else origin for origin in (before, after))
        shift = jax.lax.stop_gradient(after - before)
        return jnp.asarray(measure_from(shift, part), float_dtype())

    parts, structure = split_parts(x)
    return structure.unflatten(list(map(move, parts, *origins)))


def require_comparable(first: Schema | None, second: Schema | None) -> None:
    """Require that two models' points can be brought to one schema by a shift alone."""
    if first and second:
        for ours, theirs in zip(first.columns, second.columns, strict=False):
            if ours and theirs and ours != theirs:
                raise ValueError(
                    f"One model has the columns {list(ours)} and the other {list(theirs)}. "
                    "Fit both on the same columns, in one order."
                )


def _origins(schema: Schema | None, x: Points) -> Sequence[Any]:
    """One for each part of `x`, which may also be a matrix that holds all the parts."""
    n_parts = len(split_parts(x)[0])
    if schema is None or not schema.moves or n_parts not in (1, len(schema.origins)):
        return [None] * n_parts
    if n_parts == len(schema.origins):
        return schema.origins
    some = next(origin for origin in schema.origins if origin is not None)
    filled = [
        np.zeros((*some.shape[:-1], math.prod(shape)), some.dtype) if origin is None else origin
        for origin, shape in zip(schema.origins, schema.shapes, strict=True)
    ]
    return [namespace(*filled).concatenate(filled, axis=-1)]


def _map_moved(function: Callable[[Any, Any], Any], schema: Schema, x: Points) -> Points:
    parts, structure = split_parts(x)
    return structure.unflatten(
        part if origin is None or not hasattr(part, "astype") else function(origin, part)
        for origin, part in zip(_origins(schema, x), parts, strict=True)
    )


def _find_origin(part: Any, invariance: Invariance, weights: Any) -> tuple[Any, bool]:
    """An origin or None, and whether the part's own type is needed to tell its rows apart."""
    extent = extent_of(part, used_rows(weights, len(part)))
    length, fixed = invariance.length, invariance.fixed
    if np.any(fixed):  # As if they were 0 throughout.
        rows, center, spread = (np.where(fixed, 0, numbers) for numbers in extent[:3])
        extent = Extent(rows, center, spread, extent.n_rows)
        length = np.where(fixed, 1, length)
    if (origin := choose_origin(extent, length)) is None:
        return None, False
    scale = extent.scale(length, unknown=extent.spread / 64)
    return origin, bool(np.any(rounding_error(extent.rows) > TOLERABLE_ERROR * scale))


def _is_traced_integer(part: Any) -> bool:
    return is_traced(part) and jnp.issubdtype(part.dtype, jnp.integer) and may_round(part.dtype)


def _nan_if_blurred(part: jax.Array) -> jax.Array:
    """A traced array can be given no origin, since that would change the model's structure."""
    values = part.astype(float_dtype())
    limit = TOLERABLE_ERROR * jnp.ptp(values, axis=0, keepdims=True)
    return jnp.where(rounding_error(part) > limit, jnp.nan, values)


def _plain_names(part: Any) -> tuple[str | int, ...] | None:
    if not (names := column_names(part)):
        return None
    return tuple(int(n) if isinstance(n, numbers.Integral) else str(n) for n in names)


def _by_name(name: str, part: Any, wanted: tuple[str | int, ...] | None) -> Any:
    found = _plain_names(part)
    if not found or not wanted or found == wanted:
        return part
    if set(found) == set(wanted) and len(found) == len(wanted) == len(set(found)):
        places = {column: place for place, column in enumerate(found)}
        return part[[part.columns[places[column]] for column in wanted]]
    if tuple(range(len(found))) in (found, wanted):  # One of the frames was given no names.
        return part
    raise _other_names(name, found, wanted)


def _other_names(name: str, found: Sequence[Any], wanted: Sequence[Any]) -> ValueError:
    extra = [column for column in found if column not in wanted]
    missing = [column for column in wanted if column not in found]
    faults = [
        f"{what} {names[:8]}" for what, names in (("lacks", missing), ("adds", extra)) if names
    ]
    return ValueError(
        f"{name} must have the columns of the points that it is compared with, but "
        f"{' and '.join(faults) or 'repeats a name in another order'}. Select or rename them, "
        "or pass a plain array to go by position."
    )
