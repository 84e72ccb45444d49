"""Whether a kernel tells points apart by more than the rounding of its values.

If it does not, whatever subtracts those values from each other is left with noise.
"""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.arrays import is_traced
from kernax._core.points import Points
from kernax._core.warn import PrecisionWarning, warn
from kernax.kernels._gram.operator import Gram
from kernax.kernels._kernel import Kernel

# Squared distances in feature space below this many roundings of k(x, x) have two digits at most.
_ROUNDINGS = 256


def resolution(x: Points, diagonal: jax.Array, weights: jax.Array) -> jax.Array:
    """The least squared distance in feature space that can be trusted, or 0 if no rows differ."""
    live, one = weights > 0, weights.argmax()[None]
    differ = [
        (a != a[one]).reshape(len(a), -1).any(where=live[:, None]) for a in jax.tree.leaves(x)
    ]
    least = _ROUNDINGS * jnp.finfo(diagonal.dtype).eps * diagonal[one][0]
    return jnp.where(jnp.stack(differ).any(), least, 0)


def reach(gram: Gram, weights: jax.Array) -> jax.Array:
    """The largest squared distance in feature space from the heaviest point."""
    one, diagonal = weights.argmax()[None], gram.diagonal
    column = gram.take(cols=one).matrix()[:, 0]
    return jnp.abs(diagonal + diagonal[one] - 2 * column).max(where=weights > 0, initial=0)


def is_blurred(kernel: Kernel, x: Points, weights: jax.Array) -> jax.Array:
    gram = Gram.square(kernel, x)
    return reach(gram, weights) < resolution(x, gram.diagonal, weights)


def warn_if_blurred(name: str, blurred: Any) -> None:
    if not is_traced(blurred) and blurred:
        warn(
            f"The result of {name} is mostly rounding, since its kernel barely tells the points "
            "apart. Use a narrower kernel, standardise the points, or enable jax_enable_x64.",
            PrecisionWarning,
        )
