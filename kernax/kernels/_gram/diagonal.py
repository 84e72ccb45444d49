"""What a method does with a kernel and its points before it makes their Gram matrix."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.inputs.weights import replace_rows
from kernax._core.transforms.mesh import map_shards
from kernax._core.transforms.own_code import is_built_in
from kernax.kernels._kernel import Kernel
from kernax.kernels._stationary import Stationary


def diagonal_of(kernel: Kernel, x: Points, mesh: Mesh | None = None) -> jax.Array:
    """The `(n,)` values k(xᵢ, xᵢ)."""
    return map_shards(mesh, lambda x, _, kernel: (kernel._diagonal(x), None), x, None, kernel)[0]


def usable_points(
    kernel: Kernel, x: Points, _weights: Any, mesh: Mesh | None = None
) -> tuple[Points, jax.Array]:
    """Replace the points on which the kernel is not finite, and say which were kept.

    The input is invalid unless `kept | (weights == 0)` holds throughout. The points do not depend
    on the weights, so that the folds of a `vmap` share them.
    """
    if isinstance(kernel, Stationary) and is_built_in(kernel):  # It is 1 at every point.
        return x, jnp.ones(count(x), bool)
    # Without the barrier, XLA spends seconds folding a constant diagonal of a million rows.
    kept = jax.lax.optimization_barrier(jnp.isfinite(diagonal_of(kernel, x, mesh)))
    return replace_rows(kept, x), kept


def recentered(kernel: Kernel, x: Points, weights: jax.Array) -> Kernel:
    """A kernel that differs only by f(a) + f(b), and that rounds less on these points."""
    return kernel._map_terms(lambda term, *sample: term._recenter(*sample), x, weights)


def lowered(kernel: Kernel, x: Points, weights: jax.Array) -> Kernel:
    """A kernel that differs only by a constant, and so keeps its digits if it is wide.

    It is positive semidefinite only for coefficients that sum to 0.
    """
    return kernel._map_terms(lambda term, *sample: term._lower(*sample), x, weights)


def constant_part(kernel: Kernel, x: Points, weights: jax.Array) -> jax.Array:
    """What `lowered` subtracts."""
    # Two copies: one would become a slice, for which all shards of x are gathered.
    point = rows_at(x, jax.lax.optimization_barrier(jnp.full(2, weights.argmax())))
    return kernel._diagonal(point)[0] - lowered(kernel, x, weights)._diagonal(point)[0]


def for_differences(kernel: Kernel, x: Points, weights: jax.Array) -> Kernel:
    """`recentered` and `lowered`, for a method that uses only differences in feature space."""
    return lowered(recentered(kernel, x, weights), x, weights)
