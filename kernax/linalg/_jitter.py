"""Cholesky's factor of a matrix that rounding may have left just short of positive definite."""

import jax
import jax.numpy as jnp

from kernax._backend.dense import cholesky
from kernax._core.inputs.arrays import ArrayLike


def jittered_cholesky(matrix: jax.Array, share: ArrayLike | None = None) -> jax.Array:
    """The factor of a positive semidefinite matrix, with its diagonal raised by a `share`.

    A row of zeros gets a pivot of 1. The factor is NaN if the matrix is indefinite beyond that.
    """
    diagonal = jnp.diag(matrix)
    jitter = (jitter_share(matrix) if share is None else share) * diagonal
    return cholesky(matrix + jnp.diag(jnp.where(diagonal == 0, 1, jitter)))


def jitter_share(matrix: jax.Array) -> float:
    """The default share. The rounding errors of an n × n factorisation add up like √n."""
    return float(jnp.finfo(matrix.dtype).eps) * (32 + 4 * len(matrix) ** 0.5)
