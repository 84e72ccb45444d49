"""A Nyström approximation of the centred Gram matrix, which speeds up the search for its pairs."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from kernax._core.arrays import PyTree
from kernax._core.points import count, rows_at
from kernax._core.sampling import n_levels, pick
from kernax.kernels._kernel import Kernel
from kernax.kernels._products import dense
from kernax.kernels._symmetric import is_costly
from kernax.linalg._block_iteration import Sketch, _noise, block_size

# On 8,000 rows this rank costs about one product with the Gram matrix, and saves two or three.
_RANK = 256


def centered_sketch(
    kernel: Kernel, rows: PyTree, cols: PyTree, weights: jax.Array, k: int
) -> Sketch | None:
    """A sketch of √W K̃ √W that helps to find k pairs, or None if none would repay its cost."""
    if not is_costly(kernel, rows, cols) or 4 * block_size(k) > _RANK:
        return None
    inputs: Any = jax.lax.stop_gradient((kernel, rows, cols, weights))
    kernel, rows, cols, weights = inputs
    uniforms = _noise((_RANK, n_levels(count(rows))), 0, weights.dtype) / 2 + 0.5
    chosen = pick(uniforms, weights)
    columns = dense(kernel, rows, rows_at(cols, chosen))
    square = columns[chosen]
    columns = jnp.sqrt(weights)[:, None] * (columns - (weights / weights.sum() @ columns)[None])
    # The product below squares the condition number, so this shift is far above the rounding.
    shift = jnp.finfo(square.dtype).eps ** 0.7 * jnp.trace(square)
    lower = jnp.linalg.cholesky(square + shift * jnp.eye(_RANK))
    inverse = solve_triangular(lower, jnp.eye(_RANK), lower=True)
    values, rotation = jnp.linalg.eigh(-inverse @ (columns.T @ columns) @ inverse.T)
    sound = jnp.isfinite(values).all()  # An indefinite kernel gets no help.
    return Sketch(columns, jnp.where(sound, inverse.T @ rotation, 0), jnp.where(sound, -values, 0))
