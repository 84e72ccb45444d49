"""What `Kernel._recenter` changes in a function whose coefficients sum to 0."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.points import Points, rows_at
from kernax.kernels._dot_product import ShiftedLinear
from kernax.kernels._gram.operator import Gram
from kernax.kernels._kernel import Kernel


def shift_of_origin(recentered: Kernel, x: Points, alpha: jax.Array, mesh: Mesh | None) -> Any:
    """The constant Σ αᵢ (k'(·, xᵢ) - k(·, xᵢ)) for the kernel k' that was `recentered` from k.

    Both sums are large and would cancel. With the origins o scaled by t, the difference is
    -t o·Σ αᵢ (xᵢ - o), so it equals its slope in t, in which nothing cancels.
    """

    def is_shifted(part: Any) -> bool:
        return isinstance(part, ShiftedLinear)

    if not any(map(is_shifted, jax.tree.leaves(recentered, is_leaf=is_shifted))):
        return 0
    # Any point would do, but one without a coefficient may lie far away. Two keep x sharded.
    used = jnp.argmax(jnp.abs(alpha).reshape(len(alpha), -1).max(axis=1))
    point = rows_at(x, jax.lax.optimization_barrier(jnp.full(2, used)))

    def value(t: jax.Array) -> jax.Array:
        kernel = jax.tree.map(
            lambda part: ShiftedLinear(t * part.origin) if is_shifted(part) else part,
            recentered,
            is_leaf=is_shifted,
        )
        return Gram.between(kernel, point, x, mesh).times(alpha)[0]

    one = jnp.ones((), alpha.dtype)
    return jax.jvp(value, (one,), (one,))[1]
