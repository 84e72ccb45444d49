"""Mirkin's anomalous patterns: clusters that are split off, one by one, from the data's mean."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.kmeans.nearest import distances_to
from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax.cluster._kmeans.lloyd import Spread

# The most rounds in which one anomalous pattern may settle. Its inertia falls with each.
_PATTERN_STEPS = 100
# A pass over the points, bound by memory, takes as long as this many multiply-adds a number.
_PASS_WORK = 64


class _Pattern(NamedTuple):
    center: jax.Array  # (d,)
    members: jax.Array  # (n,)
    changed: jax.Array  # whether the last step changed them
    steps: jax.Array


def anomalous_patterns(
    x: jax.Array, weights: jax.Array, k: int, spread: Spread
) -> tuple[jax.Array, jax.Array]:
    """The centres and weights of the k heaviest anomalous patterns, padded with weight 0."""
    centered, chunk = x - spread.mean[None], sizes().kmeans.steps.for_work(_PASS_WORK * x.size)

    def extract(state: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, jax.Array]:
        left, centers, masses = state
        furthest = jnp.argmax(jnp.where(left, spread.distances, -1))

        def refine(old: _Pattern) -> _Pattern:
            members = left & (distances_to(x, old.center) <= spread.distances)
            members = jnp.where(members.any(), members, old.members)
            shares = jnp.where(members, weights, 0)
            center = spread.mean + shares / shares.sum() @ centered
            return _Pattern(center, members, jnp.any(members != old.members), old.steps + 1)

        alone = jnp.arange(len(x)) == furthest
        pattern = _Pattern(x[furthest], alone, jnp.array(True), jnp.int32(0))
        center, members, _, _ = repeat_until(
            lambda p: ~p.changed | (p.steps >= _PATTERN_STEPS), refine, pattern, chunk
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


def intelligent(_: None, x: jax.Array, weights: jax.Array, k: int, spread: Spread) -> jax.Array:
    """The k heaviest anomalous patterns. If there are fewer, furthest points make up the rest."""

    def take(gaps: jax.Array, pattern: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        center = jnp.where(pattern[1] > 0, pattern[0], x[jnp.argmax(gaps)])
        return jnp.minimum(gaps, distances_to(x, center)), center

    gaps = jnp.where(weights > 0, jnp.inf, -1).astype(x.dtype)
    patterns = anomalous_patterns(x, weights, k, spread)
    return jax.lax.scan(take, gaps, patterns, unroll=sizes().kmeans.unroll)[1]
