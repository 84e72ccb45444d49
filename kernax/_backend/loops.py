"""Loops that run until they are done, alone or in a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp

from kernax._backend.sizes import Chunk, sizes
from kernax._core.batching import batch_any

T = TypeVar("T")


def repeat_until(done: Callable[[T], Any], step: Callable[[T], T], state: T, chunk: Chunk) -> T:
    """`state`, after `step` has been applied until `done`. It has no reverse mode.

    On a GPU the host waits for the condition of a `while_loop` at every trip, but queues a loop of
    static length at once. So the steps run in chunks, and those after the end change nothing. The
    result does not depend on `chunk`.
    """
    if chunk.steps == 1:
        return jax.lax.while_loop(lambda state: ~done(state), step, state)

    def masked(state: T, _: None) -> tuple[T, None]:
        return jax.tree.map(partial(jnp.where, done(state)), state, step(state)), None

    return jax.lax.while_loop(
        lambda state: batch_any(~done(state)),
        lambda state: jax.lax.scan(masked, state, length=chunk.steps, unroll=chunk.unroll)[0],
        state,
    )


def solve_apart(solver: Callable[[], T]) -> T:
    """`solver()`, cut off from every derivative, and run member by member under `vmap` on a CPU.

    In lockstep all members would take as many steps as the slowest, which only the width of an
    accelerator repays.
    """
    # Tracing turns whatever the solver closes over into arguments, even within a user's kernel.
    program, shapes = jax.make_jaxpr(solver, return_shape=True)()
    constants = jax.lax.stop_gradient(list(program.consts))

    def given(*constants: Any) -> list[Any]:
        return jax.extend.core.jaxpr_as_fun(jax.extend.core.ClosedJaxpr(program.jaxpr, constants))()

    if not sizes().side_by_side:
        # Traced anew, since the batching rule outlives this call and must hold no tracer.
        run = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(given)(*constants))
        results = jax.custom_batching.sequential_vmap(lambda inputs: run(*inputs))(constants)
    else:
        results = given(*constants)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
