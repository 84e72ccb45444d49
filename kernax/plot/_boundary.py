"""A model's decisions over the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernax import svm
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import as_flag
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.schema import order_columns
from kernax.plot._canvas import (
    NO_CLASS,
    as_axes,
    class_colors,
    class_name,
    dot_area,
    draw_dots,
    legend_beside,
    name_classes,
)
from kernax.plot._inputs import as_finite, as_labels, require_drawable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TINT = 0.16  # The share of a class's colour in its region.


def decision_boundary(
    model: Any,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 300,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The regions that a model of two features predicts, under the points `x`.

    An SVM's support vectors are ringed, and a two-class SVM's margins are dashed. It costs
    `resolution`² predictions.

    Args:
        model: a fitted classifier, one-class SVM or clustering.
        x: `(n, 2)` points to show, which need not be the fitted ones.
        y: `(n,)` classes that colour them; by default the predicted ones.
        resolution: the number of grid lines each way.
        math: read what lies between two dollar signs in a class as mathematics.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> x, y = [[0, 0], [1, 1]], [0, 1]
    >>> ax = plot.decision_boundary(kx.svm.svc(kx.kernels.Linear(), x, y), x, y, resolution=20)
    >>> ax.get_legend_handles_labels()[1]
    ['0', '1', 'margin', 'support vector']
    """
    require_drawable("model", model)
    classes, support = _classes(model), _support_vectors(model)
    if schema := getattr(model, "_schema", None):
        x = order_columns(schema.columns, "x", x)
    x = as_finite("x", x, 2, "points in the plane, shape (n, 2)")
    if x.shape[1] != 2 or support.shape[1] != 2:
        name, found = ("x", x) if x.shape[1] != 2 else ("The model's points", support)
        raise ValueError(
            f"{name} must have two features, not {found.shape[1]}. "
            "For more, colour an embedding by the predictions with plot.embedding."
        )
    resolution, math = as_size("resolution", resolution, minimum=2), as_flag("math", math)
    what = f"A grid of {resolution:,} × {resolution:,} predictions"
    require_room(what, (16 + len(classes)) * resolution**2, "Lower resolution.")
    places = _places(classes, model.predict(x)) if y is None else _known(classes, y, len(x))
    grid = _grid(np.concatenate([x, support]), resolution)
    # The sign of a single machine is its prediction, and its zeros give a smooth boundary.
    signed = isinstance(model, svm.Model) and len(classes) == 2 and np.ndim(model.intercept) == 0
    values = (model.decision_function if signed else model.predict)(grid.reshape(2, -1).T)
    values = np.asarray(values).reshape(grid.shape[1:])

    ax = as_axes(ax)
    names, colors = [class_name(label) for label in classes], class_colors(classes)
    if isinstance(model, svm.OneClass):
        names, colors = ["outside", "inside"], colors[::-1]
    name_classes(ax, names, colors, math)
    colors = np.vstack([colors, NO_CLASS])  # For the place -1.
    tints = 1 - _TINT * (1 - colors)
    draw_dots(ax, x, color=colors[places])
    if signed:
        _draw_machine(ax, grid, values, tints, margins=isinstance(model, svm.Classifier))
    else:
        _draw_regions(ax, grid, _places(classes, values), tints)
    if len(support):
        style = {"facecolors": "none", "edgecolors": "0.15", "linewidths": 0.6}
        draw_dots(ax, support, s=12 + 2 * dot_area(len(x)), label="support vector", **style)
    ax.set(xlim=grid[0, 0, [0, -1]], ylim=grid[1, [0, -1], 0])
    ax.set(xlabel="feature 0", ylabel="feature 1")
    legend_beside(ax)
    return ax


def _classes(model: Any) -> np.ndarray:
    """All that the model can predict, in ascending order."""
    if isinstance(model, svm.OneClass):
        return np.array([-1, 1])
    if hasattr(model, "predict") and getattr(model, "classes", None) is not None:
        return np.asarray(model.classes)
    if hasattr(model, "predict") and hasattr(model, "counts"):
        return np.arange(len(model.counts))
    raise TypeError(
        "model must be a fitted classifier, one-class SVM or clustering, "
        f"but is a {type(model).__name__}."
    )


def _support_vectors(model: Any) -> np.ndarray:
    model = model.model if isinstance(model, svm.CalibratedClassifier) else model
    if not isinstance(model, svm.Model):
        return np.zeros((0, 2))
    points = model.function.points
    if not hasattr(points, "reshape"):
        raise TypeError(f"model must be fitted on an array, not on a {type(points).__name__}.")
    points = np.asarray(points)
    return points.reshape(len(points), np.prod(points.shape[1:], dtype=int))[
        np.asarray(model.support)
    ]


def _places(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    labels = np.asarray(labels)
    if classes.dtype.kind == "f":
        labels = labels.astype(classes.dtype)  # The model's 0.1 may be rounded to float32.
    places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    return np.where(classes[places] == labels, places, -1)


def _known(classes: np.ndarray, y: ArrayLike, n: int) -> np.ndarray:
    y = as_labels("y", y, n)
    alike = (y.dtype.kind == "U") == (classes.dtype.kind == "U")
    places = _places(classes, y) if alike else np.full(n, -1)
    if places[row := places.argmin()] < 0:
        raise ValueError(f"y must hold the model's classes {classes}, but y[{row}] is {y[row]}.")
    return places


def _grid(points: np.ndarray, resolution: int) -> np.ndarray:
    """`(2, resolution, resolution)` coordinates that cover the points with room to spare."""
    low, high = points.min(axis=0), points.max(axis=0)
    room = np.where(high > low, 0.08 * (high - low), np.maximum(1, 0.01 * np.abs(high)))
    return np.stack(np.meshgrid(*np.linspace(low - room, high + room, resolution).T))


def _draw_machine(
    ax: Axes, grid: np.ndarray, decisions: np.ndarray, tints: np.ndarray, *, margins: bool
) -> None:
    reach = 1 + 2 * np.abs(decisions).max()
    ax.contourf(*grid, decisions, levels=[-reach, 0, reach], colors=tints[:2], zorder=0)
    ax.contour(*grid, decisions, levels=[0], colors="k", linewidths=1.2, zorder=1).set_gid(
        "boundary"
    )
    if margins:
        style: Any = {"colors": "0.35", "linewidths": 0.7, "linestyles": "dashed", "zorder": 1}
        ax.contour(*grid, decisions, levels=[-1, 1], **style).set_gid("margin")
        ax.plot([], [], "--", color="0.35", linewidth=0.7, label="margin")


def _draw_regions(ax: Axes, grid: np.ndarray, places: np.ndarray, tints: np.ndarray) -> None:
    (left, bottom), (right, top) = grid[:, 0, 0], grid[:, -1, -1]
    dx, dy = (grid[:, 1, 1] - grid[:, 0, 0]) / 2  # A pixel is centred on its grid point.
    extent = left - dx, right + dx, bottom - dy, top + dy
    ax.imshow(tints[places], extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    for place in np.unique(places)[1:]:
        inside = 1.0 * (places == place)
        ax.contour(*grid, inside, levels=[0.5], colors="0.3", linewidths=0.6).set_gid("boundary")
