"""The weight that a smoother gives to each fitted row, at each point where it is asked."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import exp, log
from kernax.kernels._internal import Gram

# Only a row of weight 0 can outweigh the best. Its value must stay finite, to count as 0.
_LARGEST_EXPONENT = 60
# A row this far below the best, in logarithms, does not compete with it.
_NEGLIGIBLE = 16
# The share of a weight that rounding may get wrong, and of all weight that may be negative.
_WEIGHT_ERROR, _NEGATIVE = 1e-2, 1e-4
_REFINEMENTS = 8


def local_shares(band: Gram, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`(m, n)` values wⱼ k(aᵢ, xⱼ), scaled to sum to 1 in each row, and which rows are sound."""
    limits, weights = jnp.finfo(weights.dtype), (weights / weights.max())[None, :]
    live, logs = weights > 0, band.log_block()
    if logs is None:
        values = band.block()
        best = jax.lax.stop_gradient(jnp.max(values, axis=1, where=live, initial=0))
        terms = values / jnp.where(best > 0, best, 1)[:, None] * weights
        # Below this, values that matter may have become 0.
        sound = best * terms.sum(axis=1) > limits.tiny / limits.eps
        sound &= jnp.minimum(terms, 0).sum(axis=1) >= -_NEGATIVE * terms.sum(axis=1)
    else:
        best = jax.lax.stop_gradient(jnp.max(logs, axis=1, where=live, initial=limits.min))
        logs -= best[:, None]
        terms = exp(jnp.minimum(logs, _LARGEST_EXPONENT)) * weights
        # From very far away, rounding makes all rows look equally near.
        error = 2 * limits.eps * jnp.abs(best)
        heights = jax.lax.stop_gradient(jnp.where(live, logs + log(weights), -jnp.inf))
        cutoff = heights.max(axis=1) - _NEGLIGIBLE - 4 * error
        sound = (error < _WEIGHT_ERROR) | (jnp.sum(heights > cutoff[:, None], axis=1) == 1)
    total = terms.sum(axis=1)
    return terms / jnp.where(total > 0, total, 1)[:, None], sound & (total > 0)


def linear_prediction(
    shares: jax.Array, x: jax.Array, y: jax.Array, point: jax.Array, units: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The value at `point` of the weighted least-squares plane, and whether the rows determine it.

    x is `(d, n)`, y is `(k, n)`, and `units` scales each feature to a range of about 1.
    """
    limits, identity = jnp.finfo(x.dtype), jnp.eye(len(x), dtype=x.dtype)
    heaviest, damping = shares.argmax(), 1000 * limits.eps

    def around_mean(values: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """By way of the heaviest row, so that its rounding cannot hide the light ones."""
        anchor = jax.lax.stop_gradient(values[:, heaviest])
        offset = jnp.sum((values - anchor[:, None]) * shares[None, :], axis=1)
        return values - anchor[:, None] - offset[:, None], anchor, offset

    def damped_inverse_root(u: jax.Array) -> jax.Array:
        root = jnp.linalg.cholesky((u * shares[None, :]) @ u.T + damping * identity)
        return jax.scipy.linalg.solve_triangular(root, identity, lower=True)

    u, anchor, offset = around_mean(x)
    u, gap = u * units[:, None], (point - anchor - offset) * units
    variances = jnp.sum(u * shares[None, :] * u, axis=1)
    # The floor keeps a variance that has nearly underflowed from passing for a direction.
    scales = jax.lax.stop_gradient(jax.lax.rsqrt(variances + limits.tiny**0.6))
    u, gap = u * scales[:, None], gap * scales

    # A covariance holds half the digits of a nearly singular design. So whiten it roughly first.
    rough = jax.lax.stop_gradient(damped_inverse_root(u))
    u = rough @ u
    fine = damped_inverse_root(u)

    def refine(left: jax.Array, _: Any) -> tuple[jax.Array, jax.Array]:
        step = fine.T @ (fine @ left)
        return damping * step, step

    # Each step undoes the damping further, except in directions in which the rows do not vary.
    # What is then left of the gap lies in those directions, and must be no more than rounding.
    left, steps = jax.lax.scan(refine, rough @ gap, length=_REFINEMENTS)
    stray = jnp.abs(left).max() * damping**0.5
    residuals, level, shift = around_mean(y)
    value = level + (shift + residuals @ (shares * (steps.sum(axis=0) @ u)))
    return value, stray < damping * (1 + jnp.abs(gap).max() / 10)
