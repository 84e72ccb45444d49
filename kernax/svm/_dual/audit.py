"""How far rounding may have moved the scores, measured against a slower and more exact sum.

The solver's own estimate takes each kernel value to be as large as it can be, and right to the last
place. One from a fast distance can be a hundred times worse, and most are far smaller.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.distances import Vectors
from kernax._backend.passes import maxima, sums
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.problem import Problem
from kernax._core.inputs.points import Points
from kernax._core.numerics.summation import mixed_order
from kernax._core.record import records_in
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram
from kernax.svm._dual.solver import Solution

_PROBES = 16
# The true error is at most about this many times the solver's estimate.
_WORST = 128


def audit(
    gram: Gram,
    cache: RowCache,
    problem: Problem,
    found: Solution,
    tol: jax.Array,
    scales: tuple[jax.Array, jax.Array],
    by_class: bool,
) -> tuple[jax.Array, jax.Array]:
    """The likely error of a score, and the size of the decisions, clipped to `scales`.

    With `by_class`, the error is that of a sum in which the two signs cancel only at the end.
    """
    beta, live, eps = found.beta, problem.lower < problem.upper, jnp.finfo(found.beta.dtype).eps
    fitted = problem.targets - found.scores
    (largest,) = maxima(jnp.where(live, jnp.abs(fitted + found.thresholds.mean()), 0))
    exact = gram.with_differences().replace(values=None)
    if _uses_differences(gram) and cache.known is None:
        exact = exact.replace(values=cache.matrix)  # It may be padded.

    def probe() -> tuple[jax.Array, jax.Array]:
        rows = _rows_to_probe(gram, problem, beta)
        values = exact.take(cols=rows).matrix()[: len(beta)]
        terms = values * beta[:, None]
        distances = gram.diagonal[:, None] + gram.diagonal[rows][None] - 2 * values
        distances = jnp.where(live[:, None], jnp.abs(distances), 0)
        peaks, diameter = maxima(jnp.maximum(jnp.abs(terms), jnp.finfo(beta.dtype).tiny), distances)
        # What both sums share: the rounding of each term, and of the score itself.
        squares, sizes = sums((terms / peaks[None]) ** 2, jnp.abs(terms))
        shared = peaks * jnp.sqrt(squares) + jnp.abs(found.scores[rows]) / 2
        shared += sizes / 2 if by_class else 0
        terms = terms[mixed_order(len(beta))] if gram.mesh is None else terms
        errors = jnp.maximum(jnp.abs(fitted[rows] - terms.sum(axis=0)), eps * shared)
        errors, diameter = jnp.where(beta[rows] != 0, errors, 0), jnp.where(live[rows], diameter, 0)
        error, diameter = maxima(errors, diameter)

        # Without a least scale, decisions that are 0 by symmetry are measured by their terms.
        largest_beta, differ = maxima(jnp.abs(beta), live & _unlike_the_first(exact, live))
        terms_size = jnp.where(differ, largest_beta * diameter, jnp.inf)
        return error, jnp.maximum(largest, jnp.where(scales[0] > 0, 0, terms_size))

    doubtful = _WORST * found.rounding > tol * jnp.clip(largest, *scales)
    error, size = jax.lax.cond(doubtful, probe, lambda: (found.rounding, largest))
    return error, jnp.clip(size, *scales)


def as_audited(kernel: Kernel, x: Points, fitted: Points, mesh: Mesh | None = None) -> Gram:
    """The Gram matrix of new points with the `fitted` ones, as exact as it was in the audit.

    A small fit takes its distances from differences, where many new points would take products.
    """
    gram = Gram.between(kernel, x, fitted, mesh)
    if _uses_differences(gram) or not _uses_differences(Gram.between(kernel, fitted, fitted)):
        return gram
    return gram.with_differences()


def _uses_differences(gram: Gram) -> bool:
    return all(points.centered is None for points in records_in(gram.cols, Vectors))


def _rows_to_probe(gram: Gram, problem: Problem, beta: jax.Array) -> jax.Array:
    """One support vector from each block of rows: a free one if possible, and of large k(x, x)."""
    ranks = jnp.where(problem.free(beta), 16, 1) * jnp.abs(gram.diagonal)
    ranks = jnp.pad(jnp.where(beta != 0, ranks, -1), (0, -len(beta) % _PROBES), constant_values=-1)
    ranks = ranks.reshape(_PROBES, -1)
    return jnp.minimum(ranks.argmax(axis=1) + ranks.shape[1] * np.arange(_PROBES), len(beta) - 1)


def _unlike_the_first(gram: Gram, live: jax.Array) -> jax.Array:
    """The rows that the kernel could tell from the first live one."""
    first = gram.take(rows=jnp.full(2, live.argmax())).rows
    pairs = zip(jax.tree.leaves(gram.rows), jax.tree.leaves(first), strict=True)
    differences = [(leaf != one[:1]).reshape(len(leaf), -1).any(axis=1) for leaf, one in pairs]
    return functools.reduce(jnp.logical_or, differences)
