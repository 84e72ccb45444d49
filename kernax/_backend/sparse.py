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
    lines = jnp.where(rows.columns < 0, len(w), rows.columns)
    return _look_up(operator.mul, rows.values, lines, None, table).reshape(-1, *w.shape[1:])


def _gap(value: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.where(value == 0, 0, value - other)


def _unmatched(value: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.where(other == 0, value, 0)


def _per_entry(scale: Any, rows: Sparse) -> jax.Array:
    return jnp.take(jnp.ravel(scale), rows.columns, mode="clip")


def _over_entries(term: Term, a: Sparse, b: Sparse, scale: Any = None) -> jax.Array:
    """`(m, n)` sums over the entries of a's rows of `term`, or with a `scale`, of its square."""
    scales = None if scale is None else _per_entry(scale, a)

    def against(some: Sparse) -> jax.Array:
        n_lines, line_of = _lines_for(some)
        table = jnp.zeros((n_lines + 1, len(some)), some.values.dtype)
        table = table.at[line_of(some.columns), np.arange(len(some))[:, None]].add(some.values)
        return _look_up(term, a.values, line_of(a.columns), scales, table)

    return map_blocks(against, b, sizes().narrow, axis=1)


def _lines_for(rows: Sparse) -> tuple[int, Callable[[jax.Array], jax.Array]]:
    """The size of a table of these rows, and its line for each column.

    Padding, and any column that they do not use, gets the line of zeros after the last.
    """
    d, used = rows.n_features, rows.columns.ravel()
    if d <= len(used):
        return d, lambda columns: jnp.where(columns < 0, d, columns)
    if d <= MOST_LISTED:
        lines = jnp.full(d, len(used), np.int32).at[used]
        numbers = jnp.arange(len(used), dtype=np.int32)
        listed = lines.min(numbers, mode="drop", wrap_negative_indices=False).at
        missing: Any = {"mode": "fill", "fill_value": len(used), "wrap_negative_indices": False}
        return len(used), lambda columns: listed[columns].get(**missing)
    used = jnp.sort(used)

    def search(columns: jax.Array) -> jax.Array:
        places = jnp.searchsorted(used, columns)
        return jnp.where((used[places] == columns) & (columns >= 0), places, len(used))

    return len(used), search


def _look_up(
    term: Term, values: jax.Array, lines: jax.Array, scales: jax.Array | None, table: jax.Array
) -> jax.Array:
    return sum_over_entries(
        functools.partial(_terms, term), (values, lines, scales), table, table.shape[1]
    )


def _terms(term: Term, entries: Any, table: jax.Array) -> jax.Array:
    """Those of one entry of each row."""
    values, lines, scales = entries
    found = table.at[lines].get(mode="promise_in_bounds", wrap_negative_indices=False)
    terms = term(values[:, None], found)
    return terms if scales is None else (terms * scales[:, None]) ** 2


def _of_all_entries(terms: Callable[..., Any], entries: Any, table: jax.Array, k: int) -> jax.Array:
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(total: jax.Array, column: Any) -> tuple[jax.Array, None]:
        return total + terms(column, table), None

    zeros = jnp.zeros((len(entries[0]), k), table.dtype)
    return jax.lax.scan(add, zeros, jax.tree.map(jnp.transpose, entries), unroll=GRAIN)[0]


@primitive(cpu=functools.partial(cpu.sum_over_entries, _of_all_entries))
def sum_over_entries(
    terms: Callable[..., Any], entries: Any, table: jax.Array, k: int
) -> jax.Array:
    """The sum of the `(m, k)` `terms(column, table)` over the columns of `(m, width)` `entries`.

    The first array in `entries` holds the values, and the terms of a value of 0 are 0.
    """
    return _of_all_entries(terms, entries, table, k)
