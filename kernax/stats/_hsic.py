"""The Hilbert-Schmidt independence criterion and its permutation test."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, as_key
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.points import Points, point_size
from kernax._core.status import nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax.kernels import Gaussian, Kernel
from kernax.kernels._internal import Gram, is_tolerable, of_symmetric, sum_over_pairs, takes_points
from kernax.stats._copies import as_copies
from kernax.stats._factors import Outcome, features_of, hsic_of, or_pairs
from kernax.stats._inputs import PairedSample, check_paired_sample, reported, require_total
from kernax.stats._pairs import (
    Pairs,
    centered,
    centering_shift,
    is_held_whole,
    pairs_of,
    shares_of,
    shifted_off_diagonal,
)
from kernax.stats._permutations import (
    UNRESOLVED,
    PermutationTest,
    as_n_permutations,
    is_varied,
    over_permutations,
    permutations,
    rank_test,
    tie_tolerance,
)

# Up to this many features, a Gaussian kernel's value is quicker to compute than to look up.
_FEW_FEATURES = 32


@takes_points(kernel="kernel_x", centered=True)
@takes_points("y", kernel="kernel_y", centered=True)
def hsic(
    kernel_x: Kernel,
    kernel_y: Kernel,
    x: Points,
    y: Points,
    *,
    unbiased: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The Hilbert-Schmidt independence criterion of the pairs (xᵢ, yᵢ): tr(KHLH) / n².

    K and L are the Gram matrices of x and y, and H centres them. It takes O(n²) kernel values
    and O(n) memory, and so does its gradient. The unbiased estimate needs n > 3,
    and may be negative. See Gretton, Fukumizu, Teo, Song, Schölkopf and Smola, A Kernel Statistical
    Test of Independence (2007), and Song, Smola, Gretton, Bedo and Borgwardt, JMLR 13 (2012).

    >>> linear = kx.kernels.Linear()
    >>> kx.stats.hsic(linear, linear, [0.0, 2.0], [0.0, 6.0])  # The covariance, squared.
    Array(9., dtype=float32)
    """
    checks, unbiased = Checks(), as_flag("unbiased", unbiased)
    sample = check_paired_sample(checks, kernel_x, kernel_y, x, y, weights)
    if unbiased:
        require_total(checks, "the sample", sample.weights, 3, "The unbiased HSIC")
    sample = sample.padded(kernel_x, kernel_y)
    return reported("hsic", *_hsic(kernel_x, kernel_y, sample, unbiased, checks.valid))


@takes_points(kernel="kernel_x", centered=True)
@takes_points("y", kernel="kernel_y", centered=True)
def cka(
    kernel_x: Kernel,
    kernel_y: Kernel,
    x: Points,
    y: Points,
    *,
    unbiased: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Centred kernel alignment: `hsic` of x and y, over the geometric mean of each with itself.

    It lies from 0 to 1, or if `unbiased` may be negative. With many features and few rows, the
    biased one is near 1 even for independent data. See Cortes, Mohri and Rostamizadeh, JMLR 13
    (2012), and Kornblith, Norouzi, Lee and Hinton, ICML 2019.

    >>> linear = kx.kernels.Linear()
    >>> print(f"{kx.stats.cka(linear, linear, [0, 1, 2], [0, 0, 3]):.2f}")  # r²
    0.75
    """
    checks, unbiased = Checks(), as_flag("unbiased", unbiased)
    sample = check_paired_sample(checks, kernel_x, kernel_y, x, y, weights)
    if unbiased:
        require_total(checks, "the sample", sample.weights, 3, "The unbiased CKA")
    sample = sample.padded(kernel_x, kernel_y)
    *outcome, varies = _cka(kernel_x, kernel_y, sample, unbiased, checks.valid)
    value = reported("cka", *outcome)
    Checks().require(varies, "cka is undefined, since a kernel sees all of its points as equal.")
    return value


@takes_points(kernel="kernel_x", centered=True)
@takes_points("y", kernel="kernel_y", centered=True)
def hsic_test(
    key: jax.Array,
    kernel_x: Kernel,
    kernel_y: Kernel,
    x: Points,
    y: Points,
    *,
    n_permutations: int = 999,
    weights: ArrayLike | None = None,
) -> PermutationTest:
    """Test whether x and y are independent, by ranking their `hsic` among shuffles of y.

    Weights are whole counts, and the test is that of the repeated rows. If those are independent,
    and y is independent of x, P(p_value ≤ α) ≤ α. The time is O(n² n_permutations), and the memory
    O(n) plus a cache of at most 256 MB. Where the Gram matrix of y exceeds that, `kernel_y` is
    computed anew for each permutation, so make it the cheaper kernel. See Gretton, Fukumizu, Teo,
    Song, Schölkopf and Smola, A Kernel Statistical Test of Independence (2007).

    >>> kernel, x = kx.kernels.Gaussian(), np.linspace(-2, 2, 40)
    >>> test = kx.stats.hsic_test(jax.random.key(0), kernel, kernel, x, x**2, n_permutations=99)
    >>> print(f"{test.p_value:.2f}")
    0.01
    """
    checks = Checks()
    sample = check_paired_sample(checks, kernel_x, kernel_y, x, y, weights)
    n_permutations = as_n_permutations(n_permutations)
    (x, y), weights = as_copies(checks, "weights", sample[:2], sample.weights)
    sample = PairedSample(x, y, weights)
    result = _test(as_key(key), kernel_x, kernel_y, sample, n_permutations, checks.valid)
    report("hsic_test", result, UNRESOLVED)
    return result


@compiled("unbiased")
def _hsic(
    kernel_x: Kernel, kernel_y: Kernel, sample: PairedSample, unbiased: bool, valid: ArrayLike
) -> Outcome:
    x, y, weights = sample
    by_pairs, n = partial(_by_pairs, kernel_x, kernel_y, sample, unbiased, valid), len(weights)
    of_x = features_of(kernel_x, x, weights)
    of_y = of_x and features_of(kernel_y, y, weights)
    if of_x is None or of_y is None or min(len(of_x.origins[0]), len(of_y.origins[0])) > n:
        return by_pairs()
    found = hsic_of(of_x, of_y, weights, unbiased)
    return or_pairs(by_pairs, *found, valid)


@compiled("unbiased")
def _cka(
    kernel_x: Kernel, kernel_y: Kernel, sample: PairedSample, unbiased: bool, valid: ArrayLike
) -> tuple[jax.Array, ...]:
    x, y, weights = sample
    both, finite, error = _hsic(kernel_x, kernel_y, sample, unbiased, valid)
    of_x = _hsic(kernel_x, kernel_x, PairedSample(x, x, weights), unbiased, valid)
    of_y = _hsic(kernel_y, kernel_y, PairedSample(y, y, weights), unbiased, valid)
    varies = (of_x[0] > 0) & (of_y[0] > 0) & is_varied(x, weights, 2) & is_varied(y, weights, 2)
    value = nan_unless(varies, both / jnp.sqrt(of_x[0]) / jnp.sqrt(of_y[0]))
    # Rounding may carry it just past 1, where a clip would lose the derivative.
    value -= jax.lax.stop_gradient(value - jnp.clip(value, -1, 1))
    error = jnp.maximum(error, jnp.maximum(of_x[2], of_y[2]) / 2)
    return value, finite & of_x[1] & of_y[1], error, varies


def _by_pairs(
    kernel_x: Kernel, kernel_y: Kernel, sample: PairedSample, unbiased: bool, valid: ArrayLike
) -> Outcome:
    x, y, weights = sample
    of_x, of_y = pairs_of(kernel_x, x, weights), pairs_of(kernel_y, y, weights)
    if is_held_whole(of_x.gram, len(weights)) and is_held_whole(of_y.gram, len(weights)):
        rest = of_x.diagonal, of_y.diagonal, weights
        value = of_symmetric(partial(_whole_trace, unbiased), (of_x.distinct, of_y.distinct), rest)
    else:
        value = _tiled_trace(unbiased, of_x, of_y, weights)
    total = weights.sum()
    value = value / (1 - 3 / total) if unbiased else jnp.maximum(value, 0)
    value = nan_unless(valid & of_x.valid & of_y.valid, value)
    error = _error(of_x, of_y, weights / total)
    return nan_unless(is_tolerable(error), value), jnp.isfinite(value), error


def _tiled_trace(unbiased: bool, of_x: Pairs, of_y: Pairs, weights: jax.Array) -> jax.Array:
    """The mean product of the centred matrices. One pass centres each, and a third sums."""
    of_x, of_y = (centered(pairs, weights, unbiased=unbiased)[0] for pairs in (of_x, of_y))
    shares, own = shares_of(weights, unbiased)

    def term(tile_x: Gram, tile_y: Gram, left: jax.Array, right: jax.Array) -> jax.Array:
        tile = tile_x.block() * right[None, :] * tile_y.block()
        return jnp.sum(left * tile.sum(axis=1))

    value = sum_over_pairs(term, (of_x.distinct, of_y.distinct), shares)
    return value + jnp.sum(shares * own * of_x.diagonal * of_y.diagonal)


def _whole_trace(unbiased: bool, of_x: Gram, of_y: Gram, rest: Any) -> jax.Array:
    """`_tiled_trace` from one computation of each matrix, given without its diagonal."""
    *diagonals, weights = rest
    shares, own = shares_of(weights, unbiased)
    product, on_diagonal = jnp.ones((), own.dtype), own
    for matrix, diagonal in zip((of_x.block(), of_y.block()), diagonals, strict=True):
        shift = centering_shift(matrix @ shares + own * diagonal, weights, unbiased)
        product *= shifted_off_diagonal(matrix, *[(jnp.arange(len(shift)), shift)] * 2)
        on_diagonal *= diagonal - 2 * shift
    return shares @ (product @ shares + on_diagonal)


def _error(of_x: Pairs, of_y: Pairs, shares: jax.Array) -> jax.Array:
    """From each kernel's rounding, and from the underflow of their products."""
    views, limits = (of_x.resolution, of_y.resolution), jnp.finfo(shares.dtype)
    size = (shares @ views[0].distances) * (shares @ views[1].distances)
    lost = views[0].noise.any() & views[1].noise.any() & (size < limits.tiny / limits.eps)
    return views[0].blur(shares) + views[1].blur(shares) + lost


@compiled("n_permutations")
def _test(
    key: jax.Array,
    kernel_x: Kernel,
    kernel_y: Kernel,
    sample: PairedSample,
    n_permutations: int,
    valid: ArrayLike,
) -> PermutationTest:
    x, y, weights = sample
    of_x, size_x = centered(pairs_of(kernel_x, x, weights), weights, unbiased=False)
    of_y, size_y = centered(pairs_of(kernel_y, y, weights), weights, unbiased=False)
    shares = weights / weights.sum()
    is_cheap = type(kernel_y) is Gaussian and point_size(y) <= _FEW_FEATURES
    shuffled_y = of_y.distinct if is_cheap else of_y.distinct.stored()

    def term(tile: Gram, left: Any, right: Any) -> jax.Array:
        """A tile of K times the tiles of L that each permutation brings to its place."""
        fixed = tile.block() * left[0][:, None] * right[0][None, :]

        def contract(gram: Gram) -> jax.Array:
            def shuffled(places: Any) -> jax.Array:
                return jnp.sum(fixed * gram.take(*places).block(), axis=1).sum()

            return jax.lax.map(jax.checkpoint(shuffled, prevent_cse=False), (left[1].T, right[1].T))

        return shuffled_y.unguarded(contract)

    def statistics(numbers: jax.Array) -> jax.Array:
        orders = permutations(key, numbers, weights > 0)
        diagonal = (shares**2 * of_x.diagonal) @ of_y.diagonal[orders]
        return diagonal + sum_over_pairs(term, (of_x.distinct,), (shares, orders))

    values = over_permutations(statistics, n_permutations, len(weights))
    # Each matrix is rounded in proportion to its values before centring, and meets the other.
    spread_x, spread_y = (shares @ jnp.abs(gram.diagonal) for gram in (of_x, of_y))
    size = size_x.mean_absolute * spread_y + size_y.mean_absolute * spread_x
    tolerance = tie_tolerance(values, size * jnp.sum(shares**2))
    valid, varied = valid & of_x.valid & of_y.valid, is_varied(x, weights) & is_varied(y, weights)
    return rank_test(values, tolerance, valid, _error(of_x, of_y, shares), varied)
