"""Where the axis of runs lies while they are stepped.

It is last in a small array, so that neighbouring vector lanes, or a GPU's threads, hold
neighbouring runs and read neighbouring memory. A single run has no such axis.
"""

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree

# An array with more elements than this in one run fills the lanes by itself, and is better left
# contiguous for matrix products and for updates of one row.
SMALL = 512
_SHORT_RING = 48


def run_axis(size: int) -> int:
    """For an array with `size` elements in each run."""
    return -1 if size <= SMALL else 0


def ring_size(length: int) -> int:
    """The slots to give a ring buffer. A write copies all of a small array, unlike a large one."""
    return length if length <= _SHORT_RING else max(length, SMALL + 1)


def to_lanes(tree: PyTree) -> PyTree:
    """Move the runs from the leading axis of each leaf to where `over_runs` wants them."""

    def move(array: jax.Array) -> jax.Array:
        width = len(array)
        return array[0] if width == 1 else jnp.moveaxis(array, 0, run_axis(array.size // width))

    return jax.tree.map(move, tree)


def from_lanes(tree: PyTree, width: int) -> PyTree:
    def move(array: jax.Array) -> jax.Array:
        return array[None] if width == 1 else jnp.moveaxis(array, run_axis(array.size // width), 0)

    return jax.tree.map(move, tree)


def swap_first(tree: PyTree) -> PyTree:
    """Exchange the axes of the runs and of time."""
    return jax.tree.map(lambda array: array.swapaxes(0, 1), tree)


def typed_as(array: jax.Array, like: jax.core.ShapedArray) -> jax.Array:
    """`array`, weakly typed if `like` is. That decides the type of its sum with a narrow number."""
    if jax.typeof(array).weak_type == like.weak_type:
        return array
    return jax.lax.convert_element_type_p.bind(
        array, new_dtype=like.dtype, weak_type=like.weak_type, sharding=None
    )
