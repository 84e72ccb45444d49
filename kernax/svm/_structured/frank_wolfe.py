"""Block-coordinate Frank-Wolfe (Lacoste-Julien, Jaggi, Schmidt and Pletscher, ICML 2013).

Plain steps can only shrink the mass on a bad output, never remove it. Where the marginals of the
cliques are known, a step may instead move mass from the worst output that they allow to the best
of all (Garber and Meshi, NIPS 2016). That needs no list of the outputs met so far.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax.svm._structured.graphical import Graphical
from kernax.svm._structured.problem import Certificate, Dual, Parts, Problem, plus, select
from kernax.svm._structured.sweep import Block, sweep


def start(problem: Problem) -> tuple[Any, Dual]:
    structure, parts = problem.structure, problem.at_truth()
    known = isinstance(structure, Graphical)
    marginals = jax.vmap(structure._cliques)(problem.y) if known else None  # type: ignore[attr-defined]
    return (parts, marginals), problem.total(parts)


def step(
    key: jax.Array, problem: Problem, state: Any, last: Certificate, _best: Certificate
) -> tuple[Any, Dual, None]:
    state = sweep(key, problem, last, state, partial(_update, problem))
    return state, problem.total(state[0]), None


def _update(problem: Problem, block: Block, parts: Parts, marginals: Any) -> tuple[Parts, Any]:
    structure, truth = problem.structure, block.truth
    best = problem.most_violating(block.scores, truth)
    target = problem.parts(truth, best)
    toward = plus(target, -1, parts)
    size, gain = _line_search(block, toward, 1)
    if not isinstance(structure, Graphical):
        return plus(parts, size, toward), None

    dust = 16 * jnp.finfo(marginals.dtype).eps  # Mass that rounding left would block the step.
    scores = problem.form.restore(block.scores.unary, block.scores.shared)
    worst = structure._argmin_within(scores, truth, marginals > dust)
    across = plus(target, -1, problem.parts(truth, worst))
    cliques = structure._cliques(best)
    moved = cliques - structure._cliques(worst)
    room = jnp.min(jnp.where(moved < 0, marginals, 1))
    pair_size, pair_gain = _line_search(block, across, room)
    return select(
        pair_gain >= gain,
        (plus(parts, pair_size, across), marginals + pair_size * moved),
        (plus(parts, size, toward), marginals + size * (cliques - marginals)),
    )


def _line_search(block: Block, direction: Parts, limit: Any) -> tuple[jax.Array, jax.Array]:
    """The best step up to `limit`, and what the dual gains by it."""
    slope, curvature = block.slope(direction), block.curvature(direction)
    size = jnp.where(slope > 0, jnp.minimum(slope / jnp.maximum(curvature, 0), limit), 0)
    return size, size * (slope - size * curvature / 2)
