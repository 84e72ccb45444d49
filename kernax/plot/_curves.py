"""Means within bands, in styles that can be told apart without their colours."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from kernax.plot._canvas import as_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = ("-", (0, (5, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"  # Their number shares no factor with that of the dashes, or of the colours.
_WIDE = 30  # Values that span this ratio get a logarithmic axis.


class Curve(NamedTuple):
    name: str | None
    x: np.ndarray
    values: np.ndarray  # (runs, len(x))
    style: int | None  # Its number, if it must look the same in several panels.
    is_level: bool = False  # Whether it does not depend on x, and so has no points to mark.


def draw_curves(
    ax: Axes,
    curves: list[Curve],
    band: str | None,
    coverage: float,
    math: bool,
    *,
    against_time: bool,
) -> None:
    shaded = False
    for name, x, values, number, is_level in curves:
        own = len(ax.lines) if number is None else number
        style: dict[str, Any] = {} if number is None else {"color": f"C{number}"}
        dashes, label = _DASHES[own % len(_DASHES)], name and as_label(name, math)
        if not is_level:
            style |= {"marker": _MARKERS[own % len(_MARKERS)], "markersize": 4}
        if against_time and len(x) > 12:  # Staggered, so that those of close lines do not meet.
            style["markevery"] = slice((own + 1) * len(x) // 42 % (len(x) // 6), None, len(x) // 6)
        (line,) = ax.plot(x, values.mean(axis=0), label=label, linestyle=dashes, **style)
        if band is not None and len(values) > 1:
            _draw_band(
                ax, x, _limits(values, band, coverage), line.get_color(), dashes, len(curves)
            )
            shaded = True
    if shaded:
        meaning = "of runs" if band == "runs" else "interval of the mean"
        ax.fill([], [], color="k", alpha=0.15, linewidth=0, label=f"{100 * coverage:g}% {meaning}")
    x = np.concatenate([curve.x for curve in curves])
    if not against_time and x.dtype.kind != "U" and 0 < _WIDE * x.min() <= x.max():
        ax.set_xscale("log")


def _draw_band(ax: Axes, x: np.ndarray, limits: Any, color: Any, dashes: Any, n: int) -> None:
    """The more bands there are, the paler each is. Its edge shows where it ends within others."""
    from matplotlib.colors import to_rgba

    face, edge = to_rgba(color, min(0.2, 0.45 / n)), to_rgba(color, 0.6)
    ax.fill_between(x, *limits, facecolor=face, edgecolor=edge, linewidth=0.5, linestyle=dashes)


def _limits(values: np.ndarray, band: str, coverage: float) -> np.ndarray:
    levels = [(1 - coverage) / 2, (1 + coverage) / 2]
    if band == "runs":
        return np.quantile(values, levels, axis=0)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return values.mean(axis=0) + np.outer(stdtrit(len(values) - 1, levels), error)
