"""What the fits on chunks share: a sample of all the rows, and passes over them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from kernax._core.fitted import require_paired_rows
from kernax._core.inputs.arrays import as_real, finite_rows, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.chunks import Chunks
from kernax._core.inputs.points import as_points
from kernax._core.inputs.schema import Schema, conform
from kernax._core.inputs.weights import as_weights, replace_rows
from kernax._core.numerics.sampling import draw_by_priority
from kernax._core.transforms.compile import compiled


class Stream(NamedTuple):
    """Weighted rows in chunks."""

    x: Chunks
    weights: np.ndarray
    schema: Schema | None = None
    """How `each` measures the rows."""
    check: Callable[[np.ndarray, np.ndarray], Any] | None = None
    """Takes a chunk and which of its rows have weight 0, and raises if it is unsound."""

    def sample(self, key: jax.Array, m: int, boosts: Any = 1.0) -> tuple[Any, Any, Any]:
        """Up to m rows of positive weight, drawn by weight times `boosts`.

        Returns their numbers, the rows as they were read, and weights that make sums unbiased.
        """
        indices, factors = np.flatnonzero(self.weights), np.float32(1)
        if len(indices) > m:
            masses = as_real("weights", self.weights / self.weights.max() * boosts)
            drawn, factors = jax.device_get(_draw(key, masses, m))
            indices, factors = np.sort(drawn), factors[np.argsort(drawn)]
        rows = self.x._rows_at(indices)
        _require_finite(finite_rows(as_points("x", rows)), indices)
        return indices, rows, self.weights[indices] * factors

    def each(self, name: str, *per_row: np.ndarray) -> Iterator[tuple[slice, Any, Any]]:
        """Where each chunk lies, which rows were finite, and its rows, weights and `per_row`.

        The last is filled up with rows of weight 0, to share a program. Rows may be half floats.
        """
        size = 0
        for start, (rows, finite) in self.x._visit(name, self._load):
            place, size = slice(start, start + len(rows)), size or len(rows)
            ignored = self.weights[place] == 0
            _require_finite(finite | ignored, np.arange(place.start, place.stop))
            try:
                if self.check is not None:
                    self.check(rows, ignored)
            except ValueError as error:
                error.add_note(f"Rows are counted from row {start:,}, where this chunk begins.")
                raise
            others = (_filled(v[place], size, "constant") for v in (self.weights, *per_row))
            yield place, finite, (_filled(rows, size, "edge"), *others)

    def _load(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        rows = conform(self.schema, "x", rows) if self.schema else rows
        if rows.dtype == np.float16:  # NumPy is slow at these, so the device converts them.
            exponents = rows.view(np.uint16) & 0x7C00
            finite = exponents.max() < 0x7C00 or finite_rows(rows)
        else:
            finite = finite_rows(rows := as_points("x", rows))
        if not finite.all():
            rows = replace_rows(finite, rows) if finite.any() else np.zeros_like(rows)
        return rows, finite


def stream_of(x: Chunks, weights: Any, y: Any = None) -> Stream:
    require_paired_rows({"x": x._source, "y": y, "weights": weights}, "x")
    return Stream(x, as_weights(Checks(), weights, x._count()))


_draw = compiled("m")(draw_by_priority)


def _filled(rows: np.ndarray, size: int, mode: Any) -> np.ndarray:
    widths = [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return rows if len(rows) == size else np.pad(rows, widths, mode)


def _require_finite(finite: Any, numbers: np.ndarray) -> None:
    if not np.all(finite):
        raise ValueError(
            f"x must be finite, but row {numbers[np.argmin(finite)]} holds NaN or a value too "
            f"large for {float_dtype()}. Impute or remove it, or give it weight 0."
        )
