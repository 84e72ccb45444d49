"""Turns measurements into the tables of docs/performance.md."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean

import jax

from benchmarks.harness import BY_HAND, OURS, Benchmark, Check, fastest_peer

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
FIRST_CALL_SECONDS = 3

HEADERS = {
    Benchmark: "| job | first call | warm | fastest peer | its warm time | speed-up | "
    "peak GB: ours, its | quality: ours, its | target |\n" + "|---" * 9 + "|",
    Check: "| check | measured | target |\n|---|---|---|",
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
    speedups = {name: peer.warm / ours.warm for name, peer in results.items() if name != OURS}
    others = ", ".join(f"{name} {s:.2f}×" for name, s in speedups.items() if name != fastest)
    speedup = fastest and f"{speedups[fastest]:.2f}×" + (others and f" ({others})")
    late = targets and ours.first > ours.warm + FIRST_CALL_SECONDS
    first = f"**{seconds(ours.first)}**" if late else seconds(ours.first)
    if BY_HAND in results:
        first += f" ({BY_HAND} {seconds(results[BY_HAND].first)})"
    return _line(
        benchmark.name,
        first,
        seconds(ours.warm),
        *([fastest, seconds(both[1].warm), speedup] if fastest else ["", "", ""]),
        ", ".join(f"{result.gigabytes:.2f}" for result in both),
        benchmark.quality and f"{benchmark.quality}: " + ", ".join(_score(r.score) for r in both),
        "; ".join(_verdicts(benchmark, speedups, ours.gigabytes)) if targets else "",
    )


def _verdicts(benchmark, speedups, gigabytes):
    if isinstance(benchmark.speedup, dict):
        for name, speedup in speedups.items():
            if goal := benchmark.speedup.get(name, 1):
                yield _verdict(f"{goal:g}× {name}", speedup >= goal)
    elif speedups:
        goal = benchmark.speedup or 1
        yield _verdict(f"{goal:g}×", min(speedups.values()) >= goal)
    if benchmark.gigabytes:
        yield _verdict(f"under {benchmark.gigabytes:g} GB", gigabytes < benchmark.gigabytes)


def check_row(check, measured, met, *, targets):
    return _line(check.name, measured, _verdict(check.target, met) if targets else "")


def machine():
    """One sentence on the hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}"
    if jax.default_backend() != "cpu":
        hardware = f"one {jax.devices()[0].device_kind} (kernax) and {hardware} (the peers)"
    packages = ", ".join(f"{p} {d.version}" for p in _PACKAGES for d in distributions(name=p))
    return f"Measured on {hardware}, with Python {platform.python_version()}, {packages}."


def publish(new_row, benchmarks):
    """Put a row into this back end's tables, which keep the rows of `benchmarks` in that order."""
    backend = jax.default_backend()
    start, end = f"<!-- {backend} table -->", f"<!-- end of {backend} table -->"
    page = PAGE.read_text(encoding="utf-8")
    if start not in page:
        page += f"\n## {backend.upper()}\n\n{start}{end}\n"
    before, _, rest = page.partition(start)
    old, _, after = rest.partition(end)
    # Figures from another machine or other versions do not share a table.
    lines = [*(old.splitlines() if machine() in old else []), new_row]
    known = {_cells(line)[0]: line for line in lines}
    jobs, checks = (
        [known[name] for name, b in benchmarks.items() if name in known and isinstance(b, kind)]
        for kind in (Benchmark, Check)
    )
    tables = [
        ("| summary | measured | target |\n|---|---|---|", list(_summary(jobs, benchmarks))),
        (HEADERS[Benchmark], jobs),
        (HEADERS[Check], checks),
    ]
    parts = [machine(), *("\n".join([header, *rows]) for header, rows in tables if rows), end]
    PAGE.write_text(f"{before}{start}\n" + "\n\n".join(parts) + after, encoding="utf-8")


def _summary(jobs, names):
    """The targets that span several rows, from those rows as they are printed."""
    for title, pattern, peers, goal in _MEANS:
        rows = [_speedups(line) for line in jobs if re.match(pattern, _cells(line)[0])]
        speedups = [min(map(row.get, peers)) for row in rows if row.keys() >= set(peers)]
        if speedups:
            mean, wanted = geometric_mean(speedups), sum(bool(re.match(pattern, n)) for n in names)
            against = "the faster of " * (len(peers) > 1) + " and ".join(peers)
            whole = len(speedups) == wanted
            yield _line(
                f"{title}, against {against}",
                f"{mean:.2f}×, the geometric mean of {len(speedups)} rows",
                _verdict(f"{goal:g}×", mean >= goal) if whole else f"{goal:g}× over {wanted} rows",
            )
    if jobs:
        late = sum(_cells(line)[1].startswith("**") for line in jobs)
        yield _line(
            f"First call at most {FIRST_CALL_SECONDS} s longer than warm",
            f"{len(jobs) - late} rows of {len(jobs)}" + "; the others' are in bold" * (late > 0),
            _verdict("every row", not late),
        )


def _speedups(line):
    """The speed-up over each peer in a printed row."""
    fastest, _, cell = _cells(line)[3:6]
    pairs = re.findall(r"(?:^|\(|, )(.*?) ?([\d.]+)×", cell)
    return {name or fastest: float(speedup) for name, speedup in pairs}


def _line(*cells):
    return f"| {' | '.join(cells)} |"


def _cells(line):
    return line[2:-2].split(" | ")


def _verdict(target, met):
    return f"{target}, met" if met else f"{target}, **missed**"


def seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def _score(value):
    if isinstance(value, str):
        return value
    return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.5g}"
