"""Linear least squares and linear ridge regression."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import exactly, times_origin
from kernax._core.inputs.points import Points, as_matrix, as_points, blank_row, count
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.record import data
from kernax._core.status import Info, has_answer, nan_unless, report, require_single
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution, with_derivative_of
from kernax._core.transforms.mesh import map_shards, takes_mesh
from kernax._core.transforms.padding import Padding, padding_for
from kernax.kernels import Linear
from kernax.kernels._internal import Sample, check_points, takes_points
from kernax.linalg._internal import ACCURACY, subtract_mean
from kernax.regression._ridge.least_norm import LeastNorm, least_norm
from kernax.regression._ridge.model import require_room_for_values
from kernax.regression._ridge.problem import Targets, as_targets
from kernax.regression._system.rounding import direct_info


class LeastSquares(Fitted):
    """A linear model, which predicts `x @ coefficients + intercept`."""

    coefficients: Any = data()
    """`(d,)`, or `(d, k)` for k outputs. For points in a dict or a tuple, it is keyed as they are,
    and each part has the shape of one point's, and then any axis of outputs."""
    intercept: jax.Array
    rank: jax.Array = data()
    """The numerical rank of the weighted features, which are centred if there is an intercept."""
    info: Info
    """`info.residual` estimates the relative error from rounding."""
    _origin: jax.Array
    """A point among the data, from which predictions round less than from 0."""
    _level: jax.Array
    """The prediction there."""
    _like: Points = data()
    """Only its shape matters: that of the fitted points."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        fields = super()._from_version1(fields)
        flat, like = fields["coefficients"], fields["_like"]
        if not hasattr(flat, "shape"):
            return fields
        return fields | {"coefficients": _keyed(flat, like, np.ndim(fields["rank"]))}

    _anchored = ("coefficients", "intercept")

    def _about_zero(self) -> dict[str, Any]:
        coefficients, intercept = jax.tree.map(exactly, [vars(self)[f] for f in self._anchored])
        for origin, part in zip(self._schema.origins, jax.tree.leaves(coefficients), strict=False):
            if origin is not None:
                intercept = intercept - times_origin(origin, part.reshape(-1, *self._level.shape))
        return {"coefficients": coefficients, "intercept": intercept}

    @takes_mesh
    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The `(m,)` or `(m, k)` values at new points, shared out over `mesh` if one is given."""
        require_single(self.info)
        x, _ = check_points(Linear(), "x", x, like=self._like)
        require_room_for_values(x, np.shape(self._level))
        pad = padding_for(x, self, mesh)
        return pad.trim(_predict(self, pad.copies(x), mesh))


def _keyed(flat: Any, like: Points, axis: int = 0) -> Any:
    """Coefficients in the order of `as_matrix` along `axis`, arranged as the points `like`."""
    if hasattr(like, "shape"):
        return flat
    shapes = [leaf.shape[axis + 1 :] for leaf in jax.tree.leaves(like)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = [
        part.reshape(*flat.shape[:axis], *shape, *flat.shape[axis + 1 :])
        for part, shape in zip(jnp.split(flat, ends[:-1], axis), shapes, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(like), parts)


@compiled("mesh")
def _predict(model: LeastSquares, x: Points, mesh: Mesh | None) -> jax.Array:
    def on_share(x: jax.Array, _: None, model: LeastSquares) -> tuple[jax.Array, None]:
        x = jnp.where(jnp.isfinite(x), x, jnp.nan)
        parts = jax.tree.leaves(model.coefficients)
        beta = jnp.concatenate([part.reshape(-1, *model._level.shape) for part in parts])
        return (x - model._origin[None]) @ beta + model._level[None], None

    return map_shards(mesh, on_share, as_matrix(x), None, model)[0]


@takes_points()
@takes_mesh
def least_squares(
    x: Points,
    y: ArrayLike,
    *,
    ridge: ArrayLike = 0.0,
    intercept: bool = False,
    weights: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> LeastSquares:
    """Minimise Σ wᵢ (yᵢ - xᵢ·β - b)² + ridge·‖β‖². Where many β do, give that of least norm.

    It factorises the smaller side, in O(nd · min(n, d)) time, and never squares the condition
    number. Features may differ widely in scale. Those that are dependent to within rounding count
    as dependent, and `rank` says so. If rounding may move β by more than 1e-3, the status is
    `ILL_CONDITIONED`, and beyond 1e-2 the fit is refused. Where the features are dependent and the
    ridge is negligible, derivatives are of first order only, and without a ridge they hold the
    rank fixed.
    See Björck, Numerical Methods for Least Squares Problems (1996).

    Args:
        x: `(n, d)` features. An array of another shape is flattened, and a dict or a tuple holds
            columns.
        y: `(n,)` targets, or `(n, k)` for k outputs.
        ridge: the number added to the diagonal of XᵀWX: scikit-learn's `alpha`.
        intercept: whether to fit b, which is not penalised and is no part of the norm.
        weights: `(n,)` counts.
        mesh: devices to divide the rows among, if there are no fewer rows than features.

    >>> model = kx.regression.least_squares([[1, 1], [2, 2]], [2, 4])
    >>> model.coefficients.round(3), int(model.rank)
    (Array([1., 1.], dtype=float32), 1)
    """
    checks, x = Checks(), as_points("x", x)
    intercept = as_flag("intercept", intercept)
    weights = as_weights(checks, weights, count(x))
    x, kept = clean_rows(checks, "x", x, weights)
    targets, kept_targets = as_targets(checks, y, weights, intercept)
    ridge = checks.scalar("ridge", ridge, allow_zero=True)
    sample = Sample(x, weights, kept & kept_targets)
    n, k = len(weights), targets.origin.size
    d = sum(leaf.size for leaf in jax.tree.leaves(x)) // n
    entries = 4 * n * (d + k) + 2 * d * k + 8 * min(n, d) ** 2
    require_room(f"Least squares of {n:,} × {d:,} features", entries, "Use fewer rows or outputs.")
    # With fewer rows than features it factorises the other side, which padding would hide.
    pad = padding_for(x, sample, targets, ridge, mesh) if n >= d else Padding(n, n)
    model = _fit(sample.padded(pad), targets.padded(pad), ridge, checks.valid, intercept, mesh)
    cause = "Some features are nearly dependent. Drop one, raise ridge, or enable jax_enable_x64."
    offset = "" if intercept else " If they lie far from 0, set intercept=True."
    report("least_squares", model, cause + offset)
    return model


@compiled("intercept", "mesh")
def _fit(
    sample: Sample, y: Targets, ridge: jax.Array, valid: Any, intercept: bool, mesh: Mesh | None
) -> LeastSquares:
    return fit_linear(sample, y, ridge, valid, intercept, mesh)[0]


def fit_linear(
    sample: Sample,
    targets: Targets,
    ridge: jax.Array,
    valid: ArrayLike,
    intercept: bool,
    mesh: Mesh | None,
) -> tuple[LeastSquares, jax.Array]:
    """The model, and the α of least norm with β = Xᵀα."""
    x, y = as_matrix(sample.x), targets.values
    outputs, y = y.shape[1:], y.reshape(len(y), -1)
    if not x.size:
        raise ValueError("x must have at least one feature, but has none.")
    weights = jnp.where(sample.kept, sample.weights, 0)  # A stand-in has no derivative.
    origin, rest, level = jnp.zeros_like(x[0]), jnp.zeros_like(x[0]), jnp.zeros_like(y[0])
    if intercept:
        (x, origin, rest), (y, *levels) = subtract_mean(x, weights), subtract_mean(y, weights)
        level = jnp.add(*levels)
    roots = jnp.sqrt(weights)[:, None]
    a, b, shift = jax.lax.stop_gradient((roots * x, roots * y, ridge))
    found = least_norm(a, b, shift, mesh)
    valid &= jnp.isfinite(a).all()
    sound = jnp.isfinite(found.beta).all()
    if not intercept:
        sound &= (found.rank == min(x.shape)) | ~_is_lost_beside_offset(x, weights, ridge)
    info = direct_info(valid, jnp.where(sound, found.error, jnp.inf))
    beta, alpha = nan_unless(has_answer(info), _differentiable(found, x, y, weights, ridge))
    level -= rest @ beta
    like = blank_row(sample.x)
    model = LeastSquares(
        _keyed(beta.reshape(len(beta), *outputs), like),
        targets.origin + (level - origin @ beta).reshape(outputs),
        found.rank,
        info,
        origin,
        targets.origin + level.reshape(outputs),
        like,
    )
    return model, alpha.reshape(len(alpha), *outputs)


def _is_lost_beside_offset(x: jax.Array, weights: jax.Array, ridge: jax.Array) -> jax.Array:
    """Whether a feature varies enough to matter, yet passes for a constant beside its offset."""
    used = weights[:, None] > 0
    low, high = x.min(0, where=used, initial=jnp.inf), x.max(0, where=used, initial=-jnp.inf)
    flat = high - low < 64 * jnp.finfo(x.dtype).eps * jnp.abs(high)
    return jnp.any(flat & (weights.sum() * (high - low) ** 2 > ACCURACY * ridge))


def _differentiable(
    found: LeastNorm, x: jax.Array, y: jax.Array, weights: jax.Array, ridge: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`found.beta` and α = Wρ, with their derivatives.

    β = XᵀWρ with ρ = (y - Xβ) / ridge, so β leaves the row space as that turns. At a negligible
    ridge the quotient is noise, and that part of the derivative comes from its limit X(XᵀWX)⁺β.
    """
    features, targets, counts, shift = jax.lax.stop_gradient((x, y, weights, ridge))
    eps, deficient = jnp.finfo(x.dtype).eps, found.rank < x.shape[1]
    negligible = deficient & (shift <= eps**0.6 * jnp.sum(counts[:, None] * features**2))

    def through(root: jax.Array, v: jax.Array) -> jax.Array:
        return root @ (root.T @ v)

    def outside(v: jax.Array) -> jax.Array:
        return v - through(found.basis, v)

    limit = features @ through(found.pseudo_root, found.beta)
    misses = targets - features @ found.beta
    noise = 32 * eps * (jnp.abs(features) @ jnp.abs(found.beta) + jnp.abs(targets))
    interpolated = (shift == 0) | (jnp.abs(misses - shift * limit) <= noise)
    rho = jnp.where(interpolated, limit, misses / shift)
    lost = (shift == 0) | interpolated.all(axis=0, keepdims=True, where=counts[:, None] > 0)

    def gradient(beta: jax.Array) -> jax.Array:
        return x.T @ (weights[:, None] * (x @ beta - y)) + ridge * beta

    def solve(_: Any, b: jax.Array) -> jax.Array:
        rest = jnp.where(deficient & ~negligible, outside(b) / shift, 0)
        return through(found.inverse_root, b) + rest

    def turn() -> jax.Array:
        return jnp.where(negligible, outside(x.T @ (weights[:, None] * rho)), 0)

    beta = implicit_solution(gradient, found.beta, solve)
    beta += with_derivative_of(turn, jnp.zeros_like(beta))

    def quotient() -> jax.Array:
        return nan_unless(~lost, weights[:, None] * (y - x @ beta) / ridge)

    return beta, with_derivative_of(quotient, counts[:, None] * rho)
