"""SMO in rounds, each on a working set small enough for the first-level cache.

Only variables whose rows are cached take part. When the others hold most of the gap, the rows of
their worst violators are computed. So the cost follows the number of support vectors.

Variable i belongs to stripe i mod 64, and a working set is drawn from each stripe's best to raise
and to lower. That is ten times faster than a true top k, and still includes the worst pair.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.packed import pack, packed_index, packed_value
from kernax._backend.cpu.routine import as_one_routine
from kernax._backend.smo.cache import RowCache, Rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Block, Iterate, Stop, entries, smo
from kernax._core.numerics.select import at
from kernax._core.numerics.summation import mixed_order
from kernax._core.transforms.blocks import n_blocks

# A round cuts its working set's gap to this share of the whole gap. A new round is cheaper than the
# steps that it saves.
_ROUND_SHARE = 0.5
# Up to this size, for one group and for two, all variables form one working set. That program is
# far smaller, and its steps are at most a fifth slower.
_SINGLE = {1: 768, 2: 1024}
_WORKING_SET = 64
_NEW_ROWS = 64  # The rows that are computed at once.
_STRIPES = 64  # It divides `sizes().svm.grain`. _NEW_ROWS / 2 and _WORKING_SET / 4 divide it.
_RUN = 64  # The rows that are summed before they join the total.

_Pair = tuple[jax.Array, jax.Array]


class _Rounds(NamedTuple):
    iterate: Iterate
    recent: jax.Array  # the newer half of the last working set
    uncached: jax.Array  # each stripe's packed best among the variables without a row
    is_open: jax.Array  # whether the gap was above its target before the last round
    going: jax.Array


def descend(
    rows: Rows, diagonal: jax.Array, cache: RowCache, problem: Problem, start: Iterate, stop: Stop
) -> tuple[RowCache, Iterate]:
    if len(diagonal) <= (_SINGLE[len(problem.groups())] if cache.known is None else 4 * _NEW_ROWS):
        cache, aim = cache.with_all(rows), stop._replace(gap=stop.gap / 2)
        return cache, as_one_routine(smo, problem, Block(cache.matrix, diagonal), start, aim)

    def in_rounds(cache: RowCache, iterate: Iterate) -> tuple[Iterate, jax.Array, jax.Array]:
        return as_one_routine(_in_rounds, cache, diagonal, problem, iterate, stop)

    if cache.known is None:
        return cache, in_rounds(cache, start)[0]

    def turn(cache: RowCache, iterate: Iterate, _: Any) -> tuple[RowCache, Iterate, Any]:
        iterate, wanted, going = in_rounds(cache, iterate)
        # This is `if going`, but a `cond` may copy the matrix in jaxlib 0.10. Adding the counter,
        # which is 0, keeps XLA from computing the rows ahead of the loop, needed or not.
        cache = jax.lax.fori_loop(0, 1 * going, lambda i, c: c.with_rows(wanted + i, rows), cache)
        return cache, iterate, going

    return jax.lax.while_loop(lambda c: c[2], lambda c: turn(*c), (cache, start, True))[:2]


def sum_of_rows(matrix: jax.Array, v: jax.Array) -> jax.Array:
    """It reads only the rows whose factor is not 0.

    Summed in a mixed order and in runs, it is nearly as exact as Kahan's, at a third of the cost.
    """
    n, order, zero = len(v), mixed_order(len(v)), jnp.zeros_like(v)

    def add_row(j: jax.Array, total: jax.Array) -> jax.Array:
        i = at(order, j)
        return jax.lax.cond(at(v, i) != 0, lambda: total + at(v, i) * at(matrix, i), lambda: total)

    def add_run(g: jax.Array, total: jax.Array) -> jax.Array:
        first, part = g * _RUN, jnp.zeros_like(total)
        return total + jax.lax.fori_loop(first, jnp.minimum(first + _RUN, n), add_row, part)

    return as_one_routine(jax.lax.fori_loop, 0, n_blocks(n, _RUN), add_run, zero)


def _in_rounds(
    cache: RowCache, diagonal: jax.Array, problem: Problem, start: Iterate, stop: Stop
) -> tuple[Iterate, jax.Array, jax.Array]:
    """Run rounds while they help. Also returns the rows to compute next, and whether to do so."""
    (matrix, known), n = cache, len(start.beta)

    def one_round(state: _Rounds) -> _Rounds:
        beta, scores, steps = state.iterate
        best, uncached = _best_in_stripes(problem, known, beta, scores)
        peaks = jnp.maximum(best, uncached).max(axis=1)
        rising, falling = jnp.split(packed_value(peaks, n), 2)
        gap, thresholds = problem.gap_and_midpoints(rising, -falling)
        scores -= problem.per_row(thresholds)

        # The working set is the worst violators, and those of the last round. None moves twice.
        worst = _places_of_best(best, n, _WORKING_SET // 2)
        grid = jnp.concatenate([state.recent, worst])  # A column for each stripe.
        earlier = np.tri(len(grid), k=-1, dtype=bool)[:, :, None]
        repeated = jnp.any(earlier & (grid[:, None] == grid[None, :]), axis=1)
        chosen = grid.ravel().astype(np.uint32)  # Unsigned indices are gathered faster.
        old = entries(beta, chosen)
        fixed = repeated.ravel() | (False if known is None else ~entries(known, chosen))

        is_open = gap > stop.gap
        end = smo(
            problem.rows(lambda values: entries(values, chosen)).with_fixed(fixed, old),
            Block(matrix, entries(diagonal, chosen), chosen),
            Iterate(old, entries(scores, chosen), steps),
            Stop(jnp.maximum(stop.gap / 2, _ROUND_SHARE * gap), is_open * stop.steps),
        )
        iterate = _updated(Iterate(beta, scores, steps), matrix, chosen, old, end)
        # SMO learns its gap by taking a step, so a single one means that there was little to do.
        return _Rounds(iterate, worst, uncached, is_open, end.steps > steps + 1)

    none, yes = _none_movable(problem, start.beta), jnp.bool(True)
    first = _Rounds(start, _places_of_best(none, n, _WORKING_SET // 2), none, yes, yes)
    end = jax.lax.while_loop(lambda state: state.going, one_round, first)
    going = end.is_open & (end.uncached.max() >= 0) & (end.iterate.steps < stop.steps)
    return end.iterate, _places_of_best(end.uncached, n, _NEW_ROWS).ravel(), going


def _best_in_stripes(problem: Problem, known: Any, beta: jax.Array, scores: jax.Array) -> _Pair:
    """Each stripe's best gains, packed with their places: among the cached, and the others.

    There is a row for raising each group's variables, and then one for lowering them.
    """
    n = len(beta)
    up = np.arange(2 * len(problem.groups()))[:, None] < len(problem.groups())
    gains = jnp.where(up, problem.rising(beta, scores)[None], -problem.falling(beta, scores)[None])
    if problem.first is not None:
        gains = jnp.where(problem.first[None] == np.c_[[True, False] * 2], gains, -jnp.inf)
    packed = pack(gains, jnp.arange(n)[None], n).reshape(len(up), -1, _STRIPES)

    # jaxlib 0.10 would not vectorise this as a reduction.
    def keep_best(i: jax.Array, found: _Pair) -> _Pair:
        some = jax.lax.dynamic_index_in_dim(packed, i, 1, False, allow_negative_indices=False)
        here = True if known is None else at(known.reshape(-1, 1, _STRIPES), i)
        return (
            jnp.where(here, jnp.maximum(found[0], some), found[0]),
            jnp.where(here, found[1], jnp.maximum(found[1], some)),
        )

    return jax.lax.fori_loop(0, n // _STRIPES, keep_best, (_none_movable(problem, beta),) * 2)


def _none_movable(problem: Problem, beta: jax.Array) -> jax.Array:
    """What `_best_in_stripes` gives for stripes in which no variable can move."""
    gains = jnp.full((2 * len(problem.groups()), _STRIPES), -jnp.inf, beta.dtype)
    return pack(gains, jnp.arange(_STRIPES)[None], len(beta))


def _places_of_best(packed: jax.Array, n: int, number: int) -> jax.Array:
    """The places of `number` variables in all, from stripes that are merged to suit."""
    return packed_index(packed.reshape(len(packed), -1, number // len(packed)).max(axis=1), n)


def _updated(
    iterate: Iterate, matrix: jax.Array, chosen: jax.Array, old: jax.Array, end: Iterate
) -> Iterate:
    """`iterate` after the variables `chosen` have gone from `old` to `end.beta`."""

    def visit(j: jax.Array, point: _Pair) -> _Pair:
        (beta, scores), i, new = point, at(chosen, j), at(end.beta, j)

        def move() -> _Pair:
            change = (new - at(old, j)) * at(matrix, i)
            return jax.lax.dynamic_update_index_in_dim(beta, new, i, 0), scores - change

        return jax.lax.cond(new != at(old, j), move, lambda: point)

    beta, scores = jax.lax.fori_loop(0, len(chosen), visit, (iterate.beta, iterate.scores))
    return Iterate(beta, scores, end.steps)
