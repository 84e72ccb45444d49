"""Sequential minimal optimisation on a working set whose Gram matrix is at hand.

Pairs are chosen by the second-order rule of Fan, Chen and Lin, JMLR 6 (2005).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax._backend.smo.choose import choose
from kernax._backend.smo.problem import Problem
from kernax._core.numerics.select import at


class Block(NamedTuple):
    """The Gram matrix of a working set: `matrix`, or its rows and columns `chosen`."""

    matrix: jax.Array
    diagonal: jax.Array
    chosen: jax.Array | None = None

    def row(self, i: jax.Array) -> jax.Array:
        if self.chosen is None:
            return at(self.matrix, i)
        # Most rows are never asked for, so gathering them all beforehand costs more.
        return entries(at(self.matrix, at(self.chosen, i)), self.chosen)


class Iterate(NamedTuple):
    beta: jax.Array
    scores: jax.Array
    steps: jax.Array


class Stop(NamedTuple):
    """A solver stops when its gap is within `gap`, or its count of steps has reached `steps`."""

    gap: jax.Array
    steps: jax.Array


class _State(NamedTuple):
    beta: jax.Array
    scores: jax.Array
    gap: jax.Array  # before the last step, or 0 if rounding left no step to take
    steps: jax.Array


def smo(problem: Problem, gram: Block, start: Iterate, stop: Stop) -> Iterate:
    """Move β until `stop`.

    The scores must have their thresholds near 0, so that `choose` can tell them apart.
    """
    step = _pair_step if problem.totals else _single_step
    end = repeat_until(
        lambda state: ~(state.gap > stop.gap) | (state.steps >= stop.steps),
        lambda state: step(problem, gram, state),
        _State(start.beta, start.scores, jnp.full((), jnp.inf, start.beta.dtype), start.steps),
        sizes().svm.steps,
    )
    return Iterate(end.beta, end.scores, end.steps)


def entries(values: jax.Array, indices: jax.Array) -> jax.Array:
    """`values[indices]` for indices that are known to be in range."""
    places = jnp.asarray(values).at[indices]
    return places.get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.named_scope("smo_step")
def _pair_step(problem: Problem, gram: Block, state: _State) -> _State:
    """Raise the variable with the most to gain, and lower the best partner in its group."""
    beta, scores = state.beta, state.scores
    variables = problem, beta, scores, gram.diagonal

    def leader(group: Any) -> tuple[jax.Array, ...]:
        i, values, _ = choose(_rate_leader, *variables, group)
        return i, gram.row(i), *values

    leaders = [leader(group) for group in problem.groups()]
    j, (i, length, raised, lowered), gap = choose(_rate_partner, *variables, leaders)
    places = jnp.where(length > 0, jnp.arange(len(beta)), -1)
    beta = jnp.where(places == i, raised, jnp.where(places == j, lowered, beta))
    scores = scores - length * (gram.row(i) - gram.row(j))
    return _State(beta, scores, gap * (length > 0), state.steps + 1)


def _rate_leader(problem: Problem, beta: Any, scores: Any, diagonal: Any, group: Any) -> Any:
    gains = problem.rising(beta, scores)
    gains = gains if group is True else jnp.where(group, gains, -jnp.inf)
    return gains, (gains, diagonal, beta, _next_stops(problem, beta)[1]), None


def _rate_partner(problem: Problem, beta: Any, scores: Any, diagonal: Any, leaders: Any) -> Any:
    """By the fall in the objective, if it were to move with its group's leader without bounds."""
    i, row, top, size, beta_i, ceiling = map(problem.per_row, zip(*leaders, strict=True))
    slopes, sizes = jnp.maximum(top - problem.falling(beta, scores), 0), size + diagonal
    curvatures = _positive(sizes - 2 * row, sizes)
    move = _move(i, slopes / curvatures, beta_i, ceiling, beta, _next_stops(problem, beta)[0])
    return slopes**2 / curvatures, move, slopes


def _move(
    i: Any, length: Any, beta_i: Any, ceiling: Any, beta_j: Any, floor: Any
) -> tuple[jax.Array, ...]:
    """i, the step that the bounds allow, and the two variables after it."""
    room_up, room_down = ceiling - beta_i, beta_j - floor
    # Take a step that the larger variable can represent, or the sum of the two would drift.
    larger = jnp.maximum(jnp.abs(beta_i), jnp.abs(beta_j))
    length = jnp.minimum((larger + length) - larger, jnp.minimum(room_up, room_down))
    # A variable that reaches its bound is set to it, since adding the room might round past it.
    raised = jnp.where(length >= room_up, ceiling, beta_i + length)
    return i, length, raised, jnp.where(length >= room_down, floor, beta_j - length)


@jax.named_scope("smo_step")
def _single_step(problem: Problem, gram: Block, state: _State) -> _State:
    """With no sum to keep, move the one variable with the most to gain."""
    beta, scores = state.beta, state.scores
    i, (old, moved), steepest = choose(_rate_single, problem, beta, scores, gram.diagonal)
    scores = scores - (moved - old) * gram.row(i)
    beta = jnp.where(jnp.arange(len(beta)) == i, moved, beta)
    return _State(beta, scores, 2 * steepest, state.steps + 1)


def _rate_single(problem: Problem, beta: Any, scores: Any, diagonal: Any) -> Any:
    rising, falling = problem.rising(beta, scores), problem.falling(beta, scores)
    slopes = jnp.maximum(rising, 0) + jnp.minimum(falling, 0)
    curvatures = _positive(diagonal, diagonal)
    moved = jnp.clip(beta + slopes / curvatures, *_next_stops(problem, beta))
    return slopes**2 / curvatures, (beta, moved), slopes


def _next_stops(problem: Problem, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where each variable must stop below and above: at its bound, or at the kink of ε|β|."""
    if problem.epsilon is None:
        return problem.lower, problem.upper
    return jnp.where(beta > 0, 0, problem.lower), jnp.where(beta < 0, 0, problem.upper)


def _positive(curvature: jax.Array, size: jax.Array) -> jax.Array:
    """Equal points have no curvature, and their step runs to a bound."""
    return jnp.maximum(curvature, jnp.finfo(size.dtype).eps * jnp.abs(size) + 1e-20)
