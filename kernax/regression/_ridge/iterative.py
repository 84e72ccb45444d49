"""Kernel ridge regression without the Gram matrix.

Conjugate gradients solve B(α/√w) = √w y, for B = √W K √W + ridge·I. Randomly pivoted Cholesky
preconditions them: see Díaz, Epperly, Frangella, Tropp and Webber, Robust, Randomized
Preconditioning for Kernel Ridge Regression (2023).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.memory import CACHE_BYTES
from kernax._core.limits import Limits
from kernax._core.status import Info, nan_unless
from kernax._core.transforms.mesh import gather_rows
from kernax.kernels._internal import Gram
from kernax.linalg._internal import (
    ACCURACY,
    LowRankInverse,
    Operator,
    Refined,
    by_row,
    column_sizes,
    low_rank_inverse,
    search_pivots,
    solve,
    solve_tangent,
)
from kernax.regression._ridge.problem import Problem, centered
from kernax.regression._system.rounding import effective_residual, prediction_error, target_sizes
from kernax.regression._system.weighted import WeightedSystem


def default_rank(n: int, devices: int) -> int:
    """A preconditioner that costs as much as a few steps, and keeps at most 256 MB a device."""
    room = devices * CACHE_BYTES // (n * float_dtype().itemsize)
    return max(1, min(n, 8 * math.isqrt(n), room))


def iterate(
    gram: Gram,
    problem: Problem,
    ridge: jax.Array,
    start: jax.Array | None,
    limits: Limits,
    *,
    intercept: bool,
    rank: int,
    choose_tol: bool,
) -> tuple[jax.Array, Operator, Info]:
    """α, the product with the uncentred Gram matrix, and the outcome."""
    diagonal, times = gram.diagonal, jax.jit(lambda v: gram.times(v))
    roots = jnp.sqrt(jax.lax.stop_gradient(problem.weights))
    limits = limits.replace(valid=problem.valid)
    if choose_tol:
        enough = jax.lax.stop_gradient(sufficient_residual(problem, diagonal, ridge))
        limits = limits.replace(tol=jnp.minimum(limits.tol, enough))

    def adjusted(times: Operator) -> Operator:
        return centered(times, problem.shares) if intercept else times

    def symmetric(times: Operator) -> Operator:
        return jax.jit(lambda v: by_row(roots, adjusted(times)(by_row(roots, v))) + ridge * v)

    def find() -> Any:
        inverse, exact = preconditioner(gram, roots, ridge, rank, limits.valid, intercept)
        first = None if start is None else by_row(jnp.where(roots > 0, 1 / roots, 0), start)
        operator, b = symmetric(gram.multiplier()), by_row(roots, problem.y)
        end = solve(operator, b, limits, precondition=inverse, start=first)
        error = likely_error(end, problem, diagonal, ridge, lambda c: nan_unless(exact, inverse(c)))
        alpha = by_row(roots, end.x)
        if intercept:
            error = jnp.maximum(error, _intercept_error(gram, problem, alpha))
        return alpha, inverse, end.info(limits, error, own_tol=not choose_tol)

    alpha, inverse, info = solve_apart(find)

    def solve_symmetric(c: jax.Array) -> jax.Array:
        operator, max_steps = symmetric(gram.multiplier()), jnp.maximum(limits.max_steps, 1000)
        return solve_tangent(operator, c, max_steps=max_steps, precondition=inverse)

    system = WeightedSystem(adjusted(times), diagonal, problem.weights, ridge, solve_symmetric)
    return system.differentiable(problem.y, alpha), times, info


def sufficient_residual(problem: Problem, diagonal: jax.Array, ridge: jax.Array) -> jax.Array:
    """The relative residual that keeps predictions within `ACCURACY` of max |y|.

    A residual acts as noise in y, which the fit magnifies by up to √(k(x, x) / 4 ridge).
    """
    y = jnp.where(problem.weights[:, None] > 0, problem.y.reshape(len(diagonal), -1), 0)
    typical = jnp.sqrt(problem.shares @ (y / column_sizes(y)) ** 2).max()
    # Heavy rows fill the norm of the residual, in which that of a light one may then hide.
    weights, used = problem.weights, problem.weights > 0
    lightest = effective_residual(jax.lax.rsqrt(weights)[:, None], weights, ridge, diagonal).max()
    uneven = jnp.maximum(1, lightest * jnp.sqrt(jnp.mean(weights, where=used)))
    magnified = 4 * uneven + jnp.sqrt(jnp.max(weights * diagonal) / ridge) / 2
    return jnp.fmax(ACCURACY / (jnp.maximum(typical, 0.1) * magnified), jnp.finfo(y.dtype).eps)


def likely_error(
    end: Refined, problem: Problem, diagonal: jax.Array, ridge: jax.Array, solve: Operator
) -> jax.Array:
    """The likely error of predictions. The true residual holds the rounding of the products."""
    weights, n = problem.weights, len(diagonal)
    residual = end.residual.reshape(n, -1) / target_sizes(problem.y, weights)
    delta_y = effective_residual(by_row(jax.lax.rsqrt(weights), residual), weights, ridge, diagonal)
    largest = jnp.max(weights * diagonal)
    condition = 1 + jnp.fmin(largest / ridge, 100 / jnp.finfo(largest.dtype).eps)
    return prediction_error(delta_y, weights, ridge, diagonal, condition, solve)


def _intercept_error(gram: Gram, problem: Problem, alpha: jax.Array) -> jax.Array:
    """Centring hides from the residual how the constant part of a wide kernel rounds Kα."""
    weights, n = problem.weights, len(alpha)
    column = gram.take(cols=jnp.full(2, weights.argmax())).matrix()[:, 0]
    constant = jnp.maximum(column.min(where=weights > 0, initial=jnp.inf), 0)
    sizes = jnp.linalg.norm(alpha.reshape(n, -1) / target_sizes(problem.y, weights), axis=0)
    return jnp.finfo(alpha.dtype).eps * constant * sizes.max()


def preconditioner(
    gram: Gram, roots: jax.Array, ridge: jax.Array, rank: int, valid: Any, intercept: bool
) -> tuple[LowRankInverse, jax.Array]:
    """About B⁻¹, and whether it knows all eigenvalues above the ridge."""

    def columns(indices: jax.Array) -> jax.Array:
        scales = gather_rows(gram.mesh, roots, indices)
        return roots[:, None] * gram.take(cols=indices).matrix() * scales[None, :]

    diagonal = roots**2 * gram.diagonal
    trace = diagonal.sum()
    # What is left out of the trace cannot slow the steps once it is below the ridge.
    enough = ridge / jnp.where(trace > 0, trace, 1)
    factor, _, info = search_pivots(None, columns, diagonal, rank, enough, valid, gram.mesh)
    if intercept:
        factor -= jnp.outer(roots, roots @ factor / (roots @ roots))
    unknown = trace * jnp.maximum(info.residual, jnp.finfo(trace.dtype).eps)
    return low_rank_inverse(factor.T, ridge), unknown <= ridge
