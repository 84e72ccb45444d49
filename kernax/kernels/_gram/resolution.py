"""How well a kernel tells points apart, beside the rounding of its values.

Whatever subtracts those values from each other is left with their rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.passes import maxima
from kernax._core.inputs.arrays import is_traced
from kernax._core.inputs.points import Points, row_at, rows_at
from kernax._core.status import TOLERABLE_ERROR, Info, Status, make_info, require_accuracy
from kernax._core.warn import ConvergenceWarning, warn
from kernax.kernels._gram.operator import Gram

ACCURATE = 1e-3
"""An answer whose likely error from rounding is beyond this is not called converged."""

BLURRED = (
    "The kernel's values on these points differ by little more than their rounding. Use a "
    "narrower kernel, standardise the points, even out any weights, or enable jax_enable_x64."
)


class Resolution(NamedTuple):
    """`(n,)` numbers, with no derivative, that compare each row with the heaviest."""

    distances: jax.Array
    """Squared, in feature space."""
    noise: jax.Array
    """About the error of the row's kernel values. It is 0 if no rows differ."""

    def blur(self, weights: jax.Array) -> jax.Array:
        """The relative error of a variance in feature space."""
        return share_of(weights @ self.noise, weights @ self.distances)


def resolution(gram: Gram, x: Points, weights: jax.Array, column: Any = None) -> Resolution:
    """For the square `gram` of x. `column` is that of the heaviest row, if it is at hand."""
    live, one = weights > 0, weights.argmax()[None]
    if column is None:
        column = gram.with_differences().take(cols=one).matrix()[:, 0]
    diagonal, column = jax.lax.stop_gradient((gram.diagonal, column))
    own = jnp.where(jnp.arange(len(live)) == one, diagonal, -jnp.inf)
    own, differ = maxima(own, differs_from(x, one) & live)
    noise = noise_of(jnp.maximum(jnp.abs(diagonal), jnp.abs(column)))
    distances = jnp.abs((diagonal - column) + (own - column))
    return Resolution(jnp.where(live, distances, 0), jnp.where(live & differ, noise, 0))


def noise_of(values: jax.Array) -> jax.Array:
    """About the error of a difference of kernel values of this size, which may also underflow."""
    limits = jnp.finfo(values.dtype)
    return limits.eps * jnp.abs(values) + limits.tiny / limits.eps


def differs_from(x: Points, others: jax.Array) -> jax.Array:
    """Which rows differ from those at the `(n,)` or `(1,)` indices."""
    theirs = row_at(x, others[0]) if len(others) == 1 else rows_at(x, others)
    pairs = zip(jax.tree.leaves(x), jax.tree.leaves(theirs), strict=True)
    parts = [(a != b).any(axis=range(1, a.ndim)) for a, b in pairs]
    return jnp.stack(parts).any(axis=0)


def share_of(error: jax.Array, size: jax.Array) -> jax.Array:
    """error / size, and 0 for no error."""
    error, size = jax.lax.stop_gradient((error, size))
    return jnp.where(error == 0, 0, error / jnp.abs(size))


def is_tolerable(error: Any) -> Any:
    """NaN passes, since it comes from invalid input, which has its own outcome."""
    return ~(error > TOLERABLE_ERROR)


def with_error(info: Info, error: Any) -> Info:
    """The outcome of a fit whose answer also has this relative error from rounding."""
    return make_info(
        valid=info.status != Status.INVALID_INPUT,
        converged=info.converged,
        ill_conditioned=(info.status == Status.ILL_CONDITIONED) | (error > ACCURATE),
        refused=info.refused | ~is_tolerable(error),
        steps=info.steps,
        residual=info.residual,
    )


def report_rounding(name: str, error: Any, result: Any, cause: str = BLURRED) -> None:
    """Refuse or warn of the concrete `result` of a function that has no `info`."""
    if is_traced(error) or not (error := float(error)) > ACCURATE:
        return
    require_accuracy(name, error <= TOLERABLE_ERROR, cause, result)
    warn(f"{name} may be off by {error:.1%}. {cause}", ConvergenceWarning)
