"""Newton's method, within an augmented Lagrangian if the loss may have kinks.

The Lagrangian rounds each kink off over a width that shrinks as its multipliers settle, and has
the exact solution as its fixed point. See Li, Sun and Toh, SIAM J. Optim. 28 (2018).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax.risk._line_search import line_search
from kernax.risk._matrix import Matrix
from kernax.risk._problem import Problem, Response, Solution, apply, norm, over_all, yielding
from kernax.risk._stopping import Goal, Progress, no_progress, relative, uncancelled
from kernax.risk._system import (
    exchange_rates,
    newton_system,
    no_sketch,
    root_of_count,
    row_sizes,
    sketch,
)

# Kinks sharpen by this factor at a time. From 0.1 to 0.4 it makes little difference.
_SHARPENING = 0.25
# A loss that flattens out makes the first steps too short, so they may be stretched this far.
_LONGEST = 2
# A solve of more steps than this repays a new sketch.
_SLOW_SOLVE = 8
# The share of its residual that a solve may leave. Kinks need more care, as steps may cross them.
_INEXACT_IF_SMOOTH, _INEXACT = 1 / 8, 1 / 20


class _State(NamedTuple):
    alpha: jax.Array
    f: jax.Array  # Kα, from the products of the last step
    center: jax.Array  # the Lagrangian's multipliers
    softness: jax.Array  # its give, in units of k(x, x)
    factor: jax.Array | None  # the last sketch of K
    stale: jax.Array
    progress: Progress


def solve_newton(gram: Matrix, problem: Problem, start: jax.Array, goal: Goal) -> Solution:
    """The best of the iterates: a z and a β that answer each other, with Kβ near z.

    That β is the exact solution for losses that are each shifted by Kβ - z, and the residual is the
    largest shift.
    """
    used, eps = problem.rows.used, jnp.finfo(start.dtype).eps
    sizes, give, (_, length) = row_sizes(gram, used), exchange_rates(gram, used), problem.units()
    respond, smooth = jax.jit(problem.respond), problem.rows.smooth

    def iterate(state: _State) -> _State:
        alpha, f, soft = state.alpha, state.f, state.softness * sizes
        if smooth:
            here = respond(f, state.center, soft)
        else:
            both = jax.vmap(respond, (None, 0, 0))(
                f, jnp.stack([state.center, alpha]), jnp.stack([soft, give])
            )
            here, exact = (Response(*(part[i] for part in both)) for i in (0, 1))
            here = _stiffened(here, exact, f, state.center, soft)
        # Meet each row's linearised loss near (α, f). Newton's step from there cancels nothing.
        move = apply(yielding(here.stiffness, give), here.beta - alpha)
        z = f + give * move
        if smooth:
            near = image = gram.times(alpha + move)
            exact = here._replace(z=z, beta=alpha + move)
            shift = jnp.maximum(jnp.abs(near - z), jnp.abs(f - z))  # The line holds near f alone.
        else:
            near, image = jnp.split(gram.times(jnp.hstack([alpha + move, exact.beta])), 2, axis=1)
            shift = jnp.abs(image - exact.z)

        spread = uncancelled(exact.beta, sizes)
        errors = [shift, eps * jnp.maximum(spread, jnp.abs(image))]
        least = jnp.minimum(length, spread / 100)
        residual, rounding = relative(errors, image, exact.beta, least, used)
        # Far from the solution the iterate is the better answer.
        close = goal.is_near(residual)
        answer = jnp.where(close, exact.beta, alpha), jnp.where(close, image, f)
        gap = jnp.vdot(answer[0] - exact.beta, answer[1] - image) / 2
        found = state.progress.best._replace(
            alpha=answer[0], f=answer[1], z=exact.z, beta=exact.beta, gap=gap, residual=residual
        )
        noise = _noise(alpha, f, sizes, used)
        progress = state.progress.after(found, rounding, noise, goal, smooth)
        state = state._replace(progress=progress)

        def advance() -> _State:
            # At kinks the stiffness is 0 in most rows, and in other ones at every step.
            redraw = partial(sketch, gram, here.stiffness)
            factor = jax.lax.cond(state.stale, redraw, lambda: state.factor) if smooth else redraw()
            system = newton_system(gram, here.stiffness, factor)
            b = system.reduce(jnp.where(used, z - near, 0))
            # Most of b may only undo `move`, so the error must be small beside the rest as well.
            rest, whole = over_all(total=[system.reduce(give * move) ** 2, b**2])
            share = jnp.fmin(jnp.sqrt(rest / whole), 1)
            share *= _INEXACT_IF_SMOOTH if smooth else _INEXACT
            x, pushed, taken = system.solve(b, jnp.fmax(share, 10 * eps), 200)
            # `near` is fresh, so that the rounding errors of f do not add up over the steps.
            direction, whole = move + system.expand(x), near + pushed - f
            change = jnp.where(used, whole, 0)
            step, beta = line_search(
                lambda s: respond(f + s * change, state.center, soft).beta,
                here,
                change,
                jnp.vdot(change, direction),
                _LONGEST if smooth else 1,
            )
            moved = state._replace(alpha=alpha + step * direction, f=f + step * whole)
            if smooth:
                return moved._replace(factor=factor, stale=taken > _SLOW_SOLVE)
            unsolved, gained = (
                norm(jnp.sqrt(sizes) * (v - moved.alpha)) for v in (beta, state.center)
            )
            settled = (step == 1) & (unsolved <= gained / 2)
            softer = jnp.maximum(_SHARPENING * state.softness, eps**0.6)
            return moved._replace(
                center=jnp.where(settled, moved.alpha, state.center),
                softness=jnp.where(settled, softer, state.softness),
            )

        return jax.lax.cond(progress.done, lambda: state, advance)

    softness = root_of_count(gram, used)
    blank, progress = no_sketch(start) if smooth else None, no_progress(start, start)
    first = _State(start, gram.times(start), start, softness, blank, jnp.bool(True), progress)
    best = jax.lax.while_loop(lambda state: ~state.progress.done, iterate, first).progress.best
    if smooth:  # A bound needs the true slopes, not their linearisation.
        beta = respond(best.f, start, give).beta
        gap = jnp.vdot(best.alpha - beta, gram.times(best.alpha - beta)) / 2
        return best._replace(z=best.f, beta=beta, gap=jnp.abs(gap))
    return best._replace(gap=jnp.abs(best.gap) + problem.misfit(best.f, best.z, best.beta))


def _stiffened(
    here: Response, exact: Response, f: jax.Array, center: jax.Array, soft: jax.Array
) -> Response:
    """`here`, with the secant to its kink as the stiffness of a row whose α still belongs there.

    The tangent is flat beside a kink, so the step would overshoot it. This halves the steps.
    """
    distance = exact.z - soft * (exact.beta - center) - f
    secant = jnp.clip((here.beta - exact.beta) / distance, 0, 1 / soft)
    secant = jnp.where(exact.kink & (distance != 0), secant, 0)
    return here._replace(stiffness=jnp.maximum(here.stiffness, secant[:, :, None]))


def _noise(alpha: jax.Array, f: jax.Array, sizes: jax.Array, used: jax.Array) -> jax.Array:
    """The rounding of f = Kα, relative to its largest value. It is NaN if f has overflowed."""
    limits, values = jnp.finfo(f.dtype), jnp.where(jnp.isfinite(f), jnp.abs(f), jnp.inf)
    largest, size, square = over_all(
        largest=[jnp.where(used, sizes, 0), jnp.where(used, values, 0)],
        total=[(jnp.sqrt(sizes) * alpha) ** 2],
    )
    noise = limits.eps * jnp.sqrt(largest) * jnp.sqrt(square) / jnp.maximum(size, limits.tiny)
    return jnp.where(size < jnp.inf, noise, jnp.nan)
