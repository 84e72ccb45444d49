"""Sets of points: an array, or a tuple, dict or record of arrays with one leading axis."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_array,
    as_real,
    float_dtype,
    holds_exactly,
    namespace,
)
from kernax._core.inputs.checks import Checks, require_exact_integers
from kernax._core.inputs.sparse import Sparse, side_by_side, with_every_entry
from kernax._core.record import Record, map_records, records_in

Points: TypeAlias = Any
"""An array, or a tuple, dict or record of arrays with one leading axis."""

_SHORT_ROWS = 16  # Sparse rows of up to this many features are compared as dense ones.


def as_points(name: str, value: Points, *, allow_empty: bool = False) -> Points:
    """Points whose floats have the working type. Integers stay integers: they may be indices."""
    parts, structure = split_parts(read_points(name, value, allow_empty=allow_empty))
    return structure.unflatten([_in_working_types(name, part) for part in parts])


def read_points(name: str, value: Points, *, allow_empty: bool = True) -> Points:
    """Points whose parts are arrays, with every digit that they came with."""

    def read(node: Any) -> Points:
        if type(node) is tuple and node and all(map(_spells_a_row, node)):
            raise TypeError(
                f"{name} is a tuple of tuples of numbers, which could be rows or the parts of each "
                "point. Use a list for rows, or a tuple of lists for parts."
            )
        if _is_part(node):
            return _read_part(name, node)
        return jax.tree.map(read, node, is_leaf=lambda child: child is not node)

    points = read(value)
    parts = split_parts(points)[0]
    sizes = {len(leaf) for leaf in jax.tree.leaves(points)}
    if len(sizes) != 1:
        raise ValueError(
            f"The arrays in {name} must have one number of rows, but have {sorted(sizes)}. "
            "A tuple holds the parts of each point; use a list or an array for rows."
        )
    if sizes == {0} and not allow_empty:
        raise ValueError(f"{name} must hold at least one point, but is empty.")
    if all(not isinstance(part, Record) and 0 in part.shape[1:] for part in parts):
        raise ValueError(f"{name} must have at least one feature, but has shape {parts[0].shape}.")
    return points


def split_parts(points: Points) -> tuple[list[Any], Any]:
    """The arrays, frames and records within tuples and dicts, and the structure that joins them."""
    return jax.tree.flatten(points, is_leaf=_is_part)


def is_encoded(part: Any) -> bool:
    """Whether `part` holds strings, sets, graphs or sparse rows, whose numbers include padding."""
    return hasattr(part, "_concatenate")


def count(points: Points) -> int:
    return len(jax.tree.leaves(points)[0])


def point_size(points: Points) -> int:
    """The numbers in a point's largest part: a measure of what comparing two points costs."""
    return max(int(np.prod(leaf.shape[1:])) for leaf in jax.tree.leaves(points))


def as_matrix(points: Points) -> jax.Array:
    """The points as `(n, d)` floats, with all of each point's numbers in its row."""
    points = map_records(Sparse.todense, points, Sparse)
    for part in jax.tree.leaves(points, is_leaf=is_encoded):
        if is_encoded(part):
            raise TypeError(
                f"The points must be vectors here, but are encoded {type(part).__name__}. "
                "Use a kernel that is made for them."
            )
    rows = [
        jnp.reshape(leaf, (len(leaf), int(np.prod(leaf.shape[1:])))).astype(float_dtype())
        for leaf in jax.tree.leaves(points)
    ]
    return rows[0] if len(rows) == 1 else jnp.concatenate(rows, axis=1)


def as_rows(points: Points) -> Any:
    """`as_matrix`, or one `Sparse` if any part of the points is sparse."""
    if all(part.n_features <= _SHORT_ROWS for part in records_in(points, Sparse)):
        return as_matrix(points)
    parts = [
        part if isinstance(part, Sparse) else with_every_entry(as_matrix(part))
        for part in jax.tree.leaves(points, is_leaf=is_encoded)
    ]
    return parts[0] if len(parts) == 1 else side_by_side(parts)


def as_row_pair(x: Points, y: Points) -> tuple[Any, Any]:
    """`as_rows` of both sets, in one form. They are one object if the sets are."""
    first = as_rows(x)
    if y is x:
        return first, first
    second = as_rows(y)
    if isinstance(first, Sparse) == isinstance(second, Sparse):
        return first, second
    if isinstance(first, Sparse):
        return first, with_every_entry(second)
    return with_every_entry(first), second


def rows_at(points: Points, indices: Any) -> Points:
    """Rows at indices that are known to be in range."""
    return jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis=0, mode="clip"), points)


def row_at(points: Points, index: Any) -> Points:
    """The set of that one point, which leaves sharded points on their devices.

    XLA (jaxlib 0.10) makes a slice of a gather of one row, and copies all shards to each device
    for it. So this gathers the row twice.
    """
    pair = rows_at(points, jax.lax.optimization_barrier(jnp.full(2, index)))
    return jax.tree.map(lambda leaf: leaf[:1], pair)


def blank_row(points: Points) -> Points:
    """A row of zeros that records the points' shape. orbax refuses an array without entries."""
    return jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape[1:]), leaf.dtype), points)


def where_rows(keep: Any, points: Points, other: Points) -> Points:
    """The rows of `points` where `keep`, and elsewhere those of `other`, which broadcast."""

    def choose(leaf: Any, other: Any) -> Any:
        xp = namespace(keep, leaf, other)
        mask = keep.reshape(keep.shape + (1,) * (leaf.ndim - keep.ndim))
        return xp.where(mask, leaf, xp.broadcast_to(other, leaf.shape))

    return jax.tree.map(choose, points, other)


def require_finite_rows(checks: Checks, name: str, finite: Any, advice: str = "") -> None:
    checks.require(
        finite,
        lambda: (
            f"{name} must be finite, but row {np.argmin(finite)} holds NaN or a value too large "
            f"for {float_dtype()}. Impute or remove it{advice}."
        ),
    )


def require_alike(name: str, points: Points, other_name: str, other: Points) -> None:
    """Require one shape of point in both sets. Encoded sets may be padded differently."""

    def layout(tree: Points) -> Any:
        return jax.tree.map(_point_shape, tree, is_leaf=lambda part: isinstance(part, Record))

    if layout(points) != layout(other):
        raise ValueError(
            f"Each point in {name} has shape {layout(points)}, but each in {other_name} has "
            f"{layout(other)}. The first axis counts the points: write x[None] for a single one."
        )


def _point_shape(part: Any) -> tuple[int, ...] | str:
    if isinstance(part, Sparse) or not isinstance(part, Record):
        return part.shape[1:] or (1,)  # A scalar is a vector with one feature.
    if is_encoded(part):
        return type(part).__name__
    return f"{type(part).__name__}{list(map(_point_shape, jax.tree.leaves(part, is_encoded)))}"


def _spells_a_row(item: Any) -> bool:
    return type(item) is tuple and all(map(np.isscalar, item))


def _is_part(node: Any) -> bool:
    return not isinstance(node, tuple | dict) or _spells_a_row(node)


def _read_part(name: str, value: ArrayLike) -> Any:
    if isinstance(value, Record):
        return jax.tree.map(lambda leaf: _read_part(name, leaf), value)
    array = as_array(name, value)
    if array.ndim == 0:
        raise ValueError(
            f"{name} must have a first axis that counts the points, but is a single number. "
            "Write [x] for one scalar point."
        )
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise TypeError(
            f"{name} has the symbolic shape {array.shape}. Only the number of rows may be "
            "symbolic, the same in each array, and only where a fitted model gives each row a "
            "result of its own, as predict does. Export this call with a fixed shape."
        )
    return array


def _in_working_types(name: str, part: Any) -> Any:
    if isinstance(part, Record):  # Its integers may be codes or hashes, whose type matters.
        return jax.tree.map(lambda leaf: _keep_integers(name, leaf), part)
    wide = np.dtype(jax.dtypes.canonicalize_dtype(np.int64))
    if jnp.issubdtype(part.dtype, jnp.integer) and holds_exactly(wide, part):
        return part if part.dtype == wide else namespace(part).asarray(part, wide)
    return as_real(name, part)


def _keep_integers(name: str, leaf: Any) -> Any:
    if jnp.issubdtype(leaf.dtype, jnp.floating):
        return as_real(name, leaf)
    require_exact_integers(name, leaf)
    return leaf
