"""The search for the centres and the coefficients of Nyström ridge regression."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import draw_distinct
from kernax._core.status import TOLERABLE_ERROR, Info, Status, report
from kernax.kernels import Kernel
from kernax.kernels._internal import diagonal_of
from kernax.linalg._internal import (
    as_start,
    by_row,
    column_sizes,
    dot,
    least_jitter,
)
from kernax.regression._ridge.centers import Basis, basis_of, spread_centers
from kernax.regression._ridge.falkon import (
    Features,
    Preconditioner,
    RowSample,
    likely_errors,
    precondition,
    solve,
)
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.problem import Problem, steps_advice
from kernax.regression._system.rounding import direct_info

_CROWDED = (
    "The centres are too alike for the precision at this ridge, which shows most at outlying "
    "rows. Lower n_centers, raise ridge, use a narrower kernel or kernel_ridge,"
)


def check_centers(n_centers: int, n: int) -> int:
    if (m := as_size("n_centers", n_centers)) > n:
        raise ValueError(f"n_centers must be at most the {n} rows, but is {m}.")
    require_room(f"A fit on {m:,} centres", 8 * m * m, "Lower n_centers.")
    return m


def as_start_of(checks: Checks, init: KernelRidge, shape: tuple[int, ...]) -> tuple[Any, Any]:
    require_type("init", init, KernelRidge, "an earlier result")
    return as_start(checks, init.coefficients, shape), init.intercept


def report_nystrom(model: KernelRidge, cause: str = _CROWDED) -> None:
    report(
        "nystrom_ridge",
        model,
        lambda: f"{cause} or enable jax_enable_x64.{steps_advice(model.info)}",
    )


def ridges_of(ridge: jax.Array, m: int, intercept: bool) -> jax.Array:
    """That of each centre, and of the intercept."""
    return jnp.append(jnp.full(m, ridge), 0 if intercept else 1)


def search(
    key: jax.Array,
    kernel: Kernel,
    problem: Problem,
    ridges: jax.Array,
    start: tuple[jax.Array, jax.Array] | None,
    limits: Limits,
    own_tol: ArrayLike,
    intercept: bool,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, jax.Array, "_Attempt"]:
    """The fit on drawn centres, or if they crowd too much for it, on centres spread out.

    Returns the centres' rows, whether they are those drawn, and that fit.
    """
    m = len(ridges) - 1

    def attempt(indices: jax.Array, first: Any) -> tuple[_Attempt, jax.Array]:
        basis = basis_of(kernel, problem, indices, intercept, mesh)
        found, probes = _solve(basis, problem, ridges, start, first, limits, own_tol)
        failed = (found.info.status == Status.ILL_CONDITIONED) & ~(found.error <= TOLERABLE_ERROR)
        # If most rows are centres already, no others would do better.
        again = first & failed & (jnp.sum(problem.weights > 0) > 2 * m)
        return found, spread_centers(kernel, problem.x, probes, m, again, mesh)

    def retry(state: _Search) -> _Search:
        found, others = attempt(state.to_try, state.first)
        better = state.first | ~(found.error >= state.best.error) & ~jnp.isnan(found.error)
        new, old = (state.to_try, found), (state.centers, state.best)
        chosen = jax.tree.map(partial(jnp.where, better), new, old)
        return _Search(others, jnp.array(False), *chosen)

    drawn = draw_distinct(key, problem.weights, m).astype(np.int32)
    square, zero = jnp.zeros((m + 1, m + 1), ridges.dtype), jnp.zeros((), ridges.dtype)
    beta = jnp.zeros((m + 1, *problem.y.shape[1:]), ridges.dtype)
    factors = Preconditioner(square, square, ridges)
    blank = _Attempt(beta, factors, zero, zero, direct_info(True, zero))
    first = _Search(drawn, jnp.array(True), drawn, blank)
    end = jax.lax.while_loop(lambda state: state.to_try[0] >= 0, retry, first)
    return end.centers, jnp.all(end.centers == drawn), end.best


class _Attempt(NamedTuple):
    beta: jax.Array
    factors: Preconditioner
    jitter: jax.Array
    error: jax.Array
    info: Info


class _Search(NamedTuple):
    to_try: jax.Array  # the rows of the next centres, or -1 to stop
    first: jax.Array
    centers: jax.Array  # the rows of `best`
    best: _Attempt


def _solve(
    basis: Basis,
    problem: Problem,
    ridges: jax.Array,
    start: tuple[jax.Array, jax.Array] | None,
    drawn: ArrayLike,
    limits: Limits,
    own_tol: ArrayLike,
) -> tuple[_Attempt, RowSample]:
    (_, gram, features), weights = basis, problem.weights
    limits = limits.replace(valid=limits.valid & jnp.isfinite(gram).all())
    targets = by_row(weights > 0, problem.y)
    unit = column_sizes(targets)
    first = jnp.finfo(gram.dtype).eps * (4 + jnp.sqrt(features.used[:-1].sum(dtype=gram.dtype)))
    targets, jitter = targets / unit, least_jitter(gram, first, growth=4)
    penalty = gram + jnp.diag(jitter * jnp.diag(gram))
    factors, probes, first = precondition(features, targets, penalty, ridges)
    if start is not None:
        given = jnp.concatenate([start[0], (start[1] - problem.level)[None]])
        given = by_row(features.used, jnp.where(dot(targets, targets) > 0, given / unit, 0))
        first = jnp.where(drawn, given, first)

    diagonal = diagonal_of(features.gram.kernel, problem.x, features.gram.mesh)
    reach = jnp.max(diagonal, where=weights > 0, initial=0)
    scales = Scales(jnp.diag(gram), reach, jitter, drawn)
    beta, error, info = finish(features, targets, factors, probes, first, scales, limits, own_tol)
    return _Attempt(beta * unit, factors, jitter, error, info), probes


class Scales(NamedTuple):
    """What the likely error depends on, beside the solution."""

    sizes: jax.Array  # k(c, c) for each centre
    reach: jax.Array  # the largest k(x, x)
    jitter: jax.Array
    drawn: ArrayLike  # whether the centres were drawn, and not spread out


def finish(
    features: Features,
    targets: jax.Array,
    factors: Preconditioner,
    probes: RowSample,
    first: jax.Array,
    scales: Scales,
    limits: Limits,
    own_tol: ArrayLike,
) -> tuple[jax.Array, jax.Array, Info]:
    """β from the `first` guess, its likely error, and the outcome."""
    weights, ridges, own_tol = features.weights, factors.ridges, jnp.asarray(own_tol)
    sizes, reach, jitter, drawn = scales
    # The residual must be small beside the lightest rows that count, however heavy others are.
    lightest = jnp.min(weights, where=weights > 0, initial=jnp.inf)
    counted = jnp.minimum(weights, 4 * jnp.fmax(lightest, ridges[0] / reach))
    end = solve(features, factors, limits, first, dot(by_row(counted, targets), targets), targets)

    asked = own_tol & (end.error <= limits.tol)
    unsolved, rest = likely_errors(end, factors, probes, sizes, reach, jitter, ~drawn)
    # Factors that are not finite come from an indefinite kernel, or from rounding.
    broken = limits.valid & ~jnp.isfinite(factors.outer[-1, -1])
    error = jnp.where(broken, jnp.inf, rest + jnp.where(asked, 0, unsolved))
    info = end.info(limits, error, own_tol & ~asked, TOLERABLE_ERROR)
    info = jax.tree.map(partial(jnp.where, broken), direct_info(True, error), info)
    return end.x, error, info
