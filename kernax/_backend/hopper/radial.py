"""K @ v for a function of the Euclidean distance, from tiles that are never stored."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import Vectors, checked_product
from kernax._backend.hopper import profiles
from kernax._backend.hopper.launch import padded
from kernax._backend.hopper.tiles import (
    HEIGHT,
    WIDTH,
    Band,
    along_columns,
    along_rows,
    over_bands,
    unless_too_many,
)
from kernax._backend.radial import Profile
from kernax._backend.radial import radial_times as primitive
from kernax._backend.sizes import tile_area
from kernax._core.inputs.points import count
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import map_blocks, n_blocks
from kernax._core.transforms.compile import exact_products

# With more columns in v, their product costs more than storing the tile, and needs tensor cores.
_MOST_COLUMNS = 16
# Two for each multiprocessor of an H100. With fewer bands, the columns are divided as well.
_BLOCKS = 264


def is_fused(_plain: Any, profile: Profile, rows: Vectors, v: jax.Array) -> bool:
    points = rows.centered
    return (
        isinstance(points, jax.Array)
        and points.ndim == 2
        and points.dtype == v.dtype == np.float32
        and len(points) >= HEIGHT  # A batch of less than a tile would be mostly padding.
        and len(v) >= WIDTH
        and 0 < math.prod(v.shape[1:]) <= _MOST_COLUMNS
        and profiles.is_elementwise(profiles.traced(profile))
    )


def gaussian_times(_plain: Any, rows: Vectors, cols: Vectors, scale: Any, v: Any) -> jax.Array:
    return primitive(lambda squared: jnp.exp(-0.5 * squared), rows, cols, scale, v)


def radial_times(
    plain: Callable[..., jax.Array],
    profile: Profile,
    rows: Vectors,
    cols: Vectors,
    scale: jax.Array,
    v: jax.Array,
) -> jax.Array:
    if not is_fused(None, profile, rows, v):
        return plain(profile, rows, cols, scale, v)
    program = profiles.traced(profile)
    formula = program.jaxpr

    @exact_products
    def in_tiles(parameters: Any, rows: Vectors, cols: Vectors, scale: Any, v: Any) -> jax.Array:
        own = jnp.vectorize(lambda squared: jax.core.eval_jaxpr(formula, parameters, squared)[0])
        height = max(16, tile_area() // len(v))
        return map_blocks(lambda some: plain(own, some, cols, scale, v), rows, height)

    @jax.custom_jvp
    def times(parameters: Any, rows: Vectors, cols: Vectors, scale: Any, v: Any) -> jax.Array:
        fused = unless_too_many(partial(_times, formula), in_tiles)
        product = fused(parameters, rows, cols, scale, v)
        if rows.raw is None:
            return product
        again = partial(in_tiles, parameters, rows, cols, scale, v)
        return jax.lax.cond(batch_any(jnp.isnan(product)), again, lambda: product)

    times.defjvp(lambda primals, tangents: jax.jvp(in_tiles, primals, tangents))
    return times(list(program.consts), rows, cols, scale, v)


def _times(formula: Any, parameters: Any, rows: Vectors, cols: Vectors, _: Any, v: Any) -> Any:
    """The product. If the points have guards, it is NaN in each row where a distance cancels."""
    m, n, is_guarded, smooth = count(rows), len(v), rows.raw is not None, rows.smooth
    n_groups = min(n_blocks(_BLOCKS, n_blocks(m, HEIGHT)), n_blocks(n, 8 * WIDTH))
    is_one_set = is_guarded and rows.places is not None and cols.places is not None

    def fused_product(band: Band, inputs: Any) -> Any:
        parameters, (row_norms, row_places), (norms, places), vectors = inputs
        parameters, own = [ref[0] for ref in parameters], band.own(row_norms)

        def add(sums: Any, products: jax.Array, columns: Any) -> Any:
            sizes, itself = along_rows(own) + along_columns(norms, columns), None
            squared, accurate = sizes - 2 * products, None
            if is_one_set:
                itself = along_rows(band.own(row_places)) == along_columns(places, columns)
            if is_guarded:
                squared, accurate = checked_product(squared, sizes, smooth, itself)
            (tile,) = profiles.evaluate(formula, parameters, squared)
            tile = tile if accurate is None else jnp.where(accurate, tile, jnp.nan)
            terms = ((tile * along_columns(vector, columns)).sum(1) for vector in vectors)
            return [*map(_compensated, sums, terms)]

        zero = jnp.zeros(HEIGHT, np.float32)
        return [total for total, _ in band.fold(add, [(zero, zero) for _ in vectors])]

    def side(points: Vectors, multiple: int) -> Any:
        arrays = points.centered, (points.norms, points.places if is_one_set else None)
        return jax.tree.map(lambda array: padded(array, multiple, None), arrays)

    def with_group(b: jax.Array, of_cols: Any, vectors: list[jax.Array]) -> list[jax.Array]:
        inputs = [jnp.reshape(p, 1) for p in parameters], of_rows, of_cols, vectors
        return over_bands(fused_product, a, b, inputs, [np.float32] * len(vectors))

    a, of_rows = side(rows, HEIGHT)
    columns = *side(cols, n_groups * WIDTH), [*padded(v.reshape(n, -1), n_groups * WIDTH).T]
    groups = jax.tree.map(lambda array: array.reshape(n_groups, -1, *array.shape[1:]), columns)
    sums = jnp.stack(jax.vmap(with_group)(*groups), axis=2).sum(0)
    return sums[:m].reshape(m, *v.shape[1:])


def _compensated(sums: tuple[jax.Array, jax.Array], term: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A step of Kahan's summation. A row may have thousands of tiles."""
    total, lost = sums
    new = total + (term + lost)
    return new, (term + lost) - (new - total)
