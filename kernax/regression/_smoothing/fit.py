"""Nadaraya-Watson and local linear regression."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_area
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.weights import without_removed
from kernax._core.record import data, static
from kernax._core.status import (
    Info,
    make_info,
    nan_unless,
    report,
    require_accuracy,
    require_single,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import Fill, on_new_points, padding_for
from kernax.kernels import Kernel, Precomputed
from kernax.kernels._internal import Gram, Sample, check_points, takes_points
from kernax.regression._ridge.model import require_room_for_values
from kernax.regression._ridge.problem import Targets, check_regression, set_up
from kernax.regression._smoothing.weights import linear_prediction, local_shares


class Smoother(Fitted):
    """A polynomial of this `degree`, fitted anew around each point with the kernel as weights."""

    kernel: Kernel
    points: Points = data()
    targets: jax.Array
    weights: jax.Array
    info: Info
    degree: int = static()
    _residues: Any = data(default=None)
    """What rounding took from `targets`, which matters at a large offset."""

    _located = ("points",)
    _per_row: ClassVar = {"weights": Fill.ZEROS} | dict.fromkeys(
        ("points", "targets", "_residues"), Fill.COPIES
    )

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        fields = super()._from_version1(fields)
        return {"_residues": None} | fields

    def predict(self, x: Points) -> jax.Array:
        """`(m,)` or `(m, k)` values, in O(m + n) memory.

        A value that the fitted rows do not determine to 1% is refused.
        """
        require_single(self.info)
        x, finite = check_points(self.kernel, "x", x, like=self.points)
        require_room_for_values(x, self.targets.shape[1:])
        values, determined = on_new_points(_predict, self, x, finite)

        def cause() -> str:
            return (
                f"At {(~determined).sum()} of {len(values)} points the kernel is negative, or "
                "reaches too few rows to determine a value. Fit with a wider kernel that is never "
                "negative. The error's result holds the other values."
            )

        require_accuracy("Smoother.predict", determined, cause, values)
        return values


@takes_points()
def nadaraya_watson(
    kernel: Kernel, x: Points, y: ArrayLike, *, weights: ArrayLike | None = None
) -> Smoother:
    """The local mean f(a) = Σ wᵢ k(a, xᵢ) yᵢ / Σ wᵢ k(a, xᵢ), for `(n,)` or `(n, k)` y.

    The kernel must not be negative. A prediction costs n of its values. `Gaussian` and `Laplacian`
    work in logarithms, so far from the data they give the nearest row's y. Other kernels refuse
    where all their values underflow. See Nadaraya, On Estimating Regression (1964), and Watson,
    Smooth Regression Analysis (1964).

    >>> model = kx.regression.nadaraya_watson(kx.kernels.Gaussian(), [0, 1], [2, 4])
    >>> model.predict([0.5, 100.0])
    Array([3., 4.], dtype=float32)
    """
    return _smoother("nadaraya_watson", 0, kernel, x, y, weights)


@takes_points(sparse=False)
def local_linear(
    kernel: Kernel, x: Points, y: ArrayLike, *, weights: ArrayLike | None = None
) -> Smoother:
    """f(a) = α, for the α and β that minimise Σ wᵢ k(a, xᵢ) (yᵢ - α - β·(xᵢ - a))².

    Unlike `nadaraya_watson` it is exact for a linear y, so it does not flatten at the edge of the
    data. The points must be vectors, and a prediction costs O(nd² + d³). A constant feature is
    ignored. If the rows near a lie in a line or plane, the value is right within it and refused
    off it. See Fan, Design-adaptive Nonparametric Regression, JASA 87 (1992).

    >>> model = kx.regression.local_linear(kx.kernels.Gaussian(), [0, 1], [2, 4])
    >>> print(f"{model.predict([10.0])[0]:.3f}")
    22.000
    """
    if isinstance(kernel, Precomputed):
        raise TypeError(
            "local_linear needs coordinates, but the points of a Precomputed kernel are indices. "
            "Use nadaraya_watson."
        )
    return _smoother("local_linear", 1, kernel, x, y, weights)


def _smoother(
    name: str, degree: int, kernel: Kernel, x: Points, y: ArrayLike, weights: ArrayLike | None
) -> Smoother:
    checks = Checks()
    sample, targets = check_regression(checks, kernel, x, y, weights, has_level=True)
    if degree:
        d = sum(leaf.size for leaf in jax.tree.leaves(sample.x)) // count(sample.x)
        require_room(f"A plane in {d:,} features", 8 * d * d, "nadaraya_watson fits none.")
    pad = padding_for(sample.x, kernel, sample, targets)
    model = pad.trim(_fit(kernel, sample.padded(pad), targets.padded(pad), degree, checks.valid))
    report(name, model)
    return model


@compiled("degree")
def _fit(kernel: Kernel, sample: Sample, targets: Targets, degree: int, valid: Any) -> Smoother:
    if degree:
        as_matrix(sample.x)  # Refuses strings and graphs.
    x, y, weights, origin, valid = set_up(kernel, sample, targets, valid, intercept=False)
    rounded, residues = _fast_two_sum(origin[None], y)
    info = make_info(valid=valid, converged=True, steps=0, residual=0.0)
    x, rounded, residues = without_removed((x, rounded, residues), weights)
    return Smoother(kernel, x, nan_unless(valid, rounded), weights, info, degree, residues)


def _fast_two_sum(large: jax.Array, small: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Their rounded sum, and its rounding error (Dekker, 1971)."""
    # Without the barrier, XLA (jaxlib 0.10) may regroup the terms and find an error of 0.
    total = jax.lax.optimization_barrier(large + small)
    return total, jax.lax.stop_gradient(small - (total - large))


@compiled()
def _predict(model: Smoother, x: Points, finite: ArrayLike) -> tuple[jax.Array, jax.Array]:
    m, n, outputs = count(x), len(model.weights), model.targets.shape[1:]
    if not m:
        return jnp.zeros((0, *outputs), model.targets.dtype), jnp.ones(0, bool)
    y = model.targets.reshape(n, -1)
    gram = Gram.between(model.kernel, x, model.points)
    # An offset that all of y shares is kept out of the sums, which would round it.
    counted = jnp.where((model.weights > 0)[:, None], y, y[model.weights.argmax()][None, :])
    level = jax.lax.stop_gradient(jnp.clip(0, counted.min(axis=0), counted.max(axis=0)))[None]
    y = y - level + (0 if model._residues is None else model._residues.reshape(n, -1))

    if model.degree == 0:

        def means(band: Gram) -> tuple[jax.Array, jax.Array]:
            shares, sound = local_shares(band, model.weights)
            return shares @ y, sound

        values, sound = gram.map_rows(means)
    else:
        design = as_matrix(model.points).T
        units = _inverse_ranges(jax.lax.stop_gradient(design), model.weights)

        def planes(band: Gram, points: jax.Array) -> tuple[jax.Array, jax.Array]:
            shares, sound = local_shares(band, model.weights)
            predict = jax.vmap(lambda s, point: linear_prediction(s, design, y.T, point, units))
            values, determined = predict(shares, points)
            return values, sound & determined

        size = max(1, tile_area() // (design.size + y.size))
        values, sound = gram.map_rows(planes, as_matrix(x), height=size)

    sound &= jnp.isfinite(values).all(axis=1)
    values = nan_unless((sound & finite)[:, None], level + values).reshape(m, *outputs)
    return values, sound | ~model.info.converged


def _inverse_ranges(design: jax.Array, weights: jax.Array) -> jax.Array:
    """For each feature of a `(d, n)` design. It is 0 for a constant one, which then drops out."""
    gaps = jnp.abs(design - design[:, weights.argmax()][:, None])
    ranges = jnp.max(gaps, axis=1, where=(weights > 0)[None, :], initial=0)
    return jnp.where(ranges > 0, 1 / ranges, 0)
