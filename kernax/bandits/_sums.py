"""Running sums that do not drift."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kernax._core.arrays import ArrayLike

# Up to this many terms a plain float32 sum is off by 0.1% at the very worst.
_SHORT = 2**17


class Sum(NamedTuple):
    """A sum with Kahan's compensation. A plain float32 sum of ones stalls at 2²⁴."""

    rounded: jax.Array
    lost: jax.Array | None  # What rounding has dropped. None where it is not worth keeping.

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...] = (), *, terms: int | None = None) -> Self:
        """An empty sum, which is plain if it is known to get few `terms`."""
        plain = terms is not None and terms <= _SHORT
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
        rows = jax.lax.broadcasted_iota(int, self.rounded.shape, 0)
        return self.add(jnp.where(rows == index, jnp.asarray(term)[None], 0))
