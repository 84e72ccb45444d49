"""What a fitted model keeps of the rows of weight 0: nothing."""

from typing import Any

from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import replace_rows
from kernax._core.transforms.implicit import is_differentiated


def without_removed(rows: Points, weights: Any) -> Points:
    """`rows`, any tree of arrays with an entry a row, with the heaviest for those of weight 0.

    A core passes what it stores through this, beside coefficients that are 0 in those rows. They
    stay while `weights` is being differentiated, since a coefficient then moves off 0.
    """
    return replace_rows((weights > 0) | is_differentiated(weights), rows, weights)
