"""Block-coordinate Frank-Wolfe (Lacoste-Julien, Jaggi, Schmidt and Pletscher, ICML 2013).

Plain steps can only shrink the mass on a bad output, never remove it. Where the marginals of the
cliques are known, a step may instead move mass from the worst output that they allow to the best
of all (Garber and Meshi, NIPS 2016). That needs no list of the outputs met so far.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax.svm._structured.graphical import Graphical
from kernax.svm._structured.problem import Certificate, Dual, Parts, Problem, plus, row, select
from kernax.svm._structured.sweep import Block, sweep


def start(problem: Problem) -> tuple[Any, Dual]:
    structure, parts = problem.structure, problem.at_truth()
    known = isinstance(structure, Graphical)
    marginals = jax.vmap(structure._cliques)(problem.y) if known else None  # type: ignore[attr-defined]
    return (parts, marginals), problem.origin()


def step(
    seed: jax.Array, problem: Problem, state: Any, last: Certificate, _best: Certificate
) -> tuple[Any, Dual, None]:
    state = sweep(seed, problem, last, state, partial(_update, problem))
    return state, problem.total(state[0]), None


def _update(problem: Problem, block: Block, parts: Parts, marginals: Any) -> tuple[Parts, Any]:
    structure, truth = problem.structure, block.truth
    if not isinstance(structure, Graphical):
        toward = plus(problem.parts(truth, problem.most_violating(block.scores, truth)), -1, parts)
        return plus(parts, _line_search(block, toward, 1)[0], toward), None

    floor = 16 * jnp.finfo(marginals.dtype).eps  # Mass that rounding left would block the step.
    scores = problem.form.restore(block.scores.unary, block.scores.shared)
    outputs = structure._best_and_worst(scores, truth, marginals > floor)
    ends = jax.vmap(partial(problem.parts, truth))(outputs)
    cliques, worst = map(structure._cliques, outputs)
    room = jnp.min(jnp.where(worst > cliques, marginals, 1))

    def towards_best(from_worst: jax.Array) -> tuple[Parts, jax.Array, jax.Array]:
        """The step that takes mass from the worst output, or else from all, and its gain."""
        direction = plus(row(ends, 0), -1, select(from_worst, row(ends, 1), parts))
        return direction, *_line_search(block, direction, jnp.where(from_worst, room, 1))

    directions, sizes, gains = jax.vmap(towards_best)(jnp.array([False, True]))
    pair = gains[1] >= gains[0]
    direction, size = row((directions, sizes), pair.astype(np.int32))
    moved = cliques - jnp.where(pair, worst, marginals)
    return plus(parts, size, direction), marginals + size * moved


def _line_search(block: Block, direction: Parts, limit: Any) -> tuple[jax.Array, jax.Array]:
    """The best step up to `limit`, and what the dual gains by it."""
    slope, curvature = block.slope(direction), block.curvature(direction)
    size = jnp.where(slope > 0, jnp.minimum(slope / jnp.maximum(curvature, 0), limit), 0)
    return size, size * (slope - size * curvature / 2)
