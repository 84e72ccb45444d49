"""A Gram matrix as an array."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import Vectors, asymmetric_rows, map_vectors
from kernax._backend.sizes import tile_area, tile_shape
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.transforms.blocks import even_size, map_blocks, slice_rows
from kernax._core.transforms.mesh import map_shards

if TYPE_CHECKING:
    from kernax.kernels._gram.operator import Gram

# From this many features on, a distance costs more to compute than to mirror.
_MANY_FEATURES = 512


def dense(gram: "Gram") -> jax.Array:
    """The `(m, n)` values."""
    if gram.mesh is not None:

        def on_shard(rows: PyTree, _: None, rest: "Gram") -> tuple[jax.Array, None]:
            return dense(rest.on(rows, rest.cols)), None

        return map_shards(gram.mesh, on_shard, gram.rows, None, gram.on(None, gram.cols))[0]
    points = gram.rows.points
    if gram.diagonal is not None and _pays_to_mirror(gram):
        return _mirrored(gram)
    if isinstance(points, Vectors) and (points.raw is None or points.centered is None):
        # With no tile to check, the whole formula fuses and writes straight into the result.
        return jax.checkpoint(type(gram).block)(gram)
    width = 16 * tile_shape()[1]

    def band(some: "Gram") -> jax.Array:
        return map_blocks(lambda cols: some.on(some.rows, cols).block(), some.cols, width, axis=1)

    return gram.map_rows(band, height=max(16, tile_area() // min(gram.shape[1], width)))


def symmetric(gram: "Gram") -> jax.Array:
    """`dense`, equal to its transpose in every bit, which a matrix product alone need not be."""
    points, n = gram.rows.points, gram.shape[0]
    if isinstance(points, Vectors) and points.centered is None:  # Differences are symmetric.
        return dense(gram)
    cheap = isinstance(points, Vectors) and points.raw is None and not _pays_to_mirror(gram)
    if not cheap or (edge := asymmetric_rows(points)) >= n:
        return _mirrored(gram)
    # These values cost less to compute than to transpose, so only the last rows are mirrored.
    gram = map_vectors(lambda v: v.replace(symmetric=True), gram)
    strip = gram.on(slice_rows(gram.rows, n - edge, edge), gram.cols).block()
    return _with_border(dense(gram), strip.at[:, -edge:].set(_from_upper(strip[:, -edge:])))


def _with_border(matrix: jax.Array, strip: jax.Array) -> jax.Array:
    """`matrix` with `strip` as its last rows, and transposed as its last columns, in place."""
    start = len(matrix) - len(strip)
    matrix = jax.lax.dynamic_update_slice(matrix, strip, (start, 0))
    matrix = jax.lax.optimization_barrier(matrix)  # Or jaxlib 0.10 fuses both updates into a copy.
    return jax.lax.dynamic_update_slice(matrix, strip.T, (0, start))


def _pays_to_mirror(gram: "Gram") -> bool:
    points, (m, n) = gram.rows.points, gram.shape
    long = isinstance(points, Vectors) and points.n_features >= _MANY_FEATURES
    return long and m == n > tile_shape()[1]


def _from_upper(tile: jax.Array) -> jax.Array:
    # A `where` between the tile and its transpose can take jaxlib 0.10 a minute to compile.
    return jnp.triu(tile) + jnp.triu(tile, 1).T


def _mirrored(gram: "Gram") -> jax.Array:
    """The values on and above the diagonal, and their mirror image below it."""
    n = gram.shape[0]
    size = even_size(n, tile_shape()[1])
    if size == n:
        return _from_upper(gram.matrix())
    gram = map_vectors(lambda v: v.replace(symmetric=True), gram)  # It spares a copy of the points.

    @jax.checkpoint
    def tile_at(i: jax.Array, j: jax.Array) -> jax.Array:
        return gram.on(slice_rows(gram.rows, i, size), slice_rows(gram.cols, j, size)).matrix()

    def write(matrix: jax.Array, corner: Any) -> tuple[jax.Array, None]:
        i, j = corner
        tile = tile_at(i, j)
        matrix = jax.lax.dynamic_update_slice(matrix, tile, (i, j))
        image = jnp.where(i == j, _from_upper(tile), tile.T)
        return jax.lax.dynamic_update_slice(matrix, image, (j, i)), None

    # The last block overlaps the one before it. Its own tile comes last, and settles that square.
    starts = np.minimum(np.arange(0, n, size), n - size).astype(np.int32)
    corners = tuple(starts[side] for side in np.triu_indices(len(starts)))
    return jax.lax.scan(write, jnp.zeros((n, n), float_dtype()), corners)[0]
