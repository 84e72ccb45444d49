"""Padding to a few shapes, so that folds and data sets of like size share a compiled program.

A row of weight 0 changes no fit, and a feature that is 0 throughout changes no distance or dot
product.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np

from kernax._core.arrays import float_dtype
from kernax._core.blocks import n_blocks

# A fit of this shape takes milliseconds, so all data that is smaller shares its programs.
_ROWS, _FEATURES = 256, 32
# New points go through in blocks of `_ROWS`, or of this many where that repays a second program.
_LARGE_BLOCK = 2048
# Blocks of wide rows, or of rows with many outputs, are cut to about this many numbers.
_BLOCK_ENTRIES = 2**19


def bucket(size: int, grain: int) -> int:
    """`size` rounded up to a multiple of `grain`, or if it is large to one of eight an octave."""
    grain = max(grain, 2 ** size.bit_length() // 16)
    return n_blocks(size, grain) * grain


class Layout(NamedTuple):
    """The shape and the precision in which a fit meets the compiler."""

    rows: int
    features: int
    x64: bool
    outputs: int = 1
    """The numbers that the model computes for each new row."""

    @property
    def dtype(self) -> type:
        return np.float64 if self.x64 else np.float32

    def precision(self) -> AbstractContextManager[Any]:
        """The context for every call into JAX. It holds for this thread alone."""
        return jax.enable_x64(self.x64)

    def points(self, X: np.ndarray) -> np.ndarray:
        return self.widened(repeat_rows(X, self.rows))

    def weights(self, weights: np.ndarray) -> np.ndarray:
        return np.pad(weights, (0, self.rows - len(weights)))

    def square(self, matrix: np.ndarray) -> np.ndarray:
        return np.pad(matrix.astype(self.dtype, copy=False), (0, self.rows - len(matrix)))

    def widened(self, X: np.ndarray) -> np.ndarray:
        missing = self.features - X.shape[1]
        return np.pad(X, ((0, 0), (0, missing))) if missing else X

    def map(self, function: Callable[[np.ndarray], Any], X: np.ndarray) -> Any:
        """`function` of the rows of `X`, in NumPy, called on blocks of one shape."""
        room = max(1, _BLOCK_ENTRIES // max(self.features, self.outputs))
        small = min(_ROWS, 2 ** (room.bit_length() - 1))
        large = min(_LARGE_BLOCK, 16 * small)
        size = small if len(X) < 2 * large else large
        with self.precision():
            parts = [
                function(self.widened(repeat_rows(X[start : start + size], size)))
                for start in range(0, len(X), size)
            ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(X)], *parts)


def layout_of(X: Any, *, widen: bool = True) -> Layout:
    """float32 data is fitted in JAX's working type, and any other in float64."""
    rows, features = bucket(X.shape[0], _ROWS), X.shape[1]
    if widen:
        features = bucket(features, _FEATURES if rows == _ROWS else 4)
    return Layout(rows, features, X.dtype != np.float32 or float_dtype() == np.float64)


def repeat_rows(array: np.ndarray, size: int) -> np.ndarray:
    """A copy with `size` rows. Zeros would not do, since a kernel may be undefined there."""
    missing = size - len(array)
    return np.concatenate([array, array[np.arange(missing) * len(array) // max(1, missing)]])
