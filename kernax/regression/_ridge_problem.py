"""What the ridge regressions share on the way into their solvers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.arrays import ArrayLike
from kernax._core.checks import Checks
from kernax._core.points import Points
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import recentered, usable_points
from kernax.kernels._inputs import Sample, check_sample
from kernax.kernels._kernel import Kernel
from kernax.linalg._cg import Operator
from kernax.linalg._columns import check_targets, subtract_mean
from kernax.linalg._weighted import by_row


class Problem(NamedTuple):
    """The rows of a fit, ready for a solver."""

    x: Points
    y: jax.Array
    """Less `level`."""
    weights: jax.Array
    level: jax.Array
    """The weighted mean of the targets if there is an intercept, and otherwise 0."""
    valid: Any

    @property
    def shares(self) -> jax.Array:
        return self.weights / self.weights.sum()


def check_regression(
    checks: Checks, kernel: Kernel, x: Points, y: ArrayLike, weights: ArrayLike | None
) -> tuple[Sample, Any]:
    """Check a kernel, and the weighted points and targets to fit it on."""
    sample = check_sample(checks, kernel, x, weights)
    y, kept = check_targets(checks, y, sample.weights)
    return sample._replace(kept=sample.kept & kept), y


def set_up(
    kernel: Kernel,
    sample: Sample,
    y: jax.Array,
    valid: Any,
    intercept: bool,
    mesh: Mesh | None = None,
) -> Problem:
    x, usable = usable_points(kernel, sample.x, sample.weights, mesh)
    valid &= jnp.all(usable | (sample.weights == 0))
    weights = jnp.where(usable & sample.kept, sample.weights, 0)  # A stand-in has no derivative.
    if not intercept:
        return Problem(x, y, weights, jnp.zeros(y.shape[1:], y.dtype), valid)
    y, origin, rest = subtract_mean(y, weights)
    return Problem(x, y, weights, origin + rest, valid)


def balanced(alpha: jax.Array, shares: jax.Array) -> jax.Array:
    """Coefficients that sum to 0, as an intercept requires."""
    return alpha - by_row(shares, alpha.sum(axis=0, keepdims=True))


def centered(multiply: Operator, shares: jax.Array) -> Operator:
    """The product with the Gram matrix of the features less their weighted mean.

    Ridge regression on these, without an intercept, finds the coefficients of the fit with one.
    """

    def product(v: jax.Array) -> jax.Array:
        values = multiply(balanced(v, shares))
        return values - jnp.sum(by_row(shares, values), axis=0, keepdims=True)

    return product


def dense_matrices(
    kernel: Kernel, problem: Problem, intercept: bool
) -> tuple[Kernel, jax.Array, jax.Array]:
    """The kernel to work with, its Gram matrix, and the matrix to solve with.

    With an intercept, that is the matrix of `centered`, plus a constant that keeps it regular and
    changes no solution.
    """
    working = recentered(kernel, problem.x, problem.weights) if intercept else kernel
    gram, shares = Gram.between(working, problem.x, problem.x).matrix(), problem.shares
    if not intercept:
        return working, gram, gram
    means, constant = gram @ shares, jax.lax.stop_gradient(shares @ jnp.diag(gram))
    return working, gram, gram - means[:, None] - means[None, :] + (shares @ means + constant)


def with_offset(
    problem: Problem, alpha: jax.Array, multiply: Operator, intercept: bool
) -> tuple[jax.Array, jax.Array]:
    """The coefficients and the intercept, from the solution for centred features and targets."""
    if not intercept:
        return alpha, problem.level
    alpha = balanced(alpha, problem.shares)
    return alpha, problem.level - jnp.sum(by_row(problem.shares, multiply(alpha)), axis=0)
