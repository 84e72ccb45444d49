"""Derivatives of values that a loop has found."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.arrays import PyTree


def is_differentiated(inputs: PyTree) -> jax.Array:
    """Whether a derivative is being taken with respect to any of `inputs`."""
    floats = [
        v for v in jax.tree.leaves(inputs) if jnp.issubdtype(jnp.result_type(v), jnp.floating)
    ]
    return _marker(floats) > 0


def with_derivative_of(formula: Callable[[], jax.Array], value: jax.Array) -> jax.Array:
    """`value`, with the derivatives of `formula()`, which equals it and runs only for them."""
    return jax.lax.custom_root(lambda v: v - formula(), value, lambda _, v: v, lambda _, b: b)


@jax.custom_jvp
def _marker(_inputs: PyTree) -> jax.Array:
    return jnp.zeros(())


@_marker.defjvp
def _marker_jvp(_primals: Any, _tangents: Any) -> tuple[jax.Array, jax.Array]:
    return jnp.ones(()), jnp.zeros(())
