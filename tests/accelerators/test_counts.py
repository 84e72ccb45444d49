"""Launches and read-backs, of HLO written by hand and of programs whose counts are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from accelerators import counts, hlo
from accelerators.hlo import Cost
from accelerators.hot import Hot
from accelerators.programs import Program
from accelerators.sources import Numbered, Source, numbered

pytestmark = pytest.mark.cpu

PARTS = """HloModule jit_f, is_scheduled=true

FileNames
1 "f.py"

%fused (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  %sine = f32[8]{0} sine(%p)
  ROOT %cosine = f32[8]{0} cosine(%sine)
}

%test (p: (s32[], f32[8])) -> pred[] {
  %p = (s32[], /*index=1*/f32[8]{0:T(8)}) parameter(0)
  %i = s32[] get-tuple-element(%p), index=0
  %zero = s32[] constant(0)
  ROOT %less = pred[] fusion(%i, %zero), kind=kLoop, calls=%fused
}

%nothing (p: f32[8]) -> f32[8] {
  ROOT %p = f32[8]{0} parameter(0)
}

%three (p: f32[8]) -> (f32[8]) {
  %p = f32[8]{0} parameter(0), metadata={op_name="jit(f)/a while(x)"}
  %copy.1 = f32[8]{0} copy(%p)
  %view = f32[2,4]{1,0} bitcast(%copy.1)
  %gemm = (f32[8]{0}, s8[4]{0}) custom-call(%view), custom_call_target="__cublas$gemm"
  %fusion.1 = f32[8]{0} fusion(%gemm), kind=kLoop, calls=%fused
  ROOT %tuple = (f32[8]{0}) tuple(%fusion.1)
}

%chunk (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  %w = f32[8] while(), condition=%test, body=%three, backend_config={"known_trip_count":{"n":"8"}}
  ROOT %copy.2 = f32[8]{0} copy(%w)
}

%choice (p: f32[8]) -> f32[8] {
  ROOT %c = f32[8]{0} conditional(%p), true_computation=%three, false_computation=%nothing
}

%open (p: f32[8]) -> f32[8] {
  ROOT %w = f32[8]{0} while(%p), condition=%test, body=%nothing
}
"""


def entry(*instructions):
    lines = "".join(f"  %x = f32[8]{{0}} {instruction}\n" for instruction in instructions)
    return hlo.read(f"{PARTS}\nENTRY %main (p: f32[8]) -> f32[8] {{\n{lines}}}\n")


def loop(body, trips=None):
    known = f', backend_config={{"known_trip_count":{trips}}}' if trips else ""
    name = 'metadata={op_name="jit(f)/vmap(source0)/while"}'
    return f"while(%p), condition=%test, body=%{body}, {name}{known}"


@pytest.mark.parametrize(
    ("instruction", "least", "most"),
    [
        ("fusion(%p), kind=kLoop, calls=%fused", (1, 0), (1, 0)),
        ("call(%p), to_apply=%three", (3, 0), (3, 0)),
        ("call(%p), to_apply=%chunk", (25, 0), (25, 0)),
        ("async-start(%p), calls=%three", (3, 0), (3, 0)),
        ("copy-done(%p)", (0, 0), (0, 0)),
        ("sort(%p), to_apply=%three", (1, 0), (1, 0)),
        ("conditional(%p), branch_computations={%chunk, %choice, %three}", (0, 1), (25, 2)),
        (loop("chunk", '{"n":"10"}'), (250, 0), (250, 0)),
        (loop("chunk", "{}"), (0, 0), (0, 0)),
        (loop("choice", '{"n":"10"}'), (0, 10), (30, 10)),
        (loop("chunk"), (27, 2, False), (27, 2, False)),
    ],
)
def test_the_cost_of_an_instruction(instruction, least, most):
    assert entry(instruction).cost(min) == Cost(*least)
    assert entry(instruction).cost(max) == Cost(*most)


def test_a_line_that_cannot_be_read_is_refused():
    with pytest.raises(ValueError, match="no instruction"):
        entry("SOMETHING NEW")


@pytest.mark.parametrize(
    ("body", "steps", "targets", "cells", "passed"),
    [
        ("chunk", 16, {"launches": 2, "steps": 16}, "| 2 (1) | 1.62 | 1/16 | 5 MB |", True),
        ("chunk", 16, {"launches": 1}, "launches 1, **missed**", False),
        ("chunk", 16, {"steps": 17}, "read-backs 1/17, **missed**", False),
        ("choice", 1, {"steps": 1}, "| 1 to 4 | 2 |", False),
        ("open", 100, {"launches": 40}, "| 0.03, or more |", False),
        ("chunk", 0, {}, "no scope `step`", False),
    ],
)
def test_a_row_is_held_to_its_targets(body, steps, targets, cells, passed):
    traced, hot = Numbered(None, [Source("", steps)], 0), Hot(None, "step", **targets)
    row, verdict = counts.row("job", hot, entry(loop(body)), traced, 5e6)
    assert cells in row
    assert verdict == passed


@jax.named_scope("step")
def step(x):
    """It has a loop of its own, which is no loop of steps."""
    return jax.lax.fori_loop(0, 3, lambda _, x: jnp.sin(x) / x.sum(), x)


def repeated(function, times, unroll=1):
    return lambda x: jax.lax.fori_loop(0, times, lambda _, x: function(x), x, unroll=unroll)


def until_small(function):
    return lambda x: jax.lax.while_loop(lambda x: x.max() > 0.1, function, x)


def up_to_a_limit(x):
    return jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: step(x), x))(x, 1000)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (until_small(step), [(1, 1)]),
        (up_to_a_limit, [(1, 1)]),
        (until_small(repeated(step, 64, unroll=2)), [(64, 1)]),
        (until_small(repeated(jax.jit(repeated(step, 4)), 5)), [(20, 1)]),
        (until_small(until_small(repeated(step, 7))), [(7, 1)]),
        (jax.vmap(until_small(repeated(step, 7))), [(7, 1)]),
        (until_small(repeated(lambda x: jax.lax.cond(x[0, 0] > 0, step, jnp.cos, x), 7)), [(7, 8)]),
        (lambda x: until_small(step)(until_small(repeated(step, 7))(x)), [(7, 1), (1, 1)]),
        (repeated(step, 50), [(50, 0)]),
        (until_small(jnp.sin), []),
    ],
)
def test_steps_and_read_backs_through_a_real_compiler(function, expected):
    """The CPU's compiler fuses otherwise than a GPU's, but keeps loops and their names alike."""
    jax.config.update("jax_disable_most_optimizations", False)
    traced = numbered(Program(function, (np.ones((300, 300), np.float32),)), "step")
    compiled = jax.jit(traced.program.function).lower(*traced.program.arguments).compile()
    block = hlo.read(compiled.as_text())
    found = counts.steps_of(block, traced)
    assert [(steps.count, steps.cost.read_backs) for steps in found] == expected
    assert all(steps.cost.bounded for steps in found)
    assert "accelerators/test_counts.py" in next(counts.outline(block, traced))
