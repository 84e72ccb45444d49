"""Multiplicative updates of the dual: α(y) ← α(y) exp(rate · (score(y) + loss(y))), normalised.

The exponent adds over parts, so each α stays a Gibbs distribution, kept by its potentials.
Exponentiated gradient updates one example at a time, each at its own rate (Collins, Globerson,
Koo, Carreras and Bartlett, JMLR 9, 2008). Mirror descent, with the entropy as its mirror map,
updates them all at once (Beck and Teboulle, Operations Research Letters 31, 2003).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax.svm._structured.problem import (
    Certificate,
    Dual,
    Parts,
    Problem,
    inner,
    plus,
    select,
    violation,
)
from kernax.svm._structured.sweep import Block, sweep

# Slow growth: a rate that outruns the scores drives α into a corner that takes long to leave.
_GROWTH = 1.1
_LARGEST_RATE = 100.0


def start(problem: Problem) -> tuple[Any, Dual]:
    potentials = problem.at_truth()  # Zeros: the uniform distribution.
    parts = jax.vmap(problem.expected_parts)(potentials, problem.y)
    point = problem.total(parts)
    largest = jnp.max(jnp.abs(problem.gram.times(point.coefficients)))
    rate = 1 / (1 + largest + jnp.max(jnp.abs(point.shared), initial=0))
    return (parts, (potentials, jnp.full_like(problem.shares, rate))), point


def exponentiated_gradient(
    seed: jax.Array, problem: Problem, state: Any, last: Certificate, _best: Certificate
) -> tuple[Any, Dual, None]:
    state = sweep(seed, problem, last, state, partial(_update, problem))
    return state, problem.total(state[0]), None


def mirror_descent(
    _seed: jax.Array, problem: Problem, state: Any, last: Certificate, _best: Certificate
) -> tuple[Any, Dual, None]:
    parts, (potentials, rates) = state
    scores = problem.scores(last)
    moved = jax.vmap(plus)(potentials, rates, scores)
    proposal = jax.vmap(problem.expected_parts)(moved, problem.y)
    direction = plus(proposal, -1, parts)
    change = problem.total(direction)
    slope = problem.shares @ jax.vmap(violation)(direction, scores)
    norm = inner(change, problem.gram.times(change.coefficients), change.shared)
    accept, rates = _adapt(slope, problem.regularization * norm, rates)
    parts, potentials = select(accept, (proposal, moved), (parts, potentials))
    return (parts, (potentials, rates)), problem.total(parts), None


def _update(problem: Problem, block: Block, parts: Parts, state: Any) -> tuple[Parts, Any]:
    potentials, rate = state
    moved = plus(potentials, rate, block.scores)
    proposal = problem.expected_parts(moved, block.truth)
    direction = plus(proposal, -1, parts)
    accept, rate = _adapt(block.slope(direction), block.curvature(direction), rate)
    parts, potentials = select(accept, (proposal, moved), (parts, potentials))
    return parts, (potentials, rate)


def _adapt(slope: jax.Array, curvature: jax.Array, rate: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Accept a step that stops short of the dual's maximum along it, and adapt the rate."""
    # The exact slope is never negative. A step too small to measure must not lower the rate.
    accept = curvature <= jnp.maximum(jnp.abs(slope), jnp.finfo(slope.dtype).eps ** 1.5)
    return accept, jnp.where(accept, jnp.minimum(rate * _GROWTH, _LARGEST_RATE), rate / 2)
