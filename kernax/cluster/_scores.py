"""Scores of a clustering. All of them work inside `jit`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.kmeans.sums import cluster_counts
from kernax._core.fitted import pairs_rows
from kernax._core.inputs.arrays import ArrayLike, namespace
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, rows_at
from kernax._core.inputs.weights import as_weights
from kernax._core.status import TOLERABLE_ERROR, nan_unless, require_accuracy, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import padding_for
from kernax.cluster._inputs import as_codes, check_labels, require_memberships
from kernax.cluster._metric import TOO_CLOSE, MetricLike, check_metric
from kernax.kernels._internal import Sample, recentered, takes_points


@takes_points()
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
            the call raises `kx.NumericalError`, or gives NaN if it is traced.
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
    require_memberships(len(labels), k)
    pad = padding_for(sample.x, metric, sample, labels)
    found = _silhouette(metric, sample.padded(pad), pad.copies(labels), checks.valid, k)
    scores, mean, inexact = pad.trim(found)
    require_accuracy("silhouette", ~inexact, TOO_CLOSE, mean if average else scores)
    require_finite_result("silhouette", jnp.isfinite(mean))
    return mean if average else scores


@compiled("k")
def _silhouette(metric: Any, sample: Sample, labels: Any, valid: Any, k: int) -> tuple[Any, ...]:
    x, weights, _ = sample
    metric, own = recentered(metric, x, weights), labels[:, None] == jnp.arange(k)[None]
    members = own * weights[:, None]
    counts = cluster_counts(weights, labels, k)[None]
    sums = metric._between(x, x).view(_masked, weights, weights).times(members)
    others = jnp.sum(own * counts, axis=1) - 1
    itself = jnp.minimum(weights, 1) * jnp.where(weights > 0, metric._to_themselves(x), 0)
    a = (jnp.sum(own * sums, axis=1) - itself) / jnp.where(others > 0, others, 1)
    b = jnp.where(own | (counts == 0), jnp.inf, sums / jnp.where(counts > 0, counts, 1)).min(axis=1)
    larger = jnp.maximum(a, b)
    zero = (others <= 0) | (larger == 0)
    inexact: Any = np.False_
    if (errors := metric._rounding(x, jnp.minimum(a, b))) is not None:
        ratios = jnp.where((others > 0) & (weights > 0) & (errors > 0), errors / larger, 0)
        inexact = weights @ jnp.minimum(ratios, 1) > TOLERABLE_ERROR * weights.sum()
        valid &= ~inexact
    scores = nan_unless(valid, jnp.where(zero, 0, (b - a) / jnp.where(zero, 1, larger)))
    return jnp.where(weights == 0, 0, scores), jnp.sum(weights * scores) / weights.sum(), inexact


def _masked(distances: jax.Array, row_weights: jax.Array, col_weights: jax.Array) -> jax.Array:
    """NaN for a distance that is negative or infinite, but never for a row of weight 0."""
    removed = (row_weights == 0)[:, None] | (col_weights == 0)[None]
    sound = (distances >= 0) & (distances < jnp.inf)
    return jnp.where(sound, distances, jnp.where(removed, 0, jnp.nan))


class _Table(NamedTuple):
    """A contingency table, row by row: the weight of each row's groups."""

    shares: jax.Array  # its own, over the total
    both: jax.Array  # of the rows that are with it in both labellings
    only_first: jax.Array
    only_second: jax.Array
    not_first: jax.Array
    not_second: jax.Array
    total: jax.Array


@pairs_rows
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
    table = _tabulate(labels, other, weights)
    neither = jnp.where(
        table.not_first < table.not_second,
        table.not_first - table.only_second,
        table.not_second - table.only_first,
    )
    # The shares of the four kinds of pair. Each is a sum of terms of one sign, so none cancels.
    together, only_first, only_second, apart = (
        jnp.sum(table.shares * (partners / table.total))
        for partners in (table.both - 1, table.only_first, table.only_second, neither)
    )
    scale = (together + only_first) * (only_first + apart)
    scale += (together + only_second) * (only_second + apart)
    disagreement = (only_first + only_second) * (together + only_first + only_second + apart)
    return nan_unless(valid, 1 - disagreement / jnp.where(scale == 0, 1, scale))


@pairs_rows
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
    shares, both, only_first, only_second, not_first, not_second, _ = _tabulate(
        labels, other, weights
    )

    def entropy(part: jax.Array, rest: jax.Array) -> jax.Array:
        # As the weight of an empty part grows, the slope is infinite.
        steep = 0 * jnp.sqrt(jnp.where((part == 0) & (rest > 0), shares, 1))
        return jnp.sum(shares * arithmetic.log1p(rest / jnp.where(part > 0, part, 1)) + steep)

    entropies = entropy(both + only_first, not_first) + entropy(both + only_second, not_second)
    variation = entropy(both, only_first) + entropy(both, only_second)  # H(a | b) + H(b | a)
    information = 1 - variation / jnp.where(entropies > 0, entropies, 1)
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
    """The rows come in the order of `labels`, and then of `other`."""
    rows = jnp.arange(len(weights), dtype=np.int32)
    labels, other, order = jax.lax.sort((labels, other, rows), num_keys=2)
    by_other, shuffle = jax.lax.sort((other, rows), num_keys=1)
    weights, back = weights[order], jnp.zeros_like(rows).at[shuffle].set(rows)

    def in_first(values: jax.Array) -> jax.Array:
        return _run_totals(values, labels)

    def in_second(values: jax.Array) -> jax.Array:
        return _run_totals(values[shuffle], by_other)[back]

    def beside(part: jax.Array, whole: jax.Array, add_up: Callable[..., jax.Array]) -> jax.Array:
        """`whole - part`. For the one part that may be most of its whole, that would cancel."""
        most = part > 0.75 * whole
        return jnp.where(most, add_up(jnp.where(most, 0, weights)), whole - part)

    first, second, total = in_first(weights), in_second(weights), weights.sum()
    both = _run_totals(weights, labels, other)
    only_first, only_second = beside(both, first, in_first), beside(both, second, in_second)
    not_first, not_second = beside(first, total, jnp.sum), beside(second, total, jnp.sum)
    return _Table(weights / total, both, only_first, only_second, not_first, not_second, total)


def _run_totals(values: jax.Array, *keys: jax.Array) -> jax.Array:
    """For each row, the sum of `values` over its run of equal keys.

    They are added in pairs, then pairs of pairs, since one long sum in float32 drifts by percents.
    """
    n, rows = len(values), jnp.arange(len(values), dtype=np.int32)
    changes = jnp.any(jnp.stack([key[1:] != key[:-1] for key in keys]), axis=0)
    starts = jax.lax.cummax(jnp.where(jnp.pad(changes, (1, 0)), rows, 0))
    ends = jax.lax.cummin(jnp.where(jnp.pad(changes, (0, 1)), rows, n - 1), reverse=True)

    def double(level: jax.Array, sums: jax.Array) -> jax.Array:
        later = rows + (1 << level)
        return sums + jnp.where(later <= ends, rows_at(sums, later), 0)

    return rows_at(jax.lax.fori_loop(0, n.bit_length(), double, values), starts)
