"""Immutable dataclasses that are pytrees."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import register
from kernax._core.inputs.arrays import PyTree, as_array, is_traced

if TYPE_CHECKING:
    from kernax._core.inputs.checks import Checks

T = TypeVar("T")
R = TypeVar("R", bound="Record")


def static(default: Any = dataclasses.MISSING, *, kw_only: Any = dataclasses.MISSING) -> Any:
    """Mark a field that shapes the computation. It must be hashable; a new value recompiles."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"mark": "static"})


def positive(default: Any = dataclasses.MISSING, *, kw_only: Any = dataclasses.MISSING) -> Any:
    """Mark a parameter that must be positive and finite. Functions check it on entry."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"mark": "positive"})


def non_negative(default: Any = dataclasses.MISSING, *, kw_only: Any = dataclasses.MISSING) -> Any:
    """`positive` for a parameter that may also be 0."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"mark": "non_negative"})


def semidefinite(default: Any = dataclasses.MISSING) -> Any:
    """Mark a matrix that an optimiser must keep positive semidefinite. Its record checks it."""
    return dataclasses.field(default=default, metadata={"mark": "semidefinite"})


def data(default: Any = dataclasses.MISSING, *, kw_only: Any = dataclasses.MISSING) -> Any:
    """Mark a field that is no parameter. It is a leaf that keeps its type, integers included."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"mark": "data"})


@dataclass_transform(
    eq_default=False,
    frozen_default=True,
    field_specifiers=(static, positive, non_negative, semidefinite, data, dataclasses.field),
)
class Record:
    """An immutable dataclass and a pytree. Subclass it and declare the fields.

    A field is a parameter unless marked with `static` or `data`. Its numbers become float leaves
    even when typed as integers or lists, so a new value never recompiles, and `vmap` and `grad`
    reach it. A function in a field must be pure, and is compared by identity.

    >>> class Decay(kx.Record):
    ...     rate: float = kx.positive()
    ...     order: int = kx.static(default=1)
    >>> Decay(2).replace(order=3)
    Decay(rate=2.0, order=3)
    >>> jax.grad(lambda decay: decay.rate**decay.order)(Decay(2, order=3))
    Decay(rate=12.0, order=3)
    """

    # Read from the class at each use: cloudpickle makes a class first, and fills it in afterwards.
    _field_marks: ClassVar[dict[str, str]]
    _static_fields: ClassVar[tuple[str, ...]]
    _child_fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls._field_marks = {f.name: f.metadata.get("mark", "parameter") for f in fields}
        cls._static_fields = tuple(f for f, mark in marks(cls).items() if mark == "static")
        cls._child_fields = tuple(f for f, mark in marks(cls).items() if mark != "static")
        _convert_fields_after_init(cls)
        _register_pytree(cls)
        register(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _check(self, checks: "Checks", name: str) -> None:
        """State requirements beyond the marks. `Checks.record` calls this on entry."""

    def _set_by_data(self) -> Any:
        """The part of its structure that came from the data, such as names, in plain values."""
        return None

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Today's fields, from those in a file of format 1 or in a pickle of release 0.1."""
        return fields

    # `files/pickling.py`, which builds on this module, supplies `__reduce__`.

    def __copy__(self) -> Self:
        return assemble(type(self), fields_of(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return assemble(type(self), copy.deepcopy(fields_of(self), memo))

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Release 0.1 pickled a record as its attributes."""
        known = set(fields) == set(marks(type(self)))
        vars(self).update(fields if known else self._from_version1(fields))

    def __repr__(self) -> str:
        shown = [field for field in marks(type(self)) if not field.startswith("_")]
        fields = ", ".join(f"{field}={_summarize(getattr(self, field))}" for field in shown)
        return f"{type(self).__name__}({fields})"


def marks(cls: type[Record]) -> dict[str, str]:
    """Each field's mark: "parameter", or the name of the function that made it."""
    return cls._field_marks


def fields_of(record: Record) -> dict[str, Any]:
    """The fields as they are stored."""
    stored = vars(record)
    return {field: stored[field] for field in marks(type(record))}


def assemble(cls: type[R], fields: dict[str, Any]) -> R:
    """A record that holds exactly these fields, which `__init__` might convert or refuse."""
    record = object.__new__(cls)
    vars(record).update(fields)
    return record


def records_in(tree: PyTree, kind: type[R]) -> list[R]:
    """The outermost records of this `kind` in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def map_records(function: Callable[[R], Any], tree: T, kind: type[R]) -> T:
    """`tree`, with `function` of each of those records in its place."""
    return jax.tree.map(
        lambda node: function(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


@jax.tree_util.register_static
class _Function:
    """A callable as a pytree without leaves."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def _identity(self) -> tuple[int, ...]:
        # Every access to a method makes a new object, so look at what it binds.
        function = self.__wrapped__
        return tuple(id(getattr(function, part, function)) for part in ("__func__", "__self__"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Function) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__)


def _convert_fields_after_init(cls: type[Record]) -> None:
    init = cls.__init__

    @functools.wraps(init)
    def convert(self: Record, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        stored = vars(self)
        if lost := stored.keys() - marks(type(self)).keys():
            raise TypeError(
                f"{cls.__name__} sets {min(lost)}, which is no field, and so would be lost under "
                "jit and in files. Declare it as a field, or make it a property."
            )
        for field, mark in marks(cls).items():
            name = f"{cls.__name__}.{field}"
            value = stored[field] if field in stored else getattr(self, field)
            is_static = mark == "static"
            stored[field] = _as_static(name, value) if is_static else _as_leaves(name, value, mark)

    cls.__init__ = convert  # type: ignore[method-assign, assignment]


def _register_pytree(cls: type[Record]) -> None:
    # Not `register_dataclass`: in jax 0.10 it gives equal treedefs to two classes with the same
    # fields, and jit's cache would then run the wrong one.
    def flatten(record: Record) -> tuple[list[Any], Hashable]:
        stored = vars(record)
        values = tuple(stored[field] for field in cls._static_fields)
        return [stored[field] for field in cls._child_fields], (values, _types(values))

    def flatten_with_keys(record: Record) -> tuple[list[Any], Hashable]:
        values, structure = flatten(record)
        return list(zip(_keys(record), values, strict=True)), structure

    def unflatten(structure: Any, values: Any) -> Record:
        record = object.__new__(cls)  # JAX passes placeholders, which `__init__` would refuse.
        vars(record).update(zip(cls._static_fields, structure[0], strict=True))
        vars(record).update(zip(cls._child_fields, values, strict=True))
        return record

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def _keys(record: Record) -> list[Any]:
    """What paths call the fields.

    A checkpoint holds only paths and arrays, and takes the rest from a target. So the first key
    carries a digest of what the data set, and a target made from other data does not match.
    """
    keys: list[Any] = list(map(jax.tree_util.GetAttrKey, record._child_fields))
    if (facts := record._set_by_data()) is not None:
        keys[0] = jax.tree_util.DictKey(f"{keys[0].name}_{zlib.crc32(ascii(facts).encode()):08x}")
    return keys


def _types(value: Any) -> Any:
    """Tells 1, 1.0 and True apart, which are equal and would share a compiled program."""
    return tuple(map(_types, value)) if isinstance(value, tuple) else type(value)


def _as_static(name: str, value: Any) -> Hashable:
    if type(value) in (list, tuple):
        return tuple(_as_static(name, item) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if callable(value) and not isinstance(value, type | _Function):
        return _Function(value)
    if is_traced(value) or not isinstance(value, Hashable):
        raise TypeError(
            f"{name} is static, so it must be a concrete, hashable value such as a number, "
            f"a string or a tuple, but is {_summarize(value)}."
        )
    return value


def _as_leaves(name: str, value: Any, mark: str) -> Any:
    if value is None or isinstance(value, Record):
        return value
    if callable(value):
        return jax.tree.map(lambda leaf: _Function(leaf) if callable(leaf) else leaf, value)
    if not (_is_numbers(value, mark) or jax.tree_util.all_leaves([value])):
        return jax.tree.map(
            lambda child: _as_leaves(name, child, mark), value, is_leaf=lambda c: c is not value
        )
    if isinstance(value, str):
        raise TypeError(f"{name} must hold numbers, but is {value!r}. Mark text with kx.static().")
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    array = as_array(name, value)
    if mark != "data" and array.dtype not in (np.float32, np.float64, np.bool_):
        return array.astype(float) if is_traced(array) else np.asarray(array, np.float64)
    return _own(array) if isinstance(array, np.ndarray) else array


def _own(array: np.ndarray) -> np.ndarray:
    """An array that does not change with the caller's. Records share it without another copy."""
    if array.flags.writeable or array.base is not None:
        array = np.array(array)
        array.flags.writeable = False
    return array


def _is_numbers(value: Any, mark: str) -> bool:
    """Whether `value` spells out an array. In data, a tuple is a tuple of points instead."""
    if type(value) is not list and (type(value) is not tuple or mark == "data"):
        return False
    return len(value) > 0 and all(
        isinstance(item, int | float | np.number)
        or getattr(item, "shape", None) == ()
        or (type(item) is list and _is_numbers(item, mark))
        for item in value
    )


def _summarize(value: Any) -> str:
    if type(value) is tuple:
        return f"({', '.join(map(_summarize, value))})"
    if type(value) is dict:
        return f"{{{', '.join(f'{key!r}: {_summarize(item)}' for key, item in value.items())}}}"
    if not isinstance(value, jax.Array | np.ndarray | np.generic):
        return repr(value)
    if is_traced(value) or value.size > 4 or not isinstance(value.dtype, np.dtype):
        return f"{value.dtype}[{','.join(map(str, value.shape))}]"
    numbers = np.asarray(value)
    if numbers.dtype.kind == "f":
        numbers = np.char.mod("%.6g", numbers).astype(float)
    return str(numbers.tolist())
