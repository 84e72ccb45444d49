"""The checks that every function of a kernel and points makes on entry."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, finite_rows
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import (
    Points,
    as_points,
    count,
    read_points,
    require_alike,
    require_finite_rows,
)
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.transforms.padding import Padding
from kernax.kernels._algebra import require_kernel
from kernax.kernels._gram.diagonal import usable_points
from kernax.kernels._inputs.rounded_points import survives_rounding
from kernax.kernels._inputs.sparse import settle_sparse
from kernax.kernels._kernel import Kernel


class Sample(NamedTuple):
    """The checked points of a fit."""

    x: Points
    weights: Any
    kept: Any
    """False for the rows of weight 0 that were not finite, and now hold another row."""

    def padded(self, pad: Padding) -> "Sample":
        return Sample(pad.copies(self.x), pad.zeros(self.weights), pad.copies(self.kept))


def usable_sample(
    kernel: Kernel, sample: Sample, valid: Any, mesh: Any = None
) -> tuple[Sample, Any]:
    """`usable_points` in a core. The input is `valid` only if the rows replaced have weight 0.

    The points do not depend on the weights, so that the folds of a `vmap` share them.
    """
    x, usable = usable_points(kernel, sample.x, mesh)
    kept, valid = usable & sample.kept, valid & jnp.all(usable | (sample.weights == 0))
    return Sample(x, jnp.where(kept, sample.weights, 0), kept), valid  # A stand-in has no gradient.


def check_kernel(checks: Checks, kernel: Kernel, name: str = "kernel") -> None:
    require_kernel(name, kernel)
    checks.record(name, kernel)


def check_domain(
    checks: Checks, kernel: Kernel, name: str, x: Points, ignored: Any = np.False_
) -> None:
    """State what the kernel requires of the points, apart from the rows in `ignored`."""
    kernel._check_points(checks, name, x, ignored)


def check_sample(
    checks: Checks, kernel: Kernel, x: Points, weights: ArrayLike | None, name: str = "x"
) -> Sample:
    """Check a kernel and the weighted points to fit it on."""
    check_kernel(checks, kernel)
    given = read_points(name, x)
    x = as_points(name, given)
    weights = as_weights(checks, weights, count(x))
    x, kept = clean_rows(checks, name, x, weights)
    check_domain(checks, kernel, name, x, weights == 0)
    checks.valid &= survives_rounding(kernel, name, given, x, weights)
    return Sample(x, weights, kept)


def check_points(
    kernel: Kernel, name: str, x: Points, like: Points = None, *, sparse: bool = False
) -> tuple[Points, Any]:
    """Check points to evaluate a kernel on, of the same shape as the fitted points `like`.

    Returns them and which are finite. A traced point that is not should spoil its own results
    and no others, as the kernel does for a point outside its domain. With `sparse`, such rows stay
    so whatever the kernel is.
    """
    given, checks = read_points(name, settle_sparse(sparse or kernel, x, like)), Checks()
    x = as_points(name, given, allow_empty=True)
    if like is not None:
        require_alike(name, x, "the points it is compared with", like)
    finite = finite_rows(x)
    require_finite_rows(checks, name, finite)
    check_domain(checks, kernel, name, x)
    return x, finite & survives_rounding(kernel, name, given, x, like=like)
