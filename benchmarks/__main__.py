"""Measure kernax beside its peers and its targets. Full-size figures go to docs/performance.md."""

import argparse
import compileall
import sys
import time
import traceback

import kernax
from benchmarks import harness, page, report


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--filter",
        nargs="+",
        action="extend",
        metavar="TEXT",
        help="run only the rows whose name has one of these texts",
    )
    parser.add_argument("--quick", action="store_true", help="small sizes: a check, not a figure")
    options = parser.parse_args()

    benchmarks, chosen = harness.all_benchmarks(), {}
    for text in options.filter or [""]:
        found = {name: b for name, b in benchmarks.items() if text.lower() in name.lower()}
        if not found:
            parser.error(f"no benchmark has {text!r} in its name")
        chosen |= found

    compileall.compile_dir(kernax.__path__[0], quiet=2)  # As pip does when it installs a wheel.
    began, jobs, failed = time.perf_counter(), [], []
    for kind, header in report.HEADERS.items():
        rows = [b for b in chosen.values() if isinstance(b, kind)]
        if rows:
            print_header(*header)
        for benchmark in rows:
            start = time.perf_counter()
            try:
                row = measured_row(benchmark, options.quick)
            except harness.Unavailable as reason:
                print(f"skipped {benchmark.name}: {reason}", file=sys.stderr)
            except Exception:  # The other rows are still worth having.
                traceback.print_exc()
                failed.append(benchmark.name)
            else:
                print(row, flush=True)
                if not options.quick:
                    page.publish(row, benchmarks)
                    jobs += [row] * (kind is harness.Benchmark)
            now = time.perf_counter()
            elapsed = f"{now - start:.1f} s, {(now - began) / 60:.1f} min in all"
            print(f"{benchmark.name}: {elapsed}", file=sys.stderr)
    if jobs:
        print_header("summary", "measured", "target")
        print(*report.summary(jobs, benchmarks), sep="\n")
    if failed:
        sys.exit("These rows failed, and keep any earlier figures:\n" + "\n".join(failed))


def print_header(*titles):
    print("", report.line(*titles), "|---" * len(titles) + "|", sep="\n", flush=True)


def measured_row(benchmark, quick):
    if isinstance(benchmark, harness.Check):
        measured, met = harness.run_check(benchmark.name, quick=quick)
        return report.check_row(benchmark, measured, met, targets=not quick)
    return report.row(benchmark, harness.measure(benchmark.name, quick=quick), targets=not quick)


if __name__ == "__main__":
    main()
