"""The loop around SMO, which measures the gap and alone decides when to stop.

What a round does depends on the size of the problem: see `whole` and `parts`. Both throw away the
scores that SMO kept, and give this loop those from one product with the change in β.
SMO's own step is in `_backend/smo/steps.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima, maxima_and_sums, sums
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax._core.limits import Limits
from kernax._core.transforms.progress import show_progress

# The least and the most of the gap that a round of `part_way` leaves.
_SHARES = 0.01, 0.2
# After this share of `max_steps`, a search that seems to need this many times more is given up.
_TRIAL, _HOPELESS = 0.05, 10


class Goal(NamedTuple):
    limits: Limits
    give_up_above: jax.Array
    """While the gap is above this, a search that would need far more than `max_steps` ends."""
    score_all: jax.Array | np.bool_
    """Whether even the variables that cannot move, such as those of weight 0, need their scores."""


class Solution(NamedTuple):
    beta: jax.Array
    scores: jax.Array  # t - Kβ
    gap: jax.Array  # the largest violation
    rounding: jax.Array  # an estimate of the scores' error
    thresholds: jax.Array  # halfway across the gap
    steps: jax.Array


class Method(NamedTuple):
    """A way to solve problems on one Gram matrix K."""

    diagonal: jax.Array
    times: Callable[[RowCache, jax.Array], jax.Array]
    """Kβ."""
    one_round: Callable[[RowCache, Solution, Stop], tuple[RowCache, Iterate]]


class _Search(NamedTuple):
    found: Solution
    iterate: Iterate  # one round further
    cache: RowCache
    peak: jax.Array  # the largest size of the terms that have gone into the scores
    rounds_left: jax.Array  # counted from when the gap may be nothing but rounding
    going: jax.Array


def solve_in_rounds(
    method: Method, cache: RowCache, problem: Problem, start: jax.Array | None, goal: Goal
) -> tuple[RowCache, Solution]:
    """Solve to LIBSVM's criterion, or as far as rounding and the step limit allow.

    `start` need not be feasible. It is None if β = 0 is feasible and will do.
    """
    limits, dtype, n = goal.limits, problem.targets.dtype, len(problem.targets)
    zero, spare_rounds = jnp.zeros((), dtype), jnp.int32(16 + 8 * n // len(cache.matrix))
    term_size = _term_size(problem, method.diagonal)

    def one_round(state: _Search) -> _Search:
        beta, scores, steps = state.iterate
        extremes = problem.extremes(problem.rising(beta, scores), problem.falling(beta, scores))
        gap, thresholds = problem.gap_and_midpoints(*extremes)
        peak = jnp.maximum(state.peak, term_size(beta))
        rounding = jnp.finfo(dtype).eps * (peak + 4 * jnp.abs(thresholds).max())
        found = Solution(beta, scores, gap, rounding, thresholds, steps)
        if limits.progress:
            show_progress(limits.progress, steps, gap=gap)

        unit = jnp.clip(problem.unit(thresholds), 0, 1)
        aim = jnp.maximum(limits.tol * unit, rounding / 4)
        is_open = (gap > aim) & (steps < limits.max_steps) & (state.rounds_left > 0)
        stop = Stop(0.9 * aim, jnp.where(is_open, limits.max_steps, steps))
        cache, end = method.one_round(state.cache, found, stop)

        moved, needed = _pace(problem, found, end)
        hopeless = (steps > _TRIAL * limits.max_steps) & (needed / _HOPELESS > limits.max_steps)
        going = moved & ~(hopeless & (gap > goal.give_up_above * unit))
        stalling = (gap < 4 * rounding) | (state.rounds_left < spare_rounds)
        rounds_left = state.rounds_left - stalling
        return _Search(found._replace(steps=end.steps), end, cache, peak, rounds_left, going)

    def unmeasured(beta: jax.Array, scores: jax.Array, steps: jax.Array) -> Solution:
        return Solution(beta, scores, zero, zero, jnp.zeros(len(problem.groups()), dtype), steps)

    def search(cache: RowCache, start: Iterate) -> _Search:
        first = _Search(unmeasured(*start), start, cache, zero, spare_rounds, jnp.bool(True))
        return jax.lax.while_loop(lambda state: state.going, one_round, first)

    def restart(cache: RowCache, last: Solution) -> tuple[RowCache, Solution, jax.Array]:
        beta = problem.feasible(last.beta)
        end = search(cache, Iterate(beta, problem.targets - method.times(cache, beta), last.steps))
        # If β has shrunk, the scores and the sums still carry the larger one's rounding.
        return end.cache, end.found, end.peak > 2 * term_size(end.found.beta)

    if start is None:
        end = search(cache, Iterate(jnp.zeros(n, dtype), problem.targets, jnp.int32(0)))
        return end.cache, end.found
    first = cache, unmeasured(start, problem.targets, jnp.int32(0)), jnp.bool(True)
    return jax.lax.while_loop(lambda carry: carry[2], lambda carry: restart(*carry[:2]), first)[:2]


def part_way(stop: Stop, now: Solution, cache: RowCache) -> Stop:
    """`stop`, for a round that should only cut the gap to a share of itself.

    With few support vectors steps are cheap beside a new round, so the share is smaller.
    """
    (n_support,) = sums((now.beta != 0).astype(now.beta.dtype))
    share = jnp.clip(_SHARES[1] * n_support / len(cache.matrix), *_SHARES)
    return stop._replace(gap=jnp.maximum(stop.gap, share * now.gap))


def _term_size(problem: Problem, diagonal: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """β ↦ a bound on the norm of the terms in an entry of Kβ, whose errors add in quadrature."""
    diagonal = jnp.where(problem.lower < problem.upper, jnp.abs(diagonal), 0)
    (largest,) = maxima(jnp.maximum(diagonal, np.finfo(diagonal.dtype).tiny))
    return lambda beta: largest * jnp.sqrt(sums(beta**2 * (diagonal / largest))[0])


def _pace(problem: Problem, old: Solution, new: Iterate) -> tuple[jax.Array, jax.Array]:
    """Whether a round moved β, and the steps that would close the duality gap at its pace."""
    before, after = (point.scores - problem.per_row(old.thresholds) for point in (old, new))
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
