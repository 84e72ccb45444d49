"""Writes the figures into docs/performance.md, without their targets."""

import re
from pathlib import Path

import jax

from benchmarks.harness import BY_HAND, Benchmark, Check
from benchmarks.report import HEADERS, cells, line, machine, speedups

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "speed.svg"

# One row for each main kind of job, whether it wins or loses.
HEADLINES = (
    "SVC fit, magic 19,020 × 10",
    "SVR fit, California 16,512 × 8",
    "SVC grid, 5 folds × 5 C × 5 lengthscales, magic 2,000 × 10",
    "Kernel ridge, California 16,512 × 8",
    "Kernel ridge and predict, California 500 × 8",
    "Sparse GP's bound and its gradient, 100,000 × 8, 512 inducing points",
    "K @ v, 20,000 × 64",
    "kernel PCA, magic 8,000 × 10, 10 components",
    "MMD test, 2,000 × 8 pooled, 999 permutations",
    "k-means, letter 20,000 × 16, k = 26, 8 seeds",
    "Spectral, pendigits 8,000 × 16, Gaussian",
    "Bandits: UCB1, 10 arms, 1,024 × 10,000 pulls",
)


def publish(new_row, benchmarks):
    """Put a row into this back end's tables, which keep the rows of `benchmarks` in that order."""
    backend, page = jax.default_backend(), PAGE.read_text(encoding="utf-8")
    name = f"{backend} table"
    if not _marked(name).search(page):
        page += f"\n## {backend.upper()}\n\n<!-- {name} --><!-- end of {name} -->\n"
    old = _marked(name).search(page)[0]
    # Figures from another machine or other versions do not share a table.
    rows = [*(old.splitlines() if machine() in old else []), line(*cells(new_row)[:-1])]
    known = {cells(row)[0]: row for row in rows}
    parts = [machine()]
    for kind in (Benchmark, Check):
        if own := [known[n] for n, b in benchmarks.items() if n in known and isinstance(b, kind)]:
            parts.append(_table(HEADERS[kind][:-1], own))
    page = _replaced(page, name, "\n\n".join(parts))
    if backend == "cpu" and (top := [known[job] for job in HEADLINES if job in known]):
        short = [line(*cells(row)[:6]) for row in top]
        page = _replaced(page, "headlines", _table(HEADERS[Benchmark][:6], short))
        if cells(new_row)[0] in HEADLINES:
            _draw([row for row in top if speedups(row)])
    PAGE.write_text(page, encoding="utf-8")


def _marked(name):
    return re.compile(f"(?s)(?<=<!-- {name} -->).*(?=<!-- end of {name} -->)")


def _replaced(page, name, text):
    return _marked(name).sub(lambda _: f"\n{text}\n\n", page)


def _table(header, rows):
    return "\n".join([line(*header), "|---" * len(header) + "|", *rows])


def _draw(rows):
    import matplotlib
    from matplotlib.figure import Figure

    found = sorted((min(speedups(row).values()), cells(row)[0], cells(row)[3]) for row in rows)
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots()
    for speedup, job, peer in found:
        axes.barh(job, speedup - 1, left=1, color="#0072b2" if speedup >= 1 else "#d55e00")
        place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
        peer = "ten lines of JAX" if peer == BY_HAND else peer
        axes.annotate(f"{speedup:.1f}× {peer}", (max(speedup, 1), job), **place)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed-up over the fastest peer, once compiled")
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8, 16], ["¼", "½", "1", "2", "4", "8", "16"])
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "left", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernax"}):
        figure.savefig(CHART, metadata={"Date": None})
