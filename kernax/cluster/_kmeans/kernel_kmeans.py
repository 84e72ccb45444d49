"""k-means in a kernel's feature space."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import without_removed
from kernax._core.record import data
from kernax._core.status import Info, has_answer, make_info, nan_unless
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.compile import compiled
from kernax.cluster._inputs import as_n_clusters, check_labels
from kernax.cluster._kmeans.model import report_clusters
from kernax.cluster._kmeans.plus_plus import greedy_rows
from kernax.cluster._restarts import best_of
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    ACCURATE,
    Gram,
    Sample,
    check_sample,
    differs_from,
    distances_to_means,
    for_differences,
    noise_of,
    resolution,
    share_of,
    takes_points,
    usable_sample,
    with_error,
)
from kernax.rkhs import Function

# A point moves only if it gains more than this many units in the last place of the kernel's values.
_ROUNDING = 16

_UNRESOLVED = (
    "The distances within clusters are lost in the rounding of the kernel's values. Use a narrower "
    "kernel, standardise the points, lower n_clusters, or enable jax_enable_x64."
)


class KernelKMeans(Fitted):
    """The result of `kernel_kmeans`."""

    labels: jax.Array = data()
    """`(n,)`, each row's cluster, or -1 if the row is not finite."""
    counts: jax.Array
    """`(k,)`, the total weight of each cluster."""
    inertia: jax.Array
    """Σ wᵢ ‖φ(xᵢ) - centre‖²."""
    function: Function
    """The k centres."""
    info: Info
    """`residual` is the share of the weight that another step would move."""
    _recentered: Kernel
    _norms: jax.Array

    def predict(self, x: Points) -> jax.Array:
        """`(m,)`, the nearest centre of each new point."""
        return _nearest(self._norms, self.function.replace(kernel=self._recentered)(x))


@compiled()
def _nearest(norms: jax.Array, products: jax.Array) -> jax.Array:
    scores = norms[None] - 2 * products
    return jnp.where(jnp.isnan(scores).any(axis=1), -1, jax.lax.argmin(scores, 1, np.int32))


@takes_points(centered=True)
def kernel_kmeans(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    n_clusters: int,
    *,
    weights: ArrayLike | None = None,
    init: ArrayLike | None = None,
    n_init: int = 1,
    max_steps: int = 300,
) -> KernelKMeans:
    """Lloyd's iteration on the points φ(xᵢ), until no label changes.

    The first step and the final check take n² kernel values each, and any other n for each point
    that moved. Memory is O(nk). Derivatives hold the final labels constant. See Dhillon, Guan and
    Kulis, KDD 2004.

    Args:
        key: a random key, for greedy k-means++ in the feature space.
        kernel: any kernel.
        x: the n points.
        n_clusters: k, at most n.
        weights: `(n,)` counts.
        init: `(n,)` labels to start from.
        n_init: how many starts to try. The one of least inertia is returned.
        max_steps: the most times to reassign the points.

    >>> model = kx.cluster.kernel_kmeans(jax.random.key(0), kx.kernels.Linear(), [0, 1, 10, 11], 2)
    >>> float(model.inertia)
    1.0
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    n = count(sample.x)
    k, n_init = as_n_clusters(n_clusters, n), as_size("n_init", n_init)
    entries = n * (6 * k + (n_init if init is None else 1))
    require_room(f"Finding {k:,} clusters of {n:,} rows", entries, "Lower n_clusters or n_init.")
    if init is not None:
        init, n_init = check_labels(checks, "init", init, sample.weights, k)[0], 1
    max_steps = checks.step_limit("max_steps", max_steps)
    model = _fit(as_key(key), kernel, sample, init, max_steps, checks.valid, k, n_init)
    report_clusters("kernel_kmeans", model, _UNRESOLVED)
    return model


@compiled("k", "n_init")
def _fit(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    init: jax.Array | None,
    max_steps: jax.Array,
    valid: jax.Array,
    k: int,
    n_init: int,
) -> KernelKMeans:
    (x, weights, kept), valid = usable_sample(kernel, sample, valid)
    constant = jax.lax.stop_gradient
    gram = Gram.square(for_differences(kernel, x, weights), x)
    diagonal = gram.diagonal
    errors = jnp.maximum(resolution(gram, x, weights).noise, noise_of(constant(diagonal)))
    noise = _ROUNDING * (errors + constant(weights @ errors / weights.sum()))

    def to_rows(chosen: jax.Array) -> jax.Array:
        values = gram.take(rows=chosen).matrix()
        return jnp.maximum(diagonal[chosen][:, None] + diagonal[None] - 2 * values, 0)

    def solve(key: jax.Array) -> _State:
        labels = init
        if labels is None:
            labels = jax.lax.argmin(to_rows(greedy_rows(key, weights, k, to_rows)), 0, np.int32)
        return _lloyd(gram, diagonal, weights, noise, labels, k, jnp.where(valid, max_steps, 0))

    labels, _, steps, moved = best_of(solve, lambda found: found.inertia, key, n_init)
    members = _members(labels, weights, k)
    norms, distances = _distances(diagonal, members, gram.times(members))
    # Rows of weight 0 shaped no centre, and are labelled as new points are.
    labels = jnp.where(weights > 0, labels, jax.lax.argmin(distances, 1, np.int32))
    members = _members(labels, weights, k)
    counts, rounding = members.sum(axis=0), weights @ noise / _ROUNDING
    shares = members / jnp.where(counts > 0, counts, 1)[None]

    def from_differences() -> tuple[jax.Array, jax.Array]:
        """The distances and their rounding, for clusters so tight that the formula cancels."""
        close, errors = distances_to_means(gram.kernel, x, shares)
        differs = differs_from(x, members.argmax(axis=0)[labels])
        mixed = jnp.any(members * differs[:, None] > 0, axis=0)
        close = jnp.where((members > 0) & ~mixed[None], 0, close)  # All copies of one row.
        close = jnp.where(counts[None] > 0, close, jnp.inf)
        return close, jnp.sum(members * errors, where=mixed[None])

    cancels = batch_any(rounding > ACCURATE / 4 * (weights @ _own(distances, labels, weights)))
    distances, rounding = jax.lax.cond(cancels, from_differences, lambda: (distances, rounding))
    gaps = _own(distances, labels, weights)
    gains = jnp.where(weights > 0, gaps - distances.min(axis=1), 0)
    # The margin is for the rounding that the running sums gathered.
    residual = weights @ (gains > 16 * noise) / weights.sum()
    inertia = jnp.maximum(weights @ gaps, 0)
    missed = jnp.where(moved, 0, jnp.where(counts.min() > 0, weights @ gains, inertia))
    info = make_info(
        valid=valid & jnp.isfinite(inertia),
        converged=~moved,
        ill_conditioned=~moved & (residual > 0),
        steps=steps,
        residual=residual,
    )
    info = with_error(info, share_of(rounding + missed, inertia))
    valid = has_answer(info)
    counts, inertia, shares, norms = nan_unless(valid, (counts, inertia, shares, norms))
    labels = jnp.where(valid & kept, labels, -1)
    function = Function(kernel, without_removed(x, sample.weights), shares)
    return KernelKMeans(labels, counts, inertia, function, info, gram.kernel, norms)


class _State(NamedTuple):
    labels: jax.Array  # (n,)
    inertia: jax.Array
    steps: jax.Array
    moved: jax.Array  # whether the last step changed a label


def _lloyd(
    gram: Gram,
    diagonal: jax.Array,
    weights: jax.Array,
    noise: jax.Array,
    labels: jax.Array,
    k: int,
    max_steps: jax.Array,
) -> _State:
    """A point moves only if it gains more than its `noise`."""

    def step(carry: tuple[_State, jax.Array, jax.Array]) -> tuple[_State, jax.Array, jax.Array]:
        old, old_members, sums = carry
        # Update: the sums K @ members change only by the columns of the points that moved.
        members = _members(old.labels, weights, k)
        sums += gram.times_sparse(members - old_members)
        norms, distances = _distances(diagonal, members, sums)

        # Assign. An empty cluster takes the point that is furthest from its centre.
        gaps = jnp.where(weights > 0, _own(distances, old.labels, weights), 0)
        moving = gaps - distances.min(axis=1) > noise
        labels = jnp.where(moving, jax.lax.argmin(distances, 1, np.int32), old.labels)
        furthest, emptiest = jnp.argmax(gaps - noise), jax.lax.argmax(norms, 0, np.int32)
        relocates = (norms[emptiest] == jnp.inf) & (gaps[furthest] > noise[furthest])
        labels = labels.at[furthest].set(jnp.where(relocates, emptiest, labels[furthest]))
        moved = jnp.any((labels != old.labels) & (weights > 0))
        return _State(labels, weights @ gaps, old.steps + 1, moved), members, sums

    zeros = jnp.zeros((len(weights), k), weights.dtype)
    start = _State(labels, zeros[0, 0], jnp.int32(0), jnp.array(True)), zeros, zeros
    return jax.lax.while_loop(lambda c: c[0].moved & (c[0].steps < max_steps), step, start)[0]


def _members(labels: jax.Array, weights: jax.Array, k: int) -> jax.Array:
    """`(n, k)`, the weight of each row in each cluster."""
    return jax.nn.one_hot(labels, k, dtype=weights.dtype) * weights[:, None]


def _distances(diagonal: jax.Array, members: jax.Array, sums: jax.Array) -> tuple[jax.Array, ...]:
    """The centres' squared norms, infinite for an empty cluster, and `(n, k)` squared distances."""
    counts = members.sum(axis=0, keepdims=True)
    means = sums / jnp.where(counts > 0, counts, 1)
    norms = jnp.sum(members * means, axis=0, keepdims=True) / jnp.where(counts > 0, counts, 1)
    norms = jnp.where(counts == 0, jnp.inf, norms)
    return norms[0], diagonal[:, None] - 2 * means + norms


def _own(distances: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
    values = jnp.take_along_axis(distances, labels[:, None], axis=1)[:, 0]
    return jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)
