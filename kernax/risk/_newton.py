"""Newton's method on the coefficients α, for a smooth loss. `_lagrangian` takes the same steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax.risk._line_search import line_search
from kernax.risk._matrix import Matrix
from kernax.risk._problem import LocalModel, Problem, Solution, apply, over_all, resolvent
from kernax.risk._stopping import Goal, Progress, no_progress, relative, typical_sum
from kernax.risk._system import newton_system, no_sketch, row_scales, sketch

# A loss that flattens out makes the first steps too short, so they may be stretched this far.
_LONGEST = 2
# The share of its residual that a linear solve may leave.
_INEXACT = 1 / 8
# A solve of more steps than this repays a new preconditioner.
_SLOW_SOLVE = 8


class Point(NamedTuple):
    alpha: jax.Array
    f: jax.Array  # Kα


class _State(NamedTuple):
    point: Point
    factor: jax.Array | None  # the last sketch of K
    stale: jax.Array
    progress: Progress


def solve_newton(gram: Matrix, problem: Problem, start: jax.Array, goal: Goal) -> Solution:
    """The best of the iterates."""
    newton, model_at = Newton.on(gram, problem, goal), jax.jit(problem.local_model)

    def iterate(state: _State) -> _State:
        point, model = state.point, model_at(state.point.f)
        move, z = newton.project(point, model)
        near = Point(point.alpha + move, gram.times(point.alpha + move))
        shift = jnp.maximum(jnp.abs(near.f - z), jnp.abs(point.f - z))  # The model holds near f.
        state = state._replace(progress=newton.record(state.progress, point, z, near, shift))

        def advance() -> _State:
            redraw = partial(sketch, gram, model.curvature)
            factor = jax.lax.cond(state.stale, redraw, lambda: state.factor)
            direction, cg_steps = newton.direction(point, model, move, near.f, factor, _INEXACT)
            moved = newton.search(point, model, direction, model_at, _LONGEST)[0]
            return _State(moved, factor, cg_steps > _SLOW_SOLVE, state.progress)

        return jax.lax.cond(state.progress.done, lambda: state, advance)

    point = Point(start, gram.times(start))
    first = _State(point, no_sketch(start), jnp.bool(True), no_progress(start, start))
    best = jax.lax.while_loop(lambda state: ~state.progress.done, iterate, first).progress.best
    beta = model_at(best.f).beta  # The duality gap needs the true slopes, not their linearisation.
    gap = jnp.vdot(best.alpha - beta, gram.times(best.alpha - beta)) / 2
    return best._replace(z=best.f, beta=beta, gap=jnp.abs(gap))


class Newton(NamedTuple):
    """The pieces of a step towards α = β(Kα), where -β are the slopes of the weighted losses."""

    gram: Matrix
    problem: Problem
    goal: Goal
    sizes: jax.Array  # K's diagonal, from `row_scales`
    prox_step: jax.Array
    length: jax.Array  # a loss at 0 over its slope, from `Problem.units`

    @classmethod
    def on(cls, gram: Matrix, problem: Problem, goal: Goal) -> "Newton":
        return cls(gram, problem, goal, *row_scales(gram, problem.rows.used), problem.units()[1])

    def project(self, point: Point, model: LocalModel) -> tuple[jax.Array, jax.Array]:
        """The move of α, and the z near f, at which each row's linearised condition holds.

        Newton's step from there subtracts no large terms, however large the curvature.
        """
        move = apply(resolvent(model.curvature, self.prox_step), model.beta - point.alpha)
        return move, point.f + self.prox_step * move

    def direction(
        self,
        point: Point,
        model: LocalModel,
        move: jax.Array,
        moved_f: jax.Array,
        factor: jax.Array | None,
        inexact: float,
    ) -> tuple[Point, jax.Array]:
        """Newton's direction, and the steps that it took. `moved_f` is K(α + move)."""
        system, shift = newton_system(self.gram, model.curvature, factor), self.prox_step * move
        b = system.reduce(jnp.where(self.problem.rows.used, point.f + shift - moved_f, 0))
        # Most of b may only undo `move`, so the error must be small beside the rest as well.
        rest, whole = over_all(total=[system.reduce(shift) ** 2, b**2])
        tol = jnp.fmin(jnp.sqrt(rest / whole), 1) * inexact
        x, image, steps = system.solve(b, jnp.fmax(tol, 10 * jnp.finfo(b.dtype).eps), 200)
        # `moved_f` is a fresh product, so the rounding errors of f do not add up over the steps.
        return Point(move + system.expand(x), moved_f + image - point.f), steps

    def search(
        self,
        point: Point,
        model: LocalModel,
        direction: Point,
        model_at: Callable[[jax.Array], LocalModel],
        longest: float,
    ) -> tuple[Point, jax.Array, jax.Array]:
        """The point that the line search finds, the length of its step, and β there."""
        change = jnp.where(self.problem.rows.used, direction.f, 0)
        square = jnp.vdot(change, direction.alpha)
        step, beta = line_search(
            lambda s: model_at(point.f + s * change).beta, model, change, square, longest
        )
        return Point(point.alpha + step * direction.alpha, point.f + step * direction.f), step, beta

    def record(
        self, progress: Progress, point: Point, z: jax.Array, answer: Point, shift: jax.Array
    ) -> Progress:
        """`progress` with one more iterate, whose residual is the largest relative `shift`.

        `answer` exactly solves the problem whose losses are each shifted by Kβ - z.
        """
        (beta, image), rows = answer, self.problem.rows
        spread = typical_sum(beta, self.sizes)
        errors = [shift, jnp.finfo(z.dtype).eps * jnp.maximum(spread, jnp.abs(image))]
        least = jnp.minimum(self.length, spread / 100)
        residual, rounding = relative(errors, image, beta, least, rows.used)
        # Far from the solution the iterate is the better answer.
        alpha, f = jax.tree.map(partial(jnp.where, self.goal.is_near(residual)), answer, point)
        gap = jnp.vdot(alpha - beta, f - image) / 2
        found = progress.best._replace(alpha=alpha, f=f, z=z, beta=beta, gap=gap, residual=residual)
        return progress.after(found, rounding, self._noise(point), self.goal, rows.smooth)

    def _noise(self, point: Point) -> jax.Array:
        """The rounding of f = Kα, relative to its largest value. It is NaN if f has overflowed."""
        (alpha, f), used = point, self.problem.rows.used
        limits, values = jnp.finfo(f.dtype), jnp.where(jnp.isfinite(f), jnp.abs(f), jnp.inf)
        largest, size, square = over_all(
            largest=[jnp.where(used, self.sizes, 0), jnp.where(used, values, 0)],
            total=[(jnp.sqrt(self.sizes) * alpha) ** 2],
        )
        noise = limits.eps * jnp.sqrt(largest) * jnp.sqrt(square) / jnp.maximum(size, limits.tiny)
        return jnp.where(size < jnp.inf, noise, jnp.nan)
