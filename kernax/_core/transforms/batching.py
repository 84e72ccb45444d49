"""Control flow that still skips work under `vmap`.

With a batched predicate `cond` runs both branches, and `while_loop` copies its whole state on
every step. These reductions give one value for the whole batch instead, so they suit decisions
where doing more than a member needs is harmless.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from kernax._core.transforms.compile import exact_products


@jax.custom_batching.custom_vmap
def _batch_max(value: jax.Array) -> jax.Array:
    return jnp.max(value) if value.size else jnp.zeros((), value.dtype)


@_batch_max.def_vmap
def _reduce_batch(_size: int, _batched: Any, value: jax.Array) -> tuple[jax.Array, bool]:
    return _batch_max(value), False  # The call reduces over any outer `vmap` in its turn.


def batch_max(count: Any) -> jax.Array:
    """The largest of the integers `count` in any member of any enclosing `vmap`."""
    return _batch_max(jnp.asarray(count))


def batch_any(flag: Any) -> jax.Array:
    """Whether any of `flag` is true in any member of any enclosing `vmap`."""
    return _batch_max(jnp.any(flag))


def share_budget(function: Callable[..., Any], budget: int) -> Callable[..., Any]:
    """`function(budget, *arrays)`, where the members of a `vmap` divide the budget of memory.

    It has no derivative, and `function` must close over no traced value.
    """
    call = jax.custom_batching.custom_vmap(exact_products(lambda *args: function(budget, *args)))

    @call.def_vmap
    def divide(size: int, batched: list[Any], *arrays: Any) -> tuple[Any, Any]:
        if not any(jax.tree.leaves(batched)):
            results = call(*arrays)
            return results, jax.tree.map(lambda _: False, results)

        def members(budget: int, *arrays: jax.Array) -> Any:
            member = partial(function, budget // max(1, size))
            axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, batched)
            return jax.vmap(member, axes)(*arrays)

        results = share_budget(members, budget)(*arrays)  # An outer `vmap` divides it again.
        return results, jax.tree.map(lambda _: True, results)

    return call


@jax.custom_batching.custom_vmap
def batched_like(tree: Any, _others: Any) -> Any:
    """`tree`, with the axis of every `vmap` that any of the others has."""
    return tree


@batched_like.def_vmap
def _broadcast(size: int, batched: Any, tree: Any, others: Any) -> tuple[Any, Any]:
    def spread(leaf: jax.Array, has_axis: bool) -> jax.Array:
        return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

    tree = batched_like(jax.tree.map(spread, tree, batched[0]), others)
    return tree, jax.tree.map(lambda _: True, tree)


def each_member(function: Callable[[Any], Any], batch: Any) -> Any:
    """`vmap(function)(batch)`, except that one member alone keeps its control flow."""
    if len(jax.tree.leaves(batch)[0]) > 1:
        return jax.vmap(function)(batch)
    result = function(jax.tree.map(lambda leaf: leaf[0], batch))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
