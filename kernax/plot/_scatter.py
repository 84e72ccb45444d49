"""Points in two of their coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.containers import column_names
from kernax.plot._canvas import (
    N_COLORS,
    NO_CLASS,
    as_axes,
    class_colors,
    class_name,
    colorbar_beside,
    draw_dots,
    legend_beside,
    name_classes,
)
from kernax.plot._inputs import as_columns, as_finite, as_labels, field_or_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def embedding(
    coordinates: Any,
    values: ArrayLike | None = None,
    *,
    components: Sequence[int] = (0, 1),
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Two components of an embedding, coloured by a class or a number for each point.

    Args:
        coordinates: an `(n, k)` array, or a model with an `.embedding`.
        values: `(n,)`. Strings, booleans and up to 20 distinct whole numbers are classes, and get
            a legend. Other numbers get a colour bar.
        components: the two columns to draw, counted from 0.
        math: read what lies between two dollar signs in a class as mathematics.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> plot.embedding([[0, 1], [2, 3]], ["cat", "dog"]).get_legend_handles_labels()[1]
    ['cat', 'dog']
    """
    coordinates = field_or_array("coordinates", coordinates, "embedding")
    coordinates = as_finite("coordinates", coordinates, 2, "a row for each point, shape (n, k)")
    columns = as_columns("components", components, coordinates.shape[1])
    points, math = coordinates[:, columns], as_flag("math", math)
    values = None if values is None else as_labels("values", values, len(points))

    ax = as_axes(ax)
    if values is None:
        draw_dots(ax, points)
    elif _are_classes(values):
        classes, places = np.unique(values, return_inverse=True)
        colors = class_colors(classes)
        draw_dots(ax, points, color=colors[places])
        name_classes(ax, [class_name(label) for label in classes], colors, math)
        legend_beside(ax)
    else:
        colorbar_beside(ax, draw_dots(ax, points, c=values))
    ax.set(xlabel=f"component {columns[0]}", ylabel=f"component {columns[1]}")
    return ax


def clusters(
    x: ArrayLike,
    labels: ArrayLike,
    *,
    centers: ArrayLike | None = None,
    features: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Two features of the points, coloured by their clusters. The label -1 is black.

    Args:
        x: `(n, d)` points.
        labels: `(n,)` clusters, such as `model.labels` or `model.predict(x)`.
        centers: `(k, d)` points to mark, such as `model.centers` or `x[model.medoids]`.
        features: the two columns to draw, counted from 0.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> ax = plot.clusters([[0, 1], [2, 3]], [0, -1], centers=[[0, 1]])
    >>> ax.get_legend_handles_labels()[1]
    ['0', 'no cluster', 'centre']
    """
    if isinstance(centers, dict):  # Those of points that were a dict.
        centers = np.column_stack([centers[key] for key in column_names(x) or sorted(centers)])
    x = as_finite("x", x, 2, "a row for each point, shape (n, d)")
    columns = as_columns("features", features, x.shape[1])
    labels = as_labels("labels", labels, len(x))
    if labels.dtype.kind == "U":
        raise TypeError("labels must be cluster numbers, not strings. plot.embedding takes those.")
    Checks().each("labels", labels, lambda v: (v >= -1) & (v % 1 == 0), "whole and at least -1")
    if centers is not None:
        centers = as_finite("centers", centers, 2, "a row for each centre, shape (k, d)")
        if centers.shape[1] != x.shape[1]:
            raise ValueError(
                f"centers must have the {x.shape[1]} features of x, but has {centers.shape[1]}."
            )

    ax = as_axes(ax)
    classes = np.unique(labels[labels >= 0])
    colors = np.vstack([class_colors(classes), NO_CLASS])
    places = np.where(labels < 0, -1, np.searchsorted(classes, labels))
    draw_dots(ax, x[:, columns], color=colors[places])
    name_classes(ax, [class_name(label) for label in classes], colors[:-1])
    if (labels < 0).any():
        name_classes(ax, ["no cluster"], colors[-1:])
    if centers is not None:
        style = {"marker": "X", "color": "k", "edgecolors": "w", "linewidths": 0.8}
        draw_dots(ax, centers[:, columns], s=80, label="centre", **style)
    ax.set(xlabel=f"feature {columns[0]}", ylabel=f"feature {columns[1]}")
    legend_beside(ax)
    return ax


def _are_classes(values: np.ndarray) -> bool:
    if values.dtype.kind in "Ub":
        return True
    return len(np.unique(values)) <= N_COLORS and bool(np.all(values % 1 == 0))
