"""Running sums by label, which visit only the points that changed cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.kmeans.marked import Marked, find_marked
from kernax._backend.cpu.kmeans.nearest import is_small
from kernax._backend.cpu.routine import as_one_routine
from kernax._core.numerics.select import at
from kernax._core.transforms.blocks import n_blocks

# Sums run in blocks of this many rows, so that their rounding does not pile up.
_SUM_ROWS = 4096
# The running sums are taken afresh once a cluster holds less than this share of its peak weight,
_DRAINED = 2.0**-8
# and after the centres' squared shifts were this many times the data's variance.
_LONG_MOVE = 100

_Sums = tuple[jax.Array, jax.Array]  # counts and offsets


class _Running(NamedTuple):
    centers: jax.Array  # about which the offsets are taken
    labels: jax.Array  # that the sums describe
    sums: _Sums
    peaks: jax.Array  # (k,), the largest counts since the sums were last taken afresh


def running_sums(
    x: jax.Array, weights: jax.Array, variance: jax.Array, centers: jax.Array
) -> tuple[Callable[..., tuple[_Sums, Any]], Any] | None:
    """They cannot be batched, and for a small table they do not repay their compilation."""
    if is_small(x, len(centers)):
        return None

    def add_up(centers: jax.Array, labels: jax.Array, old: _Running, afresh: jax.Array) -> Any:
        (counts, offsets), moves = old.sums, centers - old.centers
        is_first = old.labels[0] == len(centers)
        afresh |= is_first | (jnp.sum(moves**2) > _LONG_MOVE * variance)

        def attempt(carry: tuple[_Sums, Any, Any, Any]) -> tuple[_Sums, Any, Any, Any]:
            sums, peaks, afresh, _ = carry
            sums, peaks = jax.tree.map(lambda a: jnp.where(afresh, 0, a), (sums, peaks))
            movers = find_marked(((labels != old.labels) | afresh) & (weights > 0))
            changes = _changes(x, weights, centers, (labels, old.labels), movers, afresh)
            sums = jax.tree.map(jnp.add, sums, changes)
            drained = jnp.any(sums[0] < _DRAINED * peaks)
            return sums, jnp.maximum(peaks, sums[0]), drained, drained

        start = (counts, offsets - counts[:, None] * moves), old.peaks, afresh, jnp.array(True)
        sums, peaks, _, _ = jax.lax.while_loop(lambda carry: carry[3], attempt, start)
        return sums, _Running(centers, labels, sums, peaks)

    zeros = _no_sums(centers)
    return add_up, _Running(centers, jnp.full(len(x), len(centers), np.int32), zeros, zeros[0])


def _changes(
    x: jax.Array,
    weights: jax.Array,
    centers: jax.Array,
    labels: tuple[jax.Array, jax.Array],
    movers: Marked,
    afresh: jax.Array,
) -> _Sums:
    """What the sums gain as the movers join their new `labels`, and unless `afresh` leave the old.

    One loop serves both, since each takes long to compile.
    """
    n_visits = jnp.where(afresh, 1, 2) * movers.size

    def visit(i: jax.Array, sums: _Sums) -> _Sums:
        joins = i < movers.size
        row = at(movers.rows, jnp.where(joins, i, i - movers.size))
        label = jnp.where(joins, at(labels[0], row), at(labels[1], row))
        weight = jnp.where(joins, at(weights, row), -at(weights, row))

        def add(total: jax.Array, term: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(
                total, at(total, label) + term, label, 0, allow_negative_indices=False
            )

        return jax.tree.map(add, sums, (weight, weight * (at(x, row) - at(centers, label))))

    def add_block(i: jax.Array, sums: _Sums) -> _Sums:
        end = jnp.minimum((i + 1) * _SUM_ROWS, n_visits)
        part = jax.lax.fori_loop(i * _SUM_ROWS, end, visit, _no_sums(centers))
        return jax.tree.map(jnp.add, sums, part)

    def add_all() -> _Sums:
        blocks = n_blocks(n_visits, _SUM_ROWS)
        return jax.lax.fori_loop(np.int32(0), blocks, add_block, _no_sums(centers))

    return as_one_routine(add_all)


def _no_sums(centers: jax.Array) -> _Sums:
    return jnp.zeros(len(centers), centers.dtype), jnp.zeros(centers.shape, centers.dtype)
