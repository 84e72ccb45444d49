"""k-means by Lloyd's iteration."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from kernax._backend.sparse import directions
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.chunks import or_in_chunks
from kernax._core.inputs.points import Points, as_matrix, count, rows_at
from kernax._core.limits import Limits, check_limits
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import axes_of, map_shards, takes_mesh
from kernax._core.transforms.padding import padding_for
from kernax.cluster._inputs import (
    as_n_clusters,
    check_centers,
    check_vectors,
    n_features,
    require_distances,
)
from kernax.cluster._kmeans.lloyd import Solution, Spread, run_lloyd, spread_of
from kernax.cluster._kmeans.model import (
    KMeans,
    SphericalKMeans,
    inertia_of,
    model_at,
    report_clusters,
    with_derivatives,
)
from kernax.cluster._kmeans.samples import warm_start, without_replacement
from kernax.cluster._kmeans.seeding import SEEDINGS, first_centers
from kernax.cluster._kmeans.streaming import fit_in_chunks
from kernax.cluster._metric import require_directions
from kernax.cluster._restarts import as_n_init, best_of
from kernax.kernels._internal import Sample, takes_points

# Up to this many rows, `kmeans` takes the very steps of `lloyd`, whose program is smaller.
_FEW_ROWS = 2048


@or_in_chunks(fit_in_chunks)
@takes_points("x", "init")
@takes_mesh
def kmeans(
    key: jax.Array,
    x: Points,
    n_clusters: int,
    *,
    weights: ArrayLike | None = None,
    init: str | Points = "kmeans++",
    n_init: int = 1,
    metric: str = "euclidean",
    sample_size: int | None = None,
    max_steps: int = 300,
    tol: ArrayLike = 1e-4,
    mesh: Mesh | None = None,
) -> KMeans:
    """Centres that locally minimise the inertia Σᵢ wᵢ minⱼ ‖xᵢ - cⱼ‖².

    It chooses centres to start from, then runs `lloyd`. From a seeding of over 2,048 rows it takes
    a shorter path, which ends by the same rule.

    Args:
        key: a random key.
        x: the n points, or `kx.chunks` of them. Then it fits a sample, and takes steps on all rows
            until one would save at most the share `tol` of the inertia.
        n_clusters: k, at most n.
        weights: `(n,)` counts.
        init: `(k, d)` centres, or the name of a seeding: "kmeans++", "first", "forgy",
            "random_partition", "density", "intelligent", "furthest_first" or
            "subset_furthest_first". The `seed_` functions describe them.
        n_init: how many starts to try. The one of least inertia is returned.
        metric: "cosine" is spherical k-means, in which only the points' directions count.
        sample_size: train on this many rows, drawn by weight and by distance from the mean, then
            label all. `info` describes that training, and derivatives hold the draw constant.
        max_steps: as in `lloyd`.
        tol: as in `lloyd`.
        mesh: as in `lloyd`.

    >>> model = kx.cluster.kmeans(jax.random.key(0), [0, 1, 10, 11], 2)
    >>> sorted(model.centers.ravel().tolist()), float(model.inertia)
    ([0.5, 10.5], 1.0)
    """
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    require_choice("metric", metric, ("euclidean", "cosine"))
    if spherical := metric == "cosine":
        require_directions(checks, "x", sample.x, sample.weights == 0)
    else:
        require_distances(checks, "kmeans", sample)
    k = as_n_clusters(n_clusters, count(sample.x))
    seeding, centers = check_init(checks, init, sample.x, k)
    if spherical and not seeding:
        require_directions(checks, "init", centers, np.False_)
    limits = check_limits(checks, tol, max_steps, allow_zero=True)
    n_init = as_size("n_init", n_init)
    n_init = as_n_init(n_init, count(sample.x) + k * n_features(sample.x)) if seeding else 1
    size = _as_sample_size(sample_size, k, count(sample.x))
    model = _fit(as_key(key), sample, centers, limits, k, seeding, n_init, mesh, size, spherical)
    report_clusters("kmeans", model)
    return model


@takes_points("x", "centers")
@takes_mesh
def lloyd(
    x: Points,
    centers: Points,
    *,
    weights: ArrayLike | None = None,
    max_steps: int = 300,
    tol: ArrayLike = 1e-4,
    mesh: Mesh | None = None,
) -> KMeans:
    """k-means from given centres: move each to the mean of its points, reassign, and repeat.

    A step takes O(nkd) time at most, and skips the points that the triangle inequality keeps in
    their cluster. Memory is O(n + kd) beside the data. The centre of an empty cluster moves to
    the point furthest from its own. Derivatives hold the final labels constant. See Lloyd, IEEE
    Transactions on Information Theory 28 (1982).

    Args:
        x: the n points.
        centers: the k points to start from.
        weights: `(n,)` counts.
        max_steps: the most times to move the centres.
        tol: stop once a step's Σ ‖shift‖² over the features' mean variance, which is
            `info.residual`, is at most this. The variance counts for at most k times the least
            squared distance between two centres. It goes on if the next step would be over ten
            times that, and it stops once no label changes.
        mesh: devices to divide the points among.

    >>> kx.cluster.lloyd([0, 2, 10, 14], [0, 1]).centers.ravel()
    Array([ 1., 12.], dtype=float32)
    """
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    require_distances(checks, "lloyd", sample)
    centers = check_centers(checks, "centers", centers, sample.x)
    k = as_n_clusters(count(centers), count(sample.x), "The number of centers")
    limits = check_limits(checks, tol, max_steps, allow_zero=True)
    pad = padding_for(sample.x, sample, centers, limits, mesh, work=k * n_features(centers))
    model = pad.trim(_fit(None, sample.padded(pad), centers, limits, k, None, 1, mesh))
    report_clusters("lloyd", model)
    return model


def check_init(checks: Checks, init: str | Points, x: Points, k: int) -> tuple[str | None, Points]:
    """The name of a seeding and None, or None and centres."""
    if isinstance(init, str):
        require_choice("init", init, tuple(SEEDINGS))
        return init, None
    centers = check_centers(checks, "init", init, x)
    if count(centers) != k:
        raise ValueError(f"init must hold n_clusters = {k} centres, but holds {count(centers)}.")
    return None, centers


def _as_sample_size(sample_size: int | None, k: int, n: int) -> int | None:
    """None if all rows are to be used."""
    if sample_size is None:
        return None
    if (size := as_size("sample_size", sample_size)) < k:
        raise ValueError(f"sample_size must be at least n_clusters = {k}, but is {size}.")
    return size if size < n else None


def fit_kmeans(
    key: Any,
    sample: Sample,
    centers: Points,
    limits: Limits,
    k: int,
    seeding: str | None,
    n_init: int,
    mesh: Mesh | None = None,
    sample_size: int | None = None,
    spherical: bool = False,
) -> KMeans:
    """`kmeans` for the cores of other functions."""
    x = as_matrix(sample.x)
    training = sample = sample._replace(x=directions(x) if spherical else x)
    spread = _spread(sample if sample_size else jax.lax.stop_gradient(sample), mesh)
    if sample_size:
        key, sample_key = jax.random.split(key)
        rows, weights = without_replacement(sample_key, sample.weights, spread, sample_size)
        x, distances = rows_at((sample.x, spread.distances), rows)
        training, spread = Sample(x, weights, np.True_), spread._replace(distances=distances)

    (x, weights, _), spread, limits = jax.lax.stop_gradient((training, spread, limits))
    axes, accelerated = axes_of(mesh), seeding is not None and len(x) > _FEW_ROWS
    lloyd = partial(
        run_lloyd, accelerated=accelerated, relabel=not sample_size, spherical=spherical, axes=axes
    )

    def on_share(rows: Any, weights: jax.Array, spread: Spread, start: Any, limits: Limits) -> Any:
        x, distances = rows
        found = lloyd(x, weights, spread._replace(distances=distances), start, limits)
        inertia = inertia_of(x, weights, found.centers, found.labels) if n_init > 1 else 0.0
        return found.labels, (found._replace(labels=None), jax.lax.psum(inertia, axes))

    def solve(key: Any) -> tuple[Solution, jax.Array]:
        start = first_centers(key, x, weights, k, seeding or centers, spread)
        start = directions(start) if spherical else start
        if accelerated and not spherical:
            start = warm_start(key, x, weights, spread, start)
        rows, shared = (x, spread.distances), (spread._replace(distances=None), start, limits)
        labels, (found, inertia) = map_shards(mesh, on_share, rows, weights, *shared)
        return found._replace(labels=labels), inertia

    best, _ = best_of(solve, lambda attempt: attempt[1], key, n_init)
    best = with_derivatives(training, best, mesh, spherical)
    best = best._replace(labels=None) if sample_size else best
    model = model_at(sample, best, limits.valid, mesh)
    if not spherical:
        return model
    return SphericalKMeans(model.centers, model.labels, model.counts, model.inertia / 2, model.info)


def _spread(sample: Sample, mesh: Mesh | None) -> Spread:
    def measure(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, Spread]:
        spread = spread_of(x, weights, axes_of(mesh))
        return spread.distances, spread._replace(distances=None)

    distances, spread = map_shards(mesh, measure, sample.x, sample.weights)
    return spread._replace(distances=distances)


_fit = compiled("k", "seeding", "n_init", "mesh", "sample_size", "spherical")(fit_kmeans)
