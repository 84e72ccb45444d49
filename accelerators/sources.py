"""Ties the loops of a compiled program to the Python that made them.

Once XLA has unrolled and fused a loop, its text no longer says how many of an algorithm's steps a
trip takes. The jaxpr does, given the `jax.named_scope` around a step. So the jaxpr's loops are
numbered, and the numbers come back in the names of XLA's instructions.
"""

import re
from pathlib import Path
from typing import NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

from accelerators.programs import Program

# A loop that one of these makes is named after its caller.
_HELPERS = "loops.py", "blocks.py"


class Source(NamedTuple):
    place: str
    steps: int = 0
    """For a `while_loop`, the steps in a trip, without those of any `while_loop` inside it."""
    unroll: int = 1


class Numbered(NamedTuple):
    program: Program
    sources: list[Source]
    steps: int
    """Those that lie in no `while_loop`."""

    def source(self, name):
        """That of the HLO loop or conditional with this `op_name`. XLA makes some of its own."""
        found = re.search(r"source(\d+)\)*/(while|cond)$", name)
        return self.sources[int(found[1])] if found else Source(f"XLA's {name.split('/')[-1]}")


def numbered(program, scope=None):
    """The program with its loops numbered, and its steps counted by their `scope`."""
    with jax.enable_x64(program.x64):
        closed = jax.make_jaxpr(program.function)(*program.arguments)
    sources = []
    jaxpr, steps = _number(closed.jaxpr, scope, sources)
    jaxpr = _without_constants(jaxpr)
    shapes = tuple(jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in jaxpr.invars)
    function = jaxpr_as_fun(ClosedJaxpr(jaxpr, ()))
    return Numbered(Program(function, shapes, program.x64), sources, steps)


def _number(node, scope, sources):
    """A jaxpr or any other parameter of an equation, numbered, and the steps that it takes."""
    if type(node) is tuple and node:  # Such as the branches of a conditional.
        parts, steps = zip(*(_number(part, scope, sources) for part in node), strict=True)
        return parts, max(steps)
    if isinstance(node, Jaxpr):
        equations = [_number_equation(equation, scope, sources) for equation in node.eqns]
        is_step = any(_lies_in(scope, equation) for equation in node.eqns)
        steps = is_step + sum(steps for _, steps in equations)
        return node.replace(eqns=[equation for equation, _ in equations]), steps
    if isinstance(node, ClosedJaxpr):
        jaxpr, steps = _number(node.jaxpr, scope, sources)
        return node.replace(jaxpr=jaxpr), steps
    return node, 0


def _number_equation(equation, scope, sources):
    scope = None if _lies_in(scope, equation) else scope
    inner = {name: _number(value, scope, sources) for name, value in equation.params.items()}
    equation = equation.replace(params={name: value for name, (value, _) in inner.items()})
    kind, steps = equation.primitive.name, sum(steps for _, steps in inner.values())
    if kind not in ("while", "scan", "cond"):
        return equation, steps
    origin = equation.source_info
    source = Source(_place(origin.traceback), unroll=equation.params.get("unroll", 1))
    if kind == "while":
        source, steps = source._replace(steps=steps), 0
    origin = origin.replace(name_stack=origin.name_stack.extend(f"source{len(sources)}"))
    sources.append(source)
    return equation.replace(source_info=origin), steps * equation.params.get("length", 1)


def _lies_in(scope, equation):
    return scope in re.findall(r"\w+", str(equation.source_info.name_stack))


def _place(traceback):
    for frame in traceback.frames if traceback else ():
        path = Path(frame.file_name)
        if "jax" not in path.parts and path.name not in _HELPERS:
            function = frame.function_name.split(".<locals>")[0]
            return f"{path.parent.name}/{path.name}:{frame.line_num} {function}"
    return "JAX"


def _without_constants(jaxpr):
    """With its outermost constants as arguments, as they are in a call outside `jit`.

    Otherwise XLA would learn the length of a loop from a limit such as `max_steps`.
    """
    arguments = [*jaxpr.constvars, *jaxpr.invars]

    def lift(value):
        if not isinstance(value, Literal):
            return value
        arguments.append(Var(value.aval))
        return arguments[-1]

    equations = [e.replace(invars=list(map(lift, e.invars))) for e in jaxpr.eqns]
    unnamed = jaxpr.debug_info._replace(arg_names=None)
    return Jaxpr((), arguments, jaxpr.outvars, equations, jaxpr.effects, unnamed)
