"""The way back from an affine subspace of a kernel's feature space to the space of the points."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_area
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, rows_at
from kernax._core.inputs.sparse import Sparse
from kernax._core.limits import Limits
from kernax._core.record import map_records
from kernax._core.transforms.blocks import map_blocks
from kernax.decomposition._descent import local_minimum
from kernax.decomposition._plane import outside
from kernax.kernels import Kernel, Scaled
from kernax.kernels._internal import (
    Gram,
    Lowered,
    ShiftedLinear,
    check_domain,
    diagonal_of,
    pair_function,
)
from kernax.rkhs._internal import shaped_like


class Subspace(NamedTuple):
    """The vectors Σᵢ (mean + axes @ t)ᵢ φ(pointsᵢ), for all coordinates t."""

    kernel: Kernel
    points: Points
    mean: jax.Array  # (n,)
    axes: jax.Array  # (n, k), orthonormal in feature space

    def locate(self, x: Points) -> tuple[jax.Array, jax.Array]:
        """The `(m, k)` coordinates of points, and their `(m,)` squared distances from the mean."""
        coefficients = jnp.column_stack([self.mean, self.axes])
        own = Gram.between(self.kernel, self.points, self.points).times(coefficients)
        values = own
        if x is not self.points:
            values = Gram.between(self.kernel, x, self.points).times(coefficients)
        at_mean = self.mean @ own
        distances = diagonal_of(self.kernel, x) - 2 * values[:, 0] + at_mean[0]
        return values[:, 1:] - at_mean[None, 1:], distances

    def errors(self, x: Points) -> jax.Array:
        """The `(m,)` squared distances of points from the subspace."""
        is_linear = type(self.kernel) is ShiftedLinear
        if not (factors := is_linear and Gram.between(self.kernel, x, self.points).factors()):
            coordinates, distances = self.locate(x)
            return distances - jnp.sum(coordinates**2, axis=1)
        # With the features at hand, subtract before squaring: that keeps twice the digits.
        features, basis = factors
        return outside(features - (self.mean @ basis)[None], basis.T @ self.axes)


def require_vectors(kernel: Kernel, points: Points) -> None:
    def evaluate(kernel: Kernel, points: Points) -> None:
        check_domain(Checks(), kernel, "x", shaped_like(points)(as_matrix(points)))

    try:
        jax.eval_shape(lambda k, x: evaluate(k, _dense(x)), kernel, points)
    except TypeError as error:
        raise TypeError(
            "A pre-image needs points that can move continuously, but these are strings, graphs, "
            "sets or indices. Take the nearest row of model.embedding instead."
        ) from error


def preimages(space: Subspace, coordinates: jax.Array, limits: Limits) -> tuple[Points, jax.Array]:
    """Points whose features are locally nearest to the `(m, k)` coordinates, and which failed."""
    (kernel, origin), shaped = _about_origin(space.kernel), shaped_like(_dense(space.points))
    matrix = as_matrix(space.points) - origin
    points, used = shaped(matrix), space.mean != 0
    space = space._replace(kernel=kernel, points=points)
    anchors, distances = jax.lax.stop_gradient(space.locate(points))
    eps = jnp.finfo(matrix.dtype).eps
    # Distances are measured against the points' own spread, or its rounding if they have none.
    spread = jnp.sum(used * (distances + eps * diagonal_of(kernel, points))) / used.sum()
    spread = jax.lax.stop_gradient(jnp.where(spread > 0, spread, 1))
    variances = jnp.var(matrix, axis=0, where=used[:, None], keepdims=True)
    guess = 1 / jnp.where(variances > 0, variances, 1)

    def solve(targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        coefficients = space.mean[None] + targets @ space.axes.T

        def half_squared_distance(z: jax.Array) -> tuple[jax.Array, jax.Array]:
            terms = coefficients * Gram.between(kernel, shaped(z), points).matrix()
            own = diagonal_of(kernel, shaped(z)) / 2
            rounding = 8 * eps * (own + jnp.abs(terms).sum(axis=1))
            return (own - terms.sum(axis=1)) / spread, rounding / spread

        # The noisy point would be a poor start: far from the data, a local kernel has no slope.
        gaps = jnp.where(used, distances, jnp.inf)[None] - 2 * targets @ anchors.T
        start = jax.lax.stop_gradient(rows_at(matrix, jnp.argmin(gaps, axis=1)))
        curvature = _metric(jax.lax.stop_gradient(kernel), shaped, start) / spread
        curvature = jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, guess)
        found = local_minimum(half_squared_distance, start, curvature, limits)
        return found.point, ~(found.residual <= limits.tol)

    size = max(8, tile_area() // max(matrix.shape))
    found, failed = map_blocks(solve, coordinates, size)
    return shaped(origin + found * jnp.where(failed, jnp.nan, 1)[:, None]), failed


def _dense(points: Points) -> Points:
    return map_records(Sparse.todense, points, Sparse)


def _about_origin(kernel: Kernel) -> tuple[Kernel, Any]:
    """The kernel for points less an origin, and that. Far from 0, small steps would be lost."""
    if type(kernel) is Scaled:
        inner, origin = _about_origin(kernel.kernel)
        return kernel.replace(kernel=inner), origin
    if isinstance(kernel, Lowered):
        return kernel.replace(origin=0 * kernel.origin), kernel.origin
    return kernel, 0


def _metric(kernel: Kernel, shaped: Callable[[jax.Array], Points], z: jax.Array) -> jax.Array:
    """`(m, d)` values of ‖∂φ/∂zⱼ‖², which free the search from the features' units."""
    pair = pair_function(kernel, shaped(z))

    def value(a: jax.Array, b: jax.Array) -> jax.Array:
        return pair(*jax.tree.map(lambda leaf: leaf[0], (shaped(a[None]), shaped(b[None]))))

    def along(feature: jax.Array, point: jax.Array) -> jax.Array:
        unit = jax.nn.one_hot(feature, len(point), dtype=point.dtype)

        def slope(b: jax.Array) -> jax.Array:
            return jax.jvp(lambda a: value(a, b), (point,), (unit,))[1]

        return jax.jvp(slope, (point,), (unit,))[1]

    table = jax.vmap(jax.vmap(along, (None, 0)), (0, None))
    size = max(1, tile_area() // z.size)
    return map_blocks(lambda features: table(features, z), jnp.arange(z.shape[1]), size).T
