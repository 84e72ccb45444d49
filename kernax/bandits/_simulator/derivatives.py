"""The derivatives of an experiment, which are NaN wherever they would be wrong.

A parameter acts through choices of arms and through draws of whole numbers. Differentiating the
loop holds those fixed, which gives 0 or a part of the truth.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from kernax._core.inputs.arrays import PyTree, is_traced


def differentiable_only_in(arguments: PyTree, function: Callable[[PyTree], PyTree]) -> PyTree:
    """`function(arguments)`, whose derivative in anything that it closes over is NaN."""
    # Tracing finds all of those, even within a user's schedule or class.
    program, shapes = jax.make_jaxpr(function, return_shape=True)(arguments)
    sources = [c for c in program.consts if is_traced(c) and _is_real(c)]
    fixed = [jax.lax.stop_gradient(c) if is_traced(c) else c for c in program.consts]
    results = jax.core.eval_jaxpr(program.jaxpr, fixed, *jax.tree.leaves(arguments))
    reals = iter(_unknown([jnp.asarray(r) for r in results if _is_real(r)], sources))
    results = [next(reals) if _is_real(r) else r for r in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_real(array: jax.Array) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.floating)


@jax.custom_jvp
def _unknown(results: list[jax.Array], _sources: list[jax.Array]) -> list[jax.Array]:
    return results


@partial(_unknown.defjvp, symbolic_zeros=True)
def _unknown_jvp(primals: PyTree, tangents: PyTree) -> tuple[list[jax.Array], list[jax.Array]]:
    # The exponential makes the derivatives of every higher order NaN too.
    terms = [
        jnp.sum(jnp.nan * jnp.exp(source) * change)
        for source, change in zip(primals[1], tangents[1], strict=True)
        if not isinstance(change, SymbolicZero)
    ]
    changes = [jnp.full(t.shape, sum(terms), t.dtype) if terms else t for t in tangents[0]]
    return _unknown(*primals), changes
