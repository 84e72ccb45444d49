"""The names under which files and pickles store records."""

import sys
from typing import Any

_built_in: dict[str, type] = {}  # by stored name
_users: list[type] = []


def register(cls: type) -> None:
    """Called once for each subclass of `Record`, when it is defined."""
    if is_ours(cls):
        _built_in.setdefault(stored_name(cls), cls)
    else:
        _users.append(cls)


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("kernax.")


def stored_name(cls: type) -> str:
    """A built-in class's package and name, such as "kernels.Gaussian", whatever its module."""
    package, name = cls.__module__.split(".")[1], cls.__name__
    return name if package == "_core" else f"{package}.{name}"


def has_stored_name(cls: type) -> bool:
    find = built_in_tuple if issubclass(cls, tuple) else built_in
    return is_ours(cls) and find(stored_name(cls)) is cls


def built_in(name: str) -> Any:
    """The library's record of that stored name, or None."""
    _import_package_of(name)
    return _built_in.get(name)


def built_in_tuple(name: str) -> Any:
    """The same for a named tuple, such as a policy's state. Python has no hook to register one."""
    _import_package_of(name)
    tuples = (cls for cls in tuple.__subclasses__() if hasattr(cls, "_fields") and is_ours(cls))
    found = [cls for cls in tuples if stored_name(cls) == name]
    return found[0] if len(found) == 1 else None


def imported_records(module: str, name: str) -> list[type]:
    """The user's classes that this could name. Nothing is imported."""
    named = [cls for cls in _users if (cls.__module__, cls.__qualname__) == (module, name)]
    # A notebook cell that ran twice leaves two, of which the module holds the current one.
    current: Any = sys.modules.get(module)
    for part in name.split("."):
        current = getattr(current, "__dict__", {}).get(part)
    return [cls for cls in named if cls is current] or named


def _import_package_of(name: str) -> None:
    """The library imports each of its packages on first use."""
    if (package := name.partition(".")[0]) in sys.modules["kernax"].__all__:
        getattr(sys.modules["kernax"], package)
