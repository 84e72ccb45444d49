"""Conjugate gradients, for the cores of other functions. Nothing here is differentiated."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import Chunk, sizes
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.limits import Limits

Operator = Callable[[jax.Array], jax.Array]

WORK_PER_ENTRY = 32
"""About the multiply-adds that take as long as computing an entry, or reading it from memory."""


class CGState(NamedTuple):
    """Conjugate gradients on Ax = b from 0, for each column by itself.

    A step is `next_direction`, one product with A, and `advance`.
    """

    x: jax.Array
    r: jax.Array  # the residual b - Ax, by recurrence
    p: jax.Array  # the direction
    rho: jax.Array  # rᵀM⁻¹r when p was chosen, for the preconditioner M
    target: jax.Array  # the ‖r‖² at which a column stops
    active: jax.Array  # the columns that have not stopped
    step: jax.Array

    @classmethod
    def start(cls, b: jax.Array, target: jax.Array, step: ArrayLike = 0) -> Self:
        zeros, squared = jnp.zeros_like(b), dot(b, b)
        rho = jnp.full_like(squared, jnp.inf)  # So that the first beta is 0.
        return cls(zeros, b, zeros, rho, target, squared > target, jnp.int32(step))

    def next_direction(self, precondition: Operator | None) -> Self:
        z = self.r if precondition is None else precondition(self.r)
        rho = dot(self.r, z)
        beta = jnp.where(self.active, rho / self.rho, 0)
        return self._replace(p=z + beta * self.p, rho=rho)

    def advance(self, ap: jax.Array) -> tuple[Self, jax.Array]:
        """The state after a step along p, given Ap, and that step's length."""
        curvature = dot(self.p, ap)
        active = self.active & (curvature > 0) & (self.rho > 0)
        alpha = jnp.where(active, self.rho / curvature, 0)
        x, r = self.x + alpha * self.p, self.r - alpha * ap
        active &= dot(r, r) > self.target
        return self._replace(x=x, r=r, active=active, step=self.step + 1), alpha

    def is_done(self, max_steps: ArrayLike) -> jax.Array:
        return ~self.active.any() | (self.step >= max_steps)


def solve_with_image(
    products: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    b: jax.Array,
    shape: tuple[int, ...],
    limits: Limits,
    precondition: Operator,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """x = A⁻¹b for `(n,)` b, its image Cx, and the steps. It trusts the recurrence's residual.

    `products(v)` gives Av, and on the way Cv of this `shape`. So Cx costs no further product.
    """
    unit, zeros = column_sizes(b)[0], jnp.zeros(shape, b.dtype)

    def step(carry: tuple[CGState, jax.Array]) -> tuple[CGState, jax.Array]:
        state = carry[0].next_direction(precondition)
        ap, cp = products(state.p)
        state, alpha = state.advance(ap)
        return state, carry[1] + alpha[0] * cp

    first = CGState.start(b / unit, limits.tol**2 * dot(b / unit, b / unit)), zeros
    end, cx = repeat_until(lambda c: c[0].is_done(limits.max_steps), step, first, chunk_for(zeros))
    return unit * end.x, unit * cx, end.step


def chunk_for(b: jax.Array) -> Chunk:
    """The steps between two tests, if each is a product with an n × n Gram matrix."""
    return sizes().cg_steps.for_work(len(b) ** 2 * max(WORK_PER_ENTRY, b.size // len(b)))


def column_sizes(b: jax.Array) -> jax.Array:
    """Each column's max |b|, or 1 for zeros. Divided by it, a column's squares cannot underflow."""
    size = jnp.abs(b).max(axis=0, keepdims=True)
    return jnp.where(size > 0, size, 1)


def dot(u: jax.Array, v: jax.Array) -> jax.Array:
    """The inner product of each pair of columns, in a shape that broadcasts against them."""
    return jnp.sum(u * v, axis=0, keepdims=True)
