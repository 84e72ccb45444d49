"""The linear algebra of Newton's step, whose matrix is I + DK for the rows' curvature D."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.dense import cholesky, solve_factored, solve_lower
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import hashed_noise
from kernax.kernels._internal import Gram
from kernax.linalg._internal import Operator, jittered_cholesky, solve_with_image
from kernax.risk._matrix import Matrix
from kernax.risk._problem import apply, over_all

# Up to this many unknowns, a Cholesky factor of the whole system is the cheapest preconditioner.
_FEW_UNKNOWNS = 512


def row_scales(gram: Matrix | Gram, used: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`(n, 1)` each: K's diagonal made positive, and the step of a row's proximal map.

    That step weighs an error in α against one in f. Rounding errors in α add up in f as a random
    walk does, so with √n k(x, x) neither kind swamps the other.
    """
    diagonal = gram.diagonal[:, None]
    count, trace = over_all(total=[used.astype(diagonal.dtype), jnp.where(used, diagonal, 0)])
    sizes = jnp.maximum(diagonal, jnp.where(trace > 0, 1e-6 * trace / count, 1))
    return sizes, sizes * jnp.sqrt(count)


def nystrom_factor(gram: Matrix, importance: jax.Array, rank: int) -> jax.Array:
    """`(rank, n)` F, with FᵀF near K in the rows of positive `importance`."""
    # The centres change the speed alone, so hashed numbers will do to draw them.
    draws = jnp.abs(hashed_noise(importance.shape, 0, importance.dtype)) + 1e-9
    centers = jax.lax.top_k(importance / draws, rank)[1]
    block = gram.rows(centers)
    block = jnp.where((importance[centers] > 0)[:, None] & (importance > 0)[None, :], block, 0)
    square = block[:, centers]
    lower = _or_diagonal(jittered_cholesky(square), square)
    # A solve with the whole block would cost as much again in changes of layout.
    return matmul(solve_lower(lower, jnp.eye(rank, dtype=lower.dtype)), block)


def rank_for(n: int, k: int) -> int:
    """A rank at which building a preconditioner costs about as much as a few products with K."""
    return max(1, min(n, int(4 * np.sqrt(n / k)), 1536 // k, 2**25 // (n * k)))


class System(NamedTuple):
    """I + SᵀKS, where SSᵀ = D. It is symmetric, and needs no inverse of D."""

    times: Operator
    roots: jax.Array
    precondition: Operator

    def reduce(self, v: jax.Array) -> jax.Array:
        """Sᵀv."""
        return apply(self.roots.swapaxes(1, 2), v).ravel()

    def expand(self, x: jax.Array) -> jax.Array:
        """Sx."""
        return apply(self.roots, x.reshape(self.roots.shape[:2]))

    def product(self, x: jax.Array) -> jax.Array:
        return x + self.reduce(self.times(self.expand(x)))

    def solve(self, b: jax.Array, tol: Any, max_steps: int) -> tuple[jax.Array, ...]:
        """x by conjugate gradients, KSx, which their products add up to, and their steps."""

        def products(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            image = self.times(self.expand(x))
            return x + self.reduce(image), image

        limits = Limits(tol, max_steps, valid=True)
        return solve_with_image(products, b, self.roots.shape[:2], limits, self.precondition)


def no_sketch(like: jax.Array) -> jax.Array | None:
    """Zeros in the shape of a `sketch`, for `(n, k)` unknowns."""
    n, k = like.shape
    return None if n * k <= _FEW_UNKNOWNS else jnp.zeros((rank_for(n, k), n), like.dtype)


def sketch(gram: Matrix, curvature: jax.Array) -> jax.Array | None:
    """A low-rank factor of K for the rows of large curvature. A small system needs none."""
    n, k, _ = curvature.shape
    if n * k <= _FEW_UNKNOWNS:
        return None
    importance = jnp.maximum(jnp.trace(curvature, axis1=1, axis2=2), 0) * gram.diagonal
    return nystrom_factor(gram, importance, rank_for(n, k))


def newton_system(gram: Matrix, curvature: jax.Array, factor: jax.Array | None) -> System:
    """The system, preconditioned by the `factor` of a `sketch` at a similar curvature."""
    roots = square_roots(curvature)
    n, k, _ = roots.shape
    squares = jnp.sum(roots**2, axis=1)
    diagonal = squares * gram.diagonal[:, None]
    # A factorisation rounds by about this much, and must stay positive definite.
    margin = 1 + 2 * jnp.finfo(roots.dtype).eps * (8 + jnp.minimum(diagonal, 1).sum()) * diagonal
    if factor is not None:
        return System(gram.times, roots, _low_rank_inverse(gram, factor, roots, margin))
    matrix = gram.rows(None)
    blocks = jnp.einsum("iac,jad->icjd", roots, roots)
    matrix = jnp.where(blocks != 0, blocks * matrix[:, None, :, None], 0).reshape(n * k, n * k)
    return System(gram.times, roots, _inverse(matrix + jnp.diag(margin.ravel())))


def _low_rank_inverse(
    gram: Matrix, factor: jax.Array, roots: jax.Array, margin: jax.Array
) -> Operator:
    """Woodbury's inverse of the system, with K as a low rank plus a diagonal."""
    n, k, _ = roots.shape
    squares = jnp.sum(roots**2, axis=1)
    left_out = jnp.maximum(gram.diagonal - jnp.sum(factor**2, axis=0), 0)
    diagonal = margin + left_out[:, None] * squares
    weights = jnp.einsum("iac,ibc->iab", roots / diagonal[:, None, :], roots)
    core = weighted_products(factor, weights)
    solve_core = _inverse(core + jnp.eye(len(core), dtype=core.dtype))

    def precondition(b: jax.Array) -> jax.Array:
        x = b.reshape(n, k) / diagonal
        inner = solve_core((factor @ apply(roots, x)).T.ravel()).reshape(k, -1)
        return (x - apply(roots.swapaxes(1, 2), (inner @ factor).T) / diagonal).ravel()

    return precondition


def weighted_products(factor: jax.Array, weights: jax.Array) -> jax.Array:
    """Σ Wᵢ ⊗ fᵢfᵢᵀ over the columns of an `(r, n)` factor and `(n, k, k)` weights."""
    r, (n, k, _) = len(factor), weights.shape
    blocks = jax.lax.map(lambda w: matmul(factor * w[None], factor.T), weights.reshape(n, -1).T)
    return blocks.reshape(k, k, r, r).swapaxes(1, 2).reshape(k * r, k * r)


def _or_diagonal(lower: jax.Array, matrix: jax.Array) -> jax.Array:
    """The matrix's factor `lower`, or that of a diagonal bound if the factorisation failed."""
    bound = len(matrix) * jnp.abs(jnp.diag(matrix))
    return jnp.where(lower[-1, -1] > 0, lower, jnp.diag(jnp.sqrt(jnp.where(bound > 0, bound, 1))))


def _inverse(matrix: jax.Array) -> Operator:
    return partial(solve_factored, _or_diagonal(cholesky(matrix), matrix))


def square_roots(blocks: jax.Array) -> jax.Array:
    """Cholesky's factors of `(n, k, k)` blocks that may be singular, as softmax's are."""
    k = blocks.shape[1]
    if k == 1:
        return jnp.sqrt(jnp.maximum(blocks, 0))
    floors = 8 * jnp.finfo(blocks.dtype).eps * jnp.diagonal(blocks, axis1=1, axis2=2)

    def eliminate(rest: jax.Array, j: jax.Array) -> tuple[jax.Array, jax.Array]:
        pivot = rest[:, j, j][:, None]
        kept = (pivot > jnp.abs(floors[:, j])[:, None]) & (jnp.arange(k) >= j)[None]
        column = jnp.where(kept, rest[:, j] * jax.lax.rsqrt(pivot), 0)
        return rest - column[:, :, None] * column[:, None, :], column

    return jnp.moveaxis(jax.lax.scan(eliminate, blocks, jnp.arange(k))[1], 0, 2)
