"""The shape and the precision in which an estimator calls the library.

Rows get the library's own `Padding`, here too where a function would add none: an estimator owns
its key and its matrix. Features are added as well, since a column of 0 changes no distance or dot
product, and a pipeline may search over their number.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.sparse import sparse
from kernax._core.transforms.blocks import n_blocks
from kernax._core.transforms.padding import Padding, padded_size
from kernax._core.warn import warning_with
from kernax.sklearn._warnings import ConvergenceWarning

# A fit on few rows takes milliseconds, so all that have up to this many features share programs.
_FEATURES = 32
# New points go through in blocks of this many, or of about this many numbers if rows are wide.
_BLOCK, _BLOCK_ENTRIES = 2048, 2**19


def bucket(size: int, grain: int) -> int:
    """A number of features or components, rounded up to `grain` and to one of eight an octave."""
    grain = max(grain, 2 ** size.bit_length() // 16)
    return n_blocks(size, grain) * grain


class Layout(NamedTuple):
    """The shape and the precision in which a fit meets the compiler."""

    rows: int
    features: int
    x64: bool
    outputs: int = 1
    """The numbers that the model computes for each new row."""
    sparse: bool = False
    """Whether the points are sparse rows."""

    @property
    def dtype(self) -> type:
        return np.float64 if self.x64 else np.float32

    @contextlib.contextmanager
    def precision(self) -> Iterator[None]:
        """The context for every call into the library. It holds for this thread alone."""
        with jax.enable_x64(self.x64), warning_with(ConvergenceWarning):
            yield

    def copies(self, rows: np.ndarray) -> np.ndarray:
        return Padding(len(rows), self.rows).copies(rows)

    def points(self, X: Any) -> Any:
        if self.sparse:
            return sparse(scipy.sparse.csr_array(X)[self.copies(np.arange(X.shape[0]))])
        return self.widened(self.copies(X))

    def weights(self, weights: np.ndarray) -> np.ndarray:
        return Padding(len(weights), self.rows).zeros(weights)

    def square(self, matrix: np.ndarray) -> np.ndarray:
        return np.pad(matrix.astype(self.dtype, copy=False), (0, self.rows - len(matrix)))

    def widened(self, X: np.ndarray) -> np.ndarray:
        missing = self.features - X.shape[1]
        return np.pad(X, ((0, 0), (0, missing))) if missing else X

    def map(self, function: Callable[[np.ndarray], Any], X: np.ndarray) -> Any:
        """`function` of the rows of `X`, in NumPy, called on blocks of a few shapes."""
        n, room = (
            X.shape[0],
            _BLOCK_ENTRIES // max(1 if self.sparse else self.features, self.outputs),
        )
        size = min(_BLOCK, 2 ** (max(1, room).bit_length() - 1), padded_size(n))
        block = self._replace(rows=size)
        with self.precision():
            parts = [function(block.points(X[i : i + size])) for i in range(0, n, size)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:n], *parts)


def layout_of(X: Any, *, widen: bool = True) -> Layout:
    """float32 data is fitted in JAX's working type, and any other in float64."""
    rows, features = padded_size(X.shape[0]), X.shape[1]
    is_sparse = scipy.sparse.issparse(X)
    if widen and not is_sparse:
        features = bucket(features, _FEATURES if rows <= 256 else 4)
    return Layout(
        rows, features, X.dtype != np.float32 or float_dtype() == np.float64, 1, is_sparse
    )
