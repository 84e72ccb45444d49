"""The maximum mean discrepancy between two samples."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike, as_key, is_traced
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.sparse import Sparse
from kernax._core.inputs.weights import without_removed
from kernax._core.numerics.select import spaced_rows
from kernax._core.record import records_in
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    ACCURATE,
    Gram,
    is_tolerable,
    lowered,
    of_symmetric,
    resolution,
    sum_over_pairs,
    takes_points,
)
from kernax.rkhs import Function
from kernax.stats._factors import Outcome, features_of, is_linear, mmd_of, or_pairs
from kernax.stats._inputs import TwoSamples, check_two_samples, reported
from kernax.stats._pairs import FEW_ROWS, Pairs, is_held_whole, off_diagonal, pairs_of, usable
from kernax.stats._permutations import shuffled_first


@takes_points("x", "y", centered=True)
def mmd(
    kernel: Kernel,
    x: Points,
    y: Points,
    *,
    unbiased: bool = True,
    weights_x: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
) -> jax.Array:
    """The squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y).

    The unbiased estimate leaves out the pairs of a point with itself, and may be negative. The
    biased one is the squared distance between the samples' mean embeddings. For m and n points it
    takes (m + n)²/2 kernel values and O(m + n) memory, and so does its gradient. See Gretton,
    Borgwardt, Rasch, Schölkopf and Smola, A Kernel Two-Sample Test, JMLR 13 (2012).

    >>> print(f"{kx.stats.mmd(kx.kernels.Gaussian(), [0.0, 1.0], [0.0, 1.0]):.4f}")
    -0.3935
    """
    checks, unbiased = Checks(), as_flag("unbiased", unbiased)
    samples = check_two_samples(checks, x, y, weights_x, weights_y, unbiased, kernel=kernel)
    return reported("mmd", *_mmd(kernel, samples.padded(kernel), unbiased, checks.valid))


@takes_points("x", "y", centered=True)
def linear_time_mmd(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    y: Points,
    *,
    weights_x: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
) -> jax.Array:
    """An estimate of `mmd` from O(m + n) pairs of points.

    Both samples are shuffled, so their order does not matter, and each point meets its neighbours
    in the shuffles. Its mean over keys is the unbiased `mmd`: exactly if the positive weights in
    each sample are equal, and otherwise as the samples grow. Its error falls like 1/√n even when
    the distributions are equal, where that of `mmd` falls like 1/n. See section 6 of Gretton,
    Borgwardt, Rasch, Schölkopf and Smola, A Kernel Two-Sample Test, JMLR 13 (2012).

    >>> kx.stats.linear_time_mmd(jax.random.key(0), kx.kernels.Linear(), [1, 1], [4, 4])
    Array(9., dtype=float32)
    """
    checks = Checks()
    samples = check_two_samples(checks, x, y, weights_x, weights_y, kernel=kernel)
    outcome = _linear_time_mmd(as_key(key), kernel, samples, checks.valid)
    return reported("linear_time_mmd", *outcome)


@takes_points("x", "y", centered=True)
def mmd_witness(
    kernel: Kernel,
    x: Points,
    y: Points,
    *,
    weights_x: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
) -> Function:
    """f = E k(·, x) - E k(·, y), which is positive where x is the denser sample.

    No function of its norm has a larger difference between its means over x and y. That difference
    is ‖f‖², the biased `mmd`. For `Linear` its points are centred, and a kernel that is very wide
    for them loses its constant part, outside `jit` and `vmap`. Both leave f as it is. See
    Gretton, Borgwardt, Rasch, Schölkopf and Smola, A Kernel Two-Sample Test, JMLR 13 (2012).

    >>> kx.stats.mmd_witness(kx.kernels.Linear(), [2.0, 4.0], [1.0])([1.0, -1.0])
    Array([ 2., -2.], dtype=float32)
    """
    checks = Checks()
    samples = check_two_samples(checks, x, y, weights_x, weights_y, kernel=kernel, unbiased=False)
    witness, finite, error = _witness(kernel, samples, checks.valid, lower=False)
    if not is_traced(error) and error > ACCURATE:
        witness, finite, error = _witness(kernel, samples, checks.valid, lower=True)
        kernel = witness.kernel
    return reported("mmd_witness", witness.replace(kernel=kernel), finite, error)


@compiled("unbiased")
def _mmd(kernel: Kernel, samples: TwoSamples, unbiased: bool, valid: ArrayLike) -> Outcome:
    points, weights, in_x = samples.pooled()
    by_pairs = partial(_by_pairs, kernel, samples, unbiased, valid)
    if (features := features_of(kernel, points, weights)) is None:
        return by_pairs()
    return or_pairs(by_pairs, *mmd_of(features, weights, in_x, unbiased), valid)


def _by_pairs(kernel: Kernel, samples: TwoSamples, unbiased: bool, valid: ArrayLike) -> Outcome:
    points, weights, in_x = samples.pooled()
    gram = pairs_of(kernel, points, weights)
    common = _common_part(gram.distinct, samples)
    gram = gram._replace(shift=jnp.full_like(weights, common / 2))

    totals = samples.totals(in_x)
    shares, within = weights / totals, totals / (totals - unbiased)

    def term(tile: Gram, left: Any, right: Any) -> jax.Array:
        (share, in_x, within), (other_share, other_in_x, _) = left, right
        sign = jnp.where(in_x[:, None] == other_in_x[None, :], within[:, None], -1)
        return jnp.sum(share * jnp.sum(tile.block() * sign * other_share[None, :], axis=1))

    if len(weights) > FEW_ROWS and is_held_whole(gram.gram, max(map(count, samples[:2]))):
        value = _by_blocks(gram.gram.kernel, samples, common, unbiased)
    else:
        value = gram.distinct.unguarded(
            lambda g: sum_over_pairs(term, (g,), (shares, in_x, within))
        )
    value += jnp.sum(shares * (weights - unbiased) / (totals - unbiased) * gram.diagonal)
    return _outcome(value if unbiased else jnp.maximum(value, 0), gram, shares, valid)


def _by_blocks(kernel: Kernel, samples: TwoSamples, common: ArrayLike, unbiased: bool) -> jax.Array:
    """The sum over distinct pairs, as xx, yy and xy, so that `grad` can skip a constant sample."""
    x, _ = usable(kernel, samples.x, samples.weights_x)
    y, _ = usable(kernel, samples.y, samples.weights_y)
    of_x, of_y = (weights / weights.sum() for weights in (samples.weights_x, samples.weights_y))
    across = (Gram.between(kernel, x, y).block() - common) @ of_y
    # The three means are nearly equal, and would be rounded before they cancel.
    level = jax.lax.stop_gradient(of_x @ across)

    def mean(gram: Gram, rest: Any) -> jax.Array:
        weights, level = rest
        others = weights / (weights.sum() - unbiased)
        return weights / weights.sum() @ (gram.block() @ others - level)

    def within(points: Points, weights: jax.Array) -> jax.Array:
        shift = jnp.full_like(weights, common / 2)
        gram = off_diagonal(Gram.between(kernel, points, points), shift)
        return of_symmetric(mean, (gram,), (weights, level))

    return within(x, samples.weights_x) + within(y, samples.weights_y) - 2 * of_x @ (across - level)


@compiled()
def _linear_time_mmd(key: jax.Array, kernel: Kernel, samples: TwoSamples, valid: Any) -> Outcome:
    points, weights, in_x = samples.pooled()
    gram = pairs_of(kernel, points, weights)
    member = jnp.stack([in_x, ~in_x])
    live, longest = member & (weights > 0)[None, :], max(count(samples.x), count(samples.y))
    sizes = live.sum(axis=1)

    # Both shuffles are read round and round, as far as the longer one goes.
    steps = jnp.arange(longest)
    orders = jax.vmap(shuffled_first, (None, 0, 0))(key, jnp.arange(2), live)
    this, following = (
        jnp.take_along_axis(orders, (steps[None, :] + ahead) % sizes[:, None], axis=1)
        for ahead in (0, 1)
    )
    # The pairs (x, x'), (y, y'), (x, y') and (y, x'). Between them a point's own effect cancels.
    first, second = jnp.concatenate([this, this]), jnp.concatenate([following, following[::-1]])
    pairs = first.reshape(-1, 1), second.reshape(-1, 1)
    value_of = jax.vmap(lambda pair: gram.distinct.take(*pair).block())
    values = map_blocks(value_of, pairs, tile_shape()[0])

    totals = samples.totals(in_x)
    shares = weights / totals
    masses = jnp.where((steps < sizes.max())[None, :], shares[first] * shares[second], 0)
    means = jnp.sum(masses * values.reshape(masses.shape), axis=1) / masses.sum(axis=1)

    # The pairs among the copies of one row are few enough to count exactly.
    repeats = shares * (weights - 1) / (totals - 1)
    own = jnp.where(member, repeats[None, :], 0)
    value = own.sum(axis=0) @ gram.diagonal + (1 - own.sum(axis=1)) @ means[:2] - means[2:].sum()
    return _outcome(value, gram, shares, valid)


def _outcome(value: jax.Array, gram: Pairs, shares: jax.Array, valid: ArrayLike) -> Outcome:
    value, error = nan_unless(valid & gram.valid, value), gram.resolution.blur(shares)
    return nan_unless(is_tolerable(error), value), jnp.isfinite(value), error


@compiled("lower")
def _witness(
    kernel: Kernel, samples: TwoSamples, valid: ArrayLike, lower: bool
) -> tuple[Function, Any, Any]:
    points, weights, in_x = samples.pooled()
    points, finite = usable(kernel, points, weights)
    valid &= finite
    if is_linear(kernel) and not records_in(points, Sparse):
        # The coefficients add up to 0 but for rounding, which an offset would multiply.
        def centered(part: jax.Array) -> jax.Array:
            mean = jax.lax.stop_gradient(weights / weights.sum() @ as_matrix(part))
            return part - mean.reshape(1, *part.shape[1:])

        points = jax.tree.map(centered, points)
    kernel = lowered(kernel, points, weights) if lower else kernel
    shares = jnp.where(in_x, weights, -weights) / samples.totals(in_x)
    error = resolution(Gram.square(kernel, points), points, weights).blur(jnp.abs(shares))
    points = without_removed(points, weights)
    return Function(kernel, points, nan_unless(valid & is_tolerable(error), shares)), valid, error


def _common_part(gram: Gram, samples: TwoSamples) -> jax.Array:
    """A constant, from 8 × 8 values across the samples, to subtract before the sums cancel."""

    def some_rows(weights: jax.Array) -> jax.Array:
        places = spaced_rows(weights, 8)
        return jnp.where(weights[places] > 0, places, weights.argmax())

    i, j = some_rows(samples.weights_x), count(samples.x) + some_rows(samples.weights_y)
    values = jax.lax.stop_gradient(gram.with_differences().take(i, j).block())
    return jnp.clip(0, values.min(), values.max())
