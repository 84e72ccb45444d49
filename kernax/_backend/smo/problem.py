"""The dual problem and its optimality conditions.

    minimise ½ βᵀKβ - tᵀβ + ε‖β‖₁  subject to  lower ≤ β ≤ upper, and fixed sums of β.

The β are signed: a classifier's are yᵢαᵢ. With the scores s = t - Kβ, a feasible β is optimal when
each group has a threshold b that no variable could gain by crossing: s ∓ ε ≤ b for those that can
rise, and s ∓ ε ≥ b for those that can fall. The thresholds are the intercepts.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.passes import maxima, sums
from kernax._core.record import Record, data, static


class Problem(Record):
    targets: jax.Array = data()
    lower: jax.Array = data()
    upper: jax.Array = data()
    totals: tuple[jax.Array, ...] = data()
    """The sums of β: none, one over all variables, or one over `first` and one over the rest."""
    first: Any = data(default=None)
    """A mask that divides the variables into two groups, as the ν machines need."""
    epsilon: Any = data(default=None)
    relative: bool = static(default=False)
    """Whether the answer is divided by half the distance between the two thresholds."""

    def groups(self) -> list[Any]:
        """A mask for each threshold. Without a fixed sum there is one, and it is 0."""
        return [True] if self.first is None else [self.first, ~self.first]

    def by_group(self, values: jax.Array, other: Any) -> list[jax.Array]:
        """For each group, `values` with `other` in the place of the other group's."""
        if self.first is None:
            return [values]
        return [jnp.where(group, values, other) for group in self.groups()]

    def per_row(self, values: Any) -> jax.Array:
        """Each variable's value, from one for each group."""
        return values[0] if self.first is None else jnp.where(self.first, values[0], values[1])

    def rising(self, beta: jax.Array, scores: jax.Array, slack: Any = 0) -> jax.Array:
        """The gain in raising each variable of LIBSVM's I_up, which are not at the top. Else -∞."""
        if self.epsilon is not None:
            scores = scores - jnp.where(beta >= -slack, self.epsilon, -self.epsilon)
        return jnp.where(beta < self.upper - slack, scores, -jnp.inf)

    def falling(self, beta: jax.Array, scores: jax.Array, slack: Any = 0) -> jax.Array:
        """The loss in lowering each variable of LIBSVM's I_low, not at the bottom. Else ∞."""
        if self.epsilon is not None:
            scores = scores - jnp.where(beta > slack, self.epsilon, -self.epsilon)
        return jnp.where(beta > self.lower + slack, scores, jnp.inf)

    def box(self, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Where a step must stop below and above: at the bound, or at the kink of ε|β|."""
        if self.epsilon is None:
            return self.lower, self.upper
        return jnp.where(beta > 0, 0, self.lower), jnp.where(beta < 0, 0, self.upper)

    def extremes(self, rising: jax.Array, falling: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each group's largest gain and smallest loss."""
        peaks = maxima(*self.by_group(rising, -jnp.inf), *self.by_group(-falling, -jnp.inf))
        half = len(peaks) // 2
        return jnp.stack(peaks[:half]), -jnp.stack(peaks[half:])

    def gap_and_midpoints(self, top: jax.Array, bottom: jax.Array) -> tuple[jax.Array, jax.Array]:
        """LIBSVM's criterion, and thresholds halfway between the extremes or at the finite one."""
        if not self.totals:
            return (jnp.maximum(top, 0) - jnp.minimum(bottom, 0))[0], jnp.zeros_like(top)
        high, low = (jnp.where(jnp.isfinite(end), end, 0) for end in (top, bottom))
        both = jnp.isfinite(top) & jnp.isfinite(bottom)
        return jnp.maximum(top - bottom, 0).max(), (high + low) / (1 + both)

    def free(self, beta: jax.Array) -> jax.Array:
        """The variables strictly inside their box, and not at the kink."""
        slack = _drift(beta)
        inside = (beta > self.lower + slack) & (beta < self.upper - slack)
        return inside if self.epsilon is None else inside & (jnp.abs(beta) > slack)

    def thresholds(self, beta: jax.Array, scores: jax.Array) -> jax.Array:
        """As in LIBSVM: the mean over a group's free variables, or else the midpoint."""
        if not self.totals:
            return jnp.zeros(1, beta.dtype)
        slack, free = _drift(beta), self.free(beta)
        rising, falling = self.rising(beta, scores, slack), self.falling(beta, scores, slack)
        middle = self.gap_and_midpoints(*self.extremes(rising, falling))[1]
        shifts = self.by_group(jnp.where(free, rising - self.per_row(middle), 0), 0)
        totals = sums(*shifts, *self.by_group(free.astype(beta.dtype), 0))
        means = [a / jnp.maximum(b, 1) for a, b in zip(totals, totals[len(shifts) :], strict=False)]
        return middle + jnp.stack(means)

    def unit(self, thresholds: jax.Array) -> Any:
        """What the answer is divided by."""
        return (thresholds[1] - thresholds[0]) / 2 if self.relative else 1.0

    def feasible(self, beta: jax.Array) -> jax.Array:
        """`beta` clipped to the box, with the first variables moved until the sums are right."""
        nearly = 1 - 100 * jnp.finfo(beta.dtype).eps  # A rescaled start misses its bounds a little.
        beta = jnp.where(beta > nearly * self.upper, self.upper, beta)
        beta = jnp.where(beta < nearly * self.lower, self.lower, beta)
        if not self.totals:
            return beta
        groups = zip(self.totals, self.by_group(beta, 0), strict=True)
        missing = self.per_row([total - members.sum() for total, members in groups])
        bound = jnp.where(missing > 0, self.upper, self.lower)
        room = jnp.abs(bound - beta)
        earlier = [jnp.cumsum(jnp.pad(rooms[:-1], (1, 0))) for rooms in self.by_group(room, 0)]
        wanted = jnp.abs(missing) - self.per_row(earlier)
        wanted = jnp.where(wanted > _drift(beta), wanted, 0)
        return jnp.where(wanted >= room, bound, beta + jnp.sign(missing) * wanted)

    def with_fixed(self, fixed: jax.Array, beta: jax.Array) -> "Problem":
        """The problem in which the variables `fixed` cannot leave `beta`."""
        lower, upper = (jnp.where(fixed, beta, bound) for bound in (self.lower, self.upper))
        return self.replace(lower=lower, upper=upper)

    def rows(self, take: Callable[[jax.Array], jax.Array]) -> "Problem":
        """The problem with `take` applied to everything that has one entry a variable."""
        fields = ("targets", "lower", "upper", "first")
        return self.replace(**{name: jax.tree.map(take, getattr(self, name)) for name in fields})


def _drift(beta: jax.Array) -> jax.Array:
    """How far from its bound the rounding of many steps can leave a variable."""
    return 16 * jnp.finfo(beta.dtype).eps * maxima(jnp.abs(jax.lax.stop_gradient(beta)))[0]
