"""Dense linear least squares of least norm. Nothing here is differentiated.

Householder QR reduces the rows to a triangle, whose SVD reveals the rank. The columns are scaled
first, so that a feature in small units is not taken for rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh

from kernax._core.transforms.blocks import split_blocks
from kernax._core.transforms.mesh import axes_of, map_shards, on_every_device
from kernax.linalg._internal import column_sizes

# Singular values are judged in units of ε times the largest. Up to the first they are rounding.
# Up to the second they are dropped too, but may be real.
_ROUNDING, _CUTOFF = 3, 32


class LeastNorm(NamedTuple):
    """The β of least norm that minimises ‖Aβ - b‖² + ridge·‖β‖², and what derivatives need."""

    beta: jax.Array  # (d, k)
    basis: jax.Array  # (d, p), whose product with its transpose projects on A's row space
    inverse_root: jax.Array  # (d, p), likewise for (AᵀA + ridge·I)⁻¹ within that space
    pseudo_root: jax.Array  # (d, p), likewise for (AᵀA)⁺
    rank: jax.Array
    error: jax.Array  # an estimate, relative to β or b, with each βⱼ in units of its column


def least_norm(a: jax.Array, b: jax.Array, ridge: jax.Array, mesh: Mesh | None) -> LeastNorm:
    """Solve for `(n, d)` a and `(n, k)` b, on the smaller of the two sides."""
    n, d = a.shape
    if n < d:
        return on_every_device(mesh, _solve_wide, a, b, ridge)

    def reduce(_: Any, rows: jax.Array) -> tuple[None, jax.Array]:
        return None, _triangle(jax.lax.all_gather(_triangle(rows), axes_of(mesh), tiled=True))

    def solve(triangle: jax.Array, ridge: jax.Array) -> LeastNorm:
        a, b = triangle[:, :d], triangle[:, d:]
        return _solve_tall(a, b, ridge, _norms(a), n)

    rows = jnp.hstack([a, b])
    triangle = _triangle(rows) if mesh is None else map_shards(mesh, reduce, rows[:, 0], rows)[1]
    return on_every_device(mesh, solve, triangle, ridge)


def _triangle(rows: jax.Array) -> jax.Array:
    """R of a QR factorisation, by a tree of blocks that stay in cache and round little."""
    height = max(256, 8 * rows.shape[1])
    while len(rows) > 2 * height:
        blocks = _upper(split_blocks(rows, height, zeros=True))
        rows = blocks.reshape(-1, rows.shape[1])
    return _upper(rows)


def _upper(a: jax.Array) -> Any:
    return jnp.linalg.qr(a, mode="r")


def _solve_wide(a: jax.Array, b: jax.Array, ridge: jax.Array) -> LeastNorm:
    """β lies in the span of the rows, so solve in an orthonormal basis of that."""
    sizes = _norms(a)
    order = jnp.argsort(-sizes)  # Householder QR respects small features if the large come first.
    q = jnp.linalg.qr(a.T[order])[0][jnp.argsort(order)]
    # A new column is rounded in proportion to the columns that went into it.
    small = _solve_tall(a @ q, b, ridge, _norms(sizes[:, None] * q), len(a))
    beta, basis, inverse_root, pseudo_root = (q @ part for part in small[:4])
    return LeastNorm(beta, basis, inverse_root, pseudo_root, small.rank, small.error)


def _solve_tall(a: jax.Array, b: jax.Array, ridge: Any, sizes: jax.Array, n: int) -> LeastNorm:
    p, eps, empty = len(sizes), jnp.finfo(a.dtype).eps, sizes == 0
    sizes, identity = jnp.where(empty, 1, sizes), jnp.eye(len(sizes), dtype=a.dtype)
    scaled, blanks = a / sizes[None], identity * empty[None]
    # An SVD of NaN may never end. The caller knows that such input is invalid.
    _, values, vt = jnp.linalg.svd(jnp.nan_to_num(jnp.vstack([scaled, blanks])), False)
    level = eps * jnp.maximum(values[0], 1)
    null = values <= _CUTOFF * level
    basis = _row_space(vt.T * null[None], null, sizes, level / values.min(where=~null, initial=1))
    basis -= blanks

    # With the null space pinned, the ridge is p more rows of a problem of full rank.
    stack = jnp.vstack([scaled, jnp.sqrt(ridge) * basis / sizes[None], vt * null[:, None], blanks])
    norms, targets = _norms(stack), jnp.pad(b, ((0, 3 * p), (0, 0)))
    triangle = _upper(jnp.hstack([stack / norms[None], targets]))
    inverse = solve_triangular(triangle[:p, :p], identity)
    solution = solve_triangular(triangle[:p, :p], triangle[:p, p:])
    pinned = solution / (norms * sizes)[:, None]
    beta = basis @ pinned

    averaging = min(n, 400) ** 0.5  # The rows' errors cancel, but not those of rows that repeat.
    spread, size = _norms(inverse.T).max(), jnp.maximum(_norms(b), jnp.abs(solution).max(axis=0))
    residual = _norms(triangle[p:, p:]) / averaging
    # Perturbation theory, then what the projection cost, then a dropped direction that is real.
    error = eps * spread * (_norms(solution) + spread * residual) + _norms(a @ (beta - pinned))
    dropped = jnp.max(values, where=null & (values > _ROUNDING * level), initial=0)
    damping = jnp.min(ridge / sizes**2, where=~empty, initial=jnp.inf)
    error = jnp.max(error / jnp.where(size > 0, size, 1))
    error += jnp.where(dropped > 0, dropped / (dropped**2 + damping) / averaging, 0)
    return LeastNorm(
        beta,
        basis,
        basis @ (inverse / (norms * sizes)[:, None]),
        basis @ (vt.T / sizes[:, None] * jnp.where(null, 0, 1 / values)[None]),
        p - null.sum() - empty.sum(),
        error,
    )


def _row_space(vectors: jax.Array, null: jax.Array, sizes: jax.Array, noise: Any) -> jax.Array:
    """The projector on the row space, from the last, `null`, right singular `vectors`."""
    # Undoing the scaling would magnify the noise in features that are in no dependency.
    involved = _norms(vectors.T) > jnp.minimum(_CUTOFF * noise, 1e-3)
    factors = jnp.where(involved, 1 / sizes, 0)
    order = jnp.argsort(-factors)
    q = jnp.linalg.qr((factors[:, None] * vectors)[order, ::-1])[0] * null[None, ::-1]
    q = q[jnp.argsort(order)]
    return jnp.eye(len(q), dtype=q.dtype) - q @ q.T


def _norms(a: jax.Array) -> jax.Array:
    """Each column's norm, even where its square would overflow or vanish."""
    sizes = column_sizes(a)
    return sizes[0] * jnp.linalg.norm(a / sizes, axis=0)
