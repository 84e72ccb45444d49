"""A queue of fixed length."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.memory import require_room


class Queue(NamedTuple):
    """The last `length` entries, in a ring. It starts full of zeros."""

    slots: PyTree  # Any beyond the first `length` are never used.
    position: jax.Array  # Of the next entry.
    oldest: PyTree  # Read ahead, since XLA copies an array that is read before it is written.

    @classmethod
    def of_zeros(cls, name: str, length: int, entry: PyTree) -> "Queue":
        numbers = 2 * length * sum(map(jnp.size, jax.tree.leaves(entry)))
        require_room(f"A {name} of {length:,} steps", numbers, f"Use a shorter {name}.")
        size, zero = max(1, length), jax.tree.map(jnp.zeros_like, entry)
        slots = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), zero)
        return cls(slots, jnp.int32(0), zero)

    def push(self, length: int, entry: PyTree) -> tuple["Queue", PyTree]:
        """The queue with `entry`, and the entry that it pushed out."""
        slots = jax.tree.map(lambda ring, new: ring.at[self.position].set(new), self.slots, entry)
        position = jnp.where(self.position + 1 == length, 0, self.position + 1)
        return Queue(slots, position, jax.tree.map(lambda ring: ring[position], slots)), self.oldest


def pad_queues(runs: PyTree, size: Callable[[int], int]) -> PyTree:
    """`runs`, whose arrays have a leading axis of runs, with `size(length)` slots in each queue."""

    def pad_ring(ring: jax.Array) -> jax.Array:
        n_runs, length, *entry = ring.shape
        spare = jnp.zeros((n_runs, size(length) - length, *entry), ring.dtype)
        return jnp.concatenate([ring, spare], axis=1)

    def pad(node: PyTree) -> PyTree:
        is_queue = isinstance(node, Queue)
        return node._replace(slots=jax.tree.map(pad_ring, node.slots)) if is_queue else node

    return jax.tree.map(pad, runs, is_leaf=lambda node: isinstance(node, Queue))


def unpad_queues(runs: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: a if a.shape == b.shape else a[:, : b.shape[1]], runs, like)
