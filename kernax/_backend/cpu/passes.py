"""Reductions as one loop. XLA compiles three for each plain one, but one for any that share it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Arrays = Sequence[jax.Array]

_RUN = 1024  # The loop adds one row after another, so a longer sum is taken in runs.


def separately(maxima: Arrays, sums: Arrays) -> tuple[list[jax.Array], list[jax.Array]]:
    return [a.max(axis=0) for a in maxima], [a.sum(axis=0, dtype=a.dtype) for a in sums]


def in_one_loop(maxima: Arrays, sums: Arrays) -> tuple[list[jax.Array], list[jax.Array]]:
    arrays, k = [*maxima, *sums], len(maxima)
    if sums and len(sums[0]) > _RUN and sums[0].ndim > 1:  # A mesh would gather it, to cut runs.
        return separately(maxima, sums)
    starts = [*(_least(a.dtype) for a in maxima), *(a.dtype.type(0) for a in sums)]
    steps = [jax.lax.max] * k + [jax.lax.add] * len(sums)
    if alone := len(arrays) == 1:  # It would be a plain one, so it gets an idle partner.
        arrays.append(jax.lax.full_like(arrays[0], starts[0]))
        starts, steps = 2 * starts, 2 * steps

    def combine(left: Any, right: Any) -> list[jax.Array]:
        return [step(a, b) for step, a, b in zip(steps, left, right, strict=True)]

    while sums and len(arrays[0]) > _RUN:
        arrays = jax.lax.reduce([*map(_in_runs, arrays, starts)], starts, combine, (1,))
    results = jax.lax.reduce(arrays, starts, combine, (0,))
    results = [steps[0](*results)] if alone else results
    return results[:k], results[k:]


maxima_and_sums = jax.custom_jvp(in_one_loop)
maxima_and_sums.defjvp(lambda primals, tangents: jax.jvp(separately, primals, tangents))


def _least(dtype: np.dtype) -> Any:
    if dtype.kind == "b":
        return np.False_
    return dtype.type(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min)


def _in_runs(array: jax.Array, filler: Any) -> jax.Array:
    size = _RUN // 16
    return jnp.pad(array, (0, -len(array) % size), constant_values=filler).reshape(-1, size)
