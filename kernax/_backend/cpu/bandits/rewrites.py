"""Equivalents of JAX primitives that are faster on one run's small arrays, once they are batched.

They are made of elementwise operations and `fold`, which XLA vectorises across runs and can compile
into one routine. Each rule takes an equation and returns a function of its operands, or None to
leave it alone. A rule may change the order of a sum, and nothing else. Measured on jaxlib 0.10.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend.bandits.arms import argmax_by_rank, computed_once
from kernax._backend.bandits.layout import SMALL
from kernax._backend.cpu.bandits.reductions import Terms, fold, highest, lowest

Rewrite = Callable[..., jax.Array] | None
Axes = Sequence[int]

_SCATTERS: dict[str, Callable[..., jax.Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}

# XLA sums and multiplies narrower floats in a wider type, so those are left to it.
_NUMBERS = frozenset(map(np.dtype, "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split()))  # noqa: SIM905


def _add(first: Terms, second: Terms) -> Terms:
    """a - (-b), since XLA hands a reduction by + to a library, with which nothing is fused."""
    return (first[0] - (-second[0]),)


def _scatter(eqn: Any) -> Rewrite:
    """A batched scatter visits the runs one by one. Comparing the index with every row does not."""

    def masked(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
        index = index.reshape(())
        if eqn.params["mode"] == lax.GatherScatterMode.CLIP:
            index = jnp.clip(index, 0, len(array) - 1)
        chosen = lax.broadcasted_iota(index.dtype, array.shape, 0) == index
        operation, rows = _SCATTERS[eqn.primitive.name], jnp.broadcast_to(row, array.shape)
        if operation is jnp.add:  # The general form becomes a masked store, four times as slow.
            nothing = np.array(-0.0).astype(array.dtype)  # Adding +0 would turn -0 into +0.
            return array + jnp.where(chosen, rows, nothing)
        return jnp.where(chosen, operation(array, rows), array)

    array, index, row = (var.aval for var in eqn.invars)
    axes = eqn.params["dimension_numbers"]
    leading = axes.scatter_dims_to_operand_dims == axes.inserted_window_dims == (0,)
    one_row = index.shape == (1,) and row.shape == array.shape[1:]
    applies = eqn.primitive.name == "scatter" and eqn.params["update_jaxpr"] is not None
    usual_index = index.dtype in (np.int32, np.int64)  # XLA has its own ways with the others.
    return masked if leading and one_row and usual_index and not applies else None


def _arg_extreme(eqn: Any) -> Rewrite:
    """`argmax` or `argmin` of a vector of floats, as one `fold`."""

    def first_largest(values: jax.Array) -> jax.Array:
        values = computed_once(values if eqn.primitive.name == "argmax" else -values)
        labels, nan = jnp.arange(len(values), dtype=np.int32), jnp.isnan(values)
        ranks = jnp.where(nan, len(values), 0).astype(np.int32) - labels  # The first NaN wins.
        chosen = argmax_by_rank(jnp.where(nan, jnp.inf, values), ranks, labels)[1]
        return chosen.astype(eqn.params["index_dtype"])

    aval = eqn.invars[0].aval
    return first_largest if aval.ndim == 1 and jnp.issubdtype(aval.dtype, jnp.floating) else None


def _reduction(eqn: Any) -> Rewrite:
    """A sum, maximum or minimum over one axis, as one `fold`."""

    def extreme(first: Terms, second: Terms) -> Terms:
        (a,), (b,) = first, second  # A select and not `max`, for the reason in `_add`.
        return (lax.select((a > b if name == "reduce_max" else a < b) | (a != a), a, b),)

    def in_groups(array: jax.Array) -> jax.Array:
        neutral = {"reduce_max": lowest(array.dtype), "reduce_min": highest(array.dtype)}
        leading = jnp.moveaxis(array, eqn.params["axes"][0], 0)
        combine = _add if name == "reduce_sum" else extreme
        return fold(combine, (leading,), (neutral.get(name, 0),))[0]

    name = eqn.primitive.name
    return in_groups if len(eqn.params["axes"]) == 1 else None


def _product(eqn: Any) -> Rewrite:
    """A small matrix product as a sum, in place of one call to a library for each run."""
    (left_inner, right_inner), (left_batch, right_batch) = eqn.params["dimension_numbers"]
    left, result = eqn.invars[0].aval, eqn.outvars[0].aval

    def arrange(array: jax.Array, inner: Axes, batch: Axes, places: Axes) -> jax.Array:
        free = [axis for axis in range(array.ndim) if axis not in (*inner, *batch)]
        moved = array.transpose(*inner, *batch, *free)
        axes = (*range(1 + len(batch)), *places[: len(free)])
        return lax.broadcast_in_dim(moved, (len(moved), *result.shape), axes)

    def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
        a = arrange(a, left_inner, left_batch, range(1 + len(left_batch), 1 + result.ndim))
        b = arrange(b, right_inner, right_batch, range(left.ndim, 1 + result.ndim))
        return jnp.sum(a * b, axis=0, dtype=result.dtype)

    small = len(left_inner) == 1 and 0 < result.size * left.shape[left_inner[0]] <= SMALL
    one_type = all(var.aval.dtype == result.dtype for var in eqn.invars)
    usual = isinstance(eqn.params["precision"], tuple | None)  # Not an algorithm of its own.
    return multiply if small and one_type and usual else None


_RULES: dict[str, Callable[[Any], Rewrite]] = {
    "argmax": _arg_extreme,
    "argmin": _arg_extreme,
    "reduce_sum": _reduction,
    "reduce_max": _reduction,
    "reduce_min": _reduction,
    "dot_general": _product,
    **dict.fromkeys(_SCATTERS, _scatter),
}


def is_small(eqn: Any) -> bool:
    return all(var.aval.size <= SMALL for var in [*eqn.invars, *eqn.outvars])


def rewrite(eqn: Any) -> Rewrite:
    """A faster equivalent of `eqn`, if there is one."""
    rule, avals = _RULES.get(eqn.primitive.name), [var.aval for var in [*eqn.invars, *eqn.outvars]]
    if rule and is_small(eqn) and all(aval.size and aval.dtype in _NUMBERS for aval in avals):
        return rule(eqn)
    return None
