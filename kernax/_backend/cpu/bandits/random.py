"""`jax.random` with its rounds unrolled, for the draws in users' policies and environments.

On a CPU jax 0.10 lowers Threefry to a loop of small kernels, which takes longer than the rest of a
step. Elsewhere it lowers it to plain arithmetic, which a CPU can run too, with the same bits.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import export

Draw = Callable[..., list[jax.Array]]


def uses_threefry(eqn: Any) -> bool:
    is_draw = eqn.primitive.name in ("random_bits", "random_split", "random_fold_in")
    return is_draw and str(eqn.invars[0].aval.dtype) == "key<fry>"


def unrolled(draw: Draw) -> Draw:
    """`draw`, by JAX's cross-platform export. That has no rule for `vmap`, so it is given one."""
    if not jax.sharding.get_abstract_mesh().empty:  # An exported function is for one device.
        return draw

    @jax.custom_batching.custom_vmap
    def call(*arrays: jax.Array) -> list[jax.Array]:
        anywhere = [export.DisabledSafetyCheck.platform()]
        exporter = export.export(jax.jit(draw), platforms=["cuda"], disabled_checks=anywhere)
        return exporter(*arrays).call(*arrays)

    @call.def_vmap
    def batch(_size: int, batched: list[bool], *arrays: jax.Array) -> tuple[list, list[bool]]:
        results = unrolled(jax.vmap(draw, tuple(0 if b else None for b in batched)))(*arrays)
        return results, [True] * len(results)

    return call
