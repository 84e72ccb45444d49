"""The numbers in lists, frames, masked arrays and sparse matrices.

Times become seconds, and whatever is missing becomes NaN. No library of frames is imported.
"""

import datetime
import decimal
import math
import numbers
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from kernax._core.inputs.memory import require_room

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def column_names(value: Any) -> tuple[Hashable, ...] | None:
    """Those of a pandas or polars frame, or None for anything else."""
    is_frame = hasattr(value, "columns") and hasattr(value, "dtypes")
    return tuple(value.columns) if is_frame else None


def to_numbers(name: str, value: Any) -> Any:
    """An array, in the machine's byte order."""
    if value is None:
        raise TypeError(f"{name} must be an array, but is None.")
    if hasattr(value, "_blocks"):
        raise TypeError(
            f"{name} is in chunks, which only kmeans, minibatch_kmeans, nystrom_ridge, assign, the "
            "queries of nearest, and models' predictions take, outside jit, vmap and grad."
        )
    if hasattr(value, "todense"):
        what = f"{name} as a dense array of shape {value.shape}"
        require_room(what, 3 * math.prod(value.shape), "Reduce it first, as by TruncatedSVD.")
        dense = value.todense()
        return dense if isinstance(dense, jax.Array) else to_numbers(name, np.asarray(dense))
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, to_numbers(name, value.data))
    if isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value)):
        value = [to_numbers(name, row) for row in value]
    if column_names(value) and not _is_plain(value):
        return _from_columns(name, value)
    return _from_array(name, _rectangular(name, value), "kx.kernels.encode_strings takes texts.")


def require_same_order(name: str, rows: Any, other_name: str, other: Any, *, columns: bool) -> None:
    """Rows are paired by position. Refuse pandas objects whose indexes say otherwise.

    With `columns`, those are paired too.
    """
    ours, theirs = column_names(rows), column_names(other)
    if columns and ours and theirs and ours != theirs and set(ours) == set(theirs):
        raise ValueError(
            f"{other_name} has the columns of {name} in another order. "
            f"Pass {other_name}[{name}.columns]."
        )
    index, second = rows.index, other.index
    if index.equals(second):
        return
    if len(index) == len(second) and index.isin(second).all() and second.isin(index).all():
        raise ValueError(
            f"{other_name} has the index of {name} in another order, and rows are paired by "
            f"position. Pass {other_name}.loc[{name}.index] to pair them by index, or "
            f"{other_name}.to_numpy() to keep this order."
        )


def _is_plain(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes)


def _from_columns(name: str, frame: Any) -> np.ndarray:
    """One at a time, since a frame would cast its times to numbers in whatever unit they have."""
    columns = [column for _, column in frame.items()] if hasattr(frame, "items") else list(frame)
    advice = (
        "Drop it, or make numbers of it: as pandas.get_dummies or polars' to_dummies does, or as "
        "codes for kx.kernels.Categorical."
    )
    parts = [
        _from_array(f"Column {column.name!r} of {name}", _rectangular(name, column), advice)
        for column in columns
    ]
    return np.column_stack(
        [part.reshape(len(part), -1) if part.ndim > 2 else part for part in parts]
    )


def _rectangular(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from error


def _from_array(name: str, array: np.ndarray, advice: str) -> np.ndarray:
    if array.dtype == object and array.size and np.ndim(array.flat[0]):  # A column of lists.
        array = _rectangular(name, array.tolist())
    if array.dtype == object:
        items = [_as_number(item) for item in array.flat]
        words = [item for item in items if not isinstance(item, numbers.Real | np.bool_)]
        if not words:
            numeric = np.array(items).reshape(array.shape)
            return numeric.astype(np.float64) if numeric.dtype == object else numeric
        if any(np.ndim(word) for word in words):
            raise ValueError(f"{name} must be rectangular, but its rows differ in length.")
        raise _not_numbers(name, words[0], len(words) == len(items), array.ndim, advice)
    if array.dtype.kind in "SUT":
        raise _not_numbers(name, array.flat[0] if array.size else "", True, array.ndim, advice)
    if array.dtype.kind in "mM":
        return _seconds(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _not_numbers(name: str, item: Any, throughout: bool, ndim: int, advice: str) -> TypeError:
    item = item.item() if isinstance(item, np.generic) else item
    if not isinstance(item, str | bytes):
        advice = "Convert it to numbers first."
    elif not name.startswith("Column") and not (throughout and ndim == 1 and name == "x"):
        advice = "Make numbers of it: a column of 0 and 1 for each category, and NaN for a gap."
    return TypeError(f"{name} must hold real numbers, but holds {item!r:.40}. {advice}")


def _seconds(times: Any) -> Any:
    """Durations, or times since 1970. NaT becomes NaN."""
    if times.dtype.kind == "M":
        times = times + np.timedelta64(0, "s") - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def _as_number(item: Any) -> Any:
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return np.nan
    if isinstance(item, np.datetime64 | np.timedelta64):
        return _seconds(item)
    if isinstance(item, datetime.date):
        if not isinstance(item, datetime.datetime):
            item = datetime.datetime(item.year, item.month, item.day)
        item = (item if item.tzinfo else item.replace(tzinfo=datetime.UTC)) - _EPOCH
    if isinstance(item, datetime.timedelta):
        return item.total_seconds()
    return float(item) if isinstance(item, decimal.Decimal) else item
