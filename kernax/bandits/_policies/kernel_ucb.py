"""Upper confidence bounds from kernel ridge regression."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at, where_rows
from kernax._core.record import positive
from kernax._core.transforms.compile import exact_products
from kernax.bandits._interface import Choice, Feedback, Problem, context_of
from kernax.bandits._policies.builtin import Builtin
from kernax.bandits._policies.linear import as_context, is_per_arm
from kernax.bandits._random.draws import random_argmax
from kernax.kernels import Kernel
from kernax.kernels._internal import as_affine, gram, gram_diagonal, require_kernel

# The largest relative rounding of a pivot. The worst score of a run is off by ten times as much.
_COARSEST = 1.5e-3


class _Regression(NamedTuple):
    """A regression on the pulls so far. Its arrays have room for the horizon."""

    points: Points
    owners: jax.Array | None  # (horizon, n_arms): each point's arm, if each has its own regression.
    whitener: jax.Array  # W = L⁻¹, for L Lᵀ = K + ridge I.
    targets: jax.Array  # W r
    size: jax.Array
    indices: jax.Array | None  # The arms' numbers, where they serve as the points.

    def candidates(self, context: PyTree) -> Points:
        if self.indices is not None:
            return self.indices
        context = as_context(context)
        return context if self.owners is None else jax.tree.map(lambda a: a[None], context)


class KernelUCB(Builtin):
    """Plays the largest kᵀ(K + ridge I)⁻¹r + alpha √((k(x, x) - kᵀ(K + ridge I)⁻¹k) / ridge).

    K is the Gram matrix of the points played so far, r their rewards, and k their kernel values
    with an arm's point x. The context is used as in `LinUCB`, which this equals for a linear
    kernel. Without a context the points are the arms' numbers, which suits `Precomputed`. It is
    dense: a run holds horizon² numbers, and each step reads them. In float32 it refuses a `ridge`
    below about 10⁻⁴ k(x, x), which rounding would swamp.

    Valko, Korda, Munos, Flaounas and Cristianini (2013), Finite-time analysis of kernelised
    contextual bandits.

    >>> kx.bandits.KernelUCB(kx.kernels.Linear(), alpha=0.5)
    KernelUCB(kernel=Linear(), alpha=0.5, ridge=1.0)
    """

    kernel: Kernel
    alpha: ArrayLike = field(default=1.0, kw_only=True)
    ridge: ArrayLike = positive(default=1.0, kw_only=True)

    _rounding = (
        "Rounding has swamped the ridge, which is too small beside the kernel's values, or the "
        "kernel is indefinite. Standardise the contexts, raise ridge, or enable jax_enable_x64."
    )

    def _count_arms(self, state: _Regression, feedback: Feedback) -> int:
        if state.owners is not None:
            return state.owners.shape[1]
        return count(self._candidates_of(state, feedback))

    def _candidates_of(self, state: _Regression, feedback: Feedback) -> Points:
        return state.candidates(context_of(self, feedback) if state.indices is None else None)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        super()._check(checks, name)
        checks.non_negative(f"{name}.alpha", self.alpha)

    def init(self, problem: Problem) -> _Regression:
        room = self._require_horizon(problem)
        instead = "Use LinUCB on features of the kernel, or a shorter horizon."
        require_room(f"KernelUCB at horizon {room:,}", 3 * room**2, instead)
        indices = jnp.arange(problem.n_arms) if problem.context is None else None
        per_arm = indices is not None or is_per_arm(self, problem)

        def space(leaf: jax.Array) -> jax.Array:
            return jnp.zeros((room, *leaf.shape[per_arm:]), leaf.dtype)

        return _Regression(
            points=jax.tree.map(space, as_context(problem.context) if indices is None else indices),
            owners=None if per_arm else jnp.zeros((room, problem.n_arms)),
            whitener=jnp.zeros((room, room)),
            targets=jnp.zeros(room),
            size=jnp.int32(0),
            indices=indices,
        )

    def _similarities(self, state: _Regression, x: Points) -> jax.Array:
        """`(horizon, len(x))`, with zeros for the rows that are still empty."""
        filled = jnp.arange(len(state.targets)) < state.size
        # An empty row holds a real point meanwhile, since the kernel may not be defined at zeros.
        points = where_rows(filled, state.points, jax.tree.map(lambda leaf: leaf[:1], x))
        return jnp.where(filled[:, None], gram(self.kernel, points, x), 0)

    def _variances(self, state: _Regression, x: Points, whitened: jax.Array) -> jax.Array:
        """One for each column Wk of `whitened`. They are NaN if rounding has swamped the ridge."""
        prior = gram_diagonal(self.kernel, x)
        if form := as_affine(self.kernel, x):
            # With features, it is the least ‖x - Xᵀβ‖² + ridge ‖β‖², in which nothing cancels.
            beta = whitened.T @ state.whitener
            missed = form.features(x) - beta @ form.features(state.points)
            variances = jnp.sum(missed**2, axis=1) + self.ridge * jnp.sum(beta**2, axis=1)
        else:
            variances = prior - jnp.sum(whitened**2, axis=0)
        blur = jnp.finfo(prior.dtype).eps * prior
        definite = variances > -self.ridge / 2
        resolved = blur <= _COARSEST * (variances + self.ridge)
        return jnp.where(definite & resolved, jnp.maximum(variances, 0), jnp.nan)

    @exact_products
    def select(self, key: jax.Array, state: _Regression, context: PyTree) -> Choice[_Regression]:
        x = state.candidates(context)
        whitened = state.whitener @ self._similarities(state, x)
        if state.owners is not None:  # W joins only points of one arm, so one product serves all.
            whitened *= state.owners
        widths = jnp.sqrt(self._variances(state, x, whitened) / self.ridge)
        return random_argmax(key, state.targets @ whitened + self.alpha * widths), state

    @exact_products
    def update(self, state: _Regression, feedback: Feedback) -> _Regression:
        full = "KernelUCB has learnt from as many pulls as the problem's horizon. Raise that."
        Checks().require(on_host(state.size) < len(state.targets), full)
        x, row, owners = self._candidates_of(state, feedback), state.size, state.owners
        if owners is None:
            x = rows_at(x, jnp.asarray(feedback.arm, np.int32)[None])
        whitened = state.whitener @ self._similarities(state, x)[:, 0]
        if owners is not None:
            whitened *= owners[:, feedback.arm]
            owners = owners.at[row, feedback.arm].set(1)
        pivot = jnp.sqrt(self._variances(state, x, whitened[:, None])[0] + self.ridge)
        new_row = (jnp.arange(len(whitened)) == row) - whitened @ state.whitener
        targets = state.targets.at[row].set((feedback.reward - whitened @ state.targets) / pivot)
        return state._replace(
            points=jax.tree.map(lambda old, new: old.at[row].set(new[0]), state.points, x),
            owners=owners,
            whitener=state.whitener.at[row].set(new_row / pivot),
            targets=jnp.where(row < len(targets), targets, jnp.nan),  # There was no more room.
            size=row + 1,
        )
