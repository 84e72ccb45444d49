"""Several reductions of the same rows, taken together."""

from collections.abc import Sequence

import jax

from kernax._backend.choice import primitive
from kernax._backend.cpu import passes as cpu


@primitive(cpu=cpu.maxima_and_sums)
def maxima_and_sums(
    maxima: Sequence[jax.Array], sums: Sequence[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The largest row of each of `maxima`, and the sum of the rows of each of `sums`.

    All have one shape. The largest of booleans is whether any is true.
    """
    return cpu.separately(maxima, sums)


def maxima(*arrays: jax.Array) -> list[jax.Array]:
    return maxima_and_sums(arrays, ())[0]


def sums(*arrays: jax.Array) -> list[jax.Array]:
    return maxima_and_sums((), arrays)[1]
