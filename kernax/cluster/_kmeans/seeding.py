"""Ways to choose k-means' first centres. `kmeans` takes each by name as `init=`.

Each returns `(k, d)` centres, and none is a row of weight 0. Derivatives hold the choice of rows
constant. Those of `seed_intelligent` are NaN.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._backend.kmeans.nearest import distances_to, nearest_labels, own_distances
from kernax._backend.kmeans.sums import cluster_sums
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import sizes, tile_shape
from kernax._core.inputs.arrays import ArrayLike, PyTree, any_traced, as_key
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, count, rows_at
from kernax._core.numerics.sampling import draw, draw_distinct
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import no_derivative
from kernax.cluster._inputs import as_n_clusters, check_vectors, require_distances
from kernax.cluster._kmeans.anomalous_patterns import anomalous_patterns, intelligent
from kernax.cluster._kmeans.lloyd import Spread, mean_shifts, spread_of
from kernax.cluster._kmeans.plus_plus import kmeans_plus_plus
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


def _first(_key: None, x: jax.Array, weights: jax.Array, k: int, _: Spread) -> jax.Array:
    seen = jnp.cumsum(jnp.ceil(jnp.minimum(weights, k)))
    return jnp.searchsorted(seen, jnp.minimum(jnp.arange(1, k + 1), seen[-1]))


@takes_points(gives_points=True)
def seed_forgy(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """k different rows, drawn in proportion to their weights (Forgy, 1965).

    >>> kx.cluster.seed_forgy(jax.random.key(0), [5, 1, 9], 2, weights=[1, 0, 1]).sum()
    Array(14., dtype=float32)
    """
    return _seed("forgy", as_key(key), x, n_clusters, weights)


def _forgy(key: jax.Array, x: jax.Array, weights: jax.Array, k: int, _: Spread) -> jax.Array:
    rows = draw_distinct(key, weights, k)
    return jnp.where(weights[rows] > 0, rows, rows[0])


@takes_points(gives_points=True)
def seed_random_partition(
    key: jax.Array, x: Points, n_clusters: int, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The means of k random groups of rows, which all lie near the mean of the data.

    >>> kx.cluster.seed_random_partition(jax.random.key(0), np.arange(9000) % 3, 2).round().ravel()
    Array([1., 1.], dtype=float32)
    """
    return _seed("random_partition", as_key(key), x, n_clusters, weights)


def _random_partition(
    key: jax.Array, x: jax.Array, weights: jax.Array, k: int, spread: Spread
) -> jax.Array:
    means = jnp.tile(spread.mean[None], (k, 1))
    labels = jax.random.randint(key, (len(x),), 0, k, np.int32)
    return means + mean_shifts(*cluster_sums(x, weights, means, labels))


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


def _density(key: jax.Array, x: jax.Array, weights: jax.Array, k: int, spread: Spread) -> jax.Array:
    (sample_key, scale_key), sources = jax.random.split(key), jnp.arange(len(x))
    if len(x) > (m := max(2048, 16 * k)):
        sources = draw(sample_key, weights, m)
        x, weights = x[sources], jnp.ones(m, x.dtype)
    # The width of a cluster, from a rough clustering, sets that of the density estimate.
    rough = x[_forgy(scale_key, x, weights, min(len(x), 2 * k), spread)]
    gaps = jnp.where(weights > 0, own_distances(x, rough, nearest_labels(x, rough)), 0)
    width = jnp.maximum(weights @ gaps / weights.sum(), jnp.finfo(x.dtype).tiny)
    rows, cols = prepare_vectors(x, x)
    densities = map_blocks(
        lambda some: jnp.exp(-squared_distances(some, cols) / width) @ weights,
        rows,
        tile_shape()[0] // 4,
    )
    densities = jnp.where(weights > 0, densities / densities.max(), 0)
    return sources[_traverse(x, densities**2, jnp.argmax(densities), k)]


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
    centers, masses = _patterns(sample, min(count(sample.x), _MAX_PATTERNS))
    if any_traced(masses):
        raise TypeError(
            "n_clusters sets the shape of the result, so under jit or vmap it is needed."
        )
    require_finite_result("seed_intelligent", masses[0] > 0)
    return centers[: max(1, np.sum(np.asarray(masses) > 1))]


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


def _furthest_first(
    key: jax.Array, x: jax.Array, weights: jax.Array, k: int, _: Spread
) -> jax.Array:
    return _traverse(x, weights > 0, draw(key, weights, 1)[0], k)


def _traverse(x: jax.Array, merits: jax.Array, start: ArrayLike, k: int) -> jax.Array:
    """From row `start`, take the row with the largest merit × squared distance to those taken."""

    def take(state: tuple[jax.Array, ...], _: None) -> tuple[PyTree, jax.Array]:
        row, gaps = state
        gaps = jnp.minimum(gaps, distances_to(x, x[row]))
        scores = jnp.where(merits > 0, merits * gaps, -1)
        return (jax.lax.argmax(scores, 0, np.int32), gaps), row

    state = jnp.int32(start), jnp.full(len(x), jnp.inf, x.dtype)
    return jax.lax.scan(take, state, length=k, unroll=sizes().kmeans.unroll)[1]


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


def _subset_furthest_first(
    key: jax.Array, x: jax.Array, weights: jax.Array, k: int, _: Spread
) -> jax.Array:
    rows = draw_distinct(key, weights, min(len(x), max(k, math.ceil(2 * k * math.log(k)))))
    return rows[_traverse(x[rows], weights[rows] > 0, 0, k)]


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


SEEDINGS: dict[str, Callable[..., jax.Array]] = {
    "kmeans++": kmeans_plus_plus,
    "first": _first,
    "forgy": _forgy,
    "density": _density,
    "furthest_first": _furthest_first,
    "subset_furthest_first": _subset_furthest_first,
    "random_partition": _random_partition,
    "intelligent": intelligent,
}
"""Each takes `(key, x, weights, k, spread)`, and gives `(k,)` row numbers or `(k, d)` means."""


def first_centers(
    key: Any, x: jax.Array, weights: jax.Array, k: int, init: str | Points, spread: Spread
) -> jax.Array:
    """`(k, d)` centres for the core of a fit, from its argument `init`."""
    found = SEEDINGS[init](key, x, weights, k, spread) if isinstance(init, str) else as_matrix(init)
    return rows_at(x, found) if found.ndim == 1 else found


def _seed(name: str, key: Any, x: Points, n_clusters: int, weights: ArrayLike | None) -> jax.Array:
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    if name not in ("first", "forgy", "random_partition"):
        require_distances(checks, f"The seeding {name!r}", sample)
    k = as_n_clusters(n_clusters, count(sample.x))
    centers, finite = _run(key, sample, checks.valid, name, k)
    require_finite_result(f"The seeding {name!r}", finite)
    return centers


@compiled("name", "k")
def _run(key: Any, sample: Sample, valid: Any, name: str, k: int) -> tuple[jax.Array, jax.Array]:
    x, weights = as_matrix(sample.x), sample.weights
    spread = spread_of(x, weights)
    choose = partial(SEEDINGS[name], key, x, weights, k, spread)
    if name == "random_partition":
        centers = choose()
    elif name == "intelligent":
        centers = _without_derivative(solve_apart(choose), sample)
    else:
        centers = rows_at(x, solve_apart(choose))
    finite = jnp.isfinite(spread.variance)
    return nan_unless(valid & finite, centers), finite


@compiled("k")
def _patterns(sample: Sample, k: int) -> tuple[jax.Array, jax.Array]:
    x, weights = as_matrix(sample.x), sample.weights
    centers, masses = solve_apart(lambda: anomalous_patterns(x, weights, k, spread_of(x, weights)))
    return _without_derivative(centers, sample), masses


def _without_derivative(centers: jax.Array, sample: Sample) -> jax.Array:
    return centers + no_derivative(as_matrix(sample.x)) + no_derivative(sample.weights)
