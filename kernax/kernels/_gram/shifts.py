"""Kernels that round less than a given one, and differ only by terms that a method ignores.

A method with an intercept ignores terms f(a) + f(b). So it may move a linear kernel's origin into
the data, and subtract 1 from a wide stationary kernel, whose values all lie just below 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.points import Points, row_at
from kernax._core.record import map_records, records_in
from kernax.kernels._dot_product import ShiftedLinear
from kernax.kernels._gram.operator import Gram
from kernax.kernels._kernel import Kernel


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
    point = row_at(x, weights.argmax())
    return kernel._diagonal(point)[0] - lowered(kernel, x, weights)._diagonal(point)[0]


def for_differences(kernel: Kernel, x: Points, weights: jax.Array) -> Kernel:
    """`recentered` and `lowered`, for a method that uses only differences in feature space."""
    return lowered(recentered(kernel, x, weights), x, weights)


def shift_of_origin(kernel: Kernel, x: Points, alpha: jax.Array, mesh: Mesh | None) -> Any:
    """The constant Σ αᵢ (k'(·, xᵢ) - k(·, xᵢ)) for the `kernel` k' that was `recentered` from k.

    Both sums are large and would cancel. With the origins o scaled by t, the difference is
    -t o·Σ αᵢ (xᵢ - o), so it equals its slope in t, in which nothing cancels.
    """
    if not records_in(kernel, ShiftedLinear):
        return 0
    # Any point would do, but one without a coefficient may lie far away.
    point = row_at(x, jnp.argmax(jnp.abs(alpha).reshape(len(alpha), -1).max(axis=1)))

    def value(t: jax.Array) -> jax.Array:
        moved = map_records(lambda part: ShiftedLinear(t * part.origin), kernel, ShiftedLinear)
        return Gram.between(moved, point, x, mesh).times(alpha)[0]

    one = jnp.ones((), alpha.dtype)
    return jax.jvp(value, (one,), (one,))[1]
