"""The lowest eigenvectors of a cheap operator, by a polynomial filter. Nothing is differentiated.

Where eigenvalues crowd near 0, as a sparse graph's do, any method needs hundreds of products.
A filter takes them with no orthogonalisation in between. See Zhou, Saad, Tiago and Chelikowsky,
Journal of Computational Physics 219 (2006).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.numerics.sampling import hashed_noise
from kernax.linalg._block_iteration import block_size, inner, orthonormalize
from kernax.linalg._conjugate_gradients import Operator
from kernax.linalg._ritz_error import span_error

# One filter raises the lowest vector by about e to this power over the highest in the block.
# Much more, and float32 would lose the latter.
_GROWTH = 7.0
_MAX_DEGREE = 2000
# The recurrence magnifies rounding at the ends of its interval, so that ends beyond the spectrum.
_TOP = 1.05


class _State(NamedTuple):
    vectors: jax.Array  # (n, block), the Ritz vectors
    values: jax.Array  # (block,), ascending
    residual: jax.Array  # the largest of the wanted pairs'
    error: jax.Array  # of their span
    stalled: jax.Array  # whether the last filter left the residual at the level of rounding
    step: jax.Array


def lowest_subspace(
    operator: Operator, n: int, k: int, *, tol: ArrayLike, max_steps: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The lowest Ritz vectors of an operator with spectrum in [0, 1]: k, and a few more.

    It also returns their values, the filters used, and the error of the first k vectors' span. It
    aims at residuals below `tol`, and at an error below √`tol`.
    """
    dtype, block = jnp.result_type(tol), min(n, block_size(k))
    eps = jnp.finfo(dtype).eps

    def filtered(vectors: jax.Array, cutoff: jax.Array, degree: jax.Array) -> jax.Array:
        """Apply the Chebyshev polynomial that stays within ±1 from `cutoff` to `_TOP`."""

        def recur(older: jax.Array, old: jax.Array) -> jax.Array:
            return 2 * old - older + 4 / (_TOP - cutoff) * (cutoff * old - operator(old))

        def two_degrees(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            # Two at a time, so that the pair is updated in place. T₁ is half of the recurrence.
            reached, older, old = state
            newer = recur(older, old) * jnp.where(reached == 0, 0.5, 1)
            return reached + 2, newer, recur(old, newer)

        start = jnp.int32(0), jnp.zeros_like(vectors), vectors
        return repeat_until(lambda s: ~(s[0] < degree), two_degrees, start, sizes().cg_steps)[2]

    def iterate(state: _State) -> _State:
        # With the cutoff a little above the block, it gains even if all its eigenvalues are equal.
        cutoff = jnp.clip(1.02 * state.values[-1], (_GROWTH / 2 / _MAX_DEGREE) ** 2, 1)
        degree = _GROWTH / 2 / jnp.arctanh(jnp.sqrt(cutoff / _TOP))
        basis = orthonormalize(filtered(state.vectors, cutoff, degree), state.step + 1)
        images = operator(basis)
        values, rotation = jnp.linalg.eigh(inner(basis, images))
        vectors = basis @ rotation
        norms = jnp.linalg.norm(images @ rotation - vectors * values[None], axis=0)
        residual = norms[:k].max()
        # A residual of mere rounding overstates the error. How far the filter moved the span, over
        # the share of an error that it removes, does not.
        old, new = state.vectors[:, :k], vectors[:, :k]
        moved = jnp.linalg.norm(new - old @ inner(old, new), axis=0).max()
        removed = jnp.clip(_GROWTH / 2 * (values[-1] - values[k - 1]) / cutoff, eps, 1)
        error = jnp.minimum(span_error(norms, values, k, jnp.abs(values[-1])), moved / removed)
        rounding = eps * jnp.maximum(32, 4 * jnp.sqrt(degree))
        falling = state.values[k - 1] - values[k - 1] > jnp.abs(values[-1]) / 100
        falling |= error < 0.9 * state.error
        stalled = (residual > state.residual / 2) & (state.residual < rounding) & ~falling
        return _State(vectors, values, residual, error, stalled, state.step + 1)

    def unfinished(state: _State) -> jax.Array:
        unsure = (state.residual > tol / 4) | (state.error > jnp.sqrt(tol))
        return unsure & ~state.stalled & (state.step < max_steps)

    values, residual = jnp.full(block, 0.1, dtype), jnp.ones((), dtype)
    vectors = hashed_noise((n, block), 0, dtype) * (3 / n) ** 0.5
    start = _State(vectors, values, residual, residual, jnp.array(False), jnp.int32(0))
    state = jax.lax.while_loop(unfinished, iterate, start)
    return state.vectors, state.values, state.step, state.error
