"""SMO on a working set in one launch, by one block of threads that holds it in registers.

The steps are those of `smo/steps.py`. Each reads two rows of the matrix, and writes nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._backend.hopper.launch import launch, load, padded
from kernax._backend.sizes import Chunk
from kernax._backend.smo.cache import RowCache, Rows
from kernax._backend.smo.choose import Rating
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Block, Iterate, Stop, smo
from kernax._core.inputs.arrays import PyTree

# A block's 128 threads each load eight numbers at a time. Mosaic GPU keeps no shorter mask.
_THREADS, _VECTOR = 128, 8


class _Block(Block):
    """Within the kernel, where the matrix is a reference to device memory."""

    def places(self) -> jax.Array:
        return jax.lax.iota(np.int32, len(self.diagonal))

    def row(self, i: jax.Array) -> jax.Array:
        return _load(self.matrix.at[i])

    def choose(self, rate: Callable[..., Rating], *arrays: PyTree) -> tuple[jax.Array, Any, Any]:
        """Mosaic GPU has no `argmax`, and no reduction of several arrays at once."""
        gains, values, slopes = rate(*arrays)
        best, places = gains.max(), self.places()
        # The last row stands in if the gains are NaN, so that none is read out of range.
        place = jnp.where(gains == best, places, self.matrix.shape[0] - 1).min()

        def there(value: jax.Array) -> jax.Array:
            if value is gains:
                return best
            return jnp.where(places == place, value, 0).sum() if value.ndim else value

        return place, jax.tree.map(there, values), jax.tree.map(lambda s: abs(s).max(), slopes)


def descend(
    plain: Callable[..., Any],
    rows: Rows,
    diagonal: jax.Array,
    cache: RowCache,
    problem: Problem,
    start: Iterate,
    stop: Stop,
) -> tuple[RowCache, Iterate]:
    if diagonal.dtype != np.float32:
        return plain(rows, diagonal, cache, problem, start, stop)
    cache, aim, n = cache.with_all(rows), stop._replace(gap=stop.gap / 2), len(diagonal)

    def stored(array: Any) -> jax.Array:
        """A number is a vector of one. The variables that padding adds are fixed at 0."""
        array = jnp.asarray(array, np.int32 if jnp.result_type(array) == np.bool_ else None)
        return padded(array, _THREADS * _VECTOR, axis=-1) if array.ndim else array[None]

    inputs = jax.tree.map(stored, (cache.matrix, diagonal, problem, start, aim))
    end = launch(fused_smo, inputs, outputs=inputs[3])
    return cache, Iterate(end.beta[:n], end.scores[:n], end.steps[0])


def fused_smo(inputs: Any, end: Iterate) -> None:
    matrix, *others = inputs
    diagonal, problem, start, stop = jax.tree.map(_load, others)
    problem = problem.replace(first=jax.tree.map(partial(jnp.not_equal, 0), problem.first))
    found = smo(problem, _Block(matrix, diagonal), start, stop, Chunk())
    end.beta[...], end.scores[...], end.steps[0] = found


def _load(ref: Any) -> jax.Array:
    if ref.shape == (1,):
        return ref[0]
    return load(ref, plgpu.Layout.WG_STRIDED(ref.shape, vec_size=_VECTOR))
