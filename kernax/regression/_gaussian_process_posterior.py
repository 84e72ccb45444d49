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

from kernax._backend.arithmetic import log, matmul
from kernax._backend.dense import solve_factored, solve_lower
from kernax._backend.sizes import tile_shape
from kernax._core.arrays import is_traced
from kernax._core.compile import exact_products
from kernax._core.implicit import with_derivative_of
from kernax._core.points import Points, count
from kernax._core.status import Info, require_finite_result, require_single
from kernax._core.warn import PrecisionWarning, warn
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import diagonal_of
from kernax.kernels._inputs import check_points
from kernax.kernels._kernel import Kernel
from kernax.linalg._cholesky import ACCURACY, Factorization
from kernax.rkhs._function import Function

# A variance is the prior's less what is explained, which rounds by up to about 5ε of the prior's.
_LEAST_SHARE = 500


class Answer(NamedTuple):
    """What a model says of new points."""

    values: jax.Array
    sound: Any
    n_blurred: Any = 0
    """How many variances among the values rounding may have moved by 1%."""


class Posterior(NamedTuple):
    """The covariance k(a, b) - k(a, X)(K + noise·W⁻¹)⁻¹k(X, b)."""

    kernel: Kernel
    points: Points
    weights: jax.Array
    noise: jax.Array
    lower: jax.Array
    """The Cholesky factor of √W K √W + noise·I."""

    def variance(self, x: Points) -> jax.Array:
        """`(m,)`, in O(mn²) time and blocks of rows."""

        def explained(split: Callable[[jax.Array], Any]) -> jax.Array:
            def of_band(band: Gram) -> jax.Array:
                left, right = split(band.matrix().T)
                return jnp.sum(left * right, axis=0)

            return Gram.between(self.kernel, x, self.points).map_rows(
                of_band, height=2 * tile_shape()[0]
            )

        prior = diagonal_of(self.kernel, x)
        return _clipped(prior - self._by_either_split(explained), prior)

    def covariance(self, x: Points) -> jax.Array:
        """`(m, m)`."""
        cross = Gram.between(self.kernel, x, self.points).matrix().T

        def explained(split: Callable[[jax.Array], Any]) -> jax.Array:
            left, right = split(cross)
            return matmul(left.T, right)

        prior = gram_of(self.kernel, x)
        matrix = prior - self._by_either_split(explained)
        diagonal = _clipped(jnp.diag(matrix), jnp.diag(prior))
        return jnp.where(jnp.eye(count(x), dtype=bool), diagonal[None], (matrix + matrix.T) / 2)

    def _by_either_split(self, explained: Callable[[Any], jax.Array]) -> jax.Array:
        """`explained(split)`, where `split(C)` gives A and B with AᵀB = Cᵀ(K + noise·W⁻¹)⁻¹C."""

        def by_factor(cross: jax.Array) -> tuple[jax.Array, jax.Array]:
            weights, lower, cross = jax.lax.stop_gradient((self.weights, self.lower, cross))
            whitened = solve_lower(lower, jnp.sqrt(weights)[:, None] * cross)
            return whitened, whitened

        def differentiable() -> jax.Array:
            gram = gram_of(self.kernel, self.points)
            system = Factorization(gram, self.weights, self.noise, self.lower).as_system()
            return explained(lambda cross: (cross, system.inverse(self.weights[:, None] * cross)))

        return with_derivative_of(differentiable, jax.lax.stop_gradient(explained(by_factor)))


def gram_of(kernel: Kernel, x: Points) -> jax.Array:
    return Gram.between(kernel, x, x).matrix()


def _clipped(variance: jax.Array, prior: jax.Array) -> jax.Array:
    """Rounding may leave a variance just below 0. Far below, the kernel is not semidefinite."""
    return jnp.where(variance < -ACCURACY * prior, jnp.nan, jnp.where(variance < 0, 0, variance))


def count_blurred(model: Any, x: Points, variances: jax.Array) -> jax.Array:
    """The points with a variance that is lost in rounding. A failed fit has its status instead."""
    least = _LEAST_SHARE * jnp.finfo(variances.dtype).eps * diagonal_of(model.function.kernel, x)
    blurred = variances.reshape(count(x), -1) < least[:, None]
    return jnp.sum(blurred.any(axis=1) & model.info.converged)


def on_points(core: Callable[..., Answer], model: Any, x: Points, *rest: Any) -> jax.Array:
    """Check new points for a model, and return `core(model, x, finite, *rest)`."""
    function: Function = model.function
    info: Info = model.info
    require_single(info)
    x, finite = check_points(function.kernel, "x", x, like=function.points)
    values, sound, n_blurred = core(model, x, finite, *rest)
    require_finite_result("The model", sound)
    if not is_traced(n_blurred) and n_blurred:
        share = _LEAST_SHARE * jnp.finfo(values.dtype).eps
        warn(
            f"The variance at {n_blurred} of {count(x)} points is below {share:.0e} of the "
            "prior's, so rounding may have moved it by 1% or more. Use jax_enable_x64.",
            PrecisionWarning,
        )
    return values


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
