"""An assigner that skips the points that cannot have changed cluster. It cannot be batched.

Each point keeps one bound, after Hamerly (2010): a margin by which its centre beats all others.
Centres that move use the margin up, and only a point without any is compared with them again.

The bound assumes that a centre moves straight towards the point or away from it. Among many
features that is rare. A lazy assigner measures how much of the margins the moves really use, and
lets them last longer to match.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.cpu.kmeans.marked import find_marked, fold_marked
from kernax._backend.cpu.kmeans.nearest import block_size, is_small, labeller, small_labels
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import rows_at
from kernax._core.transforms.blocks import even_size

# Laziness takes more steps. They repay it from this many features, and multiply-adds in a pass.
_LAZY_FEATURES, _LAZY_WORK = 32, 2**26
# It expects a margin to be used up this many times as fast as the average was,
_SAFETY = 4
# and stretches it by at most this factor.
_MOST_STRETCH = 32


class _Slack(NamedTuple):
    fresh: jax.Array  # (n,), each margin as it was computed
    stretch: jax.Array  # how many times over a margin may be used up


class _Bounds(NamedTuple):
    centers: jax.Array  # for which the margins hold
    margins: jax.Array  # (n,)
    slack: _Slack | None  # if it is lazy


def assigner(
    x: jax.Array, origin: jax.Array, norms: jax.Array, centers: jax.Array, *, lazy: bool
) -> tuple[Callable[..., tuple[jax.Array, bool, Any, Any]], Any]:
    (n, d), k = x.shape, len(centers)
    if is_small(x, k):
        return lambda centers, *_: (small_labels(x, centers), False, True, ()), ()
    # Blocks are a small share of the rows, since the last one is mostly padding.
    size = even_size(n, min(block_size(centers), max(512, n // 12)))

    def assign(centers: jax.Array, labels: jax.Array, old: _Bounds, _: bool, exact: Any) -> Any:
        left, slack = _after_moves(old, centers, labels), old.slack
        extra = jnp.where(exact, 0, slack.stretch - 1) * slack.fresh if slack else 0
        expired, label = ~(left > -extra), labeller(centers, origin)

        def compare(state: tuple[jax.Array, ...], rows: jax.Array) -> PyTree:
            def put(array: jax.Array, values: jax.Array) -> jax.Array:
                return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)

            return jax.tree.map(put, state, label(*rows_at((x, norms), rows)))

        nearest, margins = fold_marked(compare, (labels, left), find_marked(expired), size)
        if slack:
            slack = _measure_slack(slack, expired, left, margins, nearest != labels)
        return nearest, False, exact if slack else True, _Bounds(centers, margins, slack)

    margins, lazy = jnp.zeros(n, x.dtype), lazy and d >= _LAZY_FEATURES and n * d * k >= _LAZY_WORK
    slack = _Slack(margins, jnp.ones((), x.dtype)) if lazy else None
    return assign, _Bounds(centers, margins, slack)


def _after_moves(old: _Bounds, centers: jax.Array, labels: jax.Array) -> jax.Array:
    """Each margin, less the move of the point's own centre and the longest move of any other."""
    lengths = jnp.sqrt(jnp.sum((centers - old.centers) ** 2, axis=1))
    is_longest = jnp.arange(len(lengths)) == jnp.argmax(lengths)
    others = jnp.where(is_longest, jnp.where(is_longest, 0, lengths).max(), lengths.max())
    return old.margins - rows_at(lengths + others, labels)


def _measure_slack(
    old: _Slack, compared: jax.Array, left: jax.Array, margins: jax.Array, crossed: jax.Array
) -> _Slack:
    """From the points just `compared`: how much margin the bound took, over how much they lost."""
    losses = old.fresh[None] - jnp.stack([left, jnp.where(crossed, -margins, margins)])
    bound, real = jnp.sum(jnp.where(compared[None], abs(losses), 0), axis=1)
    stretch = jnp.where(real > 0, jnp.clip(bound / real / _SAFETY, 1, _MOST_STRETCH), old.stretch)
    return _Slack(jnp.where(compared, margins, old.fresh), stretch)
