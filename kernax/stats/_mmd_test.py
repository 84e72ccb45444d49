"""The permutation test of whether two samples have one distribution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._core.arrays import ArrayLike, as_key, as_size
from kernax._core.checks import Checks
from kernax._core.compile import compiled
from kernax._core.points import Points
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.tiling import sum_over_pairs
from kernax.kernels._kernel import Kernel
from kernax.stats._inputs import TwoSamples, check_two_samples, exceeds, report_statistic
from kernax.stats._pairs import centered, pairs_of
from kernax.stats._permutations import (
    PermutationTest,
    over_permutations,
    rank,
    relabelings,
    rounding,
)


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

    A row changes sides together with its weight. If all rows, with their weights, are independent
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
    samples = check_two_samples(
        checks, {"kernel": kernel}, x, y, weights_x, weights_y, unbiased=True
    )
    n_permutations = as_size("n_permutations", n_permutations)
    result, *found = _test(as_key(key), kernel, samples, n_permutations, checks.valid)
    report_statistic("mmd_test", *found)
    return result


@compiled("n_permutations")
def _test(
    key: jax.Array, kernel: Kernel, samples: TwoSamples, n_permutations: int, valid: Any
) -> tuple[PermutationTest, Any, Any]:
    shuffled = shuffled_mmds(key, kernel, samples, n_permutations)
    result = rank(shuffled.statistics, shuffled.tolerance, valid & shuffled.valid)
    return result, jnp.isfinite(result.p_value), shuffled.blurred


class Shuffled(NamedTuple):
    statistics: jax.Array  # (1 + n_permutations,), the observed one first
    tolerance: jax.Array  # within which two of them are tied
    mean_square: jax.Array  # of the kernel over the pooled pairs, which no shuffle changes
    valid: jax.Array
    blurred: jax.Array


def shuffled_mmds(
    key: jax.Array, kernel: Kernel, samples: TwoSamples, n_permutations: int
) -> Shuffled:
    """The unbiased MMD of the samples and of their shuffles, which depend on the key alone."""
    points, weights, in_x = samples.pooled()
    gram, size = centered(pairs_of(kernel, points, weights), weights, unbiased=True)
    repeats = weights * (weights - 1) * gram.diagonal

    def term(tile: Gram, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.sum(left * matmul(tile.block(), right), axis=0)

    def statistics(numbers: jax.Array) -> jax.Array:
        labels = relabelings(key, numbers, in_x, weights > 0)
        m, n = (jnp.where(side, weights[:, None], 0).sum(axis=0) for side in (labels, ~labels))
        signs = jnp.where(labels, 1 / m[None, :], -1 / n[None, :])
        form = sum_over_pairs(term, (gram.distinct,), signs * weights[:, None])
        form += repeats @ signs**2
        # After centring, the sums within x, within y and across are one number up to its sign.
        factor = 1 + (n / (m + n)) ** 2 / (m - 1) + (m / (m + n)) ** 2 / (n - 1)
        # Fractional weights can leave a side too light for a statistic: count that as extreme.
        return jnp.where(exceeds(jnp.minimum(m, n), 1), factor * form, jnp.inf)

    values = over_permutations(statistics, n_permutations, len(weights))
    spread = sum(jnp.sum((w / w.sum()) ** 2) for w in (samples.weights_x, samples.weights_y))
    tolerance = rounding(values, spread * size.mean_absolute)
    return Shuffled(values, tolerance, size.mean_square, gram.valid, gram.blurred)
