"""The order in which the terms of a long sum are added."""

import numpy as np
from jax.sharding import Mesh

from kernax._core.arrays import PyTree
from kernax._core.points import count, rows_at


def mixed_order(n: int) -> np.ndarray:
    """An order for the terms of a kernel sum, in which each run of rows is spread evenly.

    Over rows that are sorted by class or target, the sum grows a thousandfold before it cancels,
    and so does its rounding error.
    """
    return np.argsort(np.arange(n) * (1 + 5**0.5) / 2 % 1).astype(np.int32)


def shuffled(terms: PyTree, mesh: Mesh | None = None) -> PyTree:
    """The rows of `terms` in `mixed_order`, unless a mesh divides them."""
    return rows_at(terms, mixed_order(count(terms))) if mesh is None else terms
