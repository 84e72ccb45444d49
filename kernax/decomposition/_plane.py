"""The principal subspace of a linear kernel, held by its directions among the features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, as_matrix


class Plane(NamedTuple):
    """The points mean + axes @ t / scale, for all coordinates t."""

    origin: jax.Array  # (d,), the mean as it was rounded
    rest: jax.Array  # (d,), what the rounding left out
    axes: jax.Array  # (d, k), orthonormal or 0
    scale: ArrayLike  # of the features: the root of the kernel's factor

    def coordinates(self, x: Points) -> jax.Array:
        """`(m, k)`."""
        return self.scale * (self._gaps(x) @ self.axes)

    def errors(self, x: Points) -> jax.Array:
        """The `(m,)` squared distances of points from the subspace."""
        return self.scale**2 * outside(self._gaps(x), self.axes)

    def points(self, coordinates: jax.Array) -> jax.Array:
        """`(m, d)`."""
        return self.origin[None] + (self.rest[None] + coordinates @ self.axes.T / self.scale)

    def _gaps(self, x: Points) -> jax.Array:
        return as_matrix(x) - self.origin[None] - self.rest[None]


def outside(gaps: jax.Array, axes: jax.Array) -> jax.Array:
    """The squared length of each row outside the axes' span. It subtracts before squaring."""
    for _ in range(2):  # The axes are orthogonal only to rounding.
        gaps -= gaps @ axes @ axes.T
    return jnp.sum(gaps**2, axis=1)
