"""Greedy k-means++: each centre is the best of a few rows drawn by their squared distance."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.trials import pick_trials, trial_distances
from kernax._backend.sizes import sizes
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import hashed_noise, uniforms_for
from kernax._core.numerics.select import at
from kernax.cluster._kmeans.lloyd import Spread
from kernax.cluster._kmeans.samples import with_replacement

# It works on a sample of this many rows, and this many more for each cluster.
_SAMPLE = 1024, 32
# Each centre is the best of this many rows.
_TRIALS = 12
# Long rows are first projected on this many directions, which keeps distances to about a tenth.
_SKETCH = 64

_Pair = tuple[jax.Array, jax.Array]
_Costs = Callable[[jax.Array], jax.Array]


def kmeans_plus_plus(
    key: jax.Array, x: jax.Array, weights: jax.Array, k: int, spread: Spread
) -> jax.Array:
    """`(k,)` row numbers."""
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
    uniforms: jax.Array,
    weights: jax.Array,
    costs: _Costs,
    refine: Callable[..., jax.Array],
    distinct: bool = False,
) -> jax.Array:
    """The `costs` may be rough: `refine(row, its costs)` corrects those of the row that wins.

    Once every point is served at no cost, rows repeat unless they must be `distinct`.
    """

    @jax.named_scope("seeding_step")
    def take(state: _Pair, chance: _Pair) -> tuple[_Pair, jax.Array]:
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
    chances = uniforms, jnp.asarray(np.arange(len(uniforms)) == 0)
    rows = jax.lax.scan(take, (gaps, weights), chances, unroll=sizes().kmeans.unroll)[1]
    return jnp.where(weights[rows] > 0, rows, rows[0])  # There may be fewer than k rows to take.
