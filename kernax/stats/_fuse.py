"""An MMD test that fuses the evidence of several kernels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import expm1, log1p, safe_sqrt
from kernax._core.inputs.arrays import ArrayLike, as_key
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix
from kernax._core.status import report
from kernax._core.transforms.compile import compiled
from kernax.kernels import Gaussian, Kernel, Laplacian
from kernax.kernels._internal import takes_points
from kernax.stats._inputs import TwoSamples, check_two_samples
from kernax.stats._mmd_test import Shuffled, repeated, shuffled_mmds
from kernax.stats._permutations import (
    UNRESOLVED,
    PermutationTest,
    as_n_permutations,
    is_varied,
    rank_test,
    shuffled_first,
    tie_tolerance,
)

_N_LENGTHSCALES = 10
# The lengthscales come from the distances between this many rows.
_N_ROWS = 128


@takes_points("x", "y", centered=True)
def mmd_fuse_test(
    key: jax.Array,
    x: Points,
    y: Points,
    *,
    kernels: Sequence[Kernel] | None = None,
    n_permutations: int = 999,
    weights_x: ArrayLike | None = None,
    weights_y: ArrayLike | None = None,
) -> PermutationTest:
    """`mmd_test` with many kernels at once, at the same level and without splitting the data.

    The statistic is the soft maximum log(mean exp(λ MMD² / √N)) / λ over the kernels. Here N is the
    sum of k² over the distinct pairs of pooled points, divided by λ² = n(n - 1), and n is the size
    of the smaller sample. For `Linear`, N is taken about the pooled mean. Each kernel costs as much
    as one `mmd_test`. See Biggs, Schrab and Gretton, MMD-FUSE, NeurIPS (2023).

    `kernels` is a list of any kernels. For vectors it defaults to ten Gaussian and ten Laplacian
    ones. Their lengthscales run geometrically from half the 5% quantile to twice the 95% quantile
    of the non-zero distances between 128 random rows of the pooled points. The authors' code
    spaces them evenly, takes all rows, and uses Manhattan distances for the Laplacian kernels.

    >>> x, kernels = np.linspace(0, 1, 20), [kx.kernels.Gaussian(0.1), kx.kernels.Gaussian(1.0)]
    >>> test = kx.stats.mmd_fuse_test(jax.random.key(0), x, x + 1, kernels=kernels)
    >>> print(f"{test.p_value:.3f}")
    0.001
    """
    if kernels is not None and not (isinstance(kernels, Sequence) and kernels):
        raise TypeError(f"kernels must be a list of one or more kernels, but is {kernels!r:.80}.")
    checks, named = Checks(), {f"kernels[{i}]": kernel for i, kernel in enumerate(kernels or ())}
    samples = check_two_samples(checks, x, y, weights_x, weights_y, unbiased=True, **named)
    n_permutations = as_n_permutations(n_permutations, len(named) or 2 * _N_LENGTHSCALES)
    samples = repeated(checks, samples)
    result = _test(as_key(key), list(named.values()), samples, n_permutations, checks.valid)
    report("mmd_fuse_test", result, UNRESOLVED)
    return result


@compiled("n_permutations")
def _test(
    key: jax.Array, kernels: list[Kernel], samples: TwoSamples, n_permutations: int, valid: Any
) -> PermutationTest:
    shuffle_key, lengthscale_key = jax.random.split(key)

    def of_family(family: Kernel, size: int) -> Shuffled:
        def step(_: None, kernel: Kernel) -> tuple[None, Shuffled]:
            return None, shuffled_mmds(shuffle_key, kernel, samples, n_permutations)

        return jax.lax.scan(step, None, family, length=size)[1]

    families = _stacked(kernels or _default_kernels(lengthscale_key, samples))
    parts = [of_family(*family) for family in families]
    shuffled = jax.tree.map(lambda *same: jnp.concatenate(same), *parts)

    m, n = samples.weights_x.sum(), samples.weights_y.sum()
    sharpness = jnp.sqrt(jnp.minimum(m, n)) * jnp.sqrt(jnp.minimum(m, n) - 1)
    # A kernel whose squares underflow must fade out, not be divided by 0.
    limits = jnp.finfo(sharpness.dtype)
    norms = jnp.sqrt(shuffled.mean_square + limits.tiny / limits.eps) * (m + n) / sharpness
    scales = sharpness / norms
    exponents = scales[:, None] * shuffled.statistics
    values = _log_mean_exp(exponents)
    tolerance = jnp.max(scales * shuffled.tolerance) + tie_tolerance(exponents, 0)
    valid &= shuffled.valid.all() & jnp.isfinite(norms).all()
    varied = is_varied(*samples.pooled()[:2])
    # A kernel that is mostly rounding adds next to nothing to those that are not.
    return rank_test(values / sharpness, tolerance / sharpness, valid, shuffled.error.min(), varied)


def _log_mean_exp(exponents: jax.Array) -> jax.Array:
    """Over the first axis. It keeps the digits of the tiny exponents that wide kernels give."""
    top = jax.lax.stop_gradient(exponents.max(axis=0))
    return top + log1p(expm1(exponents - top[None]).mean(axis=0))


def _stacked(kernels: list[Kernel]) -> list[tuple[Kernel, int]]:
    """Kernels that differ only in their numbers as one batch, compiled once, and its size."""
    families: dict[Any, list[Kernel]] = {}
    for kernel in kernels:
        leaves, structure = jax.tree.flatten(kernel)
        kind = structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        families.setdefault(kind, []).append(kernel)
    return [(jax.tree.map(lambda *same: jnp.stack(same), *f), len(f)) for f in families.values()]


def _default_kernels(key: jax.Array, samples: TwoSamples) -> list[Kernel]:
    """They must not depend on which sample a row is in, or the test would lose its level."""
    points, weights, _ = samples.pooled()
    chosen = shuffled_first(key, 0, weights > 0)[:_N_ROWS]
    some, live = as_matrix(points)[chosen], weights[chosen] > 0
    distances = safe_sqrt(jax.lax.map(lambda row: jnp.sum((some - row[None]) ** 2, axis=1), some))
    counted = (distances > 0) & live[:, None] & live[None, :]
    low, high = jnp.nanquantile(jnp.where(counted, distances, jnp.nan), jnp.array([0.05, 0.95]))
    ends = jnp.log(jnp.where(counted.any(), jnp.stack([low / 2, 2 * high]), 1))
    lengthscales = jnp.exp(jnp.linspace(ends[0], ends[1], _N_LENGTHSCALES))
    return [*map(Gaussian, lengthscales), *(Laplacian(s, metric="euclidean") for s in lengthscales)]
