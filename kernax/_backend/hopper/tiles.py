"""Tiles of inner products on the tensor cores, at float32's accuracy, which stay in registers.

A block of threads owns a band of rows, and meets the columns tile by tile. Copies into shared
memory run ahead of the products. Each float32 is the sum of three bfloat16 parts, and the six
largest of their nine products give all 24 bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._backend.hopper.launch import launch, load, padded
from kernax._core.inputs.arrays import PyTree
from kernax._core.transforms.batching import share_budget

T = TypeVar("T")

HEIGHT, WIDTH = 128, 64
# A product takes up to this many features. A band of up to `_KEPT` stays in shared memory.
_DEPTH, _KEPT = 64, 192
_STAGES = 2
# CUDA's limit on the axes of the grid that a batch takes.
_MOST_MEMBERS = 65_535
# Which parts are multiplied, from the smallest product to the largest.
_PAIRS = (2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0)


class Band(NamedTuple):
    """What a block knows of its rows."""

    rows: Any  # their slice
    fold: Callable[[Callable[[T, jax.Array, Any], T], T], T]
    """Repeats `state = step(state, products, columns)` over the tiles, from a first state."""

    def own(self, ref: Any) -> jax.Array:
        """The rows' entries of a vector."""
        return load(ref.at[self.rows], plgpu.Layout.WGMMA.reduce(1))


def unless_too_many(fused: Callable[..., T], plain: Callable[..., T]) -> Callable[..., T]:
    """`fused`, or `plain` in a `vmap` of more members than one launch can have."""
    return share_budget(lambda room, *arrays: (fused if room else plain)(*arrays), _MOST_MEMBERS)


def along_rows(values: jax.Array) -> jax.Array:
    """A tile with one value in each row."""
    return jax.lax.broadcast_in_dim(values, (HEIGHT, WIDTH), (0,))


def along_columns(ref: Any, columns: Any) -> jax.Array:
    """A tile with a vector's entry in each column."""
    values = load(ref.at[columns], plgpu.Layout.WGMMA.reduce(0))
    return jax.lax.broadcast_in_dim(values, (HEIGHT, WIDTH), (1,))


def over_bands(
    body: Callable[[Band, Any], PyTree], a: jax.Array, b: jax.Array, inputs: PyTree, types: PyTree
) -> Any:
    """`body(band, inputs)` for the bands of `a @ b.T`, joined: vectors of these `types`.

    The numbers of rows must be multiples of `HEIGHT` and `WIDTH`. The inputs come as references.
    """
    depth = min(_DEPTH, max(16, pl.next_power_of_2(a.shape[1])))
    a, b = padded(a, depth, axis=1), padded(b, depth, axis=1)
    m, n_slabs, n_tiles = len(a), a.shape[1] // depth, len(b) // WIDTH
    is_kept, n_steps = n_slabs * depth <= _KEPT, n_tiles * n_slabs

    def kernel(refs: Any, outputs: Any, left: Any, right: Any, loaded: Any, arrived: Any) -> None:
        a, b, inputs = refs
        band = jax.lax.axis_index("band")
        rows = pl.ds(band * HEIGHT, HEIGHT)

        def fetch(step: Any) -> None:
            tile, slab, stage = jax.lax.div(step, n_slabs), jax.lax.rem(step, n_slabs), _stage(step)
            plgpu.copy_gmem_to_smem(b.at[tile, slab], right.at[stage], arrived.at[stage])
            if not is_kept:
                plgpu.copy_gmem_to_smem(a.at[band, slab], left.at[stage], arrived.at[stage])

        def product(tile: Any, slab: Any) -> jax.Array:
            step = tile * n_slabs + slab
            stage = _stage(step)
            plgpu.barrier_wait(arrived.at[stage])
            found = _multiply(left.at[slab if is_kept else stage], right.at[stage])
            pl.when(step + _STAGES < n_steps)(lambda: fetch(step + _STAGES))
            return found

        def fold(step: Callable[[T, jax.Array, Any], T], start: T) -> T:
            zero = jnp.full((HEIGHT, WIDTH), -0.0, np.float32)  # Adding -0 compiles to nothing.

            def visit(tile: Any, state: T) -> T:
                # Tensor cores truncate what they add up, so the slabs are summed outside them.
                products = jax.lax.fori_loop(
                    0, n_slabs, lambda slab, total: total + product(tile, slab), zero
                )
                return step(state, products, pl.ds(tile * WIDTH, WIDTH))

            return jax.lax.fori_loop(0, n_tiles, visit, start)

        for step in range(min(_STAGES, n_steps)):
            fetch(np.int32(step))
        if is_kept:
            for slab in range(n_slabs):
                plgpu.copy_gmem_to_smem(a.at[band, slab], left.at[slab], loaded)
            plgpu.barrier_wait(loaded)
        results = jax.tree.leaves(body(Band(rows, fold), inputs))
        for output, result in zip(jax.tree.leaves(outputs), results, strict=True):
            output[rows] = result

    kernel.__name__ = body.__name__
    swizzled = plgpu.TilingTransform((8, depth)), plgpu.SwizzleTransform(2 * depth)
    a = _parts(a.reshape(-1, HEIGHT, n_slabs, depth).transpose(0, 2, 1, 3))
    b = _parts(b.reshape(-1, WIDTH, n_slabs, depth).transpose(0, 2, 3, 1))
    shapes = (n_slabs if is_kept else _STAGES, *a.shape[2:]), (_STAGES, *b.shape[2:])
    scratch = (
        *(plgpu.SMEM(shape, jnp.bfloat16, transforms=swizzled) for shape in shapes),
        plgpu.Barrier(num_arrivals=n_slabs),
        plgpu.Barrier(num_arrivals=1 if is_kept else 2, num_barriers=_STAGES),
    )
    outputs = jax.tree.map(lambda dtype: jax.ShapeDtypeStruct((m,), dtype), types)
    grid = {"grid": (m // HEIGHT,), "grid_names": ("band",)}
    return launch(kernel, (a, b, inputs), outputs, scratch_types=scratch, **grid)


def _stage(step: Any) -> jax.Array:
    return jax.lax.rem(step, _STAGES)


def _multiply(left: Any, right: Any) -> jax.Array:
    depth = left.shape[1]

    def accumulate(total: Any) -> jax.Array:
        for p, q in _PAIRS:
            plgpu.wgmma(
                total, left.at[pl.ds(p * HEIGHT, HEIGHT)], right.at[pl.ds(q * depth, depth)]
            )
        return total[...]

    return pl.run_scoped(accumulate, plgpu.ACC((HEIGHT, WIDTH), np.float32))


def _parts(x: jax.Array) -> jax.Array:
    """Three bfloat16 matrices that sum to x, stacked. XLA would drop a rounding by two casts."""
    high = jax.lax.reduce_precision(x, 8, 7)
    middle = jax.lax.reduce_precision(x - high, 8, 7)
    return jnp.concatenate([high, middle, x - high - middle], axis=-2).astype(jnp.bfloat16)
