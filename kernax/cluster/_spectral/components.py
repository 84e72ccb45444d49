"""The connected components of a graph, which give its Laplacian's null space exactly."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import sums
from kernax._core.inputs.points import rows_at
from kernax.cluster._spectral.graph import Graph
from kernax.linalg._internal import unit_columns


def component_roots(graph: Graph, at_least: int = 0, wanted: Any = True) -> jax.Array:
    """`(n,)`, the first vertex of each vertex's component, in about log n passes over the edges.

    It gives up once there are fewer than `at_least` components, and takes no pass unless `wanted`.
    """
    present, n = graph.weights > 0, len(graph.weights)
    vertices = jnp.arange(n, dtype=np.int32)
    if graph._sparse:
        rows, cols, alive = graph._edge_list()
        cols = jnp.where(alive & rows_at(present, rows) & rows_at(present, cols), cols, rows)

    def ends(roots: jax.Array) -> tuple[jax.Array, jax.Array]:
        if graph._sparse:
            return rows_at(roots, rows), rows_at(roots, cols)
        nearby = graph._least_nearby(jnp.where(present, roots, n))
        return roots, jnp.where(present & (nearby < n), nearby, roots)

    def merge(state: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        """Hang the larger end of each edge from the smaller, then shorten the paths."""
        a, b = ends(state[0])
        roots = state[0].at[jnp.maximum(a, b)].min(jnp.minimum(a, b))
        roots = jax.lax.fori_loop(0, n.bit_length(), lambda _, r: rows_at(r, r), roots)
        flags = roots != state[0], present & (roots == vertices)
        n_moved, n_components = sums(*(flag.astype(np.int32) for flag in flags))
        return roots, (n_moved > 0) & (n_components >= at_least)

    return jax.lax.while_loop(lambda state: state[1], merge, (vertices, jnp.asarray(wanted)))[0]


def null_vectors(
    graph: Graph, degrees: jax.Array, k: int, wanted: Any = True
) -> tuple[jax.Array, jax.Array]:
    """Eigenvectors for the k heaviest components, `(n, k)`, and whether they are the lowest k."""
    graph, degrees = jax.lax.stop_gradient((graph, degrees))
    roots = component_roots(graph, k, wanted)
    sizes = jax.ops.segment_sum(graph.weights, roots, len(roots))
    heaviest, count = jax.lax.top_k(sizes, k)[1], jnp.sum(sizes > 0)
    entries = jnp.where(degrees > 0, jnp.sqrt(degrees), 1)
    vectors = (roots[:, None] == heaviest[None]) * entries[:, None]
    # Among more than k, edges that were rounded to 0 would decide.
    return unit_columns(vectors), wanted & ((count == k) | ((count > k) & graph._has_exact_zeros()))
