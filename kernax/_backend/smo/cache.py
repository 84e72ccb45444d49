"""The rows of a working set's Gram matrix that have been computed so far."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Rows = Callable[[Any], jax.Array]
"""Computes the rows at some indices."""


class RowCache(NamedTuple):
    matrix: jax.Array  # square, with anything in the rows that are not known
    known: Any = None  # a mask, or None for all

    @classmethod
    def empty(cls, n: int, dtype: Any) -> "RowCache":
        return cls(jnp.zeros((n, n), dtype), jnp.zeros(n, bool))

    def with_rows(self, indices: jax.Array, rows: Rows) -> "RowCache":
        return RowCache(
            self.matrix.at[indices].set(rows(indices), mode="promise_in_bounds"),
            self.known.at[indices].set(True, mode="promise_in_bounds"),
        )

    def with_all(self, rows: Rows) -> "RowCache":
        if self.known is None:
            return self
        return RowCache(rows(np.arange(len(self.matrix))), jnp.ones_like(self.known))
