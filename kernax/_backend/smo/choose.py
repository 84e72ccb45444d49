"""The choice of a variable, in one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.choice import primitive
from kernax._backend.cpu import packed
from kernax._core.inputs.arrays import PyTree

Rating = tuple[jax.Array, PyTree, jax.Array | None]
"""For each variable: its gain, values that are wanted if it wins, and maybe a slope."""


@primitive(cpu=packed.choose)
def choose(rate: Callable[..., Rating], *arrays: PyTree) -> tuple[jax.Array, Any, Any]:
    """The argmax of the gains of the elementwise `rate(*arrays)`, its values, and max |slopes|.

    One reduction carries them all, since on a GPU each look-up afterwards would be a launch. A
    CPU's form may take a gain within about n units in the last place of the largest.
    """

    def better(a: Any, b: Any) -> Any:
        wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        winner = jax.tree.map(partial(jnp.where, wins), a[:3], b[:3])
        return *winner, jax.tree.map(jnp.maximum, a[3], b[3])

    gains, values, slopes = rate(*arrays)
    values = jax.tree.map(lambda v: jnp.broadcast_to(v, gains.shape), values)
    rest = values, jax.tree.map(jnp.abs, slopes)
    zeros = jax.tree.map(lambda v: v.dtype.type(0), rest)
    worst = gains.dtype.type(-np.inf), np.int32(len(gains)), *zeros
    places = jnp.arange(len(gains), dtype=np.int32)
    return jax.lax.reduce((gains, places, *rest), worst, better, (0,))[1:]
