"""The folder in which a sweep keeps its finished simulations."""

import functools
import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from kernax._core.files.loading import load
from kernax._core.files.record_names import is_ours
from kernax._core.files.saving import save
from kernax._core.inputs.arrays import any_traced, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.record import Record, fields_of, records_in
from kernax.bandits._simulator.pausing import describe, require_same_identity
from kernax.bandits._simulator.results import Simulation
from kernax.bandits._sweeps.grids import Grid

Place = tuple[int, int, int, int]
"""The numbers of a policy, of an environment, and of a member of each one's grid."""


class Folder:
    """`experiment.npz` describes the sweep, and each simulation has a file of its own."""

    def __init__(
        self, path: str | os.PathLike[str], sides: dict[str, dict[Hashable, Grid]], **options: Any
    ) -> None:
        grids = [grid for side in sides.values() for grid in side.values()]
        if any_traced((options, [grid.members for grid in grids])):
            raise TypeError("path= needs concrete arguments: call sweep outside jit and vmap.")
        self._path = Path(path)
        self._path.mkdir(parents=True, exist_ok=True)
        identity, description = dict(_identity(sides, options)), self._path / "experiment.npz"
        if description.exists():
            other = "holds another experiment, which differs in {}. Choose another path."
            require_same_identity(
                Checks(), load(description), identity, f"The folder {path} {other}"
            )
        elif any(self._path.glob("simulation-*.npz")):
            raise ValueError(f"The folder {path} holds simulations, but no experiment.npz.")
        else:
            save(description, identity)

    def _file(self, place: Place) -> Path:
        return self._path / f"simulation-{'-'.join(map(str, place))}.npz"

    def read(self, place: Place) -> Simulation | None:
        return load(self._file(place)) if self._file(place).exists() else None

    def write(self, place: Place, runs: Simulation) -> None:
        save(self._file(place), runs)


def _identity(sides: dict[str, dict[Hashable, Grid]], options: Any) -> Iterator[tuple[str, Any]]:
    for name, value in (options | {"precision": str(float_dtype())}).items():
        yield from describe(name, value)
    for side, grids in sides.items():
        yield f"{side} are {[(name, grid.axes) for name, grid in grids.items()]}", None
        members = [list(grid.members) for grid in grids.values()]
        yield from describe(side, members)
        for cls in dict.fromkeys(_users_classes(members)):  # An edit must not meet old results.
            for name, value in vars(cls).items():
                if not name.startswith("__") and name not in Record.__annotations__:
                    yield from describe(f"{cls.__name__}.{name}", _unwrapped(value))


def _unwrapped(value: Any) -> Any:
    if isinstance(value, functools.cached_property):
        return value.func
    return getattr(value, "fget", getattr(value, "__func__", value))


def _users_classes(tree: Any) -> Iterator[type]:
    for record in records_in(tree, Record):
        yield from (cls for cls in type(record).__mro__[:-1] if not is_ours(cls))
        yield from _users_classes(fields_of(record))
