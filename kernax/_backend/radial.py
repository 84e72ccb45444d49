"""One tile of a radial kernel, times `(n,)` or `(n, k)` v."""

from collections.abc import Callable

import jax

from kernax._backend.arithmetic import exp, tile_times
from kernax._backend.choice import primitive
from kernax._backend.cpu import radial as cpu
from kernax._backend.distances import Vectors, squared_distances


@primitive(cpu=cpu.radial_times)
def radial_times(
    profile: Callable[[jax.Array], jax.Array],
    rows: Vectors,
    cols: Vectors,
    scale: jax.Array,
    v: jax.Array,
) -> jax.Array:
    """For the kernel that is this `profile` of the squared distance."""
    return tile_times(profile(squared_distances(rows, cols, scale)), v)


@primitive(cpu=cpu.gaussian_times)
def gaussian_times(rows: Vectors, cols: Vectors, scale: jax.Array, v: jax.Array) -> jax.Array:
    return tile_times(exp(-0.5 * squared_distances(rows, cols, scale)), v)
