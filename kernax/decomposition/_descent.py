"""Local minima of many small smooth problems at once, with implicit derivatives.

The steps are Barzilai and Borwein's (IMA Journal of Numerical Analysis 8, 1988). One is kept if it
beats a running mean of the earlier values, as in Zhang and Hager's line search (2004).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import solve_apart
from kernax._core.limits import Limits
from kernax._core.transforms.implicit import implicit_solution
from kernax.linalg._internal import Operator, solve_tangent

Objective = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""From `(m, d)` points to `(m,)` values and their rounding errors. Each row is its own problem."""


class Minimum(NamedTuple):
    point: jax.Array  # (m, d)
    residual: jax.Array  # (m,), about how far the minimum is, in the norm that `curvature` gives
    steps: jax.Array


class _State(NamedTuple):
    point: jax.Array
    gradient: jax.Array
    length: jax.Array  # of the next step, where 1 is Newton's if `curvature` is right
    bar: jax.Array  # the value that the next step must beat
    residual: jax.Array
    step: jax.Array


def local_minimum(
    objective: Objective, start: jax.Array, curvature: jax.Array, limits: Limits
) -> Minimum:
    """Descend from `start`. `curvature` is a positive `(m, d)` guess at the Hessians' diagonals."""
    curvature = jax.lax.stop_gradient(curvature)
    found = solve_apart(lambda: _descend(objective, start, curvature, limits))

    def solve(hessian: Operator, b: jax.Array) -> jax.Array:
        return solve_tangent(
            lambda v: hessian(v.T).T,
            b.T,
            max_steps=4 * b.shape[1] + 16,
            precondition=lambda v: v / curvature.T,
        ).T

    gradient = jax.grad(lambda point: objective(point)[0].sum())
    return found._replace(point=implicit_solution(gradient, found.point, solve))


def _descend(
    objective: Objective, start: jax.Array, curvature: jax.Array, limits: Limits
) -> Minimum:
    eps, tol = jnp.finfo(start.dtype).eps, limits.tol

    def iterate(state: _State) -> _State:
        trial = state.point - state.length[:, None] * state.gradient / curvature
        value, pull_back, rounding = jax.vjp(objective, trial, has_aux=True)
        (gradient,) = pull_back(jnp.ones_like(value))
        change, first = gradient - state.gradient, state.step == 0
        bend = jnp.sum((trial - state.point) * change, axis=1)
        secant = bend / jnp.sum(change**2 / curvature, axis=1)
        length = jnp.where(bend > 0, secant, jnp.where(first, 1, 4 * state.length))

        # A coordinate is as good as it can be if Newton's step is lost in its rounding.
        settled = jnp.abs(gradient) <= 2 * eps * jnp.abs(trial) * curvature
        slope = jnp.sqrt(jnp.sum(jnp.where(settled, 0, gradient) ** 2 / curvature, axis=1))
        # A small slope may be that of a flat objective, which only a step reveals.
        residual = jnp.where(first & (slope > 0), jnp.inf, slope * jnp.maximum(length, 1))

        kept = first | ((value <= state.bar + rounding) & (state.residual > tol))
        return _State(
            jnp.where(kept[:, None], trial, state.point),
            jnp.where(kept[:, None], gradient, state.gradient),
            jnp.where(kept, length, state.length / 4),
            jnp.where(first, value, jnp.where(kept, (state.bar + value) / 2, state.bar)),
            jnp.where(kept, residual, state.residual),
            state.step + 1,
        )

    def unfinished(state: _State) -> jax.Array:
        return limits.valid & jnp.any(state.residual > tol) & (state.step < limits.max_steps)

    unknown = jnp.full(len(start), jnp.inf, start.dtype)
    state = _State(
        start, jnp.zeros_like(start), jnp.ones_like(unknown), unknown, unknown, jnp.int32(0)
    )
    state = jax.lax.while_loop(unfinished, iterate, state)
    return Minimum(state.point, state.residual, state.step)
