"""Upper confidence bounds from kernel ridge regression."""

from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.record import positive
from kernax._core.transforms.compile import exact_products
from kernax.bandits._interface import Feedback, Problem, context_of
from kernax.bandits._policies.builtin import Maximizing
from kernax.bandits._policies.kernel_regression import Regression
from kernax.bandits._policies.linear import as_context, is_per_arm
from kernax.kernels import Kernel
from kernax.kernels._internal import require_kernel


def _candidates(state: Regression, context: PyTree) -> Points:
    """A point for each arm, or the one that they share."""
    if state.indices is not None:
        return state.indices
    context = as_context(context)
    return context if state.owners is None else jax.tree.map(lambda a: a[None], context)


class KernelUCB(Maximizing):
    """Plays the largest kᵀ(K + ridge I)⁻¹r + alpha √((k(x, x) - kᵀ(K + ridge I)⁻¹k) / ridge).

    K is the Gram matrix of the points played so far, r their rewards, and k their kernel values
    with an arm's point x. The context is used as in `LinUCB`, which this equals for a linear
    kernel. Without a context the points are the arms' numbers, which suits `Precomputed`. It is
    dense: a run holds horizon² numbers, of which step t reads t². For arms whose points do not
    change, `GPUCB` is cheaper. In float32 it refuses a `ridge` below about 10⁻⁴ k(x, x), which
    rounding would swamp.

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

    def _count_arms(self, state: Regression, feedback: Feedback) -> int:
        if state.owners is not None:
            return state.owners.shape[1]
        return count(self._candidates_of(state, feedback))

    def _candidates_of(self, state: Regression, feedback: Feedback) -> Points:
        return _candidates(state, context_of(self, feedback) if state.indices is None else None)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        super()._check(checks, name)
        checks.non_negative(f"{name}.alpha", self.alpha)

    def init(self, problem: Problem) -> Regression:
        room = self._require_horizon(problem)
        instead = "Use LinUCB on features of the kernel, or a shorter horizon."
        if problem.context is None:
            indices = jnp.arange(problem.n_arms)
            return Regression.empty("KernelUCB", instead, room, indices)._replace(indices=indices)
        context = as_context(problem.context)
        if is_per_arm(self, problem):
            return Regression.empty("KernelUCB", instead, room, context)
        state = Regression.empty(
            "KernelUCB", instead, room, jax.tree.map(lambda a: a[None], context)
        )
        return state._replace(owners=jnp.zeros((room, problem.n_arms)))

    def _indices(self, state: Regression, context: PyTree) -> jax.Array:
        x = _candidates(state, context)
        whitened = state.whiten(self.kernel, x)
        if state.owners is not None:  # W joins only points of one arm, so one product serves all.
            whitened *= state.owners
        widths = jnp.sqrt(state.variances(self.kernel, self.ridge, x, whitened) / self.ridge)
        return state.targets @ whitened + self.alpha * widths

    @exact_products
    def update(self, state: Regression, feedback: Feedback) -> Regression:
        x = self._candidates_of(state, feedback)
        if state.owners is None:
            x = rows_at(x, jnp.asarray(feedback.arm, np.int32)[None])
        return state.add(self.kernel, self.ridge, x, feedback.reward, feedback.arm)
