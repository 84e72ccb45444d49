"""Bandwidths for a density estimate, from the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from kernax._backend.arithmetic import exp, log
from kernax._backend.distances import Vectors, prepare_vectors, squared_distances
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import tile_area
from kernax._core.limits import Limits
from kernax._core.status import Info, make_info
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.implicit import implicit_solution
from kernax.linalg._internal import jittered_cholesky, subtract_mean
from kernax.stats._exponentials import relative_gaussians

# Data that vary by less than this many roundings in some direction do not vary in it.
_ROUNDINGS = 1000
# The leave-one-out likelihood may have several peaks. A grid picks the one to climb.
_GRID = 16
# Only a row of weight 0 can be this far from whitened points. It must not overflow.
_FAR = 1e15


def rule_factor(rule: str, total: jax.Array, d: int) -> jax.Array:
    """The bandwidth for data of unit covariance, by Scott's or Silverman's rule."""
    return (total * (1 if rule == "scott" else (d + 2) / 4)) ** (-1 / (d + 4))


def whiten(lower: jax.Array, x: jax.Array) -> jax.Array:
    return solve_triangular(lower, x.T, lower=True).T


def mean_and_root(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean of `(n, d)` points, their covariance's Cholesky factor, and whether it has one."""
    total, d, eps = weights.sum(), x.shape[1], jnp.finfo(x.dtype).eps
    gaps, anchor, offset = subtract_mean(x, weights)

    def covariance(z: jax.Array) -> jax.Array:
        return (z.T * weights[None, :] / (total - 1)) @ z

    # A covariance holds half the digits of nearly collinear data. So whiten them roughly first.
    ranges = jnp.max(jnp.abs(gaps), axis=0, where=(weights > 0)[:, None], initial=0)
    rough = ranges[:, None] * jittered_cholesky(covariance(gaps / ranges[None, :]), 16 * d * eps)
    rough = jax.lax.stop_gradient(rough)
    root = rough @ jnp.linalg.cholesky(covariance(whiten(rough, gaps)))

    spreads = ranges * jnp.linalg.norm(root / ranges[:, None], axis=1)
    return anchor + offset, root, jnp.all(jnp.diag(root) > _ROUNDINGS * eps * spreads)


class _Moments(NamedTuple):
    """Means over the rows left out, of the squared distances r² to the others."""

    likelihood: jax.Array  # up to a constant
    mean: jax.Array  # of r², weighted by the kernel
    variance: jax.Array
    nearest: jax.Array


class _Search(NamedTuple):
    at: jax.Array  # log β, where β = 1 / bandwidth²
    low: jax.Array
    high: jax.Array
    change: jax.Array
    steps: jax.Array


def leave_one_out_factor(
    z: jax.Array, weights: jax.Array, limits: Limits
) -> tuple[jax.Array, Info]:
    """The isotropic bandwidth for whitened points at which each is likeliest under the others."""
    d, shares, places = z.shape[1], weights / weights.sum(), jnp.arange(len(z))
    rows, cols = prepare_vectors(z, z)

    def moments(log_beta: jax.Array) -> _Moments:
        beta = exp(log_beta)

        def of_rows(band: tuple[Vectors, jax.Array]) -> _Moments:
            squared = jnp.minimum(squared_distances(band[0], cols), _FAR)
            others = jnp.where(band[1][:, None] == places[None, :], 0, shares[None, :])
            terms, nearest = relative_gaussians(squared, others, beta)
            total = terms.sum(axis=1)
            mean = jnp.sum(terms * squared, axis=1) / total
            variance = jnp.sum(terms * (squared - mean[:, None]) * squared, axis=1) / total
            likelihood = log(total) + (d * log_beta - beta * nearest) / 2
            return _Moments(likelihood, mean, variance, nearest)

        each = map_blocks(of_rows, (rows, places), max(16, tile_area() // len(z)))
        return _Moments(*(jnp.sum(shares * m) for m in each))

    def condition(log_beta: jax.Array) -> jax.Array:
        return exp(log_beta) * moments(log_beta).mean / d - 1

    def search() -> tuple[jax.Array, Info]:
        # At any peak d/β is the mean of r², which lies between its limits for β = 0 and β = ∞.
        flat = moments(jnp.array(-np.inf, z.dtype))
        sound = limits.valid & (flat.nearest > (_ROUNDINGS * jnp.finfo(z.dtype).eps / 10) ** 2)
        grid = jnp.linspace(log(d / flat.mean) - 0.1, log(d / flat.nearest) + 0.1, _GRID)
        best = grid[jax.lax.map(lambda at: moments(at).likelihood, grid).argmax()]

        def newton(state: _Search) -> _Search:
            beta, here = exp(state.at), moments(state.at)
            excess, slope = beta * here.mean - d, beta * (here.mean - beta * here.variance / 2)
            low = jnp.where(excess < 0, state.at, state.low)
            high = jnp.where(excess < 0, state.high, state.at)
            target = state.at - excess / slope
            inside = (slope > 0) & (low <= target) & (target <= high)
            change = jnp.where(inside, jnp.abs(excess / slope) / 2, jnp.inf)
            at = jnp.where(inside, target, (low + high) / 2)
            return _Search(at, low, high, change, state.steps + 1)

        spacing = grid[1] - grid[0]
        start = _Search(best, best - spacing, best + spacing, spacing * jnp.inf, jnp.int32(0))
        end = jax.lax.while_loop(
            lambda s: sound & (s.change > limits.tol) & (s.steps < limits.max_steps), newton, start
        )
        converged = end.change <= limits.tol
        return end.at, make_info(
            valid=sound, converged=converged, steps=end.steps, residual=end.change
        )

    found, info = solve_apart(search)
    log_beta = implicit_solution(condition, found, lambda times, b: b / times(jnp.ones_like(b)))
    return exp(-log_beta / 2), info
