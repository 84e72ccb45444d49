"""A part of a large problem, solved while the other variables stay as they are."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import sums
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.descend import descend
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.inputs.points import rows_at
from kernax._core.transforms.mesh import on_every_device
from kernax.kernels._internal import Gram

_GOLDEN = np.uint32(2654435769)  # 2³² over the golden ratio, whose multiples spread evenly.


def solve_working_set(
    gram: Gram, cache: RowCache, problem: Problem, start: Iterate, stop: Stop
) -> tuple[RowCache, Iterate]:
    """Move β until `stop`, or for 32 steps a variable. The thresholds must be near 0."""

    def rows(indices: Any) -> jax.Array:
        band = gram.take(rows=indices)
        # The guards cost little beside the product of long points.
        return band.block() if gram.has_long_points else band.unguarded(Gram.block)

    (n_live,) = sums((problem.lower < problem.upper).astype(np.int32))
    most = jnp.minimum(stop.steps - start.steps, 32 * n_live + 1024)
    stop = stop._replace(steps=start.steps + most)
    return descend(rows, gram.diagonal, cache, problem, start, stop)


def solve_part(
    gram: Gram, cache: RowCache, problem: Problem, start: Iterate, stop: Stop, only: Any
) -> tuple[RowCache, Iterate]:
    """Move as many variables as `cache` has room for, and update the scores in the rows `only`."""
    size = len(cache.matrix)
    scores = start.scores - problem.per_row(problem.thresholds(start.beta, start.scores))
    chosen, moves = _choose(problem, start._replace(scores=scores), size)
    old = rows_at(start.beta, chosen)
    part = problem.rows(lambda values: rows_at(values, chosen)).with_fixed(~moves, old)
    among = gram.among(chosen).replace(mesh=None)
    cache = cache._replace(known=jnp.zeros(size, bool))
    first = Iterate(old, rows_at(scores, chosen), start.steps)
    cache, end = on_every_device(gram.mesh, solve_working_set, among, cache, part, first, stop)
    beta = start.beta.at[jnp.where(moves, chosen, len(scores))].set(end.beta, mode="drop")
    change = gram.replace(cols=among.cols).times_sparse(end.beta - old, only)
    return cache, Iterate(beta, start.scores - change, end.steps)


def _choose(problem: Problem, now: Iterate, size: int) -> tuple[jax.Array, jax.Array]:
    """`size` variables, as many to raise as to lower in each group, and which are no padding.

    They are the worst violators, the free variables, an even sample of the other violators, and
    then the nearest to violating. Taking all violators by rank needs several times the rounds: the
    worst lie close together, so that moving a few of them satisfies the rest.
    """
    n = len(now.beta)
    rising, falling = problem.rising(now.beta, now.scores), problem.falling(now.beta, now.scores)
    up, gains = rising >= -falling, jnp.maximum(rising, -falling)
    top, bottom = problem.extremes(rising, falling)
    worst = jnp.where(up, problem.per_row(top), -problem.per_row(bottom))

    # Their places in a queue. Free variables wait behind at most a quarter of a part of others.
    free, shortfall = rising == falling, jnp.where(gains < worst, 1 - gains / worst, 0)
    draws = ((jnp.arange(n) + now.steps).astype(np.uint32) * _GOLDEN).astype(gains.dtype) / 2.0**32
    n_others = jnp.sum(~free & (gains > 0), dtype=gains.dtype)
    places = jnp.where(free, shortfall * size / 4, draws * n_others)
    priority = jnp.where(free | (gains > 0), 1 / (1 + places * (shortfall > 0)), gains)

    def first_among(members: jax.Array) -> Any:
        k = size // (2 * len(problem.groups()))
        queue = jnp.where(members, priority, -jnp.inf)
        return jax.lax.top_k(jnp.pad(queue, (0, max(0, k - n)), constant_values=-jnp.inf), k)

    found = [first_among(side & group) for side in (up, ~up) for group in problem.groups()]
    best, chosen = (jnp.concatenate(columns) for columns in zip(*found, strict=True))
    return chosen, best > -jnp.inf
