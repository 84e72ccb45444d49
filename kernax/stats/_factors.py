"""Statistics from explicit features, for kernels whose Gram matrix is ABᵀ at no cost.

They take time linear in the rows. But they subtract what the sums over pairs leave out, so each
also says whether its digits can be trusted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, as_matrix
from kernax._core.status import nan_unless
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import even_size, slice_rows, sum_blocks
from kernax._core.transforms.compile import exact_products
from kernax.kernels import Kernel, Linear, Scaled
from kernax.kernels._internal import ACCURATE, Gram, is_radial
from kernax.stats._pairs import FEW_ROWS, pairs_of

Outcome = tuple[jax.Array, jax.Array, jax.Array]
"""A statistic, whether the input left it finite, and its relative error."""
Moments = list[tuple[jax.Array, jax.Array, jax.Array]]

# A difference is trusted if it is at least this share of its terms.
_LEAST_SHARE = 2.0**-10


class Features(NamedTuple):
    """K = c ABᵀ for `(n, p)` A and B."""

    factors: tuple[jax.Array, ...]
    """A and B, or one matrix if they are the same."""
    origins: tuple[jax.Array, ...]
    """Their means but for rounding, on which no statistic depends."""
    multiple: ArrayLike
    """c, which would round the points if it met them before they were centred."""
    trusted: ArrayLike

    def centered(self) -> tuple[jax.Array, jax.Array]:
        parts = [a - origin[None] for a, origin in zip(self.factors, self.origins, strict=True)]
        return parts[0], parts[-1]


def is_linear(kernel: Kernel) -> bool:
    return is_linear(kernel.kernel) if type(kernel) is Scaled else type(kernel) is Linear


def features_of(kernel: Kernel, x: Points, weights: jax.Array) -> Features | None:
    """None if the kernel has none, or if the rows are too few for them to pay."""
    if len(weights) <= FEW_ROWS or is_radial(kernel) or not jax.eval_shape(_factors, kernel, x):
        return None
    shares, multiple = weights / weights.sum(), 1.0
    while type(scaled := kernel) is Scaled:
        kernel, multiple = scaled.kernel, multiple * scaled.factor
    factors: Any
    trusted: ArrayLike
    if type(kernel) is Linear:  # Nothing has been rounded.
        factors, trusted = (as_matrix(x),), True
    else:
        pairs = pairs_of(kernel, x, weights)
        factors = pairs.gram.factors()
        trusted = pairs.valid & (pairs.resolution.blur(shares) <= ACCURATE)
    origins = jax.lax.stop_gradient(tuple(shares @ part for part in factors))
    return Features(factors, origins, multiple, trusted)


def mmd_of(
    features: Features, weights: jax.Array, in_x: jax.Array, unbiased: bool
) -> tuple[jax.Array, jax.Array]:
    """‖μx - μy‖², less the variance of each mean if `unbiased`, and whether to trust it."""
    member = jnp.stack([in_x, ~in_x]) * weights[None]
    totals = member.sum(axis=1)
    shares, (a, b) = member / totals[:, None], features.centered()
    left, right = shares @ a, shares @ b
    value = size = (left[0] - left[1]) @ (right[0] - right[1])
    if unbiased:
        lengths = jnp.sum(left * right, axis=1)
        value -= jnp.sum((shares @ jnp.sum(a * b, axis=1) - lengths) / (totals - 1))
        size += jnp.sum(lengths / (totals - 1))
    value, size = features.multiple * value, features.multiple * size
    return value, features.trusted & _survives_cancellation(value, size)


def hsic_of(
    of_x: Features, of_y: Features, weights: jax.Array, unbiased: bool
) -> tuple[jax.Array, jax.Array]:
    """The squared norm of the features' cross-covariance, and whether to trust it."""
    total = weights.sum()
    shares = weights / total
    moments = _moments_in_blocks(of_x, of_y, shares)
    products, of_means = zip(*((ab, jnp.outer(a, b)) for ab, a, b in moments), strict=True)
    value = jnp.sum((products[0] - of_means[0]) * (products[-1] - of_means[-1]))
    size = value + jnp.sum(of_means[0] * of_means[-1])
    if unbiased:
        own_x, own_y = (_centered_diagonal(features, shares) for features in (of_x, of_y))
        own = shares @ (own_x * own_y) - (shares @ own_x) * (shares @ own_y) / (total - 1)
        value = (value - own / (total - 2)) / (1 - 3 / total)
    value, size = (of_x.multiple * part * of_y.multiple for part in (value, size))
    return value, of_x.trusted & of_y.trusted & _survives_cancellation(value, size)


def or_pairs(
    by_pairs: Callable[[], Outcome], value: jax.Array, trusted: ArrayLike, valid: ArrayLike
) -> Outcome:
    """The outcome for a trusted value. Any other is left to the sum over pairs."""
    outcome = nan_unless(valid, value), jnp.asarray(valid), jnp.zeros_like(value)
    # Without the checkpoint, the usual branch would fill the other's residuals with zeros.
    by_pairs = jax.checkpoint(by_pairs, prevent_cse=False)
    return jax.lax.cond(batch_any(valid & ~trusted), by_pairs, lambda: outcome)


def _factors(kernel: Kernel, x: Points) -> Any:
    return Gram.between(kernel, x, x).factors()


def _moments(of_x: Features, of_y: Features, shares: jax.Array) -> Moments:
    """E abᵀ, E a and E b for the left factors a and b, and then the right ones if they differ."""
    sides = [*zip(of_x.centered(), of_y.centered(), strict=True)]
    found = []
    for a, b in sides[: max(len(of_x.factors), len(of_y.factors))]:
        weighted = b * shares[:, None]
        found.append((matmul(a.T, weighted), shares @ a, jnp.ones_like(shares) @ weighted))
    return found


@jax.custom_jvp
def _moments_in_blocks(of_x: Features, of_y: Features, shares: jax.Array) -> Moments:
    """Fresh memory for centred copies of all the rows would cost as much as their product."""
    n = len(shares)
    size = even_size(n, 4 * tile_shape()[0])

    def of_block(start: jax.Array) -> Moments:
        first = jnp.minimum(start, n - size)  # The last block overlaps the one before it.
        a, b, some = slice_rows((of_x.factors, of_y.factors, shares), first, size)
        some = jnp.where(first + jnp.arange(size) < start, 0, some)
        return _moments(of_x._replace(factors=a), of_y._replace(factors=b), some)

    return sum_blocks(of_block, np.arange(0, n, size, dtype=np.int32))


# Backwards, each block would add an array as large as all the rows.
_moments_in_blocks.defjvp(exact_products(lambda *both: jax.jvp(_moments, *both)))


def _centered_diagonal(features: Features, shares: jax.Array) -> jax.Array:
    a, b = features.centered()
    with_mean = a @ (shares @ b)
    return jnp.sum(a * b, axis=1) - 2 * with_mean + shares @ with_mean


def _survives_cancellation(value: jax.Array, terms: jax.Array) -> jax.Array:
    limits = jnp.finfo(value.dtype)
    return (abs(value) > _LEAST_SHARE * terms + limits.tiny / limits.eps) & jnp.isfinite(value)
