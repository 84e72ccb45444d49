"""Policies and environments by name, each for every combination of some parameters."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import any_traced

Axes = tuple[tuple[str, tuple[Hashable, ...]], ...]
"""Each parameter's name, and the labels of its values."""

_MOST_MEMBERS = 10**6


@dataclasses.dataclass(frozen=True)
class Grid:
    """What `grid` returns: its `axes`, and its `members` with the last axis changing fastest."""

    axes: Axes
    members: tuple[Any, ...] = dataclasses.field(repr=False)


def grid(make: Callable[..., Any], /, **parameters: Iterable[Any] | Mapping[Any, Any]) -> Grid:
    """`make(**setting)` for each combination of the `parameters`, for `sweep`.

    `make` is the class of a policy or an environment, or any function that returns one. Each
    parameter is a list of values, or a dict of them by the labels that the results should show.

    >>> kx.bandits.grid(kx.bandits.SlidingWindowUCB, window=[100, 1000], scale=[0.5, 1.0])
    Grid(axes=(('window', (100, 1000)), ('scale', (0.5, 1.0))))
    """
    if not callable(make):
        raise TypeError(f"grid takes a class or a function first, such as UCB1, not {make!r:.80}.")
    axes = {name: _by_label(name, values) for name, values in parameters.items()}
    if np.prod([len(axis) for axis in axes.values()], dtype=float) > _MOST_MEMBERS:
        raise ValueError(f"A grid may have at most {_MOST_MEMBERS:,} combinations.")
    settings = itertools.product(*(axis.values() for axis in axes.values()))
    members = tuple(make(**dict(zip(axes, setting, strict=True))) for setting in settings)
    return Grid(tuple((name, tuple(axis)) for name, axis in axes.items()), members)


def _by_label(name: str, values: Any) -> dict[Hashable, Any]:
    if any_traced(values):
        raise TypeError(f"The values of {name} are labels too, so they cannot be traced.")
    values = np.asarray(values) if isinstance(values, jax.Array) else values
    if np.iterable(values) and not isinstance(values, str | set | Mapping):
        values = list(values)
    if not isinstance(values, list | Mapping) or not values:
        raise TypeError(f"{name} must be a list of at least one value, but is {values!r:.80}.")
    named = values.items() if isinstance(values, Mapping) else zip(values, values, strict=True)
    axis = {_label(label): _plain(value) for label, value in named}
    if len(axis) < len(values):
        raise ValueError(f"Two values of {name} look alike. Remove one, or name them in a dict.")
    return axis


def _plain(value: Any) -> Any:
    """A number as Python's, and as it was typed: float32's 0.1 is 0.1."""
    if not isinstance(value, np.generic | np.ndarray | jax.Array) or value.ndim:
        return value
    number = np.asarray(value)[()]
    return float(str(number)) if number.dtype.kind == "f" else number.item()


def _label(value: Any) -> Hashable:
    value = _plain(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | jax.Array | list | tuple):
        return str([_label(item) for item in value])
    if isinstance(value, functools.partial):
        named = [f"{name}={_label(item)}" for name, item in value.keywords.items()]
        return f"{_label(value.func)}({', '.join([*(str(_label(a)) for a in value.args), *named])})"
    # An address would differ in the next process.
    return getattr(value, "__name__", None) or re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))


def as_grids(name: str, given: Any) -> dict[Hashable, Grid]:
    """One side of a sweep, from a dict by name, a list, or one alone."""
    if not isinstance(given, Mapping):
        items = list(given) if isinstance(given, list | tuple) else [given]
        counts = collections.Counter(map(_kind, items))
        names = [_kind(item) if counts[_kind(item)] == 1 else _label(item) for item in items]
        if len(set(names)) < len(names):
            raise ValueError(f"Two of the {name} look alike. Name them in a dict.")
        given = dict(zip(names, items, strict=True))
    if not given:
        raise ValueError(f"{name} must hold at least one, but is empty.")
    if not all(isinstance(_plain(key), int | float | str) for key in given):
        raise TypeError(f"The names of the {name} must be strings or numbers.")
    return {_plain(key): v if isinstance(v, Grid) else Grid((), (v,)) for key, v in given.items()}


def _kind(item: Any) -> str:
    first = item.members[0] if isinstance(item, Grid) else item
    return getattr(first, "__name__", type(first).__name__)


def settings_of(axes: Axes) -> list[dict[str, Hashable]]:
    """The labels of each member, in order."""
    names = [name for name, _ in axes]
    combinations = itertools.product(*(labels for _, labels in axes))
    return [dict(zip(names, labels, strict=True)) for labels in combinations]


def title_of(name: Hashable, setting: dict[str, Hashable]) -> str:
    shown = {axis: f"{v:g}" if isinstance(v, float) else v for axis, v in setting.items()}
    return ", ".join([str(name), *(f"{axis} = {label}" for axis, label in shown.items())])
