"""SMO on all variables at once, for a problem whose whole Gram matrix can be cached."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import sums
from kernax._backend.sizes import sizes
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.descend import descend, sum_of_rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.inputs.points import point_size
from kernax.kernels._internal import Gram
from kernax.svm._dual.solver import Goal, Method, Solution, part_way, solve_in_rounds

# A matrix of this many multiply-adds takes about 2 ms, so computing only some rows gains little.
_LITTLE_WORK = 2**27


def suits(gram: Gram) -> bool:
    return gram.mesh is None and len(gram.diagonal) <= sizes().svm.whole


def new_cache(gram: Gram) -> RowCache:
    """All rows if they are cheap, and otherwise room for them. It may be padded."""
    n, table = len(gram.diagonal), sizes().svm
    size = n if n <= table.dense_if_long else n + -n % table.grain
    if gram.values is not None:
        return RowCache(jnp.pad(gram.values, (0, size - n)))
    # With short points, one large product costs less than the half of it that is needed.
    cheap = not gram.has_long_points or n * n * point_size(gram.cols.points) <= _LITTLE_WORK
    if n > (table.dense if cheap else table.dense_if_long):
        return RowCache.empty(size, gram.diagonal.dtype)
    return RowCache((gram if size == n else gram.among(np.arange(size))).unguarded(Gram.matrix))


def solve(
    gram: Gram, cache: RowCache, problem: Problem, start: jax.Array | None, goal: Goal
) -> tuple[RowCache, Solution]:
    """`cache` comes from `new_cache`, or from another problem on the same `gram`."""
    n, size = len(problem.targets), len(cache.matrix)
    if size > n:  # The added variables are fixed at 0.
        pad = partial(jnp.pad, pad_width=(0, size - n))
        gram = gram.among(np.arange(size))
        problem, start = problem.rows(pad), jax.tree.map(pad, start)

    def times(cache: RowCache, beta: jax.Array) -> jax.Array:
        return sum_of_rows(cache.matrix, beta) if cache.known is None else gram.times_sparse(beta)

    def one_round(cache: RowCache, now: Solution, stop: Stop) -> tuple[RowCache, Iterate]:
        if problem.relative:  # The tolerance depends on the margin, which is not known yet.
            stop = part_way(stop, now, cache)
        centred = Iterate(now.beta, now.scores - problem.per_row(now.thresholds), now.steps)
        cache, end = run_smo(gram, cache, problem, centred, stop)
        change = sum_of_rows(cache.matrix, end.beta - now.beta)
        return cache, end._replace(scores=now.scores - change)

    method = Method(gram.diagonal, times, one_round)
    cache, found = solve_in_rounds(method, cache, problem, start, goal)
    return cache, found._replace(beta=found.beta[:n], scores=found.scores[:n])


def run_smo(
    gram: Gram, cache: RowCache, problem: Problem, start: Iterate, stop: Stop
) -> tuple[RowCache, Iterate]:
    """Move β until `stop`, or for 32 steps a variable. The thresholds must be near 0."""

    def rows(indices: jax.Array | np.ndarray) -> jax.Array:
        band = gram.take(rows=indices)
        # Checking distances for cancellation costs little beside the product of long points.
        return band.block() if gram.has_long_points else band.unguarded(Gram.block)

    (n_live,) = sums((problem.lower < problem.upper).astype(np.int32))
    most = jnp.minimum(stop.steps - start.steps, 32 * n_live + 1024)
    stop = stop._replace(steps=start.steps + most)
    return descend(rows, gram.diagonal, cache, problem, start, stop)
