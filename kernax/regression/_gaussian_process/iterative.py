"""Exact Gaussian process regression without the Gram matrix.

Preconditioned conjugate gradients solve with B = √W K √W + noise·I. The preconditioner M gives most
of log det B exactly, and Lanczos quadrature on a few random probes estimates the rest.
"""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import log, matmul
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import uniform
from kernax._core.record import data, static
from kernax._core.status import TOLERABLE_ERROR, Status, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import first_derivative_of, with_derivative_of
from kernax._core.transforms.padding import Fill
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, diagonal_of, takes_points, with_error
from kernax.linalg._internal import (
    ACCURACY,
    LowRankInverse,
    Operator,
    as_cg_limits,
    by_row,
    column_sizes,
    dot,
    solve,
    solve_tangent,
    solve_with_logarithms,
)
from kernax.regression._gaussian_process.model import Process
from kernax.regression._gaussian_process.noise import check_noise, common_noise, log_volume
from kernax.regression._gaussian_process.posterior import ROUNDINGS, clipped, gram_of, noisy
from kernax.regression._ridge.iterative import (
    default_rank,
    likely_error,
    preconditioner,
    sufficient_residual,
)
from kernax.regression._ridge.problem import (
    Problem,
    Targets,
    check_regression,
    rounding_advice,
    set_up,
    steps_advice,
)
from kernax.regression._system.weighted import WeightedSystem
from kernax.rkhs import Function

# A probe is solved until its residual is this share of the noise. The error is its square.
_PROBE_RESIDUAL = 2e-3
_LEAST_STEPS = 1000  # that a variance or a derivative may take


class IterativeGaussianProcess(Process):
    """The result of `iterative_gaussian_process`. A variance takes a solve, of O(n²) time a step.

    `info.residual` is the relative residual of the mean's system.
    """

    standard_error: jax.Array
    """That of `log_marginal_likelihood`, over keys."""
    _weights: jax.Array = data()
    _max_steps: jax.Array = data()
    _rank: int = static()

    _per_row: ClassVar = {"noise": Fill.ZEROS, "_weights": Fill.ZEROS}

    def _posterior(self) -> "_Posterior":
        f, (noise, factors) = self.function, common_noise(self.noise, self._weights)
        gram, weights = Gram.square(f.kernel, f.points), self._weights * factors
        inverse = solve_apart(
            lambda: _inverse(gram, weights, noise, self._rank, has_answer(self.info))[0]
        )
        return _Posterior(f.kernel, f.points, gram, weights, noise, inverse, self._max_steps)


@takes_points()
def iterative_gaussian_process(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    noise: ArrayLike,
    weights: ArrayLike | None = None,
    n_probes: int = 15,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    preconditioner_rank: int | None = None,
) -> IterativeGaussianProcess:
    """`gaussian_process` in O(n) memory, at O(n²) time for each step of conjugate gradients.

    The mean and the variances do not depend on chance. The likelihood and its gradient are unbiased
    estimates. The first has a `standard_error`, and the second has about 1/√n_probes of the spread
    that it has over data sets. There is no second derivative of the likelihood, and no first one
    in a weight of 0. See Gardner and others, GPyTorch: Blackbox Matrix-Matrix Gaussian Process
    Inference (2018).

    Args:
        key: a random key.
        kernel: any kernel.
        x: the n points.
        y: `(n,)` targets, or `(n, k)` for k outputs.
        noise: its variance: one number, or one a row.
        weights: `(n,)` counts.
        n_probes: how many random vectors estimate the log determinant.
        tol: as in `kernel_ridge`.
        max_steps: the most steps to take: by default 1,000, after which a fit that is still far
            off is refused.
        preconditioner_rank: more saves steps and lowers `standard_error`, for n numbers each.
            By default 8√n, within 256 MB.

    >>> key, kernel = jax.random.key(0), kx.kernels.Gaussian()
    >>> model = kx.regression.iterative_gaussian_process(key, kernel, [0, 1], [0, 1], noise=0.01)
    >>> print(f"{model.predict([1])[0]:.3f} ± {model.variance([1])[0] ** 0.5:.3f}")
    0.985 ± 0.099
    """
    checks = Checks()
    sample, targets = check_regression(checks, kernel, x, y, weights, has_level=False)
    noise, n = check_noise(checks, noise, sample.weights), len(sample.weights)
    n_probes, rank = as_size("n_probes", n_probes, minimum=2), default_rank(n, 1)
    if preconditioner_rank is not None:
        rank = min(n, as_size("preconditioner_rank", preconditioner_rank))
    what = f"A preconditioner of rank {rank:,} and {n_probes:,} probes"
    require_room(what, n * (2 * rank + 12 * n_probes), "Lower preconditioner_rank or n_probes.")
    limits = as_cg_limits(checks, "iterative_gaussian_process", tol, max_steps, False)
    model = _fit(as_key(key), kernel, sample, targets, noise, limits, n_probes, rank, tol is None)
    limit = "Raise max_steps, preconditioner_rank or noise."
    report(
        "iterative_gaussian_process",
        model,
        lambda: rounding_advice("noise", weights) + steps_advice(model.info),
        limit,
    )
    return model


@compiled("n_probes", "rank", "choose_tol")
def _fit(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    given_noise: jax.Array,
    limits: Limits,
    n_probes: int,
    rank: int,
    choose_tol: bool,
) -> IterativeGaussianProcess:
    problem = set_up(kernel, sample, targets, limits.valid, intercept=False)
    counts, (noise, factors) = problem.weights, common_noise(given_noise, problem.weights)
    problem = problem._replace(weights=counts * factors)
    gram, roots = Gram.square(kernel, problem.x), jnp.sqrt(counts) * jnp.sqrt(factors)
    y, limits = problem.y.reshape(len(counts), -1), limits.replace(valid=problem.valid)
    found = solve_apart(
        lambda: _solve(key, gram, problem, noise, limits, n_probes, rank, choose_tol)
    )

    def with_solutions_fixed() -> jax.Array:
        """d(yᵀB⁻¹y) is 2cᵀdy - cᵀdBc at c = B⁻¹y, and d log det B the mean of (B⁻¹z)ᵀdB(M⁻¹z)."""
        left = jnp.hstack([-found.solution, found.solved_probes * y.shape[1] / n_probes])
        right = jnp.hstack([found.solution, found.whitened_probes])
        products = _operator(gram.times, roots, noise)(right)
        return 2 * jnp.sum(found.solution * by_row(roots, y)) + jnp.sum(left * products)

    energy = first_derivative_of(with_solutions_fixed, found.energy)
    evidence = -(energy + y.shape[1] * log_volume(given_noise, counts)) / 2
    max_steps = jnp.maximum(limits.max_steps, _LEAST_STEPS)
    posterior = _Posterior(
        kernel, problem.x, gram, problem.weights, noise, found.inverse, max_steps
    )
    alpha = by_row(jax.lax.stop_gradient(roots), found.solution).reshape(problem.y.shape)
    alpha = posterior.system().differentiable(problem.y, alpha)
    alpha, *numbers = nan_unless(has_answer(found.info), (alpha, evidence, found.standard_error))
    function = Function(kernel, without_removed(problem.x, counts), alpha)
    return IterativeGaussianProcess(
        function, given_noise, numbers[0], found.info, numbers[1], counts, max_steps, rank
    )


class _Found(NamedTuple):
    solution: jax.Array  # B⁻¹√W y
    solved_probes: jax.Array  # B⁻¹z
    whitened_probes: jax.Array  # M⁻¹z
    energy: jax.Array  # yᵀ(K + noise·W⁻¹)⁻¹y + log det B, summed over the outputs
    standard_error: jax.Array
    inverse: LowRankInverse
    info: Any


def _solve(
    key: jax.Array,
    gram: Gram,
    problem: Problem,
    noise: jax.Array,
    limits: Limits,
    n_probes: int,
    rank: int,
    choose_tol: bool,
) -> _Found:
    n, roots, used = len(problem.weights), jnp.sqrt(problem.weights), problem.weights > 0
    inverse, exact = _inverse(gram, problem.weights, noise, rank, limits.valid)
    if choose_tol:
        enough = sufficient_residual(problem, gram.diagonal, noise)
        limits = limits.replace(tol=jnp.minimum(limits.tol, enough))
    b = by_row(roots, problem.y.reshape(n, -1))
    signs = jnp.where(uniform(key, (rank + n, n_probes)) < 0.5, -1, 1).astype(b.dtype)
    probes = by_row(used, inverse.with_covariance(signs))

    operator, unit, k = (
        jax.jit(_operator(gram.multiplier(), roots, noise)),
        column_sizes(b),
        b.shape[1],
    )
    of_probes = jnp.full((1, n_probes), _PROBE_RESIDUAL**2 * noise * used.sum())
    aims = jnp.hstack([limits.tol**2 * dot(b / unit, b / unit) / 2, of_probes])
    limit = jnp.where(limits.valid, limits.max_steps, 0)
    first, logs = solve_with_logarithms(
        operator, jnp.hstack([b / unit, probes]), inverse, aims, limit
    )
    # Those steps trust their own residual. These start from the true one.
    rest = limits.replace(max_steps=limits.max_steps - first.step)
    end = solve(operator, b, rest, precondition=inverse, start=unit * first.x[:, :k])

    unused = (n - used.sum()) * log(inverse.shift)
    volume = inverse.log_determinant() - unused + logs[k:].mean()
    energy = jnp.sum(end.x * (b + end.residual)) + k * volume
    error = likely_error(
        end, problem, gram.diagonal, noise, lambda c: nan_unless(exact, inverse(c))
    )
    rounding = jnp.finfo(b.dtype).eps * jnp.sum(problem.weights * gram.diagonal) / noise
    rounding /= jnp.maximum(jnp.abs(energy) / k, 2 * used.sum())
    info = end._replace(steps=first.step + end.steps).info(limits, error, own_tol=not choose_tol)
    info = with_error(info, rounding)
    cut = first.active.any() & info.converged
    info = info.replace(
        status=jnp.where(cut, Status.MAX_STEPS, info.status).astype(info.status.dtype)
    )
    spread = k * logs[k:].std(ddof=1) / (2 * math.sqrt(n_probes))
    return _Found(end.x, first.x[:, k:], inverse(probes), energy, spread, inverse, info)


def _inverse(gram: Gram, weights: jax.Array, noise: jax.Array, rank: int, valid: Any) -> Any:
    return preconditioner(gram, jnp.sqrt(weights), noise, rank, valid, intercept=False)


def _operator(times: Operator, roots: jax.Array, noise: jax.Array) -> Operator:
    return lambda v: by_row(roots, times(by_row(roots, v))) + noise * v


class _Posterior(NamedTuple):
    """With the methods of `Posterior`."""

    kernel: Kernel
    points: Points
    gram: Gram
    weights: jax.Array
    noise: jax.Array
    inverse: LowRankInverse
    max_steps: jax.Array

    def variance(self, x: Points) -> tuple[jax.Array, jax.Array]:
        prior, cross = diagonal_of(self.kernel, x), Gram.between(self.kernel, x, self.points)
        height = tile_shape()[0] // 4

        def find() -> tuple[jax.Array, jax.Array]:
            solved = self._solver()

            def of_band(band: Gram) -> tuple[jax.Array, jax.Array]:
                b, found, residual = solved(band)
                explained = jnp.sum(found * (b + residual), axis=0)
                return explained, jnp.sum(residual**2, axis=0) / self.noise

            return cross.map_rows(of_band, height=height)

        def formula() -> jax.Array:
            return prior - cross.map_rows(
                lambda band: jnp.sum(jnp.multiply(*self._split(band)), axis=0), height=height
            )

        explained, unsolved = solve_apart(find)
        values = jax.lax.stop_gradient(prior) - explained
        errors = unsolved + 2 * ROUNDINGS * jnp.finfo(prior.dtype).eps * prior
        accurate = self.resolves(values, jnp.maximum(errors, -values))
        return with_derivative_of(formula, clipped(values, jax.lax.stop_gradient(prior))), accurate

    def covariance(self, x: Points) -> jax.Array:
        cross, prior = Gram.between(self.kernel, x, self.points), gram_of(self.kernel, x)

        def less(left: jax.Array, right: jax.Array) -> jax.Array:
            matrix = prior - matmul(left.T, right)
            return (matrix + matrix.T) / 2

        def find() -> jax.Array:
            b, found, residual = self._solver()(cross)
            matrix = less(found, b + residual)
            unsolved = jnp.sum(residual**2, axis=0).max() / self.noise
            return nan_unless(self.resolves(jnp.nanmax(jnp.diag(matrix)), unsolved), matrix)

        return with_derivative_of(lambda: less(*self._split(cross)), solve_apart(find))

    def resolves(self, variances: jax.Array, errors: jax.Array) -> jax.Array:
        return ~(errors > TOLERABLE_ERROR * (variances + self.noise / self.weights.max()))

    def conditioning(self, key: jax.Array, prior: jax.Array) -> jax.Array:
        return -self.system().inverse(noisy(key, prior, self.weights, self.noise))

    def system(self) -> WeightedSystem:
        def solve_symmetric(c: jax.Array) -> jax.Array:
            operator = self._symmetric()
            return solve_tangent(operator, c, max_steps=self.max_steps, precondition=self.inverse)

        gram = self.gram
        return WeightedSystem(gram.times, gram.diagonal, self.weights, self.noise, solve_symmetric)

    def _symmetric(self) -> Operator:
        weights, noise = jax.lax.stop_gradient((self.weights, self.noise))
        return _operator(self.gram.multiplier(), jnp.sqrt(weights), noise)

    def _split(self, cross: Gram) -> tuple[jax.Array, jax.Array]:
        columns = cross.matrix().T
        return columns, self.system().inverse(by_row(self.weights, columns))

    def _solver(self) -> Any:
        """For some new points: b = √W k(X, ·), about B⁻¹b, and its residual r.

        The solution times b + r is then within ‖r‖²/noise of bᵀB⁻¹b, so a rough one will do.
        """
        operator = self._symmetric()

        def solved(cross: Gram) -> tuple[jax.Array, jax.Array, jax.Array]:
            b = by_row(jnp.sqrt(self.weights), cross.matrix().T)
            sound = jnp.isfinite(b).all(axis=0, keepdims=True)
            size = jnp.sqrt(jnp.max(dot(b, b), where=sound, initial=0) * self.weights.max())
            limits = Limits(0.1 * ACCURACY**0.5 * self.noise / size, self.max_steps, valid=True)
            end = solve(operator, jnp.where(sound, b, 0), limits, precondition=self.inverse)
            return b, end.x, end.residual

        return solved
