"""Compile kernax for an H100 and lower it for a TPU, on a machine that has neither."""

import argparse
import importlib.util
import multiprocessing
import os
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

from accelerators import counts, jobs
from accelerators.hot import HOT

PAGE = Path(__file__).parent.parent / "docs" / "accelerators.md"
MODES = {
    "all": "hot --write, then tpu and h100 (the default)",
    "hot": "count the steps of the hot programs on an H100, and hold them to their targets",
    "h100": "compile every program for an H100",
    "tpu": "lower every program for a TPU",
    "loops": "print the loops of the programs on an H100",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m accelerators", description=__doc__)
    modes = "; ".join(f"{mode}: {job}" for mode, job in MODES.items())
    parser.add_argument("mode", nargs="?", default="all", choices=MODES, help=modes)
    parser.add_argument("texts", nargs="*", help="only the programs with one of these in its name")
    parser.add_argument("--write", action="store_true", help=f"put the counts in {PAGE.name}")
    parser.add_argument("--launches", action="store_true", help="with loops, name every launch")
    options = parser.parse_args()

    known = list(HOT) if options.mode == "hot" else jobs.NAMES
    texts = [text.lower() for text in options.texts or [""]]
    if unknown := [text for text in texts if not any(text in name.lower() for name in known)]:
        parser.error(f"no program has {unknown[0]!r} in its name. They are:\n" + "\n".join(known))
    if options.write and (options.texts or options.mode not in ("all", "hot")):
        parser.error("--write needs the counts of all the hot programs")
    if options.mode != "tpu" and not importlib.util.find_spec("jax_plugins"):
        parser.error("this needs JAX's CUDA plugin, which `make accelerators` installs")
    names = [name for name in known if any(text in name.lower() for text in texts)]

    failed = []
    if options.mode in ("all", "hot"):
        print(counts.HEADER, flush=True)
        rows = run(jobs.count, "gpu", [name for name in names if name in HOT], failed)
        if len(rows) == len(HOT) and (options.write or options.mode == "all"):
            publish(rows)
    if options.mode in ("all", "tpu"):
        run(jobs.lower_for_tpu, "tpu", names, failed)
    if options.mode in ("all", "h100"):
        run(jobs.compile_for_h100, "gpu", names, failed)
    if options.mode == "loops":
        run(jobs.show_loops, "gpu", names, failed, options.launches)
    if failed:
        sys.exit("\nThese failed, or missed a target:\n" + "\n".join(failed))


def run(job, backend, names, failed, *options):
    """What `job` says of each program. A process reads its back end once, so it gets a new one."""
    os.environ.update(KERNAX_BACKEND=backend, JAX_PLATFORMS="cpu")
    reports = []
    # A worker is replaced now and then, before it holds too many compiled programs.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, max_tasks_per_child=20) as workers:
        for name, future in [(name, workers.submit(job, name, *options)) for name in names]:
            try:
                report, passed = future.result()
                reports.append(report)
            except Exception:  # The other programs are still worth knowing about.
                report, passed = f"{name}\n{traceback.format_exc()}", False
            print(report, flush=True)
            if not passed:
                failed.append(f"{job.__name__}: {name}")
    return reports


def publish(rows):
    table = "\n".join([f"Compiled with jax {jax.__version__}.", "", counts.HEADER, *rows])
    between = r"(?s)(?<=<!-- counts -->).*(?=<!-- end of counts -->)"
    page = re.sub(between, lambda _: f"\n{table}\n\n", PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
