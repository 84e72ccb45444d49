"""The checks that every figure makes before it draws anything."""

from typing import Any

import numpy as np

from kernax._core.inputs.arrays import ArrayLike, any_traced, as_array, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.record import Record
from kernax._core.status import Info, Status, has_answer


def require_concrete(name: str, value: Any) -> None:
    if any_traced(value):
        raise TypeError(f"{name} is traced, and has no values to draw. Plot outside jit and vmap.")


def require_drawable(name: str, result: Any) -> None:
    """Refuse a result that is traced, a batch, made from invalid input, or itself refused."""
    require_concrete(name, result)
    info = getattr(result, "info", None)
    if not isinstance(info, Info):
        return
    if np.ndim(info.status):
        raise ValueError(
            f"{name} is a batch of shape {np.shape(info.status)}. "
            f"Pick one member, as in jax.tree.map(lambda leaf: leaf[0], {name})."
        )
    if not has_answer(info):
        raise ValueError(
            f"{name} has the status {Status(int(info.status)).name}, so there is nothing to draw. "
            "Repeat its call outside jit and vmap to see the cause."
        )


def as_finite(name: str, value: ArrayLike, ndim: int, wanted: str) -> np.ndarray:
    """A finite float64 array with entries. `wanted` completes "<name> must be ..."."""
    require_concrete(name, value)
    array = np.asarray(as_array(name, value)).astype(np.float64)
    if array.ndim != ndim or array.size == 0:
        raise ValueError(f"{name} must be {wanted}, but has shape {array.shape}.")
    Checks().finite(name, array)
    return array


def field_or_array(name: str, value: Any, field: str) -> Any:
    """The `field` of a fitted model, or `value` itself if it is no record."""
    if not isinstance(value, Record):
        return value
    require_drawable(name, value)
    if not hasattr(value, field):
        raise TypeError(
            f"{name} must be an array or a model with .{field}, but is a {type(value).__name__}."
        )
    return getattr(value, field)


def as_labels(name: str, value: ArrayLike, n: int) -> np.ndarray:
    """`(n,)` numbers, booleans or strings."""
    require_concrete(name, value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them, or leave out their points.")
    labels = np.asarray(value)
    if labels.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must have one entry for each point, shape ({n},), "
            f"but has shape {labels.shape}."
        )
    labels = labels.reshape(n)
    if all(isinstance(label, str | bytes) for label in labels):
        return np.array([text.decode() if isinstance(text, bytes) else text for text in labels])
    if labels.dtype == object and any(isinstance(label, str) for label in labels):
        raise TypeError(f"{name} mixes strings with other values. Is one of them missing?")
    labels = np.asarray(as_array(name, labels))
    Checks().finite(name, labels)
    return labels


def as_columns(name: str, columns: Any, n_columns: int) -> list[int]:
    """The two columns to draw."""
    if np.shape(columns) != (2,):
        raise ValueError(f"{name} must be two column numbers, such as (0, 1), but is {columns!r}.")
    chosen = [as_size(name, column, minimum=0) for column in columns]
    if max(chosen) >= n_columns:
        raise ValueError(
            f"{name} asks for column {max(chosen)}, but the last one is {n_columns - 1}."
        )
    return chosen
