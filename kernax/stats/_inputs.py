"""The checks that the statistics make of their input."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, all_finite, any_traced, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_points, count, read_points, require_alike
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.status import require_finite_result
from kernax._core.subsets import concatenate
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    check_domain,
    check_kernel,
    paddings_for,
    report_rounding,
    survives_rounding,
)

T = TypeVar("T")

# Weights that were normalised add up to 1 only to within rounding, and must not pass for more.
_MARGIN = 1e-3


class TwoSamples(NamedTuple):
    x: Points
    y: Points
    weights_x: ArrayLike
    weights_y: ArrayLike

    def pooled(self) -> tuple[Points, jax.Array, jax.Array]:
        """The rows of both samples, their weights, and which of them are from x."""
        weights = jnp.concatenate([self.weights_x, self.weights_y])
        return concatenate([self.x, self.y]), weights, jnp.arange(len(weights)) < count(self.x)

    def totals(self, in_x: jax.Array) -> jax.Array:
        """For each pooled row, the total weight of its sample."""
        return jnp.where(in_x, self.weights_x.sum(), self.weights_y.sum())

    def padded(self, kernel: Kernel) -> "TwoSamples":
        of_x, of_y = (paddings_for(part, part, kernel, self)[0] for part in (self.x, self.y))
        weights = of_x.zeros(self.weights_x), of_y.zeros(self.weights_y)
        return TwoSamples(of_x.copies(self.x), of_y.copies(self.y), *weights)


class PairedSample(NamedTuple):
    x: Points
    y: Points
    weights: ArrayLike

    def padded(self, *kernels: Kernel) -> "PairedSample":
        pad = paddings_for(self[:2], self[:2], kernels, self.weights)[0]
        return PairedSample(*pad.copies(self[:2]), pad.zeros(self.weights))


def require_total(checks: Checks, name: str, weights: ArrayLike, bound: int, purpose: str) -> None:
    def describe() -> str:
        # Under `grad` a comparison is concrete while the value is still wrapped.
        total = (jax.lax.stop_gradient(weights) if is_traced(weights) else weights).sum()
        return (
            f"{purpose} needs {name} to have more than {bound} in rows or total weight, but it "
            f"has {total:.4g}. Weights are counts: do not normalise them."
        )

    checks.require(weights.sum() > bound + _MARGIN, describe)


def reported(name: str, result: T, finite: ArrayLike, error: ArrayLike) -> T:
    """The `result` of the function `name`. If it is concrete and unsound, this warns or raises."""
    require_finite_result(name, finite)
    report_rounding(name, error, result)
    return result


def check_rows(
    checks: Checks, kernels: Iterable[Kernel], name: str, points: Points, weights: ArrayLike
) -> tuple[Points, Any]:
    """Check points from `read_points` for these kernels. Returns them and their weights."""
    given = points
    points = as_points(name, given)
    kept: ArrayLike = True
    keeps_all = any_traced(points) and not is_traced(weights) and weights.all()
    if keeps_all and is_traced(finite := all_finite(points)):  # Spares a copy of the points.
        checks.valid &= finite
    else:
        points, kept = clean_rows(checks, name, points, weights)
    for kernel in kernels:
        check_domain(checks, kernel, name, points, weights == 0)
        checks.valid &= survives_rounding(kernel, name, given, points, weights)
    # A stand-in has no derivative. Concrete weights stay so, for the checks that follow.
    return points, weights * kept if is_traced(weights) else weights


def check_two_samples(
    checks: Checks,
    x: Points,
    y: Points,
    weights_x: ArrayLike | None,
    weights_y: ArrayLike | None,
    unbiased: bool = True,
    **kernels: Kernel,
) -> TwoSamples:
    """Check two weighted samples, and the kernels to compare them with, by their names."""
    for name, kernel in kernels.items():
        check_kernel(checks, kernel, name)
    x, y = read_points("x", x, allow_empty=False), read_points("y", y, allow_empty=False)
    require_alike("y", y, "x", x)
    weights_x = as_weights(checks, weights_x, count(x), "weights_x")
    weights_y = as_weights(checks, weights_y, count(y), "weights_y")
    if unbiased:
        require_total(checks, "x", weights_x, 1, "The unbiased MMD")
        require_total(checks, "y", weights_y, 1, "The unbiased MMD")
    x, weights_x = check_rows(checks, kernels.values(), "x", x, weights_x)
    y, weights_y = check_rows(checks, kernels.values(), "y", y, weights_y)
    return TwoSamples(x, y, weights_x, weights_y)


def check_paired_sample(
    checks: Checks,
    kernel_x: Kernel,
    kernel_y: Kernel,
    x: Points,
    y: Points,
    weights: ArrayLike | None,
) -> PairedSample:
    """Check the weighted pairs (xᵢ, yᵢ), and a kernel for each half."""
    check_kernel(checks, kernel_x, "kernel_x")
    check_kernel(checks, kernel_y, "kernel_y")
    x, y = read_points("x", x, allow_empty=False), read_points("y", y, allow_empty=False)
    if count(x) != count(y):
        raise ValueError(
            f"x and y must be paired row by row, but have {count(x)} and {count(y)} rows."
        )
    weights = as_weights(checks, weights, count(x))
    x, weights = check_rows(checks, [kernel_x], "x", x, weights)
    y, weights = check_rows(checks, [kernel_y], "y", y, weights)
    return PairedSample(x, y, weights)
