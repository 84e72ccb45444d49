"""Operations on one run's small arrays that skip work, which on a CPU costs nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, is_traced


def add_at(array: jax.Array, index: ArrayLike, term: ArrayLike) -> jax.Array:
    """A scatter, which `rewrites` suits to the array and the number of runs."""
    row = array.at[jnp.asarray(index).astype(np.int32)]
    return row.add(term, mode="drop", wrap_negative_indices=False)


def zeros_unless(needed: Any, compute: Callable[[], jax.Array]) -> jax.Array:
    if not is_traced(needed):  # By hand, a branch would be compiled at every call.
        return compute() if needed else jnp.zeros_like(jax.eval_shape(compute))
    return jax.lax.cond(needed, compute, lambda: jnp.zeros_like(jax.eval_shape(compute)))
