"""An assigner that skips the points that cannot have changed cluster. It cannot be batched.

Each point keeps one bound, after Hamerly (2010): a margin by which its centre beats all others.
Centres that move use the margin up, and only a point without any is compared with them again.
A point of many features keeps a margin over each centre, after Elkan (2003).

The bounds assume that a centre moves straight towards the point or away from it. Among many
features that is rare. A lazy assigner measures how much of the margins the moves really use, and
lets them last longer to match.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.cpu.kmeans.marked import find_marked, fold_marked, put
from kernax._backend.cpu.kmeans.nearest import is_small, scan_size, scanner, small_labels
from kernax._core.inputs.points import rows_at
from kernax._core.transforms.blocks import even_size

# Up to this many rows, finding the points to skip costs more than comparing them.
_FEW_ROWS = 2048
# Haste takes more steps. They repay it from this many features, and multiply-adds in a full pass.
_HASTE = 32, 2**26
# It expects a margin to be used up this many times as fast as the average was,
_CAUTION = 4
# and stretches it by at most this factor.
_MOST_STRETCH = 32


class _Haste(NamedTuple):
    fresh: jax.Array  # (n,), each margin as it was computed
    stretch: jax.Array  # how many times over a margin may be spent


class _Bounds(NamedTuple):
    centers: jax.Array  # for which the margins hold
    margins: jax.Array  # (n,) or (n, k)
    haste: _Haste | None


def assigner(
    x: jax.Array, origin: jax.Array, norms: jax.Array, centers: jax.Array, *, lazy: bool
) -> tuple[Callable[..., tuple[jax.Array, bool, Any, Any]], Any]:
    (n, d), k = x.shape, len(centers)
    if is_small(x, k):
        features = jax.lax.optimization_barrier(x.T)
        return lambda centers, *_: (small_labels(features, centers), False, True, ()), ()
    if n <= min(_FEW_ROWS, scan_size(d, k)):
        return lambda centers, *_: (scanner(centers, origin)(x, norms)[0], False, True, ()), ()

    lazy = lazy and d >= _HASTE[0] and x.size * k >= _HASTE[1]
    # A margin for each centre shrinks more slowly, and is cheap beside a long row.
    each = d >= max(32, 2 * k) and not lazy
    # Blocks are a small share of the rows, since the last one is mostly padding.
    size = even_size(n, min(scan_size(d, k), max(512, n // 12)))

    def assign(centers: jax.Array, labels: jax.Array, old: _Bounds, _: bool, exact: Any) -> Any:
        lengths = jnp.sqrt(jnp.sum((centers - old.centers) ** 2, axis=1))
        left, haste = _after_moves(old.margins, lengths, labels), old.haste
        credit = jnp.where(exact, 0, haste.stretch - 1) * haste.fresh if haste else 0
        unsure = ~((left.min(axis=1) if each else left) > -credit)
        scan = scanner(centers, origin, each=each)

        def compare(state: tuple[Any, Any], rows: jax.Array) -> tuple[Any, Any]:
            found = scan(*rows_at((x, norms), rows))
            return put(state[0], rows, found[0]), put(state[1], rows, found[1])

        nearest, margins = fold_marked(compare, (labels, left), find_marked(unsure), size)
        if haste:
            haste = _learn(haste, unsure, left, margins, nearest != labels)
        return nearest, False, exact if haste else True, _Bounds(centers, margins, haste)

    margins = jnp.zeros((n, k) if each else n, x.dtype)
    haste = _Haste(margins, jnp.ones((), x.dtype)) if lazy else None
    return assign, _Bounds(centers, margins, haste)


def _learn(
    old: _Haste, compared: jax.Array, left: jax.Array, margins: jax.Array, crossed: jax.Array
) -> _Haste:
    """From the points just `compared`, whose bounds had `left` less than their true `margins`."""
    losses = old.fresh[None] - jnp.stack([left, jnp.where(crossed, -margins, margins)])
    feared, real = jnp.sum(jnp.where(compared[None], abs(losses), 0), axis=1)
    stretch = jnp.where(real > 0, jnp.clip(feared / real / _CAUTION, 1, _MOST_STRETCH), old.stretch)
    return _Haste(jnp.where(compared, margins, old.fresh), stretch)


def _after_moves(margins: jax.Array, lengths: jax.Array, labels: jax.Array) -> jax.Array:
    """What is left of the margins after the centres moved by `lengths`."""
    if margins.ndim == 2:
        return margins - lengths[None] - rows_at(lengths, labels)[:, None]
    is_longest = jnp.arange(len(lengths)) == jnp.argmax(lengths)
    others = jnp.where(is_longest, jnp.where(is_longest, 0, lengths).max(), lengths.max())
    return margins - rows_at(lengths + others, labels)
