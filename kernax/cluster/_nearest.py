"""Exact nearest neighbours.

Points are compared with the queries by a matrix product, and only the least distance in each group
of a few points is kept. The k nearest points lie in the k nearest groups, whose distances are then
computed again from differences.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul, safe_sqrt
from kernax._backend.distances import FEW_FEATURES, sum_over_features
from kernax._backend.kmeans.nearest import nearest_labels, own_distances
from kernax._backend.kmeans.ties import product_error
from kernax._backend.sizes import tile_area, tile_shape
from kernax._backend.sparse import directions
from kernax._core.inputs.arrays import as_size, float_dtype
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.chunks import or_in_chunks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_row_pair, count, rows_at
from kernax._core.inputs.sparse import Sparse
from kernax._core.numerics.select import marked_first, top_k
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.batching import batch_max
from kernax._core.transforms.blocks import map_blocks, n_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.padding import padding_for
from kernax._core.transforms.symbolic import any_rows
from kernax.cluster._metric import NAMES, Metric, check_metric
from kernax.kernels._internal import check_points, takes_points

_GROUP = 32
# Groups to search beyond the k nearest, so that the product's rounding seldom leaves a doubt.
_SPARE = 2
# Squared distances within this many roundings of each other are tied.
_TIE = 16
# Up to this many points, the nearest one is found as k-means finds a centre.
_FEW_POINTS = 4096


class Neighbors(NamedTuple):
    """The result of `nearest`: two `(m, k)` arrays, with the nearest first."""

    indices: jax.Array
    distances: jax.Array


@any_rows("queries")
@or_in_chunks(points="queries")
@takes_points("x", "queries", sparse=True)
def nearest(
    queries: Points, x: Points, n_neighbors: int, *, metric: str = "euclidean"
) -> Neighbors:
    """The rows of x that are nearest to each of m queries, and their distances.

    The search is exact, in O(mnd) time and memory linear in m and n. The distances survive a large
    offset, and are differentiable. A traced query that is not finite gets -1 and NaN.

    Args:
        queries: the points to search for, or `kx.chunks` of them.
        x: the n points to search among. If it holds a query, that is its own first neighbour.
        n_neighbors: how many to find for each query, at most n.
        metric: "euclidean", "sqeuclidean", "manhattan", or "cosine" for 1 - cos.

    >>> kx.cluster.nearest([4.0], [0.0, 5.0, 2.0], 2)
    Neighbors(indices=Array([[1, 2]], dtype=int32), distances=Array([[1., 2.]], dtype=float32))
    """
    checks, k = Checks(), as_size("n_neighbors", n_neighbors)
    require_choice("metric", metric, NAMES[:-1])
    measure, (x, _, _) = check_metric(checks, metric, x, None)
    queries, finite = check_points(measure, "queries", queries, like=x, sparse=True)
    m, n = count(queries), count(x)
    if k > n:
        raise ValueError(f"n_neighbors must be at most the {n} rows of x, but is {k}.")
    require_room(f"Finding {k:,} neighbours of {m:,} queries", 3 * m * k, "Ask for fewer.")
    pad = padding_for(queries, x, work=sum(leaf.size for leaf in jax.tree.leaves(x)))
    queries, sound = pad.copies((queries, finite & checks.valid))
    *found, finite = pad.trim(_nearest(measure, queries, x, sound, k))
    require_finite_result("nearest", finite)
    return Neighbors(*found)


@compiled("k")
def _nearest(metric: Any, queries: Points, x: Points, sound: Any, k: int) -> tuple[Any, ...]:
    if not count(queries):
        return jnp.zeros((0, k), np.int32), jnp.zeros((0, k), float_dtype()), True
    queries, x = as_row_pair(queries, x)
    if metric.name == "cosine":
        values = queries.values if isinstance(queries, Sparse) else queries
        sound &= jnp.any(values != 0, axis=1)
    if metric.name == "manhattan" or isinstance(x, Sparse):
        indices, distances = _by_bands(metric, queries, x, k)
    else:
        if metric.name == "cosine":
            queries, x = directions(queries), directions(x)
        indices, squared = search(queries, x, k)
        distances = {"euclidean": safe_sqrt(squared), "cosine": squared / 2}.get(
            metric.name, squared
        )
    distances = nan_unless(jnp.reshape(sound, (-1, 1)), distances)
    finite = jnp.isfinite(distances)
    return jnp.where(finite, indices, -1), distances, finite.all()


def _by_bands(metric: Metric, queries: Points, x: Points, k: int) -> tuple[jax.Array, jax.Array]:
    height = max(16, 8 * tile_area() // count(x))
    return metric._between(queries, x).map_rows(lambda b: _smallest(b.matrix(), k), height=height)


def search(
    queries: jax.Array, x: jax.Array, k: int, candidates: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """`(m, k)` rows of x among the `candidates`, and their squared Euclidean distances."""
    if k == 1 and candidates is None and len(x) <= _FEW_POINTS:
        labels = nearest_labels(queries, x)
        return labels[:, None], own_distances(queries, x, labels)[:, None]
    indices, squared = _in_groups(*jax.lax.stop_gradient((queries, x)), k, candidates)

    def formula() -> jax.Array:
        size = max(1, tile_area() // (k * x.shape[1]))
        return map_blocks(lambda block: _distances(x, *block), (queries, indices), size)

    return indices, with_derivative_of(formula, squared)


def _distances(x: jax.Array, queries: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.sum((rows_at(x, rows) - queries[:, None]) ** 2, axis=2)


def _in_groups(
    queries: jax.Array, x: jax.Array, k: int, candidates: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    (n, d), m = x.shape, len(queries)
    # Larger groups are quicker to choose among, and slower to search.
    size = int(np.clip(2 ** np.floor(np.log2(8 * n / (k * d)) / 2), 1, _GROUP))
    size = min(size, max(1, n // (k + _SPARE)))
    n_groups, barred = n_blocks(n, size), jnp.zeros(n, x.dtype)
    if candidates is not None:  # The others must not drag the origin away.
        x = jnp.where(candidates[:, None], x, x[candidates.argmax()][None])
        barred = jnp.where(candidates, barred, jnp.inf)
    barred = jnp.pad(barred, (0, -n % size), constant_values=jnp.inf)
    wanted, origin = min(n_groups, k + _SPARE), x.mean(axis=0, keepdims=True)

    def grouped(rows: jax.Array) -> jax.Array:
        return jnp.pad(rows, ((0, -n % size), (0, 0)), "edge").reshape(n_groups, size, -1)

    def among_groups(some: jax.Array, points: jax.Array, compare: Any) -> tuple[jax.Array, ...]:
        """The neighbours, their distances, and the score that any other group has at least."""

        def least(block: Any) -> jax.Array:
            tile = compare(block[0].reshape(-1, block[0].shape[2]))
            return jnp.min(tile.reshape(len(some), -1, size) + block[1][None], axis=2)

        step = max(1, 4 * tile_area() // (len(some) * size))
        scores = map_blocks(least, (points, barred.reshape(-1, size)), step, axis=1)
        groups, scores = _smallest(scores, wanted)

        def within(block: Any) -> tuple[jax.Array, jax.Array]:
            rows = (
                jnp.sort(block[1])[:, :, None] * size + np.arange(size, dtype=np.int32)[None, None]
            )
            rows = rows.reshape(len(rows), -1)
            places, squared = _smallest(_distances(x, block[0], rows) + rows_at(barred, rows), k)
            return jnp.minimum(jnp.take_along_axis(rows, places, axis=1), n - 1), squared

        step = max(1, tile_area() // (wanted * size * d))
        return *map_blocks(within, (some, groups), step), scores[:, -1]

    def by_differences(some: jax.Array) -> tuple[jax.Array, ...]:
        return among_groups(some, grouped(x), lambda p: sum_over_features(jnp.square, some, p))[:2]

    height = max(16, min(2 * tile_shape()[0], 32 * tile_area() // n_groups))
    if d <= FEW_FEATURES or wanted == n_groups:
        return map_blocks(by_differences, queries, height)
    # [b, ‖b‖²]·[-2a, 1] orders the b as their distance to a does.
    points = grouped(jnp.column_stack([x - origin, jnp.sum((x - origin) ** 2, axis=1)]))

    def by_product(some: jax.Array) -> tuple[jax.Array, ...]:
        left = jnp.column_stack([-2 * (some - origin), jnp.ones(len(some), x.dtype)])
        found, squared, beyond = among_groups(some, points, lambda p: matmul(left, p.T))
        norms, radii = jnp.sum((some - origin) ** 2, axis=1), squared[:, -1]
        slack = _TIE * jnp.finfo(x.dtype).eps * radii - product_error(norms + radii, d)
        sure = (beyond + norms + slack >= radii) & jnp.isfinite(points[:, :, -1].max())
        return found, squared, ~(sure | (radii == 0)) & jnp.isfinite(some).all(axis=1)

    *found, doubtful = map_blocks(by_product, queries, height)
    (order, n_doubtful), few = marked_first(doubtful), min(m, max(16, height // 16))

    def repair(i: jax.Array, found: list[jax.Array]) -> list[jax.Array]:
        rows = jax.lax.dynamic_slice_in_dim(order, i * few, few)
        again = by_differences(rows_at(queries, rows))
        return [old.at[rows].set(new) for old, new in zip(found, again, strict=True)]

    return tuple(jax.lax.fori_loop(0, n_blocks(batch_max(n_doubtful), few), repair, found))


def _smallest(tile: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The columns and values of each row's k least entries, ascending."""
    if tile.shape[1] <= 2 * k * _GROUP:
        values, columns = top_k(-tile, k)
        return columns, -values
    # `top_k` is slow, so give it only the k groups with the least minima, which hold them all.
    tile = jnp.pad(tile, ((0, 0), (0, -tile.shape[1] % _GROUP)), constant_values=jnp.inf)
    groups = tile.reshape(len(tile), -1, _GROUP)
    best = jnp.sort(top_k(-jax.lax.stop_gradient(groups).min(axis=2), k)[1])
    entries = jnp.take_along_axis(groups, best[:, :, None], axis=1, mode="clip")
    values, places = top_k(-entries.reshape(len(tile), -1), k)
    return jnp.take_along_axis(best, places // _GROUP, axis=1) * _GROUP + places % _GROUP, -values
