"""Compiles a block of runs as one routine on a CPU, if all of its operations allow that.

A step is a dozen tiny kernels. With few runs, dispatching them takes longer than their work.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from kernax._backend.bandits.layout import SMALL
from kernax._backend.cpu.bandits.lanes import ELEMENTWISE
from kernax._backend.cpu.routine import as_one_routine
from kernax._core.inputs.arrays import PyTree

# A routine can call no library, so it holds no sort, scatter, matrix product or callback.
_INLINE = ELEMENTWISE | frozenset(
    """broadcast_in_dim concatenate cond custom_jvp_call custom_vmap_call dynamic_slice
    dynamic_update_slice gather iota jit optimization_barrier random_unwrap random_wrap reduce
    reduce_and reduce_or reshape scan slice squeeze stop_gradient transpose
    while""".split()  # noqa: SIM905
)
_INLINE_IF_SMALL = frozenset(["argmax", "argmin", "reduce_max", "reduce_min", "reduce_sum"])


def try_as_routine(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, for a program that XLA is told not to divide among threads.

    It cannot compile a routine of which it has divided a kernel. So this is not for a caller's
    program, whose options we cannot set.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    edges = [*program.in_avals, *program.out_avals]
    keys = any(jnp.issubdtype(edge.dtype, jax.dtypes.extended) for edge in edges)
    run, leaves = jaxpr_as_fun(program), jax.tree.leaves(arguments)
    results = as_one_routine(run, *leaves) if _is_inline(program) and not keys else run(*leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_inline(program: Any) -> bool:
    def allowed(eqn: Any) -> bool:
        if eqn.primitive.name in _INLINE_IF_SMALL:
            return eqn.invars[0].aval.size <= SMALL
        inner = [part for part in jax.tree.leaves(dict(eqn.params)) if hasattr(part, "eqns")]
        return eqn.primitive.name in _INLINE and all(map(_is_inline, inner))

    return all(map(allowed, program.eqns))
