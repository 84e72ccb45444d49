"""Kernel PCA within the span of a few centres, in two passes over the rows."""

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import draw
from kernax._core.status import Info, Status, has_answer, make_info, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax.decomposition._components import KernelPCA, linear_pca
from kernax.decomposition._rounding import first_error
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    BLURRED,
    Gram,
    Sample,
    check_sample,
    diagonal_of,
    recentered,
    resolution,
    takes_points,
    usable_sample,
    with_error,
)
from kernax.linalg._internal import as_limits, largest_entry_signs, solve_eigenpairs
from kernax.rkhs import Function, nystrom_features
from kernax.rkhs._internal import affine_form

# The centres are chosen among this many rows for each.
_POOL = 16
# The features leave out directions of up to this many roundings of the kernel's values.
_AMPLIFIED = 32


@takes_points(centered=True)
def nystrom_pca(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    n_components: int,
    n_centers: int,
    *,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
) -> KernelPCA:
    """Kernel PCA for many rows, with the axes confined to the span of `n_centers` of them.

    It is the PCA of `kx.rkhs.nystrom_features`, pivoted among a sample of the rows. For m centres
    it takes O(nm) kernel values and O(nm²) time, and never holds the n × m features. The
    eigenvalues are lower bounds on the exact ones, and `info.residual` is the share of the
    variance that lies outside the centres' span. Derivatives hold the choice of centres fixed.
    See Sterge, Sriperumbudur, Rosasco and Rudi, Gain with no Pain (2020).

    Args:
        key: a random key.
        kernel: any kernel.
        x: the n points.
        n_components: how many components to find, at most `n_centers`.
        n_centers: m, the number of centres.
        weights: `(n,)` counts. A row of weight 0 is never a centre, and is embedded as in
            `kernel_pca`.
        tol: as in `kx.linalg.leading_eigenpairs`, for the m × m covariance.
        max_steps: likewise.

    >>> key, x = jax.random.key(0), np.arange(100.0) % 2
    >>> model = kx.decomposition.nystrom_pca(key, kx.kernels.Linear(), x, 1, 1)
    >>> print(f"{model.eigenvalues[0]:.3f}")
    25.000
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    n, m = count(sample.x), as_size("n_centers", n_centers)
    if (k := as_size("n_components", n_components)) > n:
        raise ValueError(f"n_components must be at most the {n} rows, but is {k}.")
    if k > m:
        raise ValueError(f"n_components must be at most n_centers, which is {m}, but is {k}.")
    m = min(m, n)
    require_room(f"Choosing {m:,} centres", (2 * min(_POOL * m, n) + 6 * m) * m, "Lower n_centers.")
    require_room(f"Embedding {n:,} rows in {k:,} components", 2 * n * k, "Lower n_components.")
    model = _fit(as_key(key), kernel, sample, k, m, as_limits(checks, tol, max_steps))
    report("nystrom_pca", model, BLURRED)
    return model


@compiled("k", "m", quick=True)
def _fit(
    key: jax.Array, kernel: Kernel, sample: Sample, k: int, m: int, limits: Limits
) -> KernelPCA:
    (x, weights, kept), valid = usable_sample(kernel, sample, limits.valid)
    affine = affine_form(kernel, x)
    if affine is not None and affine.shape[0] <= m:  # The centres would span all the features.
        return linear_pca(kernel, affine, x, weights, kept, k, valid)

    kernel, total = recentered(kernel, x, weights), weights.sum()
    features, rough_mean, search = _choose_features(key, kernel, x, weights, m)
    gram = Gram.between(kernel, x, features.points)

    def moments(band: Gram, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Whitening the sum instead of each block would square its condition number.
        z = matmul(band.matrix(), features.coefficients) - rough_mean[None]
        return weights @ z, matmul(z.T, weights[:, None] * z)

    first, second = gram.sum_rows(moments, weights, height=2 * tile_shape()[1])
    mean, scatter = rough_mean + first / total, second - jnp.outer(first, first / total)
    trace = weights @ diagonal_of(kernel, x)
    limits = limits.replace(valid=valid & jnp.isfinite(search.residual))
    scale = trace / jnp.sqrt(count(x)) / 8
    pairs = solve_eigenpairs(lambda v: scatter @ v, m, k, limits, scale=scale)

    axes = pairs.scaled(0.0)
    coefficients, offset = features.coefficients @ axes, mean @ axes
    embedding = gram.times(coefficients) - offset[None]
    embedding *= kept[:, None]
    signs = largest_entry_signs(jnp.sqrt(weights)[:, None] * embedding)
    variance = trace - total * mean @ mean
    outside = jnp.where(variance <= pairs._rounding, 0, 1 - jnp.trace(scatter) / variance)
    residual = nan_unless(jnp.isfinite(pairs.info.residual), jnp.clip(outside, 0, 1))
    info = make_info(
        valid=(pairs.info.status != Status.INVALID_INPUT) | search.refused,
        converged=pairs.info.converged,
        ill_conditioned=pairs.info.status == Status.ILL_CONDITIONED,
        refused=pairs.info.refused | search.refused,
        steps=pairs.info.steps,
        residual=residual,
    )
    rows = resolution(Gram.square(kernel, x), x, weights)
    error = jnp.maximum(_AMPLIFIED * rows.blur(weights), first_error(pairs))
    info = with_error(info, jnp.where(rows.noise.any(), error, 0))
    results = embedding * signs[None], coefficients * signs[None], offset * signs
    embedding, coefficients, offset = nan_unless(has_answer(info), results)
    eigenvalues = nan_unless(has_answer(info), pairs._resolved_eigenvalues())
    function, mean = Function(kernel, features.points, coefficients), features.coefficients @ mean
    return KernelPCA(eigenvalues, embedding, function, info, kernel, mean, offset, coefficients)


def _choose_features(
    key: jax.Array, kernel: Kernel, x: Points, weights: jax.Array, m: int
) -> tuple[Function, jax.Array, Info]:
    """Orthonormal functions on m centres, roughly their means, and how the search ended."""
    pool_key, pivot_key = jax.random.split(key)
    weights = jax.lax.stop_gradient(weights)
    if count(x) > _POOL * m:
        x, weights = rows_at(x, draw(pool_key, weights, _POOL * m)), jnp.ones(_POOL * m)
    features = nystrom_features(pivot_key, kernel, x, m, weights=weights)
    function = features.function
    means = weights / weights.sum() @ Gram.between(kernel, x, function.points).matrix()
    return function, jax.lax.stop_gradient(means @ function.coefficients), features.info
