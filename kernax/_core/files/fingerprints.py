"""What tells one function from another, in a file that cannot hold its code."""

import dis
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import is_traced, on_host
from kernax._core.record import _Function

# Bytecode is compared only between equal versions of Python.
PYTHON = f"{sys.implementation.name}{sys.version_info.major}.{sys.version_info.minor}"


def fingerprint(function: Any) -> dict[str, str]:
    """Digests of the names and numbers that a function uses, and of its bytecode as well.

    They ignore its own name, its variables' names, its comments and its place.
    """
    words = list(_words(function, set()))
    portable = sorted({word for is_bytecode, word in words if not is_bytecode})
    return {"uses": _digest(portable), PYTHON: _digest([word for _, word in words])}


def same_fingerprint(function: Any, stored: dict[str, str]) -> bool:
    return all(stored.get(kind, digest) == digest for kind, digest in fingerprint(function).items())


def _digest(words: list[str]) -> str:
    return hashlib.sha256(repr(words).encode()).hexdigest()[:16]


def _words(value: Any, seen: set[int]) -> Iterator[tuple[bool, str]]:
    """Its description. Other libraries' functions count by name, since their code changes."""
    if value is None or isinstance(value, int | float | str | np.generic):
        yield False, str(value)
    elif isinstance(value, np.ndarray | jax.Array):
        if not is_traced(value) and isinstance(value.dtype, np.dtype) and value.dtype != object:
            yield False, hashlib.sha256(on_host(value).tobytes()).hexdigest()
    elif isinstance(value, _Function):
        yield from _words(value.__wrapped__, seen)
    elif isinstance(value, functools.partial):
        for part in value.func, value.args, value.keywords:
            yield from _words(part, seen)
    elif inspect.ismethod(value):
        yield from _words((value.__func__, value.__self__), seen)
    elif not jax.tree_util.all_leaves([value]):
        for leaf in jax.tree.leaves(value):
            yield from _words(leaf, seen)
    elif id(value) not in seen and not inspect.ismodule(value):
        seen.add(id(value))
        yield from _of_object(value, seen)


def _of_object(value: Any, seen: set[int]) -> Iterator[tuple[bool, str]]:
    is_wrapper = inspect.isfunction(value) and hasattr(value, "__wrapped__")
    if is_wrapper and getattr(inspect.getmodule(value), value.__name__, None) is not value:
        yield False, "transformed"  # As by `jax.grad`, which takes its argument's name.
    inner = inspect.unwrap(value) if callable(value) else value
    if inspect.isfunction(inner) and not _is_installed(inner):
        yield from _of_function(inner, seen)
    elif inner is not value and not inspect.isfunction(inner):
        yield from _words(inner, seen)
    elif hasattr(inner, "__name__"):
        yield False, inner.__name__
    else:
        yield False, type(inner).__name__
        if callable(inner) and inspect.isfunction(type(inner).__call__):
            yield from _words(type(inner).__call__, seen)
        for _, attribute in sorted(getattr(inner, "__dict__", {}).items()):
            yield from _words(attribute, seen)


def _is_installed(function: Any) -> bool:
    package = (function.__module__ or "").partition(".")[0]
    return package in ("jax", "numpy", "scipy", "kernax", "optax", "flax", "equinox")


def _of_function(function: Any, seen: set[int]) -> Iterator[tuple[bool, str]]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def of_code(code: CodeType) -> Iterator[tuple[bool, str]]:
        for step in dis.get_instructions(code):
            yield True, step.opname
            if isinstance(step.argval, CodeType):
                yield from of_code(step.argval)
            elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                # Versions of Python agree on fractions, but not on how to hold other constants.
                constant = sorted(step.argval, key=repr) if type(step.argval) is frozenset else None
                yield type(step.argval) is not float, repr(constant or step.argval)
            elif step.opname == "LOAD_GLOBAL":
                yield from _words(function.__globals__.get(step.argval, step.argval), seen)
            elif step.opname == "LOAD_DEREF" and step.argval in cells:
                yield from _words(cells[step.argval].cell_contents, seen)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                yield False, step.argval
            else:
                yield True, str(step.arg)

    yield from of_code(function.__code__)
    yield from _words((function.__defaults__ or (), function.__kwdefaults__ or {}), seen)
