"""Loops over blocks of rows, which keep memory linear both forwards and backwards."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import PyTree, float_dtype
from kernax._core.points import Points, count

CACHE_BYTES = 2**28
"""The most that a matrix-free method may keep of a Gram matrix."""


def n_blocks(n: Any, size: int) -> Any:
    return (n + size - 1) // size


def even_size(n: int, size: int) -> int:
    """A block size near `size` that covers `n` rows with little to spare."""
    if n <= size:
        return n
    even = n_blocks(n, n_blocks(n, size))
    return min(n, n_blocks(even, 16) * 16) if size >= 64 else even  # Whole SIMD vectors.


def slice_rows(points: Points, start: jax.Array | int, size: int) -> Points:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), points)


def map_blocks(
    function: Callable[[Points], PyTree], points: Points, size: int, *, axis: int = 0
) -> PyTree:
    """`function(points)`, computed about `size` rows at a time and joined along `axis`.

    The last block overlaps the one before it, so that nothing is padded or copied.
    """
    n = count(points)
    size = even_size(n, size)
    if size >= n:
        return function(points)
    # `jit` so that the shapes and the loop share one trace.
    block = jax.jit(
        jax.checkpoint(lambda i: function(slice_rows(points, i, size)), prevent_cse=False)
    )

    def write(whole: PyTree, start: Any) -> tuple[PyTree, None]:
        def update(old: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, start, axis)

        return jax.tree.map(update, whole, block(start)), None

    starts = np.minimum(np.arange(0, n, size), n - size).astype(np.int32)
    empty = jax.tree.map(
        lambda part: jnp.zeros((*part.shape[:axis], n, *part.shape[axis + 1 :]), part.dtype),
        jax.eval_shape(block, starts[0]),
    )
    return jax.lax.scan(write, empty, starts)[0]


def split_blocks(points: Points, size: int, *, zeros: bool = False) -> Points:
    """Reshape to `(blocks, about size, ...)`, padded with copies of the last row or with zeros."""
    n = count(points)
    size = even_size(n, size)

    def split(leaf: jax.Array) -> jax.Array:
        last = jnp.zeros_like(leaf[-1:]) if zeros else leaf[-1:]
        padding = jnp.broadcast_to(last, (-n % size, *leaf.shape[1:]))
        return jnp.concatenate([leaf, padding]).reshape(n_blocks(n, size), size, *leaf.shape[1:])

    return jax.tree.map(split, points)


def sum_blocks(function: Callable[[Points], PyTree], blocks: Points) -> PyTree:
    """The sum of `function` over the blocks from `split_blocks`."""
    first = jax.tree.map(lambda leaf: leaf[0], blocks)
    if count(blocks) == 1:
        return function(first)
    term = jax.jit(jax.checkpoint(function, prevent_cse=False))
    zero = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), jax.eval_shape(term, first))
    return jax.lax.scan(lambda s, b: (jax.tree.map(jnp.add, s, term(b)), None), zero, blocks)[0]


def require_room(what: str, entries: int, instead: str) -> None:
    """Refuse a dense array that cannot fit, naming the matrix-free way `instead`."""
    needed = entries * float_dtype().itemsize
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
