"""Running sums that do not drift."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import ArrayLike


def is_short(terms: int | None) -> bool:
    """Whether a plain float32 sum of so many terms is off by 0.1% at the very worst."""
    return terms is not None and terms <= 2**17


def add_at(array: jax.Array, index: ArrayLike, term: ArrayLike) -> jax.Array:
    """Add `term` to one row of `array`, or to none if `index` is negative or too large."""
    row = array.at[jnp.asarray(index).astype(np.int32)]
    return row.add(term, mode="drop", wrap_negative_indices=False)


class Sum(NamedTuple):
    """A sum with Kahan's compensation. A plain float32 sum of ones stalls at 2²⁴."""

    rounded: jax.Array
    lost: jax.Array | None  # What rounding has dropped. None where it is not worth keeping.

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...] = (), *, plain: bool = False) -> Self:
        return cls(jnp.zeros(shape), None if plain else jnp.zeros(shape))

    @property
    def value(self) -> jax.Array:
        return self.rounded if self.lost is None else self.rounded + self.lost

    def add(self, term: ArrayLike) -> "Sum":
        if self.lost is None:
            return Sum(self.rounded + term, None)
        term = self.lost + term
        rounded = self.rounded + term
        return Sum(rounded, term - (rounded - self.rounded))

    def add_at(self, index: ArrayLike, term: ArrayLike) -> "Sum":
        if self.lost is None:
            return Sum(add_at(self.rounded, index, term), None)
        return self.add(add_at(jnp.zeros_like(self.rounded), index, term))
