"""Rows in the place of their counts, since a test shuffles each observation by itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, rows_at
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import no_derivative

# A test takes time quadratic in the observations. Counts may make this many of fewer rows,
_MOST_COPIES = 2**15
# or multiply the rows by this.
_MOST_GROWTH = 16


def as_copies(checks: Checks, name: str, points: Points, weights: ArrayLike) -> tuple[Points, Any]:
    """Each row as often as its weight says, and weights of 1, or of 0 for rows that are left over.

    Traced weights cannot shape the result, so their total must not exceed the number of rows.
    """
    n = len(weights)
    checks.each(name, weights, lambda w: w == w.round(), "whole counts in a permutation test")
    if is_traced(weights):
        checks.require(weights.sum() <= n, f"Traced {name} may add up to at most the {n} rows.")
        return _traced_copies(points, weights)
    weights = np.asarray(weights)
    if weights.max() <= 1:
        return points, weights
    if (total := int(weights.sum(dtype=float))) > max(_MOST_COPIES, _MOST_GROWTH * n):
        raise ValueError(
            f"{name} count {total:,} observations in {n:,} rows, and each permutation would "
            "compare all pairs of them. Test a random sample of the observations."
        )
    rows = np.repeat(np.arange(n, dtype=np.int32), weights.astype(int))
    rows = np.pad(rows, (0, max(0, n - total)), "edge")  # Fewer would compile anew.
    copies = jax.tree.map(lambda leaf: leaf[rows], points)
    return copies, (np.arange(len(rows)) < total).astype(weights.dtype)


@compiled()
def _traced_copies(points: Points, weights: jax.Array) -> tuple[Points, jax.Array]:
    ends, places = jnp.cumsum(weights.astype(np.int32)), jnp.arange(len(weights), dtype=np.int32)
    rows = jnp.searchsorted(ends, jnp.minimum(places, ends[-1] - 1), side="right")
    return rows_at(points, rows), (places < ends[-1]).astype(weights.dtype) + no_derivative(weights)
