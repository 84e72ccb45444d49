"""How the loops over time obey the switch of `_core/transforms/interrupt.py`, which Ctrl-C clears.

They name their own tests, since theirs are counted loops that may be compiled as one routine.
"""

import jax
import jax.numpy as jnp
import numpy as np

Switch = jax.Array | None  # None in a caller's program, and where the host cannot reach one.


def unless_stopped(switch: Switch, going: jax.Array) -> jax.Array:
    """`going`, or false once `switch` has been cleared."""
    if switch is None:
        return going
    return jax.lax.dynamic_index_in_dim(switch, going.astype(np.uint32), keepdims=False)


def ballast(switch: Switch) -> jax.Array | int:
    """0, found by enough work that a program which needs it is run in the background.

    One of under 1,000 operations, with each loop counted once, runs in the caller's thread. That
    thread could not then hear Ctrl-C.
    """
    if switch is None:
        return 0
    return jnp.bitwise_and(jnp.arange(2048, dtype=np.int32), switch[0].astype(np.int32)).max()
