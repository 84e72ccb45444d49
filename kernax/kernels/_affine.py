"""Kernels k(a, b) = s a·b + c, whose functions can be held by their weights instead.

Σ αᵢ k(·, xᵢ) on the rows cancels if features differ widely in scale or lie far from 0, whatever
solver found α. The same function on one point along each axis does not.
"""

import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.numbers import power_of_two
from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.points import Points, as_matrix, split_parts
from kernax.kernels._algebra import DirectSum, Scaled, Sum
from kernax.kernels._dot_product import Constant, Linear, Polynomial
from kernax.kernels._kernel import Kernel


class Affine(NamedTuple):
    """k(a, b) = φ(a)·φ(b) for φ(a) = (√s a, √c). The last is left out if there is no c."""

    slope: Any
    constant: Any
    shape: tuple[int, ...]
    """That of one point."""

    @property
    def n_features(self) -> int:
        return math.prod(self.shape) + (self.constant is not None)

    def features(self, x: jax.Array) -> jax.Array:
        """φ, `(n, n_features)`."""
        scaled = jnp.sqrt(self.slope) * as_matrix(x)
        if self.constant is None:
            return scaled
        return jnp.column_stack([scaled, jnp.full(len(x), jnp.sqrt(self.constant))])

    def axes(self, x: jax.Array, weights: jax.Array, size: int) -> jax.Array:
        """`size` points: one along each axis, and then the origin. They suit the weighted rows."""
        lengths = self._lengths(x, weights)
        points = jnp.eye(size, len(lengths), dtype=lengths.dtype) * lengths[None]
        return points.reshape(size, *self.shape)

    def coefficients(self, w: jax.Array, axes: jax.Array) -> jax.Array:
        """Those on `axes` of the functions φ(·)·w, for `(n_features, k)` w."""
        lengths = jnp.diag(as_matrix(axes))[:, None]
        along = w[: len(lengths)] * _inverse_root(self.slope) / lengths
        if self.constant is not None:
            rest = w[-1:] * _inverse_root(self.constant) - along.sum(axis=0, keepdims=True)
            along = jnp.concatenate([along, rest])
        return jnp.pad(along, ((0, len(axes) - len(along)), (0, 0)))

    def _lengths(self, x: jax.Array, weights: jax.Array) -> jax.Array:
        """1, or the power of 2 at which c no longer drowns a feature in the kernel's values."""
        if self.constant is None:
            return jnp.ones(math.prod(self.shape), float_dtype())
        sizes = self.slope * (weights / weights.sum() @ jnp.abs(as_matrix(x)))
        ratios = jax.lax.stop_gradient(jnp.where(sizes > 0, self.constant / sizes, 1))
        return power_of_two(jnp.clip(jnp.floor(jnp.log2(ratios)), 0, 40))


def as_affine(kernel: Kernel, x: Points) -> Affine | None:
    """The kernel in that form, if it has it and the points are one array."""
    terms = _terms(kernel)
    if terms is None or terms[0] is None or not hasattr(x, "ndim") or not x.size:
        return None
    return Affine(*terms, x.shape[1:])


def split_linear(kernel: Kernel, x: Points) -> tuple[list[Any], Kernel]:
    """For each part of `x` the s of a term s a·b, or the integer 0, and the rest of the kernel."""
    if isinstance(kernel, DirectSum):
        slopes, rests = zip(*map(split_linear, kernel.kernels, x), strict=True)
        return [s for some in slopes for s in some], DirectSum(*rests)
    if isinstance(kernel, Sum):
        (ours, left), (theirs, right) = split_linear(kernel.left, x), split_linear(kernel.right, x)
        return list(map(operator.add, ours, theirs)), Sum(left, right)
    if isinstance(kernel, Scaled):
        inner, rest = split_linear(kernel.kernel, x)
        scaled = [s if type(s) is int else kernel.factor * s for s in inner]
        return scaled, kernel.replace(kernel=rest)
    n_parts = len(split_parts(x)[0])
    if type(kernel) is Polynomial and kernel.degree == 1:
        return [kernel.scale] * n_parts, Constant(kernel.offset)
    return ([1.0] * n_parts, Constant(0)) if type(kernel) is Linear else ([0] * n_parts, kernel)


def _terms(kernel: Kernel) -> tuple[Any, Any] | None:
    """s and c, each None if it is absent. A subclass may have another formula."""
    if type(kernel) is Linear:
        return 1.0, None
    if type(kernel) is Constant:
        return None, kernel.value
    if type(kernel) is Polynomial and kernel.degree == 1:
        return kernel.scale, kernel.offset
    if type(kernel) is Scaled and (terms := _terms(kernel.kernel)):
        slope, constant = (None if term is None else kernel.factor * term for term in terms)
        return slope, constant
    if type(kernel) is Sum and (left := _terms(kernel.left)) and (right := _terms(kernel.right)):
        return _add(left[0], right[0]), _add(left[1], right[1])
    return None


def _add(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


def _inverse_root(value: Any) -> jax.Array:
    return jnp.where(value > 0, jax.lax.rsqrt(jnp.where(value > 0, value, 1.0)), 0)
