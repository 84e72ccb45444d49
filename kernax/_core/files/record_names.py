"""The names under which files and pickles store records."""

import sys
import weakref
from typing import Any

_records: "weakref.WeakKeyDictionary[type, None]" = weakref.WeakKeyDictionary()


def register(cls: type) -> None:
    _records[cls] = None


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("kernax.")


def stored_name(cls: type) -> str:
    """A built-in record's public name, such as "kernels.Gaussian", and a private one's likewise.

    It does not change when a class moves within its package.
    """
    package, name = cls.__module__.split(".")[1], cls.__name__
    return name if package == "_core" else f"{package}.{name}"


def all_records() -> list[type]:
    """Every subclass of `Record`, in the order of definition."""
    library = sys.modules["kernax"]
    for name in library.__all__:
        getattr(library, name)
    return list(_records)


def built_in(name: str, *, named_tuple: bool = False) -> Any:
    """The library's one record or named tuple of that stored name, or None."""
    package, _, short = name.rpartition(".")
    if package in (library := sys.modules["kernax"]).__all__:
        getattr(library, package)  # Its packages are imported on first use.
    tuples = (cls for cls in tuple.__subclasses__() if hasattr(cls, "_fields"))
    found = [
        cls
        for cls in (tuples if named_tuple else list(_records))
        if cls.__name__ == short and is_ours(cls) and stored_name(cls) == name
    ]
    return found[0] if len(found) == 1 else None


def has_stored_name(cls: type) -> bool:
    return is_ours(cls) and built_in(stored_name(cls), named_tuple=issubclass(cls, tuple)) is cls


def imported_records(module: str, name: str) -> list[type]:
    """The user's classes that this could name. Nothing is imported."""
    named = [
        cls
        for cls in list(_records)
        if (cls.__module__, cls.__qualname__) == (module, name) and not is_ours(cls)
    ]
    if len(named) < 2:
        return named
    # A notebook cell that ran twice leaves two, of which the module holds the current one.
    current: Any = sys.modules.get(module)
    for part in name.split("."):
        current = getattr(current, "__dict__", {}).get(part)
    return [cls for cls in named if cls is current] or named
