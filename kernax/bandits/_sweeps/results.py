"""What `sweep` returns, and how the jobs of one experiment are joined."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from kernax._core.inputs.arrays import any_traced, namespace, on_host
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.record import Record, assemble, static
from kernax._core.status import check
from kernax.bandits._simulator.pausing import is_same_experiment
from kernax.bandits._simulator.results import Simulation, curve_of
from kernax.bandits._sweeps.grids import Axes, settings_of

Side = tuple[tuple[Hashable, Axes], ...]

_COLUMNS = ("policy", "environment", "time", "mean", "standard_error")


class Member(NamedTuple):
    """One simulation of a sweep. The settings are labels, by the name of their column."""

    policy: Hashable
    policy_setting: dict[str, Hashable]
    environment: Hashable
    environment_setting: dict[str, Hashable]
    runs: Simulation


class Sweep(Record):
    """The outcome of `sweep`.

    `result[policy, environment]` is the `Simulation` of those two names, with the axes of the
    policy's grid in front, and then those of the environment's. Where a grid changes the number of
    arms, `pulls` is padded with zeros.
    """

    _policies: Side = static()
    _environments: Side = static()
    _cells: list[Simulation]  # For each policy, one for each environment.

    @property
    def policies(self) -> dict[Hashable, dict[str, tuple[Hashable, ...]]]:
        """Each policy's name, with the values along each axis of its grid."""
        return {name: dict(axes) for name, axes in self._policies}

    @property
    def environments(self) -> dict[Hashable, dict[str, tuple[Hashable, ...]]]:
        """The same for the environments."""
        return {name: dict(axes) for name, axes in self._environments}

    def __getitem__(self, names: tuple[Hashable, Hashable]) -> Simulation:
        pairs = list(itertools.product(self.policies, self.environments))
        if names not in pairs:
            raise KeyError(
                f"A sweep is indexed by one of the policies {[*self.policies]} and one of the "
                f"environments {[*self.environments]}, not by {names!r:.80}."
            )
        return self._cells[pairs.index(names)]

    def __repr__(self) -> str:
        return f"Sweep(policies={self.policies}, environments={self.environments})"

    def table(self, quantity: str = "regret") -> dict[str, list[Any]]:
        """Columns with a row for each simulation and checkpoint, as `pandas.DataFrame` takes them.

        They are policy, environment, each parameter, time, and the mean and standard_error of the
        `quantity`, as in `Simulation.summary`. A parameter is None where it does not apply. If its
        name is ambiguous it gets a prefix, as in "policy.scale".

        >>> b = kx.bandits
        >>> policies, arms = {"greedy": b.grid(b.EpsilonGreedy, epsilon=[0.0])}, b.Bernoulli([0, 1])
        >>> table = b.sweep(jax.random.key(0), policies, arms, horizon=9, checkpoints=1).table()
        >>> table["epsilon"], table["time"], table["mean"]
        ([0.0], [9], [1.0])
        """
        members = list(members_of(self))
        policies = {name: None for member in members for name in member.policy_setting}
        environments = {name: None for member in members for name in member.environment_setting}
        labels = [*_COLUMNS[:2], *policies, *environments]
        columns: dict[str, list[Any]] = {name: [] for name in [*labels, *_COLUMNS[2:]]}
        for member in members:
            values = np.asarray(curve_of(member.runs, quantity), np.float64)
            spread = values.std(axis=0, ddof=1) if len(values) > 1 else values[0] * np.nan
            row = {"policy": member.policy, "environment": member.environment}
            row |= member.policy_setting | member.environment_setting
            for name in labels:
                columns[name] += [row.get(name)] * values.shape[1]
            columns["time"] += member.runs.times.tolist()
            columns["mean"] += values.mean(axis=0).tolist()
            columns["standard_error"] += (spread / np.sqrt(len(values))).tolist()
        return columns


def members_of(sweep: Sweep) -> Iterator[Member]:
    """Its simulations one by one, on the host."""
    if any_traced(sweep):
        raise TypeError("This sweep is traced. Return it from jit, and read it outside.")
    sides = sweep.policies.values(), sweep.environments.values()
    of_policies, of_environments = ({name for axes in side for name in axes} for side in sides)
    ambiguous = (of_policies & of_environments) | set(_COLUMNS)

    def settings(side: str, axes: Axes) -> list[dict[str, Hashable]]:
        return settings_of(tuple((f"{side}.{n}" if n in ambiguous else n, v) for n, v in axes))

    pairs = itertools.product(sweep._policies, sweep._environments)
    for ((policy, left), (environment, right)), cell in zip(pairs, sweep._cells, strict=True):
        cell = check(jax.tree.map(on_host, cell))
        if cell.info.status.ndim != len(left) + len(right):
            raise ValueError("This is a batch of sweeps. Pick one, with jax.tree.map.")
        both = itertools.product(settings("policy", left), settings("environment", right))
        for index, (first, second) in zip(np.ndindex(cell.info.status.shape), both, strict=True):
            yield Member(policy, first, environment, second, at(cell, index))


def at(batch: Simulation, index: tuple[int, ...]) -> Simulation:
    return jax.tree.map(lambda leaf: leaf[index], batch)


Result = TypeVar("Result", Simulation, Sweep)


def join(results: Iterable[Result]) -> Result:
    """The simulations, or the sweeps, of one experiment with different `first_run`, as one.

    The runs come in the order of their numbers. It refuses jobs that share a run, that are
    unfinished, or that differ in their key, policy, environment or checkpoints.

    >>> b, key = kx.bandits, jax.random.key(0)
    >>> job = lambda i: b.simulate(key, b.UCB1(), b.Bernoulli([0, 1]), horizon=9, first_run=i)
    >>> b.join([job(0), job(1), job(2)]).regret.shape
    (3, 9)
    """
    jobs: list[Any] = [] if isinstance(results, Record) else list(results)
    if not jobs:
        raise TypeError("join takes a list of at least one result of simulate or of sweep.")
    if not all(isinstance(job, Sweep) for job in jobs):
        return _join_runs(jobs)  # type: ignore[return-value]
    if len({(job._policies, job._environments) for job in jobs}) > 1:
        raise ValueError("These sweeps differ in their policies, environments or parameters.")
    cells = [_join_runs(parts) for parts in zip(*(job._cells for job in jobs), strict=True)]
    return jobs[0].replace(_cells=cells)


def _join_runs(jobs: Any) -> Simulation:
    for job in jobs:
        require_type("Each result", job, Simulation, "that of simulate, unless all are sweeps")
        if job._runs is None:
            raise ValueError("A result of release 0.1 does not say which runs it holds.")
    if any_traced([(job._runs, job._experiment, job.times, job.info) for job in jobs]):
        raise TypeError("join needs concrete results: call it outside jit and vmap.")
    first, checks = check(jobs)[0], Checks()
    for job in jobs:
        checks.require(np.array_equal(job.times, first.times), _differ("horizon or checkpoints"))
        checks.require(
            is_same_experiment(job._experiment, first._experiment)
            and np.shape(job.pulls)[-1:] == np.shape(first.pulls)[-1:],
            _differ("key, policy, environment, discount or trace"),
        )
        checks.require(
            on_host(job.info.steps) == on_host(job.times)[..., -1],
            "One of the jobs is paused. Finish it with init= first.",
        )
    axis = first.info.status.ndim
    every = np.concatenate([on_host(job._runs) for job in jobs], axis)
    numbers = every[(0,) * axis]
    checks.require(every == numbers, "Each member of a batch must have the same first_run.")
    distinct, order, counts = np.unique(numbers, return_index=True, return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"The jobs overlap: {np.sum(counts > 1)} runs, from run {distinct[counts > 1][0]} on, "
            "are in more than one. Give each job a first_run beyond the last one's runs."
        )

    def concatenate(*parts: Any) -> jax.Array:
        xp = namespace(*parts)
        return jax.device_put(xp.take(xp.concatenate(parts, axis), order, axis))

    common = {name: getattr(first, name) for name in ("times", "info", "_experiment")}
    common["_paused"] = None
    own = [{name: v for name, v in vars(job).items() if name not in common} for job in jobs]
    checks.require(len(set(map(jax.tree.structure, own))) == 1, _differ("value of record"))
    return assemble(Simulation, common | jax.tree.map(concatenate, *own))


def _differ(what: str) -> str:
    return f"These results are not jobs of one experiment: they differ in their {what}."
