"""The gap-weighted subsequence kernel."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.sizes import tile_area
from kernax._core.inputs.arrays import PyTree, as_size, float_dtype
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.record import positive, static
from kernax._core.transforms.blocks import map_blocks
from kernax.kernels._counting.hashes import Hash
from kernax.kernels._decay import smooth_in_decay
from kernax.kernels._encoded import sizes_of
from kernax.kernels._kernel import once_if_same
from kernax.kernels._strings.encoding import StringKernel, Strings

# Up to this many possible subsequences, list them all.
_EXPLICIT = 8192


class Subsequence(StringKernel):
    """k(a, b) = Σᵤ φᵤ(a) φᵤ(b), over the strings u of this `length`.

    φᵤ(a) adds up decay^span for every occurrence of u in a, gaps allowed, where the span runs from
    its first symbol to its last. Its points come from `encode_strings`. A value costs
    O(length · |a| · |b|), or one short dot product if the alphabet is small.
    See Lodhi, Saunders, Shawe-Taylor, Cristianini and Watkins, JMLR 2 (2002).

    >>> kx.kernels.Subsequence(2, decay=0.5)("cat", "car")
    Array(0.0625, dtype=float32)
    """

    length: int = static()
    decay: Any = positive(kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.length", self.length)
        require_scalar(f"{name}.decay", self.decay)
        checks.each(f"{name}.decay", self.decay, lambda decay: decay <= 1, "at most 1")
        # The largest term is decay^(2 length), and those that follow it must not underflow.
        limits = np.finfo(float_dtype())
        least = float(limits.tiny / limits.eps**0.5) ** (0.5 / self.length)
        wanted = f"at least {least:.3g} for length {self.length} in {limits.dtype}"
        checks.each(f"{name}.decay", self.decay, lambda decay: decay >= least, wanted)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        if y._n_symbols is None or y._n_symbols ** min(self.length, 8) > _EXPLICIT:
            return x, y
        n, width = max(len(x), len(y)), y._n_symbols**self.length
        what = f"Listing {width:,} subsequences for each of {n:,} strings"
        require_room(what, n * width, "Lower length, or use fewer strings at a time.")
        # A subsequence with a symbol that y lacks adds nothing.
        alphabet, features = _alphabet(y), functools.partial(_features, self.length)
        return once_if_same(lambda s: smooth_in_decay(features, self.decay, (s, alphabet)), x, y)

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        if not isinstance(rows, Strings):
            return rows @ cols.T
        return smooth_in_decay(functools.partial(_all_pairs, self.length), self.decay, (rows, cols))

    def _factors(self, rows: PyTree, cols: PyTree) -> tuple[jax.Array, jax.Array] | None:
        return None if isinstance(rows, Strings) else (rows, cols)

    def _diagonal(self, x: Points) -> jax.Array:
        if not count(x):
            return jnp.zeros(0, float_dtype())
        rows, _ = self._prepare(x, x)
        if not isinstance(rows, Strings):
            return jnp.sum(rows**2, axis=1)
        return smooth_in_decay(functools.partial(_self_pairs, self.length), self.decay, x)


def _alphabet(x: Strings) -> tuple[Hash, jax.Array]:
    """The distinct symbols, and which entries of that list are in use."""
    symbols = x._symbols.map(jnp.ravel)

    def take_next(unseen: jax.Array, _: None) -> tuple[jax.Array, tuple[Hash, jax.Array]]:
        place = jnp.argmax(unseen)
        symbol = symbols.map(lambda half: jnp.asarray(half)[place])
        return unseen & ~symbols.equals(symbol), (symbol, unseen[place])

    present = jnp.arange(x._symbols.low.shape[1])[None] < x._lengths[:, None]
    return jax.lax.scan(take_next, present.ravel(), length=x._n_symbols)[1]


def _features(length: int, decay: jax.Array, points: PyTree) -> jax.Array:
    """`(n, alphabet^length)` values of φ."""
    x, (alphabet, used) = points

    def of_rows(some: Strings) -> jax.Array:
        n = len(some)

        def read(place: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            """`sums[p]` is φ at length p + 1. In all but the last, spans reach to `place`."""
            symbol = some._symbols.map(lambda half: half[:, place, None])
            match = symbol.equals(alphabet.map(lambda half: half[None])) & used[None]
            match = decay * (match & (place < some._lengths)[:, None])
            ending = [match, *((match[:, :, None] * s[:, None]).reshape(n, -1) for s in sums[:-1])]
            faded = [*(decay * s for s in sums[:-1]), sums[-1]]
            return [old + new for old, new in zip(faded, ending, strict=True)]

        zeros = [jnp.zeros((n, len(used) ** (p + 1)), decay.dtype) for p in range(length)]
        return jax.lax.fori_loop(np.int32(0), sizes_of(some._lengths).max(), read, zeros)[-1]

    return map_blocks(of_rows, x, max(1, tile_area() // 4 // len(used) ** length))


def _all_pairs(length: int, decay: jax.Array, points: tuple[Strings, Strings]) -> jax.Array:
    # A tile runs as long as its longest strings, so those of a size go together.
    orders = [jnp.argsort(x._lengths) for x in points]
    rows, cols = map(rows_at, points, orders)
    n_pairs = _pairs_at_once(length, cols)
    width = min(len(cols), max(int(n_pairs**0.5), n_pairs // len(rows)))

    def tile(a: Strings, b: Strings) -> jax.Array:
        a, b = jax.tree.map(lambda v: v[:, None], a), jax.tree.map(lambda v: v[None], b)
        return _align(length, decay, a, b)

    def band(a: Strings) -> jax.Array:
        return map_blocks(lambda b: tile(a, b), cols, width, axis=1)

    matrix = map_blocks(band, rows, max(1, n_pairs // width))
    return matrix[jnp.argsort(orders[0])][:, jnp.argsort(orders[1])]


def _self_pairs(length: int, decay: jax.Array, x: Strings) -> jax.Array:
    return map_blocks(lambda a: _align(length, decay, a, a), x, _pairs_at_once(length, x))


def _pairs_at_once(length: int, cols: Strings) -> int:
    """Enough to outweigh a loop's step, if their tables fit."""
    area = tile_area()
    return max(1, min(area // 256, 16 * area // (length * cols._symbols.low.shape[1])))


class _Cell(NamedTuple):
    """Sums over the common subsequences of each length below the full one, at places (i, j)."""

    table: jax.Array  # for each j, with spans that reach to (i, j)
    corner: jax.Array  # the same for (i - 1, j - 1)
    ending: jax.Array  # those that end at i in the first string
    total: jax.Array  # of the full length, that end at i and by j


def _align(length: int, decay: jax.Array, a: Strings, b: Strings) -> jax.Array:
    """The dynamic program, on all the pairs that the leading axes of a and b broadcast to."""
    shape = jnp.broadcast_shapes(a._lengths.shape, b._lengths.shape)
    longest = b._symbols.low.shape[-1]
    length = min(length, longest + 1)  # There is none that is longer than the strings.
    what = f"Aligning strings of {longest:,} symbols"
    require_room(what, 2 * longest * length * math.prod(shape), "Lower length, or split them.")
    first, second = (x._symbols.map(lambda half: jnp.moveaxis(half, -1, 0)) for x in (a, b))
    zero, levels = jnp.zeros(shape, decay.dtype), jnp.zeros((length - 1, *shape), decay.dtype)

    def row(i: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        symbol, present = first.map(lambda half: half[i]), i < a._lengths

        def cell(j: jax.Array, last: _Cell) -> _Cell:
            match = symbol.equals(second.map(lambda half: half[j])) & present & (j < b._lengths)
            shorter = jnp.concatenate([jnp.ones_like(zero)[None], last.corner])
            extended = jnp.where(match[None], decay**2 * shorter, 0)
            above, ending = state[0][j], decay * last.ending + extended[:-1]
            table = jax.lax.dynamic_update_index_in_dim(last.table, decay * above + ending, j, 0)
            return _Cell(table, above, ending, last.total + extended[-1])

        # Were the old table updated in place, jaxlib 0.10 would copy it at every step.
        start = _Cell(jnp.zeros_like(state[0]), levels, levels, zero)
        end = jax.lax.fori_loop(np.int32(0), sizes_of(b._lengths).max(), cell, start)
        return end.table, state[1] + end.total

    table = jnp.zeros((len(second.low), *levels.shape), decay.dtype)
    return jax.lax.fori_loop(np.int32(0), sizes_of(a._lengths).max(), row, (table, zero))[1]
