"""Every policy against every environment, with the same random numbers."""

import contextlib
import itertools
import math
import os
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import (
    ArrayLike,
    PyTree,
    any_traced,
    as_array,
    as_key,
    as_size,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import as_flag
from kernax._core.record import Record
from kernax._core.status import Status, check
from kernax._core.transforms.interrupt import is_outermost
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._simulator.results import Simulation
from kernax.bandits._simulator.setup import always_compiled
from kernax.bandits._simulator.simulate import simulate
from kernax.bandits._sweeps.checks import Entry, check_sweep, entries_of, naming
from kernax.bandits._sweeps.folder import Folder, Place
from kernax.bandits._sweeps.grids import as_grids
from kernax.bandits._sweeps.results import Sweep, at


@always_compiled
def sweep(
    key: jax.Array,
    policies: Any,
    environments: Any,
    *,
    horizon: int,
    n_runs: int = 1,
    checkpoints: int | ArrayLike = 100,
    discount: ArrayLike | None = None,
    first_run: int = 0,
    path: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Sweep:
    """`simulate` each of the `policies` against each of the `environments`, all with one key.

    Each side is a dict by name, a list, or one alone, and any of its entries may be a `grid`. The
    members of a grid that differ only in their numbers share one compiled program. All pairs are
    checked before the first is played.

    Args:
        key: The source of all chance.
        policies: The policies.
        environments: The environments, or functions of a key that draw one for each run.
        horizon: The number of steps.
        n_runs: The number of runs of each simulation.
        checkpoints: As in `simulate`.
        discount: As in `simulate`.
        first_run: The number of the first run, for jobs that `join` puts together.
        path: A folder in which to keep each finished simulation, so that the same call does not
            play it again. One that holds another experiment, or another job, is refused.
        mesh: Devices to divide the runs among.
        progress: Whether to show a progress bar.

    >>> b = kx.bandits
    >>> policies = {"UCB1": b.UCB1(), "greedy": b.grid(b.EpsilonGreedy, epsilon=[0.01, 0.1])}
    >>> arms = {"two arms": b.grid(lambda gap: b.Bernoulli([0.5, 0.5 + gap]), gap=[0.1, 0.2, 0.4])}
    >>> result = b.sweep(jax.random.key(0), policies, arms, horizon=200, n_runs=8)
    >>> result["greedy", "two arms"].regret.shape
    (2, 3, 8, 100)
    """
    key, progress = as_key(key), as_flag("progress", progress)
    grids = {"policies": as_grids("policies", policies)}
    grids["environments"] = as_grids("environments", environments)
    rows, columns = map(entries_of, grids.values())
    options = {
        "horizon": as_size("horizon", horizon),
        "n_runs": as_size("n_runs", n_runs),
        "checkpoints": _constant("checkpoints", checkpoints),
        "discount": None if discount is None else _constant("discount", discount),
    }
    total = check_sweep(key, rows, columns, first_run, options)
    folder = None if path is None else Folder(path, grids, key=key, first_run=first_run, **options)
    with _bar(total) if progress else contextlib.nullcontext() as bar:
        player = _Player(key, first_run, options | {"mesh": mesh}, folder, bar)
        pairs = itertools.product(enumerate(rows), enumerate(columns))
        cells = [player.play_cell((i, j), row, column) for (i, row), (j, column) in pairs]
    names = (tuple((entry.name, entry.axes) for entry in side) for side in (rows, columns))
    return Sweep(*names, cells)  # type: ignore[call-arg, arg-type]


def _constant(name: str, value: ArrayLike) -> Hashable:
    array = as_array(name, value)
    if is_traced(array) or array.ndim > 1:
        raise TypeError(f"{name} of a sweep must be a concrete number, or a list of them.")
    return tuple(array.tolist()) if array.ndim else array.item()


def _bar(total: int) -> Any:
    from tqdm.auto import tqdm  # Here, since it is slow to import and seldom needed.

    return tqdm(desc="sweep", total=total, unit="simulation")


class _Player(NamedTuple):
    key: jax.Array
    first_run: ArrayLike
    options: dict[str, Any]
    folder: Folder | None
    bar: Any

    def play_cell(self, cell: tuple[int, int], row: Entry, column: Entry) -> Simulation:
        """One policy's grid against one environment's."""
        shape = tuple(len(labels) for _, labels in (*row.axes, *column.axes))
        pulls = self.options["horizon"] * self.options["n_runs"]
        is_alone = is_outermost() and pulls >= sizes().rollouts.alone
        sides = [
            [[m] for m in range(len(e.members))] if is_alone else e.alike for e in (row, column)
        ]
        batches = list(itertools.product(sides[0], sides[1]))
        if len(batches) == 1 and self.folder is None and math.prod(shape) > 1:
            return self._play_together(row, column, *batches[0], shape)
        members: dict[Place, Simulation] = {}
        for left, right in batches:
            places = [(*cell, *pair) for pair in itertools.product(left, right)]
            found: list[Any] = [self.folder and self.folder.read(place) for place in places]
            if all(runs is not None for runs in found):
                self._count(len(found))
            else:
                found = self._play_apart(row, column, left, right)
                for place, runs in zip(places, found, strict=True):
                    if self.folder is not None:
                        self.folder.write(place, runs)
            members.update(zip(places, found, strict=True))
        return _stack([members[place] for place in sorted(members)], shape)

    def _count(self, finished: int) -> None:
        if self.bar is not None:
            self.bar.update(finished)

    def _play_apart(
        self, row: Entry, column: Entry, left: list[int], right: list[int]
    ) -> list[Simulation]:
        size = len(left) * len(right)
        if size == 1:
            return [self._play_one(row, column, left[0], right[0])]
        batch = jax.tree.map(on_host, self._play_together(row, column, left, right, (size,)))
        return [at(batch, (i,)) for i in range(size)]

    def _play_one(self, row: Entry, column: Entry, left: int, right: int) -> Simulation:
        sides = row.members[left], column.members[right]
        with naming(row.titles[left], column.titles[right]):
            runs = simulate(self.key, *sides, first_run=self.first_run, **self.options)
        self._count(1)
        return runs

    def _play_together(
        self, row: Entry, column: Entry, left: list[int], right: list[int], shape: tuple[int, ...]
    ) -> Simulation:
        """Members that are alike, as one `vmap` whose axes are given this `shape`."""
        sides = (_batch([e.members[m] for m in own]) for e, own in ((row, left), (column, right)))
        trees, axes = zip(*sides, strict=True)
        plan = (len(left), len(right)), axes, shape, tuple(self.options.items())
        batch = _side_by_side(plan, self.key, self.first_run, *trees)
        if not is_traced(batch.info.status):
            failed = on_host(batch.info.status).reshape(len(left), -1) != Status.CONVERGED
            for i, j in np.argwhere(failed)[:1]:
                self._play_one(row, column, left[i], right[j])  # Alone, it raises with the cause.
                check(batch)
        self._count(math.prod(shape))
        return batch


def _batch(members: list[PyTree]) -> tuple[PyTree, tuple[int | None, ...]]:
    """Members that are alike as one, with an axis in the leaves that differ; and those axes."""
    members = [m if isinstance(m, Record) else jax.tree_util.Partial(m) for m in members]
    leaves, axes = [], []
    for parts in zip(*map(jax.tree.leaves, members), strict=True):
        same = all(p is parts[0] or _equal(p, parts[0]) for p in parts)
        leaves.append(parts[0] if same else _stack_leaves(parts))
        axes.append(None if same else 0)
    return jax.tree.unflatten(jax.tree.structure(members[0]), leaves), tuple(axes)


def _equal(a: ArrayLike, b: ArrayLike) -> bool:
    return not isinstance(a, jax.Array) and not isinstance(b, jax.Array) and np.array_equal(a, b)


def _stack_leaves(parts: Any) -> ArrayLike:
    return (jnp if any(isinstance(part, jax.Array) for part in parts) else np).stack(parts)


@partial(bounded_jit, static_argnums=0)
def _side_by_side(
    plan: Any, key: jax.Array, first_run: ArrayLike, policies: PyTree, environments: PyTree
) -> Simulation:
    (n_policies, n_environments), (policy_axes, environment_axes), shape, options = plan
    one: Any = partial(simulate, key, first_run=first_run, **dict(options))
    policy_axes = jax.tree.unflatten(jax.tree.structure(policies), policy_axes)
    environment_axes = jax.tree.unflatten(jax.tree.structure(environments), environment_axes)
    against_all = jax.vmap(one, (None, environment_axes), axis_size=n_environments)
    batch = jax.vmap(against_all, (policy_axes, None), axis_size=n_policies)(policies, environments)
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[2:]), batch)


def _stack(members: list[Simulation], shape: tuple[int, ...]) -> Simulation:
    def stack(*parts: ArrayLike) -> jax.Array:
        xp, widest = namespace(*parts), max(part.shape for part in parts)
        if any(part.shape != widest for part in parts):  # The pulls, of different numbers of arms.
            parts = tuple(xp.pad(part, ((0, 0), (0, widest[1] - part.shape[1]))) for part in parts)
        return xp.stack(parts).reshape((*shape, *widest))

    stacked = jax.tree.map(stack, *members)
    return stacked if any_traced(stacked) else jax.device_put(stacked, may_alias=True)
