"""Samples of the rows that stand for all of them in k-means.

Half of a sample's chance goes to the rows that are far from the mean, so that a small, distant
cluster is not missed. The weights undo that, so any weighted sum is right on average. See Bachem,
Lucic and Krause, KDD 2018.
"""

import jax
import jax.numpy as jnp

from kernax._backend.kmeans.nearest import nearest_labels
from kernax._backend.kmeans.sums import cluster_sums
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import draw_by_priority, pick, uniforms_for
from kernax.cluster._kmeans.lloyd import Spread, mean_shifts, momentum

# A warm start takes this many steps, and costs at most one pass over all rows.
_STEPS = 16
# It needs a sample of the first of these many rows for each cluster, and takes up to the second.
_ROWS = 256, 1024
# It is not worth compiling where that pass takes fewer multiply-adds than this.
_LEAST_WORK = 2**24


def warm_start(
    key: jax.Array, x: jax.Array, weights: jax.Array, spread: Spread, centers: jax.Array
) -> jax.Array:
    """`centers`, after Lloyd's steps on a sample if that is far smaller than `x`."""
    (n, d), k = x.shape, len(centers)
    m = min(n // _STEPS, _ROWS[1] * k)
    if m < _ROWS[0] * k or n * d * k < _LEAST_WORK:
        return centers
    uniforms = uniforms_for(jax.random.fold_in(key, 1), n, m)
    rows, weights = with_replacement(uniforms, weights, spread)
    x = rows_at(x, rows)

    def step(i: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        centers, previous = state
        labels = nearest_labels(x, centers)
        means = centers + mean_shifts(*cluster_sums(x, weights, centers, labels))
        return means + jnp.where(i > 0, momentum(previous, centers, means), 0), means

    return jax.lax.fori_loop(0, _STEPS, step, (centers, centers))[1]


def with_replacement(
    uniforms: jax.Array, weights: jax.Array, spread: Spread
) -> tuple[jax.Array, jax.Array]:
    """A row for each of `pick`'s uniforms, and their weights up to a factor."""
    boosts = _boosts(weights, spread)
    rows = pick(uniforms, weights / weights.sum() * boosts)
    return rows, 1 / rows_at(boosts, rows)


def without_replacement(
    key: jax.Array, weights: jax.Array, spread: Spread, m: int
) -> tuple[jax.Array, jax.Array]:
    """`m` of more than `m` rows, and their weights as shares of the whole."""
    shares = weights / weights.sum()
    rows, factors = draw_by_priority(key, shares * _boosts(weights, spread), m)
    return rows, rows_at(shares, rows) * factors


def _boosts(weights: jax.Array, spread: Spread) -> jax.Array:
    """How much likelier each row is to be drawn than its weight alone makes it."""
    unit = jnp.where(spread.variance > 0, spread.variance, 1)
    return 1 + jnp.where(weights > 0, spread.distances, 0) / unit
