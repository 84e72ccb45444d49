"""A fitted kernel ridge regression."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.fitted import Fitted
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import exactly
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.weights import without_removed
from kernax._core.record import assemble, data
from kernax._core.status import Info, has_answer, nan_unless, require_finite_result, require_single
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import Fill, on_new_points
from kernax.kernels import Kernel
from kernax.kernels._internal import check_points, shift_of_origin
from kernax.linalg._internal import Operator, by_row
from kernax.regression._ridge.problem import Problem, zero_sum
from kernax.rkhs import Function
from kernax.rkhs._internal import ZeroSum, evaluate, has_origin


class KernelRidge(Fitted):
    """The result of `kernel_ridge` or `nystrom_ridge`. It predicts `function(x) + intercept`."""

    function: Function
    intercept: jax.Array
    """One number for each output, which is 0 unless an intercept was asked for."""
    info: Info
    _recentered: Kernel
    """A kernel that rounds less, and gives the same predictions with `_offset` as the intercept."""
    _offset: jax.Array
    _origin: Any = data(default=None)
    """Of a function on the axes: the point at which the prediction is `_offset` + `function(0)`."""
    _dual: Any = data(default=None)
    """α, if `function` is on the axes in the place of the rows."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        fields = super()._from_version1(fields)
        return {"_origin": None, "_dual": None} | fields

    @property
    def coefficients(self) -> jax.Array:
        """α, with a row for each fitted point, or for each centre of `nystrom_ridge`."""
        return self.function.coefficients if self._dual is None else self._dual

    _anchored = ("intercept",)
    _per_row: ClassVar = {"_dual": Fill.ZEROS}

    def _about_zero(self) -> dict[str, Any]:
        return {"intercept": exactly(vars(self)["intercept"]) - self.function._at_origin()}

    @takes_mesh
    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The `(m,)` or `(m, k)` values at new points, shared out over `mesh` if one is given."""
        require_single(self.info)
        x, finite = check_points(self.function.kernel, "x", x, like=self.function.points)
        require_room_for_values(x, self._offset.shape)
        model = assemble(KernelRidge, vars(self) | {"_dual": None})  # It would fix the size.
        values, sound = on_new_points(_predict, model, x, finite, mesh)
        require_finite_result("The model", sound)
        return values


@compiled("mesh")
def _predict(model: KernelRidge, x: Points, finite: Any, mesh: Mesh | None) -> tuple[Any, Any]:
    function = model.function.replace(kernel=model._recentered)
    if model._origin is not None:
        x = as_matrix(x) - model._origin[None]
    values, sound = evaluate(function, x, finite, skip_zeros=False, mesh=mesh)
    # A failed fit has its status, and what it predicts is no fault of the kernel.
    return values + model._offset[None], sound | ~has_answer(model.info)


def require_room_for_values(x: Points, outputs: tuple[int, ...]) -> None:
    m, k = count(x), math.prod(outputs)
    require_room(f"Predicting {k:,} outputs at {m:,} points", m * k, "Pass fewer points at a time.")


def make_model(
    kernel: Kernel,
    working: Kernel,
    problem: Problem,
    alpha: jax.Array,
    info: Info,
    multiply: Operator | None,
    mesh: Mesh | None = None,
) -> KernelRidge:
    """The model that predicts Σ αᵢ working(·, xᵢ) + b. `working` may be recentred.

    For an intercept, α solves the centred system and `multiply` is the product with K uncentred.
    """
    x, offset = without_removed(problem.x, problem.weights), problem.level
    if multiply is not None:
        alpha = zero_sum(alpha, problem.shares)
        offset -= jnp.sum(by_row(problem.shares, multiply(alpha)), axis=0)
    alpha, offset = nan_unless(has_answer(info), (alpha, offset))
    intercept = offset + shift_of_origin(working, x, alpha, mesh)
    function = (ZeroSum if has_origin(working) else Function)(kernel, x, alpha)
    return KernelRidge(function, intercept, info, working, offset)
