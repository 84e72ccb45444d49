"""Ways to choose k-means' first centres, for the cores of other functions.

Each takes `(key, x, weights, k)`, with `(n, d)` x, and returns k row numbers or `(k, d)` means.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._backend.kmeans.nearest import distances_to, nearest_labels, own_distances
from kernax._backend.kmeans.sums import cluster_sums
from kernax._backend.kmeans.trials import pick_trials, trial_distances
from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import draw, draw_distinct, hashed_noise, uniforms_for
from kernax._core.numerics.select import at
from kernax._core.transforms.blocks import map_blocks
from kernax.cluster._kmeans.lloyd import Spread, mean_shifts, spread_of
from kernax.cluster._kmeans.samples import with_replacement

# The most rounds in which one anomalous pattern may settle. Its inertia falls with each.
_PATTERN_STEPS = 100
# A pass over the points, bound by memory, takes as long as this many multiply-adds a number.
_PASS_WORK = 64
# k-means++ works on a sample of this many rows, and this many more for each cluster.
_SAMPLE = 1024, 32
# Each of its centres is the best of this many rows.
_TRIALS = 12
# Long rows are first projected on this many directions, which keeps distances to about a tenth.
_SKETCH = 64

_Costs = Callable[[jax.Array], jax.Array]


def first(key: Any, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    """The first k rows, where a row of weight w stands for ⌈w⌉ of them."""
    seen = jnp.cumsum(jnp.ceil(jnp.minimum(weights, k)))
    return jnp.searchsorted(seen, jnp.minimum(jnp.arange(1, k + 1), seen[-1]))


def forgy(key: jax.Array, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    rows = draw_distinct(key, weights, k)
    return jnp.where(weights[rows] > 0, rows, rows[0])


def random_partition(key: jax.Array, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    means = jnp.tile(spread_of(x, weights).mean[None], (k, 1))
    labels = jax.random.randint(key, (len(x),), 0, k, np.int32)
    return means + mean_shifts(*cluster_sums(x, weights, means, labels))


def furthest_first(key: jax.Array, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    return _traverse(x, weights > 0, draw(key, weights, 1)[0], k)


def subset_furthest_first(key: jax.Array, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    rows = draw_distinct(key, weights, min(len(x), max(k, math.ceil(2 * k * math.log(k)))))
    return rows[_traverse(x[rows], weights[rows] > 0, 0, k)]


def density(key: jax.Array, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    (sample_key, scale_key), sources = jax.random.split(key), jnp.arange(len(x))
    if len(x) > (m := max(2048, 16 * k)):
        sources = draw(sample_key, weights, m)
        x, weights = x[sources], jnp.ones(m, x.dtype)
    # The width of a cluster, from a rough clustering, sets that of the density estimate.
    rough = x[forgy(scale_key, x, weights, min(len(x), 2 * k))]
    gaps = jnp.where(weights > 0, own_distances(x, rough, nearest_labels(x, rough)), 0)
    width = jnp.maximum(weights @ gaps / weights.sum(), jnp.finfo(x.dtype).tiny)
    rows, cols = prepare_vectors(x, x)
    densities = map_blocks(
        lambda some: jnp.exp(-squared_distances(some, cols) / width) @ weights,
        rows,
        tile_shape()[0] // 4,
    )
    densities = jnp.where(weights > 0, densities / densities.max(), 0)
    return sources[_traverse(x, densities**2, jnp.argmax(densities), k)]


def _traverse(x: jax.Array, merits: jax.Array, start: Any, k: int) -> jax.Array:
    """From row `start`, take the row with the largest merit × squared distance to those taken."""

    def take(state: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], jax.Array]:
        row, gaps = state
        gaps = jnp.minimum(gaps, distances_to(x, x[row]))
        scores = jnp.where(merits > 0, merits * gaps, -1)
        return (jax.lax.argmax(scores, 0, np.int32), gaps), row

    state = jnp.int32(start), jnp.full(len(x), jnp.inf, x.dtype)
    return jax.lax.scan(take, state, length=k, unroll=sizes().kmeans.unroll)[1]


def anomalous_patterns(x: jax.Array, weights: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The centres and weights of the k heaviest anomalous patterns, padded with weight 0."""
    spread, chunk = spread_of(x, weights), sizes().kmeans.steps.for_work(_PASS_WORK * x.size)
    centered = x - spread.mean[None]

    def extract(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        left, centers, masses = state
        furthest = jnp.argmax(jnp.where(left, spread.distances, -1))

        def refine(pattern: tuple[Any, ...]) -> tuple[Any, ...]:
            center, old, _, step = pattern
            members = left & (distances_to(x, center) <= spread.distances)
            members = jnp.where(members.any(), members, old)
            shares = jnp.where(members, weights, 0)
            center = spread.mean + shares / shares.sum() @ centered
            return center, members, jnp.any(members != old), step + 1

        alone = jnp.arange(len(x)) == furthest
        pattern = x[furthest], alone, jnp.array(True), jnp.int32(0)
        center, members, _, _ = repeat_until(
            lambda p: ~p[2] | (p[3] >= _PATTERN_STEPS), refine, pattern, chunk
        )
        size, lightest = jnp.sum(weights, where=members), jnp.argmin(masses)
        place = jnp.where(size > masses[lightest], lightest, k)
        return left & ~members, centers.at[place].set(center), masses.at[place].set(size)

    # Without a finite spread no point is nearer than the mean, and each would be a pattern.
    left = (weights > 0) & jnp.isfinite(spread.variance)
    start = left, jnp.zeros((k, x.shape[1]), x.dtype), jnp.zeros(k, x.dtype)
    _, centers, masses = jax.lax.while_loop(lambda state: state[0].any(), extract, start)
    order = jnp.argsort(-masses)
    return centers[order], masses[order]


def intelligent(key: Any, x: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    """The k heaviest anomalous patterns. If there are fewer, furthest points make up the rest."""

    def take(gaps: jax.Array, pattern: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
        center = jnp.where(pattern[1] > 0, pattern[0], x[jnp.argmax(gaps)])
        return jnp.minimum(gaps, distances_to(x, center)), center

    gaps = jnp.where(weights > 0, jnp.inf, -1).astype(x.dtype)
    return jax.lax.scan(
        take, gaps, anomalous_patterns(x, weights, k), unroll=sizes().kmeans.unroll
    )[1]


def kmeans_plus_plus(
    key: jax.Array, x: jax.Array, weights: jax.Array, k: int, spread: Spread | None = None
) -> jax.Array:
    spread = spread_of(x, weights) if spread is None else spread
    origin, norms = spread.mean, jnp.where(weights > 0, spread.distances, 0)
    m = min(len(x), _SAMPLE[0] + _SAMPLE[1] * k)
    # One call for all the uniforms, since each takes long to compile.
    uniforms, sources = uniforms_for(key, len(x), m + k * _TRIALS), jnp.arange(m)
    if m < len(x):
        sources, weights = with_replacement(uniforms[:m], weights, spread)
        x, norms = rows_at((x, norms), sources)
    else:
        weights /= weights.sum()
    if x.shape[1] > 2 * _SKETCH and k * _TRIALS > 2 * _SKETCH:
        directions = hashed_noise((x.shape[1], _SKETCH), 0, x.dtype) / math.sqrt(x.shape[1])
        x = jnp.where(weights[:, None] > 0, x - origin[None], 0) @ directions
        origin, norms = jnp.zeros(_SKETCH, x.dtype), jnp.sum(x**2, axis=1)
    costs, refine = trial_distances(x, weights, origin, norms, sources)
    return rows_at(sources, _greedy(uniforms[m:].reshape(k, _TRIALS, -1), weights, costs, refine))


def greedy_rows(key: jax.Array, weights: jax.Array, k: int, costs: _Costs) -> jax.Array:
    """k different rows by greedy k-means++, for the `(trials, n)` `costs(rows)` of serving all."""
    uniforms = uniforms_for(key, len(weights), k, _TRIALS)
    return _greedy(uniforms, weights, costs, lambda _, offer: offer, distinct=True)


def _greedy(
    uniforms: Any,
    weights: jax.Array,
    costs: _Costs,
    refine: Callable[..., jax.Array],
    distinct: bool = False,
) -> jax.Array:
    """The `costs` may be rough: `refine(row, its costs)` corrects those of the row that wins.

    Once every point is served at no cost, rows repeat unless they must be `distinct`.
    """

    @jax.named_scope("seeding_step")
    def take(state: tuple[Any, Any], chance: tuple[Any, Any]) -> tuple[tuple[Any, Any], jax.Array]:
        (gaps, free), (uniforms, is_first) = state, chance
        masses = jnp.where(is_first, free, free * gaps)
        if distinct:
            masses = jnp.where(masses.max() > 0, masses, free)
        trials = pick_trials(uniforms, masses)
        offers = costs(trials)
        totals = jnp.minimum(offers, gaps[None]) @ weights
        best = jnp.where(is_first, 0, jnp.argmin(totals))
        row = at(trials, best)
        gaps = jnp.minimum(gaps, refine(row, at(offers, best)))
        return (gaps, free.at[row].set(0) if distinct else free), row

    gaps = jnp.where(weights > 0, jnp.inf, 0).astype(weights.dtype)
    chances = uniforms, np.arange(len(uniforms)) == 0
    rows = jax.lax.scan(take, (gaps, weights), chances, unroll=sizes().kmeans.unroll)[1]
    return jnp.where(weights[rows] > 0, rows, rows[0])  # There may be fewer than k rows to take.


ROW_SEEDERS: dict[str, Callable[[Any, jax.Array, jax.Array, int], jax.Array]] = {
    "kmeans++": kmeans_plus_plus,
    "first": first,
    "forgy": forgy,
    "density": density,
    "furthest_first": furthest_first,
    "subset_furthest_first": subset_furthest_first,
}
_MEAN_SEEDERS = {"random_partition": random_partition, "intelligent": intelligent}
SEEDINGS = (*ROW_SEEDERS, *_MEAN_SEEDERS)


def seeds(
    name: str, key: Any, x: jax.Array, weights: jax.Array, k: int, spread: Spread
) -> jax.Array:
    """`(k, d)` centres by the seeding of that name."""
    if name in _MEAN_SEEDERS:
        return _MEAN_SEEDERS[name](key, x, weights, k)
    if name == "kmeans++":
        return rows_at(x, kmeans_plus_plus(key, x, weights, k, spread))
    return rows_at(x, ROW_SEEDERS[name](key, x, weights, k))
