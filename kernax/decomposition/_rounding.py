"""What rounding may have done to principal components, beyond what their residuals show."""

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.status import TOLERABLE_ERROR
from kernax._core.transforms.batching import batch_any
from kernax.decomposition._plane import outside
from kernax.kernels._internal import Gram, share_of
from kernax.linalg import Eigenpairs
from kernax.linalg._internal import subtract_mean

# An eigenvalue's likely error, as a share of the level below which it is taken for 0.
_LIKELY = 1 / 16
# The negative eigenvalues that pass for rounding, as a share of the largest: scikit-learn's.
_NEGATIVE = 5e-3


def first_error(pairs: Eigenpairs) -> jax.Array:
    """The relative error of the first eigenvalue."""
    return share_of(_LIKELY * pairs._rounding, pairs.eigenvalues[0])


def light_rows_error(
    pairs: Eigenpairs, weights: jax.Array, embedding: jax.Array, left: jax.Array
) -> jax.Array:
    """The relative error of the embedding, of which the points have the squared distances `left`.

    Beside heavy rows, a component that the light ones spread far along has a tiny eigenvalue.
    """
    live, values = weights > 0, pairs._resolved_eigenvalues()
    sizes = jnp.sqrt(jnp.mean(embedding**2, axis=0, where=live[:, None]))
    blurred = jnp.max(_LIKELY * pairs._rounding / values * sizes, where=values > 0, initial=0)
    # Rows heavier than this cannot, all together, hold much of a component that was taken for 0.
    light = weights * live.sum() * (TOLERABLE_ERROR / 2 * sizes.max()) ** 2 < pairs._rounding
    hidden = jnp.mean(light * jnp.clip(left, 0, pairs._rounding / weights), where=live)
    lost = share_of(jnp.where(values[-1] > 0, 0, jnp.sqrt(hidden)), sizes.max())
    return share_of(blurred, sizes.max()) + jnp.where(lost > TOLERABLE_ERROR, lost, 0)


def is_indefinite(pairs: Eigenpairs, rest: ArrayLike, noise: jax.Array) -> jax.Array:
    """Whether the positive eigenvalues ran out, and the `rest` add up to clearly less than 0."""
    values = pairs._resolved_eigenvalues()
    least = -_NEGATIVE * jnp.abs(values[0]) - 4 * noise
    return (values[-1] <= 0) & (jnp.minimum(values[-1], rest) < least)


def loses_a_feature(
    gram: Gram, weights: jax.Array, pairs: Eigenpairs, coefficients: jax.Array
) -> jax.Array:
    """For a linear kernel, whether a component came out as 0 although variance is left."""
    factors, weights, coefficients = jax.lax.stop_gradient((gram.factors(), weights, coefficients))
    if factors is None:
        return jnp.array(False)
    is_short = pairs._resolved_eigenvalues()[-1] == 0

    def has_variance_left() -> jax.Array:
        gaps = subtract_mean(factors[1], weights)[0]
        axes = gaps.T @ coefficients
        axes /= jnp.where(axes.any(axis=0), jnp.linalg.norm(axes, axis=0), 1)[None]
        total, eps = weights @ jnp.sum(gaps**2, axis=1), jnp.finfo(gaps.dtype).eps
        return is_short & (weights @ outside(gaps, axes) > eps**1.5 * total)

    return jax.lax.cond(batch_any(is_short), has_variance_left, lambda: jnp.zeros_like(is_short))
