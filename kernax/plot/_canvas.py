"""Axes, colours and dots. Matplotlib is imported by the first figure, and not before."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernax._core.inputs.checks import require_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

N_COLORS = 20
NO_CLASS = (0.0, 0.0, 0.0)  # Black, since the palette has greys.
_UNSEEN = "\N{ZERO WIDTH SPACE}"


def as_axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure. Call it last, so that a refusal leaves no empty figure."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError("kernax.plot needs matplotlib. Run: pip install matplotlib") from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    require_type("ax", ax, Axes, "plt.subplots()[1]")
    return ax


def as_panels(ax: Any, n: int) -> np.ndarray:
    """`n` axes: those in `ax`, or those of a new figure."""
    if ax is not None or n == 1:
        axes = [as_axes(own) for own in np.array(ax, object).ravel()]
        if len(axes) != n:
            raise ValueError(f"ax must hold {n} axes, one for each panel, but holds {len(axes)}.")
        return np.array(axes)
    first, columns = as_axes(None), min(n, max(3, round(n**0.5))) if n != 4 else 2
    figure, rows = first.figure, -(-n // columns)
    first.remove()
    figure.set_size_inches(3.3 * columns + 2, 2.8 * rows)  # type: ignore[union-attr]
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(n)])


def class_colors(classes: np.ndarray) -> np.ndarray:
    """`(k, 3)` colours. The labels 0 to 19 keep theirs when others are absent, so panels agree."""
    from matplotlib import colormaps

    pairs = colormaps["tab20"](np.arange(N_COLORS))[:, :3]
    palette = np.concatenate([pairs[::2], pairs[1::2]])  # The ten strong colours come first.
    small = classes.dtype.kind != "U" and np.isin(classes, np.arange(N_COLORS)).all()
    return palette[classes.astype(int) if small else np.arange(len(classes)) % N_COLORS]


def class_name(label: Any) -> str:
    whole = isinstance(label, np.floating) and label == np.round(label)
    return str(int(label) if whole else label)


def as_label(name: Any, math: bool) -> str:
    """A user's text as an artist's label, so that any legend shows it as it stands.

    Matplotlib reads mathematics between dollar signs, and hides a label that starts with "_".
    """
    text = str(name) if math else str(name).replace("$", r"\$")
    return _UNSEEN + text if text.startswith("_") else text


def draw_legend(ax: Any, *entries: Any, **style: Any) -> None:
    """A legend of these entries, or of all that have labels. Its texts are the user's own again."""
    legend = ax.legend(*entries, frameon=False, fontsize="small", **style)
    for text in legend.get_texts():
        label = text.get_text().removeprefix(_UNSEEN)
        is_plain = label.count("$") == label.count(r"\$")
        text.set_text(label.replace(r"\$", "$") if is_plain else label)
        if is_plain:
            text.set_parse_math(False)


def legend_of_panels(axes: np.ndarray, *, owns_figure: bool, rising: bool) -> None:
    """One legend for all. It stands beside the panels if it could hide their lines.

    `rising` lines leave the upper left corner free.
    """
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return
    style = {"handlelength": 3.2, "ncols": 1 + len(entries) // 25}
    if owns_figure and (len(axes) > 1 or len(entries) > 8 or not rising):
        draw_legend(axes[0].figure, entries.values(), entries, loc="outside right upper", **style)
    else:
        draw_legend(
            axes[0], entries.values(), entries, loc="upper left" if rising else "best", **style
        )


def dot_area(n: int) -> float:
    """In square points. Dots shrink as they multiply, so that crowds stay legible."""
    return float(np.clip(5000 / n, 4, 22))


def draw_dots(ax: Axes, points: np.ndarray, **style: Any) -> ScalarMappable:
    """All points at once. Drawn class by class, the last class would hide the others."""
    style = {"s": dot_area(len(points)), "linewidths": 0, "zorder": 2} | style
    return ax.scatter(points[:, 0], points[:, 1], **style)


def name_classes(ax: Axes, names: list[str], colors: np.ndarray, math: bool = False) -> None:
    """Give the classes entries in the legend, unless there are more of them than colours."""
    if len(names) <= N_COLORS:
        for name, color in zip(names, colors, strict=True):
            ax.plot([], [], "o", color=color, markersize=5, label=as_label(name, math))


def colorbar_beside(ax: Axes, artist: ScalarMappable) -> None:
    # An inset stays next to the axes, however the layout resizes them.
    ax.figure.colorbar(artist, cax=ax.inset_axes((1.04, 0, 0.04, 1)))


def legend_beside(ax: Axes) -> None:
    """A legend to the right of the axes, where it hides no point."""
    if n_entries := len(ax.get_legend_handles_labels()[1]):
        draw_legend(
            ax,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + (n_entries > 13),
            handlelength=1.4,
            handletextpad=0.4,
            borderaxespad=0.2,
        )
