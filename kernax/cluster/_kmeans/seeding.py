"""Ways to choose k-means' first centres. `kmeans` takes each by name as `init=`.

Each returns `(k, d)` centres, and none is a row of weight 0. Derivatives hold the choice of rows
constant. Those of `seed_intelligent` are NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, any_traced, as_key
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, count, rows_at
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax.cluster._inputs import as_n_clusters, check_vectors, require_distances
from kernax.cluster._kmeans.lloyd import spread_of
from kernax.cluster._kmeans.seeders import (
    ROW_SEEDERS,
    anomalous_patterns,
    intelligent,
    random_partition,
)
from kernax.kernels._internal import Sample, takes_points

# The most anomalous patterns that `seed_intelligent` returns when it chooses their number.
_MAX_PATTERNS = 4096


@takes_points(gives_points=True)
def seed_first(x: Points, n_clusters: int, *, weights: ArrayLike | None = None) -> jax.Array:
    """The first k rows, as MacQueen (1967) took them. A row of weight 2 counts twice.

    >>> kx.cluster.seed_first([5, 1, 9], 2).ravel()
    Array([5., 1.], dtype=float32)
    """
    return _seed("first", None, x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_forgy(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """k different rows, drawn in proportion to their weights (Forgy, 1965).

    >>> kx.cluster.seed_forgy(jax.random.key(0), [5, 1, 9], 2, weights=[1, 0, 1]).sum()
    Array(14., dtype=float32)
    """
    return _seed("forgy", as_key(key), x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_random_partition(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The means of k random groups of rows, which all lie near the mean of the data.

    >>> kx.cluster.seed_random_partition(jax.random.key(0), np.arange(9000) % 3, 2).round().ravel()
    Array([1., 1.], dtype=float32)
    """
    return _seed("random_partition", as_key(key), x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_density(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The densest row, then each time the row of largest density × distance to those taken.

    The density is a Gaussian estimate on a sample of a few thousand rows, so outliers are passed
    over. See Redmond and Heneghan, Pattern Recognition Letters 28 (2007).

    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(9, 10, 50)]
    >>> sorted((kx.cluster.seed_density(jax.random.key(0), x, 2).ravel() > 5).tolist())
    [False, True]
    """
    return _seed("density", as_key(key), x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_intelligent(
    x: Points, n_clusters: int | None = None, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The centres of the heaviest anomalous patterns, heaviest first. It can choose k.

    A pattern starts at the point furthest from the data's mean, and settles by 2-means against
    that fixed mean. It is then removed, until no point is left. If there are fewer than
    `n_clusters`, furthest points make up the rest. Without `n_clusters` it returns every pattern
    of weight above 1, and at least one: that needs concrete data. See Mirkin, Clustering for Data
    Mining (2005).

    >>> kx.cluster.seed_intelligent([-11, -10, -9, 14, 16]).ravel()
    Array([-10.,  15.], dtype=float32)
    """
    if n_clusters is not None:
        return _seed("intelligent", None, x, n_clusters, weights)
    sample = check_vectors(Checks(), x, weights)
    require_distances(Checks(), "seed_intelligent", sample)
    centers, sizes = _patterns(sample, min(count(sample.x), _MAX_PATTERNS))
    if any_traced(sizes):
        raise TypeError(
            "n_clusters sets the shape of the result, so under jit or vmap it is needed."
        )
    require_finite_result("seed_intelligent", sizes[0] > 0)
    return centers[: max(1, np.sum(np.asarray(sizes) > 1))]


@takes_points(gives_points=True)
def seed_furthest_first(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """A random row, then each time the row furthest from those taken (Gonzalez, 1985).

    It takes O(nkd) time, and favours outliers.

    >>> kx.cluster.seed_furthest_first(jax.random.key(0), [0, 0, 0, 9], 2).sum()
    Array(9., dtype=float32)
    """
    return _seed("furthest_first", as_key(key), x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_subset_furthest_first(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """`seed_furthest_first` on 2k ln k random rows, which hold few outliers.

    See Turnbull and Elkan, IEEE Transactions on Knowledge and Data Engineering 17 (2005).

    >>> kx.cluster.seed_subset_furthest_first(jax.random.key(0), [0, 0, 9], 2).sum()
    Array(9., dtype=float32)
    """
    return _seed("subset_furthest_first", as_key(key), x, n_clusters, weights)


@takes_points(gives_points=True)
def seed_kmeans_plus_plus(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """Greedy k-means++: each centre is the best of a few rows drawn by squared distance.

    On large data it works on a weighted sample of O(k) rows that favours distant ones, so it
    takes O(nd + k²d) time. Long rows are compared along a few random directions. See Arthur and
    Vassilvitskii, SODA 2007, and for the sample Bachem, Lucic and Krause, KDD 2018.

    >>> kx.cluster.seed_kmeans_plus_plus(jax.random.key(0), [0, 0, 0, 9], 2).sum()
    Array(9., dtype=float32)
    """
    return _seed("kmeans++", as_key(key), x, n_clusters, weights)


def _seed(name: str, key: Any, x: Points, n_clusters: int, weights: ArrayLike | None) -> jax.Array:
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    if name not in ("first", "forgy", "random_partition"):
        require_distances(checks, f"The seeding {name!r}", sample)
    centers, finite = _run(
        key, sample, checks.valid, name, as_n_clusters(n_clusters, count(sample.x))
    )
    require_finite_result(f"The seeding {name!r}", finite)
    return centers


@compiled("name", "k")
def _run(key: Any, sample: Sample, valid: Any, name: str, k: int) -> tuple[jax.Array, jax.Array]:
    x, weights = as_matrix(sample.x), sample.weights
    finite = jnp.isfinite(spread_of(x, weights).variance)
    if name in ROW_SEEDERS:
        centers = rows_at(x, solve_apart(lambda: ROW_SEEDERS[name](key, x, weights, k)))
    elif name == "random_partition":
        centers = random_partition(key, x, weights, k)
    else:
        centers = _without_derivative(solve_apart(lambda: intelligent(key, x, weights, k)), sample)
    return nan_unless(valid & finite, centers), finite


@compiled("k")
def _patterns(sample: Sample, k: int) -> tuple[jax.Array, jax.Array]:
    x, weights = as_matrix(sample.x), sample.weights
    centers, sizes = solve_apart(lambda: anomalous_patterns(x, weights, k))
    return _without_derivative(centers, sample), sizes


def _without_derivative(centers: jax.Array, sample: Sample) -> jax.Array:
    def unknown() -> jax.Array:
        return jnp.full_like(centers, jnp.nan) * (as_matrix(sample.x).sum() + sample.weights.sum())

    return with_derivative_of(unknown, centers)
