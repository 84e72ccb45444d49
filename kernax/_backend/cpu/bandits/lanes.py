"""A `vmap` that keeps the runs on the last axis.

`jax.vmap` moves the batch to the front at the first broadcast, so that vector instructions run
along a handful of arms and gathers visit the runs one by one. This module reads the jaxpr of one
run's step and evaluates it with a run in each vector lane, which is several times as fast on a
CPU. Users' policies gain as much as the built-in ones. A primitive without a rule here goes
through `jax.vmap`, so the rules affect only speed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal

from kernax._backend.bandits.layout import run_axis, typed_as
from kernax._backend.cpu.bandits.random import unrolled, uses_threefry
from kernax._backend.cpu.bandits.rewrites import is_small, rewrite
from kernax._core.inputs.arrays import PyTree

ELEMENTWISE = frozenset(
    """abs add and ceil clamp convert_element_type cos div eq erf erf_inv exp exp2 expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem round rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt square sub tanh
    xor""".split()  # noqa: SIM905
)
_MOVES = frozenset(["broadcast_in_dim", "reshape", "squeeze", "transpose"])


class _Batch(NamedTuple):
    """A value that differs between runs. Values that do not are left as they are."""

    array: jax.Array


def over_runs(function: Callable[..., PyTree], width: int, time: jax.Array, *args: Any) -> PyTree:
    """`time` is any count that is not negative, and that the compiler cannot know."""

    def one_run(array: jax.Array) -> jax.ShapeDtypeStruct:
        shape = array.shape[:-1] if run_axis(array.size // width) else array.shape[1:]
        shape = array.shape if width == 1 else shape
        return jax.ShapeDtypeStruct(shape, array.dtype, weak_type=jax.typeof(array).weak_type)

    trace = jax.make_jaxpr(partial(function, time), return_shape=True)
    jaxpr, shapes = trace(*jax.tree.map(one_run, args))
    lanes, leaves = _Lanes(width, time), jax.tree.leaves(args)
    if width == 1:
        results = list(map(jnp.asarray, lanes.evaluate(jaxpr, leaves)))
    else:
        results = lanes.evaluate_all(jaxpr, list(map(_Batch, leaves)))
    return jax.tree.unflatten(jax.tree.structure(shapes), map(typed_as, results, jaxpr.out_avals))


def _bind(eqn: Any, *operands: Any) -> list[Any]:
    params = eqn.primitive.get_bind_params(eqn.params)
    results = eqn.primitive.bind(*operands, **params)
    return list(results) if eqn.primitive.multiple_results else [results]


class _Lanes:
    """An interpreter of jaxprs, for `width` runs at once."""

    def __init__(self, width: int, time: jax.Array) -> None:
        self.width, self.time = width, time

    def evaluate(self, closed: ClosedJaxpr, operands: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True)
        )

        def read(var: Any) -> Any:
            return var.val if isinstance(var, Literal) else values[var]

        for eqn in jaxpr.eqns:
            results = self.apply(eqn, [read(var) for var in eqn.invars])
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]

    def evaluate_all(self, closed: ClosedJaxpr, operands: Sequence[Any]) -> list[jax.Array]:
        """The results of a jaxpr with an axis of runs, whether they differ between runs or not."""
        results = self.evaluate(closed, operands)
        return [self.spread(r, aval) for r, aval in zip(results, closed.out_avals, strict=True)]

    def spread(self, value: Any, aval: Any) -> jax.Array:
        if isinstance(value, _Batch):
            return value.array
        copies = lax.broadcast(jnp.asarray(value, aval.dtype), (self.width,))
        return jnp.moveaxis(copies, 0, run_axis(aval.size))

    def apply(self, eqn: Any, operands: list[Any]) -> list[Any]:
        name, batched = eqn.primitive.name, [isinstance(x, _Batch) for x in operands]
        if name == "jit":
            return self.evaluate(eqn.params["jaxpr"], operands)
        if function := rewrite(eqn):
            avals = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars]
            return self.evaluate(jax.make_jaxpr(function)(*avals), operands)
        bind = partial(_bind, eqn)
        if name == "optimization_barrier" and self.width == 1:
            # A number for each arm is used once, but a drawn context for every point that it meets.
            stored = self.barrier([_Batch(x) if jnp.ndim(x) > 1 else x for x in operands])
            return [x.array if isinstance(x, _Batch) else x for x in stored]
        if not any(batched):
            return (unrolled(bind) if uses_threefry(eqn) else bind)(*operands)
        if name == "optimization_barrier":
            return self.barrier(operands)
        if name == "cond" and not batched[0]:
            branches = [
                lambda branch=branch: self.evaluate_all(branch, operands[1:])
                for branch in eqn.params["branches"]
            ]
            return list(map(_Batch, lax.switch(operands[0], branches)))
        if is_small(eqn) and (results := self.apply_in_lanes(eqn, operands)):
            return list(map(_Batch, results))
        arrays = [x.array if isinstance(x, _Batch) else x for x in operands]
        pairs = zip(eqn.invars, batched, strict=True)
        axes = tuple(run_axis(var.aval.size) if differs else None for var, differs in pairs)
        out_axes = [run_axis(var.aval.size) for var in eqn.outvars]
        mapped = jax.vmap(bind, axes, out_axes)
        if uses_threefry(eqn):
            return self.barrier(list(map(_Batch, unrolled(mapped)(*arrays))))
        return list(map(_Batch, mapped(*arrays)))

    def apply_in_lanes(self, eqn: Any, operands: list[Any]) -> list[jax.Array] | None:
        """The primitives for which `jax.vmap` would move the runs to the front."""
        name = eqn.primitive.name
        if name not in ELEMENTWISE | _MOVES | {"reduce"}:
            return None
        shape = (*eqn.outvars[0].aval.shape, self.width)
        if name == "reduce":
            count = len(operands) // 2
            if any(isinstance(neutral, _Batch) for neutral in operands[count:]):
                return None
            terms = map(self.spread, operands[:count], (var.aval for var in eqn.invars))
            return _bind(eqn, *terms, *operands[count:])
        arrays = [self.spread(x, var.aval) for x, var in zip(operands, eqn.invars, strict=True)]
        if name in ELEMENTWISE:
            return _bind(eqn, *(jnp.broadcast_to(array, shape) for array in arrays))
        if name == "transpose":
            return [arrays[0].transpose(*eqn.params["permutation"], len(shape) - 1)]
        if name == "broadcast_in_dim":
            axes = (*eqn.params["broadcast_dimensions"], len(shape) - 1)
            return [lax.broadcast_in_dim(arrays[0], shape, axes)]
        transposes = name == "reshape" and eqn.params.get("dimensions")
        return None if transposes else [arrays[0].reshape(shape)]

    def barrier(self, operands: list[Any]) -> list[Any]:
        """Make XLA store these values instead of computing them again inside each consumer.

        On a CPU jaxlib 0.10 drops `optimization_barrier` before it fuses, but it cannot fuse
        through a branch. The iota keeps it from turning the branch into a select.
        """
        batches = {i: x.array for i, x in enumerate(operands) if isinstance(x, _Batch)}
        chosen = [i for i, a in batches.items() if not jnp.issubdtype(a.dtype, jax.dtypes.extended)]
        arrays = [batches[i] for i in chosen]
        if arrays:
            arrays = lax.cond(
                self.time >= 0,
                lambda: arrays,
                lambda: [lax.broadcasted_iota(int, a.shape, 0).astype(a.dtype) for a in arrays],
            )
        stored = dict(zip(chosen, map(_Batch, arrays), strict=True))
        return [stored.get(i, x) for i, x in enumerate(operands)]
