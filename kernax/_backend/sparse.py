"""Products and distances between sparse rows.

A few rows of one side are written into a dense table, which has a line for each feature that they
use. Each entry of the other side then looks its line up, and meets all of those rows at once.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from kernax._backend.arithmetic import matmul
from kernax._backend.choice import primitive
from kernax._backend.cpu import ragged as cpu
from kernax._backend.sizes import sizes
from kernax._core.inputs.sparse import GRAIN, Sparse
from kernax._core.transforms.blocks import map_blocks

Term = Callable[[jax.Array, jax.Array], jax.Array]
"""Of an entry and the other row's value in its column. It must be 0 for two zeros."""

MOST_LISTED = 2**22
"""Up to this many features, an array may have an entry for each."""


def inner_products(a: Any, b: Any) -> jax.Array:
    """`(m, n)` dot products of rows that are both dense, or both sparse."""
    return _sparse_products(a, b) if isinstance(a, Sparse) else matmul(a, b.T)


def squared_lengths(rows: Any) -> jax.Array:
    return jnp.sum((rows.values if isinstance(rows, Sparse) else rows) ** 2, axis=1)


def directions(rows: Any) -> Any:
    """Dense or sparse rows of length 1. A row of zeros stays as it is."""
    x = rows.values if isinstance(rows, Sparse) else rows
    largest = jax.lax.stop_gradient(jnp.abs(x).max(axis=1, keepdims=True))
    x /= jnp.where(largest == 0, 1, largest)  # So that no square overflows.
    x *= jax.lax.rsqrt(jnp.where(largest == 0, 1, jnp.sum(x * x, axis=1, keepdims=True)))
    return rows.replace(values=x) if isinstance(rows, Sparse) else x


def _sparse_products(a: Sparse, b: Sparse) -> jax.Array:
    def cost(rows: Sparse, tabled: Sparse) -> int:
        return rows.values.size * len(tabled) + 2 * sizes().narrow * tabled.values.size

    if cost(b, a) < cost(a, b):
        return _over_entries(operator.mul, b, a).T
    return _over_entries(operator.mul, a, b)


def sparse_distances(a: Sparse, b: Sparse, scale: Any) -> jax.Array:
    """`(m, n)` squared distances with each feature times `scale`, in which nothing cancels."""
    # Scaling first would round the entries, and lose the difference of two that are close.
    shared = _over_entries(_gap, a, b, scale)
    return shared + _over_entries(_unmatched, b, a, scale).T


def scaled_features(rows: Sparse, scale: Any) -> Sparse:
    """With each feature times its `scale`, which may be one number."""
    return rows.replace(values=rows.values * _per_entry(scale, rows))


def transposed_times(rows: Sparse, v: jax.Array) -> jax.Array:
    """Xᵀv, for `(n,)` or `(n, k)` v."""
    terms = jnp.einsum("iw,i...->iw...", rows.values, v)
    total = jnp.zeros((rows.n_features, *v.shape[1:]), terms.dtype)
    return total.at[rows.columns].add(terms, mode="drop", wrap_negative_indices=False)


def rows_times(rows: Sparse, w: jax.Array) -> jax.Array:
    """Xw, for `(d,)` or `(d, k)` w."""
    table = jnp.concatenate([w, jnp.zeros_like(w[:1])]).reshape(len(w) + 1, -1)
    lookup = table, Partial(lambda columns: jnp.where(columns < 0, len(w), columns))
    return _summer(operator.mul, rows, None)(lookup).reshape(-1, *w.shape[1:])


def _gap(value: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.where(value == 0, 0, value - other)


def _unmatched(value: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.where(other == 0, value, 0)


def _per_entry(scale: Any, rows: Sparse) -> jax.Array:
    return jnp.take(jnp.ravel(scale), rows.columns, mode="clip")


def _over_entries(term: Term, a: Sparse, b: Sparse, scale: Any = None) -> jax.Array:
    """`(m, n)` sums over the entries of a's rows of `term`, or with a `scale`, of its square."""
    total = _summer(term, a, scale)

    def against(some: Sparse) -> jax.Array:
        n_lines, line_of = _lines_for(some)
        table = jnp.zeros((n_lines + 1, len(some)), some.values.dtype)
        table = table.at[line_of(some.columns), np.arange(len(some))[:, None]].add(some.values)
        return total((table, line_of))

    return map_blocks(against, b, sizes().narrow, axis=1)


def _lines_for(rows: Sparse) -> tuple[int, Partial]:
    """The size of a table of these rows, and its line for each column.

    Padding, and any column that they do not use, gets the line of zeros after the last.
    """
    d, used = rows.n_features, rows.columns.ravel()
    if d > MOST_LISTED:
        return len(used), Partial(_searched_line, jnp.sort(used))
    n_lines = min(d, len(used))
    numbers = used if n_lines == d else jnp.arange(n_lines, dtype=np.int32)
    lines = jnp.full(d + 1, n_lines, np.int32)
    lines = lines.at[used].min(numbers, mode="drop", wrap_negative_indices=False)
    return n_lines, Partial(_listed_line, lines)


def _listed_line(lines: jax.Array, columns: jax.Array) -> jax.Array:
    return lines.at[columns].get(mode="promise_in_bounds")  # -1 finds the last.


def _searched_line(used: jax.Array, columns: jax.Array) -> jax.Array:
    places = jnp.searchsorted(used, columns)
    return jnp.where((used[places] == columns) & (columns >= 0), places, len(used))


def _summer(term: Term, rows: Sparse, scale: Any) -> Callable[[Any], jax.Array]:
    """From a table and its lines to the sums of `_over_entries`."""

    def add(total: jax.Array, piece: Any, lookup: Any) -> jax.Array:
        (values, columns, scales), (table, line_of) = piece, lookup
        lines = jax.lax.optimization_barrier(line_of(columns))  # Or it is found for each term.
        for i in range(GRAIN):
            found = table.at[lines[:, i]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            terms = term(values[:, i, None], found)
            total += terms if scales is None else (terms * scales[:, i, None]) ** 2
        return total

    def in_pieces(entries: jax.Array, padding: int = 0) -> jax.Array:
        widths = (0, 0), (0, -entries.shape[1] % GRAIN)
        return jnp.pad(entries, widths, constant_values=padding).reshape(len(entries), -1, GRAIN)

    scales = None if scale is None else in_pieces(_per_entry(scale, rows))
    return along_rows(add, (in_pieces(rows.values), in_pieces(rows.columns, -1), scales))


def _of_all_pieces(add: Callable[..., jax.Array], pieces: Any, lookup: Any) -> jax.Array:
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(total: jax.Array, piece: Any) -> tuple[jax.Array, None]:
        return add(total, piece, lookup), None

    zeros = jnp.zeros((len(pieces[0]), lookup[0].shape[1]), lookup[0].dtype)
    return jax.lax.scan(step, zeros, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), pieces))[0]


@primitive(cpu=functools.partial(cpu.along_rows, _of_all_pieces))
def along_rows(add: Callable[..., jax.Array], pieces: Any) -> Callable[[Any], jax.Array]:
    """lookup ↦ the `(m, k)` total after `add(total, piece, lookup)` for each piece in turn.

    `pieces` are `(m, pieces, GRAIN)` arrays, with the values first. Those that are 0 add nothing.
    `lookup` begins with a table of k columns.
    """
    return functools.partial(_of_all_pieces, add, pieces)
