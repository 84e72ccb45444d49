"""The dot product of two bags of features."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count
from kernax._core.record import Record, data, static
from kernax._core.transforms.blocks import map_blocks, n_blocks
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._counting import dictionary
from kernax.kernels._counting.dictionary import PIECE, Bag, for_pieces, piece_ends, pieces_at
from kernax.kernels._counting.hashes import Hash, extend
from kernax.kernels._counting.ragged import Run, gather, locate
from kernax.kernels._encoded import round_up
from kernax.kernels._kernel import once_if_same

# Up to this many pairs of entries, in all or within a point, comparing each pair takes less time
# than a dictionary does, and far less to compile.
_FEW_PAIRS, _FEW_PAIRS_WITHIN = 2**20, 2**14
# A matrix product gets through this many features in the time that one listed entry takes.
_DENSE_ADVANTAGE = 32
# The most features to count in dense rows, if their number is unknown while tracing, or known.
_DENSE_IF_UNKNOWN, _DENSE_IF_KNOWN = 2048, 4096
_DENSE_STEP = 128
# The sparse product scatters this many columns at a time, with at most this many pieces.
_COLUMNS, _PIECES = 64, 8192
# Each scatter costs a pass over the rows, so it has room for this many of the longest columns.
_WHOLE_COLUMNS = 4


class Counts(Record):
    """Bags whose features are numbered by one dictionary. They use one of their two forms."""

    dense: Any = data()
    """`(n, width)` counts, if the dictionary is that small."""
    n_dense: Any = data()
    """`(n,)`, the columns of `dense` that are in use: the same for all rows."""
    numbers: Any = data()
    """`(n, width)` features, or None if the dense form is sure to suffice."""
    counts: Any = data()
    sizes: Any = data()
    n_numbers: int = static()


class CountingKernel(BlockKernel):
    """k(a, b) = Σ over features of their count in a times their count in b."""

    def _bag(self, x: Any) -> Bag:
        raise NotImplementedError

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        def prepare() -> tuple[PyTree, PyTree]:
            first, second = once_if_same(self._bag, x, y)
            if first.counts.size * second.counts.size <= _FEW_PAIRS:
                return (first.keys, _weighted_counts(first)), (second.keys, second.counts)
            known = dictionary.build(second)
            cols = _as_counts(second._replace(weights=None), known.numbers, known.size, second)
            if x is y and first.weights is None:
                return cols, cols
            numbers = known.numbers if x is y else dictionary.look_up(known, first)
            return _as_counts(first, numbers, known.size, second), cols

        return solve_apart(prepare)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        if not isinstance(rows, Counts):
            return jax.vmap(jax.vmap(_compare_all, (None, 0)), (0, None))(rows, cols)

        def product() -> jax.Array:
            if rows.numbers is None:
                return _dense_product(rows, cols)
            return jax.lax.cond(rows.n_dense[0] > 0, _dense_product, _sparse_product, rows, cols)

        return solve_apart(product)

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        is_dense = isinstance(rows, Counts) and rows.numbers is None
        return (rows.dense, cols.dense) if is_dense else None

    def _diagonal(self, x: Points) -> jax.Array:
        if not count(x):
            return jnp.zeros(0, float_dtype())
        return solve_apart(lambda: _squared_norms(self._bag(x)))


def require_bag_room(n: int, width: int, advice: str) -> None:
    what = f"Listing {width:,} features for each of {n:,} points"
    advice += " Or use fewer points at a time."
    if n * width >= 2**29:
        raise ValueError(f"{what} overflows 32-bit indices. {advice}")
    require_room(what, 8 * n * width, advice)


def _weighted_counts(bag: Bag) -> jax.Array:
    return bag.counts if bag.weights is None else bag.counts * bag.weights[None]


def _compare_all(a: tuple[Hash, jax.Array], b: tuple[Hash, jax.Array]) -> jax.Array:
    """The product of two objects' keys and counts."""
    equal = a[0].map(lambda half: half[:, None]).equals(b[0].map(lambda half: half[None, :]))
    return jnp.sum(jnp.where(equal, a[1][:, None] * b[1][None, :], 0))


def _as_counts(bag: Bag, numbers: jax.Array, n_features: jax.Array, source: Bag) -> Counts:
    """`bag` in the `numbers` of a dictionary that was built from `source`."""
    (n, width), none = bag.counts.shape, source.counts.size
    numbers, counts = numbers.reshape(n, width), _weighted_counts(bag)
    most = min(none, source.n_kinds or none)
    sure = most <= _DENSE_IF_KNOWN
    n_dense = most if sure else min(_DENSE_IF_UNKNOWN, _DENSE_ADVANTAGE * source.counts.shape[1])
    n_dense = round_up(n_dense, _DENSE_STEP if n_dense > _DENSE_STEP else 8)
    fits = n_features <= n_dense
    what = f"Counting {n_dense:,} features in each of {n:,} points"
    require_room(what, n * n_dense, "Use fewer points at a time.")

    def scatter(run: Run, dense: jax.Array) -> jax.Array:
        features = pieces_at(numbers, run, none)
        features = jnp.where(features < none, features, n_dense)
        return dense.at[run.row[:, None], features].add(pieces_at(counts, run, 0), mode="drop")

    dense = for_pieces(bag.sizes * fits, width, scatter, jnp.zeros((n, n_dense), counts.dtype))
    listed = (None, None, None) if sure else (numbers, counts, bag.sizes)
    return Counts(dense, jnp.full(n, n_features * fits), *listed, n_numbers=none)  # type: ignore[misc]


def _dense_product(rows: Counts, cols: Counts) -> jax.Array:
    step = min(_DENSE_STEP, rows.dense.shape[1])

    def product(i: Any) -> jax.Array:
        a, b = (jax.lax.dynamic_slice_in_dim(x.dense, i * step, step, 1) for x in (rows, cols))
        return a @ b.T

    n_steps = n_blocks(rows.n_dense[0], step)
    return jax.lax.fori_loop(np.int32(1), n_steps, lambda i, sum: sum + product(i), product(0))


class _Sweep(NamedTuple):
    start: jax.Array  # the first piece of the columns that is not yet done
    matrix: jax.Array
    table: jax.Array  # zeros between steps; within one, counts by feature and column
    lines: jax.Array  # each feature's line in `table`, or its last line, which stays zero


def _sparse_product(rows: Counts, cols: Counts) -> jax.Array:
    """Scatter a few columns into a table, then add up its lines at each row's features.

    It costs one vector addition for each entry of the rows and each few columns.
    """
    m, n, none = count(rows), count(cols), cols.n_numbers
    longest, ends = cols.numbers.shape[1] // PIECE, piece_ends(cols.sizes)
    room = max(_PIECES, _WHOLE_COLUMNS * longest)
    width = min(n, max(_WHOLE_COLUMNS, _COLUMNS * _PIECES // room))  # A longer table is narrower.
    n_pieces = min(room, width * longest)
    blank = n_pieces * PIECE

    def add_columns(sweep: _Sweep) -> _Sweep:
        run = locate(ends, sweep.start, n_pieces)
        first = jnp.minimum(run.row[0], n - width)
        run = run._replace(valid=run.row < first + width)
        features = pieces_at(cols.numbers, run, none)
        features = jnp.where(features < none, features, none + 1)
        places = jnp.arange(blank, dtype=np.int32).reshape(features.shape)
        lines = sweep.lines.at[features].min(places, mode="drop")
        cells = gather(lines, features), (run.row - first)[:, None]
        table = sweep.table.at[cells].add(pieces_at(cols.counts, run, 0), mode="drop")

        def add_rows(some: Run, band: jax.Array) -> jax.Array:
            found = gather(lines, pieces_at(rows.numbers, some, none))
            counts = pieces_at(rows.counts, some, 0)
            terms = (gather(table, found[:, i]) * counts[:, i, None] for i in range(PIECE))
            return band.at[some.row].add(sum(terms), mode="drop")

        band = jax.lax.dynamic_slice_in_dim(sweep.matrix, first, width, 1)
        band = for_pieces(rows.sizes, rows.numbers.shape[1], add_rows, band)
        return _Sweep(
            sweep.start + run.valid.sum(dtype=np.int32),
            jax.lax.dynamic_update_slice_in_dim(sweep.matrix, band, first, 1),
            table.at[cells].set(0, mode="drop"),
            lines.at[features].set(blank, mode="drop"),
        )

    start = _Sweep(
        jnp.int32(0),
        jnp.zeros((m, n), rows.counts.dtype),
        jnp.zeros((blank + 1, width), rows.counts.dtype),
        jnp.full(none + 1, blank, np.int32),
    )
    return jax.lax.while_loop(lambda sweep: sweep.start < ends[-1], add_columns, start).matrix


def _squared_norms(bag: Bag) -> jax.Array:
    n, width = bag.counts.shape
    if width**2 <= _FEW_PAIRS_WITHIN or n * width**2 <= _FEW_PAIRS:
        pairs = (bag.keys, _weighted_counts(bag)), (bag.keys, bag.counts)
        size = max(1, _FEW_PAIRS // width**2)
        return map_blocks(lambda some: jax.vmap(_compare_all)(*some), pairs, size)
    owners = jnp.arange(n, dtype=np.uint32)[:, None]
    # With the row in each key, no two rows share a feature.
    keys = extend(Hash(bag.keys.high + owners, bag.keys.low), Hash(owners, owners))
    numbers = dictionary.build(bag._replace(keys=keys)).numbers.reshape(n, width)

    def add(run: Run, totals: jax.Array) -> jax.Array:
        features = pieces_at(numbers, run, numbers.size)
        return totals.at[features].add(pieces_at(bag.counts, run, 0), mode="drop")

    totals = for_pieces(bag.sizes, width, add, jnp.zeros(numbers.size, bag.counts.dtype))
    return jnp.sum(_weighted_counts(bag) * gather(totals, numbers), axis=1)
