"""Sequential minimal optimisation: select i, select j, step, update the gradient.

The variables are βᵢ = yᵢαᵢ, and the scores t - Kβ are the negative gradient. A group is the
variables under one equality constraint. Pairs are selected by the second-order rule of Fan, Chen
and Lin, JMLR 6 (2005), as in LIBSVM.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import Chunk, sizes
from kernax._backend.smo.choose import Rating, choose
from kernax._backend.smo.problem import Problem
from kernax._core.numerics.select import at


class Block(NamedTuple):
    """The Gram matrix of a working set: `matrix`, or its rows and columns `chosen`."""

    matrix: Array
    diagonal: Array
    chosen: Array | None = None

    def places(self) -> Array:
        return jnp.arange(len(self.diagonal))

    def choose(self, rate: Callable[..., Rating], *arrays: Any) -> tuple[Array, Any, Any]:
        return choose(rate, *arrays)

    def row(self, i: Array) -> Array:
        if self.chosen is None:
            return at(self.matrix, i)
        # Most rows are never asked for, so gathering them all beforehand costs more.
        return entries(at(self.matrix, at(self.chosen, i)), self.chosen)


class Iterate(NamedTuple):
    beta: Array
    scores: Array
    steps: Array


class Stop(NamedTuple):
    """A solver stops when its gap is within `gap`, or its count of steps has reached `steps`."""

    gap: Array
    steps: Array


class _State(NamedTuple):
    beta: Array
    scores: Array
    gap: Array  # before the last step, or 0 if rounding left no step to take
    steps: Array


def smo(
    problem: Problem, gram: Block, start: Iterate, stop: Stop, chunk: Chunk | None = None
) -> Iterate:
    """Move β until `stop`. The scores must be free of the intercept, or their ranks would blur."""
    end = repeat_until(
        lambda state: ~(state.gap > stop.gap) | (state.steps >= stop.steps),
        partial(_pair_step if problem.totals else _single_step, problem, gram),
        _State(start.beta, start.scores, jnp.full((), jnp.inf, start.beta.dtype), start.steps),
        chunk or sizes().svm.steps,
    )
    return Iterate(end.beta, end.scores, end.steps)


@jax.named_scope("smo_step")
def _pair_step(problem: Problem, gram: Block, state: _State) -> _State:
    """Raise βᵢ and lower βⱼ by the same amount, which keeps their sum."""
    beta, scores = state.beta, state.scores
    variables = problem, beta, scores, gram.diagonal

    # Select i, one in each group: the steepest of the variables that can rise.
    steepest = [gram.choose(_rate_i, *variables, group)[:2] for group in problem.groups()]
    candidates = [(i, gram.row(i), *values) for i, values in steepest]
    # Select j: the variable that lowers the objective most when it falls as its group's i rises.
    j, (i, length, beta_i, beta_j), gap = gram.choose(_rate_j, *variables, candidates)
    # Step by the `length` that `_rate_j` found. If it is 0, no place matches.
    places = jnp.where(jnp.broadcast_to(length, beta.shape) > 0, gram.places(), -1)
    beta = jnp.where(places == i, beta_i, jnp.where(places == j, beta_j, beta))
    # Update the gradient.
    scores = scores - length * (gram.row(i) - gram.row(j))
    return _State(beta, scores, gap * (length > 0), state.steps + 1)


def _rate_i(problem: Problem, beta: Array, scores: Array, diagonal: Array, group: Any) -> Rating:
    slopes = problem.rising(beta, scores)
    slopes = slopes if group is True else jnp.where(group, slopes, -jnp.inf)
    return slopes, (slopes, diagonal, beta, problem.box(beta)[1]), None


def _rate_j(problem: Problem, beta: Array, scores: Array, k_jj: Array, candidates: Any) -> Rating:
    """Along (i, j) the objective is a parabola, which falls by at most slope² / (2 curvature)."""
    i, k_ij, slope_i, k_ii, beta_i, upper_i = map(problem.per_row, zip(*candidates, strict=True))
    slope = jnp.maximum(slope_i - problem.falling(beta, scores), 0)
    length = slope / _positive(k_ii + k_jj - 2 * k_ij, k_ii + k_jj)
    step = _clipped_step(length, beta_i, upper_i, beta, problem.box(beta)[0])
    return slope * length, (i, *step), slope  # The square would overflow for a large kernel.


def _clipped_step(
    length: Array, beta_i: Array, upper_i: Array, beta_j: Array, lower_j: Array
) -> tuple[Array, Array, Array]:
    """The length that the box allows, and the two variables after that step."""
    room_i, room_j = upper_i - beta_i, beta_j - lower_j
    # Take a step that the larger variable can represent, or the sum of the two would drift.
    larger = jnp.maximum(jnp.abs(beta_i), jnp.abs(beta_j))
    length = jnp.minimum((larger + length) - larger, jnp.minimum(room_i, room_j))
    # A variable that reaches its bound is set to it, since adding the room might round past it.
    beta_i = jnp.where(length >= room_i, upper_i, beta_i + length)
    return length, beta_i, jnp.where(length >= room_j, lower_j, beta_j - length)


@jax.named_scope("smo_step")
def _single_step(problem: Problem, gram: Block, state: _State) -> _State:
    """Without an intercept there is no sum to keep, so SMO is greedy coordinate descent."""
    beta, scores = state.beta, state.scores
    i, (old, new), steepest = gram.choose(_rate_single, problem, beta, scores, gram.diagonal)
    beta = jnp.where(gram.places() == i, new, beta)
    return _State(beta, scores - (new - old) * gram.row(i), 2 * steepest, state.steps + 1)


def _rate_single(problem: Problem, beta: Array, scores: Array, diagonal: Array) -> Rating:
    rising, falling = problem.rising(beta, scores), problem.falling(beta, scores)
    slope = jnp.maximum(rising, 0) + jnp.minimum(falling, 0)
    length = slope / _positive(diagonal, diagonal)
    return slope * length, (beta, jnp.clip(beta + length, *problem.box(beta))), slope


def _positive(curvature: Array, size: Array) -> Array:
    """Equal points have no curvature, and their step runs to a bound. This is LIBSVM's τ."""
    return jnp.maximum(curvature, jnp.finfo(size.dtype).eps * jnp.abs(size) + 1e-20)


def entries(values: Array, indices: Array) -> Array:
    """`values[indices]` for indices that are known to be in range."""
    places = jnp.asarray(values).at[indices]
    return places.get(mode="promise_in_bounds", wrap_negative_indices=False)
