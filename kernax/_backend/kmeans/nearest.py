"""The nearest centre of each point. Only the distances have derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.choice import primitive
from kernax._backend.cpu.kmeans import bounds as cpu_bounds
from kernax._backend.cpu.kmeans import nearest as cpu
from kernax._backend.distances import sum_over_features
from kernax._backend.kmeans.ties import (
    FEW_FEATURES,
    TwoSmallest,
    is_doubtful,
    merged,
    product_error,
)
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import marked_first
from kernax._core.transforms.batching import batch_any, batch_max, share_budget
from kernax._core.transforms.blocks import map_blocks, n_blocks

# A problem of this small a share of the budget takes no longer than a product's extra launches.
_SMALL = 1 / 32
# The most doubtful points that are computed again at once.
_REPAIR = 4096


def nearest_labels(x: jax.Array, centers: jax.Array) -> jax.Array:
    """`(n,)`, the index of each point's nearest centre."""
    x, centers = jax.lax.stop_gradient((x, centers))
    return nearest_center(x, centers, centers.mean(axis=0), repair=True)[0]


@primitive(cpu=cpu.nearest_center)
def nearest_center(
    x: jax.Array, centers: jax.Array, origin: jax.Array, *, repair: bool
) -> tuple[jax.Array, Any]:
    """`(n,)` labels, and whether cancellation left any of them in doubt.

    With `repair` those are computed again from differences, for which a GPU's host must wait.
    Without it they are -1. Doubt is rare if `origin` lies among the points.
    """

    def within(budget: int, x: jax.Array, centers: jax.Array, origin: jax.Array) -> Any:
        (n, d), k = x.shape, len(centers)
        size = max(1, budget // (k + d))
        if d <= FEW_FEATURES or n * k * d <= _SMALL * budget:
            return map_blocks(partial(_by_differences, centers), x, size), jnp.array(False)
        labels = _by_product(x, centers, origin, size)
        doubt = jnp.any(labels < 0)
        if repair:
            again = partial(_repaired, x, centers, min(n, size, _REPAIR))
            labels = jax.lax.cond(batch_any(doubt), again, lambda labels: labels, labels)
        return labels, doubt

    return share_budget(within, sizes().kmeans.distances)(x, centers, origin)


def _by_differences(centers: jax.Array, x: jax.Array) -> jax.Array:
    if x.shape[1] <= FEW_FEATURES:  # Written out, the sum fuses with the minimum.
        return jax.lax.argmin(sum_over_features(jnp.square, x, centers), 1, np.int32)
    return jax.lax.argmin(jnp.sum((x[:, None] - centers[None]) ** 2, axis=2), 1, np.int32)


def _by_product(x: jax.Array, centers: jax.Array, origin: jax.Array, size: int) -> jax.Array:
    """Labels from ‖x - c‖² = ‖x‖² + ‖c‖² - 2x·c, and -1 where its rounding leaves doubt."""
    centers = centers - origin[None]
    center_norms = jnp.sum(centers**2, axis=1)

    def label_block(points: jax.Array) -> jax.Array:
        points = points - origin[None]
        labels, first, second = two_nearest(points, centers, center_norms)
        norms = jnp.sum(points**2, axis=1)
        found = TwoSmallest(labels, abs(first + norms), second + norms)
        error = product_error(norms + found.first, x.shape[1])
        return jnp.where(is_doubtful(found, error), -1, labels)

    return map_blocks(label_block, x, size)


@primitive(hopper="nearest")
def two_nearest(x: jax.Array, centers: jax.Array, norms: jax.Array) -> TwoSmallest:
    """For each point, the two smallest of ‖c‖² - 2x·c, given the centres' squared `norms`."""
    return _two_smallest(norms[None] - 2 * arithmetic.matmul(x, centers.T), axis=1)


def _repaired(x: jax.Array, centers: jax.Array, size: int, labels: jax.Array) -> jax.Array:
    order, count = marked_first(labels < 0)

    def repair_block(i: jax.Array, labels: jax.Array) -> jax.Array:
        rows = jax.lax.dynamic_slice_in_dim(order, i * size, size)
        squared = sum_over_features(jnp.square, rows_at(x, rows), centers)
        exact = jax.lax.argmin(squared, 1, np.int32)
        return labels.at[rows].set(jnp.where(labels[rows] < 0, exact, labels[rows]))

    return jax.lax.fori_loop(0, n_blocks(batch_max(count), size), repair_block, labels)


@primitive(cpu=cpu.two_smallest)
def two_smallest(table: jax.Array) -> TwoSmallest:
    """The two smallest entries in each column of a `table` that has no negative ones."""
    return _two_smallest(table, axis=0)


def _two_smallest(table: jax.Array, axis: int) -> TwoSmallest:
    """`argmin` that also keeps the runner-up, in one pass. NaN counts as infinite."""
    far = jnp.array(jnp.inf, table.dtype)
    places = jax.lax.broadcasted_iota(np.int32, table.shape, axis)
    entries = TwoSmallest(places, jnp.fmin(table, far), jnp.full_like(table, far))
    nothing = TwoSmallest(jnp.int32(table.shape[axis] - 1), far, far)
    return jax.lax.reduce(entries, nothing, merged, [axis])


@primitive(cpu=cpu_bounds.assigner)
def assigner(
    x: jax.Array, origin: jax.Array, norms: jax.Array, centers: jax.Array, *, lazy: bool
) -> tuple[Callable[..., tuple[jax.Array, Any, Any, PyTree]], PyTree]:
    """`nearest_center` for centres that move step by step: a function, and its first memory.

    The function takes the centres, the labels and the memory of its last call, `repair`, and
    `exact`. If `lazy` and not `exact`, it may leave a point where it probably belongs. It returns
    labels, doubt, whether it was exact, and memory. The first labels are all k. `norms` holds the
    squared distances to `origin`. Comparing everything afresh, as here, needs no memory.
    """

    def assign(centers: jax.Array, _labels: jax.Array, memory: PyTree, repair: bool, _: Any) -> Any:
        return *nearest_center(x, centers, origin, repair=repair), True, memory

    return assign, ()


@primitive(cpu=cpu.own_distances)
def own_distances(x: jax.Array, centers: jax.Array, labels: jax.Array) -> jax.Array:
    """`(n,)`, each point's squared distance to the centre of its label, from differences."""
    return jnp.sum((x - rows_at(centers, labels)) ** 2, axis=1)


@primitive(cpu=cpu.distances_to)
def distances_to(x: jax.Array, point: jax.Array) -> jax.Array:
    """`(n,)`, each point's squared distance to one `(d,)` point, from differences."""
    return jnp.sum((x - point[None]) ** 2, axis=1)
