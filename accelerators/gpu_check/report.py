"""The results as Markdown."""

import math
import os
from importlib.metadata import distributions

import kernax
from accelerators.gpu_check import JOBS
from accelerators.gpu_check.job import FUSED, LIBSVM, OURS, SKLEARN, TORCH
from accelerators.gpu_check.measure import Result
from benchmarks.report import seconds

_PULLS_A_SECOND = 1e10
_SPEEDUPS = {
    OURS: [("SVC grid", SKLEARN, 50), ("K @ v", TORCH, 1), ("Lloyd", TORCH, 1)],
    FUSED: [
        *((name, OURS, 1) for name in JOBS if FUSED in JOBS[name].solvers),
        *(("SVC", LIBSVM, 100), ("K @ v", TORCH, 3), ("Lloyd", TORCH, 3)),
    ],
}


def is_right(name, result):
    return result.error is not None and result.error <= JOBS[name].tolerance


def is_owed(library, result):
    """Whether the check fails without a right answer."""
    return library in (OURS, FUSED) and not result.skipped


def page(card, results, small):
    """`results` holds a `Result` for each job's name and library."""
    names = [name for name in JOBS if (name, OURS) in results]
    packages = "jax", "torch", "scikit-learn"
    versions = [f"{p} {found.version}" for p in packages for found in distributions(name=p)]
    if backend := os.environ.get("KERNAX_BACKEND"):
        versions.append(f"KERNAX_BACKEND={backend}")
    parts = [f"# kernax {kernax.__version__} on {card.name}"]
    if card.platform == "cpu":
        parts.append("**JAX found no GPU. These are a CPU's figures, and say nothing of a GPU.**")
    parts += [
        f"With {', '.join(dict.fromkeys(versions))} and {os.cpu_count()} CPU cores. The limits, as "
        f"measured: {card.operations / 1e12:.3g} TFLOP/s in products at float32's accuracy, and "
        f"{card.bytes / 1e9:,.0f} GB/s.",
        _table(
            ["job", "by", "first call", "warm", "over kernax's", "share of the limit", "error", ""],
            [_row(card, results, n, by, small) for n in names for by in JOBS[n].solvers],
        ),
        _table(
            ["job", "its error is", "at most"],
            [(name, JOBS[name].meaning, f"{JOBS[name].tolerance:g}") for name in names],
        ),
    ]
    if card.platform == "gpu" and not small:
        parts.append(_table(["target for an H100", "on this card", ""], _targets(results)))
    return "\n\n".join(parts) + "\n"


def _row(card, results, name, library, small):
    job, result, ours = JOBS[name], results[name, library], results[name, OURS]
    sizes = job.label.format(*(job.small if small else job.full))
    verdict = "right" if is_right(name, result) else "**wrong**"
    if result.error is None:
        verdict = "**not checked**" if is_owed(library, result) else ""
    return (
        f"{name}, {sizes}" if library == OURS else "",
        library,
        *(seconds(value) if value else "" for value in (result.first, result.warm)),
        f"{result.warm / ours.warm:.2f}×" if result.warm and ours.warm and library != OURS else "",
        f"{card.seconds(result.work) / result.warm:.1%}" if result.warm and result.work else "",
        "" if result.error is None else f"{result.error:.2g}",
        ": ".join(filter(None, [verdict, result.note])),
    )


def _targets(results):
    def warm(name, library):
        """A wrong answer has no speed."""
        result = results.get((name, library), Result())
        return result.warm if library == SKLEARN or is_right(name, result) else None

    def row(target, amount, time, goal, unit):
        if not (amount and time):
            return target, "", "not measured"
        return (
            target,
            f"{amount / time:.3g}{unit}",
            "met" if amount / time >= goal else "**missed**",
        )

    pulls = math.prod(JOBS["UCB1"].full)
    yield row("UCB1, 10¹⁰ pulls a second", pulls, warm("UCB1", OURS), _PULLS_A_SECOND, "")
    for library, targets in _SPEEDUPS.items():
        for name, peer, goal in targets:
            target = f"{name}{' with hopper' * (library == FUSED)}, {goal}× {peer}"
            # LIBSVM compiles nothing, so a call that was stopped bounds its time.
            if bound := peer == LIBSVM and results.get((name, peer), Result()).at_least:
                *cells, verdict = row(target, bound, warm(name, library), goal, "× or more")
                yield *cells, verdict.replace("**missed**", "not measured")
            else:
                yield row(target, warm(name, peer), warm(name, library), goal, "×")


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
