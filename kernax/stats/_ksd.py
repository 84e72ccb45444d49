"""The kernel Stein discrepancy between a sample and a density, and its bootstrap test."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._core.inputs.arrays import (
    ArrayLike,
    as_array,
    as_key,
    as_real,
    finite_rows,
    float_dtype,
)
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.origins import extent_of, may_lose_digits, rounding_error, used_rows
from kernax._core.inputs.points import Points, require_finite_rows
from kernax._core.inputs.schema import columns_of, order_columns
from kernax._core.inputs.weights import replace_rows, without_removed
from kernax._core.status import nan_unless, report, require_accuracy, require_finite_result
from kernax._core.transforms.compile import compiled, exact_products
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    check_kernel,
    check_sample,
    in_column_order,
    stein_kernel,
    sum_over_pairs,
    takes_points,
)
from kernax.stats._copies import as_copies
from kernax.stats._inputs import require_total
from kernax.stats._pairs import off_diagonal
from kernax.stats._permutations import (
    UNRESOLVED,
    PermutationTest,
    as_n_permutations,
    is_varied,
    over_permutations,
    random_signs,
    rank_test,
    tie_tolerance,
)

Score = Callable[[jax.Array], jax.Array] | ArrayLike


def ksd(
    kernel: Kernel,
    x: ArrayLike,
    score: Score,
    *,
    unbiased: bool = True,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The squared kernel Stein discrepancy of the sample x from a density p.

    p need not be normalised, but must be smooth and vanish at the edge of its support. A radial
    kernel takes O(n²d) time, and any other O(n²d²). Memory is O(nd). See Liu, Lee and Jordan,
    ICML 2016, and for the choice of kernel Gorham and Mackey, ICML 2017.

    Args:
        kernel: a twice differentiable kernel. `RationalQuadratic(alpha=0.5)` is the usual one.
        x: an array of n points.
        score: ∇ log p as a function of one point, such as `jax.grad(log_p)`, or its values at x.
        unbiased: whether to leave out each point's pair with itself. It may then be negative.
        weights: `(n,)` counts. Normalised ones need `unbiased=False`.

    >>> score = jax.grad(lambda a: -(a**2) / 2)
    >>> kx.stats.ksd(kx.kernels.Gaussian(), [2.0], score, unbiased=False)
    Array(5., dtype=float32)
    """
    checks, unbiased = Checks(), as_flag("unbiased", unbiased)
    stein, points, weights = _with_scores(checks, kernel, x, score, weights)
    if unbiased:
        require_total(checks, "x", weights, 1, "The unbiased KSD")
    value, finite = _ksd(stein, points, weights, unbiased, checks.valid)
    require_finite_result("ksd", finite)
    return value


def ksd_test(
    key: jax.Array,
    kernel: Kernel,
    x: ArrayLike,
    score: Score,
    *,
    n_bootstraps: int = 999,
    weights: ArrayLike | None = None,
) -> PermutationTest:
    """Test whether x is a sample from p, by ranking its unbiased `ksd` among random flips of sign.

    The rows must be independent, so thin a Markov chain first. The level is exact only as n grows.
    Weights are whole counts. It takes O(n² n_bootstraps) time and O(n) memory. See Chwialkowski,
    Strathmann and Gretton, A Kernel Test of Goodness of Fit (2016).

    >>> x, score = np.linspace(1, 3, 30), jax.grad(lambda a: -(a**2) / 2)
    >>> test = kx.stats.ksd_test(jax.random.key(0), kx.kernels.Gaussian(), x, score)
    >>> print(f"{test.p_value:.3f}")
    0.001
    """
    checks = Checks()
    stein, points, weights = _with_scores(checks, kernel, x, score, weights)
    require_total(checks, "x", weights, 1, "The test")
    points, weights = as_copies(checks, "weights", points, weights)
    n_bootstraps = as_n_permutations(n_bootstraps, name="n_bootstraps")
    result = _test(as_key(key), stein, points, weights, n_bootstraps, checks.valid)
    report("ksd_test", result, UNRESOLVED)
    return result


@exact_products
def _with_scores(
    checks: Checks, kernel: Kernel, x: ArrayLike, score: Score, weights: ArrayLike | None
) -> tuple[Kernel, Points, Any]:
    """The Stein kernel, its points, and their weights. Scores come before any change of origin."""
    if isinstance(x, tuple | dict):
        raise TypeError("x must be one array. Flatten each point, as ravel_pytree does.")
    values = as_real("x", x)
    if callable(score) and values.ndim:
        _require_resolved(as_array("x", x), weights)
        score = jax.vmap(score)(replace_rows(finite_rows(values), values))
    score = order_columns(columns_of(x), "score", score)
    if np.shape(score) != values.shape or not values.ndim:
        raise ValueError(
            f"The scores must have the shape of the points, {values.shape}, but have "
            f"{np.shape(score)}. Pass jax.grad(log_density), and not the log density itself."
        )
    return _checked(checks, in_column_order(kernel, column_names(x)), x, score, weights)


def _require_resolved(x: ArrayLike, weights: ArrayLike | None) -> None:
    """A function would meet the points rounded, with no origin."""
    if may_lose_digits(x):
        extent = extent_of(x, used_rows(weights, len(x)))
        blurred = rounding_error(extent.rows) > 1e-3 * np.where(
            extent.spread > 0, extent.spread, np.inf
        )
        cause = (
            f"x lies so far from 0 that {float_dtype()} blurs it. Pass the scores' values, "
            "computed in float64, or subtract an origin from x and from the density."
        )
        require_accuracy("The score", ~blurred, cause)


@takes_points(sparse=False)
def _checked(
    checks: Checks, kernel: Kernel, x: ArrayLike, score: ArrayLike, weights: ArrayLike | None
) -> tuple[Kernel, Points, Any]:
    x, weights, kept = check_sample(checks, kernel, x, weights)
    stein, scores = stein_kernel(kernel), as_real("score", score)
    check_kernel(checks, stein)
    finite = finite_rows(scores)
    require_finite_rows(checks, "The score", finite | (weights == 0), ", or give it weight 0")
    return stein, replace_rows(finite & kept, (as_real("x", x), scores)), weights


@compiled("unbiased")
def _ksd(
    stein: Kernel, points: Points, weights: jax.Array, unbiased: bool, valid: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    gram, total = Gram.square(stein, without_removed(points, weights)), weights.sum()
    shares = weights / total
    value = _quadratic_forms(gram, shares[:, None])[0]
    value += shares * (weights - unbiased) / total @ gram.diagonal
    value = nan_unless(valid, value / (1 - 1 / total) if unbiased else jnp.maximum(value, 0))
    return value, jnp.isfinite(value)


@compiled("n_bootstraps")
def _test(
    key: jax.Array,
    stein: Kernel,
    points: Points,
    weights: jax.Array,
    n_bootstraps: int,
    valid: ArrayLike,
) -> PermutationTest:
    gram, n = Gram.square(stein, without_removed(points, weights)), weights.sum()
    shares = weights / jnp.sqrt(n * (n - 1))

    def statistics(numbers: jax.Array) -> jax.Array:
        return _quadratic_forms(gram, shares[:, None] * random_signs(key, numbers, weights > 0))

    values = over_permutations(statistics, n_bootstraps, len(weights))
    varied = is_varied(points, weights)
    return rank_test(values, tie_tolerance(values, 0), valid, jnp.zeros_like(n), varied)


def _quadratic_forms(gram: Gram, v: jax.Array) -> jax.Array:
    """vᵀKv without K's diagonal, for each column of v."""

    def term(tile: Gram, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.sum(left * matmul(tile.block(), right), axis=0)

    return sum_over_pairs(term, (off_diagonal(gram, jnp.zeros_like(gram.diagonal)),), v)
