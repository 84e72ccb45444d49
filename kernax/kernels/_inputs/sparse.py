"""Which sparse input stays sparse. The rest is made dense."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import any_traced, float_dtype
from kernax._core.inputs.origins import largest_rounding
from kernax._core.inputs.points import Points, split_parts
from kernax._core.inputs.schema import Invariance
from kernax._core.inputs.sparse import Sparse, is_mostly_zero, is_sparse_matrix, sparse
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._kernel import Kernel

# As a share of a kernel's length. Sparse rows can be given no origin to keep their digits.
_HARMLESS_ROUNDING = 1e-3


def has_sparse_part(x: Points) -> bool:
    return any(isinstance(part, Sparse) or is_sparse_matrix(part) for part in split_parts(x)[0])


def settle_sparse(measure: Any, x: Points, like: Points = None) -> Points:
    """`x`, with each sparse part as `Sparse` where `measure` takes that, or else dense.

    `measure` is a kernel or a list of them, or says outright whether sparse rows will do. A matrix
    with many entries is made dense too, unless the points that it is compared with are sparse.
    """
    if not has_sparse_part(x):
        return x
    parts, structure = split_parts(x)
    others = [] if like is None else split_parts(like)[0]
    if len(others) != len(parts):
        others = [None] * len(parts)

    def settle(part: Any, other: Any, each: list[Invariance]) -> Any:
        suits = all(invariance.sparse for invariance in each)
        if suits and is_sparse_matrix(part):
            pays = is_mostly_zero(part) if other is None else isinstance(other, Sparse)
            part = sparse(part) if pays else part
        if not isinstance(part, Sparse):
            return part  # Reading a matrix makes it dense.
        keeps_digits = other is not None or all(_keeps_digits(part, i.length) for i in each)
        return part if suits and keeps_digits else part.todense()

    # The kernels look only at how the parts are joined.
    shapes = structure.unflatten([jax.ShapeDtypeStruct((1,), np.float32)] * len(parts))
    lists = [
        invariances(one, shapes) if isinstance(one, Kernel) else _outright(one).for_parts(shapes)
        for one in (measure if isinstance(measure, list | tuple) and measure else [measure])
    ]
    return structure.unflatten(map(settle, parts, others, map(list, zip(*lists, strict=True))))


def _outright(measure: Any) -> Invariance:
    return Invariance(sparse=measure is True)


def _keeps_digits(rows: Sparse, length: Any) -> bool:
    if any_traced(rows) or rows.values.dtype.itemsize <= float_dtype().itemsize or not len(rows):
        return True
    return not largest_rounding(rows.values) > _HARMLESS_ROUNDING * np.min(length)
