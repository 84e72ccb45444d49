"""An assigner that skips the points that cannot have changed cluster. It cannot be batched.

Each point keeps one bound, after Hamerly (2010): a margin by which its centre beats all others.
Centres that move use the margin up, and only a point without any is compared with them again.
A point of many features keeps a margin over each centre, after Elkan (2003).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.cpu.marked import find_marked, fold_marked, put
from kernax._backend.cpu.nearest import scan_size, scanner
from kernax._core.blocks import even_size
from kernax._core.points import rows_at

# Up to this many rows, finding the points to skip costs more than comparing them.
_FEW_ROWS = 2048


class _Bounds(NamedTuple):
    centers: jax.Array  # for which the margins hold
    margins: jax.Array  # (n,) or (n, k)


def assigner(
    x: jax.Array, origin: jax.Array, norms: jax.Array, centers: jax.Array
) -> tuple[Callable[..., tuple[jax.Array, bool, Any]], Any]:
    (n, d), k = x.shape, len(centers)
    if n <= min(_FEW_ROWS, scan_size(d, k)):
        return lambda centers, *_: (scanner(centers, origin)(x, norms)[0], False, ()), ()

    # A margin for each centre shrinks more slowly, and is cheap beside a long row.
    each = d >= max(32, 2 * k)
    # Blocks are a small share of the rows, since the last one is mostly padding.
    size = even_size(n, min(scan_size(d, k), max(512, n // 12)))

    def assign(centers: jax.Array, labels: jax.Array, bounds: _Bounds, _repair: bool) -> Any:
        lengths = jnp.sqrt(jnp.sum((centers - bounds.centers) ** 2, axis=1))
        margins = _after_moves(bounds.margins, lengths, labels)
        scan = scanner(centers, origin, each=each)

        def compare(state: tuple[Any, Any], rows: jax.Array) -> tuple[Any, Any]:
            found = scan(*rows_at((x, norms), rows))
            return put(state[0], rows, found[0]), put(state[1], rows, found[1])

        unsure = find_marked(~((margins.min(axis=1) if each else margins) > 0))
        labels, margins = fold_marked(compare, (labels, margins), unsure, size)
        return labels, False, _Bounds(centers, margins)

    return assign, _Bounds(centers, jnp.zeros((n, k) if each else n, x.dtype))


def _after_moves(margins: jax.Array, lengths: jax.Array, labels: jax.Array) -> jax.Array:
    """What is left of the margins after the centres moved by `lengths`."""
    if margins.ndim == 2:
        return margins - lengths[None] - rows_at(lengths, labels)[:, None]
    is_longest = jnp.arange(len(lengths)) == jnp.argmax(lengths)
    others = jnp.where(is_longest, jnp.where(is_longest, 0, lengths).max(), lengths.max())
    return margins - rows_at(lengths + others, labels)
