"""Kernels that count substrings of one length."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import as_size, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.record import static
from kernax.kernels._counting.bags import CountingKernel, require_bag_room
from kernax.kernels._counting.dictionary import Bag
from kernax.kernels._counting.hashes import Hash, extend
from kernax.kernels._encoded import round_up, sizes_of
from kernax.kernels._strings.encoding import StringKernel, Strings, count_symbols


class Spectrum(StringKernel, CountingKernel):
    """k(a, b) = Σᵤ #ᵤ(a) #ᵤ(b), where #ᵤ counts the occurrences of a string u of this `length`.

    Its points come from `encode_strings`. A value costs at most O(|a| + |b|).
    See Leslie, Eskin and Noble, The Spectrum Kernel (2002).

    >>> kx.kernels.Spectrum(2)("banana", "ananas")
    Array(8., dtype=float32)
    """

    length: int = static()

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.length", self.length)

    def _bag(self, x: Strings) -> Bag:
        # Substrings longer than any string are all alike: there are none.
        length = min(self.length, x._symbols.low.shape[1] + 1)
        return _gapped_substrings(x, np.ones((1, length), bool))


class Mismatch(StringKernel, CountingKernel):
    """The spectrum kernel in which a substring counts for every u within `mismatches` of it.

    u runs over all strings of this `length` in an alphabet of `alphabet_size` symbols: 4 for DNA,
    20 for proteins. The cost does not depend on that size. It is the spectrum kernel's, times
    the number of ways to blank up to 2 · `mismatches` of `length` places.
    See Leslie, Eskin, Weston and Noble, Mismatch String Kernels (2002).

    >>> kx.kernels.Mismatch(3, 1, alphabet_size=4)("ACG", "ACT")
    Array(4., dtype=float32)
    """

    length: int = static()
    mismatches: int = static(1)
    alphabet_size: int = static(kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        as_size(f"{name}.alphabet_size", self.alphabet_size)
        length = as_size(f"{name}.length", self.length)
        if as_size(f"{name}.mismatches", self.mismatches, minimum=0) > length:
            raise ValueError(
                f"{name}.mismatches must be at most the length {length}, but is {self.mismatches}."
            )

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        super()._check_points(checks, name, x, ignored)
        if x._n_symbols is not None and x._n_symbols <= self.alphabet_size:
            return
        symbols, lengths = x._symbols.map(on_host), on_host(x._lengths) * ~ignored
        found = count_symbols(symbols, lengths, namespace(*symbols, lengths))
        checks.require(
            found <= self.alphabet_size,
            lambda: (
                f"{name} must use at most alphabet_size = {self.alphabet_size} symbols, but uses "
                f"{found}. Raise it, or remove ambiguity codes and the like."
            ),
        )

    def _bag(self, x: Strings) -> Bag:
        longest, n_patterns = x._symbols.low.shape[1], 0
        if self.length > longest:
            return Spectrum(self.length)._bag(x)
        for t in range(min(self.length, 2 * self.mismatches) + 1):
            n_patterns += math.comb(self.length, t)
            require_bag_room(len(x), n_patterns * longest, "Allow fewer mismatches.")
        by_count, places = self._wildcard_weights(), range(self.length)
        wildcards = [b for t in range(len(by_count)) for b in itertools.combinations(places, t)]
        bag = _gapped_substrings(x, np.array([[i not in b for i in places] for b in wildcards]))
        weights = jnp.array([float(by_count[len(b)]) for b in wildcards], float_dtype())
        return bag._replace(weights=jnp.tile(weights, bag.counts.shape[1] // len(wildcards)))

    def _wildcard_weights(self) -> list[int]:
        """For each t, the weight of a match between substrings with the same t wildcards.

        Substrings d apart match under C(length - d, t - d) such patterns, and together those
        must add up to the number of strings near both.
        """
        most = min(self.length, 2 * self.mismatches)
        by_count = [0] * (most + 1)
        for d in range(most, -1, -1):
            counted = sum(w * math.comb(self.length - d, i) for i, w in enumerate(by_count[d:]))
            by_count[d] = self._common_neighbors(d) - counted
        return by_count

    def _common_neighbors(self, d: int) -> int:
        """How many strings are within `mismatches` of each of two that differ in d places."""
        size, limit = self.alphabet_size, self.mismatches
        # A string leaves both at `apart` places where they agree. Where they differ, it leaves
        # both at `neither` places and follows the first at `first` places.
        return sum(
            math.comb(self.length - d, apart) * (size - 1) ** apart
            * math.comb(d, neither) * max(size - 2, 0) ** neither
            * math.comb(d - neither, first)
            for apart, neither, first in itertools.product(range(limit + 1), repeat=3)
            if neither + first <= d and apart + max(neither + first, d - first) <= limit
        )  # fmt: skip


def _gapped_substrings(x: Strings, patterns: np.ndarray) -> Bag:
    """Each window of the strings, seen through each row of a `(patterns, length)` mask."""
    (n, longest), (n_patterns, length) = x._symbols.low.shape, patterns.shape
    n_windows = round_up(longest - length + 1)
    require_bag_room(n, n_windows * n_patterns, "Split the longest strings.")
    spare = max(0, n_windows + length - 1 - longest)
    symbols = x._symbols.map(lambda half: jnp.pad(half, ((0, 0), (0, spare))))

    def read(keys: Hash, step: tuple[jax.Array, jax.Array]) -> tuple[Hash, None]:
        place, visible = step

        def seen(half: jax.Array) -> jax.Array:
            window = jax.lax.dynamic_slice_in_dim(half, place, n_windows, 1)
            return jnp.where(visible[None, None, :], window[:, :, None], np.uint32(0x2545F491))

        return extend(keys, symbols.map(seen)), None

    zero = jnp.zeros((n, n_windows, n_patterns), np.uint32)
    keys, _ = jax.lax.scan(read, Hash(zero, zero), (jnp.arange(length), jnp.asarray(patterns.T)))
    sizes = sizes_of(sizes_of(x._lengths) - length + 1) * n_patterns
    counts = jnp.arange(n_windows * n_patterns)[None] < sizes[:, None]
    n_kinds = x._n_symbols and sum(x._n_symbols ** int(seen) for seen in patterns.sum(axis=1))
    keys = keys.map(lambda half: half.reshape(counts.shape))
    return Bag(keys, counts.astype(float_dtype()), sizes, n_kinds=n_kinds)
