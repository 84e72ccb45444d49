"""The two primitives that an SVM's solver needs of a working set."""

import jax
import jax.numpy as jnp

from kernax._backend.choice import primitive
from kernax._backend.cpu import working_sets as cpu
from kernax._backend.smo.cache import RowCache, Rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Block, Iterate, Stop, smo
from kernax._core.numerics.summation import mixed_order


@primitive(cpu=cpu.descend, hopper="smo")
def descend(
    rows: Rows, diagonal: jax.Array, cache: RowCache, problem: Problem, start: Iterate, stop: Stop
) -> tuple[RowCache, Iterate]:
    """Move β until `stop`. The thresholds must be near 0.

    Afterwards the cache holds the row of every variable that has moved.
    """
    cache, aim = cache.with_all(rows), stop._replace(gap=stop.gap / 2)
    return cache, smo(problem, Block(cache.matrix, diagonal), start, aim)


@primitive(cpu=cpu.sum_of_rows)
def sum_of_rows(matrix: jax.Array, v: jax.Array) -> jax.Array:
    """`v @ matrix`, summed in `mixed_order`. The rows that `descend` left out have 0 in v."""
    order = mixed_order(len(v))
    return jnp.sum(v[order, None] * matrix[order], axis=0)
