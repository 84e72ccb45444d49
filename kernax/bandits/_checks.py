"""Checks of parameters that several policies and environments share."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, float_dtype, is_traced, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_points
from kernax._core.status import TOLERABLE_ERROR, require_accuracy


def within_unit(checks: Checks, name: str, value: ArrayLike) -> None:
    checks.each(name, value, lambda v: (v >= 0) & (v <= 1), "within [0, 1]")


def within_open_unit(checks: Checks, name: str, value: ArrayLike) -> None:
    checks.each(name, as_real(name, value), lambda v: (v > 0) & (v < 1), "within (0, 1)")


def as_discount(checks: Checks, value: ArrayLike) -> ArrayLike:
    discount = checks.scalar("discount", value, allow_zero=True)
    checks.each("discount", discount, lambda d: d < 1, "below 1")
    return discount


def require_per_arm(name: str, value: ArrayLike, n_arms: int) -> None:
    if np.shape(value) not in ((), (n_arms,)):
        raise ValueError(
            f"{name} must be one number or one for each of the {n_arms} arms, "
            f"but has shape {np.shape(value)}."
        )


def require_rows(name: str, table: ArrayLike, horizon: int | None) -> None:
    if horizon is not None and len(table) < horizon:
        raise ValueError(
            f"{name} has {len(table)} rows, but the horizon is {horizon}. "
            "Give one row for each step, or shorten the horizon."
        )


def require_distributions(checks: Checks, name: str, rows: ArrayLike) -> None:
    checks.non_negative(name, rows)
    totals = on_host(rows).sum(axis=-1)
    checks.each(f"{name}.sum(-1)", totals, lambda t: abs(t - 1) < 1e-4, "1, as in a distribution")


def require_broadcast(copies: int, **arrays: ArrayLike) -> None:
    """Require room for so many `copies` of the shape to which `arrays` broadcast."""
    shape, names = np.broadcast_shapes(*map(np.shape, arrays.values())), ", ".join(arrays)
    instead = f"That is the shape to which {names} broadcast."
    require_room(f"A result of shape {shape}", copies * math.prod(shape), instead)


def require_resolved(checks: Checks, name: str, means: ArrayLike, noise: ArrayLike = None) -> None:
    """Refuse `means`, `(..., n_arms)`, that the working type cannot tell apart.

    Rounding must keep their gaps. It must also be finer than either the gaps or the `noise`, on
    whose scale a policy compares the arms.
    """
    if np.ndim(means) == 0 or np.size(means) == 0 or np.shape(means)[-1] < 2:
        return
    step = float(np.finfo(float_dtype()).eps) / 2
    if is_traced(means) or is_traced(noise):  # They are rounded already, and may tie by chance.
        if noise is not None:
            finest = jnp.maximum(jnp.ptp(means), jnp.min(noise))
            checks.require(step * abs(jnp.max(means)) <= TOLERABLE_ERROR * finest, name)
        return
    means = np.asarray(on_host(means), float)
    if means.ndim == 1 and noise is None:
        low, high = float(means.min()), float(means.max())
        if 2 * step * max(-low, high) <= TOLERABLE_ERROR * (high - low):  # The usual case, quickly.
            return
    with np.errstate(over="ignore", invalid="ignore"):
        rounded, best = means.astype(float_dtype()), means.max(axis=-1, keepdims=True)
        gaps, size = best - means, np.abs(best).max()
        error = np.abs(rounded.max(axis=-1, keepdims=True) - rounded - gaps).max()
    # A gap of less is float64's own rounding.
    resolved = not error > max(TOLERABLE_ERROR * gaps.max(), 1e-12 * size)
    if noise is not None:
        least = gaps.min(where=gaps > 1e-12 * size, initial=gaps.max())
        resolved &= step * size <= TOLERABLE_ERROR * max(least, np.min(on_host(noise)))
    require_accuracy(
        f"A bandit with this {name}",
        resolved,
        lambda: (
            f"{float_dtype()} cannot tell the arms apart, since the best mean is near {size:.3g} "
            f"and the others are within {gaps.max():.3g} of it. "
            "Subtract their common part first, or enable jax_enable_x64."
        ),
    )


def require_digits(name: str, x: ArrayLike) -> None:
    """Refuse features, such as timestamps, whose differences the working type would blur."""
    if is_traced(x) or x.dtype != np.float64 or x.dtype == float_dtype() or x.size == 0:
        return
    x = np.asarray(on_host(x), float).reshape(len(x), -1)
    with np.errstate(over="ignore", invalid="ignore"):  # Other checks report what is not finite.
        error, span = np.abs(x - x.astype(float_dtype())).max(axis=0), np.ptp(x, axis=0)
        blurred = (error > 1e-4 * span) & (span > 1e-12 * np.abs(x[0])) & np.isfinite(error)
    first = blurred.argmax()
    require_accuracy(
        f"A bandit with this {name}",
        ~blurred,
        f"Feature {first} lies near {x[0, first]:.3g} and spans only {span[first]:.3g}, which "
        f"{float_dtype()} cannot resolve. Subtract its mean first, or enable jax_enable_x64.",
    )


def as_exact_points(name: str, given: Points) -> Points:
    points = as_points(name, given)
    for leaf in jax.tree.leaves(given, is_leaf=lambda part: type(part) is list):
        if np.ndim(leaf):
            require_digits(name, as_array(name, leaf))
    return points
