"""Taking sets of points apart, and putting them together."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import ArrayLike, as_array, is_traced, on_host
from kernax._core.mesh import takes_any_axes
from kernax._core.points import Points, as_points, count, is_encoded, require_alike
from kernax._core.record import Record


@takes_any_axes
def take(points: Points, indices: ArrayLike) -> Points:
    """The points at `indices`, which are row numbers or a concrete mask.

    A row number outside the set raises `IndexError`. If it is traced it gives NaN instead, or
    the most negative value in an array of integers.

    >>> kx.take({"size": [1.0, 2.0, 3.0], "kind": [7, 8, 9]}, [2, 0])
    {'kind': Array([9, 7], dtype=int32), 'size': Array([3., 1.], dtype=float32)}
    """
    points, indices = as_points("points", points, allow_empty=True), as_array("indices", indices)
    if not is_traced(indices):
        indices = np.arange(count(points))[on_host(indices) if indices.size else []]
    elif not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(
            f"Traced indices must be integers, but have type {indices.dtype}. "
            "To fit on the rows of a traced mask, pass it as weights=."
        )
    return jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis=0, mode="fill"), points)


def concatenate(sets: Sequence[Points]) -> Points:
    """Several sets of points as one.

    >>> kx.concatenate([[1.0, 2.0], [3.0]])
    Array([1., 2., 3.], dtype=float32)
    """
    sets = [as_points(f"sets[{i}]", points, allow_empty=True) for i, points in enumerate(sets)]
    if not sets:
        raise ValueError("sets must hold at least one set of points, but is empty.")
    for i, points in enumerate(sets):
        require_alike(f"sets[{i}]", points, "sets[0]", sets[0])
    return _join_sets(*sets)


@takes_any_axes
def _join_sets(*sets: Points) -> Points:
    def join(*parts: Any) -> Any:
        if is_encoded(parts[0]):  # An encoded set knows its own padding.
            return parts[0]._concatenate(parts)
        if isinstance(parts[0], Record):
            return jax.tree.map(join, *parts)
        return jnp.concatenate([leaf.reshape(len(leaf), *parts[0].shape[1:]) for leaf in parts])

    return jax.tree.map(join, *sets, is_leaf=lambda part: isinstance(part, Record))
