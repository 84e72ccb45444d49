"""Cholesky's factor and solves with it, in blocks.

LAPACK and cuSOLVER block a matrix themselves, and get it whole. A TPU's compiler writes out every
block of it instead, which takes minutes at a few thousand rows. There these loop over the blocks,
so the program does not grow with the matrix.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from jax.scipy.linalg import solve_triangular

from kernax._backend.sizes import sizes
from kernax._core.transforms.blocks import even_size
from kernax._core.transforms.compile import exact_products


def cholesky(matrix: jax.Array) -> jax.Array:
    """L with LLᵀ = `matrix`, which is symmetric. It is NaN unless that is positive definite."""
    if len(matrix) <= sizes().dense_block:
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return _cholesky_by_blocks(matrix)


def solve_lower(lower: jax.Array, b: jax.Array, *, transposed: bool = False) -> jax.Array:
    """L⁻¹b, or L⁻ᵀb, for `(n,)` or `(n, k)` b."""
    if len(lower) <= sizes().dense_block:
        return solve_triangular(lower, b, lower=True, trans=int(transposed))
    lower = jnp.tril(lower)
    return jax.lax.custom_linear_solve(
        exact_products(partial(jnp.matmul, lower.T if transposed else lower)),
        b,
        lambda _, b: _substitute(lower, b, transposed),
        lambda _, b: _substitute(lower, b, not transposed),
    )


def solve_factored(lower: jax.Array, b: jax.Array) -> jax.Array:
    """(LLᵀ)⁻¹b."""
    return solve_lower(lower, solve_lower(lower, b), transposed=True)


@jax.custom_jvp
@exact_products
def _cholesky_by_blocks(matrix: jax.Array) -> jax.Array:
    """Each block of columns is what the earlier ones leave of it, divided by its own factor."""
    n, (matrix, starts, size) = len(matrix), _padded(matrix)

    def add_columns(lower: jax.Array, start: jax.Array) -> tuple[jax.Array, None]:
        left = dynamic_slice_in_dim(matrix, start, size, 1)
        left -= lower @ dynamic_slice_in_dim(lower, start, size).T
        corner = jax.lax.linalg.cholesky(
            dynamic_slice_in_dim(left, start, size), symmetrize_input=False
        )
        columns = solve_triangular(corner, left.T, lower=True).T
        columns = jnp.where(jnp.arange(len(lower))[:, None] < start, 0, columns)
        columns = dynamic_update_slice_in_dim(columns, corner, start, 0)
        return dynamic_update_slice_in_dim(lower, columns, start, 1), None

    lower = jax.lax.scan(add_columns, jnp.zeros_like(matrix), starts)[0][:n, :n]
    return jnp.tril(jnp.where(jnp.isnan(lower[-1, -1]), jnp.nan, lower))


@_cholesky_by_blocks.defjvp
@exact_products
def _cholesky_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """L⁻¹dL is the lower half of L⁻¹ dA L⁻ᵀ. Through the loop, each block would keep a matrix."""
    lower = _cholesky_by_blocks(*primals)
    whitened = solve_lower(lower, solve_lower(lower, *tangents).T)
    return lower, lower @ (whitened * (jnp.tri(len(lower)) - jnp.eye(len(lower)) / 2))


@exact_products
def _substitute(lower: jax.Array, b: jax.Array, transposed: bool) -> jax.Array:
    """Forward substitution, or backward, a block of unknowns at a time."""
    lower, starts, size = _padded(lower)
    triangle = lower.T if transposed else lower
    right = jnp.pad(b.reshape(len(b), -1), ((0, len(lower) - len(b)), (0, 0)))

    def find_block(x: jax.Array, start: jax.Array) -> tuple[jax.Array, None]:
        rows = dynamic_slice_in_dim(triangle, start, size)
        left = dynamic_slice_in_dim(right, start, size) - rows @ x  # The unknowns are still 0.
        found = solve_triangular(
            dynamic_slice_in_dim(rows, start, size, 1), left, lower=not transposed
        )
        return dynamic_update_slice_in_dim(x, found, start, 0), None

    x = jax.lax.scan(find_block, jnp.zeros_like(right), starts, reverse=transposed)[0]
    return x[: len(b)].reshape(b.shape)


def _padded(matrix: jax.Array) -> tuple[jax.Array, jax.Array, int]:
    """The matrix beside an identity that fills its last block, the blocks' starts and size."""
    n, size = len(matrix), even_size(len(matrix), sizes().dense_block)
    filler = jnp.arange(n + -n % size) >= n
    return jnp.pad(matrix, (0, -n % size)) + jnp.diag(filler), jnp.arange(0, n, size), size
