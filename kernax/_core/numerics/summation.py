"""The order in which the terms of a long sum are added."""

import functools

import numpy as np


@functools.lru_cache(16)
def mixed_order(n: int) -> np.ndarray:
    """An order for the terms of a kernel sum, in which each run of rows is spread evenly.

    Over rows that are sorted by class or target, the sum grows a thousandfold before it cancels,
    and so does its rounding error.
    """
    return np.argsort(np.arange(n) * (1 + 5**0.5) / 2 % 1).astype(np.int32)
