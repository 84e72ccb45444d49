"""A bound on the compiled programs that the library keeps.

JAX keeps thousands. On a CPU that of a fit takes hundreds of memory maps, of which Linux allows a
process 65,530, and XLA aborts at that limit.
"""

import collections
import functools
import gc
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

MAX_TRACES = 2048
MAX_MAPS = 30_000
_ALWAYS_KEPT = 32  # So that a loop of fits does not compile for ever if the maps are another's.

_traces: collections.Counter[Any] = collections.Counter()  # Of each jitted function.
_lock = threading.RLock()


def bounded_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, whose programs may be dropped to make room. A warm call does no more work."""

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        with _lock:
            _make_room()
            _traces[jitted] += 1
        return function(*args, **kwargs)

    jitted = jax.jit(counted, **options)
    return jitted


def _make_room() -> None:
    """Drop half of the programs if there are too many: those of the functions that have most.

    A function that is called with a few shapes, however often, thus keeps its own.
    """
    held = _traces.total()
    if held <= _ALWAYS_KEPT or (held < MAX_TRACES and memory_maps() < MAX_MAPS):
        return
    ranked = _traces.most_common()
    for jitted, count in ranked:
        if 2 * _traces.total() <= held and 2 * count < ranked[0][1]:
            break
        jitted.clear_cache()
        del _traces[jitted]
    gc.collect()  # Cycles hold some of them.


def memory_maps() -> int:
    """How many this process has, or 0 where the system does not say."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0
