"""The rows of a Gram matrix that have been needed so far."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.choice import backend
from kernax._backend.cpu.routine import as_one_routine
from kernax._core.blocks import n_blocks
from kernax._core.select import at
from kernax._core.summation import mixed_order
from kernax.kernels._gram.products import whole_matrix
from kernax.svm._dual.gram import Gram

_GROUP = 64


class RowCache(NamedTuple):
    matrix: jax.Array  # square, with anything in the rows that are not known
    known: Any  # a mask, or None for all

    @classmethod
    def empty(cls, n: int, dtype: Any) -> "RowCache":
        return cls(jnp.zeros((n, n), dtype), jnp.zeros(n, bool))

    @classmethod
    def full(cls, gram: Gram) -> "RowCache":
        return cls(whole_matrix(gram.kernel, gram.rows, gram.cols), None)

    def with_rows(self, indices: jax.Array, rows: jax.Array) -> "RowCache":
        return RowCache(
            self.matrix.at[indices].set(rows, mode="promise_in_bounds"),
            self.known.at[indices].set(True, mode="promise_in_bounds"),
        )

    def times(self, v: jax.Array) -> jax.Array:
        """K @ v, for a v that is 0 wherever the row is not known."""
        if backend().plain:
            return v @ self.matrix
        return as_one_routine(_sum_of_rows, self.matrix, v)


def _sum_of_rows(matrix: jax.Array, v: jax.Array) -> jax.Array:
    """`v @ matrix`, reading only the rows whose factor is not 0.

    In a mixed order and by groups, the sum is nearly as exact as Kahan's, at a third of the cost.
    """
    n, order, zero = len(v), mixed_order(len(v)), jnp.zeros_like(v)

    def add_row(j: jax.Array, total: jax.Array) -> jax.Array:
        i = at(order, j)
        return jax.lax.cond(at(v, i) != 0, lambda: total + at(v, i) * at(matrix, i), lambda: total)

    def add_group(g: jax.Array, total: jax.Array) -> jax.Array:
        first = g * _GROUP
        return total + jax.lax.fori_loop(first, jnp.minimum(first + _GROUP, n), add_row, zero)

    return jax.lax.fori_loop(0, n_blocks(n, _GROUP), add_group, zero)
