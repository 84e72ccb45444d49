"""Distances in feature space from the means of groups, with nothing large to cancel."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.inputs.points import Points, rows_at
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.resolution import noise_of
from kernax.kernels._kernel import Kernel
from kernax.kernels._stationary import with_levels


def distances_to_means(kernel: Kernel, x: Points, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The `(n, k)` squared distances from the means Σᵢ shares[i, c] φ(xᵢ), and about their errors.

    For a `lowered` kernel, or one with factors, even the smallest keep their digits. It is slow.
    """
    gram = Gram.square(with_levels(kernel, itertools.repeat(1.0)), x).with_differences()
    if factors := gram.factors():

        def of_group(shares: jax.Array) -> jax.Array:
            gaps = [part - rows_at(part, shares.argmax()[None]) for part in factors]
            left, right = (part - (shares @ part)[None] for part in gaps)
            return jnp.sum(left * right, axis=1)

        distances = jax.lax.map(jax.checkpoint(of_group), shares.T).T
        # Features are themselves rounded, which moves a distance by this much.
        errors = jnp.sqrt(jnp.finfo(shares.dtype).eps * noise_of(gram.diagonal))[:, None]
        return distances, jax.lax.stop_gradient(errors * jnp.sqrt(distances) + noise_of(distances))
    means = gram.view(_as_squared_distance, gram.diagonal, gram.diagonal).times(shares)
    distances = means - jnp.sum(shares * means, axis=0, keepdims=True) / 2
    return distances, jax.lax.stop_gradient(noise_of(means) + noise_of(gram.diagonal)[:, None])


def _as_squared_distance(values: jax.Array, rows: Any, cols: Any) -> jax.Array:
    return (rows[:, None] - values) + (cols[None, :] - values)
