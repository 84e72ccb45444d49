"""Loops over blocks of rows, which keep memory linear both forwards and backwards."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import Points, count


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

    def empty(part: jax.ShapeDtypeStruct) -> jax.Array:
        # XLA would share plain zeros with a factorisation's, and copy them into this layout.
        zero = jax.lax.optimization_barrier(jnp.zeros((), part.dtype))
        return jnp.full((*part.shape[:axis], n, *part.shape[axis + 1 :]), zero)

    return jax.lax.scan(write, jax.tree.map(empty, jax.eval_shape(block, starts[0])), starts)[0]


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
