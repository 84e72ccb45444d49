"""The function of a fit with an intercept and a linear kernel, whose points may lie far from 0."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.fitted import on_model
from kernax._core.inputs.points import Points, count
from kernax._core.record import assemble
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import ShiftedLinear, diagonal_of, recentered, shift_of_origin
from kernax.rkhs._function import DRIFT, Function

# Up to this ratio of k(x, x) about 0 and about the points' mean, the plain sum loses little.
_NEAR = 16


class ZeroSum(Function):
    """A function whose coefficients sum to 0, so that it can be summed about its points' mean.

    About 0, the rounding of that sum would be multiplied by the square of their offset.
    """

    @on_model
    def _values(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        if not count(self.points):
            return super()._values(x, mesh=mesh)
        kernel, shift = _about_mean(self.kernel, self.points, self.coefficients)
        return assemble(Function, vars(self) | {"kernel": kernel})(x, mesh=mesh) - shift


def has_origin(kernel: Kernel) -> bool:
    """Whether `recentered` has moved the origin of a term of this kernel."""
    return any(map(_is_shifted, jax.tree.leaves(kernel, is_leaf=_is_shifted)))


def _is_shifted(part: Any) -> bool:
    return isinstance(part, ShiftedLinear)


@compiled()
def _about_mean(kernel: Kernel, x: Points, alpha: jax.Array) -> tuple[Kernel, jax.Array]:
    """The kernel to sum with, and the constant by which that sum is too large."""
    used = jnp.any(alpha.reshape(len(alpha), -1) != 0, axis=1)
    moved = recentered(kernel, x, jnp.where(used.any(), used, 1.0))
    plain, centred = (diagonal_of(k, x).max(where=used, initial=0) for k in (kernel, moved))
    # `replace` may have put in other coefficients.
    balanced = jnp.abs(alpha.sum(axis=0)) <= DRIFT * jnp.abs(alpha).sum(axis=0)
    moves = (plain > _NEAR * centred) & balanced.all()
    moved = jax.tree.map(
        lambda k: ShiftedLinear(moves * k.origin) if _is_shifted(k) else k,
        moved,
        is_leaf=_is_shifted,
    )
    return moved, shift_of_origin(moved, x, alpha, None)[None]
