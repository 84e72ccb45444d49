"""A lower triangular matrix that is filled a row at a time.

It is one array, or a tuple of strips of rows, each only as wide as its last row. A product skips
the strips that are still empty. A slice of one array would do too, but XLA would copy it.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import lax

from kernax._backend.bandits.arms import zeros_unless
from kernax._backend.sizes import sizes

Triangle = jax.Array | tuple[jax.Array, ...]

_LEAST_HEIGHT = 128


def as_strips(matrices: jax.Array) -> Triangle:
    """The form in which a loop should hold them, `(..., n, n)`."""
    n = matrices.shape[-1]
    count = max(1, min(sizes().rollouts.strips, n // _LEAST_HEIGHT))
    ends = [n * (i + 1) // count for i in range(count)]
    return tuple(matrices[..., a:b, :b] for a, b in zip([0, *ends], ends, strict=False))


def as_whole(strips: Triangle) -> jax.Array:
    parts = jax.tree.leaves(strips)
    n, others = parts[-1].shape[-1], [(0, 0)] * (parts[0].ndim - 1)
    return jnp.concatenate([jnp.pad(p, [*others, (0, n - p.shape[-1])]) for p in parts], axis=-2)


def _strips(lower: Triangle) -> Iterator[tuple[int, int, jax.Array]]:
    for strip in jax.tree.leaves(lower):
        height, end = strip.shape
        yield end - height, end, strip


def lower_times(lower: Triangle, x: jax.Array, size: jax.Array) -> jax.Array:
    """`lower` times each row of x, `(k, n)`, if its own rows from `size` on are 0."""

    def part(start: int, end: int, strip: jax.Array) -> jax.Array:
        return zeros_unless(start == 0 or size > start, lambda: strip @ x[:, :end].T)

    return jnp.concatenate([part(*strip) for strip in _strips(lower)])


def times_lower(x: jax.Array, lower: Triangle, size: jax.Array) -> jax.Array:
    """`x @ lower`, for `(k, n)` x."""

    def part(start: int, end: int, strip: jax.Array) -> jax.Array:
        product = zeros_unless(start == 0 or size > start, lambda: x[:, start:end] @ strip)
        return jnp.pad(product, ((0, 0), (0, x.shape[1] - end)))

    return sum(part(*strip) for strip in _strips(lower))  # type: ignore[return-value]


def with_row(lower: Triangle, index: jax.Array, row: jax.Array) -> Triangle:
    def part(start: int, end: int, strip: jax.Array) -> jax.Array:
        place = jnp.clip(index - start, 0, len(strip) - 1)
        new = jnp.where(place == index - start, row[:end], strip[place])
        return lax.dynamic_update_index_in_dim(strip, new, place, 0)

    return jax.tree.unflatten(jax.tree.structure(lower), [part(*s) for s in _strips(lower)])
