"""Whether a value runs only the library's code. A user's may hide tracers, or be very slow."""

from typing import Any

from kernax._core.files.record_names import is_ours


def is_built_in(node: Any) -> bool:
    """Whether `node`, with all that it holds, has no function or record of the user's."""
    if isinstance(node, tuple | list | dict) and not callable(node):
        return all(map(is_built_in, node.values() if isinstance(node, dict) else node))
    if hasattr(type(node), "__dataclass_fields__"):
        return is_ours(type(node)) and all(map(is_built_in, vars(node).values()))
    return not callable(node)
