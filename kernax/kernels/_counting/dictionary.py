"""Numbers the distinct features of bags, with a hash table: XLA sorts five times more slowly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.numbers import running_sum
from kernax._core.transforms.blocks import n_blocks
from kernax.kernels._counting.hashes import Hash
from kernax.kernels._counting.ragged import Run, for_runs, gather

PIECE = 8
"""Entries are handled this many at a time, which spreads the cost of finding them."""

_PIECES_A_STEP = 512


class Bag(NamedTuple):
    """The features of n objects. A feature may be listed more than once."""

    keys: Hash  # (n, width), where the width is a multiple of `PIECE`
    counts: jax.Array  # (n, width), and 0 where there is no feature
    sizes: jax.Array  # (n,), beyond which a row's counts are all 0
    weights: Any = None  # (width,), the weight of a match at each place, if not 1
    n_kinds: int | None = None  # a bound on the number of distinct features, if one is known


class Dictionary(NamedTuple):
    """The features of one bag. Places are flat indices into it, and its size stands for none."""

    keys: Hash
    table: jax.Array  # for each slot, the place of the first entry with that feature
    numbers: jax.Array  # for each place, its feature's number
    size: jax.Array  # how many features there are


def piece_ends(sizes: jax.Array) -> jax.Array:
    return running_sum(n_blocks(sizes, PIECE))


def for_pieces(sizes: jax.Array, width: int, body: Any, state: Any) -> Any:
    """Fold `body(run, state)` over the pieces that the rows use."""
    size = min(_PIECES_A_STEP, len(sizes) * width // PIECE)
    return for_runs(piece_ends(sizes), size, body, state)


def pieces_at(array: jax.Array, run: Run, absent: Any) -> jax.Array:
    """`(len(run), PIECE)` entries of an `(n, width)` array."""
    pieces = gather(array.reshape(len(array), -1, PIECE), run.row, run.offset)
    return jnp.where(run.valid[:, None], pieces, jnp.asarray(absent, array.dtype))


def build(bag: Bag) -> Dictionary:
    none = bag.counts.size

    def insert(run: Run, known: Dictionary) -> Dictionary:
        places, keys, present = _entries(bag, run)
        table, first = _probe(known, keys, present, claims=places)
        new = present & (first == places)
        sizes = known.size + running_sum(new)
        numbers = known.numbers.at[jnp.where(new, places, none)].set(sizes - 1, mode="drop")
        numbers = numbers.at[jnp.where(present, places, none)].set(
            gather(numbers, first), mode="drop"
        )
        return Dictionary(known.keys, table, numbers, sizes[-1])

    empty = Dictionary(
        bag.keys.map(jnp.ravel),
        jnp.full(1 << (3 * none // 2).bit_length(), none, np.int32),
        jnp.full(none, none, np.int32),
        jnp.int32(0),
    )
    return for_pieces(bag.sizes, bag.counts.shape[1], insert, empty)


def look_up(known: Dictionary, bag: Bag) -> jax.Array:
    """The number of the feature at each place of another bag."""
    none = len(known.numbers)

    def find(run: Run, numbers: jax.Array) -> jax.Array:
        places, keys, present = _entries(bag, run)
        _, first = _probe(known, keys, present, claims=None)
        found = jnp.where(first < none, gather(known.numbers, first), none)
        return numbers.at[jnp.where(present, places, len(numbers))].set(found, mode="drop")

    unknown = jnp.full(bag.counts.size, none, np.int32)
    return for_pieces(bag.sizes, bag.counts.shape[1], find, unknown)


def _entries(bag: Bag, run: Run) -> tuple[jax.Array, Hash, jax.Array]:
    starts = run.row * bag.counts.shape[1] + run.offset * PIECE
    places = starts[:, None] + jnp.arange(PIECE, dtype=np.int32)[None]
    keys = bag.keys.map(lambda half: pieces_at(half, run, 0).ravel())
    return places.ravel(), keys, pieces_at(bag.counts, run, 0).ravel() != 0


class _Search(NamedTuple):
    table: jax.Array
    position: jax.Array  # uint32, whose low bits are the slot to try
    first: jax.Array
    pending: jax.Array


def _probe(
    known: Dictionary, keys: Hash, present: jax.Array, *, claims: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Find keys by double hashing, all at once. With `claims` they take the free slots they meet.

    Equal keys move together, so that all of them see the one that wins a slot.
    """
    none, n_slots = len(known.numbers), len(known.table)

    def step(search: _Search) -> _Search:
        table, slots = search.table, (search.position & np.uint32(n_slots - 1)).astype(np.int32)
        if claims is not None:
            free = search.pending & (gather(table, slots) == none)
            table = table.at[jnp.where(free, slots, n_slots)].min(claims, mode="drop")
        occupant = gather(table, slots)
        ends = (occupant == none) | keys.equals(known.keys.map(lambda k: gather(k, occupant)))
        first = jnp.where(search.pending & ends, occupant, search.first)
        return _Search(table, search.position + (keys.high | 1), first, search.pending & ~ends)

    start = _Search(known.table, keys.low, jnp.full(present.shape, none, np.int32), present)
    search = jax.lax.while_loop(lambda search: search.pending.any(), step, start)
    return search.table, search.first
