"""From a dual problem to a fitted machine, with all that the theory says of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import safe_sqrt
from kernax._backend.loops import solve_apart
from kernax._backend.smo.problem import Problem
from kernax._core.implicit import is_differentiated
from kernax._core.record import Record, data, static
from kernax._core.status import Info, make_info
from kernax.kernels._gram.operator import Gram
from kernax.svm._dual.audit import scores_hold
from kernax.svm._dual.derivative import differentiable
from kernax.svm._dual.solver import Solution, solve


class Limits(Record):
    tol: Any = data()
    max_steps: Any = data()
    valid: Any = data()
    progress: str | None = static()
    """The name of the progress bar, if there is one."""
    sums_by_class: bool = static(default=False)
    """Whether the model will add up each class's terms apart, so that they cancel only then."""


class Machine(NamedTuple):
    coefficients: Any
    thresholds: jax.Array
    slacks: Any
    objective: jax.Array
    primal_objective: jax.Array
    margin: jax.Array
    info: Info


def fit_machine(gram: Gram, problem: Problem, start: Any, limits: Limits) -> Machine:
    # A derivative needs the right set of free variables, which the usual tolerance often misses.
    probe = gram.among(np.arange(1)).block()
    tight = jnp.minimum(limits.tol, 1e-5 if problem.targets.dtype == np.float32 else 1e-8)
    differentiated = is_differentiated((probe, problem))
    tol = jnp.where(differentiated, tight, limits.tol)
    max_steps = jnp.where(limits.valid, limits.max_steps, 0)

    def solve_and_audit() -> tuple[Solution, jax.Array]:
        found = solve(
            gram,
            problem,
            start,
            tol=tol,
            max_steps=max_steps,
            score_all=differentiated,
            progress=limits.progress,
        )
        return found, scores_hold(gram, problem, found, limits.tol, by_class=limits.sums_by_class)

    solution, sound = solve_apart(solve_and_audit)
    beta, scores, gap, rounding, _, steps = differentiable(gram, problem, solution)

    thresholds = problem.thresholds(beta, scores)
    epsilon = 0 if problem.epsilon is None else problem.epsilon
    pull = scores - problem.per_row(thresholds)
    over, under = jnp.maximum(pull - epsilon, 0), jnp.maximum(-pull - epsilon, 0)
    squared_norm = beta @ (problem.targets - scores)
    objective = squared_norm / 2 - beta @ problem.targets + epsilon * jnp.abs(beta).sum()
    primal = squared_norm / 2 + problem.upper @ over - problem.lower @ under
    primal += sum(b * total for b, total in zip(thresholds, problem.totals, strict=False))
    slacks = jnp.where(problem.upper > 0, over, 0) + jnp.where(problem.lower < 0, under, 0)

    converged = (gap <= limits.tol) & (rounding <= 4 * limits.tol) & sound
    info = make_info(
        valid=limits.valid & jnp.isfinite(scores).all(),
        converged=converged,
        ill_conditioned=~converged & (steps < max_steps),
        steps=steps,
        residual=gap,
    )
    unit = problem.unit(thresholds)
    unit = jnp.where(unit > 0, unit, 1)  # No margin was found, and the status says so.
    return Machine(
        beta / unit,
        thresholds / unit,
        slacks / unit,
        objective / unit**2,
        primal / unit**2,
        unit / safe_sqrt(squared_norm),
        info,
    )
