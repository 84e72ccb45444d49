"""Haussler's convolution: a kernel between objects, from one between their parts."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import (
    PyTree,
    any_traced,
    as_real,
    finite_rows,
    float_dtype,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import choose_origin, extent_of, may_lose_digits, measure_from
from kernax._core.inputs.points import (
    Points,
    as_points,
    count,
    is_encoded,
    read_points,
    require_alike,
    rows_at,
    split_parts,
    where_rows,
)
from kernax._core.record import data
from kernax._core.subsets import concatenate
from kernax._core.transforms.blocks import map_blocks
from kernax.kernels._algebra import require_kernel
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._encoded import Encoded, as_list, require_padded_room, round_up
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._inputs.rounded_points import survives_rounding
from kernax.kernels._kernel import Kernel, once_if_same, with_float_points
from kernax.kernels._strings.encoding import encode_strings


class Sets(Encoded):
    """The result of `encode_sets`. It has a length, and can be indexed as an array can."""

    _items: Points = data()
    """Leaves of shape `(n, width, ...)`. Padding repeats a real item, so the kernel is defined."""
    _present: Any = data()
    _rests: tuple[Any, ...] | None = data(None)
    """What rounding took from each part of the items, if some lie far from 0 as timestamps do."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"_rests": None} | fields

    def _flat_rests(self) -> list[Any]:
        """One for each part of the flattened items. A record has none."""
        if self._rests is not None:
            return list(_flatten(self._rests))
        parts = split_parts(_flatten(self._items))[0]
        return [np.zeros(p.shape, float_dtype()) if hasattr(p, "dtype") else None for p in parts]

    def _concatenate(self, parts: Sequence["Sets"]) -> "Sets":
        width = max(part._present.shape[1] for part in parts)
        items, rests, present = [], [], []
        has_rests = any(part._rests is not None for part in parts)
        for part in parts:
            n, own = part._present.shape
            places = own * np.arange(n)[:, None] + np.minimum(np.arange(width), own - 1)
            items.append(rows_at(_flatten(part._items), places.ravel()))
            rests.append(rows_at(tuple(part._flat_rests()), places.ravel()) if has_rests else None)
            present.append(jnp.pad(part._present, ((0, 0), (0, width - own))))
        intact = jnp.concatenate([part._intact for part in parts])
        rests = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *rests)
        items, rests = _group((concatenate(items), rests), len(intact))
        return Sets(intact, items, jnp.concatenate(present), rests)


def encode_sets(sets: Iterable[Any]) -> Sets:
    """Collections of any sizes as the points of `Convolution`.

    Each collection holds points of another kernel: an `(m, ...)` array or list, a tuple or dict
    of arrays, encoded strings or graphs, or a list of texts. An item that is listed twice counts
    twice. It runs on the host, outside `jit`.

    >>> sets = kx.kernels.encode_sets([[1.0, 2.0], [], [4.0]])
    >>> kx.gram_diagonal(kx.kernels.Convolution(kx.kernels.Linear()), sets)
    Array([ 9.,  0., 16.], dtype=float32)
    """
    collections = [
        list(items) if isinstance(items, set | frozenset) else items
        for items in as_list("sets", sets, "set")
    ]
    if all(_is_texts(items) for items in collections) and any(map(len, collections)):
        sizes = np.array([len(items) for items in collections])
        items, rests = encode_strings([text for texts in collections for text in texts]), None
    else:
        parts = _read_all(collections)
        sizes = np.array([count(part) for part in parts], int)
        if not sizes.any():
            raise ValueError(
                "sets must hold at least one item, to show their shape, but are empty."
            )
        given = _join([part for part in parts if count(part)])
        items = as_points("sets", given)
        rests = _rests(given, items)
    require_padded_room("sets", len(sizes), sizes.max(), _numbers_in_item(items))
    offsets, starts = np.arange(round_up(sizes.max(), 2)), np.cumsum(sizes) - sizes
    present = offsets < sizes[:, None]
    stand_ins = np.where(sizes > 0, starts, np.argmax(finite_rows(items)))
    places = np.where(present, starts[:, None] + offsets, stand_ins[:, None])
    items, rests = jax.tree.map(lambda leaf: np.asarray(leaf)[places], (items, rests))
    return Sets(np.zeros(len(sizes), np.float32), items, present.astype(np.uint8), rests)


class Convolution(BlockKernel):
    """k(A, B) = Σ kernel(a, b), over all parts a of A and b of B.

    The points come from `encode_sets`, or are `(n, m, ...)` arrays with m parts each. Or they are
    anything at all, and the JAX function `parts(point)` lists one point's parts along a first
    axis. `part_weights(point)` then gives each part a factor, which is 0 for one that is not there.
    For Haussler's decompositions into tuples, let `kernel` be a `TensorProduct`.

    A value costs one of `kernel` for each pair of parts, with all sets padded to the largest.
    See Haussler, Convolution Kernels on Discrete Structures (1999).

    >>> neighbors = lambda a: jnp.stack([a[:-1], a[1:]], axis=1)
    >>> kx.kernels.Convolution(kx.kernels.Linear(), parts=neighbors)([1, 2, 3], [1, 0, 0])
    Array(3., dtype=float32)
    """

    kernel: Kernel
    parts: Callable[[Any], Points] | None = data(None, kw_only=True)
    part_weights: Callable[[Any], jax.Array] | None = data(None, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        for field in ("parts", "part_weights"):
            if not (getattr(self, field) is None or callable(getattr(self, field))):
                raise TypeError(f"{name}.{field} must be a function of one point, or None.")

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        if isinstance(x, Sets) and (self.parts or self.part_weights):
            raise TypeError(
                f"{name} already lists its parts, so leave out parts= and part_weights=."
            )
        if self.parts or self.part_weights:
            return
        items = jax.tree.map(on_host, _listed_parts(name, x))
        skipped = namespace(ignored).broadcast_to(ignored.reshape(-1, 1), _layout(items))
        if isinstance(x, Sets):
            skipped = skipped | (on_host(x._present) == 0)
        self.kernel._check_points(checks, f"{name}'s parts", _flatten(items), skipped.ravel())
        if isinstance(x, Sets) and not any_traced((x, skipped)):
            given, name = self._measured(x, x, np.float64), f"{name}'s parts"
            rounded = as_points(name, given, allow_empty=True)
            checks.valid &= survives_rounding(self.kernel, name, given, rounded, ~skipped.ravel())

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        (a, a_weights), (b, b_weights) = once_if_same(self._decompose, x, y)
        require_alike("one set's parts", a, "the other's", b)
        if isinstance(x, Sets) and isinstance(y, Sets) and (x._rests or y._rests):
            a, b = once_if_same(lambda sets: self._measured(sets, y, float_dtype()), x, y)
        rows, cols = self.kernel._prepare(a, b)
        rows, cols = (_group(rows, count(x)), a_weights), (_group(cols, count(y)), b_weights)
        factors = self.kernel._factors(_flatten(rows[0]), _flatten(cols[0]))
        if factors is None:
            return rows, cols
        # Explicit features are summed once a set.
        return _sum_parts(factors[0], a_weights), _sum_parts(factors[1], b_weights)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        if not isinstance(rows, tuple):
            return rows @ cols.T

        def tile(a: PyTree, b: PyTree) -> jax.Array:
            values = self.kernel._block(_flatten(a[0]), _flatten(b[0]))
            return _sum_parts(_sum_parts(values, a[1]).T, b[1]).T

        def band(a: PyTree) -> jax.Array:
            return map_blocks(lambda b: tile(a, b), cols, width, axis=1)

        m, n = rows[1].shape[1], cols[1].shape[1]
        require_room(f"Comparing sets of {m:,} and {n:,} parts", m * n, "Sample fewer parts.")
        height = max(1, tile_shape()[0] // m)
        width = max(1, tile_shape()[1] // n)
        return map_blocks(band, rows, height)

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        return None if isinstance(rows, tuple) else (rows, cols)

    def _diagonal(self, x: Points) -> jax.Array:
        if not count(x):
            return jnp.zeros(0, float_dtype())
        rows, cols = self._prepare(x, x)
        if not isinstance(rows, tuple):
            return jnp.sum(rows * cols, axis=1)
        # Small blocks on the diagonal waste less than one call for each set would.
        size = max(1, tile_shape()[0] // 8 // rows[1].shape[1])
        return map_blocks(lambda both: jnp.diag(self._block(*both)), (rows, cols), size)

    def _measured(self, x: Sets, y: Sets, dtype: Any) -> Points:
        """The items of x with their rests, measured from an item of y if the kernel allows it."""
        items = _flatten(x._items)
        if not (x._rests or y._rests) or not len(y):
            return items
        (parts, structure), others = split_parts(items), split_parts(_flatten(y._items))[0]
        allowed = invariances(self.kernel, items)
        for i, rest in enumerate(x._flat_rests()):
            if rest is not None and allowed[i].movable:
                xp = namespace(others[i])
                first = others[i][0].ravel().astype(float_dtype())
                first = xp.where(xp.isfinite(first), first, 0)
                parts[i] = measure_from(xp.stack([first, xp.zeros_like(first)]), parts[i])
            if rest is not None and parts[i].dtype.kind == "f":
                parts[i] = namespace(parts[i]).asarray(parts[i], dtype) + rest
        return structure.unflatten(parts)

    def _decompose(self, x: Points) -> tuple[Points, jax.Array]:
        """The parts of all points in one list, and their `(n, m)` weights."""
        if isinstance(x, Sets):
            return _flatten(x._items), jnp.asarray(x._present, float_dtype())
        items = x
        if self.parts:
            parts = with_float_points(
                self.parts, x, then=lambda p: self.kernel._diagonal(_flatten(p))
            )
            items = as_points("parts(x)", jax.vmap(parts)(x))
        items = _listed_parts("parts(x)", items)
        if not self.part_weights:
            return _flatten(items), jnp.ones(_layout(items), float_dtype())
        weights = as_real("part_weights(x)", jax.vmap(with_float_points(self.part_weights, x))(x))
        if weights.shape != _layout(items):
            raise ValueError(
                f"part_weights(point) must have shape {_layout(items)[1:]}, with an entry for each "
                f"part, but has shape {weights.shape[1:]}."
            )
        # A part that is not there may hold anything, so one on which the kernel is defined
        # stands in for it.
        items = _flatten(items)
        defined = jnp.isfinite(self.kernel._diagonal(items)) & finite_rows(items)
        stand_in = rows_at(items, jnp.argmax(defined))
        return where_rows(defined | (weights != 0).ravel(), items, stand_in), weights


def _listed_parts(name: str, x: Points) -> Points:
    items = x._items if isinstance(x, Sets) else x
    shapes = {leaf.shape[:2] for leaf in jax.tree.leaves(items)}
    if len(shapes) != 1 or len(*shapes) != 2:
        raise TypeError(
            f"The points of Convolution must come from kx.kernels.encode_sets or list their parts "
            f"along a second axis, but the arrays in {name} start with the shapes {sorted(shapes)}."
        )
    return items


def _layout(items: Points) -> tuple[int, ...]:
    return jax.tree.leaves(items)[0].shape[:2]


def _flatten(items: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), items
    )


def _group(items: PyTree, n: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(n, len(leaf) // n, *leaf.shape[1:]), items)


def _sum_parts(values: jax.Array, weights: jax.Array) -> jax.Array:
    """`(n · m, k)` values, summed over each point's m parts."""
    return jnp.einsum("nmk,nm->nk", _group(values, len(weights)), weights)


def _read_all(collections: list[Any]) -> list[Points]:
    """Each set with all of its digits. A size that cannot fit is refused as soon as it shows."""
    parts, largest = [], 0
    for i, items in enumerate(collections):
        parts.append(read_points(f"sets[{i}]", items))
        as_points(f"sets[{i}]", parts[-1], allow_empty=True)
        if count(parts[-1]) > largest:
            largest = count(parts[-1])
            require_padded_room("sets", len(collections), largest, _numbers_in_item(parts[-1]))
    return parts


def _rests(given: Points, items: Points) -> tuple[Any, ...] | None:
    """`given` less `items`, if rounding may have blurred them."""
    wholes, parts = split_parts(given)[0], split_parts(items)[0]
    if all(choose_origin(extent_of(w), 0) is None for w in filter(may_lose_digits, wholes)):
        return None
    with np.errstate(invalid="ignore"):
        return tuple(
            np.nan_to_num(np.asarray(whole, np.float64) - np.asarray(part)).astype(float_dtype())
            if hasattr(part, "dtype")
            else None
            for whole, part in zip(wholes, parts, strict=True)
        )


def _numbers_in_item(items: Points) -> int:
    """With those of the indices that place it."""
    return 4 + sum(map(math.prod, _point_shapes(items)))


def _is_texts(items: Any) -> bool:
    is_list = isinstance(items, list | tuple) or getattr(items, "ndim", None) == 1
    return is_list and all(isinstance(item, str | bytes) for item in items)


def _join(parts: list[Points]) -> Points:
    # `concatenate` would compile a program with an operand for each set.
    alike = len({(jax.tree.structure(p), *_point_shapes(p)) for p in parts}) == 1
    if alike and not any(map(is_encoded, jax.tree.leaves(parts[0], is_leaf=is_encoded))):
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    return concatenate(parts)


def _point_shapes(points: Points) -> list[tuple[int, ...]]:
    return [leaf.shape[1:] for leaf in jax.tree.leaves(points)]
