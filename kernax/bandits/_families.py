"""Divergences within the families of rewards, and the confidence limits that they give."""

from functools import partial

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, as_real, float_dtype
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.transforms.compile import compiled, standard_modes
from kernax.bandits._checks import require_broadcast
from kernax.bandits._interface import FAMILIES

SUPPORTS = dict.fromkeys(["bernoulli", "bounded"], "within [0, 1]") | {"gaussian": "finite"}
SUPPORTS |= dict.fromkeys(["exponential", "poisson"], "finite and at least 0")


def in_support(family: str, reward: ArrayLike) -> ArrayLike:
    """Whether a reward, or a mean, is one that the family's divergence covers."""
    if family in ("bernoulli", "bounded"):
        return (reward >= 0) & (reward <= 1)
    return (reward > -jnp.inf if family == "gaussian" else reward >= 0) & (reward < jnp.inf)


def excess(x: jax.Array, ratio: jax.Array) -> jax.Array:
    """x - log(ratio) for ratio = 1 + x, without cancellation near 0 or near -1."""
    near = jnp.abs(x) < (0.1 if float_dtype() == jnp.float32 else 0.005)
    series = x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x / 7)))))
    return jnp.where(near, series, x - arithmetic.log(ratio))


def _poisson_divergence(p: jax.Array, q: jax.Array, difference: jax.Array) -> jax.Array:
    safe = jnp.where(p == 0, 1, p)
    return jnp.where(p == 0, q, p * excess(difference / safe, q / safe))


def divergence(family: str, p: jax.Array, q: jax.Array, scale: ArrayLike = 1.0) -> jax.Array:
    """KL(P ‖ Q) for the members of `family` with means p and q."""
    if family == "gaussian":
        return ((q - p) / scale) ** 2 / 2
    if family == "exponential":
        return excess((p - q) / q, p / q)
    if family == "poisson":
        return _poisson_divergence(p, q, q - p)
    p, q = jnp.minimum(p, 1), jnp.minimum(q, 1)  # On a GPU, n / n may exceed 1.
    return _poisson_divergence(p, q, q - p) + _poisson_divergence(1 - p, 1 - q, p - q)


def solve_bernoulli(p: ArrayLike, target: jax.Array) -> jax.Array:
    """The y ≥ 0 with y - (p/c) log(1 + (c/p)(1 - e⁻ʸ)) = target, where c = 1 - p.

    For a Bernoulli mean p and q = 1 - c e⁻ʸ, the left side is KL(p ‖ q) / c. It is convex and soon
    linear in y, so that two of Halley's steps from an upper bound reach float32's precision.
    """
    target = jnp.maximum(target, 1e-20)
    p = jnp.clip(p, 1e-12, 1)
    odds = jnp.maximum(1 - p, 1e-12) / p
    y = target + jnp.sqrt(2 * p * target)
    for _ in range(2 if float_dtype() == jnp.float32 else 3):
        decay = arithmetic.exp(-y)
        # 1 - e⁻ʸ and its shortfall from y, which cancel for small y.
        series = y * y * (1 / 2 - y * (1 / 6 - y * (1 / 24 - y * (1 / 120 - y * (1 / 720)))))
        near = y < (0.2 if float_dtype() == jnp.float32 else 0.005)
        rise = jnp.where(near, y - series, 1 - decay)
        shortfall = jnp.where(near, series, y - rise)
        x = odds * rise
        error = shortfall + excess(x, 1 + x) / odds - target
        # The slope is (1 + odds) rise / (1 + x), and the curvature (1 + odds) decay / (1 + x)².
        y -= error * rise * (1 + x) / ((1 + odds) * rise * rise - error * decay / 2)
    return y


def _solve_excess(target: jax.Array) -> jax.Array:
    """The x ≥ 0 with x - log(1 + x) = target, by Halley's method."""
    target = jnp.maximum(target, 1e-20)
    x = target + jnp.sqrt(2 * target)
    for _ in range(2 if float_dtype() == jnp.float32 else 3):
        step = (excess(x, 1 + x) - target) / x
        x -= step * (1 + x) / (1 - step / x / 2)
    return x


def upper_limit(
    family: str, mean: jax.Array, radius: jax.Array, scale: ArrayLike = 1.0
) -> jax.Array:
    """The largest q with KL(mean ‖ q) ≤ radius."""
    if family == "gaussian":
        return mean + scale * jnp.sqrt(2 * radius)
    if family == "exponential":
        return mean * arithmetic.exp(solve_bernoulli(1.0, radius))
    if family == "poisson":
        safe = jnp.maximum(mean, 1e-12 * radius + 1e-30)
        return mean + safe * _solve_excess(radius / safe)
    rest = jnp.maximum(1 - mean, 0)
    return mean - rest * arithmetic.expm1(-solve_bernoulli(mean, radius / jnp.maximum(rest, 1e-12)))


def _lower_limit(family: str, mean: jax.Array, radius: jax.Array, scale: ArrayLike) -> jax.Array:
    if family == "gaussian":
        return mean - scale * jnp.sqrt(2 * radius)
    if family == "exponential":
        return mean / (1 + _solve_excess(radius))
    other = 1.0 if family == "poisson" else 1 - mean
    return mean * arithmetic.exp(-solve_bernoulli(other, radius / jnp.maximum(mean, 1e-12)))


@standard_modes
def kl_confidence_limits(
    mean: ArrayLike,
    pulls: ArrayLike,
    level: ArrayLike,
    *,
    family: str = "bernoulli",
    scale: ArrayLike = 1.0,
) -> tuple[jax.Array, jax.Array]:
    """The least and the greatest q with pulls · KL(mean ‖ q) ≤ level.

    Each limit fails with probability at most exp(-level), by Chernoff's bound. The arguments
    broadcast. `family` is as in `Problem`, and `scale` is the Gaussian's standard deviation.

    >>> low, high = kx.bandits.kl_confidence_limits(0.5, 10, np.log(100))
    >>> print(f"{low:.4f} {high:.4f}")
    0.1121 0.8879
    """
    require_choice("family", family, FAMILIES)
    checks = Checks()
    mean, pulls = as_real("mean", mean), as_real("pulls", pulls)
    level, scale = as_real("level", level), as_real("scale", scale)
    require_broadcast(8, mean=mean, pulls=pulls, level=level, scale=scale)
    checks.each("mean", mean, partial(in_support, family), f"a mean of {family} rewards")
    checks.positive("pulls", pulls)
    checks.non_negative("level", level)
    checks.positive("scale", scale)
    return _limits(family, checks.valid, mean, pulls, level, scale)


@compiled("family")
def _limits(family: str, valid: ArrayLike, *numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, pulls, level, scale = jnp.broadcast_arrays(*numbers)
    radius = jnp.where(valid, level / pulls, jnp.nan)
    return _lower_limit(family, mean, radius, scale), upper_limit(family, mean, radius, scale)
