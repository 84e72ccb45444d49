"""k-means++'s distances from a product, with differences only where the winner's cancelled."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from kernax._backend.cpu.kmeans.nearest import squared_norms
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import at
from kernax._core.transforms.batching import batch_any

# A squared distance from a product keeps three digits if it is this share of the squared norms.
_CANCELLED = 2.0**-11


def trial_distances(
    x: jax.Array, weights: jax.Array, origin: jax.Array, norms: jax.Array, sources: jax.Array
) -> tuple[Callable[[jax.Array], jax.Array], Callable[[jax.Array, jax.Array], jax.Array]]:
    moved = jnp.where(weights[:, None] > 0, x - origin[None], 0)
    # ‖a - b‖² = [a, 1, ‖a‖²]·[-2b, ‖b‖², 1]
    left = jnp.column_stack([moved, jnp.ones_like(norms), norms])
    right = jnp.vstack([-2 * moved.T, norms, jnp.ones_like(norms)])

    def rough(rows: jax.Array) -> jax.Array:
        return rows_at(left, rows) @ right

    def refine(row: jax.Array, offer: jax.Array) -> jax.Array:
        def exact() -> jax.Array:
            return squared_norms(x - at(x, row)[None])

        is_copy = sources == at(sources, row)
        cancelled = ~(offer > _CANCELLED * (norms + at(norms, row))) & ~is_copy
        return jax.lax.cond(batch_any(cancelled), exact, lambda: jnp.where(is_copy, 0, offer))

    return rough, refine
