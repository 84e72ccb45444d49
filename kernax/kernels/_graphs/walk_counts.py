"""Explicit features for the random-walk kernel on graphs without labels.

There the product graph's walks factor: k(G, H) = Σₗ fₗ(G) fₗ(H) with fₗ = 1ᵀ(√decay A)ˡ1. The
sequence f can be very long, but it is a mixture of geometric sequences, and all of those lie, to
rounding, in a space of a few dozen dimensions. The features are f's coordinates in that space.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax.kernels._counting.ragged import gather
from kernax.kernels._graphs.encoding import Graphs
from kernax.kernels._graphs.unions import Packing, Union

MARGIN = 1e-3
"""A series whose terms shrink by less than this is treated as divergent: rounding would show."""


class _Walks(NamedTuple):
    ends: jax.Array  # (vertices,), the weight of the walks of length t that end at each
    basis: jax.Array  # term 2t of each basis sequence
    features: jax.Array  # (members, rank)
    active: jax.Array  # (members,)


def walk_features(decay: jax.Array, graphs: Graphs) -> jax.Array:
    """`(n, rank)` features, which are NaN for a graph whose series with itself diverges."""
    advance, eps = jnp.asarray(_basis_recurrence(decay.dtype)), jnp.finfo(decay.dtype).eps

    def add_union(union: Union, features: jax.Array) -> jax.Array:
        ones = union.vertices.valid.astype(decay.dtype)
        # An even term is at least (decay ρ²)ᵗ, so one below 1 proves that the series converges.
        negligible = jnp.minimum(eps / 8 * union.totals(ones), 0.5)

        def step(walks: _Walks) -> _Walks:
            old = jnp.where(gather(walks.active, union.vertices.row), walks.ends, 0)
            new = jnp.sqrt(decay) * union.multiply(old)
            even, odd, following = union.totals(jnp.stack([old * old, old * new, new * new], 1)).T
            second = advance @ walks.basis
            terms = even[:, None] * walks.basis[None] + odd[:, None] * second[None]
            # The ratio of even terms grows towards decay ρ².
            shrinks = following <= (1 - MARGIN) * even
            features = walks.features + terms * jnp.where(shrinks, 1, jnp.nan)[:, None]
            return _Walks(new, advance @ second, features, shrinks & (even > negligible))

        n_members = len(union.members)
        start = _Walks(
            ones,
            jnp.zeros(len(advance), decay.dtype).at[0].set(1),
            jnp.zeros((n_members, len(advance)), decay.dtype),
            jnp.ones(n_members, bool),
        )
        walks = jax.lax.while_loop(lambda walks: walks.active.any(), step, start)
        return features.at[union.members].set(walks.features, mode="drop")

    packing = Packing(graphs, 8 * tile_shape()[1])
    return packing.fold(add_union, jnp.zeros((len(graphs), len(advance)), decay.dtype))


@functools.cache
def _basis_recurrence(dtype: np.dtype) -> np.ndarray:
    """The matrix that takes term l of the basis sequences to term l + 1. Term 0 is (1, 0, ...).

    They are the Takenaka-Malmquist basis for poles aⱼ. Projecting on it changes Σₗ sˡtˡ by the
    share B(s) B(t), where B(s) = Πⱼ (s - aⱼ) / (1 - aⱼs). Poles spaced by h in artanh keep that
    near exp(-π²/2h) for as far as they reach.
    """
    spacing = math.pi**2 / (2 * (2 - math.log(np.finfo(dtype).eps)))
    places = np.arange(spacing, math.atanh(math.sqrt(1 - MARGIN)) + 1.5, spacing)
    poles = np.tanh(np.append(0, np.stack([places, -places], axis=1)))
    gains, matrix = np.sqrt(1 - poles**2), np.diag(poles)
    for j in range(len(poles) - 1):
        passed = np.cumprod(np.append(1, -poles[j + 1 : -1]))
        matrix[j + 1 :, j] = gains[j] * passed * gains[j + 1 :]
    return matrix.astype(dtype)
