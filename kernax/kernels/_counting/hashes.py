"""64-bit hashes of symbols and of what is built from them, the same in every process.

They let sets that were encoded apart be compared with no shared vocabulary. Among a billion
distinct features, the chance that any two collide is about 3%; among a million, 3e-8.
"""

import hashlib
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# Characters are numbered from here, apart from any integer that is likely to be a token.
_CHARACTERS = 0xA5C3_96E1_0000_0000


class Hash(NamedTuple):
    """Two uint32 arrays of one shape, since JAX has no 64-bit integers by default."""

    high: Any
    low: Any

    def map(self, function: Any) -> "Hash":
        return Hash(function(self.high), function(self.low))

    def equals(self, other: "Hash") -> Any:
        return (self.high == other.high) & (self.low == other.low)


def scramble(value: Hash) -> Hash:
    """A bijection after which every bit depends on every other: four Feistel rounds.

    Saved models hold these hashes, so it must never change.
    """
    high, low = value
    for multiplier in (0x85EBCA6B, 0xC2B2AE35, 0x9E3779B1, 0x7FEB352D):
        mixed = (low ^ (low >> 16)) * np.uint32(multiplier) + np.uint32(multiplier >> 3)
        high, low = low, high ^ ((mixed ^ (mixed >> 15)) * np.uint32(0x846CA68B))
    return Hash(high, low)


def extend(prefix: Hash, item: Hash) -> Hash:
    """The hash of a sequence, from that of its start and that of one more item."""
    high, low = scramble(prefix)
    return Hash(high + item.high, low + item.low)


def split(codes: np.ndarray) -> Hash:
    """The hashes of the uint64 `codes` from `symbol_codes` or `character_codes`."""
    return scramble(Hash((codes >> 32).astype(np.uint32), codes.astype(np.uint32)))


def character_codes(text: str) -> np.ndarray:
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    return points + np.uint64(_CHARACTERS)


def symbol_codes(name: str, sequences: Sequence[Any]) -> np.ndarray:
    """A uint64 for each symbol of each sequence in turn. Symbols that are equal get one code."""
    if all(isinstance(s, np.ndarray) and s.dtype.kind in "biu" and s.ndim == 1 for s in sequences):
        return np.concatenate([np.zeros(0, int), *sequences], dtype=np.uint64, casting="unsafe")
    if any(hasattr(sequence, "columns") for sequence in sequences):
        raise TypeError(f"{name} must hold sequences of symbols, but holds a table. Pass a column.")
    symbols = [
        symbol
        for sequence in sequences
        for symbol in (sequence.tolist() if hasattr(sequence, "tolist") else sequence)
    ]
    try:
        codes = {symbol: _code(name, symbol) for symbol in set(symbols)}
    except TypeError as error:
        raise TypeError(
            f"{name} must hold symbols, which are strings, numbers or tuples of them, but does "
            f"not ({error}). Turn one-hot rows into their argmax first."
        ) from None
    return np.fromiter(map(codes.__getitem__, symbols), np.uint64, len(symbols))


def _code(name: str, symbol: Any) -> int:
    if isinstance(symbol, np.generic):
        symbol = symbol.item()
    if isinstance(symbol, bytes):
        symbol = symbol.decode(errors="surrogateescape")
    if isinstance(symbol, numbers.Real) and not isinstance(symbol, int):
        symbol = _as_category(name, symbol)
    if isinstance(symbol, int) and -(2**63) <= symbol < 2**64:
        return symbol % 2**64
    if isinstance(symbol, str) and len(symbol) == 1:
        return _CHARACTERS + ord(symbol)
    if isinstance(symbol, tuple):
        symbol = tuple(_code(name, part) for part in symbol)
    elif not isinstance(symbol, str | numbers.Real):
        raise TypeError(f"found {symbol!r:.40}")
    return int.from_bytes(hashlib.blake2b(ascii(symbol).encode(), digest_size=8).digest())


def _as_category(name: str, number: Any) -> int | float:
    """A measurement equals no other, so it would match nothing. Halves, as of bonds, are exact."""
    if number != number:
        raise ValueError(f"{name} must not hold NaN, but does. Give missing values a symbol.")
    if 2 * number % 1 != 0:
        raise ValueError(
            f"{name} must hold symbols, which are only compared for equality, but holds the real "
            f"number {number}. Put such numbers into bins, as numpy.digitize does, or pass "
            "categories as strings."
        )
    return int(number) if number % 1 == 0 else float(number)
