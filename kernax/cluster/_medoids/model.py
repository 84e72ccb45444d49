"""The result of every kind of k-medoids, and the checks that they share."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.sums import cluster_counts
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_array, is_traced, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.limits import Limits, check_limits
from kernax._core.record import data
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    Status,
    has_answer,
    make_info,
    nan_unless,
    report,
)
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import Fill, padding_for
from kernax.cluster._inputs import as_n_clusters
from kernax.cluster._medoids.swaps import Search
from kernax.cluster._metric import TOO_CLOSE, Metric, MetricLike, check_metric
from kernax.kernels._internal import Sample, recentered


class KMedoids(Fitted):
    """The result of `kmedoids`, `pam`, `clara` and `clarans`."""

    medoids: jax.Array = data()
    """`(k,)` distinct row numbers, ascending. A fit that failed has none: reading them raises, or
    under `jit` and in a batch gives -1."""
    labels: jax.Array = data()
    """`(n,)`, the place in `medoids` of each row's nearest, or -1 if the row is not finite."""
    counts: jax.Array
    """`(k,)`, the total weight of each cluster."""
    loss: jax.Array
    """Σ wᵢ d(xᵢ, medoid). Its derivative holds the medoids and the labels constant."""
    info: Info
    """`steps` counts moves, and `residual` is the share of the loss that one more would save."""
    _metric: Metric
    _points: Points = data()

    _per_row: ClassVar = {"labels": Fill.ZEROS}

    def __getattribute__(self, name: str) -> Any:
        if name == "medoids" and _has_failed(self.info):  # As an index, -1 would name a real row.
            reported("This fit", self)
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"KMedoids(info={self.info})" if _has_failed(self.info) else super().__repr__()

    def predict(self, x: Points) -> jax.Array:
        """`(m,)`, the cluster of each new point's nearest medoid.

        With `metric="precomputed"`, `x` holds the `(m, n)` distances to the fitted points.
        """
        metric, x, sound = self._metric._check_new(x, self._points)
        pad = padding_for(x, metric, self._points)
        labels = pad.trim(_predict(metric, *pad.copies((x, sound)), self._points, self.info))
        if not is_traced(labels) and (np.asarray(labels) < 0).any() and has_answer(self.info):
            raise ValueError(
                f"The dissimilarities of row {np.argmin(labels)} of x must be finite and at "
                "least 0, but are not."
            )
        return labels


def _has_failed(info: Info) -> bool:
    """Whether this is one concrete fit, and it has no answer."""
    single = getattr(info.status, "shape", None) == () and hasattr(info.status, "__array__")
    return single and not is_traced(info.status) and not has_answer(jax.device_get(info))


@compiled()
def _predict(metric: Metric, x: Points, sound: jax.Array, medoids: Points, info: Info) -> jax.Array:
    if not count(x):
        return jnp.zeros(0, np.int32)
    labels = _nearest(metric._between(x, medoids).matrix())
    return jnp.where(sound & has_answer(info), labels, -1)


def _nearest(distances: jax.Array) -> jax.Array:
    sound = jnp.all((distances >= 0) & (distances < jnp.inf), axis=1)
    return jnp.where(sound, jax.lax.argmin(distances, 1, np.int32), -1)


class Problem(NamedTuple):
    metric: Metric
    sample: Sample
    init: jax.Array | None  # (k,) row numbers
    limits: Limits

    def parts(self) -> tuple[Any, Points, jax.Array]:
        """The metric, the points and the weights."""
        metric, (x, weights, _) = self.metric, self.sample
        return recentered(metric, x, weights), x, weights


def check_problem(
    x: Points,
    n_clusters: int,
    metric: MetricLike,
    weights: ArrayLike | None,
    init: ArrayLike | None,
    tol: ArrayLike,
    max_steps: int,
) -> tuple[Problem, int]:
    checks = Checks()
    metric, sample = check_metric(checks, metric, x, weights)
    k = as_n_clusters(n_clusters, n := count(sample.x))
    checks.require(
        k <= (sample.weights > 0).sum(),
        f"n_clusters must be at most the number of rows of positive weight, but is {k}.",
    )
    require_room(f"The distances from {n:,} rows to {k:,} medoids", 3 * n * k, "Lower n_clusters.")
    if init is not None:
        init = _as_medoids(checks, init, sample.weights, k)
    return Problem(metric, sample, init, check_limits(checks, tol, max_steps, allow_zero=True)), k


def _as_medoids(checks: Checks, init: ArrayLike, weights: Any, k: int) -> Any:
    if isinstance(init, str):
        raise TypeError(f"init must be {k} row numbers, or be left out, but is {init!r}.")
    init, n = on_host(as_array("init", init)), len(weights)
    if init.shape != (k,) or init.dtype.kind not in "iu":
        raise ValueError(f"init must be {k} row numbers, but is {init.dtype}{list(init.shape)}.")
    checks.each("init", init, lambda i: (i >= 0) & (i < n), f"row numbers from 0 to {n - 1}")
    xp = namespace(init, weights)
    checks.require(namespace(init).diff(namespace(init).sort(init)) > 0, "init repeats a row.")
    checks.require(xp.asarray(weights)[init] > 0, "init must name rows of positive weight.")
    return init.astype(np.int32)


def as_model(problem: Problem, search: Search, sound: ArrayLike) -> KMedoids:
    (metric, x, weights), k = problem.parts(), len(search.medoids)
    medoids = jnp.sort(search.medoids)
    points = rows_at(x, medoids)
    distances = metric._between(x, points).matrix()
    labels = _nearest(distances)
    own = jnp.take_along_axis(distances, labels[:, None], axis=1)[:, 0]
    # A medoid stays in its own cluster, even if an earlier one is a copy of it.
    ties = distances[medoids, jnp.arange(k)] <= own[medoids]
    labels = labels.at[medoids].set(jnp.where(ties, np.arange(k, dtype="i"), labels[medoids]))
    loss = jnp.sum(weights * jnp.where(labels >= 0, own, jnp.where(weights > 0, jnp.nan, 0)))
    valid = problem.limits.valid & sound & jnp.isfinite(loss + search.residual)
    error = _rounding_error(metric, x, weights, medoids[labels], own)
    info = make_info(
        valid=valid,
        converged=search.converged,
        steps=search.steps,
        residual=search.residual,
        ill_conditioned=error > TOLERABLE_ERROR * loss,
        refused=error > 2 * TOLERABLE_ERROR * loss,  # The estimate is a worst case.
    )
    valid = has_answer(info)
    counts, loss = nan_unless(valid, (cluster_counts(weights, labels, k), loss))
    labels = jnp.where(valid & problem.sample.kept, labels, -1)
    medoids = jnp.where(valid, medoids, -1)
    return KMedoids(medoids, labels, counts, loss, info, metric._without_data(), points)


def _rounding_error(metric: Metric, x: Points, weights: Any, served_by: Any, distances: Any) -> Any:
    """How far rounding in the `distances` to the rows `served_by` may move the loss."""
    if (errors := metric._rounding(x, distances)) is None:
        return 0.0
    same = [jax.vmap(jnp.all)(leaf == leaf[served_by]) for leaf in jax.tree.leaves(x)]
    exact = jnp.stack(same).all(axis=0) | (weights == 0)  # A copy of a medoid is truly at 0.
    return weights @ jnp.where(exact, 0, errors)


def reported(name: str, model: KMedoids) -> KMedoids:
    if not is_traced(model.info.status) and int(model.info.status) == Status.INVALID_INPUT:
        raise ValueError(
            f"{name} met dissimilarities that are negative or not finite. Check that the metric "
            "is defined on all of the data and does not overflow, and that a kernel is positive "
            "semidefinite."
        )
    report(name, model, rounding=TOO_CLOSE)
    return model
