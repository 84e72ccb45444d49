"""How near an iterate of Newton's method is to the solution, and when to stop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax.risk._problem import Solution, no_solution, norm, over_all

NEAR = 0.01
"""The residual within which an iterate is near the solution, whatever `tol` is."""

# If rounding still swamps f after this many steps, a poor start is not the cause, so stop.
_SETTLED = 100


class Goal(NamedTuple):
    """The residual must be within `tol`, and runs on to `aim` as far as rounding lets it."""

    aim: jax.Array
    tol: jax.Array | float
    max_steps: jax.Array | int
    patience: int = 4
    """Steps without progress, near the level of rounding, after which none is expected."""

    def is_near(self, residual: jax.Array) -> jax.Array:
        return residual <= jnp.maximum(self.tol, NEAR)


class Progress(NamedTuple):
    best: Solution
    stalled: jax.Array
    done: jax.Array

    def after(
        self, found: Solution, rounding: jax.Array, noise: jax.Array, goal: Goal, smooth: bool
    ) -> "Progress":
        """With one more iterate. `rounding` is that of its residual, and `noise` that of its f."""
        residual, steps = found.residual, self.best.steps + 1
        converged = (residual <= goal.tol) & (rounding <= goal.tol)
        found = found._replace(converged=converged, rounding=jnp.maximum(rounding, noise))
        gained = (residual < 0.7 * self.best.residual) | (residual > 100 * rounding)
        stalled = jnp.where(gained, 0, self.stalled + 1)
        # Far from the solution, the latest iterate is the best.
        better = (residual <= self.best.residual) | ~goal.is_near(self.best.residual)
        best = self.best.replaced_if(better, found)._replace(steps=steps)
        summing = max(2, len(found.f) ** 0.5 / 10)  # A long sum rounds more than its terms do.
        done = residual <= jnp.clip(summing * rounding, goal.aim, goal.tol)
        done |= stalled >= jnp.where(best.converged & smooth, 1, goal.patience)
        done |= (steps >= _SETTLED) & ~goal.is_near(residual) & (noise > NEAR)
        return Progress(best, stalled, done | (steps >= goal.max_steps) | jnp.isnan(noise))


def no_progress(alpha: jax.Array, f: jax.Array) -> Progress:
    best = no_solution(f)._replace(alpha=jnp.full_like(alpha, jnp.nan))
    return Progress(best, jnp.int32(0), jnp.bool(False))


def typical_sum(beta: jax.Array, sizes: jax.Array) -> jax.Array:
    """`(n, 1)`: the size of Kβ if its terms had random signs, for K's diagonal `sizes`."""
    return jnp.sqrt(sizes / beta.shape[1]) * norm(jnp.sqrt(sizes) * beta)


def relative(
    errors: list[jax.Array], f: jax.Array, beta: jax.Array, least: jax.Array, used: jax.Array
) -> list[jax.Array]:
    """The largest of each of the `errors`, relative to how much f varies, or to `least`."""
    # Rows are weighted by |β|, so that an outlier with β = 0 does not loosen the tolerance.
    counts, f = jnp.abs(beta), jnp.where(used, f, 0)
    count, moment = over_all(total=[counts, counts * f])
    count = jnp.maximum(count, jnp.finfo(f.dtype).tiny)
    mean = moment / count
    spread = jnp.abs(f - mean)
    # The floor is for an f that is constant, or that cancels to 0.
    floor = jnp.maximum(jnp.abs(mean) / 30, least)
    scale = spread + jnp.maximum(jnp.vdot(counts, spread) / count, floor)
    ratios = [jnp.where(used & (error != 0), error / scale, 0) for error in errors]
    return over_all(largest=[jnp.where(jnp.isnan(ratio), jnp.inf, ratio) for ratio in ratios])
