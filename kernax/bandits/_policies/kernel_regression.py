"""A kernel regression that grows by one pull at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.bandits.arms import computed_once
from kernax._backend.bandits.triangles import Triangle, lower_times, times_lower, with_row
from kernax._core.inputs.arrays import ArrayLike, PyTree, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, where_rows
from kernax.kernels import Kernel
from kernax.kernels._internal import as_affine, gram, gram_diagonal

# The largest relative rounding of a pivot. The worst score of a run is off by ten times as much.
_COARSEST = 1.5e-3


class _Regression(NamedTuple):
    """A regression on the pulls so far. Its arrays have room for the horizon."""

    points: Points
    owners: jax.Array | None  # (horizon, n_arms): each point's arm, if each has its own regression.
    whitener: Triangle  # W = L⁻¹, for L Lᵀ = K + ridge I.
    targets: jax.Array  # W r
    size: jax.Array
    indices: jax.Array | None  # The arms' numbers, where they serve as the points.

    @classmethod
    def empty(cls, name: str, instead: str, room: int, like: Points) -> "_Regression":
        """For points like the rows of `like`."""
        require_room(f"{name} at horizon {room:,}", 3 * room**2, instead)
        points = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape[1:]), leaf.dtype), like)
        return cls(points, None, jnp.zeros((room, room)), jnp.zeros(room), jnp.int32(0), None)

    def whiten(self, kernel: Kernel, x: Points) -> jax.Array:
        """W k, `(horizon, len(x))`. The posterior mean is `targets` times it."""
        filled = jnp.arange(len(self.targets)) < self.size
        x = computed_once(x)
        # An empty row holds a real point meanwhile, since the kernel may not be defined at zeros.
        points = where_rows(filled, self.points, jax.tree.map(lambda leaf: leaf[:1], x))
        similarities = jnp.where(filled[None], gram(kernel, x, computed_once(points)), 0)
        return lower_times(self.whitener, similarities, self.size)

    def variances(
        self, kernel: Kernel, ridge: ArrayLike, x: Points, whitened: jax.Array
    ) -> jax.Array:
        """One for each column of `whitened`. They are NaN if rounding has swamped the ridge."""
        prior = gram_diagonal(kernel, x)
        if form := as_affine(kernel, x):
            # With features, it is the least ‖x - Xᵀβ‖² + ridge ‖β‖², in which nothing cancels.
            beta = times_lower(whitened.T, self.whitener, self.size)
            missed = form.features(x) - beta @ form.features(self.points)
            variances = jnp.sum(missed**2, axis=1) + ridge * jnp.sum(beta**2, axis=1)
        else:
            variances = prior - jnp.sum(whitened**2, axis=0)
        blur = jnp.finfo(prior.dtype).eps * prior
        definite = variances > -ridge / 2
        resolved = blur <= _COARSEST * (variances + ridge)
        return jnp.where(definite & resolved, jnp.maximum(variances, 0), jnp.nan)

    def add(
        self, kernel: Kernel, ridge: ArrayLike, x: Points, reward: jax.Array, arm: ArrayLike = None
    ) -> "_Regression":
        """With the one point in `x`, which belongs to `arm` if each has its own regression."""
        full = "The policy has learnt from as many pulls as the problem's horizon. Raise that."
        Checks().require(on_host(self.size) < len(self.targets), full)
        whitened, row, owners = self.whiten(kernel, x)[:, 0], self.size, self.owners
        if owners is not None:
            whitened *= owners[:, arm]
            owners = owners.at[row, arm].set(1)
        pivot = jnp.sqrt(self.variances(kernel, ridge, x, whitened[:, None])[0] + ridge)
        new_row = jnp.arange(len(whitened)) == row
        new_row -= times_lower(whitened[None], self.whitener, row)[0]
        targets = self.targets.at[row].set((reward - whitened @ self.targets) / pivot)
        return self._replace(
            points=jax.tree.map(lambda old, new: old.at[row].set(new[0]), self.points, x),
            owners=owners,
            whitener=with_row(self.whitener, row, new_row / pivot),
            targets=jnp.where(row < len(targets), targets, jnp.nan),  # There was no more room.
            size=row + 1,
        )


Regression = _Regression  # Files know it by the other name.


def map_whiteners(function: Callable[[Any], Triangle], tree: PyTree) -> PyTree:
    def apply(node: PyTree) -> PyTree:
        is_one = isinstance(node, _Regression)
        return node._replace(whitener=function(node.whitener)) if is_one else node

    return jax.tree.map(apply, tree, is_leaf=lambda node: isinstance(node, _Regression))
