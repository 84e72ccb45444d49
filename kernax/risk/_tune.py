"""Minimising any objective over the parameters of records."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, PyTree, float_dtype, is_traced
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.limits import Limits, check_limits
from kernax._core.parameters import constrain, unconstrain
from kernax._core.record import Record
from kernax._core.status import TOLERABLE_ERROR, Info, Status, make_info, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import first_derivative_of, implicit_solution
from kernax.linalg._internal import Operator, solve_tangent
from kernax.risk._optimizer import Optimizer, as_optimizer, typed_like

_STALLED = (
    "No step lowers the objective, although its gradient is not small. It may be NaN just beyond "
    "these parameters, have a kink there, or be too noisy for a line search. Mark what must stay "
    "positive with kx.positive, or pass an optimizer such as optax.adam(0.1)."
)


class Tuned(Record):
    """The result of `tune`."""

    params: PyTree
    """The best that were met, in the form of `init`."""
    objective: jax.Array
    info: Info
    """`residual` is the gradient, as `tol` measures it."""


class _Task(Record):
    objective: Callable[[PyTree], jax.Array]


def tune(
    objective: Callable[[PyTree], jax.Array],
    init: PyTree,
    *,
    optimizer: Any = None,
    max_steps: int = 100,
    tol: ArrayLike | None = None,
) -> Tuned:
    """A local minimum of `objective(params)`, such as a kernel's held-out loss.

    The optimiser moves `unconstrain(init)`, so positive fields stay positive. A step to where the
    objective is NaN, as that of a refused fit is, is shortened. Derivatives with respect to what
    the objective closes over are taken at the minimum, and are NaN if it was not reached.
    Each call compiles the objective anew, so put repeated ones under `jit` or `vmap`.

    Args:
        objective: a function that `jit` and `grad` accept, and that gives one number.
        init: a record, or any pytree of records and numbers. A bare number has no bounds.
        optimizer: an optax optimiser. By default it is L-BFGS.
        max_steps: the most steps to take.
        tol: stop once no parameter's slope, times its size if that is over 1, exceeds this share
            of the objective or of its fall, whichever is less. By default 1e-3, or 1e-6 in float64.

    >>> loss = lambda kernel: (kernel(0.0, 2.0) - np.exp(-0.5)) ** 2
    >>> print(f"{kx.tune(loss, kx.kernels.Gaussian(1.0)).params.lengthscale:.2f}")
    2.00
    """
    if not callable(objective):
        raise TypeError(f"objective must be a function of init, but is {objective!r:.80}.")
    if not jax.tree.leaves(unconstrain(init)):
        raise ValueError(f"init must hold a parameter to tune, but is {init!r:.80}.")
    checks, default = Checks(), 1e-3 if float_dtype() == np.float32 else 1e-6
    limits = check_limits(checks, default if tol is None else tol, max_steps, allow_zero=True)
    # A new function is traced anew, in case what the objective closes over has changed.
    task = _Task(functools.partial(objective))
    init = jax.tree.map(lambda leaf: float(leaf) if type(leaf) is int else leaf, init)
    result = _tune(task, init, as_optimizer(optimizer), limits)
    if not is_traced(result.info.status) and int(result.info.status) == Status.INVALID_INPUT:
        value = objective(init)  # Outside `jit`, a fit within it names the cause.
        what = "its gradient is not" if np.isfinite(value) else f"it is {float(value)}"
        raise ValueError(f"The objective and its gradient must be finite at init, but {what}.")
    report("tune", result, _STALLED, "Raise max_steps, or start again from these parameters.")
    return result


class _Point(NamedTuple):
    z: jax.Array
    value: jax.Array
    gradient: jax.Array


class _State(NamedTuple):
    now: _Point
    best: _Point
    memory: PyTree  # the optimiser's
    steps: jax.Array
    stalled: jax.Array


@compiled()
def _tune(task: _Task, init: PyTree, optimizer: Optimizer | None, limits: Limits) -> Tuned:
    first, unravel = ravel_pytree(unconstrain(jax.lax.stop_gradient(init)))

    def parameters_at(z: jax.Array) -> PyTree:
        return constrain(unravel(z), like=init)

    @jax.jit
    def loss(z: jax.Array) -> jax.Array:
        value = task.objective(parameters_at(z))
        require_scalar("The objective", value)
        return jnp.asarray(value, z.dtype)

    z, value, info = solve_apart(lambda: _descend(loss, first, optimizer, limits))

    def solve_hessian(product: Operator, b: jax.Array) -> jax.Array:
        return solve_tangent(product, b, max_steps=100 + 4 * len(b))

    def gradient(z: jax.Array) -> jax.Array:
        return nan_unless(info.converged, jax.grad(loss)(z))

    moving = implicit_solution(gradient, z, solve_hessian)
    # At a minimum, the objective does not change with the parameters.
    value = first_derivative_of(lambda: nan_unless(info.converged, loss(z)), value)
    valid = info.status != Status.INVALID_INPUT
    return Tuned(parameters_at(nan_unless(valid, moving)), nan_unless(valid, value), info)


def _descend(
    objective: Callable[[jax.Array], jax.Array],
    z: jax.Array,
    optimizer: Optimizer | None,
    limits: Limits,
) -> tuple[jax.Array, jax.Array, Info]:
    import optax  # Here, since it is slow to import.

    chosen = optax.lbfgs() if optimizer is None else optimizer.transformation
    method = optax.with_extra_args_support(chosen)
    value, gradient = jax.value_and_grad(objective)(z)
    # L-BFGS takes its first step in the gradient's units, and would not leave a small objective.
    unit = jnp.abs(gradient).max() if optimizer is None else 1.0
    unit = jnp.where(unit > 0, unit, 1)

    def loss(z: jax.Array) -> jax.Array:
        return objective(z) / unit

    evaluate = jax.value_and_grad(loss)
    memory = method.init(z)
    searches = optax.tree.get(memory, "grad") is not None  # Its line search keeps the next point's.
    first = _Point(z, value / unit, gradient / unit)
    valid = limits.valid & jnp.isfinite(first.value) & jnp.isfinite(first.gradient).all()

    def slope(point: _Point, combine: Callable[..., jax.Array] = jnp.minimum) -> jax.Array:
        steepest = jnp.max(jnp.abs(point.gradient) * jnp.maximum(jnp.abs(point.z), 1))
        fall = first.value - point.value
        # An objective whose minimum is 0 would otherwise never be near enough to it.
        scale = combine(jnp.maximum(jnp.abs(point.value), limits.tol**2 * fall), fall)
        return jnp.where(steepest == 0, 0, steepest / scale)

    def step(state: _State) -> _State:
        z, value, gradient = state.now
        extras = {"value": value, "grad": gradient, "value_fn": loss}
        updates, memory = method.update(gradient, state.memory, z, **extras)
        z = z + updates
        known = (optax.tree.get(memory, name) for name in ("value", "grad"))
        now = _Point(z, *(known if searches else evaluate(z)))
        sound = jnp.isfinite(now.value) & jnp.isfinite(now.gradient).all()
        better, kept = (
            sound & test(now.value, state.best.value) for test in (jnp.less, jnp.less_equal)
        )
        best = jax.tree.map(lambda new, old: jnp.where(kept, new, old), now, state.best)
        memory = jax.tree.map(typed_like, memory, state.memory)
        return _State(now, best, memory, state.steps + 1, ~better if searches else ~sound)

    def unfinished(state: _State) -> jax.Array:
        going = valid & ~state.stalled & (state.steps < limits.max_steps)
        return going & (slope(state.best) > limits.tol)

    start = _State(first, first, memory, jnp.int32(0), jnp.array(False))
    _, best, _, steps, stalled = jax.lax.while_loop(unfinished, step, start)
    # Rounding ends a line search a little before the gradient vanishes.
    settled = stalled & (slope(best, jnp.maximum) <= TOLERABLE_ERROR)
    converged = settled | (slope(best) <= limits.tol)
    info = make_info(
        valid=valid,
        converged=converged,
        ill_conditioned=stalled & ~converged,
        steps=steps,
        residual=jnp.where(settled, slope(best, jnp.maximum), slope(best)),
    )
    return best.z, best.value * unit, info
