"""The connected components of a sparse graph, which give its Laplacian's null space exactly."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.points import rows_at
from kernax.cluster._graph import Graph
from kernax.linalg._block_iteration import unit_columns


def component_roots(graph: Graph) -> jax.Array:
    """`(n,)`, the first vertex of each vertex's component, in about log n passes over the edges."""
    rows, cols, alive = graph._edge_list()
    alive &= (rows_at(graph.weights, rows) > 0) & (rows_at(graph.weights, cols) > 0)
    cols = jnp.where(alive, cols, rows)

    def merge(state: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
        """Hang the larger end of each edge from the smaller, then shorten the paths."""
        a, b = rows_at(state[0], rows), rows_at(state[0], cols)
        roots = state[0].at[jnp.maximum(a, b)].min(jnp.minimum(a, b))
        roots = jax.lax.fori_loop(0, len(roots).bit_length(), lambda _, r: rows_at(r, r), roots)
        return roots, jnp.any(roots != state[0])

    start = jnp.arange(len(graph.weights), dtype=np.int32), jnp.array(True)
    return jax.lax.while_loop(lambda state: state[1], merge, start)[0]


def null_vectors(graph: Graph, degrees: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Eigenvectors for the k heaviest components, `(n, k)`, and whether there are that many."""
    roots = component_roots(graph)
    sizes = jax.ops.segment_sum(graph.weights, roots, len(roots))
    heaviest = jax.lax.top_k(sizes, k)[1]
    entries = jnp.where(degrees > 0, jnp.sqrt(degrees), 1)
    vectors = (roots[:, None] == heaviest[None]) * entries[:, None]
    return unit_columns(vectors), jnp.sum(sizes > 0) >= k
