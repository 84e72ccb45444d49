"""Pairwise distances that are fast, and that survive a large offset.

‖a‖² + ‖b‖² - 2a·b runs at the speed of a matrix product, but cancels when two points are much
closer to each other than to the origin. Moving the origin into the data cures most of that, and
a guard computes any tile in which it does not again from differences. A small matrix of short
vectors comes from differences at once: one loop to compile, where the product takes a dozen.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.choice import primitive
from kernax._backend.cpu import small as cpu
from kernax._backend.sizes import tile_shape
from kernax._backend.sparse import (
    inner_products,
    scaled_features,
    sparse_distances,
    squared_lengths,
)
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import count
from kernax._core.inputs.sparse import Sparse
from kernax._core.record import Record, data, map_records, records_in, static
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.compile import exact_products

T = TypeVar("T")

# Up to this many features, differences are as fast as the product.
FEW_FEATURES = 4
# Up to this many, they are one loop. That is about as fast as the product for so many terms.
_UNROLLED, _FEW_TERMS = 16, 2**23
# With up to this many columns or pairs, long points' differences are summed along each point.
_FEW_COLUMNS, _FEW_PAIRS = 2, 64
# The product may lose this factor of a squared distance's relative accuracy.
_CANCELLATION = 64
# With scaled squared norms below this, its absolute error is under 1e-4 in float32.
_SMALL_NORM = 128


class Vectors(Record):
    """Points with the per-point work for `squared_distances` done."""

    raw: Any = data()
    """`(n, d)`, as given. None once the product is known to be enough."""
    centered: Any = data()
    """`(n, d)`, moved and scaled, or None if differences are the better way."""
    norms: Any = data()
    """`(n,)`, the squared norms of `centered`."""
    smooth: bool = static()
    """Whether a small absolute error will do, as it does for a smooth function of distance²."""
    places: Any = data(default=None)
    """`(n,)`, each point's number if rows and columns are one set. Its own distance is then 0."""
    symmetric: bool = static(default=False)
    """Whether the distances from a to b and from b to a must add their terms in one order."""
    origins: Any = data(default=None)
    """`(n, d)` copies of the origin, if one was given and only a derivative will centre on it."""

    @property
    def n_features(self) -> int:
        return (self.centered if self.raw is None else self.raw).shape[-1]


def prepare_vectors(
    x: Any, y: Any, scale: Any = 1.0, *, smooth: bool = False, origin: Any = None
) -> tuple[Vectors, Vectors]:
    """Prepare `(m, d)` and `(n, d)` points for distances with each feature times `scale`.

    Those near the `(1, d)` origin, by default the mean of y, are the most accurate. Sparse rows
    cannot be moved, so their origin is 0.
    """
    places = jnp.arange(len(x), dtype=np.int32) if y is x and x.shape[1] > FEW_FEATURES else None
    a = Vectors(x, None, None, smooth, places)
    b = a if y is x else Vectors(y, None, None, smooth)
    if not _has_few_terms(x, y):
        return (a, b) if x.shape[1] <= FEW_FEATURES else _for_product(a, b, scale, origin)
    if origin is not None:
        b = b.replace(origins=jnp.broadcast_to(origin, y.shape))
    return b if y is x else a, b


def _has_few_terms(x: Any, y: Any) -> bool:
    return FEW_FEATURES < x.shape[1] <= _UNROLLED and x.size * len(y) <= _FEW_TERMS


def _for_product(a: Vectors, b: Vectors, scale: Any, origin: Any = None) -> tuple[Vectors, Vectors]:
    is_sparse = isinstance(a.raw, Sparse)
    if origin is None and not is_sparse:
        origin = b.raw.mean(axis=0, keepdims=True)

    def prepare(points: Vectors) -> Vectors:
        if is_sparse:
            centered: Any = scaled_features(points.raw, scale)
        else:
            centered = (points.raw - jax.lax.stop_gradient(origin)) * jnp.reshape(scale, (1, -1))
        return points.replace(centered=centered, norms=squared_lengths(centered))

    first = prepare(a)
    return first, first if b is a else prepare(b)


def squared_distances(a: Vectors, b: Vectors, scale: Any = 1.0, shrink: Any = None) -> jax.Array:
    """`(m, n)` squared Euclidean distances, for the `scale` given to `prepare_vectors`.

    `shrink` multiplies that scale here, for distances that would otherwise overflow.
    """
    scale = scale if shrink is None else scale * shrink

    def shrunk(product: jax.Array) -> jax.Array:
        return product if shrink is None else product * shrink**2

    if a.centered is None and isinstance(a.raw, Sparse):
        return sparse_distances(a.raw, b.raw, scale)
    if a.centered is None and _has_few_terms(a.raw, b.raw):
        return _of_few_terms(a, b, scale)
    if a.centered is None:
        return _from_differences(a.raw, b.raw, scale)
    is_sparse = isinstance(a.centered, Sparse)
    if a.raw is None and not a.symmetric and not is_sparse:
        return shrunk(distances_by_product(a, b))
    norms = a.norms[:, None] + b.norms[None, :]
    product = norms - 2 * inner_products(a.centered, b.centered)
    if a.raw is None:
        return shrunk(product)
    itself = None if a.places is None or b.places is None else a.places[:, None] == b.places[None]
    product, accurate = checked_product(product, norms, a.smooth, itself)
    if is_sparse:
        again = jax.checkpoint(lambda: sparse_distances(a.raw, b.raw, scale), prevent_cse=False)
        return jax.lax.cond(batch_any(~accurate), again, lambda: shrunk(product))

    # In reverse mode, the other branch of the `cond` must return zeros for all that this one saves.
    # With the checkpoint it saves only the points, whose zeros are cheap if flat (jaxlib 0.10).
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def exact(*flat: jax.Array) -> jax.Array:
        x, y = (points.reshape(-1, a.n_features) for points in flat)
        return _from_differences(x, y, scale)

    flat = a.raw.ravel(), b.raw.ravel()
    return jax.lax.cond(batch_any(~accurate), exact, lambda *_: shrunk(product), *flat)


def checked_product(
    product: jax.Array, norms: jax.Array, smooth: bool, itself: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """`norms` - 2a·b with 0 where a point meets `itself`, and which of its entries are accurate."""
    accurate = (product * _CANCELLATION > norms) & (norms < jnp.inf)
    if smooth:
        accurate |= norms < 2 * _SMALL_NORM
    if itself is None:
        return product, accurate
    return jnp.where(itself, 0, product), accurate | itself


@jax.custom_jvp
def _from_differences(x: jax.Array, y: jax.Array, scale: Any) -> jax.Array:
    return sum_over_features(lambda gap, s: (gap * s) ** 2, x, y, scale)


@_from_differences.defjvp
def _feature_by_feature(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The usual derivative, with one tile for each feature and not three, and one short loop."""
    (x, y, scale), (dx, dy, dscale) = primals, tangents
    scales, growth = (jnp.broadcast_to(s, x.shape[1:]) for s in (scale, 2 * dscale / scale))
    features = x.T, y.T, scales, 2 * scales[:, None] * dx.T, 2 * scales[:, None] * dy.T, growth

    def add(total: jax.Array, feature: Any) -> tuple[jax.Array, None]:
        a, b, s, da, db, growth = feature
        gaps = _unfused((a[:, None] - b[None]) * s)
        return total + gaps * (da[:, None] - db[None] + gaps * growth), None

    value, few = _from_differences(*primals), x.shape[1] <= FEW_FEATURES
    step = add if few else jax.checkpoint(add, prevent_cse=False)
    return value, jax.lax.scan(step, jnp.zeros_like(value), features, unroll=few)[0]


@jax.custom_jvp
def _of_few_terms(a: Vectors, b: Vectors, scale: Any) -> jax.Array:
    return _from_differences(a.raw, b.raw, scale)


@_of_few_terms.defjvp
@exact_products
def _by_product(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Backwards, differences take a pass for each feature, where the product takes one in all."""

    def guarded(a: Vectors, b: Vectors, scale: Any) -> jax.Array:
        origin = None if b.origins is None else b.origins[:1]
        return squared_distances(*_for_product(a, b, scale, origin), scale)

    return jax.jvp(guarded, primals, tangents)


@primitive(cpu=cpu.distances_by_product)
def distances_by_product(a: Vectors, b: Vectors) -> jax.Array:
    """`squared_distances` with no guard against cancellation."""
    return a.norms[:, None] + b.norms[None, :] - 2 * matmul(a.centered, b.centered.T)


@primitive(cpu=cpu.asymmetric_rows)
def asymmetric_rows(points: Vectors) -> int:
    """How many last rows of the points' product with themselves may differ from its transpose."""
    return count(points)


def manhattan_distances(x: jax.Array, y: jax.Array, scale: Any = 1.0) -> jax.Array:
    return sum_over_features(lambda gap, s: jnp.sign(gap) * gap * s, x, y, scale)


def sum_over_features(term: Callable[..., jax.Array], x: Any, y: Any, *parameters: Any) -> Any:
    """`(m, n)` sums over f of `term(x[i, f] - y[j, f], *parameters[f])`."""
    if (len(y) <= _FEW_COLUMNS or len(x) * len(y) <= _FEW_PAIRS) and x.shape[1] > _UNROLLED:
        values = (jnp.reshape(p, (1, 1, -1)) for p in parameters)
        return jnp.sum(term(x[:, None] - y[None], *values), axis=2)
    # A loop over the features is 10 to 100 times faster on a CPU than a sum over an axis.
    is_unrolled = FEW_FEATURES < x.shape[1] <= _UNROLLED and len(y) > _FEW_COLUMNS
    per_feature = [jnp.broadcast_to(p, x.shape[1:]).astype(x.dtype) for p in parameters]
    features = [x.T, _transposed_copy(y) if is_unrolled else y.T, *_unfused(per_feature)]

    def feature_term(a: jax.Array, b: jax.Array, *values: jax.Array) -> jax.Array:
        return term(a[:, None] - b[None, :], *values)

    if 0 < x.shape[1] <= FEW_FEATURES:  # Without a loop, the terms fuse with what follows.
        first, *rest = (feature_term(*(f[i] for f in features)) for i in range(x.shape[1]))
        return sum(rest, first)
    add = jax.checkpoint(lambda total, f: (total + feature_term(*f), None), prevent_cse=False)
    unroll = True if 0 < x.shape[1] <= _UNROLLED else 8
    return jax.lax.scan(add, jnp.zeros((len(x), len(y)), x.dtype), features, unroll=unroll)[0]


def _unfused(values: T) -> T:
    """Stored before their use. Fused, the gradient of a Gram matrix has crashed jaxlib 0.10."""
    return jax.lax.optimization_barrier(values)


def _transposed_copy(y: jax.Array) -> jax.Array:
    """`y.T`. With no copy, jaxlib 0.10 reads each feature with a stride, at half the speed."""
    return jax.lax.optimization_barrier(y.T.ravel()).reshape(y.T.shape)


def map_vectors(function: Callable[[Vectors], Any], tree: T) -> T:
    """`tree` with `function` of each of the `Vectors` within."""
    return map_records(function, tree, Vectors)


def far_columns(rows: PyTree, cols: PyTree) -> jax.Array | None:
    """The columns whose distances to the rows need their guards, or None if none could do without.

    Two points are close only if their norms are alike, so one side's being small is enough.
    """

    def is_far(a: Vectors, b: Vectors) -> jax.Array:  # A column may be a set of vectors.
        largest, norms = a.norms.max(), b.norms.reshape(len(b.norms), -1).max(axis=1)
        return ~((jnp.minimum(largest, norms) < _SMALL_NORM) & jnp.isfinite(largest + norms))

    sides = (filter(_may_go_unguarded, records_in(s, Vectors)) for s in (rows, cols))
    masks = list(map(is_far, *sides))
    if not masks or count(rows) * count(cols) <= tile_shape()[0] ** 2:  # Not worth compiling twice.
        return None
    return functools.reduce(jnp.logical_or, masks)


def without_guards(tree: T) -> T:
    """For columns that are not far. A tile's product can then fuse with what is done to it next."""
    return map_vectors(
        lambda v: v.replace(raw=None, places=None) if _may_go_unguarded(v) else v, tree
    )


def without_needless_guards(loop: Callable[[PyTree, PyTree], T], rows: PyTree, cols: PyTree) -> T:
    """`loop(rows, cols)`, with no check of each tile if the `Vectors` within cannot fail it."""
    if (far := far_columns(rows, cols)) is None:
        return loop(rows, cols)
    return jax.lax.cond(
        batch_any(far), lambda: loop(rows, cols), lambda: loop(*without_guards((rows, cols)))
    )


def are_vectors(tree: PyTree) -> bool:
    """Whether `tree` holds no arrays but those of `Vectors`."""
    return not jax.tree.leaves(map_vectors(lambda _: None, tree))


def _may_go_unguarded(points: Vectors) -> bool:
    return points.smooth and points.centered is not None and points.raw is not None
