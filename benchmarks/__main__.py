"""Measure kernax beside its peers. Each full-size row is written to docs/performance.md."""

import argparse
import sys

from benchmarks import harness, report


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--filter", default="", help="run only the rows whose name has this text")
    parser.add_argument("--quick", action="store_true", help="small sizes: a check, not a figure")
    options = parser.parse_args()

    chosen = [
        benchmark
        for name, benchmark in harness.all_benchmarks().items()
        if options.filter.lower() in name.lower()
    ]
    if not chosen:
        parser.error(f"no benchmark has {options.filter!r} in its name")

    print(report.HEADER, flush=True)
    for benchmark in chosen:
        try:
            results = harness.measure(benchmark.name, quick=options.quick)
        except harness.Unavailable as reason:
            print(f"skipped {benchmark.name}: {reason}", file=sys.stderr)
            continue
        row = report.row(benchmark, results, targets=not options.quick)
        print(row, flush=True)
        if not options.quick:
            report.publish(row, harness.all_benchmarks())


if __name__ == "__main__":
    main()
