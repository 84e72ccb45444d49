"""Rows that stay on the host or on disk, and visit the device in turn."""

import dataclasses
import functools
import inspect
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import jax
import numpy as np

from kernax._core.inputs.arrays import as_array, as_size
from kernax._core.inputs.checks import as_flag
from kernax._core.inputs.schema import Schema, columns_of, order_columns
from kernax._core.transforms.interrupt import is_outermost

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_NUMBERS = 2**22  # in a chunk, by default
_AGAIN = (
    "A fit reads it several times, so pass a function that starts afresh at each call, and yields "
    "the same rows in the same order."
)


class Chunks:
    """The result of `chunks`."""

    def __init__(self, source: Any, size: int | None, progress: bool) -> None:
        self._source, self._size, self._progress = source, size, progress
        self._n: int | None = None if callable(source) else source.shape[0]
        self._names: tuple[Any, ...] = ()  # of the first batch's columns
        self._shape: tuple[int, ...] | None = None if callable(source) else source.shape[1:]
        self._checksums: dict[int, int] = {}  # of some rows in each chunk

    def __repr__(self) -> str:
        return f"Chunks({self._source!r:.60})" if self._n is None else f"Chunks[{self._n}]"

    def _count(self) -> int:
        if self._n is None:
            for _ in self._visit("counting rows", len):
                pass
        return cast(int, self._n)

    def _row_size(self) -> int:
        self._count()
        return math.prod(self._shape or ())

    def _rows_at(self, indices: np.ndarray) -> np.ndarray:
        """Those at sorted `indices`."""
        if isinstance(self._source, np.ndarray):
            return as_array("x", np.asarray(self._source[indices]))

        def chosen(start: int, rows: np.ndarray) -> np.ndarray:
            first, end = np.searchsorted(indices, [start, start + len(rows)])
            return rows[indices[first:end] - start]

        return np.concatenate([chosen(*each) for each in self._visit("sampling rows", np.asarray)])

    def _schema(self, schema: Schema | None, rows: np.ndarray) -> Schema | None:
        """`schema`, that of some of the `rows`, with the names of the columns."""
        if not any(self._names):
            return schema
        schema = schema or Schema((None,), (rows.shape[1:],), (None,), None, False, False)
        return schema.replace(columns=self._names)

    def _visit(self, name: str, load: Callable[[np.ndarray], T]) -> Iterator[tuple[int, T]]:
        """Each chunk's first row number, and `load(rows)`. A thread keeps one chunk ahead."""
        from tqdm.auto import tqdm  # Here, since it is slow to import.

        blocks, start, x64 = (
            itertools.starmap(self._as_before, enumerate(self._blocks())),
            0,
            jax.enable_x64.value,
        )

        def fetch() -> tuple[int, T] | None:
            with jax.enable_x64(x64):  # The setting belongs to a thread.
                return next(((len(rows), load(rows)) for rows in blocks), None)

        bar = tqdm(
            desc=name, total=self._n, unit="row", unit_scale=True, disable=not self._progress
        )
        with ThreadPoolExecutor(1) as thread, bar:
            coming = thread.submit(fetch)
            while (chunk := coming.result()) is not None:
                coming = thread.submit(fetch)
                yield start, chunk[1]
                start += chunk[0]
                bar.update(chunk[0])

    def _blocks(self) -> Iterator[np.ndarray]:
        """Copies of the rows, equally many at a time but for the last."""
        held: list[np.ndarray] = []
        n_held = total = 0
        for batch in self._batches():
            size = self._size or _default_size(batch.shape)
            if not total:
                self._shape = batch.shape[1:]
            if batch.shape[1:] != self._shape:
                raise ValueError(
                    f"The batch at row {total:,} has points of shape {batch.shape[1:]}, but the "
                    f"first has {self._shape}."
                )
            total += len(batch)
            while len(batch):
                part, batch = np.split(batch, [size - n_held])
                held, n_held = [*held, np.array(part)], n_held + len(part)
                if n_held == size:
                    yield held[0] if len(held) == 1 else np.concatenate(held)
                    held, n_held = [], 0
            if total > (self._n or total):
                break
        if not total and not self._n:
            raise ValueError("The source must hold at least one row, but is empty.")
        if total != (self._n or total):
            raise ValueError(f"The source gave {self._n:,} rows, and then {total:,}. {_AGAIN}")
        self._n = total
        if held:
            yield np.concatenate(held)

    def _batches(self) -> Iterator[np.ndarray]:
        source = self._source
        if callable(source):
            batches: Iterable[Any] = source()
            if hasattr(batches, "shape") or not isinstance(batches, Iterable):
                raise TypeError(f"source() must yield batches, but returns {batches!r:.80}.")
        else:
            size, rows = self._size or _default_size(source.shape), getattr(source, "iloc", source)
            batches = (rows[start : start + size] for start in range(0, source.shape[0], size))
        for batch in batches:
            if isinstance(batch, tuple | dict) or np.isscalar(batch):
                raise TypeError(
                    f"Each batch must be one array or frame of rows, but one is {batch!r:.80}. "
                    "Pass targets and weights apart, as whole arrays."
                )
            self._names = self._names or columns_of(batch)
            if any(self._names) != any(columns_of(batch)):
                raise TypeError("The batches must be frames throughout, or arrays throughout.")
            batch = as_array("A batch", order_columns(self._names, "A batch", batch))
            if callable(source) and batch.ndim < 2:
                raise ValueError(
                    f"A batch has shape {batch.shape}, which could be one row or several. Yield "
                    "row[None] for a single point, or values[:, None] for scalar points."
                )
            if len(batch):
                yield np.asarray(batch)

    def _as_before(self, number: int, rows: np.ndarray) -> np.ndarray:
        """Targets, weights and labels go by position, so a source must not shuffle."""
        checksum = zlib.crc32(rows[:: 1 + len(rows) // 64].tobytes())
        if self._checksums.setdefault(number, checksum) != checksum:
            raise ValueError(f"The source gave other rows than before. {_AGAIN}")
        return rows


def chunks(source: Any, *, size: int | None = None, progress: bool = False) -> Chunks:
    """Rows that are read a chunk at a time, the next while this one is computed.

    `kmeans`, `minibatch_kmeans`, `nystrom_ridge`, `assign`, the queries of `nearest` and the
    models' predictions take them, outside `jit`, `vmap` and `grad`. They treat a large
    `np.memmap` as chunks automatically.

    Args:
        source: anything with a `shape` whose rows can be sliced, such as a memmap or an HDF5 data
            set. Or a function that yields arrays or frames, with the same rows at every call.
        size: the rows in a chunk. By default they hold about 4 million numbers.
        progress: whether each pass shows a progress bar.

    >>> rows = kx.chunks(lambda: (np.full((500, 2), i) for i in (0.0, 9.0)))
    >>> kx.cluster.kmeans(jax.random.key(0), rows, 2).counts
    Array([500., 500.], dtype=float32)
    """
    if isinstance(source, Chunks):
        source = source._source
    if isinstance(source, Iterator):
        raise TypeError(f"source is an iterator, which cannot be read twice. {_AGAIN}")
    if hasattr(source, "tocsr"):
        source = source.tocsr()
    if not callable(source) and not len(getattr(source, "shape", ())):
        raise TypeError(
            f"source must be an array, or a function that yields batches, but is {source!r:.80}. "
            "Open a file with np.load(path, mmap_mode='r'), and pass a list as lambda: batches."
        )
    size = None if size is None else as_size("size", size)
    return Chunks(source, size, as_flag("progress", progress))


def as_chunks(x: Any) -> Chunks | None:
    """`x`, if it is to be read in chunks. Under a transformation it never is."""
    is_large = isinstance(x, np.memmap) and x.size > 2 * _NUMBERS
    if not (is_large or isinstance(x, Chunks)) or not is_outermost():
        return None
    return x if isinstance(x, Chunks) else chunks(x)


def map_chunks(name: str, function: Callable[[Any], T], x: Chunks) -> T:
    """`function(x)`, whose results have a row for each point."""
    parts = []
    for start, rows in x._visit(name, np.asarray):
        try:
            found = function(_Frame(rows, x._names[0]) if any(x._names) else rows)
        except ValueError as error:
            error.add_note(f"Rows are counted from row {start:,}, where this chunk begins.")
            raise
        parts.append(jax.device_get(found))

    def join(like: Any, *pieces: np.ndarray) -> Any:
        whole = np.concatenate(pieces)
        return jax.device_put(whole) if isinstance(like, jax.Array) else whole

    return jax.tree.map(join, found, *parts)


def or_in_chunks(fit: Callable[..., Any] | None = None, points: str = "x") -> Callable[[F], F]:
    """Let a function take its `points` in chunks.

    `fit(function, arguments, asked)` then does its work. Unless the user `asked` for chunks, it may
    return None to leave a memmap whole. Without `fit`, results must have a row for each point.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        place = list(signature.parameters).index(points)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = args[place] if place < len(args) else kwargs.get(points)
            if (x := as_chunks(given)) is None:
                return function(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments | {points: x}
            if fit is None:
                return map_chunks(
                    function.__name__, lambda rows: function(**arguments | {points: rows}), x
                )
            if arguments.get("mesh") is not None and x is given:
                raise ValueError(f"{function.__name__} takes chunks or a mesh, but not both.")
            result = None if arguments.get("mesh") else fit(function, arguments, x is given)
            return function(*args, **kwargs) if result is None else result

        return cast(F, call)

    return decorate


@dataclasses.dataclass
class _Frame:
    """Rows with the names of their columns, which a model matches as it does a frame's."""

    rows: np.ndarray
    columns: tuple[Any, ...]
    dtypes: tuple[Any, ...] = ()

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.rows

    def __getitem__(self, names: Any) -> np.ndarray:
        find = self.columns.index
        return self.rows[:, list(map(find, names)) if isinstance(names, list) else find(names)]


def _default_size(shape: tuple[int, ...]) -> int:
    return max(1, min(2**18, _NUMBERS // max(1, math.prod(shape[1:]))))
