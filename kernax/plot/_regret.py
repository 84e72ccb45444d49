"""Regret against time, or against a parameter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from kernax._core.inputs.checks import as_flag, require_choice, require_type
from kernax.bandits import Environment, Simulation, Sweep, lai_robbins_constant
from kernax.plot._canvas import as_panels, legend_of_panels
from kernax.plot._curves import Curve, draw_curves
from kernax.plot._inputs import as_finite, require_concrete, require_drawable
from kernax.plot._sweeps import panels_of

if TYPE_CHECKING:
    pass


def regret(
    runs: Simulation | Sweep | Mapping[Any, Simulation],
    *,
    against: str | None = None,
    label: str | Sequence[Any] | None = None,
    band: str | None = "runs",
    coverage: float = 0.8,
    lai_robbins: Environment | None = None,
    math: bool = False,
    ax: Any = None,
) -> Any:
    """The mean regret of simulations against time, each within a band.

    A `Sweep` gets a panel for each environment and a line for each policy, with each member of a
    grid counted as one. It returns the `Axes`, or an array of them if there are several.

    Args:
        runs: a result of `simulate` or `sweep`, a dict of simulations by name, or a batch of them.
        against: a parameter of a `Sweep`, against which to draw the regret at the horizon. A policy
            without it is a level line, and an environment without it is left out.
        label: the name of one simulation, or a name for each member of a batch.
        band: `"runs"` holds the central share `coverage` of the runs. `"mean"` is Student's
            confidence interval of the mean at that level. `None` draws no band, nor does one run.
        coverage: between 0 and 1.
        lai_robbins: an environment, whose asymptotic lower bound c log t is drawn dashed.
        math: read what lies between two dollar signs in a name as mathematics.
        ax: where to draw, with one for each panel; by default a new figure.

    >>> from kernax import plot
    >>> arms, policy = kx.bandits.Bernoulli([0.0, 1.0]), kx.bandits.UCB1()
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=2, n_runs=4)
    >>> plot.regret(runs, label="UCB1").lines[0].get_xydata()[-1]
    array([2., 1.])
    """
    math = as_flag("math", math)
    if isinstance(runs, Sweep):
        if label is not None:
            raise TypeError("label cannot be given with a Sweep, which has its names.")
        panels = panels_of(runs, against)
    elif against is not None:
        raise TypeError("against names a parameter of a result of kx.bandits.sweep.")
    else:
        members = _members(runs, label)
        panels = {"": [Curve(name, *_played(member), None) for name, member in members]}
    if band is not None:
        require_choice("band", band, ("runs", "mean"))
    coverage = float(as_finite("coverage", coverage, 0, "one number"))
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, but is {coverage}.")
    if lai_robbins is not None:
        if len(panels) > 1 or against is not None:
            raise ValueError("lai_robbins is for a figure of one environment, against time.")
        require_type("lai_robbins", lai_robbins, Environment, "Bernoulli([0.1, 0.2])")
        constant = as_finite("lai_robbins", lai_robbins_constant(lai_robbins), 0, "one environment")

    axes = as_panels(ax, len(panels))
    for own, (title, curves) in zip(axes, panels.items(), strict=True):
        draw_curves(own, curves, band, coverage, math, against_time=against is None)
        if title:
            own.set_title(title, fontsize="medium", parse_math=math)
        own.set_xlabel(against or "step", parse_math=math)
        own.set_ylabel("mean regret" if against is None else "mean regret at the horizon")
    if lai_robbins is not None:
        spans = np.concatenate([curve.x for curve in curves])
        times = np.geomspace(spans.min(), spans.max(), 200)
        own.plot(times, constant * np.log(times), "k--", lw=1, label="Lai-Robbins, asymptotic")
    legend_of_panels(axes, owns_figure=ax is None, rising=against is None)
    return axes[0] if len(axes) == 1 else axes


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
