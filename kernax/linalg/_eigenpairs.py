"""Leading eigenpairs of a symmetric operator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.limits import Limits
from kernax._core.record import Record, data
from kernax._core.status import TOLERABLE_ERROR, Info, has_answer, make_info, nan_unless, report
from kernax._core.transforms.compile import compiled, may_be_differentiated
from kernax.linalg._block_iteration import Sketch, Subspace, leading_subspace, search_entries
from kernax.linalg._conjugate_gradients import Operator
from kernax.linalg._eigen_derivative import differentiable_pairs
from kernax.linalg._inputs import _Operand, as_limits, as_start, as_symmetric
from kernax.linalg._ritz_error import Goal, rounding_level


class Eigenpairs(Record):
    """`eigenvalues` `(k,)`, descending, and orthonormal `eigenvectors` `(n, k)`.

    Each eigenvector's largest entry is positive. `info.residual` is the largest ‖Av - λv‖ / |λ|.
    """

    eigenvalues: jax.Array
    eigenvectors: jax.Array
    info: Info
    _coupling: jax.Array = data()
    """`(k, k)` zeros, whose derivative is that of VᵀAV between equal eigenvalues."""
    _rounding: jax.Array = data()
    """Eigenvalues of this size or less cannot be told from 0."""

    def scaled(self, power: float) -> jax.Array:
        """V Λ^power, with zeros for the eigenvalues that are not clearly positive.

        Prefer it to scaling by hand: its derivative is right where an eigenvalue repeats.
        """
        positive = ~(self.eigenvalues <= self._rounding)
        values = jnp.where(positive, self.eigenvalues, 1)
        scaled = self.eigenvectors * jnp.where(positive, values**power, 0)[None]
        if not may_be_differentiated():
            return scaled
        turn = self._coupling * jnp.where(positive, power * values ** (power - 1), 0)[None]
        return scaled + jnp.matmul(self.eigenvectors, turn, precision="highest")

    def _resolved_eigenvalues(self) -> jax.Array:
        """The eigenvalues, with 0 for those that cannot be told from it."""
        return jnp.where(jnp.abs(self.eigenvalues) <= self._rounding, 0, self.eigenvalues)


def leading_eigenpairs(
    operator: ArrayLike | Callable[[jax.Array], jax.Array],
    n_components: int,
    *,
    size: int | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 1000,
    init: ArrayLike | None = None,
) -> Eigenpairs:
    """The algebraically largest eigenvalues of a symmetric operator, and their eigenvectors.

    A step costs one product with a block of a few more than `n_components` columns, and memory
    is linear in n. Repeated eigenvalues are found. Derivatives are implicit, and hold at
    repeated eigenvalues for whatever does not depend on the basis; second derivatives are NaN
    there. The method is GD+k: see Stathopoulos, SIAM Journal on Scientific Computing 29 (2007).

    Args:
        operator: an `(n, n)` matrix, or a function from an `(n, b)` block to A times it. A new
            function compiles anew; `jax.tree_util.Partial(function, arrays)` does not.
        n_components: how many pairs to find.
        size: n, which a function needs.
        tol: the largest ‖Av - λv‖ / |λ| to accept: by default 1e-4, or 1e-9 in float64. A
            residual below 32 ε ‖A‖, which is rounding, is accepted whatever λ is. Above
            that, the search also goes on until the eigenvectors' span is within about √tol.
        max_steps: the most products to take.
        init: `(n, n_components)` vectors to start from.

    >>> kx.linalg.leading_eigenpairs(np.diag([1.0, -5.0, 3.0]), 2).eigenvalues
    Array([3., 1.], dtype=float32)
    """
    checks = Checks()
    if callable(operator):
        if size is None:
            raise TypeError("size must be given when operator is a function: it is n.")
        n = as_size("size", size)
    else:
        operator = as_symmetric(checks, "operator", operator)
        n = len(operator)
        if size not in (None, n):
            raise ValueError(f"size must be the matrix's {n} or be left out, but is {size}.")
    k = as_n_components(n_components, n)
    init = as_start(checks, init, (n, k))
    pairs = _leading(_Operand("operator", operator), n, k, as_limits(checks, tol, max_steps), init)
    report(
        "leading_eigenpairs",
        pairs,
        rounding="Check that operator is linear and symmetric. If it is, its products are too "
        "coarsely rounded for this tol: raise that, or enable jax_enable_x64.",
    )
    return pairs


@compiled("n", "k")
def _leading(operator: _Operand, n: int, k: int, limits: Limits, init: ArrayLike) -> Eigenpairs:
    return solve_eigenpairs(lambda v: operator.times(v), n, k, limits, init=init)


def solve_eigenpairs(
    operator: Operator,
    n: int,
    k: int,
    limits: Limits,
    *,
    init: jax.Array | None = None,
    scale: ArrayLike = 0.0,
    light_rows: jax.Array | None = None,
    faster: Operator | None = None,
    sketch: Sketch | None = None,
    doubt: Callable[[Subspace], Any] | None = None,
) -> Eigenpairs:
    """`leading_eigenpairs` for the cores of other functions.

    `scale` is the size of what cancels within the operator, if that exceeds its own. With
    `light_rows`, as in `differentiable_subspace`, the eigenvectors of eigenvalue 0 are 0. `faster`
    is the same operator in a form that need not be differentiable, and `sketch` approximates it.
    `doubt` gives the likely error of the answer, for a caller that needs more than eigenpairs.
    """
    operator, constant = jax.jit(operator), jax.lax.stop_gradient  # One trace for each width.
    limits, scale, init = constant((limits, scale, init))
    goal = Goal(k, limits.tol, jnp.where(limits.valid, limits.max_steps, 0), scale)
    found = leading_subspace(lambda v: constant((faster or operator)(v)), n, goal, init, sketch)
    vectors, values, progress = found.vectors[:, :k], found.values[:k], found.progress
    rounding = rounding_level(progress.size, scale)
    following = found.values[k] if k < n and light_rows is None else 0.0
    if light_rows is not None:
        powered = jnp.where(light_rows[:, None], found.images[:, :k] / values[None], vectors)
        # A null vector may lie on those rows, and is of no use.
        resolved = jnp.abs(values) > rounding
        vectors, values = jnp.where(resolved[None], powered, 0), jnp.where(resolved, values, 0)
    vectors, values = constant((vectors * largest_entry_signs(vectors)[None], values))
    vectors, values, coupling = differentiable_pairs(
        operator, vectors, values, rounding, light_rows, following
    )

    # Where the search ended by itself, what is left of its error is a tie within rounding.
    steps = progress.steps
    error = doubt(found) if doubt else jnp.where(steps < limits.max_steps, 0, progress.error)
    info = eigen_info(progress.residual, error, steps, limits)
    return Eigenpairs(*nan_unless(has_answer(info), (values, vectors)), info, coupling, rounding)


def eigen_info(residual: jax.Array, error: jax.Array, steps: jax.Array, limits: Limits) -> Info:
    """The outcome of a search. If it stopped early and yet fails the check, rounding is why.

    `error` is that of the eigenvectors' span, by an estimate that runs two or three times high.
    """
    tol, allowed = limits.tol, jnp.maximum(jnp.sqrt(limits.tol), TOLERABLE_ERROR)
    converged, early = (residual <= tol) & (error <= allowed), steps < limits.max_steps
    tolerable = (residual <= jnp.maximum(tol, TOLERABLE_ERROR)) & (error <= 3 * allowed)
    return make_info(
        valid=limits.valid & jnp.isfinite(residual),
        converged=converged,
        ill_conditioned=early & ~converged,
        refused=early & ~tolerable,
        steps=steps,
        residual=residual,
    )


def largest_entry_signs(vectors: jax.Array) -> jax.Array:
    """The sign of each column's largest entry: the first of them, if symmetry makes them tie."""
    vectors = jax.lax.stop_gradient(vectors)
    least = 0.999 * jnp.maximum(*maxima(vectors, -vectors))[None]
    earliness = jnp.arange(len(vectors), 0, -1, dtype=np.int32)[:, None]
    up, down = maxima(*(jnp.where(v >= least, earliness, 0) for v in (vectors, -vectors)))
    return jnp.where(down > up, -1, 1).astype(vectors.dtype)


def as_n_components(n_components: int, n: int) -> int:
    if as_size("n_components", n_components) > n:
        raise ValueError(f"n_components must be at most the {n} rows, but is {n_components}.")
    require_eigenvectors("n_components", int(n_components), n)
    return int(n_components)


def require_eigenvectors(name: str, k: int, n: int) -> None:
    what = f"The search for {k:,} eigenvectors of length {n:,}"
    require_room(what, search_entries(n, k), f"Lower {name}, or use fewer rows.")
