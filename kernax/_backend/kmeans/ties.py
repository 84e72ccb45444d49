"""The two nearest centres, and whether a matrix product can tell them apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

# Up to this many features, differences are faster than a product, and they leave no doubt.
FEW_FEATURES = 4
# A tie may go either way if the two squared distances agree to this many units in the last place.
_TIE = 1024


class TwoSmallest(NamedTuple):
    place: jax.Array  # of the smallest; the first wins a tie
    first: jax.Array
    second: jax.Array  # may be rounded down by k units in the last place


def merged(a: TwoSmallest, b: TwoSmallest) -> TwoSmallest:
    """Those of two sets together."""
    a_wins = (a.first < b.first) | ((a.first == b.first) & (a.place < b.place))
    second = jnp.minimum(jnp.maximum(a.first, b.first), jnp.minimum(a.second, b.second))
    return TwoSmallest(jnp.where(a_wins, a.place, b.place), jnp.minimum(a.first, b.first), second)


def product_error(size: jax.Array, d: int) -> jax.Array:
    """The rounding of a squared distance over `d` features, whose terms are about `size`."""
    return (8 + d**0.5) * jnp.finfo(size.dtype).eps * size


def is_doubtful(found: TwoSmallest, error: jax.Array) -> jax.Array:
    """Whether `error` may have swapped the two smallest, although they are no tie."""
    is_tie = error < _TIE * jnp.finfo(error.dtype).eps * found.first
    return ~(found.second - found.first > 2 * error) & ~is_tie  # So is an overflow.
