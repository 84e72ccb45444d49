"""The sites of all examples as one set of points, without the padding."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_array,
    finite_rows,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count, require_finite_rows
from kernax.svm._structured.graphical import Forest
from kernax.svm._structured.structure import Form, Structure


def count_sites(x: Points) -> int:
    sizes = {leaf.shape[1:2] for leaf in jax.tree.leaves(x)}
    if len(sizes) != 1 or sizes & {(), (0,)}:
        found = jax.tree.map(np.shape, x)
        raise ValueError(f"x must have shape (n, T, ...) for this structure, but has {found}.")
    return sizes.pop()[0]


def within_lengths(
    checks: Checks, structure: Structure, x: Points, lengths: ArrayLike | None, ignored: Any
) -> Any:
    """The `(n, T)` mask of the sites that are no padding, or None without `lengths`."""
    if lengths is None:
        return None
    if not isinstance(structure, Forest):
        raise TypeError(f"lengths is for Chain and Tree, not for {type(structure).__name__}.")
    lengths, n, n_sites = on_host(as_array("lengths", lengths)), count(x), count_sites(x)
    if lengths.shape != (n,):
        raise ValueError(f"lengths must have shape ({n},), but has shape {lengths.shape}.")
    checks.each(
        "lengths",
        lengths,
        lambda v: ((v >= 0) & (v <= n_sites) & (v == namespace(v).round(v))) | ignored,
        f"a whole number from 0 to {n_sites}",
    )
    return lengths[:, None] > np.arange(n_sites)[None]


def flatten_sites(
    checks: Checks, form: Form, x: Points, present: Any, ignored: Any
) -> tuple[Points, Any]:
    """The nT sites as points, and the `(n, T)` mask of those that are no padding."""
    shape = count(x), count_sites(x) if form.has_sites else 1
    if form.has_sites:
        x = jax.tree.map(lambda leaf: leaf.reshape(shape[0] * shape[1], *leaf.shape[2:]), x)
    present = np.ones(shape, bool) if present is None else present
    if (finite := finite_rows(x)) is not np.True_:
        require_finite_rows(checks, "x", (finite.reshape(shape) | ~present).all(axis=1) | ignored)
    return x, present


def pack(present: Any) -> tuple[Any, Any]:
    """The flat site that each slot holds, and the `(n, T)` slot of each site.

    Spare slots repeat the first, and padding points at some slot: both must be masked.
    """
    xp, flat = namespace(present), present.ravel()
    size = flat.size
    if not is_traced(present) and size > 512:
        grain = 2 ** (size.bit_length() - 6)  # Similar totals share a compiled program.
        size = min(size, (int(flat.sum()) // grain + 1) * grain)
    order = xp.argsort(~flat, stable=True)[:size]
    slots = xp.maximum(xp.cumsum(flat) - 1, 0).reshape(present.shape)
    return xp.where(flat[order], order, order[:1]).astype(np.int32), slots.astype(np.int32)
