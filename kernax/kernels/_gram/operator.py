"""The Gram matrix of two sets of points, as an operator. Nothing here checks its input."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
from jax.sharding import Mesh
from jax.tree_util import Partial

from kernax._backend.arithmetic import tile_times
from kernax._backend.distances import Vectors, map_vectors, without_needless_guards
from kernax._backend.sizes import tile_area
from kernax._backend.sparse import MOST_LISTED
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.memory import CACHE_BYTES
from kernax._core.inputs.points import Points, count, point_size
from kernax._core.inputs.sparse import Sparse
from kernax._core.transforms.blocks import map_blocks, split_blocks, sum_blocks
from kernax._core.transforms.mesh import axes_of, gather_rows, map_shards
from kernax.kernels._gram import matrices, products, repeated
from kernax.kernels._gram.diagonal import diagonal_of
from kernax.kernels._kernel import Kernel
from kernax.linalg._internal import Operator

T = TypeVar("T")


class Side(NamedTuple):
    """The rows or the columns. Every array in it has an entry for each of them."""

    points: PyTree  # as the kernel has prepared them
    tags: tuple[PyTree, ...] = ()  # an argument for each function in `Gram.edits`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gram:
    """K[i, j] = k(xᵢ, yⱼ), computed tile by tile whenever it is needed.

    A fit makes one outside its loops, since that prepares the points. With a mesh, each device
    works on its own rows, in the fit and in its derivatives alike.
    """

    kernel: Kernel
    rows: Side
    cols: Side
    diagonal: Any = None  # of a square one
    edits: tuple[Partial, ...] = ()  # see `view`
    values: jax.Array | None = None  # see `stored`
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def between(cls, kernel: Kernel, x: Points, y: Points, mesh: Mesh | None = None) -> "Gram":
        rows, cols = kernel._prepare(x, y)
        return cls(kernel, Side(rows), Side(cols), mesh=mesh)

    @classmethod
    def square(cls, kernel: Kernel, x: Points, mesh: Mesh | None = None) -> "Gram":
        """That of `x` with itself, with its `diagonal`."""
        return cls.between(kernel, x, x, mesh).replace(diagonal=diagonal_of(kernel, x, mesh))

    @property
    def shape(self) -> tuple[int, int]:
        return count(self.rows), count(self.cols)

    @property
    def has_long_points(self) -> bool:
        """Whether comparing two points costs much more than storing the result."""
        return point_size(self.cols.points) > 64

    def replace(self, **changes: Any) -> "Gram":
        return dataclasses.replace(self, **changes)

    # Parts and variants of the matrix.

    def take(self, rows: Any = None, cols: Any = None) -> "Gram":
        """The rows and the columns at these indices, or all of them for None."""
        values = self.values
        if values is not None:
            both = rows is not None and cols is not None
            places = (rows[:, None], cols[None]) if both else (rows, cols)
            entries = values.at[tuple(slice(None) if i is None else i for i in places)]
            values = entries.get(mode="promise_in_bounds", wrap_negative_indices=False)
        return self.replace(
            rows=self.rows if rows is None else gather_rows(self.mesh, self.rows, rows),
            cols=self.cols if cols is None else gather_rows(self.mesh, self.cols, cols),
            diagonal=None,
            values=values,
        )

    def among(self, indices: Any) -> "Gram":
        """The square matrix of the points at `indices`."""
        rows, cols, diagonal = gather_rows(
            self.mesh, (self.rows, self.cols, self.diagonal), indices
        )
        return self.replace(rows=rows, cols=cols, diagonal=diagonal, values=None)

    def on(self, rows: Any, cols: Any) -> "Gram":
        """The matrix between two `Side`s that were cut from this one's, and are on one device."""
        return Gram(self.kernel, rows, cols, edits=self.edits)

    def view(self, edit: Callable[..., jax.Array], rows: Any, cols: Any, *shared: Any) -> "Gram":
        """The matrix whose tiles are `edit(*shared, tile, row tags, column tags)`.

        `rows` and `cols` hold a tag for each row and column. `edit` must close over no array.
        """
        return Gram(
            self.kernel,
            Side(self.rows.points, (*self.rows.tags, rows)),
            Side(self.cols.points, (*self.cols.tags, cols)),
            edits=(*self.edits, Partial(edit, *shared)),
            mesh=self.mesh,
        )

    def stored(self) -> "Gram":
        """The same matrix, with its `values` kept if that pays and takes at most 256 MB."""
        too_large = self.shape[0] * self.shape[1] * float_dtype().itemsize > CACHE_BYTES
        if too_large or self.mesh is not None or self.is_factored:
            return self
        return self.replace(values=self.unguarded(Gram.matrix))

    def with_differences(self) -> "Gram":
        """With every distance from differences, which is slow but cannot cancel."""
        return map_vectors(lambda v: Vectors(v.raw, None, None, smooth=False), self)

    def with_relative_accuracy(self) -> "Gram":
        """With even the smallest distances accurate, which a smooth kernel alone does not need."""
        return map_vectors(lambda v: v.replace(smooth=False), self)

    def unguarded(self, function: Callable[["Gram"], T]) -> T:
        """`function(self)`, with no guard against cancellation if no distance can need one."""
        if self.values is not None:
            return function(self)
        return without_needless_guards(
            lambda rows, cols: function(self.replace(rows=rows, cols=cols)), self.rows, self.cols
        )

    # Its values.

    def block(self) -> jax.Array:
        """All of them at once, for a matrix no larger than a tile."""
        if self.values is not None:
            return self.values
        values = self.kernel._block(self.rows.points, self.cols.points)
        for edit, rows, cols in zip(self.edits, self.rows.tags, self.cols.tags, strict=True):
            values = edit(values, rows, cols)
        return values

    def log_block(self) -> jax.Array | None:
        """The logarithm of `block` up to a constant, if the kernel is an exponential."""
        return None if self.edits else self.kernel._log_block(self.rows.points, self.cols.points)

    def matrix(self) -> jax.Array:
        """All of them, tile by tile. A `square` one computes half, if that is faster."""
        return matrices.dense(self) if self.values is None else self.values

    def factors(self) -> tuple[jax.Array, jax.Array] | None:
        """A and B with K = ABᵀ, if the kernel has them at no cost."""
        found = self._factors()
        return None if found and isinstance(found[0], Sparse) else found

    def sparse_factors(self) -> tuple[Sparse, Sparse] | None:
        """The same, if they are sparse and a vector of weights is small."""
        found = self._factors()
        is_sparse = found and isinstance(found[0], Sparse) and found[0].n_features <= MOST_LISTED
        return found if is_sparse else None

    @property
    def is_factored(self) -> bool:
        """Whether a product takes time linear in m and n."""
        return bool(self.factors() or self.sparse_factors())

    def _factors(self) -> Any:
        return None if self.edits else self.kernel._factors(self.rows.points, self.cols.points)

    # Its products, with `(n,)` or `(n, k)` v.

    def times(self, v: jax.Array) -> jax.Array:
        """Kv, in memory linear in m and n, forwards and backwards."""
        return products.times(self, v)

    def times_sparse(self, v: jax.Array, only: Any = None) -> jax.Array:
        """Kv at the cost of v's non-zero rows. It has no reverse mode.

        `only` comes from `marked_first`, and names the rows of the result that must be computed.
        """
        return products.times_sparse(self, v, only)

    def block_times(self, v: jax.Array) -> jax.Array:
        """`block() @ v`."""
        if self.edits:
            return tile_times(self.block(), v)
        return self.kernel._block_times(self.rows.points, self.cols.points, v)

    def is_fused(self, v: jax.Array) -> bool:
        """Whether `block_times` stores no tile."""
        return not self.edits and self.kernel._is_fused(self.rows.points, v)

    def multiplier(self, *, level: Any = 0.0, few: bool = False) -> Operator:
        """v ↦ Kv for a square K, in a loop that is not differentiated. It keeps up to 256 MB.

        If v's columns sum to 0, `level` may be a number that all entries share, which would round
        differently in each tile and look like structure. `few` says that it serves few products.
        """
        return repeated.multiplier(*jax.lax.stop_gradient((self, level)), few)

    # Other functions of it, in the same memory as a product.

    def map_rows(self, function: Callable[..., T], *per_row: PyTree, height: Any = None) -> T:
        """`function(band, *per_row)` for bands of the rows, joined. A band fills about a tile."""
        height = height or max(16, tile_area() // self.shape[1])
        return map_blocks(
            lambda some: function(self.on(some[0], self.cols), *some[1]),
            (self.rows, per_row),
            height,
        )

    def sum_rows(self, term: Callable[..., T], weights: PyTree, *shared: Any, height: int) -> T:
        """The sum of `term(band, weights, *shared)` over bands. Padding has zeros for `weights`."""

        def on_shard(rows: Side, weights: PyTree, rest: Gram, shared: PyTree) -> tuple[None, T]:
            blocks = split_blocks(rows, height), split_blocks(weights, height, zeros=True)
            total = sum_blocks(lambda b: term(rest.on(b[0], rest.cols), b[1], *shared), blocks)
            return None, jax.lax.psum(total, axes_of(self.mesh))

        rest = self.on(None, self.cols)
        return map_shards(self.mesh, on_shard, self.rows, weights, rest, shared)[1]

    def sum_columns(self, term: Callable[..., T], weights: PyTree, tile: tuple[int, int]) -> T:
        """For each row, the sum of `term(tile, weights)` over tiles. Padding has zeros likewise."""
        height, width = tile
        blocks = split_blocks(self.cols, width), split_blocks(weights, width, zeros=True)

        def band(rows: Side) -> T:
            return sum_blocks(lambda block: term(self.on(rows, block[0]), block[1]), blocks)

        return map_blocks(band, self.rows, height)
