"""Fitted support vector machines."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.sparse import transposed_times
from kernax._core.fitted import Fitted, is_anchored, on_model, sees_schema
from kernax._core.inputs.arrays import all_finite, as_size, is_traced, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import labels_at
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import exactly
from kernax._core.inputs.points import Points, as_rows, count, rows_at
from kernax._core.inputs.sparse import Sparse
from kernax._core.numerics.select import marked_first
from kernax._core.record import assemble, data
from kernax._core.status import (
    Info,
    Status,
    has_answer,
    nan_unless,
    require_finite_result,
    require_single,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import sum_over_shards, takes_any_axes, takes_mesh
from kernax._core.transforms.padding import Fill, on_new_points
from kernax.kernels import Kernel, Linear
from kernax.kernels._internal import Gram, check_points
from kernax.rkhs import Function
from kernax.rkhs._internal import ZeroSum, has_origin, is_eager
from kernax.svm import _one_vs_one
from kernax.svm._dual.audit import as_audited

# Up to this many multiply-adds, each pair of classes takes a whole column of coefficients. That
# wastes a millisecond at most, and is a far smaller program than one that goes class by class.
_LITTLE_WORK = 2**26


class Model(Fitted):
    """What every fitted machine holds. Its decision is `function(x) + intercept`.

    With more than two classes there are several machines, and each number below gains a last axis
    with an entry for each pair of classes, or for each class under one-vs-rest.
    """

    intercept: jax.Array
    objective: jax.Array
    """The dual objective as LIBSVM prints it: minimised, so the negative of the primal one."""
    primal_objective: jax.Array
    margin: jax.Array
    """1/‖f‖: for a classifier, the distance in feature space from the boundary to the margin."""
    support: jax.Array = data()
    """`(n,)`, whether each row has a non-zero coefficient."""
    slacks: jax.Array
    """How far each row lies on the wrong side of its margin, laid out as `dual_coefficients`."""
    info: Info
    """`steps` counts pair updates, and `residual` is the largest violation of optimality."""
    _expansion: Function
    _recentered: Kernel
    """A kernel that rounds less, and gives the same decisions with `_offset` as the intercept."""
    _offset: jax.Array
    _labels: Any = data()
    """The rows' places among the classes under one-vs-one, and otherwise None."""

    _per_row: ClassVar = {"support": Fill.ZEROS, "slacks": Fill.ZEROS, "_labels": Fill.ZEROS}

    @property
    def dual_coefficients(self) -> jax.Array:
        """Each row's signed multiplier, yᵢαᵢ or αᵢ - αᵢ*: `(n,)`, or `(n, n_classes)`.

        Under one-vs-one, entry [i, c] belongs to the machine between row i's class and class c.
        """
        return self._expansion.coefficients

    @property
    def function(self) -> Function:
        """The decision without its intercept, with one output for each machine."""
        function = self._expansion
        if self._labels is not None:
            n, machines = len(self.support), self.intercept.size
            what = f"A function of {n:,} points for each of {machines:,} pairs of classes"
            require_room(what, 3 * n * machines, "Use machine_decisions or dual_coefficients.")
            function = function.replace(coefficients=_by_pair(function.coefficients, self._labels))
        return assemble(ZeroSum, vars(function)) if has_origin(self._recentered) else function

    @property
    def duality_gap(self) -> jax.Array:
        """A bound on how far either objective is from its optimum."""
        return self.primal_objective + self.objective

    @property
    @sees_schema
    def w(self) -> jax.Array:
        """A linear kernel's primal weights: `(d,)`, or `(d, n_machines)`."""
        require_single(self.info)
        if type(self._expansion.kernel) is not Linear:
            raise AttributeError(
                f"w exists for Linear() alone, but the kernel is {self._expansion.kernel}. "
                "Use model.function."
            )
        if is_anchored(self):  # With the digits that `intercept` rests on.
            parts = self.function._slopes()
            return namespace(*parts).concatenate(parts)
        return _weights(self)

    _anchored = ("intercept",)

    def _about_zero(self) -> dict[str, Any]:
        return {"intercept": exactly(vars(self)["intercept"]) - self.function._at_origin()}

    def decision_function(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The `(m,)` decisions for new points."""
        return self._on_points(x, "machines", mesh=mesh)

    @takes_any_axes
    def compact(self, *, size: int | None = None) -> Self:
        """The same model with only its support vectors, padded to `size` rows if that is given.

        A traced model needs `size`, and becomes `INVALID_INPUT` if its support is larger.
        """
        require_single(self.info)
        checks, n_support = Checks(), on_host(self.support).sum()
        if size is None and is_traced(n_support):
            raise TypeError("compact needs size= when the model is traced: shapes are static.")
        size = as_size("size", n_support if size is None else size, minimum=0)
        checks.require(
            n_support <= size,
            lambda: f"size must be at least the {n_support} support vectors, but is {size}.",
        )
        return _compact(self, size, checks.valid)

    @takes_mesh
    def _on_points(self, x: Points, output: str, *, mesh: Mesh | None = None) -> jax.Array:
        require_single(self.info)
        x, finite = check_points(self._expansion.kernel, "x", x, like=self._expansion.points)
        each = {"machines": self.intercept.size, "classes": int(np.prod(self.slacks.shape[1:]))}
        what = f"{count(x):,} rows of {each.get(output, 1):,} decisions"
        require_room(what, count(x) * each.get(output, 1), "Pass fewer points at a time.")
        options = output, is_eager(self._expansion, x), mesh
        values, sound = on_new_points(_outputs, self, x, finite, *options)
        require_finite_result("The model", sound)
        return values

    def _finish(self, decisions: jax.Array, output: str) -> jax.Array:
        """The `output` that follows from the machines' decisions."""
        return decisions


class Regressor(Model):
    """The result of `svr` and `nu_svr`."""

    # Not last, where a checkpoint that is read leaf by leaf could drop it unnoticed.
    _origin: Any = data(default=None, kw_only=True)
    """The `TargetOrigin`, if one was needed. `intercept` includes it, and `_offset` does not."""
    epsilon: jax.Array
    """The half-width of the tube, which `nu_svr` finds."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return super()._from_version1({"_origin": None} | fields)

    def decision_function(self, x: Points, *, mesh: Mesh | None = None) -> Any:
        """The `(m,)` predicted values."""
        values = self._on_points(x, "machines", mesh=mesh)
        return values if self._origin is None else self._origin.added_to(values)

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> Any:
        """The `(m,)` predicted values: in NumPy's float64, if the targets' differences need it."""
        return self.decision_function(x, mesh=mesh)


class OneClass(Model):
    """The result of `one_class`."""

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """1 for a point inside the estimated support, and -1 for an outlier."""
        return self._on_points(x, "labels", mesh=mesh)

    def _finish(self, decisions: jax.Array, output: str) -> jax.Array:
        if output != "labels":
            return decisions
        return (decisions > 0).astype(np.int32) - (decisions <= 0)  # 0 for NaN.


class Classifier(Model):
    """The result of `svc` and `nu_svc`."""

    classes: Any = data()
    """The labels, in sorted order."""

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> Any:
        """The `(m,)` predicted labels."""
        return labels_at(self.classes, self._on_points(x, "labels", mesh=mesh))

    def decision_function(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """`(m,)` for two classes, positive for the larger. Otherwise `(m, n_classes)`.

        Under one-vs-one these are votes, with ties broken by the summed decisions. Their argmax
        is the prediction.
        """
        return self._on_points(x, "classes", mesh=mesh)

    def machine_decisions(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The decision of each binary machine, `function(x) + intercept`.

        Under one-vs-one the columns are the pairs of classes (0, 1), (0, 2), ..., (1, 2), ...,
        each positive for its larger class.
        """
        return self._on_points(x, "machines", mesh=mesh)

    def _finish(self, decisions: jax.Array, output: str) -> jax.Array:
        if output != "machines" and self._labels is not None:
            decisions = _one_vs_one.votes(decisions, len(self.classes))
        if output != "labels":
            return decisions
        if decisions.ndim == 1:
            return jnp.where(jnp.isfinite(decisions), (decisions > 0).astype(np.int32), -1)
        return jnp.where(jnp.isfinite(decisions).all(axis=1), decisions.argmax(axis=1), -1)


_by_pair = compiled()(_one_vs_one.by_pair)


@on_model
@compiled()
def _weights(model: Model) -> jax.Array:
    x = as_rows(model._expansion.points)
    if isinstance(x, Sparse):
        return transposed_times(x, model.function.coefficients)
    features, _ = Gram.between(model._recentered, x, x).factors() or (x, x)
    if model._labels is None:
        return features.T @ model.dual_coefficients
    return _one_vs_one.sum_by_pair(features, model.dual_coefficients, model._labels)


@compiled("output", "skip_zeros", "mesh")
def _outputs(
    model: Model, x: Points, finite: Any, output: str, skip_zeros: bool, mesh: Mesh | None
) -> tuple[jax.Array, Any]:
    expansion = model._expansion.replace(kernel=model._recentered)

    def finish(sums: jax.Array) -> tuple[jax.Array, jax.Array]:
        decisions = sums + model._offset[None]
        sound = jnp.isfinite(decisions).all(axis=range(1, decisions.ndim))
        return model._finish(decisions, output), sound

    labels = model._labels
    if labels is not None and max(count(x), 64) * len(labels) * len(model._offset) <= _LITTLE_WORK:
        table = _one_vs_one.by_pair(expansion.coefficients, labels)
        expansion, labels = expansion.replace(coefficients=table), None
    if not count(x) or not count(expansion.points):
        values, sound = finish(jnp.zeros((count(x), *model._offset.shape)))
    elif labels is None:
        gram = as_audited(expansion.kernel, x, expansion.points, mesh)
        sums = (gram.times_sparse if skip_zeros else gram.times)(expansion.coefficients)
        usable = jnp.reshape(finite & all_finite(expansion.points), (-1, *[1] * (sums.ndim - 1)))
        values, sound = finish(nan_unless(usable, sums))
    elif mesh is None:
        values, sound = _one_vs_one.map_pair_sums(finish, expansion, labels, x, finite, skip_zeros)
    else:

        def on_share(rows: Any, cols: Any, table: jax.Array, kernel: Kernel) -> jax.Array:
            (x, finite), part = rows, Function(kernel, cols[0], table)
            return _one_vs_one.map_pair_sums(lambda s: s, part, cols[1], x, finite, skip_zeros)

        rows, cols = (x, jnp.broadcast_to(finite, count(x))), (expansion.points, labels)
        sums = sum_over_shards(mesh, on_share, rows, cols, expansion.coefficients, expansion.kernel)
        values, sound = finish(sums)
    # A failed member of a batch has said so already, and gives NaN without another word.
    return values, sound.all() | ~has_answer(model.info)


@compiled("size")
def _compact(model: Any, size: int, valid: Any) -> Any:
    order, n_support = marked_first(model.support)
    support = jnp.arange(size) < n_support
    rows = jnp.where(support, rows_at(order, jnp.arange(size)), order[0])

    def kept(values: jax.Array) -> jax.Array:
        return (rows_at(values, rows).T * jnp.expand_dims(support, range(values.ndim - 1))).T

    expansion = model._expansion
    return model.replace(
        support=support,
        slacks=kept(model.slacks),
        info=model.info.replace(status=jnp.where(valid, model.info.status, Status.INVALID_INPUT)),
        _expansion=Function(
            expansion.kernel,
            rows_at(expansion.points, rows),
            nan_unless(valid, kept(expansion.coefficients)),
        ),
        _offset=nan_unless(valid, model._offset),
        _labels=rows_at(model._labels, rows),
    )
