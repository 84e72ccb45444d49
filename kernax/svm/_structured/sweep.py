"""A pass over the examples, one at a time, for the block-coordinate solvers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.numerics.select import at
from kernax.svm._structured.problem import Certificate, Parts, Problem, row, violation, with_row


class Block(NamedTuple):
    """The dual as a function of one example, divided by that example's share."""

    truth: PyTree
    scores: Parts
    gram: jax.Array
    scale: jax.Array

    def slope(self, direction: Parts) -> jax.Array:
        return violation(direction, self.scores)

    def curvature(self, direction: Parts) -> jax.Array:
        unary = jnp.sum(direction.unary * (self.gram @ direction.unary))
        return self.scale * (unary + jnp.sum(direction.shared**2))


def block_gaps(problem: Problem, certificate: Certificate, parts: Parts) -> jax.Array:
    """Each example's part of the duality gap, before weighting."""
    return certificate.hinges - jax.vmap(violation)(parts, problem.scores(certificate))


def sweep(
    seed: jax.Array,
    problem: Problem,
    certificate: Certificate,
    state: tuple[Parts, Any],
    update: Callable[[Block, Parts, Any], tuple[Parts, Any]],
) -> tuple[Parts, Any]:
    """Apply `update` to n examples' rows of `state`.

    Examples are drawn in proportion to their part of the gap, as in Osokin, Alayrac, Lukasewitz,
    Dokania and Lacoste-Julien, ICML 2016, so that those that are settled cost nothing.
    """
    gram, point, n = problem.gram, certificate.point, len(problem.shares)
    gaps = problem.shares * jnp.maximum(block_gaps(problem, certificate, state[0]), 0)
    # Evenly spaced draws miss no example whose gap is above the mean.
    noise, ends = hashed_noise((n + 1,), seed, gaps.dtype), jnp.cumsum(gaps)
    draws = (jnp.argsort(noise[:n]) + jnp.abs(noise[n])) / n * ends[-1]
    order = jnp.minimum(jnp.searchsorted(ends, draws), n - 1)

    # With K = left rightᵀ, the function is kept as its weights, and otherwise as its coefficients.
    left, right = gram.factors() or (None, None)
    expansion = point.coefficients if right is None else right.T @ point.coefficients

    def visit(step: jax.Array, carry: Any) -> Any:
        state, old, expansion, shared = carry
        i = at(order, step)
        slots, scale = at(problem.slots, i), at(problem.shares, i) / problem.regularization
        band = gram.take(rows=slots).block() if right is None else rows_at(left, slots)
        local = band[:, slots] if right is None else band @ rows_at(right, slots).T
        scores = Parts(band @ expansion, shared, jnp.ones_like(scale))
        new = update(Block(problem.truth(i), scores, local, scale), *old)
        change = scale * (new[0].unary - old[0].unary)
        if right is None:
            expansion = expansion.at[slots].add(change)
        else:
            expansion += rows_at(right, slots).T @ change
        shared += scale * (new[0].shared - old[0].shared)
        # Reading the next row after the write lets XLA update the state in place.
        state = with_row(state, i, new)
        return state, row(state, at(order, jnp.minimum(step + 1, n - 1))), expansion, shared

    start = state, row(state, order[0]), expansion, point.shared
    return jax.lax.fori_loop(0, n, visit, start)[0]
