"""The two halves of a step of greedy k-means++: drawing a few rows, and trying each as a centre."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import primitive
from kernax._backend.cpu.kmeans import trials as cpu
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import FANOUT, pick


@primitive(cpu=pick)
def pick_trials(uniforms: jax.Array, masses: jax.Array) -> jax.Array:
    """The rows that `pick` gives, in fewer launches and O(n) work for each.

    Every group in the tree names its winner at once, instead of waiting to be chosen.
    """
    groups = jnp.pad(masses, (0, -len(masses) % FANOUT)).reshape(-1, FANOUT)
    sums = groups @ np.triu(np.ones((FANOUT, FANOUT + 1), masses.dtype), 1)
    before, totals = sums[:, :-1], sums[:, -1]
    reached = (groups > 0)[None] & (before[None] <= uniforms[:, :1, None] * totals[None, :, None])
    winners = jnp.where(reached, jnp.arange(FANOUT, dtype=np.int32)[None, None], 0).max(axis=2)
    if len(groups) == 1:
        return winners[:, 0]
    parents = pick_trials(uniforms[:, 1:], totals)
    return parents * FANOUT + jnp.take_along_axis(winners, parents[:, None], 1, mode="clip")[:, 0]


@primitive(cpu=cpu.trial_distances)
def trial_distances(
    x: jax.Array, weights: jax.Array, origin: jax.Array, norms: jax.Array, sources: jax.Array
) -> tuple[Callable[[jax.Array], jax.Array], Callable[[jax.Array, jax.Array], jax.Array]]:
    """Functions that give `(trials, n)` squared distances from some rows, and refine one row's.

    Those from the first may be only good enough to rank the trials by, and `refine(row, its
    distances)` makes the winner's exact. `norms` holds the squared distances to `origin`, and
    rows with equal `sources` are copies. Differences, as here, need none of that.
    """

    def distances(rows: jax.Array) -> jax.Array:
        squared = jnp.sum((x[:, None] - rows_at(x, rows)[None]) ** 2, axis=2)
        return jnp.where(weights[:, None] > 0, squared, 0).T

    return distances, lambda _, exact: exact
