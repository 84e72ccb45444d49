"""An augmented Lagrangian with semismooth Newton steps, for a loss that may have kinks.

It rounds each kink off over a width that shrinks as its multipliers settle, and has the exact
solution as its fixed point. See Li, Sun and Toh, SIAM J. Optim. 28 (2018).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax.risk._matrix import Matrix
from kernax.risk._newton import Newton, Point
from kernax.risk._problem import LocalModel, Problem, Solution, norm
from kernax.risk._stopping import Goal, Progress, no_progress
from kernax.risk._system import sketch

# Kinks sharpen by this factor at a time. From 0.1 to 0.4 it makes little difference.
_SHARPENING = 0.25
# The share of its residual that a linear solve may leave. It is small, as steps may cross kinks.
_INEXACT = 1 / 20


class _State(NamedTuple):
    point: Point
    multipliers: jax.Array
    smoothing: jax.Array  # the paper's 1/σ, for each row
    progress: Progress


def solve_lagrangian(gram: Matrix, problem: Problem, start: jax.Array, goal: Goal) -> Solution:
    """The best of the iterates."""
    newton, prox = Newton.on(gram, problem, goal), jax.jit(problem.prox)
    sharpest = jnp.finfo(start.dtype).eps ** 0.6 * newton.sizes

    def iterate(state: _State) -> _State:
        point, multipliers, smoothing, _ = state
        # One model of the smoothed losses for the step, and one about α to measure the residual.
        both = jax.vmap(partial(prox, point.f))(
            jnp.stack([multipliers, point.alpha]), jnp.stack([smoothing, newton.prox_step])
        )
        model, exact = (LocalModel(*(part[i] for part in both)) for i in (0, 1))
        model = _with_secants(model, exact, state)
        move = newton.project(point, model)[0]
        moved_f, image = jnp.split(gram.times(jnp.hstack([point.alpha + move, exact.beta])), 2, 1)
        answer, shift = Point(exact.beta, image), jnp.abs(image - exact.z)
        progress = newton.record(state.progress, point, exact.z, answer, shift)

        def advance() -> _State:
            factor = sketch(gram, model.curvature)  # Other rows have curvature at every step.
            direction = newton.direction(point, model, move, moved_f, factor, _INEXACT)[0]
            moved, step, beta = newton.search(
                point, model, direction, lambda f: prox(f, multipliers, smoothing), longest=1
            )
            # Update the multipliers once the inner problem is solved well beside their change.
            unsolved, change = (
                norm(jnp.sqrt(newton.sizes) * (v - moved.alpha)) for v in (beta, multipliers)
            )
            solved = (step == 1) & (unsolved <= change / 2)
            sharper = jnp.maximum(_SHARPENING * smoothing, sharpest)
            updated = jnp.where(solved, moved.alpha, multipliers)
            return _State(moved, updated, jnp.where(solved, sharper, smoothing), progress)

        return jax.lax.cond(progress.done, lambda: state._replace(progress=progress), advance)

    point = Point(start, gram.times(start))
    first = _State(point, start, newton.prox_step, no_progress(start, start))
    best = jax.lax.while_loop(lambda state: ~state.progress.done, iterate, first).progress.best
    return best._replace(gap=jnp.abs(best.gap) + problem.misfit(best.f, best.z, best.beta))


def _with_secants(model: LocalModel, exact: LocalModel, state: _State) -> LocalModel:
    """`model`, with the secant to its kink as the curvature of a row whose α still belongs there.

    The tangent is flat beside a kink, so the step would overshoot it. This halves the steps.
    """
    distance = exact.z - state.smoothing * (exact.beta - state.multipliers) - state.point.f
    secant = jnp.clip((model.beta - exact.beta) / distance, 0, 1 / state.smoothing)
    secant = jnp.where(exact.kink & (distance != 0), secant, 0)
    return model._replace(curvature=jnp.maximum(model.curvature, secant[:, :, None]))
