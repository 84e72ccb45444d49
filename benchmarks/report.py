"""Turns measurements into rows of Markdown, each with its target and whether that is met."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean

import jax

from benchmarks.harness import BY_HAND, OURS, Benchmark, Check, fastest_peer

FIRST_CALL_SECONDS = 3
_LATE = "first call, **missed**"

HEADERS = {
    Benchmark: (
        *("job", "first call", "warm", "fastest peer", "its warm time", "speed-up"),
        *("peak GB: ours, its", "quality: ours, its", "target"),
    ),
    Check: ("check", "measured", "target"),
}

_PACKAGES = (
    "jax",
    "numpy",
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "superkmeans",
    "ott-jax",
    "pykeops",
    "numba",
    "gpjax",
)

# What the rows are called, the pattern of their names, the peers to take the faster of, the target.
_SVM = "SVC and SVR fits on real data", r"SV[CR] fit, (?!synthetic)"
_KMEANS = "Whole k-means fits", r"k-means, .* seeds?$"
_MEANS = [
    (*_SVM, ["LIBSVM"], 8),
    (*_SVM, ["intelex"], 1.5),
    (*_KMEANS, ["scikit-learn"], 4),
    (*_KMEANS, ["faiss", "intelex"], 1.5),
    ("k-means on a sample", r"k-means on a sample, ", ["faiss"], 1.3),
]


def row(benchmark, results, *, targets):
    ours, fastest = results[OURS], fastest_peer(results)
    both = [ours, results[fastest]] if fastest else [ours]
    ratios = {name: peer.warm / ours.warm for name, peer in results.items() if name != OURS}
    others = ", ".join(f"{name} {s:.2f}×" for name, s in ratios.items() if name != fastest)
    speedup = fastest and f"{ratios[fastest]:.2f}×" + (others and f" ({others})")
    late = ours.first > ours.warm + FIRST_CALL_SECONDS
    verdicts = [*_verdicts(benchmark, ratios, ours.gigabytes), *[_LATE] * late]
    first = seconds(ours.first)
    if BY_HAND in results:
        first += f" ({BY_HAND} {seconds(results[BY_HAND].first)})"
    return line(
        benchmark.name,
        first,
        seconds(ours.warm),
        *([fastest, seconds(both[1].warm), speedup] if fastest else ["", "", ""]),
        ", ".join(f"{result.gigabytes:.2f}" for result in both),
        benchmark.quality and f"{benchmark.quality}: " + ", ".join(_score(r.score) for r in both),
        "; ".join(verdicts) if targets else "",
    )


def _verdicts(benchmark, ratios, gigabytes):
    if isinstance(benchmark.speedup, dict):
        for name, speedup in ratios.items():
            if goal := benchmark.speedup.get(name, 1):
                yield _verdict(f"{goal:g}× {name}", speedup >= goal)
    elif ratios:
        goal = benchmark.speedup or 1
        yield _verdict(f"{goal:g}×", min(ratios.values()) >= goal)
    if benchmark.gigabytes:
        yield _verdict(f"under {benchmark.gigabytes:g} GB", gigabytes < benchmark.gigabytes)


def check_row(check, measured, met, *, targets):
    return line(check.name, measured, _verdict(check.target, met) if targets else "")


def machine():
    """One sentence on the hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}"
    if jax.default_backend() != "cpu":
        hardware = f"one {jax.devices()[0].device_kind} (kernax) and {hardware} (the peers)"
    versions = {p: found.version for p in _PACKAGES for found in distributions(name=p)}
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"Measured on {hardware}, with Python {platform.python_version()}, {packages}."


def summary(jobs, names):
    """The targets that span several rows, from those rows as they are printed."""
    for title, pattern, peers, goal in _MEANS:
        rows = [speedups(job) for job in jobs if re.match(pattern, cells(job)[0])]
        ratios = [min(map(row.get, peers)) for row in rows if row.keys() >= set(peers)]
        if ratios:
            mean, wanted = geometric_mean(ratios), sum(bool(re.match(pattern, n)) for n in names)
            against = "the faster of " * (len(peers) > 1) + " and ".join(peers)
            whole = len(ratios) == wanted
            yield line(
                f"{title}, against {against}",
                f"{mean:.2f}×, the geometric mean of {len(ratios)} rows",
                _verdict(f"{goal:g}×", mean >= goal) if whole else f"{goal:g}× over {wanted} rows",
            )
    if jobs:
        late = sum(_LATE in job for job in jobs)
        yield line(
            f"First call at most {FIRST_CALL_SECONDS} s longer than warm",
            f"{len(jobs) - late} rows of {len(jobs)}",
            _verdict("every row", not late),
        )


def speedups(row):
    """The speed-up over each peer in a printed row."""
    fastest, _, cell = cells(row)[3:6]
    pairs = re.findall(r"(?:^|\(|, )(.*?) ?([\d.]+)×", cell)
    return {name or fastest: float(speedup) for name, speedup in pairs}


def line(*texts):
    return f"| {' | '.join(texts)} |"


def cells(row):
    return row[2:-2].split(" | ")


def _verdict(target, met):
    return f"{target}, met" if met else f"{target}, **missed**"


def seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def _score(value):
    if isinstance(value, str):
        return value
    return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.5g}"
