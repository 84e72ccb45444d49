"""How far rounding may have moved the scores, measured against a slower and more exact sum.

The solver's own estimate takes each kernel value to be as large as it can be, and right to the last
place. One from a fast distance can be a hundred times worse, and most are far smaller.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.smo.problem import Problem
from kernax._core.summation import mixed_order
from kernax.kernels._gram.operator import Gram
from kernax.svm._dual.solver import Solution

_PROBES = 16
# The true error is at most about this many times the solver's estimate.
_WORST = 128


def audit(
    gram: Gram, problem: Problem, found: Solution, tol: Any, scales: Any, *, by_class: bool
) -> tuple[jax.Array, jax.Array]:
    """The likely error of a score, and the size of the decisions, clipped to `scales`.

    With `by_class`, the error is that of a sum in which the two signs cancel only at the end.
    """
    beta, live, eps = found.beta, problem.lower < problem.upper, jnp.finfo(found.beta.dtype).eps
    fitted = problem.targets - found.scores
    largest = jnp.abs(fitted + found.thresholds.mean()).max(where=live, initial=0)

    def probe() -> tuple[jax.Array, jax.Array]:
        rows = _telling_rows(gram, problem, beta)
        columns = gram.with_differences().take(cols=rows)
        values = columns.matrix()
        terms = values * beta[:, None]
        terms = terms[mixed_order(len(beta))] if gram.mesh is None else terms
        # What both sums share: the rounding of each term, and of the score itself.
        peaks = jnp.maximum(jnp.abs(terms).max(axis=0), jnp.finfo(beta.dtype).tiny)
        shared = peaks * jnp.sqrt(jnp.sum((terms / peaks[None]) ** 2, axis=0))
        shared += jnp.abs(terms).sum(axis=0) / 2 if by_class else 0
        shared += jnp.abs(found.scores[rows]) / 2
        errors = jnp.maximum(jnp.abs(fitted[rows] - terms.sum(axis=0)), eps * shared)

        # Without a least scale, decisions that are 0 by symmetry are measured by their terms.
        distances = gram.diagonal[:, None] + gram.diagonal[rows][None] - 2 * values
        reach = jnp.abs(distances).max(where=live[:, None] & live[rows][None], initial=0)
        terms_size = jnp.where(_all_alike(gram, live), jnp.inf, jnp.abs(beta).max() * reach)
        size = jnp.maximum(largest, jnp.where(scales[0] > 0, 0, terms_size))
        return errors.max(where=beta[rows] != 0, initial=0), size

    doubtful = _WORST * found.rounding > tol * jnp.clip(largest, *scales)
    error, size = jax.lax.cond(doubtful, probe, lambda: (found.rounding, largest))
    return error, jnp.clip(size, *scales)


def _telling_rows(gram: Gram, problem: Problem, beta: jax.Array) -> jax.Array:
    """A support vector from each stretch of rows: a free one, which sets the gap, or a long one."""
    ranks = jnp.where(problem.free(beta), 16, 1) * jnp.abs(gram.diagonal)
    ranks = jnp.pad(jnp.where(beta != 0, ranks, -1), (0, -len(beta) % _PROBES), constant_values=-1)
    ranks = ranks.reshape(_PROBES, -1)
    return jnp.minimum(ranks.argmax(axis=1) + ranks.shape[1] * np.arange(_PROBES), len(beta) - 1)


def _all_alike(gram: Gram, live: jax.Array) -> jax.Array:
    """Whether the kernel is given one point throughout, so that it has nothing to tell apart."""
    first = gram.take(rows=jnp.full(2, live.argmax())).rows
    same = [
        (leaf == one[:1]).reshape(len(leaf), -1).all(where=live[:, None])
        for leaf, one in zip(jax.tree.leaves(gram.rows), jax.tree.leaves(first), strict=True)
    ]
    return jnp.stack(same).all()
