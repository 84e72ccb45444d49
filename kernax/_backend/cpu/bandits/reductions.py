"""Reductions over the arms, in a form that XLA vectorises across runs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# LLVM vectorises across runs only if it has first unrolled the loop over arms, and it unrolls no
# more than about a dozen terms. At 100 arms, groups are five times as fast as one reduction.
_LONGEST = 12
_GROUP = 8

Terms = tuple[jax.Array, ...]


def fold(combine: Callable[[Terms, Terms], Terms], terms: Terms, neutral: Sequence[Any]) -> Terms:
    """Reduce the leading axis of all `terms` at once. `combine` is commutative and associative."""
    length = len(terms[0])
    if length <= _LONGEST:
        start = tuple(np.array(n, term.dtype) for n, term in zip(neutral, terms, strict=True))
        return tuple(lax.reduce(terms, start, combine, (0,)))
    whole = length - length % _GROUP  # Padding instead would put a branch in the inner loop.
    groups = tuple(term[:whole].reshape(_GROUP, -1, *term.shape[1:]) for term in terms)
    result = fold(combine, fold(combine, groups, neutral), neutral)
    if whole == length:
        return result
    return combine(result, fold(combine, tuple(term[whole:] for term in terms), neutral))


def lowest(dtype: Any) -> Any:
    return -np.inf if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo(dtype).min


def highest(dtype: Any) -> Any:
    return np.inf if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo(dtype).max
