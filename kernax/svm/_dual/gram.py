"""A Gram matrix whose entries are computed on demand."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.choice import backend
from kernax._backend.distances import Vectors, without_needless_guards
from kernax._core.arrays import PyTree
from kernax._core.blocks import n_blocks, slice_rows
from kernax._core.mesh import gather_rows
from kernax._core.points import point_size, rows_at
from kernax._core.summation import shuffled
from kernax.kernels._gram.products import dense, multiply_sparse
from kernax.kernels._kernel import Kernel
from kernax.kernels._sharded import mesh_of

# The columns that share a decision on whether distances need guards.
_GROUP = 256
# A point whose scaled squared norm is below this needs none.
_NEAR = 64


class Gram(NamedTuple):
    kernel: Kernel
    rows: PyTree
    cols: PyTree
    diagonal: jax.Array

    @property
    def mesh(self) -> Mesh | None:
        return mesh_of(self.kernel)

    @property
    def has_long_points(self) -> bool:
        return point_size(self.cols) > 64

    def among(self, indices: Any) -> "Gram":
        return Gram(
            self.kernel, *gather_rows(self.mesh, (self.rows, self.cols, self.diagonal), indices)
        )

    def band(self, indices: Any) -> jax.Array:
        """The rows at `indices`."""
        some = rows_at(self.rows, indices)
        if self.has_long_points:  # The guards cost little beside such a product.
            return self.kernel._block(some, self.cols)
        return without_needless_guards(self.kernel._block, some, self.cols)

    def times(self, v: jax.Array, only: Any) -> jax.Array:
        """K @ v, in at least the rows `only`, at the cost of v's non-zero entries."""
        # Narrow tiles waste little on padding, but long points need more reuse.
        width = 256 if self.has_long_points or backend().plain else 64
        return multiply_sparse(self.kernel, self.rows, self.cols, v, width=width, only=only)

    def times_shuffled(self, v: jax.Array, only: Any) -> jax.Array:
        cols, v = shuffled((self.cols, v), self.mesh)
        return self._replace(cols=cols).times(v, only)

    def exact_columns(self, indices: Any) -> jax.Array:
        """The columns at `indices`, with distances from differences, which do not cancel."""

        def is_vectors(node: Any) -> bool:
            return isinstance(node, Vectors)

        rows, cols = jax.tree.map(
            lambda node: node.replace(centered=None, norms=None) if is_vectors(node) else node,
            (self.rows, gather_rows(self.mesh, self.cols, indices)),
            is_leaf=is_vectors,
        )
        return dense(self.kernel, rows, cols)

    def times_part(self, part: "Gram", v: jax.Array, only: Any) -> jax.Array:
        """`times` for a v that has entries for the points of `part` alone."""
        cols, v = shuffled((part.cols, v))
        norms = cols.norms if isinstance(cols, Vectors) else None
        if norms is None or backend().plain:
            return self._replace(cols=cols).times(v, only)
        # Points far from the rest need guarded distances. In the last group, they slow it alone.
        order = jnp.argsort(jnp.where(v != 0, jnp.nan_to_num(norms).clip(_NEAR), jnp.inf))
        order = jnp.where(v[order] != 0, order, -1)

        def add_group(i: jax.Array, total: jax.Array) -> jax.Array:
            group = slice_rows(order, i * _GROUP, _GROUP)
            columns = self._replace(cols=rows_at(cols, jnp.where(group < 0, group[0], group)))
            return total + columns.times(jnp.where(group < 0, 0, rows_at(v, group)), only)

        n_groups = n_blocks(jnp.sum(v != 0), _GROUP)
        return jax.lax.fori_loop(0, n_groups, add_group, jnp.zeros_like(self.diagonal))
