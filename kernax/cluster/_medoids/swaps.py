"""Local search over sets of medoids. Nothing here is differentiated.

All k swaps of one candidate are scored in O(n), as in FasterPAM, and a block of candidates at once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.kmeans.nearest import two_smallest
from kernax._backend.kmeans.ties import TwoSmallest
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import Points, rows_at
from kernax._core.limits import Limits
from kernax._core.numerics.select import at
from kernax._core.transforms.blocks import n_blocks
from kernax.cluster._metric import Metric
from kernax.kernels._internal import Gram


class Costs(NamedTuple):
    """The dissimilarities of n weighted points to blocks of candidates."""

    weights: jax.Array  # (n,)
    candidates: jax.Array  # (blocks, width) row numbers
    tile: Callable[[jax.Array], jax.Array]  # block number -> (n, width)
    to: Callable[[jax.Array], jax.Array]  # (m,) row numbers -> (m, n)
    sound: Any  # False if a dissimilarity is known to be negative or not finite


class Search(NamedTuple):
    medoids: jax.Array  # (k,)
    loss: jax.Array
    steps: jax.Array
    residual: jax.Array  # the share of the loss that the best move found and not made would save
    converged: jax.Array


class _State(NamedTuple):
    medoids: jax.Array
    table: jax.Array  # (k, n), from each point to each medoid
    near: TwoSmallest  # of `table`, unless it has just `moved`
    moved: jax.Array
    steps: jax.Array  # swaps made
    visits: jax.Array  # proposals scored
    idle: jax.Array  # proposals since the last swap
    residual: jax.Array
    stopped: jax.Array  # by the limit on swaps


def computed_costs(metric: Metric, x: Points, weights: jax.Array, order: jax.Array) -> Costs:
    """Costs in O(n) memory, with the candidates in the given `order`."""
    n, distances = len(weights), metric._between(x, x)
    width = min(n, tile_shape()[0] // 16)
    candidates = jnp.resize(order, (n_blocks(n, width), width))

    def columns(chosen: jax.Array) -> jax.Array:
        present = rows_at(weights, chosen) > 0

        def band(some: Gram, weights: jax.Array) -> jax.Array:
            values = some.block()
            values = jnp.where(values < 0, jnp.nan, values)
            return jnp.where((weights > 0)[:, None] & present[None], values, 0)

        return distances.take(cols=chosen).map_rows(band, weights, height=2 * tile_shape()[1])

    return Costs(
        weights, candidates, lambda b: columns(candidates[b]), lambda m: columns(m).T, np.True_
    )


def stored_costs(metric: Metric, x: Points, weights: jax.Array) -> Costs:
    """Costs that are computed once, and take n² numbers."""
    costs = computed_costs(metric, x, weights, jnp.arange(len(weights), dtype=np.int32))
    n_tiles, width = costs.candidates.shape

    def fill(block: jax.Array) -> tuple[jax.Array, jax.Array]:
        tile = costs.tile(block)
        return tile, jnp.sum(tile * 2.0**-30)  # Scaled, so that finite entries cannot overflow.

    tiles, sums = jax.lax.map(fill, jnp.arange(n_tiles))
    return costs._replace(
        tile=lambda block: at(tiles, block),
        to=lambda rows: tiles.at[rows // width, :, rows % width].get(mode="clip"),
        sound=jnp.isfinite(sums).all(),
    )


def build(costs: Costs, k: int) -> jax.Array:
    """PAM's start: k times, add the row that lowers the loss most."""
    weights, rows = costs.weights, costs.candidates.ravel()

    def add(state: tuple[jax.Array, ...], _: None) -> tuple[PyTree, jax.Array]:
        gaps, barred = state

        def changes(block: jax.Array) -> jax.Array:
            # Changes round less than totals, but before the first medoid there is no loss.
            now = jnp.where(gaps < jnp.inf, gaps, 0)[:, None]
            return weights @ (jnp.minimum(costs.tile(block), gaps[:, None]) - now)

        scores = jax.lax.map(changes, jnp.arange(len(costs.candidates))).ravel()
        best = rows[jnp.argmin(jnp.where(barred, jnp.inf, scores))]
        return (jnp.minimum(gaps, costs.to(best[None])[0]), barred | (rows == best)), best

    return jax.lax.scan(add, (jnp.full_like(weights, jnp.inf), weights[rows] == 0), length=k)[1]


def swap(costs: Costs, medoids: jax.Array, limits: Limits, patience: Any = None) -> Search:
    """Make the best swap of each block in turn, until `patience` blocks in a row have none.

    Without `patience`, make the best swap of all blocks until there is none.
    """
    weights, k, n_tiles = costs.weights, len(medoids), len(costs.candidates)
    eager, patience = patience is not None, 1 if patience is None else patience

    def iterate(state: _State) -> _State:
        near = jax.lax.cond(state.moved, lambda: two_smallest(state.table), lambda: state.near)
        state = state._replace(near=near)
        if eager:
            change, leaving, entering = _best_swap(costs, state, state.visits % n_tiles)
        else:
            offers = jax.lax.map(partial(_best_swap, costs, state), jnp.arange(n_tiles))
            change, leaving, entering = (part[jnp.argmin(offers[0])] for part in offers)
        # Rounding could make swaps cycle. So the winner is scored again from the row that would be
        # stored, with the second distances rounded up, and the loss must fall by that score too.
        row = costs.to(entering[None])[0]
        second = near.second * (1 + 2 * k * jnp.finfo(weights.dtype).eps)
        after = jnp.minimum(row, jnp.where(near.place == leaving, second, near.first))
        saving = jnp.minimum(-change, weights @ (near.first - after))
        saving = _share(saving, weights @ near.first)
        moves = (saving > limits.tol) & (state.steps < limits.max_steps)

        def replaced(array: jax.Array, new: jax.Array) -> jax.Array:
            new = jnp.where(moves, new, at(array, leaving))
            return jax.lax.dynamic_update_index_in_dim(array, new, leaving, 0)

        return _State(
            medoids=replaced(state.medoids, entering),
            table=replaced(state.table, row),
            near=near,
            moved=moves,
            steps=state.steps + moves,
            visits=state.visits + 1,
            idle=jnp.where(moves, 0, state.idle + 1),
            residual=jnp.where(moves, 0, jnp.maximum(state.residual, saving)),
            stopped=~(saving <= limits.tol) & ~moves,
        )

    zero, zeros = jnp.int32(0), jnp.zeros_like(weights)
    state = _State(
        medoids=medoids,
        table=costs.to(medoids),
        near=TwoSmallest(zeros.astype(np.int32), zeros, zeros),
        moved=jnp.array(True),
        steps=zero,
        visits=zero,
        idle=zero,
        residual=jnp.zeros((), weights.dtype),
        stopped=~jnp.logical_and(limits.valid, costs.sound),
    )
    state = jax.lax.while_loop(lambda s: (s.idle < patience) & ~s.stopped, iterate, state)
    return Search(
        state.medoids, weights @ state.near.first, state.steps, state.residual, ~state.stopped
    )


def _best_swap(costs: Costs, state: _State, block: jax.Array) -> tuple[jax.Array, ...]:
    """The change in the loss, the place of the medoid that leaves, and the row that enters."""
    weights, k = costs.weights, len(state.medoids)
    tile, rows = costs.tile(block), at(costs.candidates, block)
    first, second = state.near.first[:, None], state.near.second[:, None]
    # Any point may gain by the candidate. Those of the medoid that leaves may also lose.
    gains = weights @ jnp.minimum(tile - first, 0)
    losses = weights[:, None] * jnp.maximum(jnp.minimum(tile, second) - first, 0)
    changes = jax.ops.segment_sum(losses, state.near.place, k) + gains[None]
    barred = (weights[rows] == 0) | jnp.any(rows[None] == state.medoids[:, None], axis=0)
    changes = jnp.where(barred[None], jnp.inf, changes).T.ravel()
    best = jax.lax.argmin(changes, 0, np.int32)
    return at(changes, best), best % k, at(rows, best // k)


def alternate(costs: Costs, medoids: jax.Array, limits: Limits) -> Search:
    """Make each cluster's most central member its medoid, reassign, and repeat."""
    weights, k, n = costs.weights, len(medoids), len(costs.weights)

    def iterate(state: tuple[Search, jax.Array]) -> tuple[Search, jax.Array]:
        medoids, _, steps, _, _ = state[0]
        near = two_smallest(costs.to(medoids))
        labels = near.place.at[medoids].set(jnp.arange(k, dtype=np.int32))

        def within(block: jax.Array) -> jax.Array:
            together = labels[:, None] == labels[costs.candidates[block]][None]
            return weights @ jnp.where(together, costs.tile(block), 0)

        totals = jax.lax.map(within, jnp.arange(len(costs.candidates))).ravel()[:n]
        members = (labels[None] == jnp.arange(k)[:, None]) & (weights > 0)[None]
        best = jax.lax.argmin(jnp.where(members, totals[None], jnp.inf), 1, np.int32)
        savings, loss = totals[medoids] - totals[best], weights @ near.first
        residual = _share(savings.sum(), loss)
        moves = (residual > limits.tol) & (steps < limits.max_steps)
        medoids = jnp.where(moves & (savings > 0), best, medoids)
        return Search(medoids, loss, steps + moves, residual, residual <= limits.tol), moves

    zero = jnp.zeros((), weights.dtype)
    start = Search(medoids, zero, jnp.int32(0), zero, jnp.array(False))
    valid = jnp.logical_and(limits.valid, costs.sound)
    return jax.lax.while_loop(lambda state: state[1], iterate, (start, valid))[0]


def _share(saving: jax.Array, loss: jax.Array) -> jax.Array:
    return jnp.where(loss == 0, 0, saving / loss)
