"""The public API equals its snapshot, so that no change to it goes unnoticed.

After a deliberate change, rewrite the snapshot with `python -m tests.test_public_api`.
"""

import dataclasses
import difflib
import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import kernax as kx
from kernax._core.record import marks

SNAPSHOT = Path(__file__).with_name("public_api.txt")
OPERATOR = re.compile(r"__(call|getitem|iter|len|neg|r?(add|sub|mul|matmul|truediv|pow))__")


def packages():
    found = [info.name for info in pkgutil.iter_modules(kx.__path__) if info.ispkg]
    return [kx, *(importlib.import_module(f"kernax.{n}") for n in sorted(found) if n[0] != "_")]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("kernax")


def signature(function, *, method=False):
    """Names, kinds and defaults. Annotations print differently in each Python, and are left out."""
    parameters = list(inspect.signature(function).parameters.values())[method:]
    bare = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return str(inspect.Signature(bare)).replace(repr(dataclasses.MISSING), "MISSING")


def members(cls):
    """The fields and methods that `cls` has from kernax, unless a public base lists the same."""
    if issubclass(cls, enum.Enum):
        return {member.name: f" = {member.value}" for member in cls}
    found = {}
    for base in filter(is_ours, cls.__mro__[::-1]):
        for name, value in vars(base).items():
            if isinstance(value, property):
                found[name] = ": property"
            elif isinstance(value, classmethod | staticmethod):
                found[name] = f"{signature(getattr(base, name))}: {type(value).__name__}"
            elif inspect.isfunction(value):  # scikit-learn puts its own into subclasses.
                found |= {name: signature(value, method=True)} if is_ours(value) else {}
            elif not name.startswith(("_", "set_")):
                found[name] = ": attribute"
    if kx.Record in cls.__mro__[1:]:
        found |= {name: f": {mark}" for name, mark in marks(cls).items()}
    elif dataclasses.is_dataclass(cls):  # An estimator, whose signature has its parameters.
        found = {name: text for name, text in found.items() if name not in cls.__dataclass_fields__}
    return {n: text for n, text in found.items() if n[0] != "_" or OPERATOR.fullmatch(n)}


def describe_class(cls, names):
    bases = [base for base in cls.__mro__[1:] if base in names]
    made_here = is_ours(cls.__init__) and not issubclass(cls, enum.Enum)
    call = signature(cls.__init__, method=True) if made_here else ""
    yield f"class {names[cls]}{call}" + (f" <- {names[bases[0]]}" if bases else "")
    inherited = members(bases[0]) if bases else {}
    for name, text in sorted(members(cls).items()):
        if inherited.get(name) != text:
            yield f"    .{name}{text}"


def describe():
    public = {
        f"{package.__name__.replace('kernax', 'kx', 1)}.{name}": getattr(package, name)
        for package in packages()
        for name in sorted(package.__all__)
    }
    classes = {value: name for name, value in public.items() if inspect.isclass(value)}
    lines = ["# Written by `python -m tests.test_public_api`."]
    for name, value in public.items():
        if inspect.isclass(value):
            lines += describe_class(value, classes)
        elif callable(value):
            lines.append(f"def {name}{signature(value)}")
        elif not inspect.ismodule(value):
            lines.append(f"{name} = {value!r}")
    return lines


def test_the_api_equals_its_snapshot():
    before = SNAPSHOT.read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(before, describe(), "snapshot", "now", lineterm=""))
    assert not changes, f"{changes}\nIf this is meant, run `python -m tests.test_public_api`."


def test_a_package_shows_only_what_it_lists():
    for package in packages():
        others = {name for name in dir(package) if name[0] != "_"} - set(package.__all__)
        assert not [name for name in others if is_ours(getattr(package, name))], package.__name__


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe()) + "\n", encoding="utf-8")
