"""What can be done with a program. Each job gives its report, and whether the program passed."""

import time

import numpy as np

from accelerators import counts, estimators, h100, hlo, lowering
from accelerators.gpu_check import JOBS
from accelerators.gpu_check.job import OURS, PLAIN
from accelerators.hot import HOT
from accelerators.programs import PROGRAMS, Program
from accelerators.sources import numbered

ESTIMATORS = {f"sklearn.{name}": name for name in estimators.NAMES}
CHECKS = {f"gpu-check: {job} by {by}": (JOBS[job], by) for job in JOBS for by in (OURS, PLAIN)}
NAMES = [*HOT, *PROGRAMS, *ESTIMATORS, *CHECKS]

# So that every program suits a card of 16 GB, of which JAX takes at most three quarters.
_MOST_BYTES = 12e9


def programs_of(name):
    if name in ESTIMATORS:
        return list(estimators.programs_of(ESTIMATORS[name]).values())
    if name in CHECKS:
        job, library = CHECKS[name]
        data = job.data(*job.full)
        arrays = tuple(a for a in data if isinstance(a, np.ndarray))
        return [Program(lambda *given: job.solvers[library](*given, *data[len(arrays) :]), arrays)]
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
    size = max(
        memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
        for memory in (h100.compiled(program).memory_analysis() for program in programs)
    )
    seconds, fits = time.perf_counter() - start, size <= _MOST_BYTES
    report = f"H100: {name}: compiled in {seconds:.0f} s, and needs {size / 1e9:.2f} GB"
    return report + ("" if fits else ", which is TOO MUCH"), fits


def show_loops(name, launches):
    lines = []
    for program in programs_of(name):
        traced = numbered(program, HOT[name].scope if name in HOT else None)
        entry = hlo.read(h100.compiled(traced.program).as_text())
        lines.append(f"{name}: {counts.summary(entry.cost())}")
        lines += counts.outline(entry, traced, launches=launches, indent="  ")
    return "\n".join([*lines, ""]), True
