"""The linear solve behind an implicit derivative, which is right or NaN."""

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.limits import Limits
from kernax.linalg._conjugate_gradients import Operator, column_sizes, dot
from kernax.linalg._refinement import ACCURACY, solve


def solve_tangent(
    operator: Operator,
    b: jax.Array,
    *,
    max_steps: ArrayLike,
    precondition: Operator | None = None,
) -> jax.Array:
    """A⁻¹b by conjugate gradients, for a positive semidefinite A and `(n,)` or `(n, k)` b.

    Each column is a system of its own, and is NaN if it could not be solved.
    """
    limits = tangent_limits(b, max_steps)
    end = solve(operator, b, limits, precondition=precondition, enough=ACCURACY)
    residual, whole = (dot(v, v) for v in (end.residual / column_sizes(b), b / column_sizes(b)))
    return nan_unless_solved(end.x, jnp.sqrt(residual / jnp.maximum(whole, 1)))


def tangent_limits(b: jax.Array, max_steps: ArrayLike) -> Limits:
    """A derivative is solved to near rounding, however loosely the solution was found."""
    return Limits(jnp.finfo(b.dtype).eps ** 0.7, max_steps, valid=True)


def nan_unless_solved(x: jax.Array, relative_residual: jax.Array) -> jax.Array:
    """The cut-off of `solve_tangent`, for a derivative that has a solver of its own."""
    return jnp.where(relative_residual <= ACCURACY, x, jnp.nan)
