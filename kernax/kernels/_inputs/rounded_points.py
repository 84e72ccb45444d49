"""Whether rounding the points to the working type changes what a kernel makes of them.

A cheap comparison with the kernel's length clears nearly all data. Otherwise the kernel is tried
on a few hundred pairs, since it may be unaffected: distant points give 0, rounded or not.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import any_traced, float_dtype, is_traced, on_host, stays_on_device
from kernax._core.inputs.origins import (
    extent_of,
    largest_rounding,
    may_lose_digits,
    may_round,
    rounding_error,
    used_rows,
)
from kernax._core.inputs.points import Points, count, rows_at, split_parts
from kernax._core.inputs.schema import Invariance
from kernax._core.status import TOLERABLE_ERROR, NumericalError
from kernax._core.transforms.compile import compiled
from kernax._core.warn import PrecisionWarning, warn
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._kernel import Kernel, pair_function

_HARMLESS = 1e-3  # as a share of a kernel's length, or of its largest value
_ROWS, _STRIDES = 32, 4


def survives_rounding(
    kernel: Kernel, name: str, given: Points, x: Points, weights: Any = None, like: Points = None
) -> Any:
    """Refuse the points `given` if they are too blurred as `x`. Returns a flag if that is traced.

    They are compared with each other, or with the fitted points `like`.
    """
    parts, survives = split_parts(given)[0], np.True_
    rounds = [hasattr(part, "dtype") and part.size and may_round(part.dtype) for part in parts]
    if not any(rounds) or kernel._takes_indices:
        return survives
    for i, (part, invariance) in enumerate(zip(parts, invariances(kernel, given), strict=True)):
        if rounds[i] and stays_on_device(part):
            survives &= _refuse_or_warn(name, _change_on_device(part, invariance, weights))
        if not may_lose_digits(part):
            continue
        part, used = on_host(part).reshape(len(part), -1), used_rows(weights, len(part))
        errors = _errors(part, used, invariance, are_new=like is not None)
        if np.fmax.reduce(errors) > _HARMLESS:
            pairs = _trial_pairs(i, part, int(np.nanargmax(errors)), used, invariance, x, like)
            survives &= _refuse_or_warn(name, _largest_change(kernel, *pairs))
    return survives


def _refuse_or_warn(name: str, change: Any) -> Any:
    if is_traced(change):
        return ~(change > TOLERABLE_ERROR)
    message = (
        f"Rounding {name} to {float_dtype()} changes the kernel's values by about "
        f"{min(float(change), 1):.1%}: its points lie far from 0 for the differences that the "
        "kernel notices. Subtract an origin or number ids from 0, or else enable jax_enable_x64."
    )
    if change > TOLERABLE_ERROR:
        raise NumericalError(message)
    if change > _HARMLESS:
        warn(message, PrecisionWarning)
    return np.True_


def _change_on_device(part: jax.Array, invariance: Invariance, weights: Any) -> jax.Array:
    """For traced or sharded integers, which get no origin. With no known length they may be ids."""
    length = np.min(invariance.length)
    errors = rounding_error(part).max(axis=tuple(range(1, part.ndim)))
    errors = errors if weights is None else jnp.where(weights > 0, errors, 0)
    return errors.max() / (1 if np.isnan(length) else length)


def _may_be_ids(values: np.ndarray, invariance: Invariance) -> Any:
    """For each feature, whether it holds whole numbers that the kernel may compare exactly."""
    unknown = np.any(invariance.fixed) or (not invariance.movable and not invariance.anchored)
    return unknown & np.all((values == np.round(values)) | (values != values), axis=0)


def _errors(part: np.ndarray, used: Any, invariance: Invariance, are_new: bool) -> np.ndarray:
    """Each feature's largest rounding error, as a share of the differences that may matter."""
    extent, unknown = extent_of(part, used), np.isnan(invariance.length).any()
    if are_new and not unknown:  # New points say nothing of the fitted ones' spread.
        extent = extent._replace(spread=0 * extent.spread)
    scale = extent.scale(invariance.length, unknown=extent.spacing)
    if unknown:  # With neither a length nor a spread, assume that 1 matters.
        scale = np.where(scale < np.inf, scale, 1)
    bound = largest_rounding(part)
    if bound <= _HARMLESS * scale.min() and (bound < 1 or not unknown):
        return np.zeros(1)
    rows = part if used is None else part[used]
    errors = rounding_error(rows).max(axis=0)
    return errors / np.where(_may_be_ids(rows, invariance), np.minimum(scale, 1), scale)


def _trial_pairs(
    i: int, part: Any, feature: int, used: Any, invariance: Invariance, x: Points, like: Points
) -> tuple[Points, Points, Points, np.ndarray]:
    """Some rows, those rows moved to the next float, partners for them, and their errors in ulps.

    The rows lie all along the `feature` of part `i`, or round worst in it. Their partners lie at
    distances from the least to the largest.
    """
    values = part[:, feature]
    order = np.argsort(values) if used is None else used[np.argsort(values[used])]
    worst = np.resize(np.argsort(-rounding_error(values[order]))[:_ROWS], _ROWS)
    places = np.r_[np.linspace(0, len(order) - 1, _ROWS).astype(int), worst]
    rows, others = order[places], x
    # An id that rounding changes may come to equal any other, so it meets itself too.
    meets_itself = bool(_may_be_ids(values, invariance))
    if like is not None and not any_traced(like):
        fitted = on_host(split_parts(like)[0][i]).reshape(count(like), -1)[:, feature]
        order, others, meets_itself = np.argsort(fitted), like, True
        places = np.searchsorted(fitted[order], values[rows])
    strides = np.geomspace(1, max(1, len(order) / 2), _STRIDES).astype(int)
    strides = np.r_[strides - meets_itself, -strides]
    partners = order[(places[:, None] + strides[None]).ravel() % len(order)]
    rows = rows.repeat(len(strides))

    parts, structure = split_parts(_rows(x, rows))

    def with_part(numbers: np.ndarray) -> Points:
        changed = numbers.reshape(parts[i].shape).astype(parts[i].dtype)
        return structure.unflatten([*parts[:i], changed, *parts[i + 1 :]])

    rounded, errors = part[rows].astype(float_dtype()), rounding_error(part[rows])
    steps = np.abs(np.spacing(rounded))
    moved = rounded - np.sign(rounded) * np.where(errors > 0, steps, 0)
    # The change is in proportion to the step only up to the kernel's length.
    shares = np.fmin(errors / np.fmin(steps, invariance.length), 1)
    shares = shares.max(axis=1).astype(float_dtype())
    return with_part(rounded), with_part(moved), _rows(others, partners), shares


def _rows(x: Points, rows: np.ndarray) -> Points:
    return jax.tree.map(lambda v: rows_at(v, rows) if is_traced(v) else on_host(v)[rows], x)


@compiled()
def _largest_change(kernel: Kernel, a: Points, moved: Points, b: Points, shares: Any) -> jax.Array:
    """That of any value, as a share of the largest value."""
    kernel, a, moved, b = jax.lax.stop_gradient((kernel, a, moved, b))
    pair = jax.vmap(pair_function(kernel, a))
    values = pair(a, b)
    size = jnp.nanmax(jnp.maximum(jnp.abs(values), jnp.abs(pair(a, a))))
    detuned = jax.vmap(pair_function(jax.tree.map_with_path(_detuned, kernel), a))
    return jnp.nanmax(shares * jnp.abs(detuned(moved, b) - values)) / size


def _detuned(path: Any, leaf: Any) -> Any:
    """A period, a float longer. A step of whole periods would hide what rounding does."""
    is_period = jax.tree_util.GetAttrKey("period") in path
    return leaf * (1 + jnp.finfo(float_dtype()).eps) if is_period else leaf
