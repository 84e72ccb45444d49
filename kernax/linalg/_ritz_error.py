"""How far Ritz pairs are from eigenpairs, and whether a search for them should go on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# A start may span the wrong eigenvectors exactly, so its random columns get this many steps.
_LEAST_STEPS = 4


def rounding_level(size: Any, scale: Any) -> jax.Array:
    """What cannot be told from 0, as an eigenvalue or a residual of an operator of this `size`."""
    return 32 * jnp.finfo(size.dtype).eps * jnp.maximum(size, scale)


def column_norms(residuals: jax.Array, size: jax.Array) -> jax.Array:
    """For entries of at most about `size`, whose squares might overflow or vanish."""
    unit = jnp.maximum(size, jnp.finfo(size.dtype).tiny)
    return unit * jnp.sqrt(jnp.sum(jnp.square(residuals / unit), axis=0))


def relative_residual(norms: jax.Array, values: jax.Array, rounding: Any, tol: Any) -> jax.Array:
    """The largest ‖Av - λv‖ / |λ|, where a residual at the `rounding` level counts as `tol`."""
    sizes = jnp.maximum(jnp.abs(values), rounding / tol)
    return jnp.max(norms / jnp.where(sizes > 0, sizes, 1))


def span_error(norms: jax.Array, values: jax.Array, k: int, size: jax.Array) -> jax.Array:
    """About the sine between the first k of some ordered Ritz vectors and the true eigenvectors.

    That is a residual over a gap (Davis and Kahan, 1970). But residuals are orthogonal to the
    spare Ritz vectors, so the gap to one of those counts only as far as it is itself in error.
    """
    limits = jnp.finfo(values.dtype)
    least = jnp.maximum(limits.eps**2 * size, limits.tiny)
    unseen = norms[k:] / (jnp.abs(values[k:] - values[-1]) + norms[k:] + least)
    gaps = jnp.abs(values[:k, None] - values[None, k:]) + least
    return jnp.max(norms[:k, None] * unseen[None] / gaps, initial=0)


class Progress(NamedTuple):
    residual: Any  # the `relative_residual` of the wanted pairs
    error: Any  # their `span_error`
    size: Any  # the largest |Ritz value| so far
    steps: Any
    patience: Any  # the step at which to give up on a gap that rounding may hide


class Goal(NamedTuple):
    """k pairs with relative residuals below `tol`, and a `span_error` below √`tol`."""

    k: int
    tol: Any
    max_steps: Any
    scale: Any  # the size of what cancels within the operator

    def start(self) -> Progress:
        zero = np.zeros((), jnp.result_type(self.tol))
        return Progress(zero, zero, zero, np.int32(0), jnp.int32(self.max_steps))

    def after(
        self, last: Progress, values: jax.Array, residuals: jax.Array, counted: Any = True
    ) -> Progress:
        """With all the Ritz values of a step, descending, and the residuals of the first few."""
        k, steps = self.k, last.steps + counted
        size = jnp.maximum(last.size, jnp.abs(values).max())
        norms, rounding = column_norms(residuals, size), rounding_level(size, self.scale)
        # A small residual proves little beside a smaller gap. Once it is down to rounding, which
        # has no sharp floor, the gap gets half as many steps again.
        patience = jnp.minimum(last.patience, steps + ((steps - _LEAST_STEPS) >> 1))
        return Progress(
            relative_residual(norms[:k], values[:k], rounding, self.tol),
            span_error(norms, values[: len(norms)], k, size),
            size,
            steps,
            jnp.where(norms[:k].max() <= rounding, patience, last.patience),
        )

    def is_met(self, now: Progress) -> jax.Array:
        """Or whether the steps are used up."""
        unsure = (now.error > jnp.sqrt(self.tol)) & (now.steps < now.patience)
        # The margin is for the rounding that images gather.
        going = (now.residual > 0.75 * self.tol) | unsure | (now.steps < _LEAST_STEPS)
        return ~going | (now.steps >= self.max_steps)
