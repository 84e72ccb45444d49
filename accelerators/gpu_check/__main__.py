"""Check the main jobs on a card against float64, and time them beside plain JAX and PyTorch."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from accelerators.gpu_check import JOBS, measure, report
from accelerators.gpu_check.job import FUSED, LIBSVM, OURS, PLAIN, SKLEARN, TORCH
from accelerators.gpu_check.worker import Worker

# One solver may take this share of the whole time, so that a slow one does not cost the others.
_SHARE = 0.2


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m accelerators.gpu_check", description=__doc__)
    parser.add_argument("texts", nargs="*", help="only the jobs with one of these in its name")
    parser.add_argument("--small", action="store_true", help="small sizes, as on a CPU")
    parser.add_argument("--seconds", type=float, default=540, help="the time for everything")
    parser.add_argument("--output", type=Path, default="gpu-check.md", help="the file to write")
    options = parser.parse_args(arguments)
    texts = [text.lower() for text in options.texts or [""]]
    if unknown := [text for text in texts if not any(text in name.lower() for name in JOBS)]:
        parser.error(f"no job has {unknown[0]!r} in its name. They are: {', '.join(JOBS)}")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    names = [name for name in JOBS if any(text in name.lower() for text in texts)]

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if os.environ.get("KERNAX_BACKEND") == "hopper":  # It has rows of its own.
        os.environ["KERNAX_BACKEND"] = "gpu"
    deadline = time.monotonic() + options.seconds

    def allowance():
        return min(_SHARE * options.seconds, deadline - time.monotonic())

    # This process never touches the card, and only one worker lives at a time.
    with contextlib.closing(Worker()) as worker:
        card, reason = worker.run(allowance(), measure.card)
        if not card:
            sys.exit(f"JAX's default device could not be measured: {reason}.")
        if card.platform == "cpu" and not options.small and _has_nvidia_card():
            sys.exit(
                "nvidia-smi lists a card, but JAX runs on the CPU. Install the extra cuda13 or "
                "cuda and unset JAX_PLATFORMS, or pass --small to run on the CPU."
            )
        small, results = options.small or card.platform == "cpu", {}
        print(f"On {card.name}, at {'small' if small else 'full'} sizes.", file=sys.stderr)
        for library in (OURS, FUSED, TORCH, SKLEARN, LIBSVM, PLAIN):  # The targets' come first.
            for name in (name for name in names if library in JOBS[name].solvers):
                print(f"{name}, by {library}", file=sys.stderr, flush=True)
                seconds = allowance()
                stopped = time.time() + seconds
                found, reason = worker.run(
                    seconds, measure.solve, name, library, card.platform, small
                )
                found = found or measure.Result()
                if found.began and reason == "out of time":
                    found = found._replace(at_least=stopped - found.began)
                results[name, library] = found._replace(note=reason or found.note)
                if library == FUSED:  # A faulty kernel must not spoil the next one's card.
                    worker.close()
            worker.close()

    page = report.page(card, results, small)
    options.output.write_text(page, encoding="utf-8")
    print(f"\n{page}\nWritten to {options.output}.")
    failed = [
        name if by == OURS else f"{name} with hopper"
        for (name, by), result in results.items()
        if report.is_owed(by, result)
        and (not report.is_right(name, result) or (by == FUSED and result.note))
    ]
    if failed:
        sys.exit(f"kernax's answer was wrong, or could not be checked: {', '.join(failed)}.")


def _has_nvidia_card():
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


if __name__ == "__main__":
    main()
