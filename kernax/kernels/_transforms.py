"""Kernels that move or rescale the points of another, before or after its feature map."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import PyTree, any_traced, finite_rows, is_tracing, namespace
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.containers import column_names
from kernax._core.inputs.points import Points, as_points, count, require_alike
from kernax._core.inputs.schema import Invariance, columns_of
from kernax._core.inputs.weights import as_weights, clean_rows, replace_rows
from kernax._core.record import assemble, data, fields_of, static
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled
from kernax.kernels._algebra import require_kernel
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._gram.diagonal import usable_points
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.resolution import is_tolerable, report_rounding, resolution
from kernax.kernels._gram.shifts import for_differences, lowered
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._kernel import Change, Kernel, once_if_same, ones_for, with_float_points
from kernax.kernels._precomputed import as_quantities
from kernax.kernels._stationary import levels_of, with_levels


class Normalized(BlockKernel):
    """k(a, b) / √(k(a, a) k(b, b)), and 0 for a point whose k(a, a) is 0.

    >>> print(f"{kx.kernels.Normalized(kx.kernels.Linear())([2, 0], [3, 4]):.4f}")
    0.6000
    """

    kernel: Kernel

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        self.kernel._check_points(checks, name, x, ignored)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        rows, cols = self.kernel._prepare(x, y)
        of_x, of_y = once_if_same(self._inverse_norms, x, y)
        return (rows, of_x), (cols, of_y)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        return self.kernel._block(rows[0], cols[0]) * (rows[1][:, None] * cols[1][None, :])

    def _diagonal(self, x: Points) -> jax.Array:
        return jnp.sign(self._inverse_norms(x))

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        factors = self.kernel._factors(rows[0], cols[0])
        return factors and (factors[0] * rows[1][:, None], factors[1] * cols[1][:, None])

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return invariances(self.kernel, x)

    def _inverse_norms(self, x: Points) -> jax.Array:
        squared = self.kernel._diagonal(x)
        inverse = jnp.where(squared == 0, 0, jax.lax.rsqrt(jnp.where(squared == 0, 1, squared)))
        return jnp.where(squared < jnp.inf, inverse, jnp.nan)


class Centered(BlockKernel):
    """The kernel after the mean of the points `x` is subtracted in feature space.

    Each point that it meets costs one kernel value for each point in `x`.

    >>> kx.gram(kx.kernels.Centered(kx.kernels.Linear(), [1, 3]), [1, 5])
    Array([[ 1., -3.],
           [-3.,  9.]], dtype=float32)
    """

    kernel: Kernel
    x: Points = data()
    weights: Any = data(None, kw_only=True)
    _columns: tuple[Any, ...] = static((), kw_only=True)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"_columns": ()}

    def _set_by_data(self) -> Any:
        return self._columns if any(self._columns) else None

    def __post_init__(self) -> None:
        if any(columns := columns_of(self.x)):
            kernel = in_column_order(self.kernel, column_names(self.x))
            vars(self).update(_columns=columns, kernel=kernel)
        vars(self)["x"] = as_points("Centered.x", self.x)
        if self.weights is not None:
            vars(self)["weights"] = as_quantities("Centered.weights", self.weights)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        sample = self._sample(checks)
        if not any_traced(self) and not is_tracing():
            report_rounding("Centered", _blur(self.kernel, *sample), None)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        require_alike(name, x, "Centered.x", self.x)
        self.kernel._check_points(checks, name, x, ignored)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        kernel, shift = self._centering()
        rows, cols = kernel._prepare(x, y)
        of_x, of_y = once_if_same(shift, x, y)
        levels = [[level * ones_for(part) for level in levels_of(kernel)] for part in (x, y)]
        return (rows, of_x, levels[0]), (cols, of_y, levels[1])

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        # The levels are all that a block needs of the sample, so the compiler drops the rest.
        kernel = lowered(self.kernel, self.x, ones_for(self.x))
        kernel = with_levels(kernel, (level[:, None] for level in rows[2]))
        return kernel._block(rows[0], cols[0]) - (rows[1][:, None] + cols[1][None, :])

    def _diagonal(self, x: Points) -> jax.Array:
        kernel, shift = self._centering()
        return kernel._diagonal(x) - 2 * shift(x)

    def _sample(self, checks: Checks) -> tuple[Points, Any]:
        weights = as_weights(checks, self.weights, count(self.x), "Centered.weights")
        sample, _ = clean_rows(checks, "Centered.x", self.x, weights)
        self.kernel._check_points(checks, "Centered.x", sample, weights == 0)
        return sample, weights

    def _centering(self) -> tuple[Kernel, Callable[[Points], jax.Array]]:
        """A kernel k and a function s for which this one is k(a, b) - s(a) - s(b)."""
        sample, weights = self._sample(Checks())
        sample, usable = usable_points(self.kernel, sample)
        kernel, shares = for_differences(self.kernel, sample, weights), weights / weights.sum()

        def mean(points: Points) -> jax.Array:
            return Gram.between(kernel, points, sample).times(shares)

        blur = resolution(Gram.square(kernel, sample), sample, weights).blur(shares)
        sound = jnp.all(usable | (weights == 0)) & is_tolerable(blur)
        overall = nan_unless(sound, shares @ mean(sample))
        return kernel, lambda points: mean(points) - overall / 2


@compiled()
def _blur(kernel: Kernel, x: Points, weights: jax.Array) -> jax.Array:
    x, _ = usable_points(kernel, x)
    gram = Gram.square(for_differences(kernel, x, weights), x)
    return resolution(gram, x, weights).blur(weights / weights.sum())


class OnImages(BlockKernel):
    """A kernel on a function of each point."""

    kernel: Kernel

    def _images(self, x: Points) -> Points:
        raise NotImplementedError

    def _in_column_order(self, names: tuple[Any, ...]) -> Kernel:
        """`in_column_order`. Its own kernel meets other features."""
        return self

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        return self.kernel._prepare(*once_if_same(self._images, x, y))

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        return self.kernel._block(rows, cols)

    def _diagonal(self, x: Points) -> jax.Array:
        images = self._images(x)
        # A stationary kernel would give 1 even where the map is undefined.
        return jnp.where(finite_rows(images), self.kernel._diagonal(images), jnp.nan)

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        return self.kernel._factors(rows, cols)

    def _map_terms(self, change: Change, x: Points, weights: jax.Array) -> Kernel:
        images = self._images(x)
        images = replace_rows(finite_rows(images), images, weights)
        return self.replace(kernel=self.kernel._map_terms(change, images, weights))


class Mapped(OnImages):
    """k(fn(a), fn(b)), or k(fn(params, a), fn(params, b)): a deep kernel.

    `fn` maps one point, and is applied once a point. `params` are leaves that `grad` reaches.

    >>> kernel = kx.kernels.Mapped(kx.kernels.Linear(), lambda w, a: w * a, params=3.0)
    >>> jax.grad(lambda k: k(1.0, 2.0))(kernel).params
    Array(12., dtype=float32)
    """

    fn: Callable[..., Any]
    params: PyTree = None

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        if not callable(self.fn):
            raise TypeError(f"{name}.fn must be a function of one point, but is {self.fn!r:.80}.")

    def _images(self, x: Points) -> Points:
        fn = self.fn if self.params is None else functools.partial(self.fn, self.params)
        fn = with_float_points(fn, x, then=self.kernel._diagonal)
        name = "The output of Mapped.fn"
        images = as_points(name, jax.vmap(fn)(x))
        if any(map(_is_dict, jax.tree.leaves((self.kernel, images), _is_dict))):
            self.kernel._check_points(Checks(), name, images, np.True_)  # The names must match.
        return images


def _is_dict(part: Any) -> bool:
    return isinstance(part, dict)


def in_column_order(value: Any, columns: Any) -> Any:
    """A kernel or a parameter, with what names exactly these columns as a vector in their order."""
    if columns is None or isinstance(value, Centered):  # It has met the columns of its points.
        return value
    if isinstance(value, OnImages):
        return value._in_column_order(columns)
    if isinstance(value, Kernel) and is_ours(type(value)):
        fields = {name: in_column_order(v, columns) for name, v in fields_of(value).items()}
        return assemble(type(value), fields)
    if hasattr(value, "keys") and np.ndim(value) < 2 and set(value.keys()) == set(columns):
        entries = [value[column] for column in columns]
        return namespace(*entries).hstack(entries)
    return value
