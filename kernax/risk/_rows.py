"""The calculus of a loss that is known only by its formula, kinks included."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.numbers import nth_float


class Sides(NamedTuple):
    """A loss of one output just below and just above a point. Each field is `(n, 1)`."""

    below: jax.Array  # the slope there
    above: jax.Array
    curvature: jax.Array
    kink: jax.Array
    radius: jax.Array  # how far from the point


class Rows(NamedTuple):
    """The losses of n rows, as functions of their `(n, k)` predictions."""

    values: Callable[[jax.Array], jax.Array]
    """`(n,)`. Derivatives reach all that it closes over."""
    used: jax.Array
    """`(n, 1)`. The other rows may overflow, so they count as flat."""
    smooth: bool
    """If not, k is 1."""

    def where_finite(self, z: jax.Array) -> "Rows":
        """With the rows of weight 0 that do not overflow at z, whose weights need their slopes."""
        finite = jnp.isfinite(jax.lax.stop_gradient(self.values(z)))
        return self._replace(used=self.used | finite[:, None])

    def slopes(self, f: jax.Array) -> jax.Array:
        return jnp.where(self.used, jax.grad(lambda f: self.values(f).sum())(f), 0)

    def curvatures(self, f: jax.Array) -> jax.Array:
        """The `(n, k, k)` Hessians."""

        def along(unit: jax.Array) -> jax.Array:
            return jax.jvp(self.slopes, (f,), (jnp.broadcast_to(unit[None], f.shape),))[1]

        hessians = jax.vmap(along, out_axes=2)(jnp.eye(f.shape[1], dtype=f.dtype))
        return jnp.where(jnp.isfinite(hessians), hessians, 0)

    def mean(self, values: jax.Array) -> jax.Array:
        return jnp.mean(values, where=self.used)

    def sides(self, z: jax.Array, slack: Any = 0) -> Sides:
        """The loss a few roundings, plus `slack`, to either side of z."""
        limits = jnp.finfo(z.dtype)
        radius = 2 * limits.eps * jnp.abs(z) + limits.tiny / limits.eps + slack
        ends = jnp.stack([z - radius, z + radius])
        slopes, curvatures = jax.vmap(lambda f: (self.slopes(f), self.curvatures(f)[:, 0]))(ends)
        span = jnp.abs(z) + self.mean(jnp.abs(z))
        size = jnp.abs(slopes).max(0) + jnp.abs(curvatures).max(0) * span
        # A smooth slope jumps too, by its rounding.
        kink = slopes[1] - slopes[0] > 1e3 * limits.eps * (size + self.mean(jnp.abs(slopes[0])))
        return Sides(slopes[0], slopes[1], curvatures.mean(0), kink, radius)

    def conditions(self, z: jax.Array, sides: Sides) -> jax.Array:
        """What an optimum of one output holds fixed: the slope, or else its place at a kink.

        The two branches of a kink are equal there, so their difference says how far it has moved.
        """
        jump = jnp.where(sides.kink, sides.above - sides.below, 1)
        apart = (self.values(z + sides.radius) - self.values(z - sides.radius))[:, None]
        return jnp.where(sides.kink, apart / jump, self.slopes(z))

    def above_tangents(self, z: jax.Array, slopes: jax.Array, span: Any) -> jax.Array:
        """Whether no loss falls below its tangent at z, at some distances up to `span`."""
        here, outputs = self.values(z)[:, None], jnp.arange(z.shape[1], dtype=z.dtype)[None]

        def holds(i: jax.Array) -> jax.Array:
            direction = jnp.cos(outputs * i) * (1 - 2 * (i % 2))
            there = z + span * 0.85**i * direction
            value = self.values(there)[:, None]
            rise = jnp.sum(slopes * (there - z), axis=1, keepdims=True)
            slack = 1e-3 * (jnp.abs(value) + jnp.abs(here) + self.mean(jnp.abs(here)))
            return ~jnp.any(self.used & (value < here + rise - slack))

        return jax.lax.map(holds, jnp.arange(48, dtype=z.dtype)).all()


def bisect(increasing: Callable[[jax.Array], jax.Array], like: jax.Array) -> jax.Array:
    """Where an elementwise, increasing function passes 0, to the last bit.

    It bisects the floats in their order as integers, so it needs no bracket. Where the function is
    0 or has overflowed to NaN it turns towards the origin.
    """
    limits = jnp.finfo(like.dtype)
    integer = np.dtype(f"int{limits.bits}")

    def to_float(order: jax.Array) -> jax.Array:
        size = nth_float(jnp.abs(order))
        return jnp.where(order < 0, -size, size)

    def halve(_: Any, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = ends
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        value = increasing(to_float(middle))
        beyond = (value > 0) | (~(value < 0) & (middle > 0))
        return jnp.where(beyond, low, middle), jnp.where(beyond, middle, high)

    # Asymmetric ends avoid 0 and round numbers, where a formula's slope may be wrong.
    sizes = (np.array([3e-4, 0.7]) * limits.max).astype(like.dtype).view(integer)
    ends = jnp.full(like.shape, -sizes[0], integer), jnp.full(like.shape, sizes[1], integer)
    low, high = jax.lax.fori_loop(0, limits.bits, halve, ends)
    return to_float(jnp.where(low % 2 == 0, low, high))  # So that a round root is exact.
