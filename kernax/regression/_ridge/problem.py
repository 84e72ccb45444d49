"""What the ridge regressions share on the way into their solvers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, float_dtype, is_traced, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.origins import may_lose_digits, measure_from, used_rows
from kernax._core.inputs.points import Points
from kernax._core.status import Info
from kernax._core.transforms.padding import Padding
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    Sample,
    check_sample,
    diagonal_of,
    recentered,
    usable_sample,
)
from kernax.linalg._internal import Operator, by_row, check_targets, subtract_mean

NYSTROM_STEPS = 200
"""The default step limit of `nystrom_ridge`, and the least of any ridge."""


class Targets(NamedTuple):
    """y is `values + origin`. So a large offset does not round its differences away."""

    values: ArrayLike
    origin: ArrayLike

    def padded(self, pad: Padding) -> "Targets":
        return Targets(pad.copies(self.values), self.origin)


class Problem(NamedTuple):
    """The rows of a fit, ready for a solver."""

    x: Points
    y: jax.Array
    """Less `level`."""
    weights: jax.Array
    level: jax.Array
    """The weighted mean of the targets if there is an intercept, and otherwise their origin."""
    valid: ArrayLike

    @property
    def shares(self) -> jax.Array:
        return self.weights / self.weights.sum()


def check_regression(
    checks: Checks,
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    weights: ArrayLike | None,
    has_level: bool,
) -> tuple[Sample, Targets]:
    """Check a kernel, and the weighted points and targets to fit it on."""
    sample = check_sample(checks, kernel, x, weights)
    targets, kept = as_targets(checks, y, sample.weights, has_level)
    return sample._replace(kept=sample.kept & kept), targets


def as_targets(checks: Checks, y: ArrayLike, weights: Any, has_level: bool) -> tuple[Targets, Any]:
    """The targets, and which rows were kept. Their origin is 0 unless the model `has_level`."""
    y = as_array("y", y)
    origin = np.zeros(y.shape[1:], float_dtype())
    if has_level and may_lose_digits(y) and len(y) == len(weights):
        y, rows = on_host(y), used_rows(weights, len(y))
        used = y if rows is None else y[rows]
        # The point of y's range that is nearest to 0, so that no value grows.
        nearest = np.clip(0.0, np.fmin.reduce(used), np.fmax.reduce(used))
        nearest = np.where(np.isfinite(as_real("y", nearest)), nearest, 0)
        y = measure_from(np.stack([nearest.ravel(), 0 * nearest.ravel()]), y)
        origin = as_real("y", nearest)
    y, kept = check_targets(checks, y, weights)
    return Targets(y, origin), kept


def set_up(
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    valid: ArrayLike,
    intercept: bool,
    mesh: Mesh | None = None,
) -> Problem:
    (x, weights, _), valid = usable_sample(kernel, sample, valid, mesh)
    if not intercept:
        return Problem(x, targets.values, weights, jnp.asarray(targets.origin), valid)
    y, mean, rest = subtract_mean(targets.values, weights)
    return Problem(x, y, weights, targets.origin + (mean + rest), valid)


def zero_sum(alpha: jax.Array, shares: jax.Array) -> jax.Array:
    """Coefficients that sum to 0, as an intercept requires."""
    return alpha - by_row(shares, alpha.sum(axis=0, keepdims=True))


def centered(multiply: Operator, shares: jax.Array) -> Operator:
    """The product with the Gram matrix of the features less their weighted mean.

    Ridge regression on these, without an intercept, finds the coefficients of the fit with one.
    """

    def product(v: jax.Array) -> jax.Array:
        values = multiply(zero_sum(v, shares))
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
    gram, shares = Gram.square(working, problem.x).matrix(), problem.shares
    if not intercept:
        return working, gram, gram
    means, constant = gram @ shares, jax.lax.stop_gradient(shares @ jnp.diag(gram))
    return working, gram, gram - means[:, None] - means[None, :] + (shares @ means + constant)


def precision_of(kernel: Kernel, x: Points, gram: jax.Array, weights: jax.Array) -> jax.Array:
    """The relative error of the values in `gram`, which shows on its diagonal.

    It is above ε/2 where distances come from a matrix product, far from its origin.
    """
    exact, found = jax.lax.stop_gradient((diagonal_of(kernel, x), jnp.diag(gram)))
    errors = jnp.where(exact != 0, (found - exact) / exact, 0)
    typical = jnp.sqrt(jnp.mean(errors**2, where=weights > 0))
    return jnp.maximum(typical, jnp.finfo(gram.dtype).eps) / 2


def steps_advice(info: Info) -> str:
    """A further sentence for a refusal, if the fit may have run out of steps."""
    steps = int(info.steps)
    return f" It took {steps:,} steps, and a larger max_steps may help." * (steps >= NYSTROM_STEPS)


def rounding_advice(ridge: str, weights: ArrayLike | None, name: str = "weights") -> str:
    """Why a ridge regression failed, for a function that calls its ridge and weights so."""
    given = np.ones(1) if weights is None or is_traced(weights) else as_array(name, weights)
    heavy = f", lower the largest {name}" if np.max(given) > 100 else ""
    return (
        f"Most likely {ridge} is too small beside the kernel's values for the precision, and rows "
        f"repeat or crowd. Raise {ridge}{heavy}, standardise the points, or compute in float64 "
        "(jax_enable_x64). The kernel must also be positive semidefinite."
    )
