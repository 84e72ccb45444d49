"""Functions of a positive semidefinite matrix, differentiable where eigenvalues repeat."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from kernax.linalg._eigen_derivative import small_eigenpairs


def spectrum_of(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Eigenvalues, with those at the level of rounding set to 0, eigenvectors and a coupling.

    The coupling is zeros, whose derivative is that of VᵀAV between equal eigenvalues.
    """
    size = jax.lax.stop_gradient(jnp.abs(matrix).sum(axis=1).max())
    rounding = 8 * jnp.finfo(matrix.dtype).eps * size
    vectors, diagonal = small_eigenpairs(matrix, rounding)
    values = jnp.diag(diagonal)
    noise = jax.lax.stop_gradient(jnp.where(jnp.abs(values) <= rounding, values, 0))
    return values - noise, vectors, diagonal - jnp.diag(values)


def with_spectrum(
    function: Callable[[jax.Array], jax.Array],
    values: jax.Array,
    vectors: jax.Array,
    coupling: jax.Array,
) -> jax.Array:
    """V f(Λ) Vᵀ, from the results of `spectrum_of`."""

    def slopes_at(values: jax.Array) -> jax.Array:
        return jax.jvp(function, (values,), (jnp.ones_like(values),))[1]

    # Where the function has no slope, as a root at 0, no NaN may reach a derivative.
    smooth = jnp.isfinite(slopes_at(values))
    slopes = jnp.where(smooth, slopes_at(jnp.where(smooth, values, values[0])), 0)
    matrix = vectors @ (jnp.diag(function(values)) + coupling * slopes[None]) @ vectors.T
    return (matrix + matrix.T) / 2


def inverse_root(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An R with RRᵀ the inverse of the matrix on its range, and whether it is semidefinite."""
    # With a unit diagonal, what counts as rounding does not depend on the variables' units.
    diagonal = jax.lax.stop_gradient(jnp.diag(matrix))
    scales = jnp.where(diagonal == 0, 0, jax.lax.rsqrt(diagonal))
    values, vectors, coupling = spectrum_of(matrix * scales[:, None] * scales[None, :])

    def power(values: jax.Array) -> jax.Array:
        return jnp.where(values > 0, jax.lax.rsqrt(jnp.where(values > 0, values, 1)), 0)

    semidefinite = values[-1] >= -(jnp.finfo(values.dtype).eps ** 0.5) * values[0]
    return scales[:, None] * with_spectrum(power, values, vectors, coupling), semidefinite
