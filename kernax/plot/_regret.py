"""Regret against time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy.special import stdtrit

from kernax._core.inputs.checks import as_flag, require_choice, require_type
from kernax.bandits import Environment, Simulation, lai_robbins_constant
from kernax.plot._canvas import as_axes, as_label, draw_legend
from kernax.plot._inputs import as_finite, require_concrete, require_drawable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regret(
    runs: Simulation | Mapping[Any, Simulation],
    *,
    label: str | Sequence[Any] | None = None,
    band: str | None = "runs",
    coverage: float = 0.8,
    lai_robbins: Environment | None = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The mean regret of simulations against time, each within a band.

    Args:
        runs: a result of `simulate`, a dict of them by name, or a sweep that `vmap` made.
        label: the name of one simulation, or a name for each member of a sweep.
        band: `"runs"` holds the central share `coverage` of the runs. `"mean"` is Student's
            confidence interval of the mean at that level. `None` draws no band, nor does one run.
        coverage: between 0 and 1.
        lai_robbins: an environment, whose asymptotic lower bound c log t is drawn dashed.
        math: read what lies between two dollar signs in a name as mathematics.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> arms, policy = kx.bandits.Bernoulli([0.0, 1.0]), kx.bandits.UCB1()
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=2, n_runs=4)
    >>> plot.regret(runs, label="UCB1").lines[0].get_xydata()[-1]
    array([2., 1.])
    """
    math = as_flag("math", math)
    curves = [
        (name and as_label(name, math), *_played(member)) for name, member in _members(runs, label)
    ]
    if band is not None:
        require_choice("band", band, ("runs", "mean"))
    coverage = float(as_finite("coverage", coverage, 0, "one number"))
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, but is {coverage}.")
    if lai_robbins is not None:
        require_type("lai_robbins", lai_robbins, Environment, "Bernoulli([0.1, 0.2])")
        constant = as_finite("lai_robbins", lai_robbins_constant(lai_robbins), 0, "one environment")

    ax, shaded = as_axes(ax), False
    for name, times, values in curves:
        (line,) = ax.plot(times, values.mean(axis=0), label=name, marker="o" * (len(times) == 1))
        if band is not None and len(values) > 1:
            limits = _limits(values, band, coverage)
            ax.fill_between(times, *limits, color=line.get_color(), alpha=0.2, linewidth=0)
            shaded = True
    if lai_robbins is not None:
        spans = np.concatenate([times for _, times, _ in curves])
        times = np.geomspace(spans.min(), spans.max(), 200)
        ax.plot(times, constant * np.log(times), "k--", lw=1, label="Lai-Robbins, asymptotic")
    if shaded:
        meaning = "of runs" if band == "runs" else "interval of the mean"
        ax.fill([], [], color="k", alpha=0.15, linewidth=0, label=f"{100 * coverage:g}% {meaning}")
    ax.set(xlabel="step", ylabel="mean regret")
    entries = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))  # Once for all calls.
    if entries:
        draw_legend(ax, entries.values(), entries.keys(), loc="upper left")
    return ax


def _members(runs: Any, label: Any) -> list[tuple[str | None, Simulation]]:
    """The single simulations, with their names."""
    if isinstance(runs, Mapping):
        if not runs:
            raise ValueError("runs must hold at least one simulation, but is empty.")
        if label is not None:
            raise TypeError("label cannot be given with a dict, whose keys are the names.")
        return [(str(name), member) for name, member in runs.items()]
    require_type("runs", runs, Simulation, "the result of kx.bandits.simulate")
    require_concrete("runs", runs)
    sweep = np.shape(runs.info.status)
    if len(sweep) != 1:
        if np.ndim(label):
            raise ValueError(f"label must be one name, since runs is no sweep, but is {label!r}.")
        return [(None if label is None else str(label), runs)]
    if np.shape(label) != sweep:
        raise ValueError(
            f"runs is a sweep, so label must be a list of {sweep[0]} names, but is {label!r:.80}."
        )
    runs = jax.device_get(runs)
    return [(str(name), jax.tree.map(lambda a, i=i: a[i], runs)) for i, name in enumerate(label)]


def _played(runs: Simulation) -> tuple[np.ndarray, np.ndarray]:
    """The times and regrets, without the checkpoints that a paused simulation has yet to reach."""
    require_type("runs", runs, Simulation, "the result of kx.bandits.simulate")
    require_drawable("runs", runs)
    times, values = np.asarray(runs.times), np.asarray(runs.regret, np.float64)
    reached = np.isfinite(values).all(axis=0)
    if not reached.any():
        raise ValueError("runs was paused before its first checkpoint, so it has no regret yet.")
    return times[reached], values[:, reached]


def _limits(values: np.ndarray, band: str, coverage: float) -> np.ndarray:
    levels = [(1 - coverage) / 2, (1 + coverage) / 2]
    if band == "runs":
        return np.quantile(values, levels, axis=0)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return values.mean(axis=0) + np.outer(stdtrit(len(values) - 1, levels), error)
