"""The result of kernel PCA, exact or of low rank."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.fitted import Fitted, gives_points
from kernax._core.inputs.arrays import ArrayLike, as_real, finite_rows, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, count, require_finite_rows, rows_at
from kernax._core.limits import Limits
from kernax._core.record import assemble
from kernax._core.status import Info, nan_unless, require_finite_result, require_single
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import Padding, on_new_points, padding_for
from kernax._core.transforms.symbolic import any_rows
from kernax._core.warn import ConvergenceWarning, warn
from kernax.decomposition._plane import Plane
from kernax.decomposition._preimage import Subspace, preimages, require_vectors
from kernax.kernels import Kernel
from kernax.kernels._internal import Affine, check_points
from kernax.linalg._internal import as_limits, subtract_mean
from kernax.rkhs import Function
from kernax.rkhs._internal import evaluate, is_eager, linear_function, principal_axes, shaped_like


class KernelPCA(Fitted):
    """The result of `kernel_pca` or `nystrom_pca`."""

    eigenvalues: jax.Array
    """`(k,)`, of the centred Gram matrix, descending. Over the total weight they are variances."""
    embedding: jax.Array
    """`(n, k)`, the coordinates of the fitted points."""
    function: Function
    """The principal axes, each of norm 1 in feature space."""
    info: Info
    _recentered: Kernel
    _mean: jax.Array
    """The coefficients of the mean in feature space, on the points of `function`."""
    _offset: jax.Array
    """The axes' values at the mean."""
    _axes: jax.Array | Plane
    """Their coefficients for `_recentered`, or for a linear kernel the subspace itself."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        fields = super()._from_version1(fields)
        return fields | {"_axes": fields["function"].coefficients}

    @takes_mesh
    def transform(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The `(m, k)` coordinates of new points, centred with the fitted points' mean."""
        require_single(self.info)
        x, finite = check_points(self._recentered, "x", x, like=self.function.points)
        if not isinstance(self._axes, Plane):
            axes = self.function.replace(kernel=self._recentered, coefficients=self._axes)
            return centered_values(axes, self._offset, x, finite, mesh=mesh)
        coordinates, finite = on_new_points(_coordinates, self._axes, x, finite)
        require_finite_result("transform", finite)
        return coordinates

    def reconstruction_error(self, x: Points) -> jax.Array:
        """‖φ(x) - Pφ(x)‖², the `(m,)` squared distances of points from the principal subspace.

        It takes O(n(m + n)) kernel values for the n points of `function`. Except for `Linear`, it
        is a difference of such values, so in float32 anything below 1e-6 of them is rounding. As a
        score of novelty, see Hoffmann, Pattern Recognition 40 (2007).

        >>> model = kx.decomposition.kernel_pca(kx.kernels.Linear(), [[0, 1], [2, 1]], 1)
        >>> print(model.reconstruction_error([[9, 1], [0, 4]]).round(3))
        [0. 9.]
        """
        require_single(self.info)
        x, finite = check_points(self._recentered, "x", x, like=self.function.points)
        if not count(x):
            return jnp.zeros(0)
        errors, finite = on_new_points(_errors, self._subspace(x), x, finite)
        require_finite_result("reconstruction_error", finite)
        return errors

    @any_rows("x")
    @gives_points
    def denoise(self, x: Points, *, tol: ArrayLike | None = None, max_steps: int = 500) -> Points:
        """The pre-images of the points' projections: `inverse_transform(transform(x))`.

        >>> model = kx.decomposition.kernel_pca(kx.kernels.Linear(), [[0, 1], [2, 1]], 1)
        >>> print(model.denoise([[9, 4]]).round(3))
        [[9. 1.]]
        """
        return self.inverse_transform(self.transform(x), tol=tol, max_steps=max_steps)

    @any_rows("coordinates")
    @gives_points
    def inverse_transform(
        self, coordinates: ArrayLike, *, tol: ArrayLike | None = None, max_steps: int = 500
    ) -> Points:
        """Points z that minimise ‖φ(z) - ψ‖, for the vectors ψ with these `(m, k)` coordinates.

        Each is the local minimum reached from the point of `function` nearest to ψ, so the kernel
        must be differentiable. A search that does not converge gives a row of NaN, and a warning.
        It takes O(n²) kernel values for those n points, then O(mn) a step. Derivatives are
        implicit. See Mika and others, Kernel PCA and De-Noising in Feature Spaces (1998).

        Args:
            coordinates: as `transform` gives them.
            tol: how far from the minimum φ(z) may be, relative to the fitted points' spread in
                feature space: by default 1e-4, or 1e-9 in float64.
            max_steps: the most gradients to take for a point.
        """
        require_single(self.info)
        require_vectors(self._recentered, self.function.points)
        checks, coordinates, k = Checks(), as_real("coordinates", coordinates), len(self._offset)
        if coordinates.ndim != 2 or coordinates.shape[1] != k:
            raise ValueError(f"coordinates must have shape (m, {k}), but have {coordinates.shape}.")
        require_finite_rows(Checks(), "coordinates", finite_rows(coordinates))
        limits = as_limits(checks, tol, max_steps)
        if not len(coordinates):
            return rows_at(self.function.points, np.arange(0))
        space, like = self._subspace(coordinates), self.function.points
        if isinstance(space, Plane):
            return on_new_points(_on_plane, space, coordinates, checks.valid, like)
        points, failed = on_new_points(_invert, space, coordinates, checks.valid, limits)
        if not is_traced(failed) and (failures := np.count_nonzero(np.asarray(failed))):
            warn(
                f"No pre-image was found for {failures} of {len(coordinates)} rows, which are NaN. "
                "Raise max_steps or tol, and check that the kernel is smooth.",
                ConvergenceWarning,
            )
        return points

    def _subspace(self, x: Points) -> Subspace | Plane:
        """Padded, if a call on x allows it."""
        if isinstance(self._axes, Plane):
            return self._axes
        pad = padding_for(self.function.points, self, x)
        points, coefficients = pad.copies(self.function.points), pad.zeros((self._mean, self._axes))
        return Subspace(self._recentered, points, *coefficients)


def trimmed(model: KernelPCA, pad: Padding) -> KernelPCA:
    """The result of `kernel_pca` without the added rows. A `Plane` holds none."""
    names = ("embedding",) if isinstance(model._axes, Plane) else ("embedding", "_mean", "_axes")
    fields = {name: pad.trim(vars(model)[name]) for name in (*names, "function")}
    return assemble(KernelPCA, vars(model) | fields)


def centered_values(
    f: Function,
    offset: jax.Array,
    x: Points,
    finite: ArrayLike,
    origin: jax.Array | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """f(x - origin) - offset, for points that have been checked."""
    values, sound = on_new_points(_values, f, x, finite, offset, origin, is_eager(f, x), mesh)
    require_finite_result("transform", sound)
    return values


@compiled("skip_zeros", "mesh")
def _values(
    f: Function, x: Points, finite: Any, offset: Any, origin: Any, skip_zeros: bool, mesh: Any
) -> tuple[jax.Array, Any]:
    x = x if origin is None else as_matrix(x) - origin[None]
    values, sound = evaluate(f, x, finite, skip_zeros, mesh)
    return values - offset[None], sound


def linear_pca(
    kernel: Kernel, affine: Affine, x: Points, weights: jax.Array, kept: Any, k: int, valid: Any
) -> KernelPCA:
    """The PCA of a linear kernel, from the features. The rows not `kept` are embedded at 0."""
    centered, origin, rest = subtract_mean(as_matrix(x), weights)
    pairs, scale = principal_axes(centered, weights, k, valid), jnp.sqrt(affine.slope)
    axes, eigenvalues = pairs.scaled(0.0), affine.slope * pairs._resolved_eigenvalues()
    embedding = scale * (centered @ axes) * kept[:, None]
    function, unused = linear_function(kernel, affine, x, weights, axes), jnp.zeros(k)
    plane = Plane(origin, rest, axes, scale)
    return KernelPCA(eigenvalues, embedding, function, pairs.info, kernel, unused, unused, plane)


@compiled()
def _coordinates(plane: Plane, x: Points, finite: ArrayLike) -> tuple[jax.Array, jax.Array]:
    coordinates = nan_unless(jnp.reshape(finite, (-1, 1)), plane.coordinates(x))
    return coordinates, jnp.isfinite(coordinates).all()


@compiled()
def _on_plane(plane: Plane, coordinates: jax.Array, valid: ArrayLike, like: Points) -> Points:
    return shaped_like(like)(nan_unless(valid, plane.points(coordinates)))


@compiled()
def _errors(space: Subspace | Plane, x: Points, finite: ArrayLike) -> tuple[jax.Array, jax.Array]:
    errors = space.errors(x)
    return nan_unless(finite, jnp.maximum(errors, 0)), jnp.isfinite(errors).all()


@compiled()
def _invert(space: Subspace, coordinates: jax.Array, valid: Any, limits: Limits) -> tuple[Any, Any]:
    points, failed = preimages(space, coordinates, limits)
    return nan_unless(valid, points), failed
