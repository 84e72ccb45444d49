"""Skips work behind a branch, which on a CPU costs nothing."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, is_traced


def zeros_unless(needed: ArrayLike, compute: Callable[[], jax.Array]) -> jax.Array:
    if not is_traced(needed):  # By hand, a branch would be compiled at every call.
        return compute() if needed else jnp.zeros_like(jax.eval_shape(compute))
    return jax.lax.cond(needed, compute, lambda: jnp.zeros_like(jax.eval_shape(compute)))
