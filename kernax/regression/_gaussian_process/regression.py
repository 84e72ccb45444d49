"""Gaussian process regression."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import without_removed
from kernax._core.record import data
from kernax._core.status import has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import Fill, padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, takes_points
from kernax.regression._gaussian_process.model import Process
from kernax.regression._gaussian_process.noise import check_noise, common_noise, log_volume
from kernax.regression._gaussian_process.posterior import (
    Posterior,
    evidence_error,
    gram_of,
    log_determinant,
)
from kernax.regression._ridge.problem import (
    Targets,
    check_regression,
    precision_of,
    rounding_advice,
    set_up,
)
from kernax.regression._system.dense import factorize
from kernax.regression._system.rounding import direct_info, target_sizes
from kernax.rkhs import Function


class GaussianProcess(Process):
    """The result of `gaussian_process`. A variance takes O(n²) time.

    `info.residual` estimates the relative error of the mean or the likelihood, from rounding.
    """

    _weights: jax.Array = data()
    _lower: jax.Array = data()

    _per_row: ClassVar = {"noise": Fill.ZEROS, "_weights": Fill.ZEROS, "_lower": Fill.IDENTITY}

    def _posterior(self) -> Posterior:
        f, (noise, factors) = self.function, common_noise(self.noise, self._weights)
        return Posterior(f.kernel, f.points, self._weights * factors, noise, self._lower)


@takes_points()
def gaussian_process(
    kernel: Kernel, x: Points, y: ArrayLike, *, noise: ArrayLike, weights: ArrayLike | None = None
) -> GaussianProcess:
    """The posterior of f ~ GP(0, kernel) after y = f(x) + ε, where ε has the variance `noise`.

    Its mean is k(·, X)(K + noise·W⁻¹)⁻¹y. y is `(n,)`, or `(n, k)` for independent outputs with
    one kernel. `noise` is one number, or one a row. Weight w is w equal observations, in the
    marginal likelihood too. The prior mean is 0, so centre y or add a constant to the kernel. It is
    dense: O(n³) time and O(n²) memory. See Rasmussen and Williams, Gaussian Processes for Machine
    Learning (2006), chapter 2.

    >>> model = kx.regression.gaussian_process(kx.kernels.Gaussian(), [0, 1], [0, 1], noise=0.01)
    >>> print(f"{model.predict([1])[0]:.3f} ± {model.variance([1])[0] ** 0.5:.3f}")
    0.985 ± 0.099
    """
    checks = Checks()
    sample, targets = check_regression(checks, kernel, x, y, weights, has_level=False)
    noise, n = check_noise(checks, noise, sample.weights), len(targets.values)
    require_room(
        f"A Gaussian process on {n:,} points",
        3 * n**2,
        "iterative_gaussian_process and sparse_gaussian_process do not store the matrix.",
    )
    pad = padding_for(sample.x, kernel, sample, targets, noise, dense=True)
    rows = sample.padded(pad), targets.padded(pad), pad.copies(noise)
    model = pad.trim(_fit(kernel, *rows, checks.valid))
    report("gaussian_process", model, lambda: rounding_advice("noise", weights))
    return model


@compiled()
def _fit(
    kernel: Kernel, sample: Sample, targets: Targets, noise: ArrayLike, valid: ArrayLike
) -> GaussianProcess:
    x, y, counts, _, valid = set_up(kernel, sample, targets, valid, intercept=False)
    common, factors = common_noise(noise, counts)
    weights = counts * factors
    system = factorize(gram_of(kernel, x), weights, common)
    valid &= jnp.isfinite(system.gram).all()
    alpha = system.solve(y)

    volume = log_determinant(system) + log_volume(noise, counts)
    evidence = -(jnp.sum(y * alpha) + y.size // len(y) * volume) / 2

    precision = precision_of(kernel, x, system.gram, weights)
    delta_y = system.backward_error(y, alpha, precision)
    moves = delta_y * target_sizes(y, weights) * alpha.reshape(delta_y.shape)  # Those of yᵀα.
    unit = jnp.maximum(jnp.abs(evidence), 1)  # So that no square overflows.
    each = jnp.linalg.norm(moves / unit) * unit / delta_y.shape[1]
    error = evidence_error(system, evidence / delta_y.shape[1], precision, each)
    info = direct_info(valid, jnp.maximum(system.error(delta_y), error))
    alpha, evidence = nan_unless(has_answer(info), (alpha, evidence))
    function = Function(kernel, without_removed(x, weights), alpha)
    return GaussianProcess(function, noise, evidence, info, counts, system.lower)
