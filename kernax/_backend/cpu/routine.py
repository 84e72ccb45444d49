"""A whole loop as one compiled function. It rests on an attribute that XLA does not document."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from kernax._core.inputs.arrays import is_traced

T = TypeVar("T")


def as_one_routine(loop: Callable[..., T], *arguments: Any) -> T:
    """`loop(*arguments)`, which XLA is asked to compile as one routine on a CPU.

    Otherwise each operation in it is dispatched by itself, which takes several times as long as
    the work. XLA does this unasked for the tiniest loops only. The loop must hold nothing but
    elementwise operations, reductions, slices and gathers, so it cannot be batched.
    """
    program, shapes = jax.make_jaxpr(lambda: loop(*arguments), return_shape=True)()
    inputs = {i: c for i, c in enumerate(program.consts) if is_traced(c) and c.size}

    def routine(inputs: dict[int, jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        with set_xla_metadata(xla_cpu_small_call="false", inlineable="true"):
            constants = [
                inputs.get(i, value) if value.size else jnp.zeros(value.shape, value.dtype)
                for i, value in enumerate(program.consts)
            ]
            # XLA fails on an input that nothing reads, and on a large result that is the only one.
            firsts = (value.ravel()[0].astype(np.float32) for value in inputs.values())
            return jax.core.eval_jaxpr(program.jaxpr, constants), sum(firsts, jnp.float32(0))

    # XLA would move a constant inside, which leaves its input unread.
    inputs = jax.lax.optimization_barrier(inputs)
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        results = jax.jit(routine)(inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.lax.optimization_barrier(results)[0])
