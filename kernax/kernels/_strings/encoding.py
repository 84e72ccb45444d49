"""Texts and token sequences as arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.record import data, static
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._counting.hashes import Hash, character_codes, split, symbol_codes
from kernax.kernels._encoded import (
    Encoded,
    as_list,
    padded,
    require_encoded,
    require_padded_room,
    round_up,
    stack_padded,
)

# No kernel has a shortcut for a larger alphabet than this.
_SMALL_ALPHABET = 32
_NUMBERS = 6  # About how many the encoder holds for each padded symbol.


class Strings(Encoded):
    """The result of `encode_strings`. It has a length, and can be indexed as an array can."""

    _symbols: Hash = data()
    _lengths: Any = data()
    _n_symbols: int | None = static()
    """A bound on the number of distinct symbols, if they are few."""

    def _set_by_data(self) -> Any:
        return (self._n_symbols,)

    def _concatenate(self, parts: Sequence["Strings"]) -> "Strings":
        fields = stack_padded([(p._intact, p._symbols, p._lengths) for p in parts])
        if all(isinstance(leaf, np.ndarray) for leaf in (*fields[1], fields[2])):
            bound = _alphabet_bound(count_symbols(fields[1], fields[2], np))
        else:
            bound = _alphabet_bound(sum(p._n_symbols or _SMALL_ALPHABET + 1 for p in parts))
        return Strings(*fields, _n_symbols=bound)  # type: ignore[misc]


def encode_strings(texts: Iterable[Any]) -> Strings:
    """Texts, or sequences of tokens, as the points of a string kernel.

    The symbols of a text are its Unicode code points, as they stand: normalise it first if "é"
    may be spelt in two ways. Bytes are read as UTF-8, and an `(n, 1)` array of strings as n
    texts. A token is a string, a whole or half number, or a tuple of them. Symbols are stored as
    hashes, so sets from separate calls can be compared and concatenated. It runs on the host,
    outside `jit`.

    >>> words = kx.kernels.encode_strings(["to be or not".split(), "not to be".split()])
    >>> kx.gram(kx.kernels.Spectrum(2), words)
    Array([[3., 1.],
           [1., 2.]], dtype=float32)
    """
    texts = _as_texts(texts)
    if all(isinstance(text, str) for text in texts):
        codes = character_codes("".join(texts))
    else:
        codes = symbol_codes("texts", texts)
    lengths = np.fromiter(map(len, texts), np.int32, len(texts))
    symbols = split(codes).map(lambda half: padded(half, lengths))
    bound = _alphabet_bound(count_symbols(symbols, lengths, np))
    return Strings(np.zeros(len(texts), np.float32), symbols, lengths, bound)


def _as_texts(texts: Any) -> list[Any]:
    """Each text as a string or a sequence of tokens, once it is known that they fit."""
    is_column = isinstance(texts, np.ndarray) and texts.shape[1:] == (1,) and texts.size
    if is_column and isinstance(texts[0, 0], str | bytes):
        texts = np.asarray(texts)[:, 0]
    texts = as_list("texts", texts, "text")
    kinds = set(map(type, texts))
    for kind in kinds:
        if not hasattr(kind, "__len__") or issubclass(kind, set | frozenset | dict):
            i = list(map(type, texts)).index(kind)
            raise TypeError(
                f"texts[{i}] must be a string or a sequence of tokens, but is {texts[i]!r:.80}."
            )
    require_padded_room("texts", len(texts), max(map(len, texts), default=0), _NUMBERS)
    if len(texts) > 1 and all(map(_is_boxed_text, texts)):
        raise ValueError(
            f"Each of texts holds a single string, such as {texts[0]!r:.80}, which would be one "
            "token. Pass the strings themselves, or tuples if they are meant as tokens."
        )
    if not any(issubclass(kind, bytes | bytearray) for kind in kinds):
        return texts
    try:
        return [text.decode() if isinstance(text, bytes | bytearray) else text for text in texts]
    except UnicodeDecodeError:
        raise ValueError(
            "texts holds bytes that are not UTF-8. Decode them, or pass each as list(text) to "
            "compare raw bytes."
        ) from None


def _is_boxed_text(text: Any) -> bool:
    """Whether it looks like a row of a table with one column of texts."""
    is_single = isinstance(text, list | np.ndarray) and len(text) == 1
    return is_single and isinstance(text[0], str | bytes) and len(text[0]) > 1


def count_symbols(symbols: Hash, lengths: Any, xp: Any) -> Any:
    """The number of distinct symbols. Half of each hash will do while they are few."""
    present = xp.arange(symbols.low.shape[1])[None] < lengths[:, None]
    ordered = xp.sort(xp.where(present, symbols.low | 1, 0).ravel())
    return xp.sum(ordered[1:] != ordered[:-1]) + xp.sum(ordered[:1] != 0)


def _alphabet_bound(n_symbols: int) -> int | None:
    return round_up(n_symbols, 4) if n_symbols <= _SMALL_ALPHABET else None


class StringKernel(BlockKernel):
    """A kernel on `Strings`. One pair may be given as plain texts."""

    def _as_set(self, name: str, point: Any) -> Points:
        if isinstance(point, Strings):
            return super()._as_set(name, point)
        return encode_strings([point])

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        require_encoded(self, name, x, Strings)
