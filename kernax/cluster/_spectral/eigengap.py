"""Whether a Laplacian's k lowest eigenvectors can be told from the next."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima, sums
from kernax.cluster._spectral.graph import Graph
from kernax.linalg._internal import Subspace, inner

FAINT = 1e-4
"""The eigenvectors cannot resolve a vertex whose squared entries are below this share of 1 / n."""
_TIE = 16  # Rounding parts equal eigenvalues by up to about 10 times their noise.


def refined_pairs(found: Subspace, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The lowest Ritz vectors and values of L from those of I - L, and the values' noise.

    Beside the identity, eigenvalues of L are rounded to ε. A Rayleigh-Ritz step with L itself,
    among the small ones alone, keeps one or two digits more.
    """
    matrix, rough = inner(found.vectors, found.vectors - found.images), 1 - found.values
    low = rough <= 2 * rough[min(k, len(rough) - 1)] + 1e-3
    top = jnp.max(jnp.abs(matrix) * low[:, None] * low[None]) + jnp.finfo(rough.dtype).eps
    fill = jnp.diag(jnp.where(low, 0, 2 * top + 1e-3))
    values, rotation = jnp.linalg.eigh(jnp.where(low[:, None] & low[None], matrix, fill))
    vectors = found.vectors @ rotation
    return vectors, jnp.where(low, values, rough), value_noise(vectors, k, top)


def value_noise(vectors: jax.Array, k: int, largest: jax.Array) -> jax.Array:
    """The rounding of the k-th Ritz value and the next, if they were found beside the `largest`."""
    # Each vertex rounds in its own way, which averages out over an eigenvector.
    spread = jnp.sqrt(sums(vectors[:, k - 1 : k + 1] ** 4)[0].max())
    return jnp.finfo(vectors.dtype).eps * (spread / 2 + 4 * largest)


def leverage(vectors: jax.Array, values: jax.Array, k: int) -> jax.Array:
    """The error of the worst row's direction, as a multiple of the error of the span."""
    squares = jnp.sum(vectors[:, :k] ** 2, axis=1)
    counted = squares * len(vectors) >= FAINT
    gaps = jnp.maximum(values[k:] - values[k - 1], jnp.finfo(values.dtype).eps ** 2)
    ratios = vectors[:, k:] ** 2 @ (gaps[:1] / gaps) ** 2 / jnp.where(counted, squares, jnp.inf)
    return jnp.maximum(jnp.sqrt(maxima(ratios)[0]) / 2, 1)


def span_error(
    graph: Graph,
    values: jax.Array,
    k: int,
    error: jax.Array,
    noise: jax.Array,
    to_cluster: bool,
    lever: jax.Array,
) -> Any:
    """The likely error of their span, given the search's own `error` and the eigenvalues' `noise`.

    `values` are the lowest few, ascending. If the k-th repeats, as on a ring, any choice among its
    eigenvectors is right, and the error is 0. Two ties do not count as repeats: one at 0, which the
    weakest edges should decide, and one of all further eigenvalues, as a very wide kernel gives.
    An embedding accepts the second after an eigengap, which the caller may be looking for.
    """
    if k == 1 or k >= len(values):
        return jnp.zeros((), values.dtype)
    gap = jnp.maximum(values[k] - values[k - 1], noise)
    scale = values[k - 1]
    if graph._rounded:
        # Vertices of weight 0 have the eigenvalue 2, and say nothing about the kernel.
        last = jnp.minimum(len(values), sums((graph.weights > 0).astype(np.int32))[0]) - 1
        after_gap = (values[1] < values[k - 1] / 2) & (not to_cluster)
        scale = jnp.where(after_gap, scale, jnp.minimum(scale, (values[last] - values[k - 1]) / 10))
    repeats = (gap <= _TIE * noise) & (30 * gap <= scale)
    return jnp.where(repeats, 0, error + lever * noise / gap)
