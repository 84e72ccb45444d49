"""Reading trees from files that may be damaged or come from anywhere."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any

import jax

from kernax._core.files.archive import Archive, Damaged
from kernax._core.files.fingerprints import same_fingerprint
from kernax._core.files.record_names import built_in, built_in_tuple, imported_records
from kernax._core.files.saving import (
    MAX_DEPTH,
    SHORT_FLOATS,
    VERSION,
    is_function,
    keys_of,
    name_of,
    one_level,
)
from kernax._core.inputs.arrays import PyTree
from kernax._core.record import Record, _Function, assemble, marks
from kernax._core.warn import warn


def load(path: str | os.PathLike[str], *, like: PyTree = None, check_functions: bool = True) -> Any:
    """The tree that `save` wrote, with the same types and bits.

    It runs no code from the file and imports nothing, so your own `Record` classes must be defined
    first. A file that is damaged, foreign or of a newer version raises `ValueError`, and so do
    64-bit JAX arrays without `jax_enable_x64`.

    `like` supplies what a file cannot hold: functions, and pytrees of other types than records,
    tuples, lists and dicts. It is a tree of the same structure, whose numbers are ignored, or just
    the part that holds these, such as a model's kernel. A function whose code or numbers differ
    from the saved one's is refused. If you have only rewritten it, pass `check_functions=False`.
    """
    path = os.fspath(path)
    with open(path, "rb") as file:
        try:
            if file.read(2) != b"PK":
                raise ValueError("it is empty, or was not written by kx.save.")
            return _Reader(Archive(file), like, check_functions).read()
        except Damaged as error:
            raise ValueError(f"{path} is truncated or damaged: {error}.") from error
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {error}") from None


def _read_manifest(archive: Archive) -> dict[str, Any]:
    manifest = None
    if "manifest" in archive:
        archive.check("manifest")
        try:
            manifest = json.loads(archive.read("manifest").tobytes())
        except RecursionError:
            raise Damaged("its manifest is nested too deeply") from None
        except ValueError as error:
            raise Damaged("its manifest is not JSON") from error
    if type(manifest) is not dict or manifest.get("format") != "kernax":
        raise ValueError("it is an archive, but was not written by kx.save.")
    version = _expect(manifest.get("version"), int)
    if version > VERSION:
        raise ValueError(
            f"its format has version {version}, which is newer than this kernax's {VERSION}. "
            "Upgrade kernax."
        )
    if version < 1 or "tree" not in manifest:
        raise Damaged("its manifest is incomplete")
    return manifest


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise Damaged(f"its manifest has {type(value).__name__} in the place of {kind.__name__}")
    return value


def _restore(array: Any, entry: dict[str, Any]) -> Any:
    """A member as the kind of array that its `entry` in the manifest names."""
    if entry.get("kind") == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise ValueError(
            f"it holds {array.dtype} arrays, which JAX would now cut to 32 bits. "
            "Enable jax_enable_x64, as when it was saved."
        )
    try:
        array = array.view(SHORT_FLOATS[entry["dtype"]]) if "dtype" in entry else array
        match entry["kind"]:
            case "numpy":
                return array
            case "jax":
                return jax.device_put(array)
            case "scalar":
                return array.reshape(())[()]
            case "key":
                return jax.random.wrap_key_data(array, impl=_expect(entry["impl"], str))
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged("an array is not of the kind that its manifest says") from error
    raise Damaged("its manifest has an unknown kind of array")


class _Reader:
    """Builds the tree in one pass over the manifest, and reads each array where it first occurs."""

    def __init__(self, archive: Archive, like: PyTree, check_functions: bool) -> None:
        self._archive, self._like, self._check_functions = archive, like, check_functions
        self._manifest = _read_manifest(archive)
        self._table = _expect(self._manifest.get("arrays"), list)
        self._arrays: dict[int, Any] = {}
        self._supplied: dict[int, Any] = {}
        self._by_parts = False  # Whether all of `like` has stood in for a part of the tree.

    def read(self) -> PyTree:
        for number in range(len(self._table)):
            self._archive.check(str(number))
        return self._build(self._manifest["tree"], self._like, "tree", 0)

    def _build(self, node: Any, like: Any, place: str, depth: int) -> Any:
        """The value of `node`, where `like` is what the user's tree holds in its place, if any."""
        if depth > MAX_DEPTH:
            raise Damaged("its manifest is nested too deeply")
        if node is None or type(node) in (bool, int, float, str):
            return node
        if "record" in _expect(node, dict):
            return self._record(node, like, place, depth)
        if "array" in node and _expect(node["array"], int) in range(len(self._table)):
            return self._array(node["array"])
        if node.get("float") in ("inf", "-inf", "nan"):
            return float(node["float"])
        for kind in (tuple, list):
            if kind.__name__ in node:
                likes = like if isinstance(like, tuple | list) else ()
                return kind(self._each(node[kind.__name__], likes, place, depth))
        if "namedtuple" in node:
            return self._named_tuple(node, like, place, depth)
        if "dict" in node:
            return self._dict(node, like if isinstance(like, dict) else {}, place, depth)
        if "node" in node:
            return self._other_node(node, like, place, depth)
        if "function" in node:
            return self._function(node, like, place)
        if "object" in node:
            if name_of(like) != _expect(node["object"], str):
                raise _needs_like(place, node["object"])
            return self._supply(node, like, place)
        raise Damaged(f"its manifest has an unknown entry at {place}")

    def _array(self, number: int) -> Any:
        if number not in self._arrays:
            entry = _expect(self._table[number], dict)
            self._arrays[number] = _restore(self._archive.read(str(number)), entry)
        return self._arrays[number]

    def _each(self, nodes: Any, likes: Any, place: str, depth: int) -> list[Any]:
        if len(_expect(nodes, list)) != len(likes):
            likes = [None] * len(nodes)
        return [
            self._build(node, like, f"{place}[{i}]", depth + 1)
            for i, (node, like) in enumerate(zip(nodes, likes, strict=True))
        ]

    def _dict(self, node: Any, like: dict[Any, Any], place: str, depth: int) -> dict[Any, Any]:
        keys = _hashable(tuple(self._each(node.get("keys"), (), place, depth)))
        if len(keys) != len(_expect(node["dict"], list)):
            raise Damaged(f"the keys and values of {place} differ in number")
        return {
            key: self._build(item, like.get(key), f"{place}[{key!r:.40}]", depth + 1)
            for key, item in zip(keys, node["dict"], strict=True)
        }

    def _named_tuple(self, node: Any, like: Any, place: str, depth: int) -> Any:
        name, fields = _expect(node["namedtuple"], str), _expect(node.get("fields"), dict)
        cls = built_in_tuple(name)
        if cls is None or set(cls._fields) != set(fields):
            raise ValueError(f"{place} is a {name:.80} of {[*fields]}, which this kernax lacks.")
        children = [fields[field] for field in cls._fields]
        return cls(*self._each(children, like if type(like) is cls else (), place, depth))

    def _record(self, node: Any, like: Any, place: str, depth: int) -> Any:
        cls = self._class(node, like, place)
        like = self._choose(like, lambda candidate: type(candidate) is cls)
        static, fields = (_expect(node.get(group, {}), dict) for group in ("static", "fields"))
        values = {}
        for field, child in (fields | static).items():
            guide = getattr(like, field, None) if field in marks(cls) else None
            value = self._build(child, guide, f"{place}.{field}", depth + 1)
            if is_function(value) and not isinstance(value, _Function):
                value = _Function(value)
            values[field] = _hashable(value) if field in static else value
        if self._manifest["version"] == 1 and set(values) != set(marks(cls)):
            values = cls._from_version1(values)
        wanted = {field: mark == "static" for field, mark in marks(cls).items()}
        saved = dict.fromkeys(fields, False) | dict.fromkeys(static, True)
        if set(values) != set(wanted) or any(wanted.get(f, s) != s for f, s in saved.items()):
            raise ValueError(
                f"{place} was saved with the fields {[*fields]} and the static {[*static]}, but "
                f"{cls.__name__} now has {[f for f in wanted if not wanted[f]]} and "
                f"{[f for f in wanted if wanted[f]]}."
            )
        return assemble(cls, values)  # Not `__init__`, which may compute or convert.

    def _class(self, node: Any, like: Any, place: str) -> Any:
        name = _expect(node["record"], str)
        if "module" not in node:
            if (cls := built_in(name)) is None:
                raise ValueError(f"{place} is a {name:.80}, which this kernax lacks. Upgrade it.")
            return cls
        module, short = _expect(node["module"], str), name.rpartition(".")[2]
        if isinstance(like, Record) and type(like).__name__ == short:
            return type(like)
        classes = imported_records(module, name)
        if len(classes) != 1 and isinstance(self._like, Record):
            classes = [type(self._like)] if type(self._like).__name__ == short else classes
        if not classes:
            raise ValueError(
                f"{place} is a {module:.80}.{name:.80}, and no such Record has been imported. "
                "Import it first. If it has moved, pass an example as like=."
            )
        if len(classes) > 1:
            warn(
                f"Several classes are named {name}. Took the last: like= picks another.",
                UserWarning,
            )
        return classes[-1]

    def _other_node(self, node: Any, like: Any, place: str, depth: int) -> Any:
        name, children = _expect(node["node"], str), _expect(node.get("children"), list)
        like = self._choose(like, lambda candidate: type(candidate).__name__ == name)
        likes, structure = one_level(like)
        if like is None or len(likes) != len(children) or any(child is like for child in likes):
            raise _needs_like(place, f"a {name} with {len(children)} parts")
        self._supply(node, structure, place)
        if isinstance(like, functools.partial):
            self._require_same(node, like.func, place)
        if "keys" in node:  # Version 1 has none, and goes by position.
            keys = [_expect(key, str) for key in _expect(node["keys"], list)]
            if sorted(keys) != sorted(keys_of(like)):
                raise ValueError(f"{place} was saved with {keys}, but like has {keys_of(like)}.")
            if keys != keys_of(like):
                children = [children[keys.index(key)] for key in keys_of(like)]
        return structure.unflatten(self._each(children, likes, place, depth))

    def _function(self, node: Any, like: Any, place: str) -> Any:
        name, like = _expect(node["function"], str), self._choose(like, is_function)
        if like is None:
            raise _needs_like(place, f"the function {name}")
        self._supply(node, like, place)
        self._require_same(node, like, place)
        return like

    def _require_same(self, node: Any, function: Any, place: str) -> None:
        name = node.get("function", "<lambda>")
        if "code" in node:
            same = same_fingerprint(function, _expect(node["code"], dict))
        else:  # Version 1 has only its name.
            same = name == name_of(function) or "<lambda>" in (name, name_of(function))
        if self._check_functions and not same:
            raise ValueError(
                f"{place} was saved with another function than like's {name_of(function)}: "
                f"{name:.80}, with other code or numbers. If they compute the same, "
                "pass check_functions=False."
            )

    def _choose(self, like: Any, fits: Callable[[Any], bool]) -> Any:
        """What `like` holds in this place, or else all of `like`, or None if neither fits."""
        if fits(like):
            return like
        self._by_parts |= fits(self._like)
        return self._like if fits(self._like) else None

    def _supply(self, node: Any, value: Any, place: str) -> Any:
        """`value`, unless one part of `like` would stand for two that were different."""
        number = _expect(node.get("id"), int)
        self._supplied[number] = value
        if self._by_parts and any(n != number and v == value for n, v in self._supplied.items()):
            raise _needs_like(place, "a second function or object")
        return value


def _needs_like(place: str, what: str) -> ValueError:
    return ValueError(
        f"{place} is {what:.100}, which a file cannot hold. "
        "Pass like=, a tree of the same structure that has it."
    )


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        raise Damaged("its manifest has a key or a static field that is not hashable") from None
    return value
