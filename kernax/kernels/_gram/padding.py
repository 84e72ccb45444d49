"""When the two sides of a concrete Gram matrix are padded to a few sizes."""

from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.points import Points, count, point_size
from kernax._core.transforms.padding import Padding, padding_for

# The most multiply-adds of a padded matrix, with each point counted as at least so long.
_MOST_WORK, _SHORT_POINT = 2**23, 16
# The most entries of one that is only multiplied by, and whose sides are different sets.
_MOST_ENTRIES = 2**24


def paddings_for(
    x: Points, y: Points, *others: PyTree, product: bool = False
) -> tuple[Padding, Padding]:
    """Those of its rows and columns. A large matrix gets none, since padding would slow it.

    Trimming copies the matrix, and the distances between a row and its own copies take the slow
    path through differences. Neither applies to a `product` between two different sets.
    """
    rows, cols = padding_for(x, y, others), padding_for(y, x, others)
    most = _MOST_ENTRIES if product else _MOST_WORK // max(_SHORT_POINT, point_size(x))
    if 0 < rows.size * cols.size <= most:
        return rows, cols
    return Padding(count(x), count(x)), Padding(count(y), count(y))
