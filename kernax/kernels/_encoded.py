"""What encoded strings, sets and graphs have in common."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree, namespace
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.record import Record, data
from kernax._core.subsets import take


class Encoded(Record):
    """Objects of different sizes, as padded arrays with one row an object."""

    _intact: Any = data()
    """`(n,)` float zeros. A traced index out of range leaves NaN here, which the checks see."""

    def __len__(self) -> int:
        return len(self._intact)

    def __getitem__(self, index: Any) -> Self:
        """One object, for `kernel(a, b)`, or those at a slice, at indices or under a mask."""
        return take(self, np.arange(len(self))[index] if isinstance(index, slice) else index)

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{','.join(map(str, np.shape(self._intact)))}]"

    def _concatenate(self, parts: Sequence[Self]) -> Self:
        raise NotImplementedError


def require_encoded(kernel: Any, name: str, x: Points, kind: type) -> None:
    if not isinstance(x, kind):
        raise TypeError(
            f"The points of {type(kernel).__name__} must come from kx.kernels.encode_"
            f"{kind.__name__.lower()}, but {name} is of type {type(x).__name__}."
        )


def as_list(name: str, value: Any, each: str) -> list[Any]:
    """The objects that a user hands to an encoder."""
    if hasattr(value, "columns"):  # Iterating over a table gives the names of its columns.
        raise TypeError(
            f"{name} must be a sequence with one entry for each {each}, but is a table. "
            "Pass one of its columns, or its rows as table.to_numpy()."
        )
    if isinstance(value, str | bytes | dict) or hasattr(value, "adj") or not _is_iterable(value):
        raise TypeError(
            f"{name} must be a sequence with one entry for each {each}, but is {value!r:.80}. "
            f"Put a single {each} in a list."
        )
    if hasattr(value, "__len__"):
        require_padded_room(name, len(value), 1)
    return list(value)


def require_padded_room(name: str, n: int, width: int, numbers: int = 1) -> None:
    """Refuse n objects that are padded to `width` entries, of which each takes these `numbers`."""
    require_room(
        f"Encoding {name}, {n:,} objects that are each padded to {width:,} entries,",
        n * round_up(width) * numbers,
        "Encode fewer at a time, or split or leave out the largest.",
    )


def round_up(size: Any, multiple: int = 8) -> int:
    """A padded size. Sets of similar objects then share their shapes, and a compiled program."""
    return max(1, -(-int(size) // multiple)) * multiple


def padded(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The entries of all objects, listed one object after another, as rows padded with zeros."""
    width = round_up(sizes.max(initial=0))
    rows = np.zeros((len(sizes), width), values.dtype)
    rows[np.arange(width) < sizes[:, None]] = values
    return rows


def stack_padded(parts: Sequence[PyTree]) -> PyTree:
    """The rows of several trees, with each `(n, width)` leaf padded to the widest with zeros."""

    def stack(*leaves: Any) -> Any:
        xp = namespace(*leaves)
        if leaves[0].ndim == 1:
            return xp.concatenate(leaves)
        width = max(leaf.shape[1] for leaf in leaves)
        return xp.concatenate([xp.pad(a, ((0, 0), (0, width - a.shape[1]))) for a in leaves])

    return jax.tree.map(stack, *parts)


def sizes_of(sizes: jax.Array) -> jax.Array:
    """Sizes that are safe to loop over: a row taken from outside the set has a negative one."""
    return jnp.maximum(sizes, 0).astype(np.int32)


def _is_iterable(value: Any) -> bool:
    try:
        iter(value)
    except TypeError:
        return False
    return True
