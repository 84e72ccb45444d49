"""Linear systems with a positive definite operator."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, as_real
from kernax._core.inputs.checks import Checks
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.record import Record
from kernax._core.status import Info, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution
from kernax.linalg._conjugate_gradients import Operator, column_sizes
from kernax.linalg._inputs import _Operand, as_limits, as_start, as_symmetric
from kernax.linalg._refinement import ACCURACY, Refined, solve
from kernax.linalg._tangent import solve_tangent

# A correction is solved to this relative residual, and made at most this often.
_ROUGH, _CORRECTIONS = 1e-2, 4


class Solution(Record):
    """`value` solves Ax = b. `info.residual` is the largest ‖b - Ax‖ / ‖b‖ of any column."""

    value: jax.Array
    info: Info


def conjugate_gradients(
    operator: ArrayLike | Callable[[jax.Array], jax.Array],
    b: ArrayLike,
    *,
    preconditioner: ArrayLike | Callable[[jax.Array], jax.Array] | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Solution | ArrayLike | None = None,
    progress: bool = False,
) -> Solution:
    """Solve Ax = b for a symmetric, positive definite A, by preconditioned conjugate gradients.

    A step costs one product with A and one with the preconditioner, and memory is that of b. The
    error of x may be the residual times A's condition number, so it is measured by a rough solve
    for the residual. Beyond 1e-3 of max |x| the status is `ILL_CONDITIONED`, and beyond 1e-2 the
    solution is refused. Derivatives are implicit, and cost one more solve.
    See Hestenes and Stiefel, Methods of Conjugate Gradients for Solving Linear Systems (1952).

    Args:
        operator: an `(n, n)` matrix, or a function from arrays shaped like b to A times them. A new
            function compiles anew; `jax.tree_util.Partial(function, arrays)` does not.
        b: `(n,)`, or `(n, k)` for k systems.
        preconditioner: a positive definite approximation of A⁻¹, in either form, such as
            `pivoted_cholesky(...).preconditioner(ridge)`.
        tol: the largest ‖b - Ax‖ / ‖b‖ to accept. If it is given and met, that is enough. By
            default it aims at 1e-4, or 1e-10 in float64, and further if x needs it.
        max_steps: the most steps to take, by default 10n.
        init: an earlier solution, or an array shaped like b, to start from.
        progress: whether to show a progress bar.

    >>> kx.linalg.conjugate_gradients(np.diag([2.0, 4.0]), [2.0, 0.0]).value
    Array([1., 0.], dtype=float32)
    """
    checks, b = Checks(), as_real("b", b)
    if b.ndim not in (1, 2) or not b.size:
        raise ValueError(f"b must have shape (n,) or (n, k), but has shape {b.shape}.")
    checks.finite("b", b)
    operator = _as_operand(checks, "operator", operator, len(b))
    if preconditioner is not None:
        preconditioner = _as_operand(checks, "preconditioner", preconditioner, len(b))
    start = as_start(checks, init.value if isinstance(init, Solution) else init, b.shape)
    limits = as_cg_limits(checks, "conjugate_gradients", tol, max_steps, progress, 10 * len(b))
    solution = _solve(operator, preconditioner, b, start, limits, tol is not None)
    rounding = (
        "The operator is too nearly singular for the precision or for tol, or it is not positive "
        "definite. Add a multiple of the identity to it, or enable jax_enable_x64."
    )
    report("conjugate_gradients", solution, rounding, "Raise max_steps, or give a preconditioner.")
    return solution


@compiled()
def _solve(
    operator: _Operand, inverse: _Operand | None, b: Any, start: Any, limits: Limits, own_tol: Any
) -> Solution:
    multiply = jax.jit(lambda v: operator.times(v))  # One trace for all of its uses.
    precondition = None if inverse is None else jax.jit(lambda v: inverse.times(v))
    found, error = solve_apart(
        lambda: _corrected(multiply, precondition, b, start, limits, own_tol)
    )

    def tangent(_: Operator, c: jax.Array) -> jax.Array:
        max_steps = jnp.maximum(limits.max_steps, 1000)
        return solve_tangent(multiply, c, max_steps=max_steps, precondition=precondition)

    x = implicit_solution(lambda x: multiply(x) - b, found.x, tangent)
    info = found.info(limits, error, own_tol)
    return Solution(nan_unless(has_answer(info), x), info)


class _Round(NamedTuple):
    found: Refined
    error: jax.Array
    """The size of the last correction, relative to x."""
    number: jax.Array
    done: jax.Array


def _corrected(
    multiply: Operator, precondition: Any, b: jax.Array, start: Any, limits: Limits, own_tol: Any
) -> tuple[Refined, jax.Array]:
    """The solution and its likely error. Round 0 solves for b, and later ones for the residual."""
    unit, eps = column_sizes(b), jnp.finfo(b.dtype).eps
    rounding = eps * b * hashed_noise(b.shape, 0, b.dtype)  # No residual shows that of the input.

    def relative(part: jax.Array, whole: jax.Array, order: Any) -> jax.Array:
        part, whole = (jnp.linalg.norm(v, order, axis=0) for v in (part, whole))
        return jnp.max(jnp.where(part == 0, 0, part / whole))

    def advance(last: _Round) -> _Round:
        first, old = last.number == 0, last.found
        end = solve(
            multiply,
            jnp.where(first, b, old.residual + rounding),
            limits.replace(tol=jnp.where(first, limits.tol, _ROUGH)),
            precondition=precondition,
            start=None if start is None else jnp.where(first, start, 0),
        )
        x = old.x + end.x
        residual = b - multiply(x)
        size = relative(residual / unit, b / unit, 2)
        stalled = end.stalled | ~first
        new = Refined(x, residual, size, stalled, old.steps + end.steps)
        # A correction that cannot be solved for says nothing of the error.
        error = jnp.where(end.error < 0.5, relative(end.x, x, jnp.inf), jnp.inf)
        settled = ~first & ((error <= ACCURACY / 3) | ~(error < last.error) | own_tol)
        enough = (new.steps >= limits.max_steps) & ~(size <= limits.tol)
        enough |= first & own_tol & (size <= limits.tol)
        found = jax.tree.map(partial(jnp.where, settled), old, new)
        done = settled | enough | (last.number >= _CORRECTIONS)
        return _Round(found, jnp.where(first, jnp.inf, error), last.number + 1, done)

    far, zero = jnp.full((), jnp.inf, b.dtype), jnp.int32(0)
    nothing = Refined(jnp.zeros_like(b), b, far, jnp.array(False), zero)
    begin = _Round(nothing, far, zero, jnp.array(False))
    end = jax.lax.while_loop(lambda last: ~last.done, advance, begin)
    return end.found, jnp.maximum(end.error, end.found.error)


def _as_operand(checks: Checks, name: str, operator: ArrayLike, n: int) -> _Operand:
    if not callable(operator):
        operator = as_symmetric(checks, name, operator)
        if len(operator) != n:
            raise ValueError(f"{name} must have the {n} rows of b, but has shape {operator.shape}.")
    return _Operand(name, operator)


def as_cg_limits(
    checks: Checks,
    name: str,
    tol: ArrayLike | None,
    max_steps: ArrayLike | None,
    progress: bool,
    default_steps: int = 1000,
) -> Limits:
    """The limits of conjugate gradients within the function `name`."""
    steps = default_steps if max_steps is None else max_steps
    limits = as_limits(checks, tol, steps, (1e-4, 1e-10), name if progress else None)
    return limits.replace(keep_iterate=np.bool_(max_steps is not None))
