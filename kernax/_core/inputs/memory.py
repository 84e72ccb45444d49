"""Refusing what cannot fit in memory, before any of it is built."""

import mmap
import os
import sys

import jax
import numpy as np

CACHE_BYTES = 2**28
"""The most that a matrix-free method may keep of a Gram matrix."""


def require_room(what: str, entries: int, instead: str) -> None:
    """Refuse a dense array that cannot fit, naming the matrix-free way `instead`."""
    needed = entries * jax.dtypes.canonicalize_dtype(np.float64).itemsize
    limit = np.inf if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    if needed > limit:
        raise ValueError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, but this machine has "
            f"{limit / 1e9:,.1f} GB. {instead}"
        )
