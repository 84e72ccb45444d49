"""k-means from a stream: one point, or one batch, at a time."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.nearest import nearest_center, nearest_labels
from kernax._backend.kmeans.sums import cluster_sums
from kernax._backend.loops import repeat_speculatively, solve_apart
from kernax._backend.sizes import sizes
from kernax._core.fitted import on_model
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_key, as_size, is_traced
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.chunks import or_in_chunks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, count, rows_at
from kernax._core.limits import Limits, check_limits
from kernax._core.numerics.sampling import FANOUT, draw
from kernax._core.numerics.select import at
from kernax._core.status import Status, nan_unless, require_finite_result
from kernax._core.transforms.blocks import n_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import padding_for
from kernax.cluster._inputs import (
    as_n_clusters,
    check_centers,
    check_vectors,
    n_features,
    require_distances,
)
from kernax.cluster._kmeans.fit import check_init
from kernax.cluster._kmeans.lloyd import (
    Solution,
    finer_unit,
    mean_shifts,
    relocate_empty,
    spread_of,
    stricter_shift,
)
from kernax.cluster._kmeans.model import (
    KMeans,
    SphericalKMeans,
    as_model,
    inertia_of,
    report_clusters,
)
from kernax.cluster._kmeans.seeding import first_centers
from kernax.cluster._kmeans.streaming import fit_in_chunks
from kernax.kernels._internal import Sample, takes_points

# Mini-batches that are drawn at once, and before the first check on all of the data.
_ROUND = 32
# Once the batches add up to this many passes over the data, Lloyd's own steps take over.
_PASSES = 16


@partial(on_model, points="batch")
def update(
    model: KMeans, batch: Points, *, decay: ArrayLike = 1.0, weights: ArrayLike | None = None
) -> KMeans:
    """One online step: assign `batch`, and move each centre to the mean of all it has received.

    What came before is first discounted by `decay`, from 0 to 1. `counts` and `inertia` then
    cover every point so far, each in the cluster that it was given on arrival. `labels` still
    describes the rows of the first fit, so the model keeps its shape and can be carried through
    `lax.scan`; `predict` labels the batch. A centre that receives no point stays where it is, even
    if its cluster is empty. It takes O(mkd) time and is differentiable.

    >>> model = kx.cluster.lloyd([0, 10], [0, 10])
    >>> kx.cluster.update(model, [2, 4]).centers.ravel()
    Array([ 2., 10.], dtype=float32)
    """
    require_type("model", model, KMeans, "the result of kmeans or lloyd")
    if isinstance(model, SphericalKMeans):
        raise TypeError("update takes a Euclidean model. Call kmeans with init=model.centers.")
    checks = Checks()
    sample = check_vectors(checks, batch, weights, "batch")
    check_centers(checks, "model.centers", model.centers, sample.x)
    decay = checks.scalar("decay", decay, allow_zero=True)
    checks.each("decay", decay, lambda value: value <= 1, "at most 1")
    pad = padding_for(sample.x, model, sample, decay, work=model.centers.size)
    model = _update(model, sample.padded(pad), decay, checks.valid)
    if not is_traced(model.info.status):
        require_finite_result("update", int(model.info.status) != Status.INVALID_INPUT)
    return model


@compiled()
def _update(model: KMeans, sample: Sample, decay: jax.Array, valid: jax.Array) -> KMeans:
    x, weights = as_matrix(sample.x), sample.weights
    labels = nearest_labels(x, model.centers)
    counts, offsets = cluster_sums(x, weights, model.centers, labels)
    before = decay * model.counts
    shifts = mean_shifts(before + counts, offsets)
    centers = model.centers + shifts
    # The old points' mean was the old centre, so the shift adds to each of them alike.
    inertia = decay * model.inertia + before @ jnp.sum(shifts**2, axis=1)
    inertia += inertia_of(x, weights, centers, labels)
    valid &= jnp.isfinite(inertia)
    info = model.info.replace(
        status=jnp.where(valid, model.info.status, np.int32(Status.INVALID_INPUT)),
        steps=model.info.steps + 1,
    )
    centers, counts, inertia = nan_unless(valid, (centers, before + counts, inertia))
    return KMeans(centers, jnp.where(valid, model.labels, -1), counts, inertia, info)


@takes_points("x", "centers")
def macqueen(
    x: Points,
    centers: Points,
    *,
    weights: ArrayLike | None = None,
    max_steps: int = 300,
    tol: ArrayLike = 1e-4,
) -> KMeans:
    """k-means that moves a centre as soon as a point joins or leaves it, in the order of the rows.

    A step is one pass over the rows, which are taken one at a time, so `lloyd` is much faster.
    With `centers=x[:k]` and `max_steps=1` it is MacQueen's algorithm (1967). The arguments are as
    in `lloyd`.

    >>> kx.cluster.macqueen([0, 2, 10, 14], [0, 2]).centers.ravel()
    Array([ 1., 12.], dtype=float32)
    """
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    require_distances(checks, "macqueen", sample)
    centers = check_centers(checks, "centers", centers, sample.x)
    as_n_clusters(count(centers), count(sample.x), "The number of centers")
    limits = check_limits(checks, tol, max_steps, allow_zero=True)
    pad = padding_for(sample.x, sample, centers, limits)
    model = pad.trim(_macqueen(sample.padded(pad), centers, limits))
    report_clusters("macqueen", model)
    return model


@compiled()
def _macqueen(sample: Sample, centers: Points, limits: Limits) -> KMeans:
    x, weights, k = as_matrix(sample.x), sample.weights, count(centers)

    def visit(state: tuple[jax.Array, ...], row: tuple[jax.Array, ...]) -> tuple[Any, jax.Array]:
        (centers, counts), (point, weight, old) = state, row
        gaps = point[None] - centers
        new = jax.lax.argmin(jnp.sum(gaps**2, axis=1), 0, np.int32)
        changes = weight * ((jnp.arange(k) == new) * 1 - (jnp.arange(k) == old))
        counts += changes
        # A cluster's last point leaves its centre where it is.
        rates = jnp.where(counts > 1e-4 * weight, changes / counts, 0)
        return (centers + rates[:, None] * gaps, counts), new

    def solve() -> Solution:
        unit = spread_of(x, weights).unit

        def one_pass(state: tuple[Solution, jax.Array]) -> tuple[Solution, jax.Array]:
            (centers, labels, steps, _, _), counts = state
            rows, unroll = (x, weights, labels), sizes().kmeans.unroll
            (moved, _), new = jax.lax.scan(visit, (centers, counts), rows, unroll=unroll)
            counts, offsets = cluster_sums(x, weights, moved, new)  # Free of the pass's rounding.
            moved += mean_shifts(counts, offsets)
            moved, relocated = relocate_empty(x, weights, moved, new, counts == 0)
            changed = jnp.any((new != labels) & (weights > 0)) | relocated
            means = moved + mean_shifts(*cluster_sums(x, weights, moved, nearest_labels(x, moved)))
            shift = stricter_shift(jnp.sum((moved - centers) ** 2), moved, means)
            residual = jnp.where(changed, shift / finer_unit(unit, moved), 0)
            converged = ~(residual > limits.tol) & ~relocated
            return Solution(moved, new, steps + 1, residual, converged), counts

        def unfinished(state: tuple[Solution, jax.Array]) -> jax.Array:
            return limits.valid & ~state[0].converged & (state[0].steps < limits.max_steps)

        start = _unsolved(as_matrix(centers), len(x)), jnp.zeros(k, x.dtype)
        solution = jax.lax.while_loop(unfinished, one_pass, start)[0]
        return solution._replace(labels=nearest_labels(x, solution.centers))

    return as_model(sample._replace(x=x), solve_apart(solve), limits.valid)


@or_in_chunks(fit_in_chunks)
@takes_points("x", "init")
def minibatch_kmeans(
    key: jax.Array,
    x: Points,
    n_clusters: int,
    *,
    weights: ArrayLike | None = None,
    batch_size: int = 1024,
    init: str | Points = "kmeans++",
    max_steps: int = 100_000,
    tol: ArrayLike = 1e-3,
) -> KMeans:
    """k-means by `update` on random batches, for data on which a Lloyd step is too dear.

    A step is one batch. After 32 of them, and again whenever their number has doubled, it checks
    all of the data, and stops once moving each centre to the mean of its cluster would save at
    most the share `tol` of the inertia. That share is `info.residual`. Once the batches have added
    up to 16 times the data it takes such full steps instead, which are then cheaper. The other
    arguments are as in `kmeans`. See Sculley, WWW 2010.

    >>> kx.cluster.minibatch_kmeans(jax.random.key(0), np.arange(5000) % 2, 2).counts
    Array([2500., 2500.], dtype=float32)
    """
    checks = Checks()
    sample = check_vectors(checks, x, weights)
    k, size = as_n_clusters(n_clusters, count(sample.x)), as_size("batch_size", batch_size)
    entries = size * (_ROUND * FANOUT + n_features(sample.x))
    require_room(f"Drawing batches of {size:,} rows", entries, "Lower batch_size.")
    require_distances(checks, "minibatch_kmeans", sample)
    seeding, centers = check_init(checks, init, sample.x, k)
    limits = check_limits(checks, tol, max_steps, allow_zero=True)
    model = _minibatch(as_key(key), sample, centers, limits, k, seeding, size)
    report_clusters("minibatch_kmeans", model)
    return model


@compiled("k", "seeding", "size")
def _minibatch(
    key: jax.Array,
    sample: Sample,
    centers: Points,
    limits: Limits,
    k: int,
    seeding: str | None,
    size: int,
) -> KMeans:
    x, weights, (seed_key, key) = as_matrix(sample.x), sample.weights, jax.random.split(key)
    max_steps, per_pass = jnp.where(limits.valid, limits.max_steps, 0), n_blocks(len(x), size)

    def one_round(origin: jax.Array, turn: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        batches = draw(jax.random.fold_in(key, turn), weights, _ROUND * size).reshape(_ROUND, size)
        n_batches = jnp.minimum(_ROUND, max_steps - turn * _ROUND)

        def one_batch(state: tuple[jax.Array, ...], careful: bool) -> tuple[PyTree, jax.Array]:
            i, centers, seen = state
            batch = rows_at(x, at(batches, i))
            labels, doubt = nearest_center(batch, centers, origin, repair=careful)
            counts, offsets = cluster_sums(batch, jnp.ones(size, x.dtype), centers, labels)
            return (i + 1, centers + mean_shifts(seen + counts, offsets), seen + counts), doubt

        chunk = sizes().kmeans.steps.for_work(size * k * x.shape[1])
        start = jnp.int32(0), *state
        return repeat_speculatively(
            lambda s: s[0] >= n_batches, one_batch, start, chunk, "minibatch_step"
        )[1:]

    def double(origin: jax.Array, state: tuple[Solution, Any, Any]) -> tuple[Solution, Any, Any]:
        last, means, _ = state
        # Batches never draw a very light row, and their small moves vanish beside a large offset.
        in_full = last.steps >= min(_PASSES * per_pass, np.iinfo(np.int32).max)
        done = last.steps // _ROUND
        until = jnp.where(in_full, done, jnp.maximum(1, 2 * done))
        # Each stretch starts its means afresh, so that the first, poor assignments are forgotten.
        start = jnp.where(in_full, means, last.centers), jnp.ones(k, x.dtype)
        centers = jax.lax.fori_loop(done, until, partial(one_round, origin), start)[0]
        labels = nearest_labels(x, centers)
        counts, offsets = cluster_sums(x, weights, centers, labels)
        inertia = inertia_of(x, weights, centers, labels)
        means = centers + mean_shifts(counts, offsets)
        shifts = means - centers  # What rounding leaves of them.
        saving = jnp.sum(shifts * (2 * offsets - counts[:, None] * shifts))
        residual = jnp.where(inertia == 0, 0, saving / inertia)
        steps = jnp.minimum(jnp.where(in_full, last.steps + per_pass, until * _ROUND), max_steps)
        more = steps < max_steps
        empty = (counts == 0) & more
        centers, relocated = relocate_empty(x, weights, centers, labels, empty)
        converged = ~(residual > limits.tol) & ~relocated
        means = jnp.where(empty[:, None], centers, means)
        return Solution(centers, labels, steps, residual, converged), means, more & ~converged

    def solve() -> Solution:
        spread = spread_of(x, weights)
        start = first_centers(seed_key, x, weights, k, seeding or centers, spread)
        state = _unsolved(start, len(x)), start, jnp.array(True)
        return jax.lax.while_loop(lambda state: state[2], partial(double, spread.mean), state)[0]

    return as_model(sample._replace(x=x), solve_apart(solve), limits.valid)


def _unsolved(centers: jax.Array, n: int) -> Solution:
    """A start at which no point has a cluster: every label is k."""
    labels, residual = jnp.full(n, len(centers), np.int32), jnp.array(jnp.inf, centers.dtype)
    return Solution(centers, labels, jnp.int32(0), residual, jnp.array(False))
