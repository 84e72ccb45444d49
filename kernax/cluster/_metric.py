"""Dissimilarities, in the form of kernels so that they share the Gram operator."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import safe_sqrt
from kernax._backend.distances import manhattan_distances, prepare_vectors, squared_distances
from kernax._backend.sparse import directions
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, as_row_pair, blank_row, count
from kernax._core.inputs.sparse import Sparse
from kernax._core.inputs.weights import as_weights
from kernax._core.record import data, map_records, static
from kernax.cluster._inputs import check_vectors, require_distances
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    Sample,
    check_domain,
    check_points,
    check_sample,
    diagonal_of,
    recentered,
)

MetricLike: TypeAlias = str | Kernel | Callable[[Any, Any], jax.Array]

NAMES = ("euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed")

TOO_CLOSE = (
    "The points are so close in the kernel's feature space that rounding hides their distances. "
    "Shorten its lengthscale, rescale the data or use jax_enable_x64."
)


class Metric(Kernel):
    """Its values are dissimilarities."""

    def _between(self, x: Points, y: Points) -> Gram:
        """Those from each point in `x` to each in `y`."""
        return Gram.between(self, x, y)

    def _to_themselves(self, x: Points) -> jax.Array:
        return jnp.zeros(count(x), float_dtype())

    def _rounding(self, x: Points, distances: jax.Array) -> jax.Array | None:
        """The errors in `(n,)` distances from the points to others, if they can be large."""
        return None

    def _check_new(self, x: Points, like: Points) -> tuple["Metric", Points, Any]:
        """The metric to use from new points, the points, and which of them are sound."""
        return self, *check_points(self, "x", x, like=like)

    def _without_data(self) -> "Metric":
        """What a model must keep of it."""
        return self


class _OnVectors(Metric):
    name: str = static()

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        x, y = (as_matrix(x), as_matrix(y)) if self.name == "manhattan" else as_row_pair(x, y)
        if self.name == "cosine":  # 1 - cos cancels, but half the squared chord does not.
            x, y = directions(x), directions(y)
        return (x, y) if self.name == "manhattan" else prepare_vectors(x, y)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        if self.name == "manhattan":
            return manhattan_distances(rows, cols)
        squared = squared_distances(rows, cols)
        if self.name == "euclidean":
            return safe_sqrt(squared)
        return squared / 2 if self.name == "cosine" else squared

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        if self.name == "cosine":
            require_directions(checks, name, x, ignored)


def require_directions(checks: Checks, name: str, x: Points, ignored: Any) -> None:
    directed = ignored
    for leaf in map(on_host, jax.tree.leaves(map_records(lambda rows: rows.values, x, Sparse))):
        directed = (leaf != 0).any(axis=tuple(range(1, leaf.ndim))) | directed
    checks.require(
        directed,
        lambda: (
            f"Row {np.argmin(directed)} of {name} is zero, and has no cosine with any other. "
            "Remove it, or choose another metric."
        ),
    )


class _Table(Metric):
    """The points are row and column numbers."""

    matrix: Any = data()

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return jnp.asarray(self.matrix).at[rows[:, None], cols[None, :]].get(mode="clip")

    def _to_themselves(self, x: Points) -> jax.Array:
        return jnp.asarray(self.matrix)[x, x]

    def _without_data(self) -> Metric:
        return _Table(blank_row(self.matrix))

    def _check_new(self, x: Points, like: Points) -> tuple[Metric, Points, Any]:
        x, n = on_host(_as_distances(x)), self.matrix.shape[1]
        if x.ndim != 2 or x.shape[1] != n:
            raise ValueError(
                f'With metric="precomputed", x must hold the (m, {n}) distances from the new '
                f"points to the fitted ones, but has shape {x.shape}."
            )
        return _Table(x), np.arange(len(x), dtype=np.int32), np.True_


class _InFeatureSpace(Metric):
    """‖φ(a) - φ(b)‖."""

    kernel: Kernel

    def _between(self, x: Points, y: Points) -> Gram:
        # The root would magnify the small absolute error that suits a kernel's own values.
        gram = Gram.between(self.kernel, x, y).with_relative_accuracy()
        return gram.view(_as_distance, diagonal_of(self.kernel, x), diagonal_of(self.kernel, y))

    def _rounding(self, x: Points, distances: jax.Array) -> jax.Array:
        # Rounding matters only between close points, and their norms are alike.
        noise = _noise(2 * jnp.abs(diagonal_of(self.kernel, x)))
        return jnp.where(noise > 0, noise / (2 * distances + jnp.sqrt(noise)), 0)

    def _recenter(self, x: Points, weights: jax.Array) -> Kernel:
        return self.replace(kernel=recentered(self.kernel, x, weights))

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        check_domain(checks, self.kernel, name, x, ignored)


def _as_distance(values: jax.Array, of_rows: jax.Array, of_cols: jax.Array) -> jax.Array:
    norms = of_rows[:, None] + of_cols[None, :]
    squared = norms - 2 * values
    distances = safe_sqrt(jnp.where(squared <= _noise(norms), 0, squared))
    # Only an indefinite kernel goes this far below 0. Callers refuse a negative distance.
    return jnp.where(squared < -1e-3 * jnp.abs(norms), -1, distances)


def _noise(norms: jax.Array) -> jax.Array:
    """The error of k(a, a) + k(b, b) - 2 k(a, b), given the sum of its first two terms."""
    return 4 * jnp.finfo(norms.dtype).eps * norms


class _Pairwise(Metric):
    function: Callable[[Any, Any], jax.Array]

    def __call__(self, a: Any, b: Any) -> jax.Array:
        return self.function(a, b)

    def _to_themselves(self, x: Points) -> jax.Array:
        return diagonal_of(self, x)


def check_metric(
    checks: Checks, metric: MetricLike, x: Points, weights: ArrayLike | None
) -> tuple[Any, Sample]:
    """A `Metric`, and the weighted points to use it on."""
    result: Metric
    if isinstance(metric, Kernel):
        return _InFeatureSpace(metric), check_sample(checks, metric, x, weights)
    if callable(metric) and not isinstance(metric, type):
        result = _Pairwise(metric)
        return result, check_sample(checks, result, x, weights)
    if not isinstance(metric, str) or metric not in NAMES:
        raise ValueError(
            f"metric must be one of {NAMES}, a kernel or a function of two points, "
            f"but is {metric!r:.80}."
        )
    if metric == "precomputed":
        return _check_table(checks, x, weights)
    result, sample = _OnVectors(metric), check_vectors(checks, x, weights)
    check_domain(checks, result, "x", sample.x, sample.weights == 0)
    if metric.endswith("euclidean"):
        require_distances(checks, f"The metric {metric!r}", sample)
    return result, sample


def _as_distances(x: ArrayLike) -> Any:
    if hasattr(x, "tocoo"):
        raise TypeError("x must be a dense distance matrix: a missing entry would count as 0.")
    return as_real("x", x)


def _check_table(checks: Checks, x: ArrayLike, weights: ArrayLike | None) -> tuple[Metric, Sample]:
    x = _as_distances(x)
    if x.ndim != 2 or x.shape[0] != x.shape[1] or not x.size:
        raise ValueError(
            f'With metric="precomputed", x must be a square distance matrix, '
            f"but has shape {x.shape}."
        )
    given, weights = weights, as_weights(checks, weights, len(x))
    entries = on_host(x)
    if given is not None:
        removed = weights == 0
        entries = namespace(x, weights).where(removed[:, None] | removed[None], 0, entries)
    checks.non_negative("x", entries)
    return _Table(x), Sample(np.arange(count(x), dtype=np.int32), weights, np.True_)
