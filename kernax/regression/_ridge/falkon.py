"""The solver of Nyström ridge regression.

The unknown β has a coefficient for each centre, and the intercept last. With F = [K(x, C), 1] it
solves (FᵀWF + ridge·P)β = FᵀWy, where P = LLᵀ is the centres' Gram matrix. In the coordinates Lᵀβ
this is a linear ridge regression, whose matrix a sample of the rows estimates as RRᵀ. Conjugate
gradients run in the coordinates RᵀLᵀβ, where the matrix is close to the identity.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.dense import cholesky, solve_lower
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.transforms.mesh import gather_rows
from kernax.kernels._internal import Gram
from kernax.linalg._internal import (
    WORK_PER_ENTRY,
    Operator,
    Refined,
    by_row,
    jittered_cholesky,
    refine,
)

# A factor is found again at most this often, each time in the coordinates of the last.
_MOST_PASSES = 3
# Steps that have gained nothing after so many only follow the rounding of the products.
_RESTART = 40
# The jitter's effect to first order misses what it has damped most, by up to this factor.
_SAFETY_FACTOR = 5


class Features(NamedTuple):
    """The `(n, m + 1)` matrix F, which is never stored, and the weights of its rows."""

    gram: Gram
    """Between the rows and the centres."""
    weights: jax.Array
    used: jax.Array
    """`(m + 1,)`. A column that is not used is 0."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the centres."""
        return self.gram.shape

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


class RowSample(NamedTuple):
    """A sample of the rows that holds those of high leverage, where errors show most."""

    features: Features
    """Its weights make sums unbiased."""
    y: jax.Array
    counts: jax.Array
    """The rows' own weights."""
    indices: jax.Array
    """Their numbers, from the highest priority down."""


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
    b: ArrayLike = 0,
) -> Refined:
    """Solve (FᵀWF + ridge·P)β = FᵀWy + b. The error is that of the fitted values."""

    def residual_of(beta: jax.Array, whole: jax.Array) -> jax.Array:
        # y - Fβ comes first: whitening would magnify the rounding of FᵀWy by itself.
        gradient = features.descent(beta, jnp.where(whole, y, 0)) + jnp.where(whole, b, 0)
        return factors.whiten(gradient, beta)

    chunk = sizes().cg_steps.for_work(math.prod(features.shape) * WORK_PER_ENTRY)
    end = refine(
        residual_of, start, squared_size, limits, lift=factors.lift, chunk=chunk, period=_RESTART
    )
    # What rounding leaves of the residual lies mostly where centres cancel, and moves nothing.
    size = jnp.sqrt(jnp.where(squared_size > 0, squared_size, 1))[0]
    return end._replace(error=jnp.max(factors.effect(end.residual) / size))


def likely_errors(
    end: Refined,
    factors: Preconditioner,
    probes: RowSample,
    sizes: jax.Array,
    reach: jax.Array,
    jitter: jax.Array,
    spread: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """How far a fitted value may be off through the iteration, and through jitter and rounding.

    `sizes` is k(c, c) for each centre, and `reach` is the largest k(x, x). If the centres were
    `spread`, those that are not used were lost in rounding.
    """
    beta, ridge, m = end.x.reshape(len(end.x), -1), factors.ridges[0], len(sizes)
    sizes, live = jnp.where(probes.features.used[:-1], sizes, 0), probes.counts > 0
    pushed = factors.whiten(by_row(ridge * jitter * jnp.append(sizes, 0), beta))
    steps = factors.lift(jnp.hstack([end.residual.reshape(beta.shape), pushed]))
    values = by_row(live, probes.features.times(jnp.hstack([beta, steps])))
    fitted, unsolved, bias = jnp.split(values, 3, axis=1)
    # If most rows are centres, none shows the error at a new point. Each centre in the later half
    # is a new point to the centres before it, so those serve instead.
    pivots = jnp.diag(factors.inner)
    unseen = by_row(pivots, solve_lower(factors.outer, pushed, transposed=True))[:-1]
    unseen = by_row(2 * jnp.arange(m) >= jnp.sum(sizes > 0) - 1, unseen)
    bias = jnp.maximum(jnp.abs(bias).max(), jnp.where(live.sum() > 2 * m, 0, jnp.abs(unseen).max()))

    # The jitter removes directions far below it. The residuals bound what those would have fit.
    misses = probes.y.reshape(fitted.shape) - fitted
    pull = jnp.sqrt(jnp.sum(by_row(probes.features.weights * probes.counts, misses**2), axis=0))
    hidden = jnp.minimum(jitter * sizes.mean() * pull.max() / ridge / m**0.5, jnp.abs(misses).max())
    crowded = jnp.any(pivots[:-1] ** 2 < 4 * jitter * sizes) | spread & (sizes == 0).any()
    noise = jnp.finfo(beta.dtype).eps * jnp.sqrt(reach * jnp.max(sizes @ beta[:-1] ** 2))
    rest = _SAFETY_FACTOR * bias + jnp.where(crowded, hidden, 0) + noise
    return 2 * jnp.abs(unsolved).max(), rest


class _Pass(NamedTuple):
    outer: jax.Array
    right: jax.Array  # the sample's right-hand side, whitened
    damped: jax.Array  # whether the jitter dominates in some direction
    number: jax.Array


def precondition(
    features: Features, y: jax.Array, penalty: jax.Array, ridges: jax.Array
) -> tuple[Preconditioner, RowSample, jax.Array]:
    """The factors, the sample of rows that they come from, and the solution on that sample."""
    inner = cholesky(jnp.pad(penalty, (0, 1)).at[-1, -1].set(1))
    n, m = len(y), len(penalty)
    # At 100n/m rows the sample costs as much as a few passes over all of them.
    size = min(n, max(4 * m, min(100 * n // m, 32 * m)))
    gram, counts, boosts = features.gram, features.weights, jnp.ones((), y.dtype)
    indices = jnp.arange(size, dtype=np.int32)
    if size < n:
        indices, boosts = _sample(features, inner, ridges, size)
        gram, (y, counts) = gram.take(rows=indices), gather_rows(gram.mesh, (y, counts), indices)
    sample = Features(gram.replace(mesh=None), counts * boosts, features.used)

    def moments(whiten: Operator) -> tuple[jax.Array, jax.Array]:
        def term(band: Gram, own: Any) -> tuple[jax.Array, jax.Array]:
            weights, y = own
            tile = jnp.pad(band.block(), ((0, 0), (0, 1)), constant_values=1)
            roots = jnp.sqrt(weights)
            z = whiten(solve_lower(inner, (roots[:, None] * tile * features.used[None, :]).T))
            return matmul(z, z.T), z @ by_row(roots, y)

        return sample.gram.sum_rows(term, (sample.weights, y), height=2 * features.height)

    def refactorize(state: _Pass) -> _Pass:
        """Factorise in the last factor's coordinates, where no heavy row hides the others."""
        outer = state.outer
        matrix, right = moments(partial(solve_lower, outer))
        root = solve_lower(outer, jnp.diag(jnp.sqrt(ridges)))
        more, damped = _factor(matrix, matmul(root, root.T))
        return _Pass(matmul(outer, more), solve_lower(more, right), damped, state.number + 1)

    matrix, right = moments(lambda z: z)
    outer, damped = _factor(matrix, jnp.diag(ridges))
    first = _Pass(outer, solve_lower(outer, right), damped, jnp.int32(0))
    last = jax.lax.while_loop(lambda s: s.damped & (s.number < _MOST_PASSES), refactorize, first)
    factors = Preconditioner(inner, last.outer, ridges)
    return factors, RowSample(sample, y, counts, indices), factors.lift(last.right)


def _sample(
    features: Features, inner: jax.Array, ridges: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """Rows drawn by their leverage, and the factors that make sums over them unbiased.

    A uniform sample misses the outlying rows, each of which would cost a step. The leverages are
    sketched, under the matrix that the centres alone suggest. See Duffield, Lund and Thorup,
    Priority Sampling for Estimation of Arbitrary Subset Sums (2007).
    """
    weights, used = features.weights, features.used
    rough, _ = _factor(weights.sum() / used.sum() * inner.T @ inner, jnp.diag(ridges))
    sketch = 3**0.5 * hashed_noise((len(inner), 8), 0, inner.dtype)
    sketch = Preconditioner(inner, rough, ridges).lift(sketch).at[-1].set(0)
    leverages = jnp.fmin(weights * jnp.mean(features.times(sketch) ** 2, axis=1), 1)
    masses = jnp.where(weights > 0, leverages + weights / weights.sum() * leverages.sum() / 4, 0)
    masses += 1e-3 * weights / weights.sum()  # The intercept has some on every row.
    uniforms = jnp.abs(hashed_noise(masses.shape, 1, masses.dtype)) + 1e-9
    priorities, indices = jax.lax.top_k(masses / uniforms, size + 1)
    return indices[:-1], jnp.fmax(1, priorities[-1] / masses[indices[:-1]])


def _factor(matrix: jax.Array, penalty: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The jittered factor of the sum, and whether the jitter dominates in some direction."""
    matrix += penalty
    # Less than the usual share, since beside a heavy row each bit of it hides the others more.
    share = jnp.finfo(matrix.dtype).eps * (8 + 4 * len(matrix) ** 0.5)
    lower, shift = jittered_cholesky(matrix, share), share * jnp.diag(matrix)

    def power_step(_: Any, v: jax.Array) -> jax.Array:
        v = solve_lower(lower, v / jnp.linalg.norm(v), transposed=True)
        return solve_lower(lower, shift * v)

    largest = jax.lax.fori_loop(0, 4, power_step, hashed_noise(shift.shape, 2, shift.dtype))
    return lower, jnp.linalg.norm(largest) > 0.6
