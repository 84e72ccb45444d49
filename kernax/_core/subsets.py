"""Taking sets of points apart, and putting them together."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    any_traced,
    as_array,
    float_dtype,
    holds_exactly,
    is_traced,
    on_host,
)
from kernax._core.inputs.origins import choose_origin, extent_of, may_lose_digits, rounding_error
from kernax._core.inputs.points import (
    Points,
    as_points,
    count,
    is_encoded,
    read_points,
    require_alike,
    split_parts,
)
from kernax._core.inputs.schema import Invariance, conform, describe
from kernax._core.record import Record
from kernax._core.status import NumericalError
from kernax._core.transforms.mesh import takes_any_axes


@takes_any_axes
def take(points: Points, indices: ArrayLike) -> Points:
    """The points at `indices`, which are row numbers or a concrete mask.

    Values that the working type would blur, such as timestamps, stay in NumPy with all their
    digits. A row number outside the set raises `IndexError`. If it is traced it gives NaN instead,
    or the most negative value in an array of integers.

    >>> kx.take({"size": [1.0, 2.0, 3.0], "kind": [7, 8, 9]}, [2, 0])
    {'kind': Array([9, 7], dtype=int32), 'size': Array([3., 1.], dtype=float32)}
    """
    given, indices = read_points("points", points), as_array("indices", indices)
    points = as_points("points", given, allow_empty=True)
    if not is_traced(indices):
        indices = np.arange(count(points))[on_host(indices) if indices.size else []]
    elif not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(
            f"Traced indices must be integers, but have type {indices.dtype}. "
            "To fit on the rows of a traced mask, pass it as weights=."
        )

    def of_part(whole: Any, part: Any) -> Any:
        if not _would_blur(whole, merges=is_traced(indices)):
            return jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis=0, mode="fill"), part)
        if is_traced(indices):
            raise NumericalError(
                f"{float_dtype()} cannot resolve the points, so traced indices cannot take them. "
                "Subtract an origin from them, or pass a mask to the fit as weights=."
            )
        return on_host(whole)[indices]

    parts, structure = split_parts(points)
    return structure.unflatten(map(of_part, split_parts(given)[0], parts))


def concatenate(sets: Sequence[Points]) -> Points:
    """Several sets of points as one.

    >>> kx.concatenate([[1.0, 2.0], [3.0]])
    Array([1., 2., 3.], dtype=float32)
    """
    sets = list(sets)
    if not sets:
        raise ValueError("sets must hold at least one set of points, but is empty.")
    schema, _ = describe("sets[0]", sets[0], Invariance(movable=False).for_parts)
    given = [
        read_points(f"sets[{i}]", conform(schema, f"sets[{i}]", points) if schema else points)
        for i, points in enumerate(sets)
    ]
    sets = [as_points(f"sets[{i}]", points, allow_empty=True) for i, points in enumerate(given)]
    for i, points in enumerate(sets):
        require_alike(f"sets[{i}]", points, "sets[0]", sets[0])

    def of_part(joined: Any, *wholes: Any) -> Any:
        if not any(map(may_lose_digits, wholes)):
            return joined
        if not any_traced(wholes):
            rows = [on_host(whole).reshape(len(whole), *joined.shape[1:]) for whole in wholes]
            return whole if _would_blur(whole := np.concatenate(rows)) else joined
        if any(_would_blur(whole, merges=True) for whole in wholes):
            raise NumericalError(
                f"{float_dtype()} cannot resolve some of the sets, so they cannot join traced "
                "ones. Subtract an origin from all of them."
            )
        return joined

    parts, structure = split_parts(_join_sets(*sets))
    return structure.unflatten(map(of_part, parts, *(split_parts(x)[0] for x in given)))


def _would_blur(part: Any, *, merges: bool = False) -> bool:
    """Whether rounding matters, since a feature lies far from 0; or else nearly `merges` rows."""
    if not may_lose_digits(part):
        return False
    if part.dtype.kind != "f":
        return not holds_exactly(jax.dtypes.canonicalize_dtype(np.int64), part)
    extent = extent_of(part)
    if (origin := choose_origin(extent, np.nan)) is None:
        return False
    limit = 0.1 * np.where(extent.spread > 0, extent.spacing, 1) if merges else 0
    return bool(np.any((rounding_error(extent.rows) > limit) & (origin[0] != 0)))


@takes_any_axes
def _join_sets(*sets: Points) -> Points:
    def join(*parts: Any) -> Any:
        if encoded := list(filter(is_encoded, parts)):  # An encoded set knows its own padding.
            return encoded[0]._concatenate(parts)
        if isinstance(parts[0], Record):
            return jax.tree.map(join, *parts)
        return jnp.concatenate([leaf.reshape(len(leaf), *parts[0].shape[1:]) for leaf in parts])

    return jax.tree.map(join, *sets, is_leaf=lambda part: isinstance(part, Record))
