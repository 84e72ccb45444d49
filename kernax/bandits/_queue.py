"""A queue of fixed length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.memory import require_room

# A CPU rewrites all of an array of up to 512 elements to change one, so a ring is either short or
# longer than that. Paused sweeps hold these sizes.
_SHORT, _LONG = 48, 513


class Queue(NamedTuple):
    """The last `length` entries, in a ring. It starts full of zeros."""

    slots: PyTree
    position: jax.Array  # Of the next entry.
    oldest: PyTree  # Read ahead, since XLA copies an array that is read before it is written.

    @classmethod
    def of_zeros(cls, name: str, length: int, entry: PyTree) -> "Queue":
        numbers = 2 * length * sum(map(jnp.size, jax.tree.leaves(entry)))
        require_room(f"A {name} of {length:,} steps", numbers, f"Use a shorter {name}.")
        size = max(1, length) if length <= _SHORT else max(length, _LONG)
        zero = jax.tree.map(jnp.zeros_like, entry)
        slots = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), zero)
        return cls(slots, jnp.int32(0), zero)

    def push(self, length: int, entry: PyTree) -> tuple["Queue", PyTree]:
        """The queue with `entry`, and the entry that it pushed out."""
        slots = jax.tree.map(lambda ring, new: ring.at[self.position].set(new), self.slots, entry)
        position = jnp.where(self.position + 1 == length, 0, self.position + 1)
        return Queue(slots, position, jax.tree.map(lambda ring: ring[position], slots)), self.oldest
