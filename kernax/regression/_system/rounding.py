"""How far rounding may move the predictions of (K + ridge·W⁻¹)α = y. Nothing is differentiated.

A small residual proves nothing, since K itself is rounded. That moves each (Kα)ᵢ by about
ε‖Kᵢ∘α‖, as noise in y would, and beside the data the fit magnifies such noise.
"""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.numerics.sampling import hashed_noise
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.batching import batch_any
from kernax.linalg._internal import ACCURACY, Operator, by_row


def outcome(valid: Any, error: jax.Array, steps: Any = 0) -> Info:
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
    y = jnp.abs(y).reshape(len(y), -1)
    sizes = jnp.max(y, axis=0, keepdims=True, where=weights[:, None] > 0, initial=0)
    return jnp.where(sizes > 0, sizes, 1)


def felt(residual: jax.Array, weights: jax.Array, ridge: Any, diagonal: jax.Array) -> jax.Array:
    """The part of each row's residual that reaches its fitted value."""
    shares = jnp.fmin(1, weights * jnp.abs(diagonal) / ridge)
    return jnp.where(weights[:, None] > 0, by_row(shares, residual), 0)


def misfit_of(
    gram: jax.Array,
    rounded: jax.Array,
    weights: jax.Array,
    ridge: jax.Array,
    y: jax.Array,
    alpha: jax.Array,
    precision: Any,
) -> jax.Array:
    """`(n, k)` noise in y, over max |y|, that does what rounding did. It has the residual's signs.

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
    residual = felt(residual, weights, ridge, jnp.diag(gram))
    return jnp.where(residual < 0, -1, 1) * jnp.maximum(noise, jnp.abs(residual))


def prediction_error(
    misfit: jax.Array,
    weights: jax.Array,
    ridge: jax.Array,
    diagonal: jax.Array,
    condition: jax.Array,
    solve: Operator,
) -> jax.Array:
    """The likely error that `misfit` leaves among and beside the data, in the worst output.

    For B = √W K √W + ridge·I, `condition` is about the largest Bᵢᵢ(B⁻¹)ᵢᵢ, and `solve` applies
    B⁻¹, or gives NaN. The factors are fitted to errors measured against float64.
    """
    weights, ridge, diagonal, condition = jax.lax.stop_gradient(
        (weights, ridge, diagonal, condition)
    )
    used, largest = weights > 0, jnp.abs(misfit).max()
    typical = jnp.sqrt(jnp.mean(misfit**2, axis=0, where=used[:, None]))
    bound = typical.max() * jnp.sqrt(condition) / 2

    def combined(beside: jax.Array) -> jax.Array:
        """Among the data the magnification stays small, and the worst place counts a third."""
        return jnp.hypot(1.3 * largest, jnp.clip(5 * largest, 0.25 * beside, 0.7 * beside))

    def measured() -> jax.Array:
        """The bound needs eigenvalues near the ridge, which a kernel of low rank lacks.

        So fit the misfit, and others like it: a function f is nowhere above ‖f‖ √k(x, x).
        """
        worst = jnp.sum(jnp.where(jnp.arange(len(typical)) == typical.argmax(), misfit, 0), axis=1)
        signs = jnp.sign(hashed_noise((len(worst), 5), 0, worst.dtype)).at[:, 0].set(1)
        probes = by_row(jnp.sqrt(weights) * worst, signs)
        fitted = probes - ridge * solve(probes)
        norms = jnp.abs(jnp.sum(fitted * solve(fitted), axis=0))
        reach = jnp.max(diagonal, where=used, initial=0)
        return jnp.fmin(bound, jnp.sqrt(reach * jnp.maximum(norms[0], norms[1:].mean())))

    beside = jax.lax.cond(batch_any(combined(bound) > ACCURACY), measured, lambda: bound)
    error = combined(jnp.where(combined(bound) > ACCURACY, beside, bound))
    return jnp.where(jnp.isnan(misfit).any() | jnp.isnan(error + bound), jnp.inf, error)
