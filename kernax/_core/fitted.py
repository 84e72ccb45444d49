"""Models that know their points' schema and their own precision.

Only this file and the decorator `takes_points` deal with either. Within a fit or a method, the
points are plain arrays measured from the origin, and the models have no schema.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import any_traced, float_dtype, holds_exactly, is_tracing
from kernax._core.inputs.chunks import as_chunks, map_chunks
from kernax._core.inputs.containers import require_same_order
from kernax._core.inputs.points import split_parts
from kernax._core.inputs.schema import Schema, change_origin, conform, require_comparable, restore
from kernax._core.record import Record, assemble, fields_of, marks
from kernax._core.transforms.compile import standard_modes
from kernax._core.transforms.padding import Fill
from kernax._core.transforms.symbolic import any_rows

F = TypeVar("F", bound=Callable[..., Any])

_OPERATORS = ("__call__", "__add__", "__sub__", "__mul__", "__rmul__", "__truediv__", "__neg__")
# The methods whose results have a row for each point. They take chunks, and symbolic shapes.
_ROW_WISE = (
    *("__call__", "_values", "decision_function", "log_density", "machine_decisions"),
    *("predict", "predict_log_proba", "predict_proba", "reconstruction_error", "transform"),
    "variance",
)


def precision() -> int:
    """The bits of the working type."""
    return 8 * float_dtype().itemsize


class Fitted(Record):
    """A result that takes new points, in the argument `x` of its public methods.

    Those methods run as `on_model` says. The fields in `_located` hold points: they are stored as
    measured from the origin, and read as the user gave them. Those in `_anchored`, such as a
    linear model's intercept, are stored about the origin and read as `_about_zero` gives them.
    Those in `_per_row` have an entry for each fitted row, and are padded and trimmed with them.
    """

    _schema: Any = dataclasses.field(default=None, init=False, metadata={"mark": "data"})
    _precision: int = dataclasses.field(
        default_factory=precision, init=False, metadata={"mark": "static"}
    )

    _located: ClassVar[tuple[str, ...]] = ()
    _anchored: ClassVar[tuple[str, ...]] = ()
    _per_row: ClassVar[dict[str, Fill]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not is_ours(cls):
            return
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name not in _OPERATORS:
                continue
            if isinstance(member, property) and not hasattr(member.fget, "_on_model"):
                setattr(cls, name, property(on_model(cast(Any, member.fget))))
            elif inspect.isfunction(member) and not hasattr(member, "_on_model"):
                setattr(cls, name, on_model(member))
        for name in vars(cls).get("_located", ()):
            setattr(cls, name, _field(name, _read_points))
        for name in vars(cls).get("_anchored", ()):
            setattr(cls, name, _field(name, _read_about_zero))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        schema = self._schema
        if schema is None and self._precision == precision():
            return super().replace(**changes)
        kernels = vars(self).get("kernel"), (vars(self) | changes).get("kernel")
        is_other_kind = len(set(map(jax.tree.structure, kernels))) > 1
        if is_other_kind and isinstance(schema, Schema) and schema.moves:
            return super().replace(**changes)  # The new kernel may not allow an origin.
        for name in changes.keys() & set(self._located) if schema else ():
            changes[name] = conform(dataclasses.replace(schema, coarse=False), name, changes[name])
        return _replace(self, **changes)

    def _about_zero(self) -> dict[str, Any]:
        """The fields in `_anchored`, for points as the user has them."""
        raise NotImplementedError

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        arrays = [value for value in fields.values() if _has_type(value, np.float32, np.float64)]
        inner = [value._precision for value in fields.values() if isinstance(value, Fitted)]
        bits = min(inner or [8 * array.dtype.itemsize for array in arrays], default=32)
        return {"_schema": None, "_precision": bits} | fields


def on_model(function: F, *, points: str = "x", gives_points: bool = False) -> F:
    """Run a function of models in their precision, with its `points` in their schema.

    Models in the result are given that schema, and if it `gives_points` they are restored.
    """
    names = parameter_names(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args, strict=False)) | kwargs
        x = as_chunks(arguments.get(points)) if function.__name__ in _ROW_WISE else None
        if x and all(v is None or k in ("self", "mesh", points) for k, v in arguments.items()):
            return map_chunks(function.__name__, lambda v: call(**arguments | {points: v}), x)
        require_paired_rows(arguments, points)
        models = {name: value for name, value in arguments.items() if isinstance(value, Fitted)}
        bits = precision()
        if all(model._schema is None and model._precision == bits for model in models.values()):
            return function(*args, **kwargs)
        if bits < max(model._precision for model in models.values()):
            return _in_float64(call, args, kwargs, models.values())
        schemas = [model._schema for model in models.values() if model._schema]
        schema = max(schemas, key=lambda s: s.moves, default=None)
        changes = {name: adopt(model, schema) for name, model in models.items()}
        if schema and arguments.get(points) is not None:
            changes[points] = conform(schema, points, arguments[points])
        result = call_with(function, names, args, kwargs, changes)
        return restore(schema, result) if gives_points else attach(result, schema)

    method = any_rows(points, "lengths")(call) if function.__name__ in _ROW_WISE else call
    return sees_schema(cast(F, standard_modes(method)))


def sees_schema(method: F) -> F:
    """Mark a method of a `Fitted` that deals with the schema itself."""
    method._on_model = True  # type: ignore[attr-defined]
    return method


def gives_points(method: F) -> F:
    """Mark a method of a `Fitted` whose result is a set of points."""
    return on_model(method, gives_points=True)


def adopt(model: Fitted, schema: Schema | None) -> Any:
    """`model` in the working precision, with its points as `schema` has them, and no schema."""
    require_comparable(model._schema, schema)
    moved = model if model._schema is schema else _change_origin(model, schema)
    if model._precision < precision():
        moved = jax.tree.map(lambda v: v.astype(float) if _has_type(v, np.float32) else v, moved)
    return _each_model(moved, lambda _: {"_schema": None, "_precision": precision()})


def attach(result: Any, schema: Schema | None) -> Any:
    """`result`, whose points `schema` has measured, with that schema in each of its models."""
    if schema is None or not isinstance(result, Fitted):
        return result
    return _each_model(_change_origin(result, None), lambda _: {"_schema": schema})


def parameter_names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(
    function: Callable[..., Any], names: list[str], args: Any, kwargs: Any, changes: dict[str, Any]
) -> Any:
    """The call with some of its arguments changed."""
    named = [changes.get(name, value) for name, value in zip(names, args, strict=False)]
    kwargs = {name: changes.get(name, value) for name, value in kwargs.items()}
    return function(*named, *args[len(names) :], **kwargs)


def require_paired_rows(arguments: dict[str, Any], *sets: str) -> None:
    """Compare the indexes of pandas arguments, each of which belongs to one of `sets` of rows."""
    first: dict[str, tuple[str, Any]] = {}
    for name, value in arguments.items():
        for part in split_parts(value)[0] if type(value) in (tuple, dict) else (value,):
            if hasattr(part, "iloc"):
                owner = "y" if name in ("weights_y", "v") else name
                rows = first.setdefault(owner if owner in sets else sets[0], (name, part))
                require_same_order(*rows, name, part, columns=not sets[0])


def pairs_rows(function: F) -> F:
    """For a function that takes no points, but whose arguments describe the same rows."""
    return on_model(function, points="")


@on_model
def _replace(model: Fitted, **changes: Any) -> Any:
    return Record.replace(model, **changes)


def _field(name: str, read: Callable[[str, Any], Any]) -> property:
    def write(model: Fitted, value: Any) -> None:  # Only `__init__` gets past the frozen class.
        vars(model)[name] = value

    return property(functools.partial(read, name), write)


def _read_points(name: str, model: Fitted) -> Any:
    schema = model._schema if name in model._located else None  # A subclass may not list it.
    return restore(schema, vars(model)[name], keyed=name == "centers")


def _read_about_zero(name: str, model: Any) -> Any:
    if not is_anchored(model):
        return vars(model)[name]
    if np.ndim(model.info.status):
        return jax.vmap(functools.partial(_read_about_zero, name))(model)
    return model._about_zero()[name]


def is_anchored(model: Any) -> bool:
    schema = getattr(model, "_schema", None)
    return isinstance(schema, Schema) and schema.anchored and schema.moves


def _each_model(model: Fitted, changes: Callable[[Fitted], dict[str, Any]]) -> Any:
    """A copy, in which it and each model that it holds have their `changes`."""
    fields = {
        name: _each_model(value, changes) if isinstance(value, Fitted) else value
        for name, value in fields_of(model).items()
    }
    return assemble(type(model), fields | changes(model))


def _change_origin(model: Fitted, schema: Schema | None) -> Any:
    def moved(node: Fitted) -> dict[str, Any]:
        return {
            name: change_origin(vars(node)[name], node._schema, schema) for name in node._located
        }

    return _each_model(model, moved)


def _in_float64(
    call: Callable[..., Any], args: Any, kwargs: Any, models: Collection[Fitted]
) -> Any:
    """A float64 model may rest on digits that float32 lacks, so only its answers are rounded."""
    if any(map(_is_cut, models)) or any_traced((args, kwargs)) or is_tracing():
        raise ValueError(
            "This model was fitted in float64, and JAX cuts it to float32 under jit, vmap and "
            "grad. Enable jax_enable_x64, as when it was fitted, and use the model as it was then."
        )
    with jax.enable_x64():
        result = call(*args, **kwargs)

    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        dtype, values = jax.dtypes.canonicalize_dtype(leaf.dtype), np.asarray(leaf)
        fits = values.dtype.kind not in "iu" or holds_exactly(dtype, values)
        return jnp.asarray(values.astype(dtype)) if fits else values

    return result if isinstance(result, Record) else jax.tree.map(narrow, result)


def _is_cut(model: Fitted) -> bool:
    """Whether JAX has rounded a float64 model's numbers to float32."""
    fields = (vars(model)[name] for name, mark in marks(type(model)).items() if mark != "data")
    return model._precision == 64 and any(_has_type(value, np.float32) for value in fields)


def _has_type(value: Any, *dtypes: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype in dtypes
