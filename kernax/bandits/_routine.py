"""Compiles a block of runs as one routine on a CPU, if all of its operations allow that.

A step is a dozen tiny kernels. With few runs, dispatching them takes longer than their work.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from kernax._core.arrays import PyTree
from kernax._core.compile import as_one_routine
from kernax.bandits._lanes import ELEMENTWISE
from kernax.bandits._rewrites import SMALL

# A routine can call no library, so it holds no sort, scatter, matrix product or callback.
_INLINE = ELEMENTWISE | frozenset(
    """broadcast_in_dim concatenate cond custom_jvp_call custom_vmap_call dynamic_slice
    dynamic_update_slice gather iota jit optimization_barrier random_unwrap random_wrap reduce
    reduce_and reduce_or reshape scan slice squeeze stop_gradient transpose
    while""".split()  # noqa: SIM905
)
_INLINE_IF_SMALL = frozenset(["argmax", "argmin", "reduce_max", "reduce_min", "reduce_sum"])
_PACKABLE = (np.bool_, np.int32, np.uint32, np.float32, np.int64, np.float64)
_MOST_ENTRIES = 2**20  # Of the input and the output, which are copied.


def try_as_routine(function: Callable[..., PyTree], shared: PyTree, own: PyTree) -> PyTree:
    """`function(shared, own)`, for a program that XLA is told not to divide among threads.

    It cannot compile a routine of which it has divided a kernel. So this is not for a caller's
    program, whose options we cannot set.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(shared, own)
    first, second = jax.tree.leaves(shared), jax.tree.leaves(own)
    edges = [*program.in_avals, *program.out_avals]
    fits = sum(edge.size for edge in edges) <= _MOST_ENTRIES

    def on_words(table: jax.Array, words: jax.Array) -> jax.Array:
        results = jaxpr_as_fun(program)(*_unpack(table, first), *_unpack(words, second))
        return _pack([*results, table[0], words[0]])  # XLA aborts if an argument goes unused.

    if fits and all(edge.dtype in _PACKABLE for edge in edges) and _is_inline(program):
        results = _unpack(as_one_routine(on_words, _pack(first), _pack(second)), program.out_avals)
    else:
        results = jaxpr_as_fun(program)(*first, *second)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_inline(program: Any) -> bool:
    def allowed(eqn: Any) -> bool:
        if eqn.primitive.name in _INLINE_IF_SMALL:
            return eqn.invars[0].aval.size <= SMALL
        inner = [part for part in jax.tree.leaves(dict(eqn.params)) if hasattr(part, "eqns")]
        return eqn.primitive.name in _INLINE and all(map(_is_inline, inner))

    return all(map(allowed, program.eqns))


def _pack(arrays: Sequence[jax.Array]) -> jax.Array:
    """The bits of `arrays` as 32-bit words. As floats, counts and keys would be rounded."""
    arrays = [a.astype(np.uint32) if a.dtype == bool else a for a in map(jnp.ravel, arrays)]
    return jnp.concatenate([a.view(np.uint32) for a in arrays])


def _unpack(words: jax.Array, like: Sequence[Any]) -> list[jax.Array]:
    arrays, start = [], 0
    for array in like:
        end = start + array.size * max(1, array.dtype.itemsize // 4)
        part, start = lax.slice_in_dim(words, start, end), end
        part = part != 0 if array.dtype == bool else part.view(array.dtype)
        arrays.append(part.reshape(array.shape))
    return arrays
