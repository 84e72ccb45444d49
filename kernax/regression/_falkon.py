"""The solver of Nyström ridge regression.

The unknown β has a coefficient for each centre, and the intercept last. With F = [K(x, C), 1] it
solves (FᵀWF + ridge·P)β = FᵀWy, where P = LLᵀ is the centres' Gram matrix. In the coordinates Lᵀβ
this is a linear ridge regression, whose matrix a sample of the rows estimates as RRᵀ. Conjugate
gradients run in the coordinates RᵀLᵀβ, where the matrix is close to the identity.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._backend.dense import cholesky, solve_lower
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.mesh import gather_rows
from kernax._core.sampling import hashed_noise
from kernax.kernels._gram.operator import Gram
from kernax.linalg._cg import KERNEL_VALUE
from kernax.linalg._refinement import Limits, Refined, refine
from kernax.linalg._weighted import by_row


class Features(NamedTuple):
    """The `(n, m + 1)` matrix F, which is never stored, and the weights of its rows."""

    gram: Gram
    """Between the rows and the centres."""
    weights: jax.Array
    used: jax.Array
    """`(m + 1,)`. A column that is not used is 0."""

    @property
    def height(self) -> int:
        """The rows of F to hold at once."""
        rows, columns = tile_shape()
        return max(rows, rows * columns // self.gram.shape[1])

    def times(self, beta: jax.Array) -> jax.Array:
        """Fβ."""
        beta = by_row(self.used, beta)
        return self.gram.times(beta[:-1]) + beta[-1:]

    def descent(self, beta: jax.Array, y: jax.Array) -> jax.Array:
        """FᵀW(y - Fβ), in one pass over the rows."""

        def term(band: Gram, own: Any, beta: jax.Array) -> jax.Array:
            tile, (weights, y) = band.block(), own
            misses = by_row(weights, y - beta[-1:] - tile @ beta[:-1])
            return jnp.concatenate([(misses.T @ tile).T, misses.sum(0, keepdims=True)])

        def total(gram: Gram) -> jax.Array:
            return gram.sum_rows(
                term, (self.weights, y), by_row(self.used, beta), height=self.height
            )

        return by_row(self.used, self.gram.unguarded(total))


class Preconditioner(NamedTuple):
    inner: jax.Array
    """L, with 1 for the intercept."""
    outer: jax.Array
    """R."""
    ridges: jax.Array
    """`(m + 1,)`, with 0 for the intercept."""

    def lift(self, v: jax.Array) -> jax.Array:
        """β = L⁻ᵀR⁻ᵀv."""
        return solve_lower(self.inner, solve_lower(self.outer, v, transposed=True), transposed=True)

    def whiten(self, gradient: jax.Array, penalized: jax.Array | None = None) -> jax.Array:
        """R⁻¹L⁻¹(gradient - ridge·P·penalized). Its norm is that of the error it stands for."""
        gradient = solve_lower(self.inner, gradient)
        if penalized is not None:
            gradient -= by_row(self.ridges, (penalized.T @ self.inner).T)
        return solve_lower(self.outer, gradient)

    def effect(self, v: jax.Array) -> jax.Array:
        """About ‖√W F lift(v)‖, for each output: what a step does to the fitted values."""
        penalty = by_row(self.ridges, solve_lower(self.outer, v, transposed=True) ** 2)
        return jnp.sqrt(jnp.maximum(jnp.sum(v**2 - penalty, axis=0), 0))


def solve(
    features: Features,
    factors: Preconditioner,
    limits: Limits,
    start: jax.Array,
    squared_size: jax.Array,
    y: jax.Array,
    b: Any = 0,
) -> Refined:
    """Solve (FᵀWF + ridge·P)β = FᵀWy + b. The error is that of the fitted values."""

    def residual_of(beta: jax.Array, whole: jax.Array) -> jax.Array:
        # y - Fβ comes first: whitening would magnify the rounding of FᵀWy by itself.
        gradient = features.descent(beta, jnp.where(whole, y, 0)) + jnp.where(whole, b, 0)
        return factors.whiten(gradient, beta)

    chunk = sizes().cg_steps.for_work(math.prod(features.gram.shape) * KERNEL_VALUE)
    end = refine(residual_of, start, squared_size, limits, lift=factors.lift, chunk=chunk)
    # What rounding leaves of the residual lies mostly where centres cancel, and moves nothing.
    size = jnp.sqrt(jnp.where(squared_size > 0, squared_size, 1))[0]
    return end._replace(error=jnp.max(factors.effect(end.residual) / size))


def least_jitter(gram: jax.Array) -> jax.Array:
    """A share of its diagonal that makes `gram` positive definite, with as much again to spare."""

    def fails(share: jax.Array) -> jax.Array:
        lower = cholesky(gram + jnp.diag(share / 2 * jnp.diag(gram)))
        return ~jnp.isfinite(lower[-1, -1]) & (share < 1e-2)

    first = jnp.finfo(gram.dtype).eps * (4 + len(gram) ** 0.5)
    return jax.lax.while_loop(fails, lambda share: 4 * share, jnp.asarray(first, gram.dtype))


def precondition(
    features: Features, y: jax.Array, penalty: jax.Array, ridges: jax.Array
) -> tuple[Preconditioner, Features, jax.Array]:
    """The factors, the sample of rows that they come from, and the solution on that sample."""
    inner = cholesky(jnp.pad(penalty, (0, 1)).at[-1, -1].set(1))
    n, m = len(y), len(penalty)
    # At 100n/m rows the sample costs as much as a few passes over all of them.
    size = min(n, max(4 * m, min(100 * n // m, 32 * m)))
    gram, weights = features.gram, features.weights
    if size < n:
        indices, boosts = _sample(features, inner, ridges, size)
        gram, (y, weights) = gram.take(rows=indices), gather_rows(gram.mesh, (y, weights), indices)
        weights *= boosts

    def term(band: Gram, own: Any) -> tuple[jax.Array, jax.Array]:
        weights, y = own
        tile = jnp.pad(band.block(), ((0, 0), (0, 1)), constant_values=1)
        roots = jnp.sqrt(weights)
        z = solve_lower(inner, (roots[:, None] * tile * features.used[None, :]).T)
        return matmul(z, z.T), z @ by_row(roots, y)

    sample = Features(gram.replace(mesh=None), weights, features.used)
    matrix, moments = sample.gram.sum_rows(term, (weights, y), height=2 * features.height)
    factors = Preconditioner(inner, _factor(matrix, ridges), ridges)
    return factors, sample, factors.lift(solve_lower(factors.outer, moments))


def _sample(
    features: Features, inner: jax.Array, ridges: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """Rows drawn by their leverage, and the factors that make sums over them unbiased.

    A uniform sample misses the outlying rows, each of which would cost a step. The leverages are
    sketched, under the matrix that the centres alone suggest. See Duffield, Lund and Thorup,
    Priority Sampling for Estimation of Arbitrary Subset Sums (2007).
    """
    weights, used = features.weights, features.used
    rough = _factor(weights.sum() / used.sum() * inner.T @ inner, ridges)
    sketch = 3**0.5 * hashed_noise((len(inner), 8), 0, inner.dtype)
    sketch = Preconditioner(inner, rough, ridges).lift(sketch).at[-1].set(0)
    leverages = jnp.fmin(weights * jnp.mean(features.times(sketch) ** 2, axis=1), 1)
    masses = jnp.where(weights > 0, leverages + weights / weights.sum() * leverages.sum() / 4, 0)
    masses += 1e-3 * weights / weights.sum()  # The intercept has some on every row.
    races = jnp.abs(hashed_noise(masses.shape, 1, masses.dtype)) + 1e-9
    priorities, indices = jax.lax.top_k(masses / races, size + 1)
    return indices[:-1], jnp.fmax(1, priorities[-1] / masses[indices[:-1]])


def _factor(matrix: jax.Array, ridges: jax.Array) -> jax.Array:
    rounding = jnp.finfo(matrix.dtype).eps * (8 + 4 * len(matrix) ** 0.5)
    return cholesky(matrix + jnp.diag(ridges + rounding * jnp.diag(matrix)))
