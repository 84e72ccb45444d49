"""Skips work behind a branch, which on a CPU costs nothing."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, PyTree, is_traced


def zeros_unless(needed: ArrayLike, compute: Callable[[], jax.Array]) -> jax.Array:
    if not is_traced(needed):  # By hand, a branch would be compiled at every call.
        return compute() if needed else jnp.zeros_like(jax.eval_shape(compute))
    return jax.lax.cond(needed, compute, lambda: jnp.zeros_like(jax.eval_shape(compute)))


def for_each(
    chosen: jax.Array, items: PyTree, step: Callable[[PyTree, PyTree], PyTree], state: PyTree
) -> PyTree:
    def visit(loop: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        left, state = loop
        first = jnp.argmax(left)
        item = jax.tree.map(lambda leaf: leaf[first], items)
        return left & (jnp.arange(len(left)) != first), step(state, item)

    return jax.lax.while_loop(lambda loop: loop[0].any(), visit, (chosen, state))[1]
