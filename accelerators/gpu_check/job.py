"""What a job consists of."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

OURS, TORCH, SKLEARN, PLAIN = "kernax", "PyTorch", "GridSearchCV", "plain JAX"
FUSED, LIBSVM = "kernax, hopper", "LIBSVM"

# The peers hold this many pairwise values at once, which is 1 GB.
BLOCK = 2**28


class Work(NamedTuple):
    """The least that a job takes, which sets its limit on a card."""

    operations: float = 0
    """The multiplications and additions of its matrix products."""
    bytes: float = 0


class Job(NamedTuple):
    name: str
    label: str
    """A format for the sizes."""
    full: tuple[int, ...]
    small: tuple[int, ...]
    data: Callable
    """`data(*sizes)` gives the arguments: NumPy arrays, which are moved to the card, and sizes."""
    solvers: dict[str, Callable]
    """Each library's function of the arguments. All return the same kind of answer."""
    error: Callable
    """`error(answer, *arguments)`, in NumPy and float64."""
    meaning: str
    tolerance: float
    work: Callable
    """`work(answer, *arguments)`, a `Work`."""


def exact_jit(function, **options):
    """`jax.jit`, without the TF32 that a card would otherwise use."""

    def exact(*arguments):
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(exact, **options)


def squared_distances(a, b):
    """As a user would write them, in NumPy or in JAX."""
    return (a * a).sum(1)[:, None] + (b * b).sum(1)[None] - 2 * a @ b.T


def exact_product(x, rows, v, lengthscale):
    """These rows of K @ v for a Gaussian kernel, in float64."""
    x = np.float64(x)
    blocks = np.array_split(x[rows], 1 + len(rows) * len(x) // 2**24)
    return np.concatenate(
        [np.exp(squared_distances(block, x) / (-2 * lengthscale**2)) @ v for block in blocks]
    )


def some_rows(n, count):
    """With both ends, where a block is most likely to go wrong."""
    return np.linspace(0, n - 1, min(n, count)).astype(int)
