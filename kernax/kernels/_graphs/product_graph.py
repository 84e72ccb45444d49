"""Sums over the walks on the product of two labelled graphs, which is never formed.

A vector on the product is a matrix X with an entry for each pair of vertices, and the product's
adjacency W maps it to AXB on the pairs whose labels agree. One such matrix between two unions
serves every pair of their members.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.memory import require_room
from kernax.kernels._counting.ragged import gather
from kernax.kernels._graphs.encoding import Graphs
from kernax.kernels._graphs.unions import Packing, Union
from kernax.kernels._graphs.walk_counts import MARGIN

# A series that converges by `MARGIN` takes a few hundred steps at most.
_MAX_STEPS = 2000


def all_pairs(decay: jax.Array, points: tuple[Graphs, Graphs]) -> jax.Array:
    """The `(m, n)` kernel values."""
    rows, cols = (_packing(graphs) for graphs in points)
    symmetric = _equal(*points)

    def add_band(a: Union, matrix: jax.Array) -> jax.Array:
        def add_tile(b: Union, matrix: jax.Array) -> jax.Array:
            values, cells = _sum_walks(decay, a, b), (a.members[:, None], b.members[None, :])
            mirrored = jnp.where(symmetric, cells[1], len(matrix)), cells[0]
            return matrix.at[mirrored].set(values, mode="drop").at[cells].set(values, mode="drop")

        return cols.fold(add_tile, matrix, first=jnp.where(symmetric, a.first, 0))

    return rows.fold(add_band, jnp.zeros(tuple(map(len, points)), decay.dtype))


def self_pairs(decay: jax.Array, graphs: Graphs) -> jax.Array:
    """The `(n,)` kernel values of graphs with themselves."""

    def add_union(a: Union, values: jax.Array) -> jax.Array:
        tile = _sum_walks(decay, a, a, only=a.rows[:, None] == a.rows[None, :])
        return values.at[a.members].set(jnp.diag(tile), mode="drop")

    return _packing(graphs).fold(add_union, jnp.zeros(len(graphs), decay.dtype))


def _packing(graphs: Graphs) -> Packing:
    return Packing(graphs, tile_shape()[0] // 2)  # Several matrices must stay in the cache.


def _equal(x: Graphs, y: Graphs) -> Any:
    (ours, structure), (theirs, other) = jax.tree.flatten(x), jax.tree.flatten(y)
    if structure != other:  # type: ignore[operator]
        return False
    return jnp.stack([jnp.array_equal(a, b) for a, b in zip(ours, theirs, strict=True)]).all()


class _Lanczos(NamedTuple):
    vector: jax.Array  # (vertices, vertices), with norm 1 on each pair of members
    previous: jax.Array
    # The rest is (members, members).
    beta: jax.Array  # the last off-diagonal entry of the tridiagonal matrix T
    pivot: jax.Array  # the last of I - decay T
    residual: jax.Array  # the squared norm that conjugate gradients would have left
    tolerance: jax.Array
    value: jax.Array
    active: jax.Array
    step: jax.Array


def _sum_walks(decay: jax.Array, a: Union, b: Union, only: Any = True) -> jax.Array:
    """1ᵀ(I - decay W)⁻¹1 for each pair of members, or NaN if the series diverges.

    This is Gauss quadrature by Lanczos' recurrence, whose error is quadratic in the residual: it
    takes half the steps of a linear solve, and its vectors do not depend on the decay.
    """
    m, n = len(a.rows), len(b.rows)
    require_room(
        f"A labelled random walk on graphs of {m:,} and {n:,} vertices",
        4 * m * n + max(len(a.sources) * n, len(b.sources) * m),
        "Encode them without labels, or use WeisfeilerLehman.",
    )
    matched = a.labels.map(lambda h: h[:, None]).equals(b.labels.map(lambda h: h[None, :]))
    matched &= a.vertices.valid[:, None] & b.vertices.valid[None, :] & only
    eps = jnp.finfo(decay.dtype).eps

    def totals(values: jax.Array) -> jax.Array:
        return b.totals(a.totals(values).T).T

    def per_vertex(values: jax.Array) -> jax.Array:
        return gather(gather(values.T, b.vertices.row).T, a.vertices.row)

    def normalized(vector: jax.Array, squared: jax.Array) -> jax.Array:
        return vector * per_vertex(jnp.where(squared > 0, jax.lax.rsqrt(squared), 0))

    def iterate(s: _Lanczos) -> _Lanczos:
        image = jnp.where(matched, _multiply(a, b, s.vector), 0) - per_vertex(s.beta) * s.previous
        alpha = totals(image * s.vector)
        image -= per_vertex(alpha) * s.vector
        squared = totals(image**2)
        pivot = 1 - decay * alpha - (decay * s.beta) ** 2 / s.pivot
        value = s.value + s.residual / pivot * jnp.where(pivot >= MARGIN, 1, jnp.nan)
        residual = s.residual * squared * (decay / pivot) ** 2
        # Relative to the walks of length 1, so that the derivative is as accurate as the value.
        # If the series diverges the residual stays above 1, by the Perron-Frobenius theorem.
        wanted = jnp.minimum(16 * eps * decay * alpha * s.residual, 0.25)
        tolerance = jnp.where(s.step == 0, wanted, s.tolerance)
        return _Lanczos(
            normalized(image, squared),
            s.vector,
            jnp.sqrt(squared),
            pivot,
            residual,
            tolerance,
            jnp.where(s.active, value, s.value),
            s.active & (pivot >= MARGIN) & (residual > tolerance),
            s.step + 1,
        )

    ones = matched.astype(decay.dtype)
    size = totals(ones)
    zero = jnp.zeros_like(size)
    start = _Lanczos(
        normalized(ones, size), 0 * ones, zero, zero + 1, size, zero, zero, size > 0, jnp.int32(0)
    )
    end = jax.lax.while_loop(lambda s: s.active.any() & (s.step < _MAX_STEPS), iterate, start)
    return jnp.where(end.active, jnp.nan, end.value)


def _multiply(a: Union, b: Union, x: jax.Array) -> jax.Array:
    """AXB, or its sum over the edge labels with A and B restricted to each."""
    if a.edge_labels is None or b.edge_labels is None:
        return b.multiply(a.multiply(x).T).T
    ours, theirs = a.edge_labels, b.edge_labels

    def add_label(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        unseen, total = carry
        label = ours.map(lambda half: half[jnp.argmax(unseen)])
        term = b.multiply(a.multiply(x, only=ours.equals(label)).T, only=theirs.equals(label))
        return unseen & ~ours.equals(label), total + term

    start = a.weights > 0, jnp.zeros_like(x.T)
    return jax.lax.while_loop(lambda carry: carry[0].any(), add_label, start)[1].T
