"""Sequential minimal optimisation on a working set whose Gram matrix is at hand.

Pairs are chosen by the second-order rule of Fan, Chen and Lin, JMLR 6 (2005).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.numbers import largest_size, near_argmax
from kernax._backend.sizes import sizes
from kernax._backend.smo.problem import Problem
from kernax._core.select import at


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

    The scores must have their thresholds near 0, so that `near_argmax` can tell them apart.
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


def _pair_step(problem: Problem, gram: Block, state: _State) -> _State:
    """Raise the variable with the most to gain, and lower the best partner in its group."""
    beta, scores, diagonal = state.beta, state.scores, gram.diagonal
    rising, falling = problem.rising(beta, scores), problem.falling(beta, scores)
    leaders = [near_argmax(jnp.where(group, rising, -jnp.inf)) for group in problem.groups()]

    def of_leader(value: Callable[[jax.Array, Any], jax.Array]) -> jax.Array:
        values = [value(i, g) for i, g in zip(leaders, problem.groups(), strict=True)]
        return (
            values[0] if problem.first is None else jnp.where(problem.first, values[0], values[1])
        )

    slopes = jnp.maximum(of_leader(lambda i, g: at(jnp.where(g, rising, -jnp.inf), i)) - falling, 0)
    sizes = of_leader(lambda i, _: at(diagonal, i)) + diagonal
    curvatures = _positive(sizes - 2 * of_leader(lambda i, _: gram.row(i)), sizes)
    j = near_argmax(slopes**2 / curvatures)
    i = (
        leaders[0]
        if problem.first is None
        else jnp.where(at(problem.first, j), leaders[0], leaders[1])
    )

    ceiling, floor = _next_stop(problem, beta, i, up=True), _next_stop(problem, beta, j, up=False)
    room_up, room_down = ceiling - at(beta, i), at(beta, j) - floor
    length = at(slopes / curvatures, j)
    # Take a step that the larger variable can represent, or the sum of the two would drift.
    larger = jnp.maximum(jnp.abs(at(beta, i)), jnp.abs(at(beta, j)))
    length = jnp.minimum((larger + length) - larger, jnp.minimum(room_up, room_down))
    # A variable that reaches its bound is set to it, since adding the room might round past it.
    raised = jnp.where(length >= room_up, ceiling, at(beta, i) + length)
    lowered = jnp.where(length >= room_down, floor, at(beta, j) - length)
    places = jnp.where(length > 0, jnp.arange(len(beta)), -1)
    beta = jnp.where(places == i, raised, jnp.where(places == j, lowered, beta))
    scores = scores - length * (gram.row(i) - gram.row(j))
    return _State(beta, scores, largest_size(slopes) * (length > 0), state.steps + 1)


def _single_step(problem: Problem, gram: Block, state: _State) -> _State:
    """With no sum to keep, move the one variable with the most to gain."""
    beta, scores, diagonal = state.beta, state.scores, gram.diagonal
    rising, falling = problem.rising(beta, scores), problem.falling(beta, scores)
    slopes = jnp.maximum(rising, 0) + jnp.minimum(falling, 0)
    curvatures = _positive(diagonal, diagonal)
    i = near_argmax(slopes**2 / curvatures)
    floor, ceiling = _next_stop(problem, beta, i, up=False), _next_stop(problem, beta, i, up=True)
    moved = jnp.clip(at(beta + slopes / curvatures, i), floor, ceiling)
    scores = scores - (moved - at(beta, i)) * gram.row(i)
    beta = jnp.where(jnp.arange(len(beta)) == i, moved, beta)
    return _State(beta, scores, 2 * largest_size(slopes), state.steps + 1)


def _next_stop(problem: Problem, beta: jax.Array, i: jax.Array, *, up: bool) -> jax.Array:
    """Where variable i must stop: at its bound, or at the kink of ε|β|."""
    bound = at(problem.upper if up else problem.lower, i)
    if problem.epsilon is None:
        return bound
    return jnp.where(at(beta, i) < 0 if up else at(beta, i) > 0, 0, bound)


def _positive(curvature: jax.Array, size: jax.Array) -> jax.Array:
    """Equal points have no curvature, and their step runs to a bound."""
    return jnp.maximum(curvature, jnp.finfo(size.dtype).eps * jnp.abs(size) + 1e-20)
