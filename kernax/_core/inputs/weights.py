"""Row weights: counts that are never normalised, where 0 removes the row whatever it holds."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_real,
    finite_rows,
    float_dtype,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, require_finite_rows, row_at, where_rows
from kernax._core.transforms.implicit import is_differentiated


def as_weights(checks: Checks, weights: ArrayLike | None, n: int, name: str = "weights") -> Any:
    """`(n,)` weights in the working type: ones if none are given."""
    if weights is None:
        return np.ones(n, float_dtype())
    weights = on_host(as_real(name, weights))
    if weights.shape != (n,):
        raise ValueError(
            f"{name} must have one entry a row, shape ({n},), but has shape {weights.shape}. "
            "Use jax.vmap for several sets of weights."
        )
    checks.non_negative(name, weights)
    checks.require((weights > 0).any(), f"{name} must have a positive entry, but all are 0.")
    return weights


def clean_rows(checks: Checks, name: str, points: Points, weights: Any) -> tuple[Points, Any]:
    """Require finite points wherever the weight is positive, and replace the others.

    Returns the points and the mask of those that were kept, or `np.True_` for all.
    """
    kept = finite_rows(points)
    if kept is not np.True_:
        require_finite_rows(checks, name, kept | (weights == 0), ", or give it weight 0")
    return replace_rows(kept, points), kept


def replace_rows(kept: Any, points: Points, weights: Any = None) -> Points:
    """Put the heaviest row in the place of those that are not `kept`, or else the first kept one.

    Zeros would not do, since a kernel may be undefined there. Rows of weight 0 that are sound
    must stay, or the derivative with respect to their weight would be wrong. Without `weights`, the
    folds of a `vmap` keep one set of points, and so share all that is computed from it.
    """
    if kept is np.True_:
        return points
    chosen = (kept if weights is None else weights).argmax()

    def stand_in(leaf: Any) -> Any:
        return np.asarray(leaf)[chosen] if namespace(leaf, chosen) is np else row_at(leaf, chosen)

    return where_rows(kept, points, jax.tree.map(stand_in, points))


def without_removed(rows: Points, weights: Any) -> Points:
    """`rows`, any tree of arrays with an entry a row, with the heaviest for those of weight 0.

    A core passes what it stores through this, beside coefficients that are 0 in those rows. They
    stay while `weights` is being differentiated, since a coefficient then moves off 0.
    """
    return replace_rows((weights > 0) | is_differentiated(weights), rows, weights)
