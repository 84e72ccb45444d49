"""The check for cards, at its small sizes."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from accelerators.gpu_check import JOBS, measure, report
from accelerators.gpu_check.__main__ import main
from accelerators.gpu_check.job import FUSED, LIBSVM, OURS, PLAIN, SKLEARN, TORCH, Work
from accelerators.gpu_check.measure import Card, Result
from accelerators.gpu_check.worker import Worker

ROOT = Path(__file__).parents[2]
H100 = Card("gpu", "NVIDIA H100", 1e14, 3e12)


def results(**changes):
    """Ours take 50 ms, or 40 if fused, and the peers 1 s."""
    usual = {
        (name, by): Result(9, {OURS: 0.05, FUSED: 0.04}.get(by, 1), 0, Work(1e12))
        for name, job in JOBS.items()
        for by in job.solvers
    }
    return {key: result._replace(**changes.get(key[1], {})) for key, result in usual.items()}


def test_targets_are_stated_on_a_gpu_alone():
    page = report.page(H100, results(), small=False)
    assert "on NVIDIA H100" in page
    assert "| K @ v, 200,000 × 64 | kernax | 9 s | 50 ms |  | 20.0% | 0 | right |" in page
    assert "| UCB1, 10¹⁰ pulls a second | 1.31e+10 | met |" in page
    assert "| SVC grid, 50× GridSearchCV | 20× | **missed** |" in page
    assert "| Lloyd, 1× PyTorch | 20× | met |" in page
    assert "| K @ v with hopper, 1× kernax | 1.25× | met |" in page
    assert "| SVC with hopper, 100× LIBSVM | 25× | **missed** |" in page
    for seconds, verdict in [(8, "200× or more | met"), (2, "50× or more | not measured")]:
        stopped = results(**{LIBSVM: {"warm": None, "at_least": seconds}})
        assert f"100× LIBSVM | {verdict} |" in report.page(H100, stopped, small=False)
    assert "target" not in report.page(H100, results(), small=True)
    page = report.page(H100._replace(platform="cpu"), results(), small=True)
    assert "say nothing of a GPU" in page
    assert "target" not in page


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"error": 6}, "**wrong**"),
        ({"error": np.nan}, "**wrong**"),
        ({"error": None, "note": "out of time"}, "**not checked**: out of time"),
    ],
)
def test_an_answer_that_is_not_right_meets_no_target(change, verdict):
    page = report.page(H100, results(kernax=change), small=False)
    assert page.count(verdict) == len(JOBS)
    assert page.count("not measured") == 9


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("name", "library"),
    [(name, by) for name in JOBS for by in JOBS[name].solvers if by not in (SKLEARN, FUSED)],
)
def test_every_solver_is_right(name, library):
    *_, result = measure.solve(name, library, jax.default_backend(), small=True)
    if library == TORCH and result.note:
        pytest.skip(f"PyTorch: {result.note}")
    assert report.is_right(name, result)
    assert result.warm > 0


def _nudged(answer):
    return jax.tree.map(lambda a: a * 1.05 if a.dtype == np.float32 else a, answer)


@pytest.mark.optimized
@pytest.mark.slow(unless=["K @ v", "Lloyd"])
@pytest.mark.parametrize("name", JOBS)
def test_an_answer_that_is_five_per_cent_off_is_wrong(name):
    job = JOBS[name]
    data = job.data(*job.small)
    answer = jax.device_get(job.solvers[PLAIN](*data))
    assert job.error(answer, *data) <= job.tolerance < job.error(_nudged(answer), *data)


def behave(how):
    yield "half"
    if how == "raise":
        raise MemoryError
    if how == "die":
        os._exit(1)
    if how == "hang":
        time.sleep(600)
    yield "whole"


@pytest.mark.slow
def test_a_worker_outlives_errors_deaths_and_hangs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    with contextlib.closing(Worker()) as worker:
        assert worker.run(120, behave, "raise") == ("half", "it raised MemoryError")
        assert worker.run(120, behave, "die") == ("half", "its process died")
        assert worker.run(120, behave, "well") == ("whole", "")
        assert worker.run(2, behave, "hang") == ("half", "out of time")
        assert worker.run(0, behave, "well") == (None, "out of time")
        assert worker.run(120, behave, "well") == ("whole", "")


@pytest.mark.slow
def test_the_command_writes_its_table(tmp_path):
    command = [sys.executable, "-m", "accelerators.gpu_check", "grid", "--small"]
    subprocess.run([*command, "--output", tmp_path / "table.md"], cwd=ROOT, check=True)
    page = (tmp_path / "table.md").read_text("utf-8")
    assert page.count("| right |") == 2
    assert f"| {SKLEARN} |  |" not in page


def test_the_command_fails_on_a_wrong_answer_and_keeps_the_table(tmp_path, monkeypatch):
    def run(_, seconds, generator, *arguments):
        return H100 if generator is measure.card else Result(error=arguments[0] == "SVC"), ""

    monkeypatch.setattr(Worker, "run", run)
    with pytest.raises(SystemExit, match=r"could not be checked: SVC, SVC with hopper\.$"):
        main(["--output", str(tmp_path / "table.md")])
    assert (tmp_path / "table.md").read_text("utf-8").count("**wrong**") == 4


@pytest.mark.parametrize("last", [None, Result(began=1), Result(first=1, error=0)])
def test_a_fused_kernel_that_hangs_fails_the_command(last, tmp_path, monkeypatch):
    def run(_, seconds, generator, *arguments):
        if arguments[:2] == ("Lloyd", FUSED):
            return last, "out of time"
        return H100 if generator is measure.card else Result(error=0), ""

    monkeypatch.setattr(Worker, "run", run)
    with pytest.raises(SystemExit, match=r"could not be checked: Lloyd with hopper\.$"):
        main(["--output", str(tmp_path / "table.md")])


def pretend_a_card(monkeypatch, folder, printed):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{printed}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_a_card_that_jax_does_not_see_is_an_error(tmp_path, monkeypatch):
    pretend_a_card(monkeypatch, tmp_path, "GPU 0: NVIDIA H100")
    monkeypatch.setattr(Worker, "run", lambda *_: (H100._replace(platform="cpu"), ""))
    with pytest.raises(SystemExit, match="JAX runs on the CPU"):
        main(["--output", str(tmp_path / "table.md")])


@pytest.mark.parametrize(
    ("printed", "extra"),
    [
        ("580.65.06, 9.0", "cuda13"),
        ("580.65.06, 12.0", "cuda13"),
        ("570.133.20, 9.0", "cuda"),
        ("580.65.06, 7.0", "cuda"),
        ("No devices were found", ""),
    ],
)
def test_the_extra_suits_the_driver_and_the_card(printed, extra, tmp_path, monkeypatch):
    pretend_a_card(monkeypatch, tmp_path, printed)
    script = ROOT / "accelerators" / "cuda-extra.sh"
    assert subprocess.check_output(["sh", script], text=True).strip() == extra
