"""What can be done with a program. Each job gives its report, and whether the program passed."""

import time

from accelerators import counts, estimators, h100, hlo, lowering
from accelerators.hot import HOT
from accelerators.programs import PROGRAMS
from accelerators.sources import numbered

ESTIMATORS = {f"sklearn.{name}": name for name in estimators.NAMES}
NAMES = [*HOT, *PROGRAMS, *ESTIMATORS]


def programs_of(name):
    if name in ESTIMATORS:
        return list(estimators.programs_of(ESTIMATORS[name]).values())
    return [HOT[name].program if name in HOT else PROGRAMS[name]]


def count(name):
    traced = numbered(HOT[name].program, HOT[name].scope)
    compiled = h100.compiled(traced.program)
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return counts.row(name, HOT[name], hlo.read(compiled.as_text()), traced, scratch)


def lower_for_tpu(name):
    faults = [f for p in programs_of(name) for f in lowering.faults(lowering.lower(p, ["tpu"]))]
    return "\n    ".join([f"TPU: {name}: {'FAILED' if faults else 'lowered'}", *faults]), not faults


def compile_for_h100(name):
    programs, start = programs_of(name), time.perf_counter()
    for program in programs:
        h100.compiled(program)
    return f"H100: {name}: compiled in {time.perf_counter() - start:.0f} s", True


def show_loops(name, launches):
    lines = []
    for program in programs_of(name):
        traced = numbered(program, HOT[name].scope if name in HOT else None)
        entry = hlo.read(h100.compiled(traced.program).as_text())
        lines.append(f"{name}: {counts.summary(entry.cost())}")
        lines += counts.outline(entry, traced, launches=launches, indent="  ")
    return "\n".join([*lines, ""]), True
