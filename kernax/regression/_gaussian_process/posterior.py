"""A Gaussian process after observations with the variances noise/wᵢ: its spread and evidence.

Regression has this posterior exactly, and Laplace's approximation has it with the likelihood's
curvatures as the weights. Values come from a Cholesky factor that carries no derivative, and
derivatives from the weighted system, which has them at weight 0 too.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from kernax._backend.arithmetic import log, matmul, safe_sqrt
from kernax._backend.dense import solve_factored, solve_lower
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, count
from kernax._core.numerics.sampling import hashed_noise, normal
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    require_accuracy,
    require_finite_result,
    require_single,
)
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.padding import on_new_points, padded
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    check_points,
    diagonal_of,
    for_differences,
    levels_of,
    with_levels,
)
from kernax.linalg._internal import ACCURACY, by_row
from kernax.regression._ridge.model import require_room_for_values
from kernax.regression._system.dense import Factorization
from kernax.regression._system.weighted import WeightedSystem
from kernax.rkhs import Function

# A variance is the prior's less what is explained, which rounds by up to about 5ε of the prior's.
ROUNDINGS = 5

Split = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""C ↦ A and B with AᵀB = Cᵀ(K + noise·W⁻¹)⁻¹C."""


class Answer(NamedTuple):
    """What a model says of new points."""

    values: jax.Array
    sound: ArrayLike
    accurate: ArrayLike = True
    """False if NaN stands for a variance that rounding may have moved by 1%."""


class Posterior(NamedTuple):
    """The covariance k(a, b) - k(a, X)(K + noise·W⁻¹)⁻¹k(X, b)."""

    kernel: Kernel
    points: Points
    weights: jax.Array
    noise: jax.Array
    lower: jax.Array
    """The Cholesky factor of √W K √W + noise·I."""

    def variance(self, x: Points, checked: bool = True) -> tuple[jax.Array, jax.Array]:
        """`(m,)` values, in O(mn²) time and blocks of rows, and which of them are accurate.

        Unless `checked`, their error is a few ε k(x, x), however small they are.
        """
        prior = diagonal_of(self.kernel, x)

        def plain(split: Split) -> jax.Array:
            def explained(band: Gram) -> jax.Array:
                left, right = split(band.matrix().T)
                return jnp.sum(left * right, axis=0)

            gram = Gram.between(self.kernel, x, self.points)
            return prior - gram.map_rows(explained, height=2 * tile_shape()[0])

        def find() -> tuple[jax.Array, jax.Array]:
            values, accurate = plain(self._by_factor), jnp.ones(len(prior), bool)
            if checked:
                values, accurate = self._recomputed(x, values, prior)
            values = clipped(values, prior)
            return values, accurate | jnp.isnan(values)  # That is the kernel's fault.

        values, accurate = solve_apart(find)
        return with_derivative_of(lambda: plain(self._by_system()), values), accurate

    def covariance(self, x: Points) -> jax.Array:
        """`(m, m)`, to a few ε k(x, x)."""
        cross, prior = Gram.between(self.kernel, x, self.points).matrix().T, gram_of(self.kernel, x)

        def plain(split: Split) -> jax.Array:
            left, right = split(cross)
            matrix = prior - matmul(left.T, right)
            return (matrix + matrix.T) / 2

        matrix = jax.lax.stop_gradient(plain(self._by_factor))
        diagonal = clipped(jnp.diag(matrix), jnp.diag(prior))
        matrix = jnp.where(jnp.eye(count(x), dtype=bool), diagonal[None], matrix)
        return with_derivative_of(lambda: plain(self._by_system()), matrix)

    def resolves(self, variances: jax.Array, errors: jax.Array) -> jax.Array:
        """Whether `errors` are within 1% of the variance of the most precise observation."""
        return ~(errors > TOLERABLE_ERROR * (variances + self.noise / self.weights.max()))

    def conditioning(self, key: jax.Array, prior: jax.Array) -> jax.Array:
        """The coefficients that condition draws of the prior, `(n, k)` at the points, on y = 0."""
        return -self._system().inverse(noisy(key, prior, self.weights, self.noise))

    def _by_factor(self, cross: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights, lower, cross = jax.lax.stop_gradient((self.weights, self.lower, cross))
        whitened = solve_lower(lower, jnp.sqrt(weights)[:, None] * cross)
        return whitened, whitened

    def _system(self) -> WeightedSystem:
        gram = gram_of(self.kernel, self.points)
        return Factorization(gram, self.weights, self.noise, self.lower).as_system()

    def _by_system(self) -> Split:
        system = self._system()
        return lambda cross: (cross, system.inverse(self.weights[:, None] * cross))

    def _recomputed(self, x: Points, values: jax.Array, prior: jax.Array) -> tuple[Any, Any]:
        """`values`, with those that may have cancelled computed again, and which are accurate."""
        eps = jnp.finfo(values.dtype).eps
        condition = jnp.max(self.weights * diagonal_of(self.kernel, self.points)) / self.noise
        errors = eps * (ROUNDINGS * prior + condition * values)
        doubtful = (errors > 3 * ACCURACY * values) | (values < 0)
        better, errors = jax.lax.cond(
            batch_any(doubtful), lambda: self._by_distances(x), lambda: (values, errors)
        )
        return jnp.where(doubtful, better, values), ~doubtful | self.resolves(better, errors)

    def _by_distances(self, x: Points) -> tuple[jax.Array, jax.Array]:
        """The variance as the mean square of f(x) - Σ hᵢyᵢ, and its likely error.

        The best h minimises that, so its own error hardly shows. In terms of the squared distances
        d in feature space it is h·d(x, X) - hᵀd(X, X)h / 2 + (1 - Σh)(k(x, x) - Σ hᵢk(xᵢ, xᵢ))
        + noise·Σ hᵢ²/wᵢ, and beside the data each of these is small.
        """
        kernel, points, roots = self.kernel, self.points, jnp.sqrt(self.weights)[:, None]
        working = for_differences(kernel, points, self.weights)
        working = with_levels(working, map(jnp.ones_like, levels_of(working)))  # However narrow.
        own, priors = diagonal_of(working, points), diagonal_of(kernel, points)

        def distances(some: Points) -> tuple[jax.Array, jax.Array]:
            """`(n, b)`, and the squares of the sizes that went into them."""
            values = Gram.between(working, points, some).with_differences().matrix()
            squared = (own[:, None] - values) + (diagonal_of(working, some)[None] - values)
            return squared, values**2 + squared**2

        among, sizes = distances(points)

        def of_block(some: Points) -> tuple[jax.Array, jax.Array]:
            cross = roots * Gram.between(kernel, points, some).with_differences().matrix()
            scaled, prior = solve_factored(self.lower, cross), diagonal_of(kernel, some)
            h, (beside, near) = roots * scaled, distances(some)
            rest = 1 - h.sum(axis=0)
            level = rest * prior + jnp.sum(h * (prior[None] - priors[:, None]), axis=0)
            values = jnp.sum(h * (beside - matmul(among, h) / 2) + self.noise * scaled**2, axis=0)
            eps, h = jnp.finfo(h.dtype).eps, h**2
            squares = jnp.sum(h * (4 * near + matmul(sizes, h)), axis=0) + level**2
            # Rounding gave h a residual of ε·cross, which counts squared.
            missed = solve_lower(self.lower, eps * cross * hashed_noise(h.shape, 0, h.dtype))
            summed = 1.5 * eps * jnp.sqrt(squares)  # The worst of many points exceeds the typical.
            return values + rest * level, summed + 16 * jnp.sum(missed**2, axis=0)

        return map_blocks(of_block, x, 2 * tile_shape()[0])


def checked_covariance(posterior: Any, x: Points) -> tuple[jax.Array, jax.Array]:
    """`covariance` with `variance` on its diagonal, and which entries are accurate."""
    (variances, accurate), diagonal = posterior.variance(x), jnp.eye(count(x), dtype=bool)
    prior = jnp.sqrt(diagonal_of(posterior.kernel, x))
    errors = ROUNDINGS * jnp.finfo(prior.dtype).eps * prior[:, None] * prior[None]
    accurate = jnp.where(
        diagonal, accurate[None], posterior.resolves(jnp.nanmax(variances), errors)
    )
    return jnp.where(diagonal, variances[None], posterior.covariance(x)), accurate


def noisy(key: jax.Array, values: jax.Array, weights: jax.Array, noise: jax.Array) -> jax.Array:
    """`(n, k)` values as they would be observed, times the weights."""
    draws = by_row(safe_sqrt(noise * weights), normal(key, values.shape))
    return by_row(weights, values) + draws


def gram_of(kernel: Kernel, x: Points) -> jax.Array:
    return Gram.square(kernel, x).matrix()


def clipped(variance: jax.Array, prior: jax.Array) -> jax.Array:
    """Rounding may leave a variance just below 0. Far below, the kernel is not semidefinite."""
    return jnp.where(variance < -ACCURACY * prior, jnp.nan, jnp.where(variance < 0, 0, variance))


def on_points(
    core: Callable[..., Answer], model: Any, x: Points, *rest: Any, jointly: bool = False
) -> jax.Array:
    """Check new points for a model, and return `core(model, x, finite, *rest)`.

    Its values have a row for each point, unless it treats them `jointly`.
    """
    function: Function = model.function
    info: Info = model.info
    require_single(info)
    x, finite = check_points(function.kernel, "x", x, like=function.points)
    require_room_for_values(x, function.coefficients.shape[1:])
    if jointly:
        values, sound, accurate = core(padded(model, x, rest), x, finite, *rest)
    else:
        values, sound, accurate = on_new_points(core, model, x, finite, *rest)
    cause = (
        "Beside the data the variance is too far below the kernel's values for the precision. "
        "Fit with noisier or lighter observations or a smaller kernel, or enable jax_enable_x64."
    )
    require_accuracy("The model", accurate, cause, values)
    require_finite_result("The model", sound)
    return values


def evidence_error(system: Factorization, evidence: Any, precision: Any, rest: Any) -> jax.Array:
    """The likely error of a log likelihood, relative to it or to the number of rows.

    `rest` is the error of what it holds apart from -log det / 2.
    """
    rows = jnp.maximum(jnp.sum(system.weights > 0), 1)
    error = precision * system.cancellation().sum() + rest
    return jax.lax.stop_gradient(error / jnp.maximum(jnp.abs(evidence), rows))


def log_determinant(system: Factorization) -> jax.Array:
    """log det(√W K √W + ridge·I) over the rows of positive weight. It has all derivatives."""
    return _log_determinant(*system)


@jax.custom_jvp
def _log_determinant(_gram: Any, weights: jax.Array, _ridge: Any, lower: jax.Array) -> jax.Array:
    return 2 * jnp.sum(jnp.where(weights > 0, log(jnp.diag(lower)), 0))


@functools.partial(_log_determinant.defjvp, symbolic_zeros=True)
@exact_products
def _log_determinant_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """tr(J⁻¹dJ) for J = WK + ridge·I, less what the rows of weight 0 owe to the ridge."""
    gram, weights, ridge, _ = primals
    d_gram, d_weights, d_ridge, _ = (None if type(t) is SymbolicZero else t for t in tangents)
    eye, used = jnp.eye(len(gram), dtype=gram.dtype), weights > 0
    invert = functools.partial(Factorization(*primals).as_system().inverse, eye)

    if d_weights is None:  # The usual case, in which the symmetric inverse gives all at half cost.
        fixed_weights, lower = jax.lax.stop_gradient((weights, primals[3]))
        symmetric, roots = solve_factored(lower, eye), jnp.sqrt(fixed_weights)
        scaled = with_derivative_of(
            lambda: invert() * weights[None], roots[:, None] * symmetric * roots[None]
        )
        diagonal = with_derivative_of(lambda: jnp.diag(invert()), jnp.diag(symmetric))
        tangent = jnp.zeros((), gram.dtype)
    else:
        inverse = invert()
        scaled, diagonal = inverse * weights[None], jnp.diag(inverse)
        tangent = jnp.sum(gram * inverse, axis=0) @ d_weights
    if d_gram is not None:
        tangent += jnp.sum(scaled * d_gram)
    if d_ridge is not None:
        tangent += jnp.sum(diagonal - jnp.where(used, 0, 1 / ridge)) * d_ridge
    return _log_determinant(*primals), tangent
