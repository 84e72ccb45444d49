"""SMO on small working sets, for a problem whose Gram matrix has room in memory.

Only variables whose rows are known take part. When the others hold most of the gap, the rows of
their worst violators are computed. So the cost follows the number of support vectors.

The variables are dealt into stripes, and each stripe names its best to raise and to lower. That is
ten times faster than a true top k, and still includes the worst pair.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import backend
from kernax._backend.cpu.routine import as_one_routine
from kernax._core.select import at, pack, packed_index
from kernax.svm._dual.cache import RowCache
from kernax.svm._dual.gram import Gram
from kernax.svm._dual.problem import Problem
from kernax.svm._dual.sizes import sizes
from kernax.svm._dual.smo import Block, Iterate, Stop, entries, smo

# A round cuts its working set's gap to this share of the whole gap. A new round is cheaper than the
# steps that it saves.
_ROUND_SHARE = 0.5


class _Rounds(NamedTuple):
    iterate: Iterate
    recent: jax.Array  # the newer half of the last working set
    unknown: jax.Array  # each stripe's packed best among the variables without a row
    is_open: Any  # whether the gap was above its target before the last round
    going: Any


def descend(
    gram: Gram, cache: RowCache, problem: Problem, start: Iterate, stop: Stop
) -> tuple[RowCache, Iterate]:
    """Move β until `stop`, or for 32 steps a variable. The thresholds must be near 0."""
    most = jnp.minimum(stop.steps - start.steps, 32 * len(start.beta) + 1024)
    stop = stop._replace(steps=start.steps + most)
    if len(start.beta) <= sizes().single:
        block, aim = Block(cache.matrix, gram.diagonal), stop._replace(gap=stop.gap / 2)
        return cache, as_one_routine(smo, problem, block, start, aim)

    def in_rounds(cache: RowCache, iterate: Iterate) -> tuple[Iterate, jax.Array, jax.Array]:
        return as_one_routine(_in_rounds, cache, gram.diagonal, problem, iterate, stop)

    if cache.known is None:
        return cache, in_rounds(cache, start)[0]

    def turn(carry: tuple[RowCache, Iterate, Any]) -> tuple[RowCache, Iterate, Any]:
        cache, iterate, _ = carry
        iterate, wanted, going = in_rounds(cache, iterate)
        # A loop of one turn or none, since a `cond` might copy the matrix.
        cache = jax.lax.fori_loop(
            0, 1 * going, lambda _, cache: cache.with_rows(wanted, gram.band(wanted)), cache
        )
        return cache, iterate, going

    return jax.lax.while_loop(lambda carry: carry[2], turn, (cache, start, True))[:2]


def _in_rounds(
    cache: RowCache, diagonal: jax.Array, problem: Problem, start: Iterate, stop: Stop
) -> tuple[Iterate, jax.Array, jax.Array]:
    """Run rounds while they help. Also returns the rows to compute next, and whether to do so."""
    (matrix, known), n = cache, len(start.beta)

    def one_round(state: _Rounds) -> _Rounds:
        beta, scores, steps = state.iterate
        best, unknown = _survey(problem, known, beta, scores)
        peaks = jnp.maximum(best, unknown).max(axis=1)
        rising, falling = jnp.split(_packed_value(peaks, n), 2)
        gap, thresholds = problem.gap_and_midpoints(rising, -falling)
        scores -= problem.per_row(thresholds)

        worst = _picks(best, n, sizes().working // 2)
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
        iterate = _moved(Iterate(beta, scores, steps), matrix, chosen, old, end)
        # SMO learns its gap by taking a step, so a single one means that there was little to do.
        return _Rounds(iterate, worst, unknown, is_open, end.steps > steps + 1)

    nobody = _nobody(problem, start.beta)
    first = _Rounds(start, _picks(nobody, n, sizes().working // 2), nobody, np.True_, np.True_)
    end = jax.lax.while_loop(lambda state: state.going, one_round, first)
    going = end.is_open & (end.unknown.max() >= 0) & (end.iterate.steps < stop.steps)
    return end.iterate, _picks(end.unknown, n, sizes().fetched).ravel(), going


def _survey(
    problem: Problem, known: Any, beta: jax.Array, scores: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each stripe's best gains, packed with their places: among the known, and among the others.

    There is a row for raising each group's variables, and then one for lowering them.
    """
    n, stripes = len(beta), sizes().stripes
    up = np.arange(2 * len(problem.groups()))[:, None] < len(problem.groups())
    gains = jnp.where(up, problem.rising(beta, scores)[None], -problem.falling(beta, scores)[None])
    if problem.first is not None:
        gains = jnp.where(problem.first[None] == np.c_[[True, False] * 2], gains, -jnp.inf)
    packed = pack(gains, jnp.arange(n)[None], n).reshape(len(up), -1, stripes)

    # A CPU would not vectorise this as a reduction.
    def look(i: jax.Array, found: tuple[Any, Any]) -> tuple[Any, Any]:
        some = jax.lax.dynamic_index_in_dim(packed, i, 1, False, allow_negative_indices=False)
        here = True if known is None else at(known.reshape(-1, 1, stripes), i)
        return (
            jnp.where(here, jnp.maximum(found[0], some), found[0]),
            jnp.where(here, found[1], jnp.maximum(found[1], some)),
        )

    return jax.lax.fori_loop(0, n // stripes, look, (_nobody(problem, beta),) * 2)


def _nobody(problem: Problem, beta: jax.Array) -> jax.Array:
    """What `_survey` gives for stripes in which no variable can move."""
    gains = jnp.full((2 * len(problem.groups()), sizes().stripes), -jnp.inf, beta.dtype)
    return pack(gains, jnp.arange(sizes().stripes)[None], len(beta))


def _picks(packed: jax.Array, n: int, number: int) -> jax.Array:
    """The places of `number` variables in all, from stripes that are merged to suit."""
    return packed_index(packed.reshape(len(packed), -1, number // len(packed)).max(axis=1), n)


def _packed_value(packed: jax.Array, n: int) -> jax.Array:
    """The value that was packed, rounded towards 0."""
    bits = jnp.where(packed < 0, packed ^ np.iinfo(packed.dtype).max, packed)
    bits -= packed_index(bits, n)
    return jax.lax.bitcast_convert_type(bits, f"float{8 * bits.dtype.itemsize}")


def _moved(
    iterate: Iterate, matrix: jax.Array, chosen: jax.Array, old: jax.Array, end: Iterate
) -> Iterate:
    """`iterate` after the variables `chosen` have gone from `old` to `end.beta`."""
    if backend().plain:
        places = jnp.where(end.beta != old, chosen, len(matrix))
        scores = iterate.scores + (old - end.beta) @ matrix[chosen]
        return Iterate(iterate.beta.at[places].set(end.beta, mode="drop"), scores, end.steps)

    def visit(j: jax.Array, point: tuple[Any, Any]) -> tuple[Any, Any]:
        (beta, scores), i, new = point, at(chosen, j), at(end.beta, j)

        def move() -> tuple[Any, Any]:
            change = (new - at(old, j)) * at(matrix, i)
            return jax.lax.dynamic_update_index_in_dim(beta, new, i, 0), scores - change

        return jax.lax.cond(new != at(old, j), move, lambda: point)

    beta, scores = jax.lax.fori_loop(0, len(chosen), visit, (iterate.beta, iterate.scores))
    return Iterate(beta, scores, end.steps)
