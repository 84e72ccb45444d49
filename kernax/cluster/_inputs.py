"""The checks that the functions on vectors make on entry."""

from typing import Any

import jax
import numpy as np

from kernax._core.arrays import ArrayLike, as_size
from kernax._core.checks import Checks
from kernax._core.points import (
    Points,
    as_points,
    count,
    finite_rows,
    require_finite_rows,
)
from kernax._core.weights import as_weights, clean_rows
from kernax.kernels._inputs import Sample


def check_vectors(checks: Checks, x: Points, weights: ArrayLike | None, name: str = "x") -> Sample:
    x = as_points(name, x)
    if n_features(x) == 0:
        raise ValueError(f"{name} must have at least one feature, but has none.")
    weights = as_weights(checks, weights, count(x))
    x, kept = clean_rows(checks, name, x, weights)
    return Sample(x, weights, kept)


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
