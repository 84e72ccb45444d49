"""Gaussian process regression."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.arithmetic import log, safe_sqrt
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_points, count
from kernax._core.inputs.weights import without_removed
from kernax._core.numerics.sampling import normal
from kernax._core.record import assemble, data
from kernax._core.status import Info, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import Fill, padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, diagonal_of, takes_points
from kernax.linalg._internal import spectrum_of, with_spectrum
from kernax.regression._gaussian_process.posterior import (
    Answer,
    Posterior,
    evidence_error,
    gram_of,
    log_determinant,
    on_points,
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
from kernax.rkhs._internal import evaluate

_MEAN_ONLY = {"_weights": None, "_lower": None}  # So that the factor is not padded in vain.


class GaussianProcess(Fitted):
    """The posterior of the noise-free function f, from `gaussian_process`."""

    function: Function
    """The posterior mean."""
    noise: jax.Array
    log_marginal_likelihood: jax.Array
    """log p(y | x), summed over the outputs."""
    info: Info
    """`residual` estimates the relative error of the mean or the likelihood, from rounding."""
    _weights: jax.Array = data()
    _lower: jax.Array = data()

    _per_row: ClassVar = {"_weights": Fill.ZEROS, "_lower": Fill.IDENTITY}

    @takes_mesh
    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The posterior mean, `(m,)` or `(m, k)`, in O(mn) time, shared out over any `mesh`."""
        return on_points(_mean, assemble(GaussianProcess, vars(self) | _MEAN_ONLY), x, mesh)

    def variance(self, x: Points) -> jax.Array:
        """The posterior variance of f, shaped as `predict`, in O(mn²) time.

        Add `noise` for that of a new observation. A value that rounding may have moved by 1% of
        that sum is refused.
        """
        return on_points(_variance, self, x)

    def covariance(self, x: Points) -> jax.Array:
        """The dense `(m, m)` posterior covariance of f, which all outputs share."""
        self._require_room(x, 4)
        return on_points(_covariance, self, x, jointly=True)

    def sample(self, key: jax.Array, x: Points, n_samples: int = 1) -> jax.Array:
        """Joint draws of f: `(n_samples, m)` or `(n_samples, m, k)`. It is dense, and O(m³).

        The covariance may be singular, since its root comes from its eigenvalues with no jitter.
        """
        m, n_samples = self._require_room(x, 6), as_size("n_samples", n_samples)
        entries = 4 * n_samples * m * math.prod(self.function.coefficients.shape[1:])
        require_room(f"Drawing {n_samples:,} samples at {m:,} points", entries, "Lower n_samples.")
        return on_points(_draw, self, x, as_key(key), n_samples, jointly=True)

    def _require_room(self, x: Points, matrices: int) -> int:
        m = count(as_points("x", x, allow_empty=True))
        entries = m * (matrices * m + 2 * self._weights.shape[-1])
        require_room(f"The covariance of {m:,} points", entries, "variance works in blocks.")
        return m

    def _posterior(self) -> Posterior:
        f = self.function
        return Posterior(f.kernel, f.points, self._weights, self.noise, self._lower)


@takes_points()
def gaussian_process(
    kernel: Kernel, x: Points, y: ArrayLike, *, noise: ArrayLike, weights: ArrayLike | None = None
) -> GaussianProcess:
    """The posterior of f ~ GP(0, kernel) after y = f(x) + ε, where ε has the variance `noise`.

    Its mean is k(·, X)(K + noise·W⁻¹)⁻¹y. y is `(n,)`, or `(n, k)` for independent outputs with
    one kernel. Weight w is w equal observations, in the marginal likelihood too. The prior mean is
    0, so centre y or add a constant to the kernel. It is dense: O(n³) time and O(n²) memory. See
    Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapter 2.

    >>> model = kx.regression.gaussian_process(kx.kernels.Gaussian(), [0, 1], [0, 1], noise=0.01)
    >>> print(f"{model.predict([1])[0]:.3f} ± {model.variance([1])[0] ** 0.5:.3f}")
    0.985 ± 0.099
    """
    checks = Checks()
    sample, targets = check_regression(checks, kernel, x, y, weights, has_level=False)
    noise, n = checks.scalar("noise", noise), len(targets.values)
    require_room(
        f"A Gaussian process on {n:,} points",
        3 * n**2,
        "kx.regression.kernel_ridge with ridge=noise gives its mean without storing the matrix.",
    )
    pad = padding_for(sample.x, kernel, sample, targets, noise, dense=True)
    model = pad.trim(_fit(kernel, sample.padded(pad), targets.padded(pad), noise, checks.valid))
    report("gaussian_process", model, lambda: rounding_advice("noise", weights))
    return model


@compiled()
def _fit(
    kernel: Kernel, sample: Sample, targets: Targets, noise: ArrayLike, valid: ArrayLike
) -> GaussianProcess:
    x, y, weights, _, valid = set_up(kernel, sample, targets, valid, intercept=False)
    system = factorize(gram_of(kernel, x), weights, noise)
    valid &= jnp.isfinite(system.gram).all()
    alpha = system.solve(y)

    # The determinant holds one factor of the noise for each row, and repeats hold the others.
    repeats = jnp.sum(weights - (weights > 0))
    volume = log_determinant(system) + repeats * log(noise) + weights.sum() * np.log(2 * np.pi)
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
    return GaussianProcess(function, noise, evidence, info, weights, system.lower)


@compiled("mesh")
def _mean(model: GaussianProcess, x: Points, finite: ArrayLike, mesh: Mesh | None = None) -> Answer:
    values, sound = evaluate(model.function, x, finite & has_answer(model.info), False, mesh)
    return Answer(values, sound | ~has_answer(model.info))


@compiled()
def _variance(model: GaussianProcess, x: Points, finite: ArrayLike) -> Answer:
    m, outputs = count(x), model.function.coefficients.shape[1:]
    if not m:
        return Answer(jnp.zeros((0, *outputs)), True)
    values, accurate = model._posterior().variance(x)
    answer = _checked(model, values, finite & accurate, accurate)
    if outputs:
        return answer._replace(values=jnp.broadcast_to(answer.values[:, None], (m, *outputs)))
    return answer


@compiled()
def _covariance(model: GaussianProcess, x: Points, finite: ArrayLike) -> Answer:
    if not count(x):
        return Answer(jnp.zeros((0, 0)), True)
    values, accurate = model._posterior().checked_covariance(x)
    finite = jnp.broadcast_to(finite, count(x))
    return _checked(model, values, finite[:, None] & finite[None, :] & accurate, accurate)


def _checked(model: GaussianProcess, values: jax.Array, known: Any, accurate: Any) -> Answer:
    failed = ~has_answer(model.info)
    values = nan_unless(known & ~failed, values)
    return Answer(values, jnp.isfinite(values).all() | failed, jnp.all(accurate) | failed)


@compiled("n_samples")
def _draw(model: GaussianProcess, x: Points, finite: Any, key: jax.Array, n_samples: int) -> Answer:
    mean = _mean(model, x, finite).values
    normals = normal(key, (n_samples, *mean.shape))
    if not count(x):
        return Answer(normals, True)
    # Unchecked, since its rounding moves a draw about as much as the mean's may.
    sound = jnp.broadcast_to(finite & has_answer(model.info), (count(x),))
    covariance = nan_unless(sound[:, None] & sound[None, :], model._posterior().covariance(x))
    root = _root(covariance, diagonal_of(model.function.kernel, x))
    draws = mean[None] + jnp.einsum("ij,sj...->si...", root, normals)
    return Answer(draws, jnp.isfinite(draws).all() | ~has_answer(model.info))


def _root(covariance: jax.Array, prior: jax.Array) -> jax.Array:
    """An R with RRᵀ the covariance. A point whose variance is NaN spoils its own row alone."""
    known = jnp.isfinite(jnp.diag(covariance))
    covariance = jnp.where(known[:, None] & known[None, :], covariance, 0)
    # Scaled so that a small variance is not lost beside a large one, nor its rounding magnified.
    rounding = jnp.finfo(prior.dtype).eps * jnp.where(known, prior, 0)
    variances = jnp.diag(covariance) + 1e4 * rounding
    scales = jnp.sqrt(jnp.where(variances > 0, variances, 1))
    values, vectors, coupling = spectrum_of(covariance / scales[:, None] / scales[None, :])

    # Far below 0, an eigenvalue is no rounding: the kernel is not semidefinite.
    sound = known & (values[-1] >= -0.05 * jnp.maximum(values[0], 1))
    root = scales[:, None] * with_spectrum(safe_sqrt, values, vectors, coupling)
    return nan_unless(sound[:, None], root)
