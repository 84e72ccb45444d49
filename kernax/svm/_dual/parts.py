"""Decomposition, in memory linear in n: each round solves a part while the rest stays fixed.

See Joachims, Making Large-Scale SVM Learning Practical (1999).
"""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import sizes
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.hashing import GOLDEN
from kernax._core.numerics.select import marked_first
from kernax._core.transforms.mesh import on_every_device
from kernax.kernels._internal import Gram
from kernax.svm._dual.solver import Goal, Method, Solution, part_way, solve_in_rounds
from kernax.svm._dual.whole import run_smo

# A small problem is divided only so that no device of a mesh holds all of its points.
_SMALL_PART = 256


def new_cache(gram: Gram) -> RowCache:
    """Room for the Gram matrix of one part."""
    size = sizes().svm.part if len(gram.diagonal) > sizes().svm.whole else _SMALL_PART
    return RowCache.empty(size, gram.diagonal.dtype)


def solve(
    gram: Gram, cache: RowCache, problem: Problem, start: jax.Array | None, goal: Goal
) -> tuple[RowCache, Solution]:
    """`cache` comes from `new_cache`, or from any other problem in parts."""
    size, scored = len(cache.matrix), marked_first((problem.lower < problem.upper) | goal.score_all)

    def solve_part(cache: RowCache, now: Iterate, stop: Stop) -> tuple[RowCache, Iterate]:
        centred = now.scores - problem.per_row(problem.thresholds(now.beta, now.scores))
        chosen, is_real = _select(problem, now._replace(scores=centred), size)
        old = rows_at(now.beta, chosen)
        part = problem.rows(lambda values: rows_at(values, chosen)).with_fixed(~is_real, old)
        among = gram.among(chosen).replace(mesh=None)
        cache = cache._replace(known=jnp.zeros(size, bool))
        first = Iterate(old, rows_at(centred, chosen), now.steps)
        cache, end = on_every_device(gram.mesh, run_smo, among, cache, part, first, stop)
        beta = now.beta.at[jnp.where(is_real, chosen, len(centred))].set(end.beta, mode="drop")
        change = gram.replace(cols=among.cols).times_sparse(end.beta - old, scored)
        return cache, Iterate(beta, now.scores - change, end.steps)

    def one_round(cache: RowCache, found: Solution, stop: Stop) -> tuple[RowCache, Iterate]:
        now, stop = Iterate(found.beta, found.scores, found.steps), part_way(stop, found, cache)
        return jax.lax.cond(
            now.steps < stop.steps, lambda: solve_part(cache, now, stop), lambda: (cache, now)
        )

    method = Method(gram.diagonal, lambda _, beta: gram.times_sparse(beta, scored), one_round)
    return solve_in_rounds(method, cache, problem, start, goal)


def _select(problem: Problem, now: Iterate, size: int) -> tuple[jax.Array, jax.Array]:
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

    # Violators at a bound get random ranks up to their number. Free variables get ranks up to
    # size / 4, by their violation, so they are chosen first if there are many of the others.
    free, shortfall = rising == falling, jnp.where(gains < worst, 1 - gains / worst, 0)
    draws = ((jnp.arange(n) + now.steps).astype(np.uint32) * GOLDEN).astype(gains.dtype) / 2.0**32
    n_others = jnp.sum(~free & (gains > 0), dtype=gains.dtype)
    ranks = jnp.where(free, shortfall * size / 4, draws * n_others)
    priority = jnp.where(free | (gains > 0), 1 / (1 + ranks * (shortfall > 0)), gains)

    def best_among(members: jax.Array) -> tuple[jax.Array, jax.Array]:
        k = size // (2 * len(problem.groups()))
        queue = jnp.where(members, priority, -jnp.inf)
        return jax.lax.top_k(jnp.pad(queue, (0, max(0, k - n)), constant_values=-jnp.inf), k)

    found = [best_among(side & group) for side in (up, ~up) for group in problem.groups()]
    best, chosen = (jnp.concatenate(columns) for columns in zip(*found, strict=True))
    return chosen, best > -jnp.inf
