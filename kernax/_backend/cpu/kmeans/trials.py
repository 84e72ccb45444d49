"""k-means++'s distances from a product, with differences only where the winner's cancelled."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from kernax._backend.cpu.kmeans.nearest import is_small, small_table, squared_norms
from kernax._backend.kmeans.ties import FEW_FEATURES
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import at
from kernax._core.transforms.batching import batch_any

# A squared distance from a product keeps three digits if it is this share of the squared norms.
_CANCELLED = 2.0**-11
# On a few rows of up to this many features, differences are as fast as the product.
_SHORT = 16


def trial_distances(
    x: jax.Array, weights: jax.Array, origin: jax.Array, norms: jax.Array, sources: jax.Array
) -> tuple[Callable[[jax.Array], jax.Array], Callable[[jax.Array, jax.Array], jax.Array]]:
    if is_small(x) and x.shape[1] <= _SHORT:
        features = jax.lax.optimization_barrier(x.T)

        def distances(rows: jax.Array) -> jax.Array:
            return jnp.where(weights[None] > 0, small_table(features, rows_at(x, rows)), 0)

        return distances, lambda _, exact: exact

    moved = jnp.where(weights[:, None] > 0, x - origin[None], 0)
    # ‖a - b‖² = [a, 1, ‖a‖²]·[-2b, ‖b‖², 1]
    left = jnp.column_stack([moved, jnp.ones_like(norms), norms])
    right = jnp.vstack([-2 * moved.T, norms, jnp.ones_like(norms)])

    def rough(rows: jax.Array) -> jax.Array:
        return rows_at(left, rows) @ right

    def refine(row: jax.Array, offer: jax.Array) -> jax.Array:
        def exact() -> jax.Array:
            return squared_norms(x - at(x, row)[None])

        if x.shape[1] <= FEW_FEATURES:
            return exact()
        is_copy = sources == at(sources, row)
        cancelled = ~(offer > _CANCELLED * (norms + at(norms, row))) & ~is_copy
        return jax.lax.cond(batch_any(cancelled), exact, lambda: jnp.where(is_copy, 0, offer))

    return rough, refine
