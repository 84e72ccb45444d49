"""Independent component analysis by the kernel generalised variance."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, as_points, count
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import draw
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    has_answer,
    make_info,
    nan_unless,
    report,
    require_single,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import on_new_points
from kernax.decomposition._descent import local_minimum
from kernax.decomposition._independence import Contrast, turn_pairs
from kernax.decomposition._whitening import uncorrelated_basis, whitener
from kernax.kernels import Linear
from kernax.kernels._internal import ACCURATE, check_points, takes_points
from kernax.linalg._internal import as_limits, largest_entry_signs, solve_eigenpairs, subtract_mean

# The coarse search for the right valley uses at most this many rows.
_COARSE_ROWS = 2048

_SHORT = (
    "To within rounding, x varies in fewer than {k} directions. Drop constant or collinear "
    "features, even out any weights, or lower n_components."
)
_FLAT = "The contrast is lost in rounding. Raise ridge, or bring lengthscale nearer to 1."


class KernelICA(Fitted):
    """The result of `kernel_ica`: x ≈ `mean` + sources @ `mixing.T`."""

    unmixing: jax.Array
    """`(k, d)`. Each row gives a source of variance 1."""
    mixing: jax.Array
    """`(d, k)`, with the longest column first, and the largest entry of each positive."""
    mean: jax.Array
    """`(d,)`, of the fitted points."""
    contrast: jax.Array
    """The dependence that is left among the sources, in nats."""
    info: Info
    _rest: jax.Array
    """What rounding left out of `mean`."""

    _located = ("mean",)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        fields = super()._from_version1(fields)
        return fields | {"_rest": np.zeros_like(fields["mean"])}

    def transform(self, x: Points) -> jax.Array:
        """The `(m, k)` sources of new points."""
        require_single(self.info)
        x, finite = check_points(Linear(), "x", x)
        if (d := sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(x))) != len(self.mean):
            raise ValueError(
                f"Each point in x must have {len(self.mean)} features, but has {d}. "
                "The first axis counts the points: write x[None] for a single one."
            )
        return on_new_points(_sources, self, x, finite)


@compiled()
def _sources(model: KernelICA, x: Points, finite: ArrayLike) -> jax.Array:
    sources = (as_matrix(x) - model.mean[None] - model._rest[None]) @ model.unmixing.T
    return nan_unless(jnp.reshape(finite, (-1, 1)), sources)


@takes_points(sparse=False)
def kernel_ica(
    key: jax.Array,
    x: Points,
    n_components: int | None = None,
    *,
    weights: ArrayLike | None = None,
    lengthscale: ArrayLike = 1.0,
    ridge: ArrayLike = 2e-3,
    tol: ArrayLike | None = None,
    max_steps: int = 500,
) -> KernelICA:
    """The linear map that makes the features of x as independent as it can.

    It whitens x, then seeks the rotation of least kernel generalised variance,

        -½ log det(C + κI) + ½ Σᵢ log det(Cᵢᵢ + κI),

    where Cᵢⱼ is the covariance between sources i and j in the feature space of a Gaussian kernel,
    taken to a low rank. That assumes nothing of the sources' shapes, but as in any ICA, at most one
    may be Gaussian. A step takes O(nk² + k³) time, and memory is linear in n. Derivatives are
    implicit. See Bach and Jordan, Kernel Independent Component Analysis, JMLR 3 (2002).

    Args:
        key: a random key, for the start. The minimum is local: to compare keys, use `contrast`.
        x: `(n, d)` mixtures.
        n_components: k, the number of sources, by default d. They are sought among the k leading
            principal components. More than the rank of x are refused.
        weights: `(n,)` counts.
        lengthscale: of the kernel, on sources of variance 1.
        ridge: κ, which is added to the diagonal of C. Since C is a mean, it need not grow with n.
        tol: about the largest error to accept in the square root of the contrast: by default 1e-4,
            or 1e-9 in float64.
        max_steps: the most gradients to take.

    >>> sources = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * 3**0.5
    >>> model = kx.decomposition.kernel_ica(jax.random.key(0), sources @ np.array([[4, 2], [1, 2]]))
    >>> print(model.mixing.T.round())
    [[4. 2.]
     [1. 2.]]
    """
    checks, x = Checks(), as_points("x", x)
    weights = as_weights(checks, weights, count(x))
    x, kept = clean_rows(checks, "x", x, weights)
    weights = weights * kept  # A stand-in has no derivative.
    d = jax.eval_shape(as_matrix, x).shape[1]
    k = as_size("n_components", d if n_components is None else n_components)
    if k > d:
        raise ValueError(f"n_components must be at most the {d} features, but is {k}.")
    require_room(f"Finding {k:,} sources", Contrast.entries(k), "Lower n_components.")
    require_room(f"The covariance of {d:,} features", 2 * d * d, "Project x onto fewer.")
    contrast = Contrast(checks.scalar("lengthscale", lengthscale), checks.scalar("ridge", ridge))
    model = _fit(as_key(key), x, weights, k, contrast, as_limits(checks, tol, max_steps))
    report("kernel_ica", model, lambda: _FLAT if model.info.steps else _SHORT.format(k=k))
    return model


@compiled("k")
def _fit(
    key: jax.Array, x: Points, weights: jax.Array, k: int, contrast: Contrast, limits: Limits
) -> KernelICA:
    shares, valid = weights / weights.sum(), limits.valid
    centered, origin, rest = subtract_mean(as_matrix(x), weights)
    whitening, error = _whitening(centered, shares, k, valid)
    full_rank = error <= TOLERABLE_ERROR
    white, sound = centered @ whitening, valid & full_rank
    rotation, curvature = solve_apart(lambda: _coarse_search(key, white, shares, contrast, sound))
    upper, identity = np.triu_indices(k, 1), jnp.eye(k)

    def turned(angles: jax.Array) -> jax.Array:
        half = jnp.zeros((k, k)).at[upper].set(angles[0] / 2)
        return rotation @ jnp.linalg.solve(identity + half - half.T, identity - half + half.T)

    def objective(angles: jax.Array) -> tuple[jax.Array, jax.Array]:
        return contrast(white @ turned(angles), shares)[None], contrast.rounding(k)[None]

    start, steps, residual = jnp.zeros((1, len(upper[0]))), jnp.int32(0), jnp.zeros(1)
    angles = start
    if k > 1:
        search = limits.replace(valid=sound)
        angles, residual, steps = local_minimum(objective, start, curvature[None], search)
    unmixing = whitening @ turned(angles)
    sources = centered @ unmixing
    mixing = centered.T @ (shares[:, None] * sources)
    order = jnp.argsort(-jnp.sum(mixing**2, axis=0))
    signs = largest_entry_signs(mixing)[None]
    results = (unmixing * signs)[:, order].T, (mixing * signs)[:, order], origin
    info = make_info(
        valid=valid,
        converged=residual[0] <= limits.tol,
        ill_conditioned=error > ACCURATE,
        refused=~full_rank | jnp.isnan(residual[0]),
        steps=steps,
        residual=residual[0],
    )
    return KernelICA(
        *nan_unless(has_answer(info), (*results, contrast(sources, shares))), info, rest
    )


def _whitening(x: jax.Array, shares: jax.Array, k: int, valid: Any) -> tuple[jax.Array, jax.Array]:
    """The `(d, k)` map of centred x to unit covariance, and its relative error."""
    axes, found = jnp.eye(x.shape[1]), jnp.array(True)
    if k < x.shape[1]:
        covariance, tol = x.T @ (shares[:, None] * x), jnp.finfo(x.dtype).eps ** 0.6
        pairs = solve_eigenpairs(lambda v: covariance @ v, len(axes), k, Limits(tol, 1000, valid))
        axes, found = pairs.scaled(0.0), has_answer(pairs.info) & (pairs.info.residual <= tol)
        x = x @ axes
    basis = uncorrelated_basis(x, shares, 0.0)
    # The signs from a decomposition may flip with the order of the rows, and the start with them.
    matrix = basis.matrix * largest_entry_signs(basis.matrix)[None]
    z = x @ matrix
    whitening = axes @ matrix @ whitener(z.T @ (shares[:, None] * z), basis.used)
    return whitening, jnp.where(found & basis.used.all(), basis.error, jnp.inf)


def _coarse_search(
    key: jax.Array, white: jax.Array, shares: jax.Array, contrast: Contrast, valid: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    start_key, row_key = jax.random.split(key)
    k = white.shape[1]
    # float32 draws, so that both precisions have one start.
    noise = jax.random.uniform(start_key, (k, k), np.float32, -1, 1).astype(white.dtype)
    if len(white) > _COARSE_ROWS:
        white = white[draw(row_key, shares, _COARSE_ROWS)]
        shares = jnp.full(_COARSE_ROWS, 1 / _COARSE_ROWS)
    return turn_pairs(contrast, white, shares, jnp.linalg.qr(noise)[0], valid)
