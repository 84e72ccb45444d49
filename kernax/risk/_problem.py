"""The problem of one fit: minimise ½‖f‖² + Σ cᵢ ℓᵢ(f(xᵢ)).

Its solution is f = Σ αᵢ k(·, xᵢ), where -αᵢ/cᵢ is a slope of ℓᵢ at f(xᵢ).
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.passes import maxima_and_sums, sums
from kernax.risk._rows import Rows, crossing


class Response(NamedTuple):
    """Predictions z, and coefficients β for which -β/c is a slope of the loss there."""

    z: jax.Array
    beta: jax.Array
    stiffness: jax.Array
    """`(n, k, k)`, the derivative of -β with respect to the f that was answered."""
    kink: Any


class Solution(NamedTuple):
    alpha: jax.Array
    f: jax.Array
    """Kα."""
    z: jax.Array
    beta: jax.Array
    """With z, the `Response` that certifies α."""
    gap: jax.Array
    residual: jax.Array
    converged: jax.Array
    steps: jax.Array
    rounding: jax.Array
    """That of the residual or of f, whichever is larger."""

    def replaced_if(self, better: jax.Array, other: "Solution") -> "Solution":
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), other, self)


def no_solution(like: jax.Array) -> Solution:
    """What any solution is better than."""
    nan, worst = jnp.full_like(like, jnp.nan), jnp.full((), jnp.inf, like.dtype)
    return Solution(nan, nan, nan, nan, worst, worst, jnp.bool(False), jnp.int32(-1), worst)


class Problem(NamedTuple):
    rows: Rows
    costs: jax.Array
    """`(n, 1)`."""
    n_outputs: int

    @property
    def zeros(self) -> jax.Array:
        return jnp.zeros((len(self.costs), self.n_outputs), self.costs.dtype)

    def losses(self, f: jax.Array) -> jax.Array:
        """Each row's cℓ, `(n, 1)`."""
        return self.costs * jnp.where(self.rows.used, self.rows.values(f)[:, None], 0)

    def smooth_response(self, f: jax.Array) -> Response:
        stiffness = self.costs[:, :, None] * self.rows.curvatures(f)
        return Response(f, -self.costs * self.rows.slopes(f), stiffness, False)

    def respond(self, f: jax.Array, center: jax.Array, give: jax.Array) -> Response:
        """The z that minimises cℓ(z) + (z - f + give · center)² / (2 give): the proximal map.

        That minimum is a smooth function of f, with slope -β. A smooth loss stays as it is.
        """
        costs, rows = self.costs, self.rows
        if rows.smooth:
            return self.smooth_response(f)
        z = crossing(lambda z: (z - f) + give * (costs * rows.slopes(z) + center), f)
        z = jnp.where(jnp.abs(z) <= 16 * jnp.finfo(z.dtype).tiny, 0, z)  # So that 0 can be exact.
        sides = rows.sides(z)
        # The quotient rounds badly, but only at a kink is there any room for it to matter.
        beta = jnp.clip(center + (z - f) / give, -costs * sides.above, -costs * sides.below)
        bend = costs * jnp.maximum(sides.curvature, 0)
        stiffness = 1 / (give + jnp.where(sides.kink, 0, 1 / bend))
        return Response(z, beta, stiffness[:, :, None], sides.kink)

    def misfit(self, f: jax.Array, z: jax.Array, beta: jax.Array) -> jax.Array:
        """The losses' share of the duality gap: their height at f above their tangents at z."""
        rise = jnp.sum(jnp.where(self.rows.used, beta * (f - z), 0), axis=1, keepdims=True)
        return jnp.abs(self.losses(f) - self.losses(z) + rise).sum()

    def units(self) -> tuple[jax.Array, jax.Array]:
        """The usual slope of a loss at 0, and the distance in f over which that would spend it."""
        value = jnp.abs(self.rows.values(self.zeros))[:, None]
        slope = jnp.abs(self.rows.slopes(self.zeros)).max(axis=1, keepdims=True)

        sizes = jnp.hstack([slope, value / slope])
        shares = jnp.where((sizes > 0) & (sizes < jnp.inf), self.costs, 0)
        # Geometric means, so that outliers count little.
        logs, total = sums(jnp.where(shares > 0, shares * jnp.log(sizes), 0), shares)
        slope, length = jnp.exp(logs / jnp.where(total > 0, total, 1))
        return slope, length


def apply(blocks: jax.Array, v: jax.Array) -> jax.Array:
    """Each row of `(n, k)` v times its `(k, k)` block."""
    return blocks[:, 0] * v if v.shape[1] == 1 else jnp.sum(blocks * v[:, None, :], axis=2)


def over_all(*, largest: Sequence[Any] = (), total: Sequence[Any] = ()) -> list[jax.Array]:
    """The largest entry of some arrays, then the total of others, which all broadcast together."""
    flat = [array.ravel() for array in jnp.broadcast_arrays(*largest, *total)]
    return list(chain(*maxima_and_sums(flat[: len(largest)], flat[len(largest) :])))


def norm(v: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.vdot(v, v))


def yielding(stiffness: jax.Array, give: Any) -> jax.Array:
    """The blocks (I + give · D)⁻¹."""
    k = stiffness.shape[1]
    blocks = jnp.eye(k, dtype=stiffness.dtype)[None] + give[:, :, None] * stiffness
    return 1 / blocks if k == 1 else jnp.linalg.inv(blocks)
