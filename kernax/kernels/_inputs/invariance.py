"""Which kernels depend on differences alone, and how small a difference they notice."""

import functools
import math
import operator
from typing import Any

import jax
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import any_traced
from kernax._core.inputs.points import Points, split_parts
from kernax._core.inputs.schema import Invariance
from kernax.kernels._algebra import Combination, DirectSum, Scaled, Sum, TensorProduct
from kernax.kernels._dot_product import Constant, Linear, Polynomial
from kernax.kernels._separable import ANOVA, BSpline, Circle
from kernax.kernels._stationary import Lowered, Periodic, Radial
from kernax.kernels._transforms import Normalized

_UNKNOWN = Invariance(movable=False, length=np.nan, by_kernel=True)


def invariances(kernel: Any, x: Points, centered: bool = False) -> list[Invariance]:
    """One for each part of `x`. A `centered` method ignores terms f(a) + f(b) in its kernel."""
    n_parts = len(split_parts(x)[0])
    if not is_ours(type(kernel)):
        return [_UNKNOWN] * n_parts
    centered = centered and not isinstance(kernel, Normalized | ANOVA)
    if isinstance(kernel, Combination):
        centered = centered and isinstance(kernel, Sum | Scaled | DirectSum)
    if isinstance(kernel, TensorProduct | DirectSum):
        if not isinstance(x, tuple) or len(x) != len(kernel.kernels):
            return [_UNKNOWN] * n_parts
        pairs = zip(kernel.kernels, x, strict=True)
        return [each for part, points in pairs for each in invariances(part, points, centered)]
    if isinstance(kernel, Combination):
        return common([invariances(part, x, centered) for part in kernel._parts()])
    if isinstance(kernel, Normalized | ANOVA | Lowered):
        return invariances(kernel.kernel, x)
    if isinstance(kernel, Linear) or (isinstance(kernel, Polynomial) and kernel.degree == 1):
        return [Invariance(centered, anchored=True, by_kernel=True)] * n_parts
    length = _length(kernel)
    if length is None:
        return [_UNKNOWN] * n_parts
    return [Invariance(length=length if n_parts == 1 else np.min(length), by_kernel=True)] * n_parts


def split_linear(kernel: Any, x: Points) -> tuple[list[Any], Any]:
    """For each part of `x` the s of a term s a·b, or the integer 0, and the rest of the kernel."""
    if isinstance(kernel, DirectSum):
        slopes, rests = zip(*map(split_linear, kernel.kernels, x), strict=True)
        return [s for some in slopes for s in some], DirectSum(*rests)
    if isinstance(kernel, Sum):
        (ours, left), (theirs, right) = split_linear(kernel.left, x), split_linear(kernel.right, x)
        return list(map(operator.add, ours, theirs)), Sum(left, right)
    if isinstance(kernel, Scaled):
        inner, rest = split_linear(kernel.kernel, x)
        return [s if type(s) is int else kernel.factor * s for s in inner], kernel.replace(
            kernel=rest
        )
    n_parts = len(split_parts(x)[0])
    if type(kernel) is Polynomial and kernel.degree == 1:
        return [kernel.scale] * n_parts, Constant(kernel.offset)
    return ([1.0] * n_parts, Constant(0)) if type(kernel) is Linear else ([0] * n_parts, kernel)


def common(lists: list[list[Invariance]]) -> list[Invariance]:
    """Those of a method that uses several kernels on the same points."""

    def both(a: Invariance, b: Invariance) -> Invariance:
        alike = np.shape(a.length) == np.shape(b.length) or not (
            np.ndim(a.length) and np.ndim(b.length)
        )
        length = np.minimum(a.length, b.length) if alike else np.nan
        return Invariance(a.movable and b.movable, length, a.anchored or b.anchored, True)

    return [functools.reduce(both, each) for each in zip(*lists, strict=True)]


def _length(kernel: Any) -> Any:
    """The distance over which a stationary kernel changes, or None for any other kernel."""
    if isinstance(kernel, Radial | BSpline):
        return _concrete(kernel.lengthscale)
    if isinstance(kernel, Periodic):
        return _concrete(kernel.period) * min(np.min(_concrete(kernel.lengthscale)), 1) / math.tau
    if isinstance(kernel, Circle) and kernel.kind == "heat":
        return np.sqrt(np.minimum(np.abs(_concrete(kernel.time)), 1))
    return np.inf if isinstance(kernel, Constant) else None


def _concrete(parameter: Any) -> Any:
    """A parameter as a vector, or as one number if it is given by name. NaN if it is unknown."""
    leaves = jax.tree.leaves(parameter)
    if any_traced(leaves) or not leaves:
        return np.nan
    values = np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float)
    by_place = hasattr(parameter, "ndim") and values.size > 1
    return values if by_place else values.min(initial=np.inf)
