"""A check of a few scores against a slower and more exact sum.

The solver's estimate of its rounding takes each kernel value to be right to the last place. One
from a fast distance can be a hundred times worse, which matters when the coefficients are large.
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
# The error that is let through, in units of `tol`.
_ALLOWED = 20
# The true error is at most about this many times the solver's estimate.
_WORST = 256


def scores_hold(
    gram: Gram, problem: Problem, found: Solution, tol: Any, *, by_class: bool
) -> jax.Array:
    """Whether the scores of some large support vectors are right.

    With `by_class`, a sum in which the two signs cancel only at the end must be right too.
    """
    beta = found.beta

    def probe() -> jax.Array:
        sizes = jnp.pad(jnp.abs(beta), (0, -len(beta) % _PROBES)).reshape(_PROBES, -1)
        rows = sizes.argmax(axis=1) + sizes.shape[1] * np.arange(_PROBES)
        rows = jnp.minimum(rows, len(beta) - 1)
        terms = gram.with_differences().take(cols=rows).matrix() * beta[:, None]
        terms = terms[mixed_order(len(beta))] if gram.mesh is None else terms
        errors = jnp.abs((problem.targets - found.scores)[rows] - terms.sum(axis=0))
        if by_class:
            errors = jnp.maximum(errors, jnp.finfo(beta.dtype).eps * jnp.abs(terms).sum(axis=0))
        return jnp.all((errors <= _ALLOWED * tol * found.unit) | (beta[rows] == 0))

    return jax.lax.cond(_WORST * found.rounding > _ALLOWED * tol, probe, lambda: jnp.bool_(True))
