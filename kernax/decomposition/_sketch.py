"""A Nyström approximation of the centred Gram matrix, which speeds up the search for its pairs.

It factorises only small blocks. A larger call to LAPACK wakes OpenBLAS's threads, which then spin
through the next products, and that costs more than the whole sketch.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import hashed_noise, n_levels, pick
from kernax.linalg._internal import Sketch, block_size, orthonormalize

# On 8,000 rows this rank costs about one product with the Gram matrix, and saves two or three.
_RANK = 256
_BLOCK = 32


def choose_columns(weights: jax.Array, k: int, costly: bool, weighted: bool) -> jax.Array:
    """The heaviest row, then as many others as repay a sketch that helps to find k pairs."""
    heaviest = jnp.argmax(weights)[None]
    if not costly or 4 * block_size(k) > _RANK:
        return heaviest
    if not weighted:
        others = 1 + np.random.RandomState(0).permutation(len(weights) - 1)[: _RANK - 1]
        return jnp.asarray(np.r_[0, others], heaviest.dtype)
    uniforms = hashed_noise((_RANK - 1, n_levels(len(weights))), 0, weights.dtype) / 2 + 0.5
    return jnp.concatenate([heaviest, pick(uniforms, jax.lax.stop_gradient(weights))])


def centered_sketch(
    columns: jax.Array, chosen: jax.Array, weights: jax.Array, k: int
) -> Sketch | None:
    """A sketch of √W K̃ √W from the `chosen` columns of K, if there are enough."""
    if len(chosen) < _RANK:
        return None
    columns, weights = jax.lax.stop_gradient((columns, weights))
    square = rows_at(columns, chosen)
    columns = jnp.sqrt(weights)[:, None] * (columns - (weights / weights.sum() @ columns)[None])
    # The product below squares the condition number, so this shift is far above the rounding.
    shift = jnp.finfo(square.dtype).eps ** 0.7 * jnp.trace(square)
    whitener = _whitener(square + shift * jnp.eye(_RANK))
    scatter = whitener.T @ (columns.T @ columns) @ whitener
    values, vectors = _rough_eigenpairs(scatter, 3 * block_size(k))
    # The other eigenvalues are small beside the wanted ones, so one number serves for them all.
    mixing = whitener @ jnp.hstack([vectors, jnp.eye(_RANK) - vectors @ vectors.T])
    values = jnp.concatenate([values, jnp.full(_RANK, values[-1] / 2)])
    sound = jnp.isfinite(values.sum())  # An indefinite kernel gets no help.
    return Sketch(columns, jnp.where(sound, mixing, 0), jnp.where(sound, values, 0))


def _whitener(square: jax.Array) -> jax.Array:
    """A T with TᵀST = I, by Gram-Schmidt on blocks."""

    def finish_block(i: jax.Array, basis: jax.Array) -> jax.Array:
        block = jax.lax.dynamic_slice_in_dim(basis, i * _BLOCK, _BLOCK, 1)
        values, rotation = jnp.linalg.eigh(block.T @ square @ block, symmetrize_input=False)
        block = block @ rotation * jax.lax.rsqrt(values)[None]
        later = jnp.arange(_RANK)[None] >= (i + 1) * _BLOCK
        basis -= block @ (block.T @ square @ basis * later)
        return jax.lax.dynamic_update_slice_in_dim(basis, block, i * _BLOCK, 1)

    return jax.lax.fori_loop(0, _RANK // _BLOCK, finish_block, jnp.eye(_RANK))


def _rough_eigenpairs(matrix: jax.Array, m: int) -> tuple[jax.Array, jax.Array]:
    """About the m leading pairs of a semidefinite matrix, by a few steps of subspace iteration."""

    def step(i: jax.Array, pairs: Any) -> tuple[jax.Array, jax.Array]:
        basis = orthonormalize(matrix @ pairs[1], i)
        values, rotation = jnp.linalg.eigh(-basis.T @ matrix @ basis, symmetrize_input=False)
        return -values, basis @ rotation

    return jax.lax.fori_loop(0, 3, step, (jnp.zeros(m), jnp.eye(_RANK, m)))
