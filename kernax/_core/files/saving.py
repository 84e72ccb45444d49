"""Writing trees to files, in the format of docs/files.md."""

import functools
import json
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.archive import is_plain, write_archive
from kernax._core.files.fingerprints import fingerprint
from kernax._core.files.record_names import has_stored_name, is_ours, stored_name
from kernax._core.inputs.arrays import PyTree, is_traced, on_host
from kernax._core.record import Record, marks

VERSION = 2
MAX_DEPTH = 128

SHORT_FLOATS = {t.__name__: t for t in (jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2)}
"""Types that `.npy` lacks, and that are stored as the unsigned integers with their bits."""


def save(path: str | os.PathLike[str], tree: PyTree) -> None:
    """Write a record, or any tuples, lists and dicts of records, arrays and plain values.

    The file is a versioned `.npz` with no pickle, at exactly `path`. It replaces an old one only
    once it is complete. Functions are not stored: `load` takes them from `like=`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kx.save(f"{folder}/best.npz", {"kernel": kx.kernels.Gaussian(2), "step": 7})
    ...     kx.load(f"{folder}/best.npz")
    {'kernel': Gaussian(lengthscale=2.0), 'step': 7}
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path comes first, and must be a path, but is {path!r:.80}.")
    writer = _Writer()
    root = writer.describe(tree, "tree", 0)
    manifest = {"format": "kernax", "version": VERSION, "arrays": writer.table, "tree": root}
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode()
    write_archive(os.fspath(path), {"manifest": np.frombuffer(text, np.uint8), **writer.members})


def one_level(node: Any) -> tuple[list[Any], Any]:
    """The children of a node of a pytree, and the structure that puts them together again."""
    return jax.tree.flatten(node, is_leaf=lambda child: child is not node)


def keys_of(node: Any) -> list[str]:
    """What a node calls its children, in the order of `one_level`."""
    found = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    return [jax.tree_util.keystr(path) for path, _ in found]


def is_function(value: Any) -> bool:
    """Whether `value` is a callable that holds nothing else: no record, and no `Partial`."""
    if not callable(value) or isinstance(value, Record | type):
        return False
    return all(child is value for child in one_level(value)[0])


def name_of(value: Any) -> str:
    """What tells a function or another object from its kind, and is the same in any process."""
    if is_function(value):
        return str(getattr(value, "__name__", "<lambda>"))
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


class _Writer:
    def __init__(self) -> None:
        self.table: list[dict[str, str]] = []
        self.members: dict[str, Any] = {}
        self._stored: dict[int, tuple[int, Any]] = {}  # Holding an array keeps its id its own.
        self._omitted: list[Any] = []

    def describe(self, value: Any, place: str, depth: int, static: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"tree must be nested at most {MAX_DEPTH} deep, but is deeper.")

        def each(children: Any) -> list[Any]:
            return [
                self.describe(child, f"{place}[{i}]", depth + 1, static)
                for i, child in enumerate(children)
            ]

        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, jax.Array | np.generic) or type(value) in (np.ndarray, np.memmap):
            return {"array": self._store(value, place)}
        if isinstance(value, Record):
            return self._record(value, place, depth)
        if type(value) in (tuple, list):
            return {type(value).__name__: each(value)}
        if isinstance(value, tuple) and has_stored_name(type(value)):
            fields = dict(zip(value._fields, each(value), strict=True))  # type: ignore[attr-defined]
            return {"namedtuple": stored_name(type(value)), "fields": fields}
        if type(value) is dict:
            items = [self.describe(v, f"{place}[{k!r}]", depth + 1) for k, v in value.items()]
            return {"dict": items, "keys": each(value)}
        if is_function(value):
            return {
                "function": name_of(value),
                "id": self._number(value),
                "code": fingerprint(value),
            }
        children, structure = one_level(value)
        if not any(child is value for child in children):
            name = type(value).__name__
            node = {"node": name, "id": self._number(structure), "keys": keys_of(value)}
            if isinstance(value, functools.partial):
                node["code"] = fingerprint(value.func)
            return node | {"children": each(children)}
        if static:
            return {"object": name_of(value), "id": self._number(value)}
        raise TypeError(
            f"{place} cannot be saved, since it is of type {type(value).__name__}. "
            "Convert it to an array, or to tuples, lists and dicts of plain values."
        )

    def _record(self, record: Record, place: str, depth: int) -> dict[str, Any]:
        cls = type(record)
        node: dict[str, Any] = {"record": cls.__qualname__, "module": cls.__module__}
        if is_ours(cls):
            node = {"record": stored_name(cls)}
            if not has_stored_name(cls):
                raise TypeError(f"{place} cannot be saved, since {cls.__name__} is internal.")
        for field, mark in marks(cls).items():
            value, static = vars(record)[field], mark == "static"
            group = node.setdefault("static" if static else "fields", {})
            group[field] = self.describe(value, f"{place}.{field}", depth + 1, static)
        return node

    def _number(self, omitted: Any) -> int:
        """Equal functions get one number, by which `load` tells that two were different."""
        if omitted not in self._omitted:
            self._omitted.append(omitted)
        return self._omitted.index(omitted)

    def _store(self, value: Any, place: str) -> int:
        if is_traced(value):
            raise TypeError(f"{place} is traced. Call kx.save outside jit, vmap and grad.")
        if id(value) in self._stored:
            return self._stored[id(value)][0]
        kind = "jax" if isinstance(value, jax.Array) else "numpy"
        entry, array = {"kind": "scalar" if isinstance(value, np.generic) else kind}, value
        if kind == "jax" and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            entry = {"kind": "key", "impl": str(jax.random.key_impl(value))}
            array = jax.random.key_data(value)
        elif value.dtype.name in SHORT_FLOATS:
            entry["dtype"] = value.dtype.name
            array = on_host(value).view(f"u{value.dtype.itemsize}")
        elif not is_plain(value.dtype):
            raise TypeError(f"{place} must hold numbers or text, but has type {value.dtype}.")
        if not getattr(array, "is_fully_addressable", True):
            array = on_host(array)  # Now, so that a host whose write fails keeps none waiting.
        number = len(self.table)
        self.table.append(entry)
        self.members[str(number)], self._stored[id(value)] = array, (number, value)
        return number
