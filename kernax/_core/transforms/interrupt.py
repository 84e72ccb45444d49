"""Programs that Ctrl-C can end.

A running program cannot be cancelled, and later calls wait for it. But where the device reads the
host's memory in place, the host can change an argument while the program runs. So each loop of a
concrete call that may run long tests `switch[condition]`, where the argument `switch` is
`[False, True]`. To end them all, the host clears it. There is no callback and no further step.

Such a program has no derivative and gives nonsense once stopped, so it never enters a caller's.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal, get_opaque_trace_state, jaxprs_in_params

# Work is counted in numbers computed, and a core computes some 10⁹ a second.
_LONG = 2**26  # A loop of known length with less work than this ends soon enough.
_HEAVY = 2**20  # So does one that counts to an unknown number, if it has less in _SOME steps.
_SOME = 16
_DISPATCH = 32  # The least that an operation costs.
_ALIGNMENT = 64  # XLA copies an argument that is not aligned to this many bytes.

_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
_CALLS |= {"jit", "remat2"}

# The plain back end rewrites no program, so it still works if a new JAX changes their form.
_IS_PLAIN = os.environ.get("KERNAX_BACKEND") == "plain"

Switch = jax.Array | None  # None in a caller's program, and where the host cannot reach one.

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_outermost() -> bool:
    """Whether a call made here runs as a program of its own, outside any transformation."""
    return get_opaque_trace_state() == _UNTRACED


def can_interrupt() -> bool:
    return is_outermost() and _shares_memory()


def with_switch(switch: jax.Array, function: Callable[[], Any]) -> tuple[Any, jax.Array | None]:
    """`function()` with loops that obey `switch`, and an array to wait for if there are any."""
    if _IS_PLAIN:
        return function(), None
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    loops = _Loops()
    if not loops.holds_long(program) or loops.is_divided(program):
        return function(), None
    results = loops.run(program, switch)
    return jax.tree.unflatten(jax.tree.structure(shapes), results), switch[0]


def run_until_interrupted(program: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a compiled `with_switch`. An exception during the wait, such as Ctrl-C's, stops it."""
    switch = _new_switch()
    try:
        results, end = program(*args, **kwargs, _switch=switch)
        if end is not None:
            end.block_until_ready()
    except BaseException:
        switch[1] = False
        raise
    return results


def _new_switch() -> np.ndarray:
    memory = np.zeros(_ALIGNMENT + 2, bool)
    start = -memory.ctypes.data % _ALIGNMENT
    memory[start + 1] = True
    return memory[start : start + 2]


@functools.cache
def _shares_memory() -> bool:
    switch = _new_switch()
    on_device = jax.device_put(switch, jax.local_devices()[0], may_alias=True)
    try:
        return on_device.unsafe_buffer_pointer() == switch.ctypes.data
    except jax.errors.JaxRuntimeError:  # Not every device tells.
        return False


class _Loops:
    """Finds the long loops of a traced program, and evaluates it with a switch in each."""

    def __init__(self) -> None:
        # Inner programs are shared, and should be read and traced once.
        self.work = functools.cache(self._work)
        self.holds_long = functools.cache(self._holds_long)
        self.is_divided = functools.cache(self._is_divided)
        self.call = functools.cache(lambda program: jax.jit(functools.partial(self.run, program)))

    def _work(self, program: Any) -> int:
        """About how many numbers it computes, if a loop of unknown length takes `_SOME` steps."""
        total = 0
        for eqn in program.eqns:
            own = sum(getattr(v.aval, "size", 0) for v in eqn.outvars)
            if eqn.primitive.name == "dot_general":  # Some 16 multiply-adds cost one number.
                inner = eqn.params["dimension_numbers"][0][0]
                own *= 1 + math.prod(eqn.invars[0].aval.shape[axis] for axis in inner) // 16
            elif eqn.primitive.name == "dynamic_update_slice":  # It is done in place.
                own = eqn.invars[1].aval.size
            total += self._work_within(eqn) or max(own, _DISPATCH)
        return total

    def _work_within(self, eqn: Any) -> int:
        steps = {"scan": eqn.params.get("length"), "while": _SOME}.get(eqn.primitive.name, 1)
        return steps * sum(map(self.work, _inner(eqn)))

    def _is_long(self, eqn: Any) -> bool:
        if eqn.primitive.name == "scan":
            is_plain = eqn.params["length"] > 1 and eqn.params["unroll"] == 1
            return is_plain and self._work_within(eqn) > _LONG
        if eqn.primitive.name == "while":
            is_counted = [e.primitive.name for e in eqn.params["cond_jaxpr"].eqns] == ["lt"]
            return not is_counted or self._work_within(eqn) > _HEAVY
        return False

    def _needs_switch(self, eqn: Any) -> bool:
        return self._is_long(eqn) or any(map(self.holds_long, _inner(eqn)))

    def _holds_long(self, program: Any) -> bool:
        return any(map(self._needs_switch, program.eqns))

    def _is_divided(self, program: Any) -> bool:
        """Devices that saw the switch at different steps would wait for each other for ever."""
        return any(
            any(hasattr(v.aval, "sharding") and v.aval.sharding.mesh.size > 1 for v in eqn.invars)
            or any(map(self.is_divided, _inner(eqn)))
            for eqn in program.eqns
        )

    def run(self, program: Any, switch: jax.Array, *arguments: Any) -> list[Any]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for eqn in jaxpr.eqns:
            scopes = source_info_util.current_name_stack() + eqn.source_info.name_stack
            source = source_info_util.user_context(eqn.source_info.traceback, name_stack=scopes)
            with source, eqn.ctx.manager:
                results = self._apply(eqn, switch, [*map(read, eqn.invars)])
            values.update(zip(eqn.outvars, results, strict=True))
        return [*map(read, jaxpr.outvars)]

    def _apply(self, eqn: Any, switch: jax.Array, operands: list[Any]) -> Sequence[Any]:
        name, params = eqn.primitive.name, eqn.params
        if self._needs_switch(eqn):
            if name == "while":
                return self._while(eqn, switch, operands)
            if name == "scan" and params["unroll"] == 1:
                return self._scan(eqn, switch, operands)
            if name == "cond" and not params.get("branches_platforms"):
                branches = [functools.partial(self.run, b, switch) for b in params["branches"]]
                return jax.lax.switch(operands[0], branches, *operands[1:])
            if name == "custom_linear_solve":
                *_, own, _, b = _split(operands, params["const_lengths"])
                return self.run(params["jaxprs"].solve, switch, *own, *b)
            if name in _CALLS:
                (program,) = (value for value in params.values() if hasattr(value, "eqns"))
                return self.call(program)(switch, *operands)
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params))
        return results if eqn.primitive.multiple_results else [results]

    def _while(self, eqn: Any, switch: jax.Array, operands: list[Any]) -> list[Any]:
        sizes = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        of_test, of_step, start = _split(operands, sizes)

        def test(state: list[Any]) -> jax.Array:
            return jnp.asarray(self.run(eqn.params["cond_jaxpr"], switch, *of_test, *state)[0])

        def step(state: list[Any]) -> list[Any]:
            after = self.run(eqn.params["body_jaxpr"], switch, *of_step, *state)
            if not eqn.params["cond_jaxpr"].out_avals[0].ndim:
                return after
            going = test(state)  # Under `vmap`, the members that are done keep their states.
            masks = (jax.lax.broadcast_in_dim(going, v.shape, range(going.ndim)) for v in state)
            return [*map(jax.lax.select, masks, after, state)]

        return jax.lax.while_loop(
            lambda state: unless_stopped(switch, test(state).any()), step, start
        )

    def _scan(self, eqn: Any, switch: jax.Array, operands: list[Any]) -> list[Any]:
        body, length, reverse = (eqn.params[name] for name in ("jaxpr", "length", "reverse"))
        # What is carried or constant has the same axes within the body as without.
        n_carried = sum(
            v.aval.ndim == a.ndim for v, a in zip(eqn.outvars, body.out_avals, strict=True)
        )
        n_whole = sum(v.aval.ndim == a.ndim for v, a in zip(eqn.invars, body.in_avals, strict=True))
        constants, start, inputs = _split(operands, (n_whole - n_carried, n_carried))

        def step(carried: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self.run(body, switch, *constants, *carried, *items)
            return results[:n_carried], results[n_carried:]

        def advance(state: Any) -> Any:
            done, carried, outputs = state
            at = {"index": length - 1 - done if reverse else done, "axis": 0}
            at["allow_negative_indices"] = False
            read = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, **at)
            carried, new = step(carried, [*map(read, inputs)])
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, **at)
            return done + 1, carried, [*map(write, outputs, new)]

        if self._is_long(eqn):
            empty = [jax.lax.empty(v.aval.shape, v.aval.dtype) for v in eqn.outvars[n_carried:]]
            _, end, outputs = jax.lax.while_loop(
                lambda state: unless_stopped(switch, state[0] < length), advance, (0, start, empty)
            )
        else:
            end, outputs = jax.lax.scan(step, start, inputs, length, reverse)
        return [*end, *outputs]


def unless_stopped(switch: Switch, condition: jax.Array) -> jax.Array:
    """`condition`, or false once `switch` has been cleared."""
    if switch is None:
        return condition
    # The compiler would read a switch at a fixed place only once, before the loop.
    return jax.lax.dynamic_index_in_dim(switch, condition.astype(np.uint32), keepdims=False)


def costly_zero(switch: Switch) -> jax.Array | int:
    """0, found by enough work that a program which needs it is run in the background.

    jaxlib 0.10 runs one of under 1,000 operations, with each loop counted once, in the caller's
    thread. That thread could not then hear Ctrl-C.
    """
    if switch is None:
        return 0
    return jnp.bitwise_and(jnp.arange(2048, dtype=np.int32), switch[0].astype(np.int32)).max()


def _inner(eqn: Any) -> list[Any]:
    return list(jaxprs_in_params(eqn.params))


def _split(items: list[Any], sizes: Sequence[int]) -> list[list[Any]]:
    """Parts of these sizes, and the rest."""
    ends = np.cumsum([0, *sizes]).tolist()
    return [items[a:b] for a, b in zip(ends, [*ends[1:], None], strict=True)]
