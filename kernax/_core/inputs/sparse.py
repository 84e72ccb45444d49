"""Sparse rows as points."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_array, namespace
from kernax._core.inputs.memory import require_room
from kernax._core.record import Record, data, static

GRAIN = 8
"""Rows are padded to a multiple of this many entries."""


class Sparse(Record):
    """The rows of a sparse matrix, from `kx.sparse`. Each is padded to the longest."""

    values: Any = data()
    """`(n, width)`, with 0 as padding."""
    columns: Any = data()
    """`(n, width)`, distinct within a row, with -1 as padding."""
    n_features: int = static()

    __array_ufunc__ = None  # So that `np.float32(2) * rows` reaches `__rmul__`.

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the matrix."""
        return (*self.values.shape[:-1], self.n_features)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Self:
        """One row, for `kernel(a, b)`, or those at a slice, at indices or under a mask."""
        if isinstance(index, tuple):
            return self.todense()[index]
        return jax.tree.map(lambda leaf: namespace(leaf, index).asarray(leaf)[index], self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.todense(), dtype)

    def __rmatmul__(self, left: ArrayLike) -> Any:
        return left @ self.todense()

    def __mul__(self, factors: ArrayLike) -> Self:
        """The rows times one number, or times `(n, 1)` numbers."""
        if np.shape(factors) not in ((), (len(self), 1)):
            raise ValueError(
                f"Sparse points are scaled by one number or by ({len(self)}, 1), but the factor "
                f"has shape {np.shape(factors)}."
            )
        return self.replace(values=self.values * factors)

    __rmul__ = __mul__

    def todense(self) -> Any:
        """The `(n, n_features)` matrix."""
        (n, d), advice = self.shape, "Reduce it first, as by TruncatedSVD."
        require_room(f"Making {n:,} sparse rows of {d:,} features dense", 3 * n * d, advice)
        if namespace(self.values, self.columns) is jnp:
            entries = jnp.zeros((n, d), self.values.dtype).at[np.arange(n)[:, None], self.columns]
            return entries.add(self.values, mode="drop", wrap_negative_indices=False)
        values, columns = np.asarray(self.values), np.asarray(self.columns)
        matrix, stored = np.zeros((n, d), values.dtype), columns >= 0
        matrix[stored.nonzero()[0], columns[stored]] = values[stored]
        return matrix

    def _concatenate(self, parts: Sequence[Any]) -> Self:
        parts = [part if isinstance(part, Sparse) else with_every_entry(part) for part in parts]
        width = max(part.values.shape[1] for part in parts)

        def stack(field: str, padding: int) -> jax.Array:
            arrays = [vars(part)[field] for part in parts]
            widths = [((0, 0), (0, width - array.shape[1])) for array in arrays]
            pairs = zip(arrays, widths, strict=True)
            return jnp.concatenate([jnp.pad(*pair, constant_values=padding) for pair in pairs])

        return self.replace(values=stack("values", 0), columns=stack("columns", -1))


def sparse(matrix: ArrayLike) -> Sparse:
    """The rows of a SciPy sparse matrix or a `BCOO`, as points that pass through `jit`.

    Functions convert such a matrix themselves, so this is needed only for an argument of your own
    `jit`. The rows take 8 bytes for each entry of the longest, however many columns there are.

    >>> import scipy.sparse
    >>> x = kx.sparse(3 * scipy.sparse.eye_array(2, 10**6))
    >>> jax.jit(kx.gram)(kx.kernels.Linear(), x)
    Array([[9., 0.],
           [0., 9.]], dtype=float32)
    """
    return matrix if isinstance(matrix, Sparse) else _padded(_as_csr(matrix))


def is_sparse_matrix(value: Any) -> bool:
    """Whether it is a concrete matrix of SciPy's, or a `BCOO`."""
    is_bcoo = hasattr(value, "nse") and hasattr(value, "sum_duplicates")
    if is_bcoo and (value.n_sparse != 2 or namespace(value.data, value.indices) is jnp):
        return False
    return (is_bcoo or hasattr(value, "tocsr")) and len(value.shape) == 2


def is_mostly_zero(matrix: Any) -> bool:
    """Whether sparse rows take less time and memory than dense ones."""
    rows = _as_csr(matrix)
    lengths = np.diff(rows.indptr)
    return len(lengths) > 0 and rows.shape[1] > max(256, 16 * lengths.mean(), 2 * lengths.max())


def with_every_entry(matrix: jax.Array) -> Sparse:
    """Dense `(n, d)` rows in the form of sparse ones."""
    n, d = len(matrix), int(np.prod(matrix.shape[1:]))
    return Sparse(matrix.reshape(n, d), jnp.broadcast_to(np.arange(d, dtype=np.int32), (n, d)), d)


def side_by_side(parts: Sequence[Sparse]) -> Sparse:
    """Rows with the features of all the parts."""
    starts = np.cumsum([0, *(part.n_features for part in parts)]).tolist()
    moved = [jnp.where(p.columns < 0, -1, p.columns + starts[i]) for i, p in enumerate(parts)]
    return Sparse(jnp.hstack([part.values for part in parts]), jnp.hstack(moved), starts[-1])


def _as_csr(matrix: Any) -> Any:
    import scipy.sparse  # Here, since it is slow to import and seldom needed.

    if not is_sparse_matrix(matrix):
        raise TypeError(
            "matrix must be a SciPy sparse matrix or a BCOO with two sparse axes, outside jit, "
            f"but is {matrix!r:.80}."
        )
    if not hasattr(matrix, "tocsr"):
        places, values = np.asarray(matrix.indices), np.asarray(matrix.data)
        real = (places < matrix.shape).all(axis=1)  # A BCOO is padded with places outside it.
        values = values[real].astype(np.promote_types(values.dtype, np.float32))
        matrix = scipy.sparse.coo_array((values, places[real].T), matrix.shape)
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _padded(rows: Any) -> Sparse:
    (n, d), lengths = rows.shape, np.diff(rows.indptr)
    if not 0 < d < 2**31:
        raise ValueError(f"A sparse matrix must have from 1 to 2³¹ - 1 columns, but has {d:,}.")
    longest = int(lengths.max(initial=1))
    # A few widths an octave, so that like matrices share a program.
    width = longest + -longest % max(GRAIN, 2 ** longest.bit_length() // 16)
    require_room(
        f"A set of {n:,} sparse rows, each padded to the longest's {longest:,} entries,",
        6 * n * width,
        "Leave out the longest rows, or their smallest entries.",
    )
    entries, stored = as_array("matrix", rows.data), np.arange(width) < lengths[:, None]
    values = np.zeros((n, width), np.promote_types(entries.dtype, np.float32))
    columns = np.full((n, width), -1, np.int32)
    values[stored], columns[stored] = entries, rows.indices
    values.flags.writeable = columns.flags.writeable = False  # The record then needs no copy.
    return Sparse(values, columns, d)
