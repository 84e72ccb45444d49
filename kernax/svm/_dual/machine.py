"""From a dual problem to a fitted machine, with all that the theory says of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import safe_sqrt
from kernax._backend.loops import solve_sharing
from kernax._backend.passes import maxima, maxima_and_sums
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.problem import Problem
from kernax._core.record import Record, data, static
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.implicit import is_differentiated, when_differentiated
from kernax.kernels._internal import Gram
from kernax.svm._dual.audit import audit
from kernax.svm._dual.derivative import differentiable
from kernax.svm._dual.solver import new_cache, solve


class Limits(Record):
    tol: Any = data()
    max_steps: Any = data()
    valid: Any = data()
    patient: Any = data()
    """Whether all of `max_steps` is to be spent, however slow the progress."""
    progress: str | None = static()
    """The name of the progress bar, if there is one."""
    sums_by_class: bool = static(default=False)
    """Whether the model will add up each class's terms apart, so that they cancel only then."""
    unit: Any = data(default=None)
    """The solver aims at `tol` times this, which is at most 1."""
    scales: Any = data(default=None)
    """Errors are relative to the size of the decisions, clipped to these two, or to the margin."""


class Machine(NamedTuple):
    coefficients: Any
    thresholds: jax.Array
    slacks: Any
    objective: jax.Array
    primal_objective: jax.Array
    margin: jax.Array
    info: Info


def fit_machine(gram: Gram, problem: Problem, start: Any, limits: Limits) -> Machine:
    aim, scales = (1, (0, 1)) if limits.unit is None else (limits.unit, limits.scales)
    tol, differentiated, probe = limits.tol, np.False_, None
    if may_be_differentiated():
        probe = gram.among(np.arange(1)).block()  # It depends on all that the kernel closes over.
        differentiated = is_differentiated((probe, problem))
        # A derivative needs the right set of free variables, which the usual `tol` often misses.
        tight = jnp.minimum(tol, 1e-5 if problem.targets.dtype == np.float32 else 1e-8)
        tol = jnp.where(differentiated, tight, tol)
    max_steps = jnp.where(limits.valid, limits.max_steps, 0)

    def solve_and_audit(cache: RowCache) -> tuple[RowCache, Any]:
        cache, found = solve(
            gram,
            cache,
            problem,
            start,
            tol=aim * tol,
            max_steps=max_steps,
            gross=jnp.where(limits.patient, jnp.inf, scales[1] / 4),
            score_all=differentiated,
            progress=limits.progress,
        )
        unit = jnp.maximum(problem.unit(found.thresholds), 0)
        bounds, by_class = (unit * scales[0], unit * scales[1]), limits.sums_by_class
        error, size = audit(gram, cache, problem, found, limits.tol, bounds, by_class=by_class)
        gap, error = _share(found.gap, jnp.maximum(size, unit * aim)), _share(error, size)
        if problem.relative:
            no_margin = (unit == 0) & maxima(problem.lower < problem.upper)[0]
            error = jnp.where(no_margin, jnp.inf, error)
        # Each result costs the compiler two loops for each axis of a grid, so they are stacked.
        shares = jnp.stack([_share(found.gap, unit), gap, error])
        return cache, (jnp.stack([found.beta, found.scores]), found.steps, shares)

    (beta, scores), steps, (residual, gap, error) = solve_sharing(
        (gram, probe), lambda: new_cache(gram), solve_and_audit
    )
    tolerable = jnp.maximum(TOLERABLE_ERROR, limits.tol)
    near = gap / 2 + error <= jnp.maximum(tolerable, 1.5 * limits.tol)
    beta, scores = when_differentiated(differentiable, (beta, scores), gram, problem, near)

    thresholds = problem.thresholds(beta, scores)
    epsilon = 0 if problem.epsilon is None else problem.epsilon
    pull = scores - problem.per_row(thresholds)
    over, under = jnp.maximum(pull - epsilon, 0), jnp.maximum(-pull - epsilon, 0)
    slacks = jnp.where(problem.upper > 0, over, 0) + jnp.where(problem.lower < 0, under, 0)
    (overflowed,), (squared_norm, linear, losses) = maxima_and_sums(
        [~jnp.isfinite(scores)],
        [
            beta * (problem.targets - scores),
            epsilon * jnp.abs(beta) - beta * problem.targets,
            problem.upper * over - problem.lower * under,
        ],
    )
    objective, primal = squared_norm / 2 + linear, squared_norm / 2 + losses
    primal += sum(thresholds[group] * total for group, total in enumerate(problem.totals))

    # Rounding moves both ends of the gap, so the true one is within three times `tol`.
    converged = (gap <= limits.tol) & (gap + 2 * error <= 3 * limits.tol)
    stopped = steps >= max_steps
    info = make_info(
        valid=limits.valid & ~overflowed,
        converged=converged,
        ill_conditioned=~converged & ~stopped,
        # A search that the user cut short keeps its iterate, even if that has no margin yet.
        refused=~near & ~(stopped & limits.patient & ((error <= tolerable) | jnp.isinf(error))),
        steps=steps,
        residual=residual,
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


def _share(part: jax.Array, whole: jax.Array) -> jax.Array:
    return jnp.where(part == 0, 0, part / whole)
