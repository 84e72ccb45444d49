"""The Weisfeiler-Lehman subtree kernel."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import as_size, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.record import static
from kernax.kernels._counting.bags import CountingKernel, require_bag_room
from kernax.kernels._counting.dictionary import Bag
from kernax.kernels._counting.hashes import Hash, extend, scramble
from kernax.kernels._counting.ragged import gather
from kernax.kernels._encoded import sizes_of
from kernax.kernels._graphs.encoding import GraphKernel, Graphs
from kernax.kernels._graphs.unions import Packing, Union


class WeisfeilerLehman(GraphKernel, CountingKernel):
    """The number of pairs of vertices of equal colour, summed over `depth` + 1 colourings.

    The first colouring is the vertex labels. The next joins a vertex's colour with the multiset
    of its neighbours' colours, each with its edge's label if there are any. Edge weights play no
    part, except that an edge of weight 0 is no edge. Its points come from `encode_graphs`. A graph
    costs O(depth · edges) once, and a value at most O(depth · vertices). See Shervashidze,
    Schweitzer, van Leeuwen, Mehlhorn and Borgwardt, JMLR 12 (2011).

    >>> graphs = kx.kernels.encode_graphs([np.zeros((2, 2)), np.zeros((3, 3))])
    >>> kx.kernels.WeisfeilerLehman(2)(graphs[0], graphs[1])
    Array(18., dtype=float32)
    """

    depth: int = static()

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.depth", self.depth, minimum=0)

    def _bag(self, x: Graphs) -> Bag:
        (n, vertices), n_colorings = x._ranks.shape, self.depth + 1
        require_bag_room(n, vertices * n_colorings, "Lower depth.")

        def color(union: Union, keys: Hash) -> Hash:
            def refine(colors: Hash, _: None) -> tuple[Hash, Hash]:
                own = scramble(colors)
                messages = own.map(lambda half: gather(half, union.targets))
                if union.edge_labels:
                    messages = scramble(Hash(*map(jnp.add, messages, union.edge_labels)))
                # A sum of hashes is a hash of their multiset, and needs no sorting.
                return extend(own, messages.map(union.collect)), colors

            _, colorings = jax.lax.scan(refine, union.labels, length=n_colorings)
            return jax.tree.map(
                lambda old, new: old.at[union.rows, union.vertices.offset].set(new.T, mode="drop"),
                keys,
                colorings,
            )

        zero = jnp.zeros((n, vertices, n_colorings), np.uint32)
        keys = Packing(x, 16 * tile_shape()[1]).fold(color, Hash(zero, zero))
        keys = keys.map(lambda half: half.reshape(n, -1))
        sizes = sizes_of(x._n_vertices) * n_colorings
        counts = jnp.arange(vertices * n_colorings)[None] < sizes[:, None]
        return Bag(keys, counts.astype(float_dtype()), sizes)
