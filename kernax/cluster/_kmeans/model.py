"""The result of every kind of k-means on vectors, and the assignment of points to centres."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.kmeans.nearest import nearest_labels, own_distances
from kernax._backend.kmeans.sums import cluster_counts, cluster_sums
from kernax._backend.sparse import directions
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.chunks import or_in_chunks
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.record import data
from kernax._core.status import Cause, Info, make_info, nan_unless, report, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import with_derivative_of
from kernax._core.transforms.mesh import axes_of, map_shards, takes_mesh
from kernax._core.transforms.padding import Fill, padding_for
from kernax._core.transforms.symbolic import any_rows
from kernax._core.warn import ConvergenceWarning, warn
from kernax.cluster._inputs import check_centers, check_new_vectors, n_features, require_distances
from kernax.cluster._kmeans.lloyd import Solution, mean_shifts, placed
from kernax.cluster._metric import require_directions
from kernax.cluster._nearest import search
from kernax.kernels._internal import Sample, takes_points


class KMeans(Fitted):
    """The result of `kmeans` and its variants."""

    centers: jax.Array
    """`(k, d)`, with all of a point's numbers in one row."""
    labels: jax.Array = data()
    """`(n,)`, each row's nearest centre, or -1 if the row is not finite."""
    counts: jax.Array
    """`(k,)`, the total weight of each cluster."""
    inertia: jax.Array
    """Σ wᵢ ‖xᵢ - centre‖²."""
    info: Info

    _located = ("centers",)
    _per_row: ClassVar = {"labels": Fill.ZEROS}

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """`(m,)`, the nearest centre of each new point."""
        return assign(x, self.centers, mesh=mesh)[0]


class SphericalKMeans(KMeans):
    """`kmeans` by cosine. Its centres have length 1, and `inertia` is Σ wᵢ (1 - cos)."""

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """`(m,)`, the centre at the least angle from each new point."""
        x, _ = check_new_vectors(x)
        require_directions(Checks(), "x", x, np.False_)
        pad = padding_for(x, self.centers, mesh)
        return assign(pad.trim(_unit_rows(pad.copies(x))), self.centers, mesh=mesh)[0]


@compiled()
def _unit_rows(x: Points) -> jax.Array:
    x = as_matrix(x)
    return nan_unless(jnp.any(x != 0, axis=1, keepdims=True), directions(x))


@any_rows("x")
@or_in_chunks()
@takes_points("x", "centers")
@takes_mesh
def assign(x: Points, centers: Points, *, mesh: Mesh | None = None) -> tuple[jax.Array, jax.Array]:
    """Each point's nearest centre, and its squared distance to it: two `(n,)` arrays.

    It takes O(nkd) time and O(n) memory. The distances come from differences, so a large offset
    does no harm, and they are differentiable. Of equal centres the first wins. A traced point that
    is not finite gets -1 and NaN. `mesh` divides the points among devices.

    >>> kx.cluster.assign([0, 4, 9], [1, 10])
    (Array([0, 0, 1], dtype=int32), Array([1., 9., 1.], dtype=float32))
    """
    checks = Checks()
    x, finite = check_new_vectors(x)
    centers = check_centers(checks, "centers", centers, x)
    require_distances(checks, "assign", Sample(centers, np.ones(count(centers), bool), np.True_))
    pad = padding_for(x, centers, mesh, work=count(centers) * n_features(x))
    x, finite = pad.copies((x, finite))
    labels, distances, finite = pad.trim(_assign(x, centers, checks.valid & finite, mesh))
    require_finite_result("assign", finite)
    return labels, distances


@compiled("mesh")
def _assign(
    x: Points, centers: Points, sound: jax.Array, mesh: Mesh | None
) -> tuple[jax.Array, jax.Array, Any]:
    x, centers = as_matrix(x), as_matrix(centers)
    if not count(x):
        return jnp.zeros(0, np.int32), jnp.zeros(0, x.dtype), True

    def on_share(x: jax.Array, _: None, centers: jax.Array) -> tuple[Any, None]:
        return tuple(column[:, 0] for column in search(x, centers, 1)), None

    labels, distances = map_shards(mesh, on_share, x, None, centers)[0]
    distances = nan_unless(sound, distances)
    finite = jnp.isfinite(distances)
    return jnp.where(finite, labels, -1), distances, finite.all()


def inertia_of(x: jax.Array, weights: jax.Array, centers: jax.Array, labels: jax.Array) -> Any:
    distances = own_distances(x, centers, labels)
    # A row of weight 0 may be so far away that its distance overflows.
    return jnp.sum(weights * jnp.where((weights == 0) & (distances == jnp.inf), 0, distances))


def as_model(sample: Sample, solution: Solution, valid: Any, mesh: Mesh | None = None) -> KMeans:
    """The model for a `solution` that was found with gradients stopped."""
    return model_at(sample, with_derivatives(sample, solution, mesh), valid, mesh)


def with_derivatives(
    sample: Sample, solution: Solution, mesh: Mesh | None, spherical: bool = False
) -> Solution:
    """`solution`, whose centres differentiate as the means of their clusters."""

    def on_share(rows: tuple[Any, Any], weights: jax.Array, found: jax.Array) -> tuple[None, Any]:
        def means() -> jax.Array:
            sums = cluster_sums(rows[0], weights, found, rows[1])
            return placed(found + mean_shifts(*jax.lax.psum(sums, axes_of(mesh))), found, spherical)

        return None, with_derivative_of(means, found)

    rows = sample.x, solution.labels
    centers = map_shards(mesh, on_share, rows, sample.weights, solution.centers)[1]
    return solution._replace(centers=centers)


def model_at(sample: Sample, solution: Solution, valid: jax.Array, mesh: Mesh | None) -> KMeans:
    """The model with the centres of `solution`. If that has no labels, they are found."""
    centers = solution.centers

    def on_share(rows: tuple[Any, Any], weights: jax.Array, centers: jax.Array) -> tuple[Any, Any]:
        x, labels = rows
        labels = nearest_labels(x, centers) if labels is None else labels
        sums = (
            inertia_of(x, weights, centers, labels),
            cluster_counts(weights, labels, len(centers)),
        )
        return labels, jax.lax.psum(sums, axes_of(mesh))

    rows = sample.x, solution.labels
    labels, (inertia, counts) = map_shards(mesh, on_share, rows, sample.weights, centers)
    valid = valid & jnp.isfinite(inertia)
    info = make_info(
        valid=valid,
        converged=solution.converged,
        steps=jnp.maximum(solution.steps, 0),
        residual=solution.residual,
    )
    centers, counts, inertia = nan_unless(valid, (centers, counts, inertia))
    return KMeans(centers, jnp.where(valid & sample.kept, labels, -1), counts, inertia, info)


def report_clusters(name: str, model: Any, *causes: Cause, **named: Cause) -> None:
    """`report`, and a warning if a concrete fit that converged left clusters empty."""
    report(name, model, *causes, **named)
    info, counts = model.info, model.counts
    if is_traced(counts) or is_traced(info.status) or int(info.status):
        return
    if n_empty := np.sum(np.asarray(counts) == 0):
        warn(
            f"{name} left {n_empty} of its {len(counts)} clusters empty. There may be fewer "
            "distinct points than that: ask for fewer clusters.",
            ConvergenceWarning,
        )
