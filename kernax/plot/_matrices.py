"""Gram matrices and their spectra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import as_flag
from kernax.plot._canvas import as_axes, as_label, class_name, colorbar_beside, draw_legend
from kernax.plot._inputs import as_finite, as_labels, field_or_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40  # More would overlap along an axis.


def gram(
    matrix: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A matrix of kernel values as an image. White is 0, blue is positive and red is negative.

    Args:
        matrix: `(m, n)`, such as the result of `kx.gram`.
        labels: `(n,)` numbers or strings for a square matrix. Its rows and columns are then
            grouped by label: numbers in ascending order, and strings as they first occur.
        math: read what lies between two dollar signs in a label as mathematics.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> ax = plot.gram(np.eye(3), ["b", "a", "b"])
    >>> [tick.get_text() for tick in ax.get_yticklabels()], ax.get_yticks()
    (['b', 'a'], array([0.5, 2. ]))
    """
    matrix = as_finite("matrix", matrix, 2, "a matrix, such as kx.gram(kernel, x)")
    math = as_flag("math", math)
    if labels is not None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"matrix must be square to take labels, but has shape {matrix.shape}.")
        order, names, sizes = _groups(as_labels("labels", labels, len(matrix)))
        matrix = matrix[np.ix_(order, order)]

    ax, reach = as_axes(ax), np.abs(matrix).max() or 1
    signed = matrix.min() < -1e-6 * reach  # Less is rounding.
    image = ax.imshow(
        matrix,
        cmap="RdBu" if signed else "Blues",
        vmin=-reach if signed else 0,
        vmax=reach,
        aspect="equal" if matrix.shape[0] == matrix.shape[1] else "auto",
    )
    colorbar_beside(ax, image)
    if labels is None:
        ax.locator_params(integer=True, min_n_ticks=1)
        return ax
    if len(names) > _MOST_NAMES:
        ax.set(xticks=[], yticks=[])  # Row numbers would mislead, now that the rows have moved.
        return ax
    ends = np.cumsum(sizes) - 0.5
    rotation = 90 if len("".join(names)) > 24 else 0
    ax.set_xticks(ends - sizes / 2, names, rotation=rotation, parse_math=math)
    ax.set_yticks(ends - sizes / 2, names, parse_math=math)
    ax.tick_params(length=0)
    if sizes.max() > 1:
        for end in ends[:-1]:
            ax.axhline(end, color="k", linewidth=0.6)
            ax.axvline(end, color="k", linewidth=0.6)
    return ax


def spectrum(
    eigenvalues: Any,
    *,
    cut: int | None = None,
    label: str | None = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Eigenvalues in the order given, against their ranks 1, 2, ...

    Args:
        eigenvalues: a `(k,)` array, or a model with `.eigenvalues`.
        cut: draws a dashed line after this many, such as the result of `suggest_n_clusters`.
        label: a name for the legend, to compare several spectra on one `ax`.
        math: read what lies between two dollar signs in `label` as mathematics.
        ax: where to draw; by default a new figure.

    >>> from kernax import plot
    >>> plot.spectrum([3, 2, 0.1], cut=2).lines[0].get_xydata()[-1]
    array([3. , 0.1])
    """
    values = field_or_array("eigenvalues", eigenvalues, "eigenvalues")
    values = as_finite("eigenvalues", values, 1, "a vector of at least one number")
    if cut is not None and (cut := as_size("cut", cut)) > len(values):
        raise ValueError(f"cut must be at most the {len(values)} eigenvalues, but is {cut}.")
    label = None if label is None else as_label(label, as_flag("math", math))

    ax, size = as_axes(ax), 5 if len(values) <= 40 else 2
    (line,) = ax.plot(1 + np.arange(len(values)), values, "o-", ms=size, lw=1, label=label)
    if cut is not None:
        ax.axvline(cut + 0.5, color=line.get_color(), linestyle="--", linewidth=1)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="rank", ylabel="eigenvalue")
    if label is not None:
        draw_legend(ax)
    return ax


def _groups(labels: np.ndarray) -> tuple[np.ndarray, list[str], np.ndarray]:
    """An order that brings equal labels together, and the groups' names and sizes."""
    classes, firsts, places, sizes = np.unique_all(labels)
    keys = firsts if labels.dtype.kind == "U" else classes
    ranks, order = np.argsort(keys), np.argsort(keys[places], kind="stable")
    return order, [class_name(label) for label in classes[ranks]], sizes[ranks]
