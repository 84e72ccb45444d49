"""How far Ritz pairs are from eigenpairs, and whether a search for them should go on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima
from kernax._core.inputs.arrays import ArrayLike

# A start may span the wrong eigenvectors exactly, so its random columns get this many steps.
_LEAST_STEPS = 4


def rounding_level(size: ArrayLike, scale: ArrayLike) -> jax.Array:
    """What cannot be told from 0, as an eigenvalue or a residual of an operator of this `size`."""
    return 32 * jnp.finfo(size.dtype).eps * jnp.maximum(size, scale)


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
    residual: Any  # the wanted pairs' largest ‖Av - λv‖ / |λ|, where mere rounding counts as `tol`
    error: ArrayLike  # their `span_error`
    size: ArrayLike  # the largest |Ritz value| so far
    steps: ArrayLike
    patience: ArrayLike  # the step at which to give up on a gap that rounding may hide


class Goal(NamedTuple):
    """k pairs with relative residuals below `tol`, and a `span_error` below √`tol`."""

    k: int
    tol: ArrayLike
    max_steps: ArrayLike
    scale: ArrayLike  # the size of what cancels within the operator

    def start(self) -> Progress:
        zero = np.zeros((), jnp.result_type(self.tol))
        return Progress(zero, zero, zero, np.int32(0), jnp.int32(self.max_steps))

    def after(
        self, last: Progress, values: jax.Array, residuals: jax.Array, counted: ArrayLike = True
    ) -> Progress:
        """With all the Ritz values of a step, descending, and the residuals of the first few."""
        k, steps = self.k, last.steps + counted
        size = jnp.maximum(last.size, jnp.maximum(*maxima(values, -values)))
        unit = jnp.maximum(size, jnp.finfo(size.dtype).tiny)  # No square overflows or vanishes.
        norms = unit * jnp.sqrt(jnp.sum(jnp.square(residuals / unit), axis=0))
        rounding = rounding_level(size, self.scale)
        sizes = jnp.maximum(jnp.abs(values[:k]), rounding / self.tol)
        residual, largest = maxima(norms[:k] / jnp.where(sizes > 0, sizes, 1), norms[:k])
        # A small residual proves little beside a smaller gap. Once it is down to rounding, which
        # has no sharp floor, the gap gets half as many steps again.
        patience = jnp.minimum(last.patience, steps + ((steps - _LEAST_STEPS) >> 1))
        patience = jnp.where(largest <= rounding, patience, last.patience)
        error = span_error(norms, values[: len(norms)], k, size)
        return Progress(residual, error, size, steps, patience)

    def is_met(self, now: Progress) -> jax.Array:
        """Or whether the steps are used up."""
        unsure = (now.error > jnp.sqrt(self.tol)) & (now.steps < now.patience)
        # The margin is for the rounding that images gather.
        going = (now.residual > 0.75 * self.tol) | unsure | (now.steps < _LEAST_STEPS)
        return ~going | (now.steps >= self.max_steps)
