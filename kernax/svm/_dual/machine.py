"""From a dual problem to a fitted machine, with all that the theory says of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import safe_sqrt
from kernax._backend.loops import solve_sharing
from kernax._backend.passes import maxima, sums
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.problem import Problem
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.limits import Limits
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.implicit import is_differentiated, when_differentiated
from kernax.kernels._internal import Gram
from kernax.svm._dual import parts, whole
from kernax.svm._dual.audit import audit
from kernax.svm._dual.derivative import differentiable
from kernax.svm._dual.solver import Goal


class Scale(NamedTuple):
    """What `tol` and errors are relative to. The default suits a classifier, whose margin is 1."""

    unit: ArrayLike = 1
    """The solver aims at `tol` times this, which is at most 1."""
    least: ArrayLike = 0
    most: ArrayLike = 1
    """Errors are relative to the size of the decisions, clipped to these two."""


class Machine(NamedTuple):
    coefficients: jax.Array
    thresholds: jax.Array
    slacks: jax.Array
    objective: jax.Array
    primal_objective: jax.Array
    margin: jax.Array
    info: Info


def fit_machine(
    gram: Gram,
    problem: Problem,
    start: jax.Array | None,
    limits: Limits,
    scale: Scale,
    *,
    sums_by_class: bool = False,
) -> Machine:
    """`sums_by_class` says that predictions will add up each class's terms apart."""
    tol, differentiated, probe = limits.tol, np.False_, None
    if may_be_differentiated():
        probe = gram.among(np.arange(1)).block()  # It depends on all that the kernel closes over.
        differentiated = is_differentiated((probe, problem))
        # A derivative needs the right set of free variables, which the usual `tol` often misses.
        tight = jnp.minimum(tol, 1e-5 if problem.targets.dtype == np.float32 else 1e-8)
        tol = jnp.where(differentiated, tight, tol)
    max_steps = jnp.where(limits.valid, limits.max_steps, 0)
    goal = Goal(
        limits.replace(tol=scale.unit * tol, max_steps=max_steps),
        give_up_above=jnp.where(limits.keep_iterate, jnp.inf, scale.most / 4),
        score_all=differentiated,
    )
    method = whole if whole.suits(gram) else parts

    def solve(cache: RowCache) -> tuple[RowCache, tuple[jax.Array, ...]]:
        cache, found = method.solve(gram, cache, problem, start, goal)
        unit = jnp.maximum(problem.unit(found.thresholds), 0)
        bounds = unit * scale.least, unit * scale.most
        error, size = audit(gram, cache, problem, found, limits.tol, bounds, sums_by_class)
        gap, error = _share(found.gap, jnp.maximum(size, unit * scale.unit)), _share(error, size)
        if problem.relative:
            no_margin = (unit == 0) & maxima(problem.lower < problem.upper)[0]
            error = jnp.where(no_margin, jnp.inf, error)
        # Under `vmap` each result adds loops to the program, so they are stacked.
        shares = jnp.stack([_share(found.gap, unit), gap, error])
        return cache, (jnp.stack([found.beta, found.scores]), found.steps, shares)

    (beta, scores), steps, (residual, gap, error) = solve_sharing(
        (gram, probe), lambda: method.new_cache(gram), solve
    )
    tolerable = jnp.maximum(TOLERABLE_ERROR, limits.tol)
    near = gap / 2 + error <= jnp.maximum(tolerable, 1.5 * limits.tol)
    beta, scores = when_differentiated(differentiable, (beta, scores), gram, problem, near)

    # Rounding moves both ends of the gap, so the true one is within three times `tol`.
    converged = (gap <= limits.tol) & (gap + 2 * error <= 3 * limits.tol)
    stopped = steps >= max_steps
    # A search that the user cut short keeps its iterate, even if that has no margin yet.
    kept = stopped & limits.keep_iterate & ((error <= tolerable) | jnp.isinf(error))
    info = make_info(
        valid=limits.valid & ~maxima(~jnp.isfinite(scores))[0],
        converged=converged,
        ill_conditioned=~converged & ~stopped,
        refused=~near & ~kept,
        steps=steps,
        residual=residual,
    )
    return _describe(problem, beta, scores, info)


def _describe(problem: Problem, beta: jax.Array, scores: jax.Array, info: Info) -> Machine:
    """The machine that a solution stands for, with its slacks, objectives and margin."""
    thresholds = problem.thresholds(beta, scores)
    epsilon = 0 if problem.epsilon is None else problem.epsilon
    excess = scores - problem.per_row(thresholds)
    over, under = jnp.maximum(excess - epsilon, 0), jnp.maximum(-excess - epsilon, 0)
    slacks = jnp.where(problem.upper > 0, over, 0) + jnp.where(problem.lower < 0, under, 0)
    squared_norm, linear, losses = sums(
        beta * (problem.targets - scores),
        epsilon * jnp.abs(beta) - beta * problem.targets,
        problem.upper * over - problem.lower * under,
    )
    objective, primal = squared_norm / 2 + linear, squared_norm / 2 + losses
    primal += sum(thresholds[group] * total for group, total in enumerate(problem.totals))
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


def _share(part: jax.Array, total: jax.Array) -> jax.Array:
    return jnp.where(part == 0, 0, part / total)
