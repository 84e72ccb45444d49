"""Pickles that name no private module of the library, and that cut no array to 32 bits."""

from typing import Any

import jax
import numpy as np

from kernax._core.files.record_names import built_in, built_in_tuple, has_stored_name, stored_name
from kernax._core.files.saving import VERSION
from kernax._core.inputs.arrays import is_traced, on_host
from kernax._core.record import Record, _Function, assemble, fields_of, marks


def _reduce(record: Record) -> tuple[Any, ...]:
    """The user's own class is left to the pickler."""
    cls = type(record)
    fields = _portable(fields_of(record))
    return _unpickle, (stored_name(cls) if has_stored_name(cls) else cls, fields, VERSION)


def _unpickle(kind: Any, content: Any, version: int) -> Any:
    if version > VERSION:
        raise ValueError(
            f"This pickle has version {version}, newer than {VERSION}. Upgrade kernax."
        )
    if kind == "function":
        return _Function(content)
    if kind == "array":
        fits = jax.dtypes.canonicalize_dtype(content.dtype) == content.dtype
        return jax.device_put(content) if fits else content
    named_tuple = isinstance(content, tuple)
    find = built_in_tuple if named_tuple else built_in
    cls = find(kind) if isinstance(kind, str) else kind
    if cls is None:
        raise ValueError(f"This pickle holds a {kind}, which this kernax lacks. Upgrade it.")
    if named_tuple:
        return cls(**dict(content))
    if set(content) != set(marks(cls)):
        raise ValueError(
            f"A {cls.__name__} was pickled with the fields {[*content]}, "
            f"but now has {[*marks(cls)]}."
        )
    return assemble(cls, content)


Record.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
_unpickle.__module__ = "kernax"  # Pickles find it there, wherever this file moves.


class _Part:
    """Stands in a pickle for something that `_unpickle` makes again."""

    def __init__(self, kind: str, content: Any) -> None:
        self._arguments = kind, content, VERSION

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._arguments


def _portable(value: Any) -> Any:
    cls = type(value)
    if cls is dict:
        return {key: _portable(item) for key, item in value.items()}
    if cls in (tuple, list):
        return cls(map(_portable, value))
    if cls is _Function:
        return _Part("function", value.__wrapped__)
    if isinstance(value, tuple) and has_stored_name(cls):
        return _Part(stored_name(cls), tuple(_portable(value._asdict()).items()))  # type: ignore[attr-defined]
    is_array = isinstance(value, jax.Array) and not is_traced(value)
    if is_array and value.dtype in (np.float64, np.int64, np.uint64):
        return _Part("array", on_host(value))
    if isinstance(value, Record) or jax.tree_util.all_leaves([value]):
        return value
    return jax.tree.map(_portable, value, is_leaf=lambda child: child is not value)
