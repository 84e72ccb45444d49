"""Lanczos quadrature for bᵀlog(A)b, from the steps of conjugate gradients. It has no derivative.

Those steps define the Lanczos matrix T, and the estimate is ‖b‖² e₁ᵀlog(T)e₁. With
log λ = ∫ 1/(1 + t) - 1/(λ + t) dt, that needs only e₁ᵀ(T + t)⁻¹e₁ for a few t, which grows by one
term a step. So T is never stored. See Ubaru, Chen and Saad, SIAM J. Matrix Anal. Appl. 38 (2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import repeat_until
from kernax._core.inputs.arrays import ArrayLike
from kernax.linalg._conjugate_gradients import CGState, Operator, chunk_for, dot


class _Shifted(NamedTuple):
    """The factorisation of T + t so far, with a row for each t and a column for each b."""

    pivot: jax.Array  # what t has added to the last pivot, damped
    weight: jax.Array  # of the last term, likewise
    resolvent: jax.Array  # e₁ᵀ(T + t)⁻¹e₁


def solve_with_logarithms(
    operator: Operator, b: jax.Array, precondition: Operator, target: jax.Array, limit: ArrayLike
) -> tuple[CGState, jax.Array]:
    """A⁻¹b for `(n, k)` b, and cᵀlog(M^-½ A M^-½)c for each column of c = M^-½ b.

    M is the preconditioner. A column stops once its ‖residual‖² is within its `(1, k)` `target`.
    """
    # The trapezoidal rule in log t is exact to rounding with this spacing and reach.
    spacing, reach = (1.0, 18) if b.dtype == np.float32 else (0.5, 36)
    shifts = np.exp(np.arange(-reach, 2 * reach, spacing)).astype(b.dtype)[:, None]

    @jax.named_scope("cg_step")
    def step(state: tuple[CGState, _Shifted]) -> tuple[CGState, _Shifted]:
        old, last = state
        cg = old.next_direction(precondition)
        beta = jnp.where(cg.active, cg.rho / old.rho, 0)
        pivot, weight = shifts + beta * last.pivot, jnp.where(old.step, beta * last.weight, 1)
        cg, alpha = cg.advance(operator(cg.p))
        damping = 1 / (1 + alpha * pivot)
        resolvent = last.resolvent + weight * alpha * damping
        return cg, _Shifted(pivot * damping, weight * damping**2, resolvent)

    zeros = jnp.zeros((len(shifts), b.shape[1]), b.dtype)
    start = CGState.start(b, target), _Shifted(zeros, zeros, zeros)
    end, shifted = repeat_until(lambda s: s[0].is_done(limit), step, start, chunk_for(b))
    logarithms = spacing * jnp.sum(shifts / (1 + shifts) - shifts * shifted.resolvent, axis=0)
    return end, dot(b, precondition(b))[0] * jnp.where(end.step, logarithms, 0)
