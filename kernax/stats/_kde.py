"""Kernel density estimation."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import log
from kernax._core.fitted import Fitted, gives_points
from kernax._core.inputs.arrays import (
    ArrayLike,
    as_key,
    as_real,
    as_size,
    finite_rows,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import (
    Points,
    as_matrix,
    as_points,
    count,
    read_points,
    require_alike,
    require_finite_rows,
    rows_at,
)
from kernax._core.inputs.weights import as_weights, without_removed
from kernax._core.limits import Limits, check_limits
from kernax._core.numerics.sampling import FANOUT, draw, normal
from kernax._core.record import data
from kernax._core.status import Info, Status, make_info, nan_unless, report, require_single
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import no_derivative
from kernax._core.transforms.interrupt import is_outermost
from kernax._core.transforms.padding import Fill, padding_for
from kernax.kernels import Gaussian
from kernax.kernels._internal import (
    Gram,
    paddings_for,
    require_matching,
    survives_rounding,
    takes_points,
)
from kernax.rkhs._internal import shaped_like
from kernax.stats._bandwidth import leave_one_out_factor, mean_and_root, rule_factor, whiten
from kernax.stats._exponentials import relative_gaussians
from kernax.stats._inputs import check_rows, require_total

_RULES = ("scott", "silverman", "leave_one_out")


class KernelDensity(Fitted):
    """p(a) = Σ wᵢ N(a; xᵢ, BBᵀ) / Σ wᵢ, where B is `bandwidth`."""

    points: Points = data()
    weights: jax.Array
    bandwidth: jax.Array
    """`(d, d)` and lower triangular. If it is diagonal, it holds the standard deviations."""
    info: Info

    _located = ("points",)
    _per_row: ClassVar = {"points": Fill.COPIES, "weights": Fill.ZEROS}

    @property
    def covariance(self) -> jax.Array:
        """`(d, d)`, the covariance of each Gaussian."""
        return jnp.matmul(self.bandwidth, self.bandwidth.mT, precision="highest")

    def log_density(self, x: Points) -> jax.Array:
        """`(m,)` values of log p, in O(mnd) time and O(m + n) memory. Tails do not underflow."""
        require_single(self.info)
        checks, x = Checks(), as_points("x", x, allow_empty=True)
        require_alike("x", x, "the fitted points", self.points)
        finite = finite_rows(x)
        require_finite_rows(checks, "x", finite)
        rows, cols = paddings_for(x, self.points, self, product=True)
        return rows.trim(_log_density(cols.model(self), rows.copies(x), finite, is_outermost()))

    @gives_points
    def sample(self, key: jax.Array, n_samples: int = 1) -> Points:
        """A set of `n_samples` independent draws from p, each shaped like a fitted point."""
        require_single(self.info)
        n, width = as_size("n_samples", n_samples), min(FANOUT, count(self.points))
        entries = n * (3 * len(self.bandwidth) + 2 * width)
        require_room(f"Drawing {n:,} samples", entries, "Lower n_samples, and use several keys.")
        return _sample(as_key(key), self, n)


@takes_points()
def kde(
    x: Points,
    *,
    bandwidth: str | ArrayLike = "scott",
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    max_steps: int = 50,
) -> KernelDensity:
    """A density with a Gaussian on each of n points with d features.

    A rule gives each Gaussian h² times the covariance of the data, as SciPy's `gaussian_kde` does,
    and refuses data whose covariance is singular. Numbers are in the units of the data, as in
    scikit-learn's `KernelDensity`. See Silverman, Density Estimation (1986).

    Args:
        x: the points.
        bandwidth: "scott" for h = n^(-1/(d + 4)), "silverman" for h = (n(d + 2)/4)^(-1/(d + 4)),
            or "leave_one_out" for the h at which the rows are likeliest under the other rows, found
            in some 20 passes over all pairs. Or else a standard deviation, one for each feature,
            or the covariance's `(d, d)` Cholesky factor.
        weights: `(n,)` counts, whose total is the n of the rules.
        tol: the search for h ends when Newton's step changes it by less than this share.
        max_steps: the most steps of that search.

    >>> print(f"{kx.stats.kde([0.0], bandwidth=1.0).log_density([20.0])[0]:.3f}")
    -200.919
    """
    checks, given = Checks(), read_points("x", x, allow_empty=False)
    x, weights = check_rows(checks, [], "x", given, as_weights(checks, weights, count(given)))
    limits = check_limits(checks, tol, max_steps)
    d = sum(int(np.prod(leaf.shape[1:])) for leaf in jax.tree.leaves(x))
    require_room(f"A bandwidth for {d:,} features", 4 * d * d, "Project x onto fewer.")
    if not isinstance(bandwidth, str):
        if isinstance(bandwidth, dict) or as_real("bandwidth", bandwidth).ndim == 1:
            bandwidth = _by_feature(bandwidth, x)
        bandwidth = _as_bandwidth(checks, bandwidth, d)
        if not is_traced(bandwidth):
            narrowest = Gaussian(np.diag(bandwidth).min())
            checks.valid &= survives_rounding(narrowest, "x", given, x, weights)
        pad = padding_for(x, weights, bandwidth)
        return pad.trim(_with_bandwidth(pad.copies(x), pad.zeros(weights), bandwidth, checks.valid))

    require_choice("bandwidth", bandwidth, _RULES)
    require_total(checks, "x", weights, 1, f"The bandwidth {bandwidth!r}")
    pad, limits = padding_for(x, weights, limits), limits.replace(valid=checks.valid)
    model, regular = _with_rule(pad.copies(x), pad.zeros(weights), bandwidth, limits)
    model = pad.trim(model)
    if not is_traced(model.info.status) and model.info.status == Status.INVALID_INPUT:
        raise ValueError(
            "The leave-one-out likelihood has no maximum, since every row of x has a duplicate. "
            "Merge them into weights, or use another bandwidth."
            if regular
            else f"The bandwidth {bandwidth!r} needs x to vary in every direction, but its "
            "covariance is singular. Drop constant or collinear features, or pass a number."
        )
    report("kde", model, limit="Raise max_steps or tol.")
    return model


def _by_feature(bandwidth: ArrayLike, x: Points) -> Any:
    """`(d,)` deviations, where those of named features are matched by name."""
    given = bandwidth if isinstance(bandwidth, dict) else as_real("bandwidth", bandwidth)
    bandwidth = Gaussian(given).lengthscale
    require_matching("bandwidth", bandwidth, x)
    parts = [on_host(part).ravel() for part in jax.tree.leaves(bandwidth)]
    return namespace(*parts).concatenate(parts)


def _as_bandwidth(checks: Checks, bandwidth: ArrayLike, d: int) -> Any:
    bandwidth = on_host(as_real("bandwidth", bandwidth))
    xp = namespace(bandwidth)
    if bandwidth.shape in ((), (d,)):
        checks.positive("bandwidth", bandwidth)
        return xp.diag(xp.broadcast_to(bandwidth, (d,)))
    if bandwidth.shape != (d, d):
        raise ValueError(
            f"bandwidth must be one number or have shape ({d},) or ({d}, {d}), but has shape "
            f"{bandwidth.shape}. Use jax.vmap to try several."
        )
    checks.finite("bandwidth", bandwidth)
    checks.positive("The diagonal of bandwidth", xp.diag(bandwidth))
    checks.require(
        xp.triu(bandwidth, 1) == 0,
        "bandwidth must be lower triangular, but is not. Pass a covariance's Cholesky factor.",
    )
    return xp.tril(bandwidth)


@compiled()
def _with_bandwidth(x: Points, weights: Any, bandwidth: Any, valid: Any) -> KernelDensity:
    as_matrix(x)  # Refuses strings and graphs.
    info = make_info(valid=valid, converged=True, steps=0, residual=0.0)
    return KernelDensity(without_removed(x, weights), weights, nan_unless(valid, bandwidth), info)


@compiled("rule")
def _with_rule(
    x: Points, weights: jax.Array, rule: str, limits: Limits
) -> tuple[KernelDensity, jax.Array]:
    matrix = as_matrix(x)
    mean, root, regular = mean_and_root(matrix, weights)
    valid = limits.valid & regular
    if rule == "leave_one_out":
        z = whiten(root, matrix - mean[None, :])
        factor, info = leave_one_out_factor(z, weights, limits.replace(valid=valid))
    else:
        factor = rule_factor(rule, weights.sum(), len(root))
        info = make_info(valid=valid, converged=True, steps=0, residual=0.0)
    bandwidth = nan_unless(info.status != Status.INVALID_INPUT, factor * root)
    return KernelDensity(without_removed(x, weights), weights, bandwidth, info), regular


@compiled("concrete")
def _log_density(model: KernelDensity, x: Points, finite: ArrayLike, concrete: bool) -> jax.Array:
    x, points, deviations = as_matrix(x), as_matrix(model.points), jnp.diag(model.bandwidth)
    if not len(x):
        return jnp.zeros(0, x.dtype)
    shares, scale = model.weights / model.weights.sum(), 1 / deviations
    # Only the shear is applied to the points, and about their mean. Without one they stay as they
    # are, so that a bandwidth far below their spread meets exact differences.
    shear = jnp.tril(model.bandwidth, -1) * scale[None, :]
    origin = jax.lax.stop_gradient(jnp.where(jnp.any(shear != 0), shares @ points, 0))[None, :]
    x, points = (whiten(shear + jnp.eye(len(shear)), part - origin) for part in (x, points))

    gram = Gram.between(Gaussian(deviations), x, points)

    def logarithms(band: Gram, sums: jax.Array) -> jax.Array:
        def in_tails() -> jax.Array:
            exponents: Any = band.log_block()
            terms, nearest = relative_gaussians(-2 * exponents, shares[None])
            return log(terms.sum(axis=1)) - nearest / 2

        # The plain sum is twice as fast, and is right unless it comes near to underflowing.
        sound = sums > jnp.finfo(sums.dtype).tiny ** 0.5
        return jax.lax.cond(batch_any(~sound), in_tails, lambda: log(sums))

    # The sparse product guards only the distances of outlying points, but has no reverse mode.
    values = gram.map_rows(logarithms, (gram.times_sparse if concrete else gram.times)(shares))
    return nan_unless(finite, values - jnp.sum(log(deviations) + np.log(2 * np.pi).item() / 2))


@compiled("n_samples")
def _sample(key: jax.Array, model: KernelDensity, n_samples: int) -> Points:
    row_key, noise_key = jax.random.split(key)
    centers = rows_at(model.points, draw(row_key, model.weights, n_samples))
    noise = normal(noise_key, (n_samples, len(model.bandwidth))) @ model.bandwidth.T
    noise += no_derivative(model.weights)  # They choose the rows.
    return shaped_like(centers)(as_matrix(centers) + noise)
