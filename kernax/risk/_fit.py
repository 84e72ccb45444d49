"""The compiled core of `minimize`: one problem for each output that stands alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.status import TOLERABLE_ERROR, Info, has_answer, make_info, nan_unless
from kernax._core.transforms.batching import each_member
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import is_differentiated
from kernax.kernels import Kernel
from kernax.kernels._internal import Affine, Gram, Sample, as_affine, usable_points
from kernax.risk._derivative import differentiable
from kernax.risk._lagrangian import solve_lagrangian
from kernax.risk._losses import Softmax, is_named, is_smooth
from kernax.risk._matrix import as_matrix
from kernax.risk._models import Classifier, Model, Regressor
from kernax.risk._newton import solve_newton
from kernax.risk._optimizer import Optimizer, solve_with
from kernax.risk._primal import MOST_UNKNOWNS, Primal
from kernax.risk._problem import Problem, Solution, over_all
from kernax.risk._rows import Rows
from kernax.risk._stopping import NEAR, Goal
from kernax.risk._targets import Targets, entries
from kernax.rkhs import Function

NEWTON_STEPS = 500


class LossChecks(NamedTuple):
    """What the fit found of a user's loss. It is invalid unless all hold."""

    finite: jax.Array
    separate: jax.Array | bool
    minimizable: jax.Array


def primal_form(
    kernel: Kernel, x: Points, targets: Targets, optimizer: Optimizer | None
) -> Affine | None:
    """The kernel's features, if the fit is to find their weights instead of α."""
    form = as_affine(kernel, x)
    if form is None or optimizer is not None or not is_smooth(targets.loss):
        return None
    together = targets.shape[1] if isinstance(targets.loss, Softmax) else 1
    few = form.n_features < len(x) and form.n_features * together <= MOST_UNKNOWNS
    return form if few else None


@compiled("weighted")
def fit(
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    regularization: jax.Array,
    optimizer: Optimizer | None,
    start: jax.Array,
    limits: Limits,
    weighted: bool,
) -> tuple[Model, LossChecks]:
    x, usable = usable_points(kernel, sample.x)
    gram = Gram.square(kernel, x)
    weights = jnp.where(usable & sample.kept, sample.weights, 0)  # A stand-in has no derivative.
    costs = (weights / weights.sum() / (2 * regularization))[:, None]
    used = costs > 0
    at_zero = entries(targets.loss, targets.y, jnp.zeros(targets.shape, start.dtype))
    unusable = (~usable & (sample.weights != 0))[:, None] | ~jnp.isfinite(costs)
    unusable, infinite = over_all(largest=[unusable, used & ~jnp.isfinite(at_zero)])
    finite, separate = ~infinite, _is_separate(targets, used)
    valid = limits.valid & ~unusable & finite & separate
    # A derivative needs the right rows at their kinks, which the usual tolerance may miss.
    tight = jnp.minimum(limits.tol / 10, 1e-5 if start.dtype == np.float32 else 1e-9)
    goal = Goal(tight, limits.tol, jnp.where(valid, limits.max_steps, 0))
    starts = start.reshape(len(start), -1)
    shape = len(costs), at_zero.shape[1], starts.shape[1] // at_zero.shape[1]
    starts = jnp.where(used, starts, 0) if len(start) == len(costs) else starts

    def problem_of(output: jax.Array) -> Problem:
        return Problem(_rows(targets, used, output, shape), costs, shape[2])

    if form := primal_form(kernel, x, targets, optimizer):
        points, primal = form.axes(x, weights, form.n_features), Primal(form.features(x))
        starts = form.features(x if len(start) == len(x) else points).T @ starts
        solver, attach = partial(primal.solve, goal=goal), primal.differentiable
    else:
        probe = gram.among(np.arange(1)).block()  # It depends on all that the kernel closes over.
        differentiated = is_differentiated((probe, costs, at_zero))
        points = without_removed(x, weights) if weighted else x
        solver = partial(_solve_dual, gram, optimizer, differentiated, goal=goal)
        attach = partial(differentiable, gram)

    def solve(output: jax.Array, start: jax.Array) -> tuple[Solution, jax.Array]:
        problem = problem_of(output)
        found = solver(problem, start)
        return found, _is_convex(targets, problem, found)

    def finish(output: jax.Array, solution: Solution) -> tuple[jax.Array, jax.Array]:
        close = solution.converged | ((optimizer is None) & (solution.residual <= NEAR))
        return attach(problem_of(output), solution, close)

    starts = starts.reshape(-1, *shape[1:]).swapaxes(0, 1)
    solutions, convex = solve_apart(lambda: _each_output(solve, starts))
    alpha, objectives = _each_output(finish, solutions)
    alpha = alpha.swapaxes(0, 1).reshape(len(points), -1)
    alpha = form.coefficients(alpha, points) if form else alpha
    # An optimiser may take a loss that is not convex, unless it has no slope to follow.
    minimizable = jnp.all(convex | ((optimizer is not None) & solutions.beta.any(axis=(1, 2))))
    valid &= minimizable & jnp.isfinite(solutions.f).all(where=used[None])
    info = _outcome(solutions, limits.replace(valid=valid), is_smooth(targets.loss))
    alpha, objective = alpha.reshape(-1, *start.shape[1:]), 2 * regularization * objectives.sum()
    gap = jnp.where(convex, 2 * regularization * solutions.gap, jnp.nan).sum()
    coefficients, objective, gap = nan_unless(has_answer(info), (alpha, objective, gap))
    function = Function(kernel, points, coefficients)
    fields = function, targets.loss, objective, jax.lax.stop_gradient(gap), info
    model = Regressor(*fields) if targets.classes is None else Classifier(*fields, targets.classes)
    return model, LossChecks(finite, separate, minimizable)


def _outcome(solutions: Solution, limits: Limits, smooth: bool) -> Info:
    error = jnp.maximum(solutions.residual, solutions.rounding)
    ended = solutions.steps < limits.max_steps
    # Both figures are noisy where rounding ends the search, so twice `tol` is no failure.
    # At a kink, though, a small residual may hide a larger error.
    failed = ~solutions.converged & ~(smooth & ended & (error <= 2 * limits.tol))
    # `rounding` allows a kernel value one rounding, but a polynomial's has several.
    tolerable = jnp.maximum(error, 2 * solutions.rounding) <= TOLERABLE_ERROR
    return make_info(
        valid=limits.valid,
        converged=~failed.any(),
        ill_conditioned=jnp.any(failed & ended),
        refused=jnp.any(failed & (ended | ~limits.keep_iterate) & ~tolerable),
        steps=solutions.steps.max(),
        residual=solutions.residual.max(),
    )


def _solve_dual(
    gram: Gram, optimizer: Any, differentiated: Any, problem: Problem, start: jax.Array, goal: Goal
) -> Solution:
    """The search for α, which runs on to `goal.aim` only if it is `differentiated`."""
    matrix, newton = as_matrix(gram), solve_newton if problem.rows.smooth else solve_lagrangian
    if optimizer is None:
        aim = jnp.where(differentiated, goal.aim, goal.tol / 10)
        return newton(matrix, problem, start, goal._replace(aim=aim))
    rough = solve_with(optimizer, matrix, problem, start, goal)

    def polish() -> Solution:
        found = newton(matrix, problem, rough.alpha, Goal(goal.aim, 1e-3, NEWTON_STEPS))
        return found._replace(steps=rough.steps)

    return jax.lax.cond(differentiated & rough.converged, polish, lambda: rough)


def _each_output(function: Callable[[Any, Any], Any], batch: Any) -> Any:
    """`function(output, member)` over a batch."""
    return each_member(lambda both: function(*both), (jnp.arange(count(batch)), batch))


def _rows(targets: Targets, used: jax.Array, output: jax.Array, shape: tuple[int, ...]) -> Rows:
    """The losses of one of the problems, for `shape` = (rows, problems, outputs of each)."""
    (loss, y, _), (_, n_problems, n_outputs) = targets, shape

    def values(f: jax.Array) -> jax.Array:
        if n_problems == 1:
            return entries(loss, y, f.reshape(targets.shape))[:, 0]
        if is_named(loss):
            return loss(y[:, output], f[:, 0])
        # A user's formula may treat each output in its own way, so it must see whole rows.
        return entries(loss, y, jnp.broadcast_to(f, y.shape))[:, output]

    return Rows(jax.jit(values), used, smooth=is_smooth(loss) or n_outputs > 1)


def _is_separate(targets: Targets, used: jax.Array) -> jax.Array | bool:
    """Whether a loss with an entry for each output keeps the outputs apart, as far as is seen."""
    loss, y, _ = targets
    if is_named(loss) or y.ndim == 1:
        return True
    mixed = jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape) * (jnp.abs(y) + 1)
    together = entries(loss, y, mixed)
    if together.shape[1] == 1:
        return True
    alone = jax.lax.map(
        lambda j: entries(loss, y, jnp.broadcast_to(mixed[:, j, None], y.shape))[:, j],
        jnp.arange(y.shape[1]),
    ).T
    slack = 1e-3 * (jnp.abs(together) + jnp.mean(jnp.abs(together), where=used))
    return ~jnp.any(used & (jnp.abs(together - alone) > slack))


def _is_convex(targets: Targets, problem: Problem, solution: Solution) -> jax.Array:
    """Whether the tangents that certify a solution lie below the loss, as they must."""
    if is_named(targets.loss):
        return jnp.bool(True)
    used, y = problem.rows.used, targets.y.reshape(len(solution.z), -1)
    sizes = jnp.abs(y).max(axis=1, keepdims=True) + jnp.abs(solution.z).max(axis=1, keepdims=True)
    slopes = -solution.beta / jnp.where(used, problem.costs, 1)
    return problem.rows.above_tangents(solution.z, slopes, 2 * (sizes + problem.rows.mean(sizes)))
