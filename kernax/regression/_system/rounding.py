"""How far rounding may move the predictions of (K + ridge·W⁻¹)α = y. Nothing is differentiated.

A small residual proves nothing, since K itself is rounded. That moves each (Kα)ᵢ by about
ε‖Kᵢ∘α‖, as noise in y would, and between the points the fit magnifies such noise.
"""

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.batching import batch_any
from kernax.linalg._internal import ACCURACY, Operator, by_row, column_sizes


def direct_info(valid: ArrayLike, error: jax.Array, steps: ArrayLike = 0) -> Info:
    """The `Info` of a direct solve with this likely relative error."""
    return make_info(
        valid=valid,
        converged=True,
        ill_conditioned=~(error <= ACCURACY),
        refused=~(error <= TOLERABLE_ERROR),
        steps=steps,
        residual=error,
    )


def target_sizes(y: jax.Array, weights: jax.Array) -> jax.Array:
    """`(1, k)`, the max |y| of each output over the rows in use, or 1 where that is 0."""
    return column_sizes(jnp.where(weights[:, None] > 0, y.reshape(len(y), -1), 0))


def effective_residual(
    residual: jax.Array, weights: jax.Array, ridge: ArrayLike, diagonal: jax.Array
) -> jax.Array:
    """The part of each row's residual that reaches its fitted value."""
    shares = jnp.fmin(1, weights * jnp.abs(diagonal) / ridge)
    return jnp.where(weights[:, None] > 0, by_row(shares, residual), 0)


def backward_error(
    gram: jax.Array,
    rounded: jax.Array,
    weights: jax.Array,
    ridge: jax.Array,
    y: jax.Array,
    alpha: jax.Array,
    precision: ArrayLike,
) -> jax.Array:
    """The `(n, k)` change δy / max |y| that has the effect of rounding, signed as the residual.

    `gram` is made from the kernel values `rounded`, whose relative error is `precision`.
    """
    gram, rounded, weights, ridge, y, alpha = jax.lax.stop_gradient(
        (gram, rounded, weights, ridge, y, alpha)
    )
    used, sizes = weights > 0, target_sizes(y, weights)
    y, alpha = (v.reshape(len(y), -1) / sizes for v in (y, alpha))
    unit = jnp.max(jnp.diag(rounded), where=used, initial=jnp.finfo(gram.dtype).tiny)
    squares = jnp.where(used[:, None] & used[None, :], rounded / unit, 0) ** 2
    noise = precision * jnp.sqrt(squares @ (unit * alpha) ** 2)
    residual = y - gram @ alpha - by_row(ridge / jnp.where(used, weights, 1), alpha)
    residual = effective_residual(residual, weights, ridge, jnp.diag(gram))
    return jnp.where(residual < 0, -1, 1) * jnp.maximum(noise, jnp.abs(residual))


def prediction_error(
    delta_y: jax.Array,
    weights: jax.Array,
    ridge: jax.Array,
    diagonal: jax.Array,
    condition: jax.Array,
    solve: Operator,
) -> jax.Array:
    """The likely error that `delta_y` causes at and near the data, in the worst output.

    For B = √W K √W + ridge·I, `condition` is about the largest Bᵢᵢ(B⁻¹)ᵢᵢ, and `solve` applies
    B⁻¹, or gives NaN. The factors are fitted to errors measured against float64.
    """
    weights, ridge, diagonal, condition = jax.lax.stop_gradient(
        (weights, ridge, diagonal, condition)
    )
    used, largest = weights > 0, jnp.abs(delta_y).max()
    typical = jnp.sqrt(jnp.mean(delta_y**2, axis=0, where=used[:, None]))
    bound = typical.max() * jnp.sqrt(condition) / 2

    def combined(beside: jax.Array) -> jax.Array:
        """The error at the data, where δy is hardly magnified, and a share of that `beside` it."""
        return jnp.hypot(1.3 * largest, jnp.clip(5 * largest, 0.25 * beside, 0.7 * beside))

    def measured() -> jax.Array:
        """`bound` is reached only with eigenvalues near the ridge, so a low rank does better.

        So fit δy, also with random signs, and use |f(x)| ≤ ‖f‖ √k(x, x).
        """
        worst = jnp.sum(jnp.where(jnp.arange(len(typical)) == typical.argmax(), delta_y, 0), axis=1)
        signs = jnp.sign(hashed_noise((len(worst), 5), 0, worst.dtype)).at[:, 0].set(1)
        probes = by_row(jnp.sqrt(weights) * worst, signs)
        fitted = probes - ridge * solve(probes)
        norms = jnp.abs(jnp.sum(fitted * solve(fitted), axis=0))
        reach = jnp.max(diagonal, where=used, initial=0)
        return jnp.fmin(bound, jnp.sqrt(reach * jnp.maximum(norms[0], norms[1:].mean())))

    beside = jax.lax.cond(batch_any(combined(bound) > ACCURACY), measured, lambda: bound)
    error = combined(jnp.where(combined(bound) > ACCURACY, beside, bound))
    return jnp.where(jnp.isnan(delta_y).any() | jnp.isnan(error + bound), jnp.inf, error)
