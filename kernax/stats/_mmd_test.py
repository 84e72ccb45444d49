"""The permutation test of whether two samples have one distribution."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._core.inputs.arrays import ArrayLike, as_key
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.status import report
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, constant_part, recentered, sum_over_pairs, takes_points
from kernax.stats._copies import as_copies
from kernax.stats._inputs import TwoSamples, check_two_samples
from kernax.stats._pairs import centered, pairs_of
from kernax.stats._permutations import (
    UNRESOLVED,
    PermutationTest,
    as_n_permutations,
    is_varied,
    over_permutations,
    rank_test,
    relabelings,
    tie_tolerance,
)


@takes_points("x", "y", centered=True)
def mmd_test(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    y: Points,
    *,
    n_permutations: int = 999,
    weights_x: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
) -> PermutationTest:
    """Test whether x and y have one distribution, by ranking their unbiased `mmd` among shuffles.

    Weights are whole counts, and the test is that of the repeated rows. If those are independent
    draws from one distribution, P(p_value ≤ α) ≤ α at any sample size. The kernel may be chosen
    from the pooled points, but not from which sample each is in. All permutations come from blocked
    matrix products, in O((m + n)² n_permutations) time and O(m + n) memory. See Gretton, Borgwardt,
    Rasch, Schölkopf and Smola, A Kernel Two-Sample Test, JMLR 13 (2012).

    >>> x = np.linspace(0, 1, 20)
    >>> test = kx.stats.mmd_test(jax.random.key(0), kx.kernels.Gaussian(), x, x + 1)
    >>> print(f"{test.p_value:.3f}")
    0.001
    """
    checks = Checks()
    samples = check_two_samples(checks, x, y, weights_x, weights_y, kernel=kernel)
    n_permutations, samples = as_n_permutations(n_permutations), repeated(checks, samples)
    result = _test(as_key(key), kernel, samples, n_permutations, checks.valid)
    report("mmd_test", result, UNRESOLVED)
    return result


def repeated(checks: Checks, samples: TwoSamples) -> TwoSamples:
    """The same samples, with weights of 0 and 1."""
    x, weights_x = as_copies(checks, "weights_x", samples.x, samples.weights_x)
    y, weights_y = as_copies(checks, "weights_y", samples.y, samples.weights_y)
    return TwoSamples(x, y, weights_x, weights_y)


@compiled("n_permutations")
def _test(
    key: jax.Array, kernel: Kernel, samples: TwoSamples, n_permutations: int, valid: ArrayLike
) -> PermutationTest:
    shuffled = shuffled_mmds(key, kernel, samples, n_permutations)
    valid, varied = valid & shuffled.valid, is_varied(*samples.pooled()[:2])
    return rank_test(shuffled.statistics, shuffled.tolerance, valid, shuffled.error, varied)


class Shuffled(NamedTuple):
    statistics: jax.Array  # (1 + n_permutations,), the observed one first
    tolerance: jax.Array  # within which two of them are tied
    mean_square: jax.Array  # of the kernel over the pooled pairs, which no shuffle changes
    valid: jax.Array
    error: jax.Array  # relative, from the rounding of the kernel's values


def shuffled_mmds(
    key: jax.Array, kernel: Kernel, samples: TwoSamples, n_permutations: int
) -> Shuffled:
    """The unbiased MMD of the samples and of their shuffles, which depend on the key alone."""
    points, weights, in_x = samples.pooled()
    gram, size = centered(pairs_of(kernel, points, weights), weights, unbiased=True)
    m, n = samples.weights_x.sum(), samples.weights_y.sum()
    # After centring, the sums within x, within y and across are one number up to its sign.
    factor = 1 + (n / (m + n)) ** 2 / (m - 1) + (m / (m + n)) ** 2 / (n - 1)

    def term(tile: Gram, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.sum(left * matmul(tile.block(), right), axis=0)

    def statistics(numbers: jax.Array) -> jax.Array:
        signs = jnp.where(relabelings(key, numbers, in_x, weights > 0), 1 / m, -1 / n)
        return factor * sum_over_pairs(term, (gram.distinct,), signs * weights[:, None])

    values = over_permutations(statistics, n_permutations, len(weights))
    tolerance = tie_tolerance(values, (1 / m + 1 / n) * size.mean_absolute)
    level = constant_part(recentered(kernel, points, weights), points, weights)
    mean_square = size.mean_square + level * (2 * size.mean + level * (1 - 1 / (m + n)))
    return Shuffled(values, tolerance, mean_square, gram.valid, gram.resolution.blur(weights))
