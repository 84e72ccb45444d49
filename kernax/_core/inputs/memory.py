"""Refusing what cannot fit in memory, before any of it is built."""

import os
from pathlib import Path

import jax
import numpy as np

CACHE_BYTES = 2**28
"""The most that a matrix-free method may keep of a Gram matrix."""


def require_room(what: str, entries: int, instead: str) -> None:
    """Refuse a dense array that cannot fit, naming the matrix-free way `instead`."""
    needed = entries * jax.dtypes.canonicalize_dtype(np.float64).itemsize
    if needed > CACHE_BYTES and needed > (available := memory_bytes()):
        raise ValueError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, but the device has "
            f"{available / 1e9:,.1f} GB. {instead}"
        )


def memory_bytes() -> float:
    """The memory of the default device, or infinity if it cannot be found."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"]
    if not hasattr(os, "sysconf"):
        return np.inf
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical
