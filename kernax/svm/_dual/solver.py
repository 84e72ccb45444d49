"""The loop around SMO, in memory linear in n. It alone decides when to stop.

A large problem is solved a part at a time (`parts`), and a part or a smaller problem by
the back end's `descend`, which moves a pair of variables at a time. The scores that it keeps are
thrown away: here they come from a product with β's change.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import sizes
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.descend import sum_of_rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.progress import show_progress
from kernax._core.select import marked_first
from kernax.kernels._gram.operator import Gram
from kernax.svm._dual.parts import solve_part, solve_working_set

# A round that cannot see all variables, or does not yet know its goal, only cuts the gap to a share
# of itself. The fewer the support vectors, the cheaper are the steps beside a new round.
_SHARES = 0.01, 0.2
# A small problem is divided only so that no device of a mesh holds all of its points.
_SMALL_PART = 256
# After this share of its steps, a search that seems to need this many times all is given up.
_TRIAL, _HOPELESS = 0.05, 10


class Solution(NamedTuple):
    beta: jax.Array
    scores: jax.Array  # t - Kβ
    gap: jax.Array  # the largest violation
    rounding: jax.Array  # an estimate of the scores' error
    thresholds: jax.Array  # halfway across the gap
    steps: jax.Array


class _Search(NamedTuple):
    found: Solution
    iterate: Iterate  # one round further
    cache: RowCache
    peak: jax.Array  # the largest size of the terms that have gone into the scores
    patience: jax.Array  # the rounds left, counted from when the gap may be nothing but rounding
    going: jax.Array


def solve(
    gram: Gram,
    problem: Problem,
    start: jax.Array | None,
    *,
    tol: Any,
    max_steps: Any,
    gross: Any,
    score_all: Any,
    progress: str | None,
) -> Solution:
    """Solve to LIBSVM's criterion `tol`, or as far as rounding and `max_steps` allow.

    `start` is None if β = 0 is feasible and will do. A variable whose box is a point may be left
    without its score, unless `score_all`. While the gap is above `gross`, a search that would take
    far more than `max_steps` is given up early.
    """
    given, dtype = len(problem.targets), problem.targets.dtype
    whole = gram.mesh is None and given <= sizes().svm.whole
    if whole and given > sizes().svm.dense_if_long:
        gram, problem, start = _padded(gram, problem, start)
    n, live, eps = len(problem.targets), problem.lower < problem.upper, jnp.finfo(dtype).eps
    cache, scored = _room_for(gram, whole), None if whole else marked_first(live | score_all)
    size, zero = len(cache.matrix), jnp.zeros((), dtype)
    longest = jnp.abs(gram.diagonal).max(where=live, initial=jnp.finfo(dtype).tiny)
    squares = jnp.where(live, jnp.abs(gram.diagonal) / longest, 0)
    patience, hopeless = jnp.int32(16 + 8 * n // size), _HOPELESS * (zero + max_steps)
    nowhere = jnp.zeros(len(problem.groups()), dtype)

    def terms(beta: jax.Array) -> jax.Array:
        """Each term of Kβ is rounded by itself, so their errors add in quadrature."""
        return longest * jnp.sqrt(beta**2 @ squares)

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
        share = jnp.clip(_SHARES[1] * jnp.sum(beta != 0, dtype=dtype) / size, *_SHARES)
        enough = share * gap if problem.relative or not whole else 0
        stop = Stop(jnp.maximum(0.9 * goal, enough), jnp.where(is_open, max_steps, steps))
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
        # Changes in the last place alone could go on for ever.
        going = jnp.any(jnp.abs(end.beta - beta) > eps * jnp.abs(beta))
        tried = (gap > gross * unit) & (steps > _TRIAL * max_steps)
        going &= ~(tried & (_steps_needed(problem, state.iterate, end, middle) > hopeless))
        found = Solution(beta, scores, gap, rounding, middle, end.steps)
        stalling = (gap < 4 * rounding) | (state.patience < patience)
        return _Search(found, end, cache, peak, state.patience - stalling, going)

    def search(beta: jax.Array, scores: jax.Array, steps: Any, cache: RowCache) -> _Search:
        found = Solution(beta, scores, zero, zero, nowhere, steps)
        first = _Search(found, Iterate(beta, scores, steps), cache, zero, patience, jnp.bool_(True))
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
        found = search(jnp.zeros(n, dtype), problem.targets, jnp.int32(0), cache).found
    else:
        found = Solution(start, problem.targets, zero, zero, nowhere, jnp.int32(0))
        found = jax.lax.while_loop(lambda carry: carry[2], search_anew, (found, cache, True))[0]
    return found._replace(beta=found.beta[:given], scores=found.scores[:given])


def _steps_needed(problem: Problem, old: Iterate, new: Iterate, thresholds: jax.Array) -> jax.Array:
    """To close the duality gap, at the pace of the round from `old` to `new`."""
    before, after = (point.scores - problem.per_row(thresholds) for point in (old, new))
    rising, falling = problem.rising(old.beta, before), problem.falling(old.beta, before)
    left = jnp.maximum(rising, 0) * (problem.upper - old.beta)
    left += jnp.minimum(falling, 0) * (problem.lower - old.beta)
    gains = (new.beta - old.beta) * (before + after) / 2
    if problem.epsilon is not None:
        gains -= problem.epsilon * (jnp.abs(new.beta) - jnp.abs(old.beta))
    return left.sum() / jnp.abs(gains.sum()) * (new.steps - old.steps)


def _room_for(gram: Gram, whole: bool) -> RowCache:
    """The cache for the problem, or for one part after another."""
    n, dtype, limits = len(gram.diagonal), gram.diagonal.dtype, sizes().svm
    if not whole:
        return RowCache.empty(limits.part if n > limits.whole else _SMALL_PART, dtype)
    # With short points, one large product costs less than the half of it that is needed.
    few = n <= (limits.dense_if_long if gram.has_long_points else limits.dense)
    return RowCache(gram.unguarded(Gram.matrix)) if few else RowCache.empty(n, dtype)


def _padded(gram: Gram, problem: Problem, start: Any) -> tuple[Gram, Problem, Any]:
    """The problem with variables added that are fixed at 0."""
    if not (missing := -len(problem.targets) % sizes().svm.grain):
        return gram, problem, start

    def pad(values: jax.Array) -> jax.Array:
        return jnp.pad(values, (0, missing))

    problem = problem.rows(pad)
    return gram.among(np.arange(len(problem.targets))), problem, jax.tree.map(pad, start)
