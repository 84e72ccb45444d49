"""Derivatives of a solution, from the conditions Kα = z and α + cℓ′(z) = 0.

Their Jacobian in (α, z) is [[K, -I], [-I, -D]]. A row at a kink moves with the kink instead, which
is the limit of an infinite stiffness D, so it gets the largest that rounding allows.
"""

import jax
import jax.numpy as jnp

from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.implicit import implicit_solution
from kernax.kernels._internal import Gram
from kernax.risk._matrix import as_matrix
from kernax.risk._problem import Problem, Solution, apply, yielding
from kernax.risk._system import exchange_rates, newton_system, row_sizes, sketch


def differentiable(
    gram: Gram, problem: Problem, solution: Solution, sound: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """α and the objective, as functions of the Gram matrix and the problem.

    Unless `sound`, their derivatives are NaN.
    """
    constant, used, costs = jax.lax.stop_gradient, problem.rows.used, problem.costs
    eps = jnp.finfo(costs.dtype).eps
    rows = problem.rows.where_finite(solution.z)
    tame, z = rows.used, jnp.where(rows.used, solution.z, 0)

    def objective(alpha: jax.Array, f: jax.Array) -> jax.Array:
        f = jnp.where(tame, f, 0)
        return jnp.vdot(alpha, f) / 2 + costs[:, 0] @ rows.values(f)

    if not may_be_differentiated():
        return solution.alpha, objective(solution.alpha, solution.f)
    rigid = 1 / (8 * eps if eps > 1e-10 else 1e3 * eps) / row_sizes(constant(gram), used)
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
        z_tame = jnp.where(tame, z, 0)
        if sides is None:
            pull = costs * rows.slopes(z_tame)
        else:
            pull = jnp.where(sides.kink, rigid, costs) * rows.conditions(z_tame, sides)
        return jnp.stack([gram.times(alpha) - z, -alpha - pull])

    def solve(_: object, b: jax.Array) -> jax.Array:
        stiffness = constant(costs[:, :, None] * problem.rows.curvatures(z))
        if sides is not None:
            stiffness = jnp.where(sides.kink[:, :, None], rigid[:, :, None], stiffness)
        fixed = as_matrix(gram)
        times, give = fixed.times, exchange_rates(fixed, used)
        system = newton_system(fixed, stiffness, sketch(fixed, stiffness))
        yields = yielding(stiffness, give)
        # As in Newton's step, start where each row's own condition already holds.
        move = apply(yields, apply(stiffness, b[0]) - b[1])
        reduced = system.reduce(jnp.where(used, give * move - times(move), 0))
        x = system.solve(reduced, eps**0.7, 1000)[0]
        alpha = move + system.expand(x)
        moved = apply(yields, times(alpha) - b[0] - give * (alpha + b[1]))

        solved = jnp.abs(system.product(x) - reduced).max() <= 0.01 * jnp.abs(reduced).max()
        bends = jnp.diagonal(stiffness, axis1=1, axis2=2)
        convex = bends.min() >= -1e-4 * bends.max()
        return jnp.where(sound & solved & convex, jnp.stack([alpha, moved]), jnp.nan)

    # One array, since JAX cannot transpose a solve for a pair of which one half is constant.
    alpha, moving = implicit_solution(conditions, jnp.stack([solution.alpha, solution.z]), solve)

    # Its derivative is taken at z, which is on the right side of each kink.
    at_z = objective(alpha, moving)
    return alpha, constant(objective(alpha, solution.f)) + (at_z - constant(at_z))
