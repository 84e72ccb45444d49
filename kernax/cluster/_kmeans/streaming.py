"""k-means on chunks: a fit on a sample of all the rows, and then Lloyd's steps, one a pass."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.nearest import nearest_labels, own_distances
from kernax._backend.kmeans.sums import cluster_sums
from kernax._backend.sparse import directions
from kernax._core.fitted import adopt, attach
from kernax._core.inputs.arrays import as_key, as_real, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.chunks import Chunks
from kernax._core.inputs.points import as_matrix
from kernax._core.inputs.schema import conform, order_columns
from kernax._core.inputs.streams import Stream, stream_of
from kernax._core.status import make_info, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax._core.warn import ConvergenceWarning
from kernax.cluster._inputs import as_n_clusters
from kernax.cluster._kmeans.model import KMeans, SphericalKMeans, report_clusters
from kernax.cluster._metric import require_directions

# The sample has this many rows for each cluster, and at least the second number of them in all,
_PER_CLUSTER, _LEAST_ROWS = 256, 2**16
# unless that is more numbers than this.
_MOST_NUMBERS = 2**25
# A sample has missed something far away if the inertia is this many times what it suggests.
_SURPRISE = 1.1


class _Pass(NamedTuple):
    labels: np.ndarray
    distances: np.ndarray  # squared
    counts: np.ndarray
    offsets: np.ndarray  # as in `cluster_sums`
    inertia: float


def fit_in_chunks(fit: Callable[..., KMeans], arguments: dict[str, Any], _asked: bool) -> KMeans:
    """`fit` is `kmeans` or `minibatch_kmeans`."""
    x: Chunks = arguments["x"]
    stream, key = stream_of(x, arguments["weights"]), as_key(arguments["key"])
    k = as_n_clusters(arguments["n_clusters"], int(np.sum(stream.weights > 0)))
    tol = Checks().scalar("tol", arguments["tol"], allow_zero=True)
    spherical, given = arguments.get("metric") == "cosine", arguments.get("sample_size")
    room = max(4 * k, _MOST_NUMBERS // max(1, x._row_size()))
    size = min(max(_PER_CLUSTER * k, _LEAST_ROWS), room)
    size = size if given is None else as_size("sample_size", given, minimum=k)
    is_given = not isinstance(arguments["init"], str)
    if spherical:
        stream = stream._replace(check=lambda *chunk: require_directions(Checks(), "x", *chunk))

    def on_sample(attempt: int, boosts: Any) -> tuple[KMeans, Stream, _Pass]:
        _, rows, weights = stream.sample(jax.random.fold_in(key, attempt), size, boosts)
        init = order_columns(x._names, "init", arguments["init"])
        # Weights are counts, and a seeding might take the copies of one row for all its centres.
        changes = {"x": rows, "weights": weights / weights.max(), "init": init}
        if is_given and given is None:  # The steps on all rows are to start from them.
            changes["max_steps"] = 0
        with warnings.catch_warnings():  # Only what holds of all the rows is reported.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = fit(**arguments | changes)
        measured = stream._replace(schema=x._schema(model._schema, rows))
        model = adopt(model, model._schema).replace(inertia=model.inertia * weights.max())
        return model, measured, _assign(fit.__name__, measured, model.centers, spherical)

    model, measured, found = on_sample(0, 1.0)
    expected = float(model.inertia) * (1 + spherical)
    if not is_given and np.sum(stream.weights > 0) > size and found.inertia > _SURPRISE * expected:
        boosts = 1 + found.distances / (found.inertia / stream.weights.sum(dtype=float))
        second = on_sample(1, np.where(stream.weights > 0, boosts, 0))
        model, measured, found = min((model, measured, found), second, key=lambda t: t[2].inertia)

    centers, info = np.asarray(model.centers), model.info
    if given is None:
        limit = as_size("max_steps", arguments["max_steps"], minimum=0)
        centers, found, info = _lloyd(fit.__name__, measured, centers, found, tol, limit, spherical)
    numbers = found.counts, found.inertia / (1 + spherical)
    counts, inertia = (jnp.asarray(as_real("x", part)) for part in numbers)
    require_finite_result(fit.__name__, np.isfinite(inertia))
    kind = SphericalKMeans if spherical else KMeans
    model = kind(jnp.asarray(centers), jnp.asarray(found.labels), counts, inertia, info)
    report_clusters(fit.__name__, model)
    return attach(model, measured.schema)


def _lloyd(
    name: str,
    stream: Stream,
    centers: np.ndarray,
    found: _Pass,
    tol: float,
    max_steps: int,
    spherical: bool,
) -> tuple[np.ndarray, _Pass, Any]:
    """Until a step would save at most the share `tol` of the inertia."""
    steps = 0
    while True:
        means = centers + found.offsets / np.where(found.counts > 0, found.counts, 1)[:, None]
        means = _as_centers(means, spherical, centers)
        shifts = means.astype(float) - centers
        saving = np.sum(shifts * (2 * found.offsets - found.counts[:, None] * shifts))
        residual = max(saving, 0) / found.inertia if found.inertia else 0.0
        empty = np.flatnonzero(found.counts == 0)
        far = _furthest(np.where(stream.weights > 0, found.distances, 0), len(empty))
        converged = residual <= tol and not len(far)
        if not converged and steps < max_steps:
            if len(far):
                rows = stream.x._rows_at(far)
                rows = conform(stream.schema, "x", rows) if stream.schema else rows
                means[empty[: len(far)]] = _as_centers(rows.reshape(len(far), -1), spherical, 0)
            after = _assign(name, stream, means, spherical)
            if after.inertia < found.inertia:
                centers, found, steps = means, after, steps + 1
                continue
            converged = True  # Only rounding was left to gain.
        residual = as_real("residual", residual)
        return (
            centers,
            found,
            make_info(valid=True, converged=converged, steps=steps, residual=residual),
        )


def _as_centers(points: np.ndarray, spherical: bool, otherwise: Any) -> np.ndarray:
    if spherical:
        lengths = np.linalg.norm(points.astype(float), axis=1, keepdims=True)
        points = np.where(lengths > 0, points / np.where(lengths > 0, lengths, 1), otherwise)
    return np.array(as_real("centers", points))


def _furthest(distances: np.ndarray, count: int) -> np.ndarray:
    """The sorted numbers of up to so many rows that lie furthest from their centres."""
    rows = np.argpartition(distances, -count)[-count:] if count else np.zeros(0, int)
    return np.sort(rows[distances[rows] > 0])


def _assign(name: str, stream: Stream, centers: Any, spherical: bool) -> _Pass:
    n, (k, d) = len(stream.weights), centers.shape
    labels, distances = np.empty(n, np.int32), np.empty(n, centers.dtype)
    counts, offsets, inertia, centers = np.zeros(k), np.zeros((k, d)), 0.0, jnp.asarray(centers)
    for place, finite, (rows, weights) in stream.each(name):
        own, gaps, *sums = jax.device_get(_of_chunk(rows, weights, centers, spherical))
        size = place.stop - place.start
        labels[place], distances[place] = np.where(finite, own[:size], -1), gaps[:size]
        counts, offsets, inertia = counts + sums[0], offsets + sums[1], inertia + float(sums[2])
    return _Pass(labels, distances, counts, offsets, inertia)


@compiled("spherical")
def _of_chunk(rows: jax.Array, weights: jax.Array, centers: jax.Array, spherical: bool) -> Any:
    x = directions(as_matrix(rows)) if spherical else as_matrix(rows)
    labels = nearest_labels(x, centers)
    distances = jnp.where(weights > 0, own_distances(x, centers, labels), 0)
    return labels, distances, *cluster_sums(x, weights, centers, labels), weights @ distances
