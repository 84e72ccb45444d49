"""Padding to a few sizes, so that a new number of rows is seldom a new program.

A row of weight 0 changes no fit, and a coefficient of 0 no prediction. So a concrete call adds such
rows, and trims its results, both in NumPy. A fit that takes a key cannot: its draws depend on n.

    pad = padding_for(sample.x, kernel, sample, y)
    model = pad.trim(_fit(kernel, sample.padded(pad), pad.copies(y)))

    values, sound = on_new_points(_predict, model, x, finite)

A model names its fields that have an entry for each fitted row in `_per_row`. The size depends on
the arguments alone, so a call gives the same bits whatever came before it.
"""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import Points, count, point_size, split_parts
from kernax._core.record import Record, assemble, fields_of
from kernax._core.transforms.blocks import n_blocks
from kernax._core.transforms.interrupt import is_outermost
from kernax._core.transforms.own_code import is_built_in

T = TypeVar("T")

GRAIN = 128
# Padding to the first grain may waste this many multiply-adds, which take about 0.1 ms.
_FREE_WORK = 2**22
# An array with more numbers than this is not worth copying at every call.
_MOST_COPIED = 2**22


class Fill(enum.Enum):
    """What an array holds in the places that are added, and along which axes."""

    COPIES = "copies", (0,)  # Zeros would not do for points: a kernel may be undefined there.
    ZEROS = "zeros", (0,)
    ZERO_COLUMNS = "zeros", (1,)
    IDENTITY = "identity", (-2, -1)  # Of square factors.


class Padding(NamedTuple):
    """From `n` rows to `size`. If they are equal, each method returns what it is given."""

    n: int
    size: int

    def copies(self, tree: T) -> T:
        """With copies of rows from all over, which leave their mean about where it was."""
        return self.extend(Fill.COPIES, tree)

    def zeros(self, tree: T) -> T:
        return self.extend(Fill.ZEROS, tree)

    def model(self, model: T) -> T:
        """With rows that change none of its answers."""
        return model if self.n == self.size else _map_rows(self.extend, model)

    def extend(self, fill: Fill, tree: T) -> T:
        def extended(leaf: np.ndarray) -> np.ndarray:
            added, shape = np.arange(self.n, self.size), np.array(leaf.shape)
            if fill is Fill.COPIES:
                return np.concatenate([leaf, leaf[(added - self.n) * self.n // len(added)]])
            shape[list(fill.value[1])] = self.size
            larger = np.zeros(shape, leaf.dtype)
            larger[tuple(map(slice, leaf.shape))] = leaf
            if fill is Fill.IDENTITY:
                larger[..., added, added] = 1
            return larger

        return self._map(extended, tree)

    def trim(self, result: T, fill: Fill = Fill.ZEROS) -> T:
        """A model without the added rows, or else arrays without them along the axes of `fill`."""

        def trimmed(leaf: np.ndarray) -> jax.Array:
            places = [slice(None)] * leaf.ndim
            for axis in fill.value[1]:
                assert leaf.shape[axis] == self.size, "This array was not padded."
                places[axis] = slice(self.n)
            return jax.device_put(np.ascontiguousarray(leaf[tuple(places)]))

        if self.n < self.size and hasattr(result, "_per_row"):
            return _map_rows(lambda fill, value: self.trim(value, fill), result)
        return self._map(trimmed, result)

    def _map(self, function: Callable[[np.ndarray], Any], tree: T) -> T:
        if self.n == self.size:
            return tree
        return jax.tree.map(lambda v: function(np.asarray(v)) if np.ndim(v) else v, tree)


def padded_size(n: int, work: int = 1) -> int:
    """A multiple of `GRAIN`, and one of 16 sizes an octave. A row costs `work` multiply-adds."""
    if n > GRAIN:
        grain = max(GRAIN, 2 ** (n - 1).bit_length() // 32)
        return n_blocks(n, grain) * grain
    return min(GRAIN, 2 ** (max(n, _FREE_WORK // work // 2 + 1) - 1).bit_length())


def padding_for(x: Points, *others: PyTree, dense: bool = False, work: int = 0) -> Padding:
    """That of a fit on `x`, whose kernel, mesh and other arguments are `others`.

    There is none under a transformation, for arrays that were placed on devices, or where a row
    may be costly: for encoded points, and for a user's code. A `dense` fit keeps an n × n array.
    """
    n, width = count(x), point_size(x)
    # A row of targets or of coefficients may be far wider than a point, and so may one of results.
    shapes = [leaf.shape for leaf in jax.tree.leaves(others) if getattr(leaf, "ndim", 0)]
    widest = max((math.prod(shape[1:]) for shape in shapes), default=1)
    size = padded_size(n, max(work or GRAIN * width, widest, 1))
    width = max([width, *(math.prod(shape[1:]) for shape in shapes if shape[0] == n)])
    if n in (0, size) or size * (max(size, width) if dense else width) > _MOST_COPIED:
        return Padding(n, n)
    plain = not any(isinstance(part, Record) for part in split_parts(x)[0]) and is_built_in(others)
    free = plain and is_outermost() and all(map(_is_unplaced, jax.tree.leaves((x, others))))
    return Padding(n, size if free else n)


def padding_of(model: Any, *others: PyTree) -> Padding:
    """That of a model's own rows, in a call whose other arguments are `others`."""
    fields = _per_row(model)
    points = [value for fill, value in fields if fill is Fill.COPIES]
    if not points:
        return Padding(0, 0)
    return padding_for(points[0], model, others, dense=any(f is Fill.IDENTITY for f, _ in fields))


def padded(model: T, *others: PyTree) -> T:
    return padding_of(model, *others).model(model)


def on_new_points(core: Callable[..., Any], model: Any, x: Points, finite: Any, *rest: Any) -> Any:
    """`core(model, x, finite, *rest)`, whose arrays are scalars or have a row for each point."""
    model = padded(model, x, rest)
    work = max(np.size(leaf) for leaf in (1, *jax.tree.leaves(model)))
    pad = padding_for(x, model, rest, work=work)
    return pad.trim(core(model, *pad.copies((x, finite)), *rest))


def _is_unplaced(leaf: Any) -> bool:
    return not (isinstance(leaf, jax.Array) and leaf.committed)


def _per_row(model: Any) -> list[tuple[Fill, Any]]:
    """The fields that `model` names, and those of the models that it holds."""
    if not hasattr(model, "_per_row"):
        return []
    fills = model._per_row
    found: list[tuple[Fill, Any]] = []
    for name, value in vars(model).items():
        if value is not None:
            found += [(fills[name], value)] if name in fills else _per_row(value)
    return found


def _map_rows(function: Callable[[Fill, Any], Any], model: Any) -> Any:
    if not hasattr(model, "_per_row"):
        return model
    fills = model._per_row
    fields = {
        name: function(fills[name], value) if name in fills else _map_rows(function, value)
        for name, value in fields_of(model).items()
    }
    return assemble(type(model), fields)
