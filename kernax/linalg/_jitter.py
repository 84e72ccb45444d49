"""Cholesky's factor of a matrix that rounding may have left just short of positive definite."""

import jax
import jax.numpy as jnp

from kernax._backend.dense import cholesky
from kernax._core.inputs.arrays import ArrayLike


def jittered_cholesky(
    matrix: jax.Array, share: ArrayLike | None = None, *, of: jax.Array | None = None
) -> jax.Array:
    """The factor of a positive semidefinite matrix, with its diagonal raised by a `share`.

    That is a share `of` another diagonal, if one is given. A row of zeros gets a pivot of 1. The
    factor is NaN if the matrix is indefinite beyond that.
    """
    if share is None:  # The rounding errors of an n × n factorisation add up like √n.
        share = jnp.finfo(matrix.dtype).eps * (32 + 4 * len(matrix) ** 0.5)
    diagonal = jnp.diag(matrix) if of is None else of
    return cholesky(matrix + jnp.diag(jnp.where(diagonal == 0, 1, share * diagonal)))


def least_jitter(matrix: jax.Array, first: ArrayLike, growth: float) -> jax.Array:
    """The least share of first·growthⁱ with which the factor exists, with √growth to spare."""

    def fails(share: jax.Array) -> jax.Array:
        lower = jittered_cholesky(matrix, share / growth**0.5)
        return ~jnp.isfinite(lower[-1, -1]) & (share < 1e-2)

    first = jnp.asarray(first, matrix.dtype)
    return jax.lax.while_loop(fails, lambda share: growth * share, first)
