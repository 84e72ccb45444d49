"""Scores of a clustering. All of them work inside `jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._core.arrays import ArrayLike, is_traced, namespace
from kernax._core.checks import Checks
from kernax._core.compile import compiled
from kernax._core.points import Points
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.weights import as_weights
from kernax.cluster._inputs import as_codes, check_labels
from kernax.cluster._metric import MAX_DOUBT, TOO_CLOSE, MetricLike, check_metric
from kernax.kernels._gram.points import recentered
from kernax.kernels._inputs import Sample


def silhouette(
    x: Points,
    labels: ArrayLike,
    *,
    n_clusters: int | None = None,
    metric: MetricLike = "euclidean",
    weights: ArrayLike | None = None,
    average: bool = True,
) -> jax.Array:
    """The mean of (b - a) / max(a, b), from -1 to 1. Higher is better.

    For each point, a is its mean distance to the rest of its cluster, and b that to the nearest
    other cluster. A point alone in its cluster scores 0. It takes n² distances and O(nk) memory.
    See Rousseeuw, Journal of Computational and Applied Mathematics 20 (1987).

    Args:
        x: the n points.
        labels: `(n,)`, with at least two clusters.
        n_clusters: k, if the labels run from 0 to k - 1. Traced labels need it.
        metric: as in `kmedoids`. If rounding in a kernel's distances may move the mean by 0.01,
            the call raises, or gives NaN if it is traced.
        weights: `(n,)` counts.
        average: False gives each point's score, `(n,)`, which is 0 at weight 0.

    >>> print(f"{kx.cluster.silhouette([0, 1, 10, 11], [0, 0, 1, 1]):.3f}")
    0.900
    """
    checks = Checks()
    metric, sample = check_metric(checks, metric, x, weights)
    labels, k = check_labels(checks, "labels", labels, sample.weights, n_clusters)
    first = namespace(labels, sample.weights).asarray(labels)[sample.weights.argmax()]
    checks.require(
        ((sample.weights > 0) & (labels != first)).any(), "labels must name two clusters or more."
    )
    _require_pair(checks, sample.weights)
    scores, mean, blurred = _silhouette(metric, sample, labels, checks.valid, k)
    if not is_traced(blurred) and blurred:
        raise ValueError(TOO_CLOSE)
    require_finite_result("silhouette", jnp.isfinite(mean))
    return mean if average else scores


@compiled("k")
def _silhouette(metric: Any, sample: Sample, labels: Any, valid: Any, k: int) -> tuple[Any, ...]:
    x, weights, _ = sample
    metric, own = recentered(metric, x, weights), labels[:, None] == jnp.arange(k)[None]
    members = own * weights[:, None]
    counts = members.sum(axis=0, keepdims=True)
    sums = metric._between(x, x).view(_masked, weights, weights).times(members)
    others = jnp.sum(own * counts, axis=1) - 1
    itself = jnp.minimum(weights, 1) * jnp.where(weights > 0, metric._to_themselves(x), 0)
    a = (jnp.sum(own * sums, axis=1) - itself) / jnp.where(others > 0, others, 1)
    b = jnp.where(own | (counts == 0), jnp.inf, sums / jnp.where(counts > 0, counts, 1)).min(axis=1)
    larger = jnp.maximum(a, b)
    void = (others <= 0) | (larger == 0)
    blurred: Any = False
    if (errors := metric._rounding(x, jnp.minimum(a, b))) is not None:
        doubts = jnp.where((others > 0) & (weights > 0) & (errors > 0), errors / larger, 0)
        blurred = weights @ jnp.minimum(doubts, 1) > MAX_DOUBT * weights.sum()
        valid &= ~blurred
    scores = nan_unless(valid, jnp.where(void, 0, (b - a) / jnp.where(void, 1, larger)))
    return jnp.where(weights == 0, 0, scores), weights @ scores / weights.sum(), blurred


def _masked(distances: jax.Array, row_weights: jax.Array, col_weights: jax.Array) -> jax.Array:
    """NaN for a distance that is negative or infinite, but never for a row of weight 0."""
    removed = (row_weights == 0)[:, None] | (col_weights == 0)[None]
    sound = (distances >= 0) & (distances < jnp.inf)
    return jnp.where(sound, distances, jnp.where(removed, 0, jnp.nan))


class _Table(NamedTuple):
    """A contingency table, row by row: the weight of each row's groups."""

    weights: jax.Array
    first: jax.Array  # of its cluster in the first labelling
    second: jax.Array  # of its cluster in the second
    both: jax.Array  # of the rows that are with it in both
    total: jax.Array


def adjusted_rand_index(
    labels: ArrayLike, other: ArrayLike, *, weights: ArrayLike | None = None
) -> jax.Array:
    """How well two labellings agree on which pairs of rows belong together.

    It is 1 for the same partition and 0 on average for unrelated ones. The labels may be any
    numbers, and it takes O(n log n) time. See Hubert and Arabie, Journal of Classification 2
    (1985).

    >>> print(f"{kx.cluster.adjusted_rand_index([0, 0, 1, 1], [7, 7, 3, 5]):.3f}")
    0.571
    """
    checks = Checks()
    labels, other, weights = _check_pair(checks, labels, other, weights)
    _require_pair(checks, weights)
    return _adjusted_rand_index(labels, other, weights, checks.valid)


@compiled()
def _adjusted_rand_index(labels: Any, other: Any, weights: Any, valid: Any) -> jax.Array:
    weights, first, second, both, total = _tabulate(labels, other, weights)
    # The shares of the four kinds of pair. Each is a sum of terms of one sign, so none cancels.
    together, only_first, only_second, apart = (
        jnp.sum(weights / total * (partners / total))
        for partners in (both - 1, first - both, second - both, (total - first) - (second - both))
    )
    scale = (together + only_first) * (only_first + apart)
    scale += (together + only_second) * (only_second + apart)
    same = (only_first == 0) & (only_second == 0)
    index = 2 * (together * apart - only_first * only_second) / jnp.where(same, 1, scale)
    return nan_unless(valid, jnp.where(same, 1, index))


def normalized_mutual_information(
    labels: ArrayLike, other: ArrayLike, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The mutual information of two labellings over the mean of their entropies, from 0 to 1.

    It is 1 for the same partition. The labels may be any numbers, and it takes O(n log n) time.
    See Vinh, Epps and Bailey, JMLR 11 (2010).

    >>> print(f"{kx.cluster.normalized_mutual_information([0, 0, 1, 1], [7, 7, 3, 5]):.3f}")
    0.800
    """
    checks = Checks()
    arguments = _check_pair(checks, labels, other, weights)
    return _normalized_mutual_information(*arguments, checks.valid)


@compiled()
def _normalized_mutual_information(labels: Any, other: Any, weights: Any, valid: Any) -> jax.Array:
    weights, first, second, both, total = _tabulate(labels, other, weights)

    def surprise(part: jax.Array, whole: jax.Array) -> jax.Array:
        part = jnp.where(part > 0, part, 1)
        return jnp.sum(weights / total * arithmetic.log1p(jnp.maximum(whole - part, 0) / part))

    entropies = surprise(first, total) + surprise(second, total)
    variation = surprise(both, first) + surprise(both, second)  # H(a | b) + H(b | a)
    information = 1 - variation / jnp.where(variation > 0, entropies, 1)
    return nan_unless(valid, jnp.maximum(information, 0))


def _require_pair(checks: Checks, weights: Any) -> None:
    """A row is no partner of itself, so weights that were scaled to sum to 1 leave no pairs."""
    checks.require(
        weights.sum() >= 2,
        "There must be at least 2 rows: weights are counts, and must sum to that.",
    )


def _check_pair(
    checks: Checks, labels: ArrayLike, other: ArrayLike, weights: ArrayLike | None
) -> tuple[Any, Any, Any]:
    n = np.shape(labels)[0] if np.ndim(labels) else 0
    if not n:
        raise ValueError("labels must have one entry a row, but has none.")
    weights = as_weights(checks, weights, n)
    labels, other = (
        as_codes(checks, "labels", labels, weights),
        as_codes(checks, "other", other, weights),
    )
    return labels, other, weights


def _tabulate(labels: jax.Array, other: jax.Array, weights: jax.Array) -> _Table:
    def group_weights(*keys: jax.Array) -> jax.Array:
        """For each row, the weight of the rows with its keys."""
        *ordered, order = jax.lax.sort((*keys, jnp.arange(len(weights))), num_keys=len(keys))
        starts = jnp.any(jnp.stack([key[1:] != key[:-1] for key in ordered]), axis=0)
        groups = jnp.cumsum(jnp.pad(starts, (1, 0)))
        # Whole and fractional parts apart, or a long sum in float32 would stall.
        whole = jnp.minimum(jnp.floor(weights[order]), 1).astype(np.int32)
        sums = sum(
            jax.ops.segment_sum(part, groups, len(weights)).astype(weights.dtype)
            for part in (whole, weights[order] - whole)
        )
        return jnp.zeros_like(weights).at[order].set(jnp.asarray(sums)[groups])

    first, second = group_weights(labels), group_weights(other)
    return _Table(weights, first, second, group_weights(labels, other), weights.sum())
