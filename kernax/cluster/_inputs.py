"""The checks of vectors, centres and labels that functions make on entry."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_size,
    finite_rows,
    float_dtype,
    is_traced,
    namespace,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import as_column
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import require_distinct
from kernax._core.inputs.points import (
    Points,
    as_points,
    count,
    read_points,
    require_finite_rows,
    split_parts,
)
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.status import require_accuracy
from kernax.kernels._internal import Sample


def check_vectors(checks: Checks, x: Points, weights: ArrayLike | None, name: str = "x") -> Sample:
    given = read_points(name, x)
    x = as_points(name, given)
    weights = as_weights(checks, weights, count(x))
    if len(parts := split_parts(given)[0]) == 1:  # Another part might tell the rows apart.
        require_distinct(name, parts[0], weights)
    x, kept = clean_rows(checks, name, x, weights)
    return Sample(x, weights, kept)


def require_distances(checks: Checks, name: str, sample: Sample) -> None:
    """Refuse points that differ, but by so little that their squared distances underflow."""
    least = 1e3 * np.finfo(float_dtype()).tiny ** 0.5
    leaves = [leaf for leaf in jax.tree.leaves(sample.x) if leaf.size]

    def extent(rows: slice) -> Any:
        xp, weights = namespace(*leaves, sample.weights), sample.weights[rows]
        parts = (xp.asarray(leaf)[rows].reshape(len(weights), -1) for leaf in leaves)
        points = xp.hstack([part.astype(float_dtype()) for part in parts])
        gaps = abs(points - points[weights.argmax()][None])
        return xp.where(weights[:, None] > 0, gaps, 0).max()

    if namespace(*leaves, sample.weights) is np and extent(slice(8)) >= least:
        return
    size = extent(slice(None))
    resolved = (size == 0) | ~(size < least)
    require_accuracy(name, resolved, "The points' squared distances underflow. Rescale them.")
    checks.require(resolved, "")


def require_memberships(n: int, k: int) -> None:
    what = f"A table of {n:,} rows by {k:,} clusters"
    require_room(what, 4 * n * k, "Use fewer clusters, or a sample of the rows.")


def check_new_vectors(x: Points) -> tuple[Points, Any]:
    """Points to label, and which are finite. A traced one that is not spoils only its own row."""
    x = as_points("x", x, allow_empty=True)
    finite = finite_rows(x)
    require_finite_rows(Checks(), "x", finite)
    return x, finite


def n_features(x: Points) -> int:
    return sum(int(np.prod(leaf.shape[1:])) for leaf in jax.tree.leaves(x))


def check_centers(checks: Checks, name: str, centers: Points, x: Points) -> Points:
    centers = as_points(name, centers)
    if n_features(centers) != n_features(x):
        raise ValueError(
            f"Each point has {n_features(x)} features, but each of the {count(centers)} rows of "
            f"{name} has {n_features(centers)}. The first axis counts the points: write x[None] "
            "for a single one."
        )
    require_finite_rows(checks, name, finite_rows(centers))
    return centers


def as_n_clusters(n_clusters: int, n: int, name: str = "n_clusters") -> int:
    if as_size(name, n_clusters) > n:
        raise ValueError(f"{name} must be at most the {n} rows, but is {n_clusters}.")
    return int(n_clusters)


def as_codes(checks: Checks, name: str, labels: ArrayLike, weights: Any) -> Any:
    """`(n,)` labels of any kind. Concrete ones are renumbered, so that no cast merges two."""
    labels = labels if is_traced(labels) else _as_labels(labels)
    if labels.shape not in (weights.shape, (*weights.shape, 1)):
        raise ValueError(
            f"{name} must have one entry a row, shape {weights.shape}, not {labels.shape}."
        )
    labels = labels.reshape(weights.shape)
    if labels.dtype == object:
        labels = _number_objects(labels)
    if labels.dtype.kind in "fi":
        checks.require(
            (labels == labels) | (weights == 0),
            f"{name} must not hold NaN or missing values, but does. Give those rows weight 0.",
        )
        checks.require(
            (labels != -1).any(), f"{name} is -1 throughout, which marks a fit of invalid input."
        )
    if is_traced(labels):
        return labels
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def _as_labels(labels: ArrayLike) -> np.ndarray:
    """An array in which different labels stay different, and a missing one is None or NaN."""
    if np.ma.is_masked(labels):
        return np.where(labels.mask, np.array(None), labels.data.astype(object))
    array = np.asarray(labels)
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.array(None), array.astype(np.int64))
    # NumPy makes text of a list that holds any, and rounds large integers beside a NaN.
    rounded = array.dtype == np.float64 and (abs(array) >= 2.0**53).any()
    if rounded or array.dtype.kind == "T" or (array.dtype.kind in "SU" and array is not labels):
        return np.array(labels.to_list() if hasattr(labels, "to_list") else labels, object)
    return array


def _number_objects(labels: np.ndarray) -> np.ndarray:
    """Numbers for labels that may not sort, and NaN for None, NaN and pandas' missing values."""
    numbers: dict[Any, int] = {}

    def number(label: Any) -> float:
        equals_itself = label == label
        if label is None or not (isinstance(equals_itself, bool | np.bool_) and equals_itself):
            return np.nan
        return numbers.setdefault(label, len(numbers))

    return np.array([number(label) for label in labels], float)


def check_labels(
    checks: Checks, name: str, labels: ArrayLike, weights: Any, n_clusters: int | None
) -> tuple[Any, int]:
    """`(n,)` labels from 0 to k - 1, and k."""
    codes = as_codes(checks, name, labels, weights)
    if n_clusters is None:
        if is_traced(codes):
            raise TypeError(
                f"{name} is traced, so n_clusters must say how many clusters there are."
            )
        return codes, int(codes.max()) + 1
    k, labels = as_size("n_clusters", n_clusters), as_column(name, labels, len(weights))
    xp = namespace(labels, weights)
    labels = xp.where(weights == 0, xp.clip(xp.nan_to_num(labels), 0, k - 1), labels)
    checks.each(name, labels, lambda v: (v >= 0) & (v < k) & (v % 1 == 0), f"from 0 to {k - 1}")
    return labels.astype(np.int32), k
