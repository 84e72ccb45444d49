"""The problem of one fit: minimise ½‖f‖² + Σ cᵢ ℓᵢ(f(xᵢ)).

Its solution is f = Σ αᵢ k(·, xᵢ), where -αᵢ/cᵢ is a slope of ℓᵢ at f(xᵢ).
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.passes import maxima_and_sums, sums
from kernax.risk._rows import Rows, bisect


class LocalModel(NamedTuple):
    """The weighted losses to second order: at the predictions z their slopes are -β."""

    z: jax.Array
    beta: jax.Array
    curvature: jax.Array
    """`(n, k, k)`, the derivative of -β with respect to f."""
    kink: jax.Array | bool


class Solution(NamedTuple):
    alpha: jax.Array
    f: jax.Array
    """Kα."""
    z: jax.Array
    beta: jax.Array
    """With z, the slopes that certify α, as in a `LocalModel`."""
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

    def local_model(self, f: jax.Array) -> LocalModel:
        curvature = self.costs[:, :, None] * self.rows.curvatures(f)
        return LocalModel(f, -self.costs * self.rows.slopes(f), curvature, False)

    def prox(self, f: jax.Array, multipliers: jax.Array, step: jax.Array) -> LocalModel:
        """The proximal map: the z that minimises cℓ(z) + (z - f + step · multipliers)² / (2 step).

        That minimum is the Moreau envelope, a smooth function of f with slope -β. A loss that is
        smooth already stays as it is.
        """
        costs, rows = self.costs, self.rows
        if rows.smooth:
            return self.local_model(f)
        z = bisect(lambda z: (z - f) + step * (costs * rows.slopes(z) + multipliers), f)
        z = jnp.where(jnp.abs(z) <= 16 * jnp.finfo(z.dtype).tiny, 0, z)  # So that 0 can be exact.
        sides = rows.sides(z)
        # The quotient rounds badly, but only at a kink is there any room for it to matter.
        beta = jnp.clip(multipliers + (z - f) / step, -costs * sides.above, -costs * sides.below)
        second = costs * jnp.maximum(sides.curvature, 0)
        curvature = 1 / (step + jnp.where(sides.kink, 0, 1 / second))
        return LocalModel(z, beta, curvature[:, :, None], sides.kink)

    def misfit(self, f: jax.Array, z: jax.Array, beta: jax.Array) -> jax.Array:
        """The losses' share of the duality gap: their height at f above their tangents at z."""
        rise = jnp.sum(jnp.where(self.rows.used, beta * (f - z), 0), axis=1, keepdims=True)
        return jnp.abs(self.losses(f) - self.losses(z) + rise).sum()

    def units(self) -> tuple[jax.Array, jax.Array]:
        """The typical slope of a loss at f = 0, and a length: its value there over its slope."""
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


def resolvent(curvature: jax.Array, step: jax.Array) -> jax.Array:
    """The blocks (I + step · D)⁻¹."""
    k = curvature.shape[1]
    blocks = jnp.eye(k, dtype=curvature.dtype)[None] + step[:, :, None] * curvature
    return 1 / blocks if k == 1 else jnp.linalg.inv(blocks)
