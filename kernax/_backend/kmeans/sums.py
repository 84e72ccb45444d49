"""Sums by label, whose rounding does not grow with the number of rows.

Each short run of rows has a total of its own, and those totals are then added. One long sum in
float32 would lose the later rows, in whatever order they came.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.choice import primitive
from kernax._backend.cpu.kmeans import sums as cpu
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import rows_at
from kernax._core.transforms.batching import share_budget
from kernax._core.transforms.blocks import even_size, n_blocks, slice_rows, split_blocks, sum_blocks

# The rows in a run. Runs are longer where their `(k, d)` totals would outweigh the data.
_SHORT_RUN, _LONG_RUN = 512, 4096


def cluster_sums(
    x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each cluster's count Σ w and offset Σ w (x - centre): `(k,)` and `(k, d)`.

    Sums about the centres survive a large offset. Labels outside 0 to k - 1 are left out.
    """
    return _sums_within(sizes().kmeans.sums, x, weights, centers, labels)


def _sums_within(
    budget: int, x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (n, d), k = x.shape, len(centers)
    if k <= sizes().kmeans.one_hot:
        add, size = _by_product, max(_SHORT_RUN, budget // (k + d + 1))
    else:
        run = _SHORT_RUN if k * (d + 1) <= _LONG_RUN else _LONG_RUN
        n_runs = max(1, budget // (max(k, run) * (d + 1)))
        add, size = partial(_by_scatter, run=run), n_runs * run
    size = even_size(n, size)

    def block_totals(first: jax.Array) -> jax.Array:
        start = jnp.minimum(first, n - size)  # The last block overlaps, so that x is not copied.
        points, masses, owners = slice_rows((x, weights, labels), start, size)
        masses = jnp.where(start + jnp.arange(size) >= first, masses, 0)[:, None]
        return add(jnp.hstack([masses * (points - rows_at(centers, owners)), masses]), owners, k)

    totals = sum_blocks(block_totals, np.arange(0, n, size, dtype=np.int32))
    return totals[:, -1], totals[:, :-1]


def _by_product(terms: jax.Array, labels: jax.Array, k: int) -> jax.Array:
    """With few clusters a scatter's atomic additions would queue. This also has a fixed order."""
    terms, labels = split_blocks((terms, labels), _SHORT_RUN, zeros=True)
    members = jax.nn.one_hot(labels, k, dtype=terms.dtype, axis=1)
    return arithmetic.matmul(members, terms).sum(axis=0)


def _by_scatter(terms: jax.Array, labels: jax.Array, k: int, run: int) -> jax.Array:
    """O(nd) work for any k. On a GPU the order within a run varies, and so do the last digits."""
    n_runs = n_blocks(len(labels), run)
    runs = jax.lax.div(jnp.arange(len(labels), dtype=np.int32), np.int32(run))
    slots = jnp.where((labels >= 0) & (labels < k), runs * k + labels, -1)
    return jax.ops.segment_sum(terms, slots, n_runs * k).reshape(n_runs, k, -1).sum(axis=0)


def cluster_counts(weights: jax.Array, labels: jax.Array, k: int) -> jax.Array:
    """`(k,)`, each cluster's Σ w."""
    x, centers = (jnp.zeros((rows, 0), weights.dtype) for rows in (len(weights), k))
    return _sums_within(sizes().kmeans.sums, x, weights, centers, labels)[0]


def accumulator(
    x: jax.Array, weights: jax.Array, variance: jax.Array, centers: jax.Array
) -> tuple[Callable[..., tuple[tuple[jax.Array, jax.Array], PyTree]], PyTree]:
    """`cluster_sums` for labels that change step by step: a function, and its first memory.

    The function takes the centres, the labels, the memory of its last call, and `afresh`, which
    forbids the rounding of earlier steps. It returns sums and memory, and has no derivative.
    `variance` is the data's. Adding everything afresh needs no memory.
    """

    def add_up(centers: jax.Array, labels: jax.Array, memory: PyTree, _afresh: jax.Array) -> Any:
        return share_budget(_sums_within, sizes().kmeans.sums)(x, weights, centers, labels), memory

    return _running_sums(x, weights, variance, centers) or (add_up, ())


@primitive(cpu=cpu.running_sums)
def _running_sums(*_: jax.Array) -> Any:
    """An `accumulator` that keeps its sums from step to step, or None if that gains nothing."""
