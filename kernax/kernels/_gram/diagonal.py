"""The values k(xᵢ, xᵢ), and the points on which they are finite."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import replace_rows
from kernax._core.transforms.mesh import map_shards
from kernax._core.transforms.own_code import is_built_in
from kernax.kernels._kernel import Kernel
from kernax.kernels._stationary import Stationary


def diagonal_of(kernel: Kernel, x: Points, mesh: Mesh | None = None) -> jax.Array:
    """The `(n,)` values k(xᵢ, xᵢ)."""
    return map_shards(mesh, lambda x, _, kernel: (kernel._diagonal(x), None), x, None, kernel)[0]


def usable_points(kernel: Kernel, x: Points, mesh: Mesh | None = None) -> tuple[Points, jax.Array]:
    """Replace the points on which the kernel is not finite, and say which were kept."""
    if isinstance(kernel, Stationary) and is_built_in(kernel):  # It is 1 at every point.
        return x, jnp.ones(count(x), bool)
    # Without the barrier, jaxlib 0.10 spends seconds folding a million constant values.
    kept = jax.lax.optimization_barrier(jnp.isfinite(diagonal_of(kernel, x, mesh)))
    return replace_rows(kept, x), kept
