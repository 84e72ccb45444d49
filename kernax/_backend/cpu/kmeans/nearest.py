"""The nearest centre, in blocks that fit the cache, by comparing the bits of the distances."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.bandits.reductions import fold
from kernax._backend.distances import sum_over_features
from kernax._backend.kmeans.ties import FEW_FEATURES, TwoSmallest, is_doubtful, product_error
from kernax._backend.sizes import tile_area
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import at
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import even_size, map_blocks, n_blocks, slice_rows

# Candidates that one pass over the points compares.
_GROUP = 16
# Points that are computed again from differences at once.
_REPAIR = 64


def is_small(x: jax.Array, k: int) -> bool:
    """Whether a plain table of distances to `k` centres, quick to compile, is as fast as any."""
    return max(x.size, 4 * len(x)) * max(k, 8) <= 2**16


def two_smallest(table: jax.Array) -> TwoSmallest:
    return _two_smallest(lambda j: at(table, j), len(table))


def _two_smallest(row: Callable[[jax.Array], jax.Array], k: int) -> TwoSmallest:
    """For each column of the `k` non-negative rows `row(j)`, its two smallest entries.

    The first row wins a tie. This is several times faster than `argmin`, since it is elementwise.
    A compiled loop has only one output, so the state is one complex number: the smallest value,
    and the second smallest with the index in its low bits.
    """
    like = jax.eval_shape(row, np.int32(0))
    integer = np.dtype(f"int{8 * like.dtype.itemsize}")
    low_bits = (1 << (k - 1).bit_length()) - 1
    group = n_blocks(k, n_blocks(k, _GROUP))
    largest = np.finfo(like.dtype).max

    def bits(value: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(value, integer)

    def real(value: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(value, like.dtype)

    @jax.jit  # One trace for all the rows of a group.
    def compare(j: jax.Array, first: Any, second: Any, index: Any) -> tuple[jax.Array, ...]:
        value = bits(row(jax.lax.min(j, np.int32(k - 1))))  # Integers need no care for NaN.
        if k % group:
            value = jax.lax.max(value, jnp.where(j < k, 0, largest.view(integer)).astype(integer))
        second = jax.lax.min(second, jax.lax.max(first, value))
        return jax.lax.min(first, value), second, jnp.where(value < first, j, index)

    def compare_group(state: jax.Array, start: Any) -> tuple[jax.Array, None]:
        first, second = bits(state.real), bits(state.imag)
        index = second & low_bits
        for offset in range(group):
            first, second, index = compare(start + offset, first, second, index)
        return jax.lax.complex(real(first), real(second & ~low_bits | index)), None

    far = (largest.view(integer) & ~integer.type(low_bits)).view(like.dtype)
    state = jax.lax.complex(*2 * [jnp.full(like.shape, far)])
    state = jax.lax.scan(compare_group, state, np.arange(0, k, group, dtype=np.int32))[0]
    state = _computed_once(state)
    second = bits(state.imag)
    return TwoSmallest((second & low_bits).astype(np.int32), state.real, real(second & ~low_bits))


def _computed_once(array: jax.Array) -> jax.Array:
    """`array`, in memory. jaxlib 0.10 would compute it again within each loop that reads it."""
    return jax.lax.optimization_barrier(array)


def block_size(centers: jax.Array) -> int:
    """How many points to compare with `centers` at once."""
    (k, d), area = centers.shape, tile_area()
    return max(256, min(area // 64, area // d, area if d <= FEW_FEATURES else 4 * area // k))


def labeller(centers: jax.Array, origin: jax.Array) -> Callable[..., tuple[jax.Array, jax.Array]]:
    """A function from points, and their squared distances to `origin`, to labels and margins.

    A margin is a lower bound of the distance to any other centre less that to the nearest. The
    origin should lie among the points.
    """
    k, d = centers.shape
    eps = jnp.finfo(centers.dtype).eps

    def margin(found: TwoSmallest, error: jax.Array) -> jax.Array:
        return jnp.sqrt(jnp.maximum(found.second - error, 0)) - jnp.sqrt(found.first + error)

    def from_differences(x: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        def row(j: jax.Array) -> jax.Array:
            first, *rest = ((x[:, f] - at(centers, j)[f]) ** 2 for f in range(d))
            return sum(rest, first)

        found = _two_smallest(row, k)
        return found.place, margin(found, 4 * eps * found.second)

    if d <= FEW_FEATURES:
        return from_differences

    # ‖x - c‖² = ‖x - o‖² - 2(c - o)·x + (c - o)·(c + o). The points need not be moved, and yet
    # the rounding grows only with the first power of their offset.
    factors, offset = -2 * (centers - origin[None]), jnp.linalg.norm(origin)
    constants = jnp.sum((centers - origin[None]) * (centers + origin[None]), axis=1)

    def from_product(x: jax.Array, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        products = factors @ x.T
        found = _two_smallest(lambda j: abs(at(products, j) + at(constants, j) + norms), k)
        size = norms + found.first
        error = product_error(size + offset * jnp.sqrt(size), d)
        return _repair(x, centers, found.place, is_doubtful(found, error)), margin(found, error)

    return from_product


def _repair(x: jax.Array, centers: jax.Array, labels: jax.Array, doubtful: jax.Array) -> jax.Array:
    """`labels`, computed again from differences where the product cancelled too much."""
    size = min(_REPAIR, len(x))
    # Row numbers from 1, as floats: the last doubtful row is then one fast maximum.
    ends = jnp.where(doubtful, jnp.arange(1, len(x) + 1, dtype=x.dtype), 0)

    def repair_last(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        start = jnp.maximum(state[1].astype(np.int32) - size, 0)
        points, marks, labels = slice_rows((x, ends, state[0]), start, size)
        exact = jax.lax.argmin(sum_over_features(jnp.square, points, centers), 1, np.int32)
        labels = jax.lax.dynamic_update_slice(state[0], jnp.where(marks, exact, labels), [start])
        return labels, jnp.where(ends <= start, ends, 0).max()

    return jax.lax.while_loop(lambda s: batch_any(s[1] > 0), repair_last, (labels, ends.max()))[0]


def small_labels(x: jax.Array, centers: jax.Array) -> jax.Array:
    """Labels from a `(k, n)` table of squared differences.

    With jaxlib 0.10 `argmin` is slow, and so is the library that gets any reduction which it
    recognises as a sum. Hence the double negation.
    """
    squares, k = (x.T[:, None] - centers.T[:, :, None]) ** 2, len(centers)
    table = fold(lambda a, b: (a[0] - (-b[0]),), (squares,), (0,))[0]
    is_least = table == table.min(axis=0, keepdims=True)
    places = jnp.where(is_least, jnp.arange(k, dtype=np.int32)[:, None], k - 1)
    return fold(lambda a, b: (jax.lax.min(a[0], b[0]),), (places,), (k - 1,))[0]


def nearest_center(
    x: jax.Array, centers: jax.Array, origin: jax.Array, *, repair: bool
) -> tuple[jax.Array, bool]:
    """A branch costs nothing here, so no doubt is ever left."""
    if is_small(x, len(centers)):
        return small_labels(x, centers), False
    label, size = labeller(centers, origin), block_size(centers)
    return map_blocks(lambda b: label(b, squared_norms(b - origin[None]))[0], x, size), False


def squared_norms(x: jax.Array) -> jax.Array:
    """The squared length of each row."""
    if x.shape[1] > FEW_FEATURES:
        return jnp.sum(x * x, axis=1)
    first, *rest = (x[:, f] ** 2 for f in range(x.shape[1]))  # A short sum is slow on a CPU.
    return _computed_once(sum(rest, first))


def own_distances(x: jax.Array, centers: jax.Array, labels: jax.Array) -> jax.Array:
    return map_blocks(
        lambda block: squared_norms(block[0] - rows_at(centers, block[1])),
        (x, labels),
        _pass_size(x),
    )


def distances_to(x: jax.Array, point: jax.Array) -> jax.Array:
    return map_blocks(lambda block: squared_norms(block - point[None]), x, _pass_size(x))


def _pass_size(x: jax.Array) -> int:
    """How many points to hold at once where the work on each is O(d)."""
    return even_size(len(x), max(256, tile_area() // x.shape[1]))
