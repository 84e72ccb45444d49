"""Gaussian process regression through a few inducing points.

With Kzz = LLᵀ among the inducing points, a row has the features z = L⁻¹k(Z, x), and the model is
Bayesian linear regression on those. Its posterior precision is B = I + Σ pᵢzᵢzᵢᵀ, where pᵢ is a
row's weight over its noise.
"""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import log, matmul, safe_sqrt
from kernax._backend.dense import cholesky, solve_factored, solve_lower
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, point_size, require_alike
from kernax._core.numerics.sampling import hashed_noise, normal
from kernax._core.record import data
from kernax._core.status import TOLERABLE_ERROR, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled, exact_products
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.padding import Fill, padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, check_sample, diagonal_of, takes_points
from kernax.linalg._internal import by_row, jittered_cholesky, least_jitter
from kernax.regression._gaussian_process.model import Process
from kernax.regression._gaussian_process.noise import check_noise
from kernax.regression._gaussian_process.posterior import ROUNDINGS, clipped, gram_of
from kernax.regression._ridge.problem import Targets, check_regression, rounding_advice, set_up
from kernax.regression._system.rounding import direct_info, target_sizes
from kernax.rkhs import Function


class SparseGaussianProcess(Process):
    """The result of `sparse_gaussian_process`. A variance takes O(m²) time.

    `log_marginal_likelihood` is a lower bound, and `function.points` are the inducing points.
    `info.residual` estimates the relative error of the mean or the bound, from rounding. The
    bound's derivative is NaN if that makes the fit `ILL_CONDITIONED`.
    """

    jitter: jax.Array
    """`(m,)`, the variance of the noise on each inducing value: the least that rounding allows."""
    _lower: jax.Array = data()  # L
    _precision_root: jax.Array = data()  # B's Cholesky factor
    _least_noise: jax.Array = data()

    _per_row: ClassVar = {
        "_lower": Fill.IDENTITY,
        "_precision_root": Fill.IDENTITY,
        "jitter": Fill.ZEROS,
    }

    def _posterior(self) -> "_Posterior":
        f, factors = self.function, (self._lower, self._precision_root)
        return _Posterior(f.kernel, f.points, *factors, self.jitter, self._least_noise)


@takes_points("x", "inducing")
def sparse_gaussian_process(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    inducing: Points,
    *,
    noise: ArrayLike,
    weights: ArrayLike | None = None,
) -> SparseGaussianProcess:
    """The best approximation to `gaussian_process` that goes through f at m `inducing` points.

    It takes O(nm²) time and O(n + m²) memory, and so does its gradient, which reaches the inducing
    points too. Some of the rows, or the centres of `kmeans`, are a good choice of those. Their
    values are taken with a little noise, `jitter`, so they may repeat. The bound holds with it, but
    crowded points then tell less than they would in float64. The other arguments are as in
    `gaussian_process`. See Titsias, Variational Learning of Inducing Variables in Sparse Gaussian
    Processes (2009).

    >>> kernel, x = kx.kernels.Gaussian(), np.linspace(0, 3, 1000)
    >>> model = kx.regression.sparse_gaussian_process(kernel, x, np.sin(x), x[::100], noise=0.1)
    >>> print(f"{model.predict([1])[0]:.2f} ± {model.variance([1])[0] ** 0.5:.2f}")
    0.84 ± 0.02
    """
    checks = Checks()
    sample, targets = check_regression(checks, kernel, x, y, weights, has_level=False)
    if isinstance(inducing, int):
        raise TypeError(f"inducing must be points, such as x[:{inducing}] after a shuffle.")
    inducing = check_sample(checks, kernel, inducing, None, "inducing").x
    require_alike("inducing", inducing, "x", sample.x)
    noise, m = check_noise(checks, noise, sample.weights), count(inducing)
    require_room(f"A fit on {m:,} inducing points", 12 * m * m, "Pass fewer of them.")
    pad = padding_for(sample.x, kernel, sample, targets, noise, work=m * (m + point_size(inducing)))
    rows = sample.padded(pad), targets.padded(pad), pad.copies(noise)
    model = _fit(kernel, *rows, inducing, checks.valid)
    model = model.replace(noise=pad.trim(model.noise))
    report("sparse_gaussian_process", model, lambda: rounding_advice("noise", weights))
    return model


@compiled()
def _fit(
    kernel: Kernel, sample: Sample, targets: Targets, noise: jax.Array, inducing: Points, valid: Any
) -> SparseGaussianProcess:
    x, given, weights, _, valid = set_up(kernel, sample, targets, valid, intercept=False)
    y, precisions, m = given.reshape(len(weights), -1), weights / noise, count(inducing)
    among = Gram.between(kernel, inducing, inducing).with_differences().matrix()
    own = jax.lax.stop_gradient(jnp.diag(among))
    # The first try nearly always serves. A change of it is a jump in the bound, which stops `tune`.
    eps = jnp.finfo(y.dtype).eps
    share = least_jitter(jax.lax.stop_gradient(among), eps * (8 + 2 * m**0.5), growth=2)
    jitter, eye = jnp.where(own == 0, 1, share * jnp.diag(among)), jnp.eye(m, dtype=y.dtype)
    cross, prior = Gram.between(kernel, x, inducing), diagonal_of(kernel, x)
    height = max(tile_shape()[0], 2 * tile_area() // m)

    # The rows meet L as a constant, which spares a product. Its derivative enters through `change`.
    fixed = jittered_cholesky(jax.lax.stop_gradient(among), share)
    changes = _changes_of(among + jnp.diag(jitter))
    change = cholesky(eye + solve_lower(fixed, solve_lower(fixed, changes).T))
    lower = matmul(fixed, change)

    def moments(band: Gram, rows: Any) -> tuple[jax.Array, ...]:
        (precisions, prior, y), z = rows, solve_lower(fixed, band.block().T)
        unexplained = prior - jnp.sum(z**2, axis=0)
        rest = z @ by_row(precisions, y), precisions @ jnp.maximum(-unexplained, 0)
        return _scatter(z, precisions), precisions @ unexplained, *jax.lax.stop_gradient(rest)

    scatter, unexplained, right, excess = cross.unguarded(
        lambda gram: gram.sum_rows(moments, (precisions, prior, y), height=height)
    )
    moved = solve_lower(change, solve_lower(change, scatter).T)
    unexplained += jnp.trace(scatter - moved)
    root = cholesky(eye + (moved + moved.T) / 2)

    # yᵀy less what the model explains would cancel, so a second pass finds the residuals.
    guess = solve_lower(lower, solve_factored(root, right), transposed=True)
    guess = jax.lax.stop_gradient(guess)

    def residuals(band: Gram, rows: Any) -> tuple[jax.Array, jax.Array]:
        tile = band.block()
        misses = rows[1] - tile @ guess
        weighted = by_row(rows[0], misses)
        return jnp.sum(weighted * misses), (weighted.T @ tile).T

    misfit, pull = cross.unguarded(lambda g: g.sum_rows(residuals, (precisions, y), height=height))
    beta = lower.T @ guess
    gradient = solve_lower(root, solve_lower(lower, pull) - beta)
    # Newton's step from the guess is 0 but for rounding, so only its derivatives are kept.
    step = _changes_of(solve_lower(root, gradient, transposed=True))
    alpha = guess + solve_lower(lower, step, transposed=True)
    misfit += jnp.sum(beta**2) - _changes_of(jnp.sum(gradient**2))

    volume = 2 * log(jnp.diag(root)).sum() + jnp.sum(weights * log(math.tau * noise))
    bound = -(misfit + y.shape[1] * (volume + unexplained)) / 2

    pulls = jnp.sqrt(precisions.max() * misfit / y.shape[1])
    of_sums, of_mean = _mean_errors(own, lower, root, alpha, pulls)
    of_mean /= target_sizes(y, weights)[0]
    of_bound = precisions @ (eps * prior + jnp.mean(of_sums**2)) + excess
    of_bound /= jnp.maximum(jnp.abs(bound) / y.shape[1], jnp.sum(weights > 0))
    error = jax.lax.stop_gradient(jnp.maximum(of_mean.max(), of_bound))
    info = direct_info(valid & jnp.isfinite(among).all(), error)
    alpha, bound = nan_unless(has_answer(info), (alpha.reshape(m, *given.shape[1:]), bound))
    # Its derivative is a difference of larger terms still, and rounding takes that first.
    shown = with_derivative_of(lambda: nan_unless(info.converged, bound), bound)
    least = 1 / jax.lax.stop_gradient(precisions).max()
    function = Function(kernel, inducing, alpha)
    return SparseGaussianProcess(function, noise, shown, info, jitter, lower, root, least)


def _changes_of(value: jax.Array) -> jax.Array:
    return value - jax.lax.stop_gradient(value)


def _mean_errors(*parts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each output, what the rounding of the kernel's values does to one sum, and in all.

    They meet α in the sum that predicts. They also meet α and the weighted residuals, of the norm
    `pulls`, in the equations for α, which magnify that.
    """
    own, lower, root, alpha, pulls = jax.lax.stop_gradient(parts)
    eps, largest = jnp.finfo(own.dtype).eps, own.max()
    of_sums = eps * jnp.sqrt(largest * jnp.sum(by_row(own, alpha**2), axis=0))
    probes = solve_lower(lower, hashed_noise((len(own), 4), 0, own.dtype))
    magnified = jnp.abs(lower @ solve_factored(root, probes)).max(axis=0).mean()
    return of_sums, of_sums + magnified * (of_sums + eps * largest * pulls) / 2


@jax.custom_jvp
def _scatter(z: jax.Array, weights: jax.Array) -> jax.Array:
    """Σ wᵢzᵢzᵢᵀ over the columns of z."""
    return matmul(z * weights[None], z.T)


@_scatter.defjvp
@exact_products
def _by_symmetry(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (z, weights), (dz, dweights) = primals, tangents
    half = matmul(dz * weights[None] + z * dweights[None] / 2, z.T)
    return _scatter(z, weights), half + half.T


class _Posterior(NamedTuple):
    """The covariance k(a, b) - z(a)·z(b) + z(a)ᵀB⁻¹z(b), with the methods of `Posterior`."""

    kernel: Kernel
    points: Points
    lower: jax.Array
    root: jax.Array
    jitter: jax.Array
    least_noise: jax.Array

    def variance(self, x: Points) -> tuple[jax.Array, jax.Array]:
        def of_band(band: Gram, prior: jax.Array) -> jax.Array:
            z, spread = self._features(band)
            return prior - jnp.sum(z**2, axis=0) + jnp.sum(spread**2, axis=0)

        prior, gram = diagonal_of(self.kernel, x), Gram.between(self.kernel, x, self.points)
        values = gram.map_rows(of_band, prior, height=2 * tile_shape()[0])
        errors = 2 * ROUNDINGS * jnp.finfo(prior.dtype).eps * prior
        return clipped(values, prior), self.resolves(values, jnp.maximum(errors, -values))

    def covariance(self, x: Points) -> jax.Array:
        z, spread = self._features(Gram.between(self.kernel, x, self.points))
        matrix = gram_of(self.kernel, x) - matmul(z.T, z) + matmul(spread.T, spread)
        return (matrix + matrix.T) / 2

    def resolves(self, variances: jax.Array, errors: jax.Array) -> jax.Array:
        return ~(errors > TOLERABLE_ERROR * (variances + self.least_noise))

    def conditioning(self, key: jax.Array, prior: jax.Array) -> jax.Array:
        blur, spread = normal(key, (2, *prior.shape))
        whitened = solve_lower(self.lower, prior + by_row(safe_sqrt(self.jitter), blur))
        wanted = solve_lower(self.root, spread, transposed=True)
        return solve_lower(self.lower, wanted - whitened, transposed=True)

    def _features(self, gram: Gram) -> tuple[jax.Array, jax.Array]:
        is_real = self.jitter > 0  # Padding has none.
        cross = by_row(is_real, gram.with_relative_accuracy().matrix().T)
        z = solve_lower(self.lower, cross)
        return z, solve_lower(self.root, z)
