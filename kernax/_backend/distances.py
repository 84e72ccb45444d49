"""Pairwise distances that are fast, and that survive a large offset.

‖a‖² + ‖b‖² - 2a·b runs at the speed of a matrix product, but cancels when two points are much
closer to each other than to the origin. Moving the origin into the data cures most of that, and
any tile in which it does not is computed again from differences.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_shape
from kernax._core.arrays import PyTree
from kernax._core.batching import batch_any
from kernax._core.points import count
from kernax._core.record import Record, data, static

T = TypeVar("T")

# Up to this many features, differences are as fast as the product.
_FEW_FEATURES = 4
# The product may lose this factor of a squared distance's relative accuracy.
_CANCELLATION = 64
# With scaled squared norms below this, its absolute error is under 1e-4 in float32.
_SMALL_NORM = 128


class Vectors(Record):
    """Points with the per-point work for `squared_distances` done."""

    raw: Any = data()
    """`(n, d)`, as given. None once the product is known to be enough."""
    centered: Any = data()
    """`(n, d)`, moved and scaled, or None if d is small."""
    norms: Any = data()
    """`(n,)`, the squared norms of `centered`."""
    smooth: bool = static()
    """Whether a small absolute error will do, as it does for a smooth function of distance²."""

    @property
    def n_features(self) -> int:
        return (self.centered if self.raw is None else self.raw).shape[-1]


def prepare_vectors(
    x: jax.Array, y: jax.Array, scale: Any = 1.0, *, smooth: bool = False
) -> tuple[Vectors, Vectors]:
    """Prepare `(m, d)` and `(n, d)` points for distances with each feature times `scale`."""
    if x.shape[1] <= _FEW_FEATURES:
        return Vectors(x, None, None, smooth), Vectors(y, None, None, smooth)
    origin = jax.lax.stop_gradient(jnp.mean(y, axis=0, keepdims=True))

    def prepare(raw: jax.Array) -> Vectors:
        centered = (raw - origin) * jnp.reshape(scale, (1, -1))
        return Vectors(raw, centered, jnp.sum(centered**2, axis=1), smooth)

    return prepare(x), prepare(y)


def squared_distances(a: Vectors, b: Vectors, scale: Any = 1.0) -> jax.Array:
    """`(m, n)` squared Euclidean distances, for the `scale` given to `prepare_vectors`."""

    def from_differences() -> jax.Array:
        return sum_over_features(lambda gap, s: (gap * s) ** 2, a.raw, b.raw, scale)

    if a.centered is None:
        return from_differences()
    if a.raw is None:
        # One product gives the whole distance: [‖a‖², 1, a]·[1, ‖b‖², -2b]. With the norms first,
        # it rounds alike when a and b swap.
        left = jnp.column_stack([a.norms, jnp.ones_like(a.norms), a.centered])
        return left @ jnp.column_stack([jnp.ones_like(b.norms), b.norms, -2 * b.centered]).T
    norms = a.norms[:, None] + b.norms[None, :]
    product = norms - 2 * (a.centered @ b.centered.T)
    sound = (product * _CANCELLATION > norms) & (norms < jnp.inf)
    if a.smooth:
        sound |= norms < 2 * _SMALL_NORM
    return jax.lax.cond(batch_any(~sound), from_differences, lambda: product)


def manhattan_distances(x: jax.Array, y: jax.Array, scale: Any = 1.0) -> jax.Array:
    return sum_over_features(lambda gap, s: jnp.sign(gap) * gap * s, x, y, scale)


def sum_over_features(term: Callable[..., jax.Array], x: Any, y: Any, *parameters: Any) -> Any:
    """`(m, n)` sums over f of `term(x[i, f] - y[j, f], *parameters[f])`."""
    # A loop unrolled eight times is 10 to 100 times faster on a CPU than a sum over an axis.
    spread = [jnp.broadcast_to(p, x.shape[1:]).astype(x.dtype) for p in parameters]
    # If the compiler sees that features share a parameter, it stores a tile full of that number.
    features = (x.T, y.T, *jax.lax.optimization_barrier(spread))

    def feature_term(a: jax.Array, b: jax.Array, *values: jax.Array) -> jax.Array:
        return term(a[:, None] - b[None, :], *values)

    if 0 < x.shape[1] <= _FEW_FEATURES:  # Without a loop, the terms fuse with what follows.
        first, *rest = (feature_term(*(f[i] for f in features)) for i in range(x.shape[1]))
        return sum(rest, first)
    add = jax.checkpoint(lambda total, f: (total + feature_term(*f), None), prevent_cse=False)
    return jax.lax.scan(add, jnp.zeros((len(x), len(y)), x.dtype), features, unroll=8)[0]


def without_needless_guards(loop: Callable[[PyTree, PyTree], T], rows: PyTree, cols: PyTree) -> T:
    """`loop(rows, cols)`, with no check of each tile if the `Vectors` within cannot fail it.

    That lets the compiler fuse a tile's product with whatever is done to it next.
    """

    def is_candidate(node: Any) -> bool:
        return isinstance(node, Vectors) and node.smooth and node.centered is not None

    def candidates(tree: PyTree) -> list[Vectors]:
        return list(filter(is_candidate, jax.tree.leaves(tree, is_leaf=is_candidate)))

    def unguarded(tree: PyTree) -> PyTree:
        return jax.tree.map(
            lambda v: v.replace(raw=None) if is_candidate(v) else v, tree, is_leaf=is_candidate
        )

    # Two points are close only if their norms are alike, so one side's being small is enough.
    small = [
        (jnp.minimum(a.norms.max(), b.norms.max()) < _SMALL_NORM)
        & jnp.isfinite(a.norms.max() + b.norms.max())
        for a, b in zip(candidates(rows), candidates(cols), strict=True)
    ]
    if not small or max(count(rows), count(cols)) <= tile_shape()[0]:  # Not worth compiling twice.
        return loop(rows, cols)
    return jax.lax.cond(
        batch_any(~jnp.stack(small)),
        lambda: loop(rows, cols),
        lambda: loop(unguarded(rows), unguarded(cols)),
    )
