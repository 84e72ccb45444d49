"""Derivatives of a solution, from the conditions Kα = z and α + cℓ′(z) = 0.

Their Jacobian in (α, z) is [[K, -I], [-I, -D]]. A row at a kink moves with the kink instead, which
is the limit of an infinite curvature D, so it gets the largest that rounding allows.
"""

import jax
import jax.numpy as jnp

from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.implicit import implicit_solution
from kernax.kernels._internal import Gram
from kernax.linalg._internal import solve_tangent
from kernax.risk._matrix import as_matrix
from kernax.risk._problem import Problem, Solution, apply, resolvent
from kernax.risk._system import newton_system, row_scales, sketch


def differentiable(
    gram: Gram, problem: Problem, solution: Solution, sound: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """α and the objective, as functions of the Gram matrix and the problem.

    Unless `sound`, their derivatives are NaN.
    """
    constant, used, costs = jax.lax.stop_gradient, problem.rows.used, problem.costs
    eps = jnp.finfo(costs.dtype).eps
    rows = problem.rows.where_finite(solution.z)
    finite, z = rows.used, jnp.where(rows.used, solution.z, 0)

    def objective(alpha: jax.Array, f: jax.Array) -> jax.Array:
        f = jnp.where(finite, f, 0)
        return jnp.vdot(alpha, f) / 2 + costs[:, 0] @ rows.values(f)

    if not may_be_differentiated():
        return solution.alpha, objective(solution.alpha, solution.f)
    diagonal, prox_step = row_scales(constant(gram), used)
    at_kink = 1 / (8 * eps if eps > 1e-10 else 1e3 * eps) / diagonal
    sides = None
    if not rows.smooth:
        # The loss may round differently here than in the solver, which must not hide a kink.
        sizes = jnp.abs(solution.beta)
        typical = jnp.sum(sizes * jnp.abs(z)) / jnp.where(sizes.any(), sizes.sum(), 1)
        sides = constant(problem.rows.sides(z, 4 * eps * typical))
        allowed = jnp.clip(solution.beta, -costs * sides.above, -costs * sides.below)
        sound &= jnp.abs(solution.beta - constant(allowed)).max() <= 0.01 * sizes.max()

    def conditions(pair: jax.Array) -> jax.Array:
        alpha, z = pair
        z_finite = jnp.where(finite, z, 0)
        if sides is None:
            slopes = costs * rows.slopes(z_finite)
        else:
            slopes = jnp.where(sides.kink, at_kink, costs) * rows.conditions(z_finite, sides)
        return jnp.stack([gram.times(alpha) - z, -alpha - slopes])

    def solve(_: object, b: jax.Array) -> jax.Array:
        curvature = constant(costs[:, :, None] * problem.rows.curvatures(z))
        if sides is not None:
            curvature = jnp.where(sides.kink[:, :, None], at_kink[:, :, None], curvature)
        fixed = as_matrix(gram)
        system = newton_system(fixed, curvature, sketch(fixed, curvature))
        inverse = resolvent(curvature, prox_step)
        # As in Newton's step, start where each row's own condition already holds.
        move = apply(inverse, apply(curvature, b[0]) - b[1])
        reduced = system.reduce(jnp.where(used, prox_step * move - fixed.times(move), 0))
        x = solve_tangent(system.product, reduced, max_steps=1000, precondition=system.precondition)
        alpha = move + system.expand(x)
        moved = apply(inverse, fixed.times(alpha) - b[0] - prox_step * (alpha + b[1]))
        diagonals = jnp.diagonal(curvature, axis1=1, axis2=2)
        convex = diagonals.min() >= -1e-4 * diagonals.max()
        return jnp.where(sound & convex, jnp.stack([alpha, moved]), jnp.nan)

    # One array, since JAX cannot transpose a solve for a pair of which one half is constant.
    alpha, moving = implicit_solution(conditions, jnp.stack([solution.alpha, solution.z]), solve)

    # Its derivative is taken at z, which is on the right side of each kink.
    at_z = objective(alpha, moving)
    return alpha, constant(objective(alpha, solution.f)) + (at_z - constant(at_z))
