"""Derivatives of a solution, from the optimality conditions.

Variables at a bound move with it. The free ones move so that their scores stay at the thresholds
and the sums stay right, which is a linear system in their own Gram matrix.
"""

import jax
import jax.numpy as jnp

from kernax._backend.smo.problem import Problem
from kernax._core.numerics.select import marked_first
from kernax._core.transforms.implicit import implicit_solution, with_derivative_of
from kernax.kernels._internal import Gram
from kernax.linalg._internal import Operator, solve_tangent


def differentiable(
    found: tuple[jax.Array, jax.Array], gram: Gram, problem: Problem, near: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The β and the scores that were `found`, as functions of the Gram matrix and the problem.

    Their derivatives are NaN unless they are `near` the optimum, where alone the conditions hold.
    """
    constant = jax.lax.stop_gradient
    (beta, scores), free = found, problem.free(found[0])
    groups = [group & free for group in problem.groups()[: len(problem.totals)]]
    epsilon = 0 if problem.epsilon is None else problem.epsilon

    @jax.jit
    def scores_of(beta: jax.Array) -> jax.Array:
        return problem.targets - gram.times(beta)

    def spread(total: jax.Array, group: jax.Array) -> jax.Array:
        return jnp.where(group, total / jnp.maximum(group.sum(), 1), 0)

    def project(v: jax.Array) -> jax.Array:
        """The part of v that moves free variables alone, and keeps the sums."""
        v = jnp.where(free, v, 0)
        return v - sum(spread(jnp.where(group, v, 0).sum(), group) for group in groups)

    # A row of weight 0 is at both bounds, and its score says which it would follow.
    excess = constant(scores - problem.per_row(problem.thresholds(beta, scores)))
    empty = problem.lower == problem.upper
    at_upper = jnp.where(empty, excess > epsilon, beta > problem.upper / 2)
    at_lower = jnp.where(empty, excess < -epsilon, beta < problem.lower / 2)
    at_bounds = jnp.where(free, 0, jnp.where(at_upper, problem.upper, at_lower * problem.lower))
    for members, group, total in zip(problem.groups(), groups, problem.totals, strict=False):
        # If none is free, a larger sum frees the variable that is nearest to rising.
        distances = jnp.abs(jnp.abs(excess) - epsilon) * jnp.where(excess > epsilon, 2, 1)
        nearest = jnp.where(members & ~empty, distances, jnp.inf).argmin()
        movable = jnp.where(group.any(), group, (jnp.arange(len(beta)) == nearest) & ~empty)
        at_bounds += spread(total - jnp.where(members, at_bounds, 0).sum(), movable)
    start = beta + (at_bounds - constant(at_bounds))

    def stationarity(move: jax.Array) -> jax.Array:
        slopes = epsilon * jnp.sign(beta) - scores_of(start + project(move))
        return project(slopes) + move - project(move)

    def solve(_: Operator, b: jax.Array) -> jax.Array:
        fixed, only = constant(gram), marked_first(free)

        def times(v: jax.Array) -> jax.Array:
            return project(fixed.times_sparse(project(v), only))

        # Projecting twice removes the first one's rounding, which no v could match.
        x = solve_tangent(times, project(project(b)), max_steps=20 * only[1] + 100)
        return jnp.where(near, x, jnp.nan) + b - project(b)

    move = implicit_solution(stationarity, jnp.zeros_like(beta), solve)
    moved = start + project(move)
    return moved, with_derivative_of(lambda: scores_of(moved), scores)
