"""Statistics from explicit features, for kernels whose Gram matrix is ABᵀ at no cost.

They take time linear in the rows. But they subtract what the sums over pairs leave out, so each
also says whether its digits can be trusted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._core.batching import batch_any
from kernax._core.points import Points
from kernax._core.status import nan_unless
from kernax.kernels._algebra import Scaled
from kernax.kernels._dot_product import Linear
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import recentered
from kernax.kernels._gram.resolution import ACCURATE
from kernax.kernels._kernel import Kernel, is_radial
from kernax.stats._pairs import FEW_ROWS, pairs_of

Outcome = tuple[jax.Array, Any, Any]

# A difference is trusted if it is at least this share of its terms.
_LEFT = 2.0**-10


class Features(NamedTuple):
    """K = ABᵀ for `(n, p)` A and B, whose means are 0 but for rounding."""

    left: jax.Array
    right: jax.Array
    trusted: Any

    @property
    def diagonal(self) -> jax.Array:
        return jnp.sum(self.left * self.right, axis=1)


def is_linear(kernel: Kernel) -> bool:
    return is_linear(kernel.kernel) if type(kernel) is Scaled else type(kernel) is Linear


def features_of(kernel: Kernel, x: Points, weights: jax.Array) -> Features | None:
    """None if the kernel has none, or if the rows are too few for them to pay."""
    if len(weights) <= FEW_ROWS or is_radial(kernel) or not jax.eval_shape(_factors, kernel, x):
        return None
    if is_linear(kernel):  # Its points are centred before anything is rounded.
        return Features(*_factors(recentered(kernel, x, weights), x), True)
    pairs, shares = pairs_of(kernel, x, weights), weights / weights.sum()
    factors: Any = pairs.gram.factors()
    left, right = (part - jax.lax.stop_gradient(shares @ part)[None] for part in factors)
    return Features(left, right, pairs.valid & (pairs.resolution.blur(shares) <= ACCURATE))


def mmd_of(
    features: Features, weights: jax.Array, in_x: jax.Array, unbiased: bool
) -> tuple[jax.Array, jax.Array]:
    """‖μx - μy‖², less the variance of each mean if `unbiased`, and whether to trust it."""
    member = jnp.stack([in_x, ~in_x]) * weights[None]
    totals = member.sum(axis=1)
    shares = member / totals[:, None]
    left, right = shares @ features.left, shares @ features.right
    value = size = (left[0] - left[1]) @ (right[0] - right[1])
    if unbiased:
        lengths = jnp.sum(left * right, axis=1)
        value -= jnp.sum((shares @ features.diagonal - lengths) / (totals - 1))
        size += jnp.sum(lengths / (totals - 1))
    return value, features.trusted & _stands_out(value, size)


def hsic_of(
    of_x: Features, of_y: Features, weights: jax.Array, unbiased: bool
) -> tuple[jax.Array, jax.Array]:
    """The squared norm of the features' cross-covariance, and whether to trust it."""
    total = weights.sum()
    shares = weights / total

    def moments(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        weighted = b * shares[:, None]
        return matmul(a.T, weighted), jnp.outer(shares @ a, jnp.ones_like(shares) @ weighted)

    left, left_means = right, right_means = moments(of_x.left, of_y.left)
    if of_x.right is not of_x.left or of_y.right is not of_y.left:
        right, right_means = moments(of_x.right, of_y.right)
    value = jnp.sum((left - left_means) * (right - right_means))
    size = value + jnp.sum(left_means * right_means)
    if unbiased:
        own_x, own_y = (_centered_diagonal(features, shares) for features in (of_x, of_y))
        own = shares @ (own_x * own_y) - (shares @ own_x) * (shares @ own_y) / (total - 1)
        value = (value - own / (total - 2)) / (1 - 3 / total)
    return value, of_x.trusted & of_y.trusted & _stands_out(value, size)


def or_else(by_pairs: Callable[[], Outcome], value: jax.Array, trusted: Any, valid: Any) -> Outcome:
    """The outcome for a trusted value. Any other is left to the sum over pairs and its audit."""
    outcome = nan_unless(valid, value), jnp.asarray(valid), jnp.zeros_like(value)
    # Without the checkpoint, the usual branch would fill the other's residuals with zeros.
    by_pairs = jax.checkpoint(by_pairs, prevent_cse=False)
    return jax.lax.cond(batch_any(valid & ~trusted), by_pairs, lambda: outcome)


def _factors(kernel: Kernel, x: Points) -> Any:
    return Gram.between(kernel, x, x).factors()


def _centered_diagonal(features: Features, shares: jax.Array) -> jax.Array:
    with_mean = features.left @ (shares @ features.right)
    return features.diagonal - 2 * with_mean + shares @ with_mean


def _stands_out(value: jax.Array, terms: jax.Array) -> jax.Array:
    limits = jnp.finfo(value.dtype)
    return (abs(value) > _LEFT * terms + limits.tiny / limits.eps) & jnp.isfinite(value)
