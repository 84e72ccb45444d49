"""A kernel on some of the features."""

from typing import Any

import numpy as np

from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix
from kernax._core.inputs.schema import Invariance
from kernax._core.record import static
from kernax.kernels._algebra import require_kernel
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._kernel import Kernel
from kernax.kernels._transforms import OnImages, in_column_order

_IGNORED = 1e30  # The length over which the kernel changes with a feature that it does not see.


class OnColumns(OnImages):
    """`kernel.on(columns)`."""

    columns: tuple[int | str, ...] = static()
    _n_features: int | None = static(default=None)  # that a mask was made for

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        self.kernel._check_points(checks, f"{name}[{list(self.columns)}]", self._images(x), ignored)

    def _images(self, x: Points) -> Points:
        if isinstance(x, dict) and set(self.columns) <= set(x):
            return {column: x[column] for column in self.columns}
        if isinstance(x, dict) or isinstance(self.columns[0], str):
            found = f"has {list(x)}" if isinstance(x, dict) else "has no names"
            raise ValueError(
                f"The kernel is on the columns {list(self.columns)}, but x {found}. Choose those "
                "of a frame or a dict by name, and those of an array by number."
            )
        rows = x.reshape(len(x), int(np.prod(x.shape[1:]))) if hasattr(x, "ndim") else as_matrix(x)
        d, places = rows.shape[1], np.array(self.columns)
        inside = np.all((-d <= places) & (places < d)) and self._n_features in (None, d)
        if not inside or len(set(places % d)) < len(places):
            raise ValueError(
                f"The kernel is on the distinct columns {list(self.columns)} of "
                f"{self._n_features or 'more'}, but the points have {d} features."
            )
        return rows[:, places]

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        ignored = Invariance(length=_IGNORED, by_kernel=True)
        if isinstance(x, dict) and all(hasattr(part, "astype") for part in x.values()):
            seen = self._images(x)
            by_name = dict(zip(sorted(seen), invariances(self.kernel, seen), strict=True))
            return [by_name.get(column, ignored)._replace(sparse=False) for column in sorted(x)]
        if not hasattr(x, "astype"):
            return super()._invariances(x, centered)
        (found,) = invariances(self.kernel, self._images(x))
        lengths, places = np.full(int(np.prod(x.shape[1:])), _IGNORED), np.array(self.columns)
        fits = np.size(found.length) == len(places)
        lengths[places] = np.minimum(found.length if fits else np.min(found.length), _IGNORED)
        fixed = np.zeros(len(lengths), bool)  # Other columns may still be given an origin.
        fixed[places] = found.fixed | (not found.movable)
        return [Invariance(length=lengths, by_kernel=True, fixed=fixed)]

    def _in_column_order(self, names: tuple[Any, ...]) -> Kernel:
        if not isinstance(self.columns[0], str):
            places = [c for c in self.columns if -len(names) <= int(c) < len(names)]
            seen = [names[int(place)] for place in places]
            return self.replace(kernel=in_column_order(self.kernel, seen))
        if any(list(names).count(column) != 1 for column in self.columns):
            raise ValueError(
                f"The kernel is on the columns {list(self.columns)}, but the frame does not have "
                f"each of them once: it has {list(names)!r:.200}."
            )
        numbers = tuple(list(names).index(column) for column in self.columns)
        return OnColumns(in_column_order(self.kernel, self.columns), numbers)


def _on(self: Kernel, columns: Any) -> Kernel:
    """This kernel on some of the features: a number or a name, several of them, or a mask.

    Names are those of a frame's columns or a dict's keys, and numbers are places.

    >>> kernel = kx.kernels.Linear().on([0, 1]) * kx.kernels.Categorical().on(2)
    >>> kx.gram(kernel, [[1, 2, 7], [3, 4, 7], [5, 6, 8]])[0]
    Array([ 5., 11.,  0.], dtype=float32)
    """
    if isinstance(columns, slice) and min(columns.start or 0, columns.stop or -1) >= 0:
        columns = range(columns.start or 0, columns.stop, columns.step or 1)
    is_many = hasattr(columns, "__len__") and not isinstance(columns, str)
    items = [np.asarray(item).item() for item in (columns if is_many else [columns])]
    kinds = set(map(type, items))
    n_features = None
    if kinds == {bool} and hasattr(columns, "iloc") and columns.index.inferred_type == "string":
        items, kinds = columns.index[items].tolist(), {str}
    elif kinds == {bool}:
        items, kinds, n_features = np.flatnonzero(items).tolist(), {int}, len(items)
    if kinds not in ({int}, {str}) or len(set(items)) != len(items) or not items:
        raise ValueError(
            "columns must be distinct numbers, distinct names, a mask, or a slice without negative "
            f"or open ends, and must choose at least one, but is {columns!r:.80}."
        )
    return OnColumns(self, tuple(items), n_features)


Kernel.on = _on  # type: ignore[method-assign]
