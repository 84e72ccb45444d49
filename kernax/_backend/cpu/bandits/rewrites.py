"""Equivalents of JAX primitives that are faster on one run's small arrays, once they are batched.

A batched gather or scatter visits the runs one by one. Comparing the index with every arm does
more arithmetic, but for many runs at once. Each rule takes an equation and returns a function of
its operands, or None to leave it alone. A rule may change the order of a sum, and nothing else.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend.bandits.arms import argmax_by_rank
from kernax._backend.bandits.layout import SMALL
from kernax._backend.cpu.bandits.reductions import Terms, fold, highest, lowest
from kernax._backend.cpu.bandits.threefry import unrolled
from kernax._core.numerics.select import at

Rewrite = Callable[..., jax.Array] | None

_SCATTERS: dict[str, Callable[..., jax.Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}

# XLA sums and multiplies narrower floats in a wider type, and has its own ways with other indices.
_NUMBERS = frozenset(map(np.dtype, "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split()))  # noqa: SIM905
_INDICES = frozenset(map(np.dtype, ["i4", "i8"]))
_Mode = lax.GatherScatterMode


def _as_index(array: jax.Array, index: jax.Array) -> jax.Array:
    """An int32 that lies on the same side of `array`, if it lies outside."""
    index = index.reshape(())
    return index if index.dtype == np.int32 else jnp.clip(index, -1, len(array)).astype(np.int32)


def _nothing(dtype: Any) -> np.ndarray:
    """The term that changes no sum. Adding +0 would turn -0 into +0."""
    return np.array(-0.0).astype(dtype)


def _add(first: Terms, second: Terms) -> Terms:
    """Roundabout, or XLA hands the reduction to a library that cannot be fused.

    That was up to thirty times as slow on arrays this small.
    """
    return (first[0] - (-second[0]),)


def _is_row(array: jax.Array, index: jax.Array, *, clip: bool) -> jax.Array:
    index = _as_index(array, index)
    index = jnp.clip(index, 0, len(array) - 1) if clip else index
    return lax.broadcasted_iota(np.int32, array.shape, 0) == index


def _take_row(eqn: Any) -> Rewrite:
    def take(array: jax.Array, index: jax.Array, *_zeros: jax.Array) -> jax.Array:
        nothing = _nothing(array.dtype)
        row = jnp.where(_is_row(array, index, clip=True), array, nothing)
        return fold(_add, (row,), (nothing,))[0].reshape(eqn.outvars[0].aval.shape)

    shape = eqn.invars[0].aval.shape
    return take if shape and tuple(eqn.params["slice_sizes"]) == (1, *shape[1:]) else None


def _gather(eqn: Any) -> Rewrite:
    one_row = eqn.invars[1].aval.shape == (1,)
    leading = eqn.params["dimension_numbers"].start_index_map == (0,)
    clips = eqn.params["mode"] in (_Mode.CLIP, _Mode.PROMISE_IN_BOUNDS)
    return _take_row(eqn) if one_row and leading and clips else None


def _scatter(eqn: Any, *, batched: bool = True) -> Rewrite:
    operation = _SCATTERS[eqn.primitive.name]
    clip = eqn.params["mode"] == _Mode.CLIP

    def in_place(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
        index = _as_index(array, index)
        old, inside = at(array, index), (index >= 0) & (index < len(array))
        new = jnp.where(inside | clip, operation(old, row), old)
        return lax.dynamic_update_index_in_dim(array, new, index, 0, allow_negative_indices=False)

    def put(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
        chosen, rows = _is_row(array, index, clip=clip), jnp.broadcast_to(row, array.shape)
        if operation is jnp.add:  # The general form becomes a masked store, four times as slow.
            return array + jnp.where(chosen, rows, _nothing(array.dtype))
        return jnp.where(chosen, operation(array, rows), array)

    array, index, row = (var.aval.shape for var in eqn.invars)
    axes = eqn.params["dimension_numbers"]
    leading = axes.scatter_dims_to_operand_dims == axes.inserted_window_dims == (0,)
    applies = eqn.primitive.name == "scatter" and eqn.params["update_jaxpr"] is not None
    if leading and index == (1,) and row == array[1:] and not applies:
        return put if batched else in_place
    return None


def _arg_extreme(eqn: Any) -> Rewrite:
    def first_largest(values: jax.Array) -> jax.Array:
        values = lax.optimization_barrier(values if eqn.primitive.name == "argmax" else -values)
        labels, nan = jnp.arange(len(values), dtype=np.int32), jnp.isnan(values)
        ranks = jnp.where(nan, len(values), 0).astype(np.int32) - labels  # The first NaN wins.
        chosen = argmax_by_rank(jnp.where(nan, jnp.inf, values), ranks, labels)[1]
        return chosen.astype(eqn.params["index_dtype"])

    aval = eqn.invars[0].aval
    return first_largest if aval.ndim == 1 and jnp.issubdtype(aval.dtype, jnp.floating) else None


def _reduction(eqn: Any) -> Rewrite:
    def extreme(first: Terms, second: Terms) -> Terms:
        (a,), (b,) = first, second  # Roundabout, as `_add` is.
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

    def arrange(array: jax.Array, inner: Any, batch: Any, places: Any) -> jax.Array:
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
    "dynamic_slice": _take_row,
    "gather": _gather,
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


def rewrite(eqn: Any, batched: list[bool]) -> Rewrite:
    """A faster equivalent of `eqn`, whose operands differ between runs where `batched` says so."""
    name = eqn.primitive.name
    if name not in _RULES:
        return unrolled(eqn) if name.startswith("random_") and is_small(eqn) else None
    avals = [var.aval for var in [*eqn.invars, *eqn.outvars]]
    if not all(aval.size and aval.dtype in _NUMBERS for aval in avals):
        return None
    if name in ("dynamic_slice", "gather", *_SCATTERS) and avals[1].dtype not in _INDICES:
        return None
    if name in _SCATTERS and not any(batched):
        return _scatter(eqn, batched=False)
    if name in ("dynamic_slice", "gather") and not (batched[0] and batched[1]):
        return None  # A shared table, or a shared index, is quick to look up as it is.
    return _RULES[name](eqn) if is_small(eqn) else None
