"""Two boundaries that no import rule can see. `make lint` runs `python -m tests.boundaries`.

Only `kernax/kernels/` calls a kernel's private methods, and only `kernax/_backend/` asks a device
what it is. Ruff bans the functions and modules that tell the platform.
"""

import ast
import sys
from pathlib import Path

from kernax import Record
from kernax.kernels import Kernel

PACKAGE = Path(__file__).parent.parent / "kernax"
OF_A_DEVICE = {"platform", "device_kind", "compute_capability"}
# The modules of `_backend` that others may import hold these too, having imported them.
OF_THE_CHOICE = {"backend", "has_tensor_cores"}


def hooks():
    """The private methods and properties of the kernels, apart from those of every record."""
    classes, names = [Kernel], set()
    for cls in classes:
        classes += [c for c in cls.__subclasses__() if c.__module__.startswith("kernax.kernels.")]
        names |= {name for name, value in vars(cls).items() if hasattr(value, "__get__")}
    return {name for name in names - set(dir(Record)) if name[0] == "_" and name[-2:] != "__"}


def violations(package=PACKAGE):
    """A line for each place in this folder that crosses a boundary."""
    private, parts = hooks(), {}
    for path in sorted(package.rglob("*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        parts.setdefault(path.relative_to(package).parts[0], {})[path] = tree
    for part, trees in parts.items():
        namesakes = {name for tree in trees.values() for name in _members(tree)}
        for path, tree in trees.items():
            for node in ast.walk(tree):
                owner, name = _access(node)
                # Types are not inferred. If a class of the same package has a member of this name,
                # the owner is taken to be of that class, unless it is called a kernel.
                is_hook = name in private and (name not in namesakes or "kernel" in owner.lower())
                if part != "kernels" and is_hook and owner not in ("self", "cls", "super()"):
                    yield f"{path}:{node.lineno}: {owner}.{name} is private to kernax/kernels"
                asks = name in (
                    OF_THE_CHOICE if owner.startswith("kernax._backend") else OF_A_DEVICE
                )
                if part != "_backend" and asks and owner != "sys" and part != "demo.py":
                    yield f"{path}:{node.lineno}: only kernax/_backend may ask for {owner}.{name}"


def _access(node):
    """The source of an object, and the name that this node takes from it."""
    match node:
        case ast.Attribute(owner, name):
            return ast.unparse(owner), name
        case ast.Call(ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *_]):
            return ast.unparse(owner), name
        case ast.ImportFrom(str(module), names):
            return module, next((a.name for a in names if a.name in OF_THE_CHOICE), "")
    return "", ""


def _members(tree):
    """The methods and fields of a module's classes, other than its kernels."""
    for cls in ast.walk(tree):
        if isinstance(cls, ast.ClassDef) and not any(
            ast.unparse(base).split(".")[-1] in ("Kernel", "BlockKernel") for base in cls.bases
        ):
            for node in ast.walk(cls):
                match node:
                    case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                        yield name
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
