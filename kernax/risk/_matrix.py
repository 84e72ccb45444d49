"""What the solvers need of the Gram matrix K. None of it has a derivative."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from kernax._core.inputs.points import rows_at
from kernax._core.numerics.summation import mixed_order
from kernax._core.transforms.own_code import is_built_in
from kernax.kernels._internal import Gram
from kernax.linalg._internal import Operator


class Matrix(NamedTuple):
    diagonal: jax.Array
    times: Operator
    """v ↦ Kv for `(n, k)` v."""
    rows: Callable[[jax.Array | None], jax.Array]
    """The rows at some indices, or all of them for None."""


def as_matrix(gram: Gram) -> Matrix:
    """Cheap values are stored whole if they fit, since storing half takes a far larger program."""
    gram, order = jax.lax.stop_gradient(gram), mixed_order(gram.shape[0])
    cheap = is_built_in(gram.kernel) and not gram.has_long_points
    whole = gram.take(cols=order).stored() if cheap else gram
    if whole.values is None:
        times = _by_columns(gram.multiplier())
        return Matrix(gram.diagonal, times, lambda indices: gram.take(indices).matrix())
    places = np.argsort(order)
    every = whole.take(cols=places).matrix()  # Here, so that no loop gathers it again.

    def rows(indices: jax.Array | None) -> jax.Array:
        return every if indices is None else whole.take(indices).take(cols=places).matrix()

    return Matrix(gram.diagonal, _by_columns(lambda v: whole.times(rows_at(v, order))), rows)


def _by_columns(times: Operator) -> Operator:
    """One column takes the faster way of a vector."""
    return jax.jit(lambda v: times(v[:, 0])[:, None] if v.shape[1] == 1 else times(v))
