"""The loop around every solver. It alone measures the gap and decides when to stop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.limits import Limits
from kernax._core.numerics.hashing import mix
from kernax._core.status import TOLERABLE_ERROR, Info, make_info
from kernax._core.transforms.progress import show_progress
from kernax.svm._structured import entropic, frank_wolfe, planes
from kernax.svm._structured.problem import Certificate, Dual, Problem, select


class Solver(NamedTuple):
    start: Callable[[Problem], tuple[Any, Dual]]
    step: Callable[..., tuple[Any, Dual, Dual | None]]
    """Gives its state, the next point, and maybe another point for the lower bound alone."""
    needs_marginals: bool = False


SOLVERS = {
    "frank_wolfe": Solver(frank_wolfe.start, frank_wolfe.step),
    "exponentiated_gradient": Solver(entropic.start, entropic.exponentiated_gradient, True),
    "mirror_descent": Solver(entropic.start, entropic.mirror_descent, True),
    "cutting_plane": Solver(planes.start, planes.cutting_plane),
    "bundle": Solver(planes.start, planes.proximal_bundle),
}


class Solution(NamedTuple):
    best: Certificate
    """The point with the lowest primal objective."""
    best_dual: Dual
    """The point with the highest dual objective."""
    info: Info
    consistent: jax.Array
    """False if the bounds contradict each other, which no exact argmax and true kernel allow."""


class _Search(NamedTuple):
    state: Any
    point: Dual
    best: Certificate
    best_dual: Dual
    bound: jax.Array
    steps: jax.Array
    consistent: jax.Array
    at_zero: jax.Array  # the primal objective at w = 0


def solve(key: jax.Array, problem: Problem, solver: Solver, limits: Limits) -> Solution:
    # The key only orders the examples, for which a hash will do. It compiles far sooner.
    words, tol = jax.random.key_data(key), limits.tol
    seed = mix(mix(words[0]) + words[-1])
    certify = jax.jit(problem.certify)  # So that the shapes and the loop share one trace.

    def is_open(search: _Search) -> jax.Array:
        # Where the optimum gains little on w = 0, a gap of `tol` would say nothing of w.
        gain = 1 - search.best.primal / search.at_zero
        aim = tol * jnp.fmin(jnp.maximum(20 * gain, 1e-3), 1)
        return search.best.primal - search.bound > jnp.maximum(aim, search.best.rounding)

    def unfinished(search: _Search) -> jax.Array:
        allowed = limits.valid & search.consistent & (search.steps < limits.max_steps)
        return allowed & is_open(search)

    def raise_bound(search: _Search, point: Dual, value: jax.Array) -> _Search:
        old = search.best_dual, search.bound
        best_dual, bound = select(value > search.bound, (point, value), old)
        return search._replace(best_dual=best_dual, bound=bound)

    def advance(search: _Search) -> _Search:
        last = certify(search.point)
        # A NaN counts as the best, which ends the loop and marks the result.
        best = select(last.primal >= search.best.primal, search.best, last)
        at_zero = jnp.where(search.steps < 0, last.primal, search.at_zero)
        search = raise_bound(search._replace(best=best, at_zero=at_zero), last.point, last.dual)

        own_seed = seed + search.steps.astype(seed.dtype)
        state, point, other = solver.step(own_seed, problem, search.state, last, best)
        if other is not None:
            value = problem.dual_objective(other, problem.gram.times(other.coefficients))
            search = raise_bound(search, other, value)

        # The true output has violation 0, and no dual value exceeds a primal one.
        below_truth = problem.shares @ jnp.maximum(-last.hinges, 0)
        excess = jnp.maximum(below_truth, search.bound - best.primal)
        consistent = ~(excess > 1000 * (last.rounding + best.rounding))
        steps = search.steps + 1
        if limits.progress:
            show_progress(limits.progress, steps, gap=best.primal - search.bound)
        return search._replace(state=state, point=point, steps=steps, consistent=consistent)

    # The first turn certifies the starting point, so the oracle is compiled once and not twice.
    state, point = solver.start(problem)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(certify, point))
    far = jnp.full_like(point.loss, jnp.inf)
    worst = blank._replace(primal=far)
    first = _Search(state, point, worst, point, -far, jnp.int32(-1), jnp.bool(True), far)
    end = jax.lax.while_loop(unfinished, advance, first)
    gap = end.best.primal - end.bound
    tolerable, rounding = jnp.maximum(tol, TOLERABLE_ERROR * end.at_zero), end.best.rounding
    no_gain = (gap <= tol) & (end.at_zero - end.best.primal < 10 * rounding)
    info = make_info(
        valid=limits.valid & end.consistent & jnp.isfinite(gap),
        converged=gap <= tol,
        steps=jnp.maximum(end.steps, 0),
        residual=jnp.maximum(gap, 0),
        ill_conditioned=rounding > tol,
        refused=(rounding > tolerable) | no_gain | (~limits.keep_iterate & (gap > tolerable)),
    )
    return Solution(end.best, end.best_dual, info, end.consistent)
