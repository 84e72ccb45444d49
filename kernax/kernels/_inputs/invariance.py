"""Which kernels depend on differences alone, and how small a difference they notice."""

import functools
from typing import Any

import jax
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import any_traced
from kernax._core.inputs.points import Points
from kernax._core.inputs.schema import Invariance
from kernax.kernels._kernel import Kernel


def invariances(kernel: Kernel, x: Points, centered: bool = False) -> list[Invariance]:
    """One for each part of `x`. A `centered` method ignores terms f(a) + f(b) in its kernel."""
    # A user's subclass may have another formula, and a wrong argument is refused only later.
    is_known = isinstance(kernel, Kernel) and is_ours(type(kernel))
    return (type(kernel) if is_known else Kernel)._invariances(kernel, x, centered)


def stationary(length: Any, x: Points, *, sparse: bool = False) -> list[Invariance]:
    """Those of a function of a - b that changes over this distance."""
    return Invariance(length=length, by_kernel=True, sparse=sparse).for_parts(x)


def common(lists: list[list[Invariance]]) -> list[Invariance]:
    """Those of a method that uses several kernels on the same points."""

    def both(a: Invariance, b: Invariance) -> Invariance:
        alike = len({np.shape(a.length), np.shape(b.length)} - {()}) <= 1
        length = np.minimum(a.length, b.length) if alike else np.nan
        anchored, sparse = a.anchored or b.anchored, a.sparse and b.sparse
        return Invariance(
            a.movable and b.movable, length, anchored, True, sparse, a.fixed | b.fixed
        )

    return [functools.reduce(both, each) for each in zip(*lists, strict=True)]


def concrete(parameter: Any) -> Any:
    """A parameter as a vector, or as one number if it is given by name. NaN if it is unknown."""
    leaves = jax.tree.leaves(parameter)
    if any_traced(leaves) or not leaves:
        return np.nan
    values = np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float)
    by_place = hasattr(parameter, "ndim") and values.size > 1
    return values if by_place else values.min(initial=np.inf)
