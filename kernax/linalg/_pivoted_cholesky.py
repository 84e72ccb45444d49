"""Low-rank factors of a positive semidefinite matrix, from a few of its columns."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.arithmetic import log, matmul
from kernax._backend.dense import cholesky, solve_factored, solve_lower
from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, as_key, as_real, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.numerics.sampling import hashed_noise, n_levels, pick, uniform
from kernax._core.record import Record, data
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    has_answer,
    make_info,
    nan_unless,
    report,
    require_single,
)
from kernax._core.transforms.compile import compiled, exact_products
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.mesh import map_shards
from kernax.linalg._conjugate_gradients import Operator
from kernax.linalg._inputs import _Operand, as_symmetric

Columns = Callable[[jax.Array], jax.Array]

# Pivots are proposed this many at a time, so that the work is done by matrix products. A large
# rank takes twice as many, since it passes over a factor that is not in cache.
_PROPOSALS = 64


class PivotedCholesky(Record):
    """A ≈ `factor @ factor.T`, with equality in the columns `pivots`.

    If the rank of A ran out first, the last pivots are -1 and their columns of `factor` are 0.
    `info.residual` is the share of the trace that is left out.
    """

    factor: jax.Array
    pivots: jax.Array = data()
    info: Info

    def preconditioner(self, ridge: ArrayLike) -> Operator:
        """v ↦ (FFᵀ + ridge·I)⁻¹v, for `conjugate_gradients` on A + ridge·I. It costs O(n · rank).

        A ridge below the rounding of FFᵀ is raised to it, which keeps the result positive definite.
        """
        require_single(self.info)
        checks = Checks()
        ridge = checks.scalar("ridge", ridge, allow_zero=True)
        inverse = low_rank_inverse(self.factor.T, nan_unless(checks.valid, ridge))
        return jax.tree_util.Partial(_woodbury, inverse.rows, inverse.lower, inverse.shift)


def pivoted_cholesky(
    key: jax.Array,
    matrix: ArrayLike | Columns,
    rank: int,
    *,
    diagonal: ArrayLike | None = None,
    tol: ArrayLike = 0.0,
) -> PivotedCholesky:
    """Randomly pivoted Cholesky: each pivot is drawn in proportion to the residual's diagonal.

    It reads little more than `rank` columns, in O(n · rank²) time and O(n · rank) memory.
    Derivatives hold the pivots fixed. A matrix that shows itself indefinite is `ILL_CONDITIONED`,
    and is refused if that shows in 1% of its trace.
    See Chen, Epperly, Tropp and Webber, Randomly Pivoted Cholesky (2022), and for the blocks
    Epperly, Tropp and Webber, Embrace Rejection (2024).

    Args:
        key: a random key.
        matrix: a positive semidefinite `(n, n)` matrix, or a function from `(b,)` indices to those
            `(n, b)` columns of it.
        rank: the most pivots to take.
        diagonal: the `(n,)` diagonal, which a function needs.
        tol: stop once no more than this share of the trace is left.

    >>> result = kx.linalg.pivoted_cholesky(jax.random.key(0), np.diag([0.0, 4.0]), 2)
    >>> result.pivots.tolist(), result.factor.tolist()
    ([1, -1], [[0.0, 0.0], [2.0, 0.0]])
    """
    checks = Checks()
    if callable(matrix) == (diagonal is None):
        raise TypeError("diagonal must be given if matrix is a function, and only then.")
    if not callable(matrix):
        matrix = as_symmetric(checks, "matrix", matrix)
        diagonal = matrix.diagonal()
    diagonal = as_real("diagonal", diagonal)
    if diagonal.ndim != 1:
        raise ValueError(f"diagonal must have shape (n,), but has shape {diagonal.shape}.")
    checks.non_negative("The diagonal", diagonal)
    if as_size("rank", rank) > len(diagonal):
        raise ValueError(f"rank must be at most the {len(diagonal)} rows, but is {rank}.")
    n = len(diagonal)
    require_room(f"A {n:,} × {rank:,} factor", 2 * n * int(rank), "Lower rank.")
    tol = checks.scalar("tol", tol, allow_zero=True)
    operand = _Operand("matrix", matrix)
    result = _factorize(as_key(key), operand, diagonal, int(rank), tol, checks.valid)
    indefinite = "The matrix is not positive semidefinite, or diagonal is not its diagonal."
    stuck = "Its pivots keep being rejected: check that diagonal is the matrix's, or raise tol."
    report("pivoted_cholesky", result, indefinite, stuck)
    return result


@compiled("rank")
def _factorize(
    key: jax.Array, matrix: _Operand, diagonal: jax.Array, rank: int, tol: Any, valid: Any
) -> PivotedCholesky:
    def columns(indices: jax.Array) -> jax.Array:
        block = matrix.value(indices) if callable(matrix.value) else matrix.value[:, indices]
        if block.shape != (shape := (len(diagonal), len(indices))):
            raise ValueError(f"matrix must give columns of shape {shape}, but gives {block.shape}.")
        return block.astype(diagonal.dtype)

    factor, pivots, info = solve_apart(
        lambda: search_pivots(key, columns, diagonal, rank, tol, valid)
    )

    def from_pivots() -> jax.Array:
        used = pivots >= 0
        block = jnp.where(used[None], columns(jnp.where(used, pivots, pivots[0].clip(0))), 0)
        square = jnp.where(used[:, None], block[pivots], jnp.eye(rank, dtype=block.dtype))
        return solve_lower(cholesky((square + square.T) / 2), block.T).T

    factor = nan_unless(has_answer(info), with_derivative_of(from_pivots, factor))
    return PivotedCholesky(factor, jnp.where(has_answer(info), pivots, -1), info)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LowRankInverse:
    """v ↦ M⁻¹v for M = RᵀR + shift·I, by Woodbury's identity."""

    rows: jax.Array  # R, `(rank, n)`
    lower: jax.Array  # the Cholesky factor of RRᵀ + shift·I
    shift: jax.Array

    def __call__(self, v: jax.Array) -> jax.Array:
        return _woodbury(self.rows, self.lower, self.shift, v)

    def log_determinant(self) -> jax.Array:
        """That of M."""
        relative = log(jnp.diag(self.lower) ** 2 / self.shift).sum()
        return relative + self.rows.shape[1] * log(self.shift)

    def with_covariance(self, white: jax.Array) -> jax.Array:
        """`(n, k)` vectors with the covariance M, from `(rank + n, k)` with the identity's."""
        leading, rest = jnp.split(white, [len(self.rows)])
        return self.rows.T @ leading + jnp.sqrt(self.shift) * rest


@compiled()
def low_rank_inverse(rows: jax.Array, shift: jax.Array) -> LowRankInverse:
    inner = matmul(rows, rows.T)
    shift = jnp.maximum(shift, 8 * jnp.finfo(rows.dtype).eps * jnp.trace(inner))
    shift = jnp.where(shift == 0, 1, shift)
    lower = cholesky(inner + shift * jnp.eye(len(rows), dtype=rows.dtype))
    return LowRankInverse(rows, lower, shift)


@exact_products
def _woodbury(rows: jax.Array, lower: jax.Array, shift: jax.Array, v: jax.Array) -> jax.Array:
    return (v - (solve_factored(lower, rows @ v).T @ rows).T) / shift


class _State(NamedTuple):
    rows: jax.Array  # (rank, n), the factor's transpose
    pivots: jax.Array
    residual: jax.Array  # the diagonal of A - FFᵀ
    size: jax.Array
    step: jax.Array


def search_pivots(
    key: jax.Array | None,
    columns: Columns,
    diagonal: jax.Array,
    rank: int,
    tol: ArrayLike,
    valid: ArrayLike,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, jax.Array, Info]:
    """The factor, the pivots and the outcome, without derivatives.

    A factor on which no answer depends needs no key, and then compiles sooner.
    """
    n, eps = len(diagonal), jnp.finfo(diagonal.dtype).eps
    width = min(rank, _PROPOSALS if rank < 8 * _PROPOSALS else 2 * _PROPOSALS)
    floor, trace = 32 * eps * diagonal, diagonal.sum()

    def chances(state: _State) -> jax.Array:
        return jnp.where(state.residual <= floor, 0, state.residual)

    def unfinished(state: _State) -> jax.Array:
        return valid & (state.size < rank) & (chances(state).sum() > tol * trace)

    def uniforms_at(step: jax.Array) -> jax.Array:
        shape = width, 1 + n_levels(n)
        if key is None:
            return jnp.abs(hashed_noise(shape, step, diagonal.dtype))
        return uniform(jax.random.fold_in(key, step), shape)

    def extend(state: _State) -> _State:
        uniforms = uniforms_at(state.step)
        proposed = pick(uniforms[:, 1:], chances(state))
        block = columns(proposed).T - matmul(state.rows[:, proposed].T, state.rows)
        # A proposal survives with the share of its residual that those before it have left, which
        # gives just the distribution of drawing one at a time.
        bars = uniforms[:, 0] * state.residual[proposed]
        square = block[:, proposed]
        lower, kept = _eliminate(square, jnp.maximum(bars, floor[proposed]), rank - state.size)
        new = map_shards(mesh, _divide, jnp.where(kept[:, None], block, 0).T, None, lower)[0].T
        places = jnp.where(kept, state.size + jnp.cumsum(kept) - 1, rank)
        residual = state.residual.at[proposed].set(jnp.diag(square)) - jnp.sum(new**2, axis=0)
        return _State(
            state.rows.at[places].set(new, mode="drop"),
            state.pivots.at[places].set(proposed, mode="drop"),
            residual.at[jnp.where(kept, proposed, n)].multiply(0, mode="drop"),
            state.size + kept.sum(dtype=np.int32),
            state.step + 1,
        )

    zero = jnp.int32(0)
    start = _State(
        jnp.zeros((rank, n), diagonal.dtype), jnp.full(rank, zero - 1), diagonal, zero, zero
    )
    end = jax.lax.while_loop(lambda s: unfinished(s) & (s.step < 4 * rank + 64), extend, start)
    residual = jnp.abs(end.residual).sum() / jnp.where(trace > 0, trace, 1)
    negative = -jnp.minimum(end.residual, 0).sum()
    info = make_info(
        valid=valid & jnp.isfinite(residual),
        converged=~unfinished(end),
        ill_conditioned=negative > eps**0.5 * trace,
        refused=negative > TOLERABLE_ERROR * trace,
        steps=end.step,
        residual=residual,
    )
    return end.rows.T, end.pivots, info


def _divide(columns: jax.Array, _: None, lower: jax.Array) -> tuple[jax.Array, None]:
    return solve_lower(lower, columns.T).T, None


def _eliminate(square: jax.Array, bars: jax.Array, room: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Cholesky's factor of the first `room` pivots that clear their bars, and a mask of them."""
    places = jnp.arange(len(bars))

    def step(carry: tuple[jax.Array, jax.Array], j: jax.Array) -> tuple[Any, Any]:
        square, room = carry
        kept = (square[j, j] > bars[j]) & (room > 0)
        column = jnp.where(kept & (places >= j), square[j] * jax.lax.rsqrt(square[j, j]), 0)
        return (square - jnp.outer(column, column), room - kept), (column, kept)

    _, (upper, kept) = jax.lax.scan(step, (square, room), places)
    return jnp.where(kept[:, None], upper.T, jnp.eye(len(bars))), kept
