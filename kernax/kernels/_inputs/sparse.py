"""Which sparse input stays sparse. The rest is made dense."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import any_traced, float_dtype
from kernax._core.inputs.origins import rounding_error
from kernax._core.inputs.points import Points, split_parts
from kernax._core.inputs.schema import Invariance
from kernax._core.inputs.sparse import Sparse, is_mostly_zero, is_sparse_matrix, sparse
from kernax._core.status import NumericalError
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
        if not suits or not _may_round(part):
            return part if suits else part.todense()
        if (
            measure is True
        ):  # With no kernel, the differences that matter are a share of the spread.
            length = _spread(part) / 100 if other is None else np.inf
        else:
            length = min(np.min(invariance.length) for invariance in each)
        if not rounding_error(part.values).max() > _HARMLESS_ROUNDING * length:
            return part
        if isinstance(other, Sparse):
            _require_far_from(part, other)
            return part
        return part.todense()

    # The kernels look only at how the parts are joined.
    shapes = structure.unflatten([jax.ShapeDtypeStruct((1,), np.float32)] * len(parts))
    outright = Invariance(sparse=measure is True).for_parts(shapes)
    lists = [
        invariances(one, shapes) if isinstance(one, Kernel) else outright
        for one in (measure if isinstance(measure, list | tuple) and measure else [measure])
    ]
    return structure.unflatten(map(settle, parts, others, map(list, zip(*lists, strict=True))))


def _may_round(rows: Sparse) -> bool:
    wide = rows.values.dtype.itemsize > float_dtype().itemsize
    return wide and len(rows) > 0 and not any_traced(rows)


def _spread(rows: Sparse) -> float:
    """The root mean square distance of the rows from their mean, or infinity if that is 0."""
    stored, n = np.asarray(rows.columns) >= 0, len(rows)
    values = np.asarray(rows.values)[stored]
    _, places, counts = np.unique_all(np.asarray(rows.columns)[stored])[1:]
    means = np.bincount(places, values) / n
    return (
        float(np.sum((values - means[places]) ** 2) + (n - counts) @ means**2) ** 0.5 / n**0.5
        or np.inf
    )


def _require_far_from(rows: Sparse, fitted: Sparse) -> None:
    """A blurred entry does no harm if the other points have none as large."""
    if not any_traced(fitted) and 2 * abs(fitted.values).max() > abs(rows.values).max():
        raise NumericalError(
            f"Some sparse rows have entries so far from 0 that {float_dtype()} blurs differences "
            "which the kernel notices. Subtract an origin from that column in all of the points."
        )
