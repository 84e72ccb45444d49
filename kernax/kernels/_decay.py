"""Derivatives with respect to one number, through loops whose length depends on the data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.transforms.compile import exact_products

Evaluation = Callable[[jax.Array, PyTree], jax.Array]


def smooth_in_decay(function: Evaluation, decay: Any, points: PyTree) -> jax.Array:
    """`function(decay, points)`, with derivatives of any order and mode in the scalar `decay`.

    Reverse mode cannot go through a `while_loop`, but with one input it need not: the slope is
    found in forward mode, and stores nothing. `function` must close over no tracer.
    """

    def slope(decay: jax.Array, points: PyTree) -> jax.Array:
        return jax.jvp(lambda d: function(d, points), (decay,), (jnp.ones_like(decay),))[1]

    @jax.custom_jvp
    @exact_products
    def value(decay: jax.Array, points: PyTree) -> jax.Array:
        return solve_apart(lambda: function(decay, points))

    @value.defjvp
    def differentiate(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return value(*primals), smooth_in_decay(slope, *primals) * tangents[0]

    return value(jnp.asarray(decay, float_dtype()), jax.lax.stop_gradient(points))
