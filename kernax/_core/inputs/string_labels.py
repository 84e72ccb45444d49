"""Labels that are strings, in a form that passes through `jit`."""

import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import is_traced, namespace
from kernax._core.record import Record, assemble, data, static


class StringLabels(Record):
    """An array of strings, held as their `places` among the sorted `names`. -1 is no answer.

    `==` compares it with strings, even in traced code, and `np.asarray` spells it out.
    """

    names: tuple[str, ...] = static()
    places: Any = data()

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array of strings."""
        return self.places.shape

    def tolist(self) -> Any:
        """The strings, in lists."""
        return np.asarray(self).tolist()

    def _set_by_data(self) -> Any:
        return self.names

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if np.any((places := np.asarray(self.places)) < 0):
            raise ValueError(
                "Some labels have no name, since their fit failed or their point is not finite. "
                "kx.check(model) tells which, and their .places are -1."
            )
        return np.asarray(np.array(self.names)[places], dtype)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __getitem__(self, index: Any) -> Any:
        part = self.replace(places=namespace(self.places, index).asarray(self.places)[index])
        return part if is_traced(part.places) else np.asarray(part)[()]

    def __eq__(self, other: object) -> Any:
        if (theirs := as_string_labels("The labels", other)) is None:
            raise TypeError(f"These labels are strings, and cannot be compared with {other!r:.80}.")
        places = theirs.among(self.names)
        xp = namespace(self.places, places)
        ours, places = xp.broadcast_arrays(self.places, places)
        return (ours == places) & (ours >= 0)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    __array_ufunc__ = None  # So that `strings == names` reaches `__eq__`.
    __hash__ = object.__hash__

    def among(self, names: tuple[str, ...]) -> Any:
        """The places among other `names`, or -1."""
        index = {name: place for place, name in enumerate(names)}
        table = np.array([*(index.get(name, -1) for name in self.names), -1], np.int32)
        return namespace(self.places).asarray(table)[self.places]


# An exported `predict` returns these, so its bytes must hold the names.
jax.export.register_pytree_node_serialization(
    StringLabels,
    serialized_name="kernax.StringLabels",
    serialize_auxdata=lambda static: json.dumps(static[0][0]).encode(),
    deserialize_auxdata=lambda text: tuple(json.loads(text)),
    from_children=lambda names, rest: assemble(StringLabels, {"names": names, "places": rest[0]}),
)


def as_string_labels(name: str, value: Any) -> StringLabels | None:
    """None unless `value` holds strings. A missing entry, such as NaN, gets the place -1."""
    if isinstance(value, StringLabels):
        return value
    if isinstance(value, list | tuple):
        if not any(isinstance(leaf, str | bytes) for leaf in jax.tree.leaves(value)):
            return None
        value = np.array(value, object)  # Or a NaN would become the word.
    elif isinstance(value, jax.Array):
        return None
    if (array := np.asarray(value)).dtype.kind not in "OSTU":
        return None
    items = (value if np.ma.is_masked(value) else array).ravel().tolist()
    items = [item.decode() if isinstance(item, bytes) else item for item in items]
    if not (names := sorted({str.__str__(item) for item in items if isinstance(item, str)})):
        return None
    for item in items:
        if not (isinstance(item, str) or item is None or str(item) in ("nan", "<NA>")):
            raise TypeError(f"{name} must hold strings or numbers, but holds both, as {item!r}.")
    index = {word: place for place, word in enumerate(names)}
    places = np.array([index.get(item, -1) for item in items], np.int32)
    return StringLabels(tuple(names), places.reshape(array.shape))
