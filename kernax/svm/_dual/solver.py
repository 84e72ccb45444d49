"""The loop around SMO, in memory linear in n. It alone decides when to stop.

A large problem is solved a part at a time (`parts`), and a part or a smaller problem by
the back end's `descend`, which moves a pair of variables at a time. The scores that it keeps are
thrown away: here they come from a product with β's change.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima, maxima_and_sums, sums
from kernax._backend.sizes import sizes
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.descend import sum_of_rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.inputs.points import point_size
from kernax._core.numerics.select import marked_first
from kernax._core.transforms.progress import show_progress
from kernax.kernels._internal import Gram
from kernax.svm._dual.parts import solve_part, solve_working_set

# A round that cannot see all variables, or does not yet know its goal, only cuts the gap to a share
# of itself. The fewer the support vectors, the cheaper are the steps beside a new round.
_SHARES = 0.01, 0.2
# A small problem is divided only so that no device of a mesh holds all of its points.
_SMALL_PART = 256
# After this share of its steps, a search that seems to need this many times all is given up.
_TRIAL, _HOPELESS = 0.05, 10
# A matrix of this many multiply-adds takes about 2 ms, so computing only some rows gains little.
_LITTLE_WORK = 2**27


class Solution(NamedTuple):
    beta: jax.Array
    scores: jax.Array  # t - Kβ
    gap: Any  # the largest violation
    rounding: Any  # an estimate of the scores' error
    thresholds: Any  # halfway across the gap
    steps: Any


class _Search(NamedTuple):
    found: Solution
    iterate: Iterate  # one round further
    cache: RowCache
    peak: Any  # the largest size of the terms that have gone into the scores
    patience: Any  # the rounds left, counted from when the gap may be nothing but rounding
    going: Any


def solve(
    gram: Gram,
    cache: RowCache,
    problem: Problem,
    start: jax.Array | None,
    *,
    tol: Any,
    max_steps: Any,
    gross: Any,
    score_all: Any,
    progress: str | None,
) -> tuple[RowCache, Solution]:
    """Solve to LIBSVM's criterion `tol`, or as far as rounding and `max_steps` allow.

    `cache` comes from `new_cache`, or from another problem on the same `gram`. `start` is None if
    β = 0 is feasible and will do. A variable whose box is a point may be left without its score,
    unless `score_all`. While the gap is above `gross`, a search that would take far more than
    `max_steps` is given up early.
    """
    given, dtype = len(problem.targets), problem.targets.dtype
    whole, size, zero = _is_whole(gram), len(cache.matrix), np.zeros((), dtype)
    if whole and size > given:
        gram, problem, start = _padded(gram, problem, start, size)
    n, live, eps = len(problem.targets), problem.lower < problem.upper, jnp.finfo(dtype).eps
    scored = None if whole else marked_first(live | score_all)
    lengths = jnp.where(live, jnp.abs(gram.diagonal), 0)
    (longest,) = maxima(jnp.maximum(lengths, jnp.finfo(dtype).tiny))
    patience, hopeless = np.int32(16 + 8 * n // size), _HOPELESS * (zero + max_steps)
    nowhere = np.zeros(len(problem.groups()), dtype)

    def terms(beta: jax.Array) -> jax.Array:
        """Each term of Kβ is rounded by itself, so their errors add in quadrature."""
        return longest * jnp.sqrt(sums(beta**2 * (lengths / longest))[0])

    def one_round(state: _Search) -> _Search:
        (beta, scores, steps), cache = state.iterate, state.cache
        extremes = problem.extremes(problem.rising(beta, scores), problem.falling(beta, scores))
        gap, middle = problem.gap_and_midpoints(*extremes)
        peak = jnp.maximum(state.peak, terms(beta))
        rounding = eps * (peak + 4 * jnp.abs(middle).max())
        unit = jnp.clip(problem.unit(middle), 0, 1)
        goal = jnp.maximum(tol * unit, rounding / 4)
        if progress:
            show_progress(progress, steps, gap=gap)

        is_open = (gap > goal) & (steps < max_steps) & (state.patience > 0)
        stop = Stop(0.9 * goal, jnp.where(is_open, max_steps, steps))
        if problem.relative or not whole:
            share = jnp.clip(_SHARES[1] * sums((beta != 0).astype(dtype))[0] / size, *_SHARES)
            stop = stop._replace(gap=jnp.maximum(stop.gap, share * gap))
        if whole:
            centred = state.iterate._replace(scores=scores - problem.per_row(middle))
            cache, end = solve_working_set(gram, cache, problem, centred, stop)
            end = end._replace(scores=scores - sum_of_rows(cache.matrix, end.beta - beta))
        else:
            cache, end = jax.lax.cond(
                is_open,
                lambda: solve_part(gram, cache, problem, state.iterate, stop, scored),
                lambda: (cache, state.iterate),
            )
        moved, needed = _progress(problem, state.iterate, end, middle)
        tried = (gap > gross * unit) & (steps > _TRIAL * max_steps)
        going = moved & ~(tried & (needed > hopeless))
        found = Solution(beta, scores, gap, rounding, middle, end.steps)
        stalling = (gap < 4 * rounding) | (state.patience < patience)
        return _Search(found, end, cache, peak, state.patience - stalling, going)

    def search(beta: jax.Array, scores: jax.Array, steps: Any, cache: RowCache) -> _Search:
        found = Solution(beta, scores, zero, zero, nowhere, steps)
        first = _Search(found, Iterate(beta, scores, steps), cache, zero, patience, np.True_)
        return jax.lax.while_loop(lambda state: state.going, one_round, first)

    def search_anew(carry: tuple[Solution, RowCache, Any]) -> tuple[Solution, RowCache, Any]:
        last, cache, _ = carry
        beta = problem.feasible(last.beta)
        is_stored = cache.known is None
        product = sum_of_rows(cache.matrix, beta) if is_stored else gram.times_sparse(beta, scored)
        end = search(beta, problem.targets - product, last.steps, cache)
        # If β has shrunk, the scores and the sums carry the larger one's rounding.
        return end.found, end.cache, end.peak > 2 * terms(end.found.beta)

    if start is None:
        found, _, cache, *_ = search(jnp.zeros(n, dtype), problem.targets, np.int32(0), cache)
    else:
        found = Solution(start, problem.targets, zero, zero, nowhere, np.int32(0))
        found, cache, _ = jax.lax.while_loop(lambda c: c[2], search_anew, (found, cache, True))
    return cache, found._replace(beta=found.beta[:given], scores=found.scores[:given])


def _progress(
    problem: Problem, old: Iterate, new: Iterate, thresholds: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Whether a round moved β, and the steps that would close the duality gap at its pace."""
    before, after = (point.scores - problem.per_row(thresholds) for point in (old, new))
    rising, falling = problem.rising(old.beta, before), problem.falling(old.beta, before)
    left = jnp.maximum(rising, 0) * (problem.upper - old.beta)
    left += jnp.minimum(falling, 0) * (problem.lower - old.beta)
    gains = (new.beta - old.beta) * (before + after) / 2
    if problem.epsilon is not None:
        gains -= problem.epsilon * (jnp.abs(new.beta) - jnp.abs(old.beta))
    # Changes in the last place alone could go on for ever.
    moves = jnp.abs(new.beta - old.beta) > jnp.finfo(left.dtype).eps * jnp.abs(old.beta)
    (moved,), (gap, gain) = maxima_and_sums([moves], [left, gains])
    return moved, gap / jnp.abs(gain) * (new.steps - old.steps)


def new_cache(gram: Gram) -> RowCache:
    """The cache for problems on `gram`, or for one of their parts after another."""
    n, dtype, limits = len(gram.diagonal), gram.diagonal.dtype, sizes().svm
    if not _is_whole(gram):
        return RowCache.empty(limits.part if n > limits.whole else _SMALL_PART, dtype)
    # With short points, one large product costs less than the half of it that is needed.
    few = n <= (limits.dense_if_long if gram.has_long_points else limits.dense)
    size = n if n <= limits.dense_if_long else n + -n % limits.grain
    if gram.values is not None:
        return RowCache(jnp.pad(gram.values, (0, size - n)))
    if not few and (n > limits.dense or n * n * point_size(gram.cols.points) > _LITTLE_WORK):
        return RowCache.empty(size, dtype)
    return RowCache((gram if size == n else gram.among(np.arange(size))).unguarded(Gram.matrix))


def _is_whole(gram: Gram) -> bool:
    return gram.mesh is None and len(gram.diagonal) <= sizes().svm.whole


def _padded(gram: Gram, problem: Problem, start: Any, size: int) -> tuple[Gram, Problem, Any]:
    """The problem with variables added that are fixed at 0."""

    def pad(values: jax.Array) -> jax.Array:
        return jnp.pad(values, (0, size - len(values)))

    return gram.among(np.arange(size)), problem.rows(pad), jax.tree.map(pad, start)
