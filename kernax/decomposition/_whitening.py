"""Uncorrelated combinations of features, found without squaring their condition number."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.dense import cholesky, solve_lower
from kernax._core.inputs.arrays import ArrayLike
from kernax.linalg._internal import column_sizes


class Basis(NamedTuple):
    """Combinations of features that are uncorrelated up to rounding. It is not differentiated."""

    matrix: jax.Array  # (d, d), with a combination in each column
    used: jax.Array  # (d,), false for the columns that are 0 since the features are dependent
    error: jax.Array  # the relative rounding error of the worst combination


def uncorrelated_basis(centered: jax.Array, weights: jax.Array, ridge: ArrayLike) -> Basis:
    """A B with Bᵀ(XᵀWX + ridge I)B near the identity, whatever the units of the features."""
    centered, weights, ridge = jax.lax.stop_gradient((centered, weights, ridge))
    d, eps = centered.shape[1], jnp.finfo(centered.dtype).eps
    stacked = jnp.vstack([jnp.sqrt(weights)[:, None] * centered, jnp.sqrt(ridge) * jnp.eye(d)])
    sizes = column_sizes(stacked)
    norms = jnp.maximum(jnp.linalg.norm(stacked / sizes, axis=0, keepdims=True), 1)
    _, values, vectors = jnp.linalg.svd(stacked / sizes / norms, full_matrices=False)
    used = values > 8 * eps * values[0]
    inverses = jnp.where(used, 1 / values, 0)
    matrix = (vectors / norms / sizes).T * inverses[None]
    return Basis(matrix, used, eps * values[0] * inverses.max())


def whitener(scatter: jax.Array, used: jax.Array) -> jax.Array:
    """A T with TᵀST the identity where `used`, for a scatter matrix S that is 0 elsewhere."""
    lower = cholesky(scatter + jnp.diag(~used))
    return solve_lower(lower, jnp.diag(used.astype(scatter.dtype))).T
