"""Loops that run until they are done, alone or in a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp

from kernax._backend.sizes import Chunk, sizes
from kernax._core.inputs.arrays import PyTree
from kernax._core.transforms.batching import batch_any
from kernax._core.transforms.blocks import map_blocks

M = TypeVar("M")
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


def repeat_speculatively(
    done: Callable[[T], Any],
    step: Callable[[T, bool], tuple[T, Any]],
    state: T,
    chunk: Chunk,
    name: str,
) -> T:
    """`repeat_until`, for a step whose rare work lies behind branches that the host would wait for.

    `step(state, careful)` gives the next state, and whether there was any rare work, which it does
    only if `careful`. Steps are taken without care until one meets such work. That step is taken
    again with care, and so are the next for as long as they need it. A batch switches as one.
    The two kinds have the scopes `name` and "rare_work" in a profile.
    """
    if not sizes().host_waits:
        return repeat_until(done, lambda state: step(state, True)[0], state, chunk)

    def attempt(careful: bool, carry: tuple[T, Any]) -> tuple[T, Any]:
        with jax.named_scope("rare_work" if careful else name):
            new, rare = step(carry[0], careful)
        rare = batch_any(rare & ~done(carry[0]))
        return new if careful else jax.tree.map(partial(jnp.where, rare), carry[0], new), rare

    def both_ways(carry: tuple[T, Any]) -> tuple[T, Any]:
        carry = repeat_until(lambda c: done(c[0]) | c[1], partial(attempt, False), carry, chunk)
        return jax.lax.while_loop(lambda c: ~done(c[0]) & c[1], partial(attempt, True), carry)

    return jax.lax.while_loop(lambda c: ~done(c[0]), both_ways, (state, jnp.array(False)))[0]


def at_once(n_problems: int, bytes_each: int) -> int:
    """How many independent problems to solve side by side.

    In lockstep all take as many steps as the slowest, which only the width of an accelerator
    repays. There a launch costs the same for one as for a hundred, and memory is the limit.
    """
    return max(1, min(n_problems, sizes().batch_bytes // max(1, bytes_each)))


def solve_apart(solver: Callable[[], T]) -> T:
    """`solver()`, cut off from every derivative. Under `vmap`, its members run `at_once`."""
    # Tracing turns whatever the solver closes over into arguments, even within a user's kernel.
    program, shapes = jax.make_jaxpr(solver, return_shape=True)()
    constants = jax.lax.stop_gradient(list(program.consts))

    def given(*constants: Any) -> list[Any]:
        return jax.extend.core.jaxpr_as_fun(jax.extend.core.ClosedJaxpr(program.jaxpr, constants))()

    # Traced anew, since the batching rule outlives this call and must hold no tracer.
    results = _in_groups(jax.make_jaxpr(given)(*constants))(constants)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def solve_sharing(basis: PyTree, prepare: Callable[[], M], solver: Callable[[M], tuple[M, T]]) -> T:
    """`solve_apart` for a solver with a memory, such as a cache, which starts as `prepare()`.

    Members of a `vmap` that have the same `basis` and preparation hand one memory on, from each to
    the next. So what a solver leaves in it must depend on those alone.
    """
    if sizes().side_by_side:  # There `vmap` itself shares what a group has in common.
        return solve_apart(lambda: solver(prepare())[1])
    first, memory = jax.make_jaxpr(lambda: (prepare(), basis), return_shape=True)()
    second, shapes = jax.make_jaxpr(solver, return_shape=True)(memory[0])
    inputs = jax.lax.stop_gradient([*first.consts, *second.consts])
    results = _in_turn(first.jaxpr, second.jaxpr, [])(inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes[1]), results)


def _in_turn(first: Any, second: Any, axes: list[list[bool]]) -> Callable[[list[Any]], list[Any]]:
    """The two programs of `solve_sharing`, for one member after another.

    `axes` says for each enclosing `vmap`, from the outermost, which of the inputs have its axis.
    """
    n_first, n_memory = len(first.constvars), len(second.invars)
    differs = [any(has_axis[:n_first]) for has_axis in axes]

    def visit(todo: list[int], inputs: list[Any], memory: Any) -> tuple[Any, list[Any]]:
        if memory is None and not any(differs[axis] for axis in todo):
            memory = jax.core.eval_jaxpr(first, inputs[:n_first])[:n_memory]
        if not todo:
            results = jax.core.eval_jaxpr(second, inputs[n_first:], *memory)
            return results[:n_memory], results[n_memory:]
        axis, *rest = todo
        before = [other for other in rest if other < axis]
        members = {
            i: jnp.moveaxis(leaf, sum(axes[other][i] for other in before), 0)
            for i, leaf in enumerate(inputs)
            if axes[axis][i]
        }

        def member(memory: Any, own: dict[int, Any]) -> tuple[Any, list[Any]]:
            left, results = visit(rest, [own.get(i, v) for i, v in enumerate(inputs)], memory)
            return None if memory is None else left, results

        memory, results = jax.lax.scan(member, memory, members)
        return memory, [jnp.moveaxis(result, 0, len(before)) for result in results]

    @jax.custom_batching.custom_vmap
    def run(inputs: list[Any]) -> list[Any]:
        # In whatever order the `vmap`s are nested, those that share a memory run innermost.
        return visit(sorted(range(len(axes)), key=lambda axis: not differs[axis]), inputs, None)[1]

    @run.def_vmap
    def add_axis(_size: int, batched: Any, inputs: list[Any]) -> tuple[list[Any], list[bool]]:
        results = _in_turn(first, second, [batched[0], *axes])(inputs)
        return results, [True] * len(results)

    return run


def _in_groups(program: Any) -> Callable[[list[Any]], list[Any]]:
    """The function of a traced program, with the batching rule of `solve_apart`."""

    def run(inputs: list[Any]) -> list[Any]:
        return jax.extend.core.jaxpr_as_fun(program)(*inputs)

    if not sizes().side_by_side:
        return jax.custom_batching.sequential_vmap(run)

    def rule(size: int, batched: Any, inputs: list[Any]) -> tuple[list[Any], list[bool]]:
        def batch(*inputs: Any) -> list[Any]:
            def member(own: dict[int, Any]) -> list[Any]:
                return run([own.get(i, shared) for i, shared in enumerate(inputs)])

            members = {i: leaf for i, leaf in enumerate(inputs) if batched[0][i]}
            return map_blocks(jax.vmap(member), members, at_once(size, _largest_array(program)))

        # An enclosing `vmap` meets the same rule, and this whole group is then one of its members.
        results = _in_groups(jax.make_jaxpr(batch)(*inputs))(inputs)
        return results, [True] * len(results)

    function = jax.custom_batching.custom_vmap(run)
    function.def_vmap(rule)
    return function


def _largest_array(program: Any) -> int:
    """The bytes of the largest array that a traced program computes."""
    largest = 0
    for equation in program.eqns:
        inner = [p for p in jax.tree.leaves(dict(equation.params)) if hasattr(p, "eqns")]
        arrays = [v.aval for v in equation.outvars if hasattr(v.aval, "dtype")]
        largest = max(
            [largest, *map(_largest_array, inner), *(a.size * a.dtype.itemsize for a in arrays)]
        )
    return largest
