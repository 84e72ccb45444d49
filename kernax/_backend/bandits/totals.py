"""Running sums that do not drift."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kernax._backend.bandits.arms import add_at
from kernax._core.inputs.arrays import ArrayLike

PERIOD = 256


def is_short(terms: int | None) -> bool:
    """Whether a plain float32 sum of so many terms is off by 0.4% at the very worst: n ε / 4."""
    return terms is not None and terms <= 2**17


class Sum(NamedTuple):
    """A sum with Kahan's compensation. A plain float32 sum of ones stalls at 2²⁴."""

    rounded: jax.Array
    lost: ArrayLike  # What rounding has dropped. None where it is not worth keeping.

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


class Total(NamedTuple):
    """A sum over time: plain within a `PERIOD` of steps, and compensated over the periods.

    Periods end at fixed steps, so neither checkpoints nor pauses change the order of the sum.
    """

    recent: jax.Array
    earlier: Sum

    @property
    def value(self) -> jax.Array:
        return self.earlier.add(self.recent).value

    def add(self, term: jax.Array) -> "Total":
        return Total(self.recent + term, self.earlier)

    def flush(self, steps: jax.Array) -> "Total":
        """Move the recent terms to the compensated sum, if a period ends after so many `steps`."""
        ends, recent = steps % PERIOD == 0, self.recent
        return Total(jnp.where(ends, 0, recent), self.earlier.add(jnp.where(ends, recent, 0)))
