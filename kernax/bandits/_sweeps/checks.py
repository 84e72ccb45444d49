"""The checks of a whole sweep, which come before its first simulation."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.record import Record
from kernax.bandits._interface import Policy, Problem
from kernax.bandits._simulator.failure import advising_static
from kernax.bandits._simulator.horizon import stage_horizon
from kernax.bandits._simulator.setup import Setup, set_up
from kernax.bandits._simulator.simulate import check_schedule
from kernax.bandits._sweeps.grids import Axes, Grid, settings_of, title_of

_LESS = "Lower n_runs or checkpoints, or split the runs with first_run=."


class Entry(NamedTuple):
    """One named policy or environment of a sweep."""

    name: Hashable
    axes: Axes
    members: tuple[Any, ...]
    titles: list[str]
    alike: list[list[int]]  # The groups of members that differ only in their numbers.


def entries_of(grids: dict[Hashable, Grid]) -> list[Entry]:
    entries = []
    for name, grid in grids.items():
        groups: dict[Hashable, list[int]] = {}
        for number, member in enumerate(grid.members):
            groups.setdefault(_form(member), []).append(number)
        titles = [title_of(name, setting) for setting in settings_of(grid.axes)]
        entries.append(Entry(name, grid.axes, grid.members, titles, list(groups.values())))
    return entries


def _form(member: Any) -> Hashable:
    if not isinstance(member, Record | jax.tree_util.Partial):
        return id(member)
    leaves, structure = jax.tree.flatten(member)
    return structure, tuple((np.shape(leaf), jax.numpy.result_type(leaf)) for leaf in leaves)


@contextlib.contextmanager
def naming(*titles: str) -> Iterator[None]:
    """Say in an error which member of the sweep it is about."""
    try:
        yield
    except Exception as error:
        error.add_note(f"In the sweep, this is {' against '.join(titles)}.")
        raise


def check_sweep(
    key: jax.Array, rows: list[Entry], columns: list[Entry], first_run: ArrayLike, options: Any
) -> int:
    """Raise what any of the simulations would raise before its first step. Returns their number."""
    horizon, n_runs = options["horizon"], options["n_runs"]
    n_times = len(check_schedule(Checks(), horizon, options["checkpoints"], options["discount"])[0])
    n_policies, n_environments = (sum(len(e.members) for e in side) for side in (rows, columns))
    require_room("The sweep", 4 * n_policies * n_environments * n_runs * n_times, _LESS)
    for row in rows:
        for policy, title in zip(row.members, row.titles, strict=True):
            with naming(title):
                require_type("policy", policy, Policy, "kx.bandits.UCB1()")
                Checks().record("policy", policy)

    for column in columns:
        budgets: set[bool] = set()

        def note_budget(problem: Problem, budgets: set[bool] = budgets) -> int:
            budgets.add(problem.budget is None)
            return 0

        setups: list[Setup] = []
        for environment, title in zip(column.members, column.titles, strict=True):
            with naming(title), advising_static(environment):
                setups.append(
                    set_up(Checks(), key, environment, horizon, 1, first_run, note_budget, _LESS)
                )
        if len(budgets) > 1:
            raise ValueError(f"In the grid {column.name}, all or none must have a budget.")
        for row in rows:
            for (left, *_), (right, *_) in itertools.product(row.alike, column.alike):
                with (
                    naming(row.titles[left], column.titles[right]),
                    advising_static(row.members[left]),
                ):
                    stage_horizon(horizon, setups[right], row.members[left])
    return n_policies * n_environments
