"""The mixing of bits behind the library's cheap random numbers."""

from typing import TypeVar

import jax
import numpy as np

Words = TypeVar("Words", jax.Array, np.ndarray)

GOLDEN = np.uint32(0x9E3779B9)
"""2³² over the golden ratio. Its multiples lie far apart, so it spaces counters before `mix`."""


def mix(words: Words) -> Words:
    """A bijection of uint32 that spreads each bit over all of them: MurmurHash3's finaliser.

    Paused simulations go on with the numbers that it gives, so it must never change.
    """
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)
