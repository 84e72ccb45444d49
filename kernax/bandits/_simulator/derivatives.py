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
    fixed = [jax.lax.stop_gradient(c) if is_traced(c) else c for c in program.consts]
    results = jax.core.eval_jaxpr(program.jaxpr, fixed, *jax.tree.leaves(arguments))
    return unknown_in(program.consts, jax.tree.unflatten(jax.tree.structure(shapes), results))


def unknown_in(sources: PyTree, tree: PyTree) -> PyTree:
    """`tree`, with a derivative of NaN in each of the `sources`."""
    leaves, structure = jax.tree.flatten(tree)
    sources = [s for s in jax.tree.leaves(sources) if is_traced(s) and _is_real(s)]
    reals = iter(_unknown([jnp.asarray(leaf) for leaf in leaves if _is_real(leaf)], sources))
    return jax.tree.unflatten(structure, [next(reals) if _is_real(v) else v for v in leaves])


@jax.custom_jvp
def log_ratio(probabilities: jax.Array, arm: jax.Array) -> jax.Array:
    """0, with the forward derivative of the logarithm of the arm's probability."""
    return 0 * probabilities[arm]


@log_ratio.defjvp
def _log_ratio_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    (probabilities, arm), changes = primals, tangents[0]
    # No run shows what would follow an arm that is only about to become possible.
    unseen = jnp.any((probabilities == 0) & (abs(changes) > 1e-20))
    return log_ratio(*primals), jnp.where(unseen, jnp.nan, changes[arm] / probabilities[arm])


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
