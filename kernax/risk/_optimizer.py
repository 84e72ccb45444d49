"""The same problem, solved by an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree
from kernax._core.record import Record
from kernax.risk._matrix import Matrix
from kernax.risk._problem import Problem, Solution, no_solution
from kernax.risk._stopping import Goal
from kernax.risk._system import nystrom_factor, rank_for, row_scales

# Steps that change nothing beyond rounding, after which no progress is expected.
_PATIENCE = 50
# Kinks are rounded off over this share of the loss's own length.
_WIDTH = 0.1


class Optimizer(Record):
    """An optax transformation as a pytree, so that it can enter a compiled core."""

    transformation: Any


def as_optimizer(optimizer: Any) -> Optimizer | None:
    if optimizer is None:
        return None
    import optax  # Here, since it is slow to import. Whoever made the optimiser has done so.

    if isinstance(optimizer, optax.MultiSteps):
        raise TypeError(
            "optimizer must not be optax.MultiSteps, since every step sees all rows and there are "
            "no batches to accumulate. Pass the optimiser inside it."
        )
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            f"optimizer must be None or an optax optimiser, such as optax.lbfgs(), but is "
            f"{optimizer!r:.80}."
        )
    return Optimizer(optimizer)


class _State(NamedTuple):
    parameters: jax.Array
    optimizer_state: PyTree
    multipliers: jax.Array  # of the Lagrangian
    best: Solution
    lowest: jax.Array  # the objective of `best`
    last: jax.Array  # the objective a step ago
    stalled: jax.Array
    deadline: jax.Array
    done: jax.Array


def solve_with(
    optimizer: Optimizer, gram: Matrix, problem: Problem, start: jax.Array, goal: Goal
) -> Solution:
    """The best iterate, with its relative duality gap as the residual.

    The gap is the square of the error in f, so once within `tol` it gets as many steps again.
    The optimiser sees the smooth objective of the augmented Lagrangian, whose multipliers move
    whenever most of the gap is theirs. It could never certify a kink from subgradients alone.
    """
    import optax

    transformation = optax.with_extra_args_support(optimizer.transformation)
    used, eps, (slope, length) = problem.rows.used, jnp.finfo(start.dtype).eps, problem.units()
    unit = problem.costs.sum() * slope * length
    smoothing = _WIDTH * length / (slope * jnp.where(used, problem.costs, 1))
    size, whitened = _whitening(gram, problem.costs * slope / length, unit)
    at_zero = problem.losses(problem.zeros)
    # Rounding gives K negative eigenvalues, along which an adaptive optimiser would run off.
    ridge = eps * row_scales(gram, used)[1]

    def smoothed(parameters: jax.Array, multipliers: jax.Array) -> tuple[jax.Array, PyTree]:
        alpha = start + whitened(parameters)
        f = jnp.where(used, gram.times(alpha), 0)
        fixed = jax.lax.stop_gradient(f)
        z, beta = problem.prox(fixed, multipliers, smoothing)[:2]
        envelope = jnp.sum(problem.losses(z)) - jnp.vdot(beta, f - fixed)
        if not problem.rows.smooth:
            envelope += jnp.sum(smoothing * (beta - multipliers) * (beta + multipliers)) / 2
        return (jnp.vdot(alpha, f + ridge * alpha) / 2 + envelope) / unit, (alpha, f, z, beta)

    def iterate(state: _State) -> _State:
        value, (alpha, f, z, beta) = smoothed(state.parameters, state.multipliers)
        image = jnp.where(used, gram.times(alpha - beta), 0)
        inner = (jnp.abs(jnp.vdot(alpha - beta, image)) + jnp.vdot(alpha, ridge * alpha)) / 2
        outer, losses = problem.misfit(f, z, beta), problem.losses(f)
        penalty = jnp.vdot(alpha, f + ridge * alpha) / 2
        objective, gained = penalty + losses.sum(), jnp.sum(at_zero - losses) - penalty
        # The gain on f = 0 is blind to a constant in the loss, which would inflate the objective.
        scale = jnp.minimum(jnp.maximum(jnp.abs(objective), penalty), jnp.abs(gained))
        residual = (inner + outer) / jnp.maximum(scale, eps * unit)
        steps, converged = state.best.steps + 1, residual <= goal.tol
        found = Solution(alpha, f, z, beta, inner + outer, residual, converged, steps, 0 * residual)
        lower = converged | (objective <= state.lowest)
        better = jnp.where(state.best.converged, residual < state.best.residual, lower)
        best = state.best.replaced_if(better, found)
        still = jnp.abs(objective - state.last) <= 2 * eps * jnp.abs(objective)
        stalled = jnp.where(still & ~(residual < state.best.residual), state.stalled + 1, 0)
        deadline = jnp.where(converged, jnp.minimum(state.deadline, 2 * steps + 10), state.deadline)
        done = (residual <= goal.tol / 1000) | (steps >= deadline) | (stalled >= _PATIENCE)

        settled = (inner <= outer / 3) & (not problem.rows.smooth)
        transposed = jax.linear_transpose(whitened, state.parameters)
        (gradient,) = transposed((image + ridge * alpha) / unit)
        updates, optimizer_state = transformation.update(
            gradient,
            state.optimizer_state,
            state.parameters,
            value=value,
            grad=gradient,
            value_fn=lambda parameters: smoothed(parameters, state.multipliers)[0],
        )
        return _State(
            state.parameters + updates,
            jax.tree.map(typed_like, optimizer_state, state.optimizer_state),
            jnp.where(settled, beta, state.multipliers),
            best._replace(steps=steps),
            jnp.where(better, objective, state.lowest),
            objective,
            stalled,
            deadline,
            done | ~jnp.isfinite(objective),
        )

    parameters = jnp.zeros((size, problem.n_outputs), start.dtype)
    best, deadline = no_solution(start), jnp.asarray(goal.max_steps)
    optimizer_state = transformation.init(parameters)
    if isinstance(optimizer_state, optax.LookaheadState):
        raise TypeError(
            "optimizer must update one array of parameters, but optax.lookahead needs two. "
            "Pass the optimiser inside it."
        )
    inf, zero, no = best.residual, jnp.int32(0), jnp.bool(False)
    first = _State(parameters, optimizer_state, start, best, inf, inf, zero, deadline, no)
    return jax.lax.while_loop(lambda state: ~state.done, iterate, first).best


def typed_like(new: jax.Array, old: jax.Array) -> jax.Array:
    """Some optimisers change the types in their state, which a loop cannot."""
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def _whitening(
    gram: Matrix, curvature: jax.Array, unit: jax.Array
) -> tuple[int, Callable[[jax.Array], jax.Array]]:
    """A linear map to α from parameters in which the objective over `unit` has curvature near 1.

    In α itself the curvature is K + KDK, which no first-order method can cope with. This takes
    the leading eigenvectors of √D K √D apart, and one scale for all the rest.
    """
    n, scales = len(curvature), jnp.sqrt(curvature)
    rank = min(n, max(256, rank_for(n, 1)))
    factor = scales * nystrom_factor(gram, curvature[:, 0] * gram.diagonal, rank).T
    vectors, singular, _ = jnp.linalg.svd(factor, full_matrices=False)
    values = singular[:, None] ** 2
    left_out = jnp.sum(curvature[:, 0] * gram.diagonal) - values.sum()
    # What is left out has no eigenvalue above its trace, and seldom one far above the last kept.
    floor = jnp.maximum(jnp.minimum(left_out, 4 * values.min()), 0)
    floor += jnp.finfo(values.dtype).eps ** 0.6 * jnp.where(values.any(), values.max(), 1)

    def stretch(value: jax.Array) -> jax.Array:
        return jnp.sqrt(unit / (value * (1 + value)))

    def whitened(parameters: jax.Array) -> jax.Array:
        leading, rest = parameters[:rank], stretch(floor) * parameters[rank:]
        leading = stretch(values + floor) * leading - vectors.T @ rest
        return scales * (vectors @ leading + rest)

    return rank + n, whitened
