"""What runs on the card. Each function yields its result as it grows, since it may be stopped."""

import importlib.util
import os
import statistics
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from accelerators.gpu_check import JOBS
from accelerators.gpu_check.job import FUSED, LIBSVM, SKLEARN, TORCH, Work
from kernax._backend.choice import backend

_WARM_SECONDS, _WARM_CALLS = 1, 9


class Card(NamedTuple):
    platform: str
    name: str
    operations: float
    """A second, in a large product at float32's accuracy."""
    bytes: float
    """Read and written in a second."""

    def seconds(self, work):
        return max(work.operations / self.operations, work.bytes / self.bytes)


class Result(NamedTuple):
    first: float | None = None
    warm: float | None = None
    error: float | None = None
    work: Work | None = None
    note: str = ""
    """Why something is missing."""
    skipped: bool = False
    """Whether this machine cannot run it at all."""
    began: float | None = None
    """When the first call began, by `time.time`."""
    at_least: float | None = None
    """How long that call had run, if it was stopped."""


def card():
    device = jax.devices()[0]
    side = 1024 if device.platform == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (side, side), np.float32)
    vector = jnp.zeros(4 * side**2, np.float32)
    precisions = ["highest"]
    if not getattr(device, "compute_capability", "7.").startswith(("5.", "6.", "7.")):
        precisions.append(jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X6)

    def seconds(function, array):
        def run():
            return compiled(array).block_until_ready()

        compiled = jax.jit(function)
        run()
        return _warm(run)

    product = min(seconds(lambda a, p=p: jnp.matmul(a, a, precision=p), square) for p in precisions)
    bandwidth = 2 * vector.nbytes / seconds(lambda a: a + 1, vector)
    yield Card(device.platform, device.device_kind, 2 * side**3 / product, bandwidth)


def solve(name, library, platform, small):
    job = JOBS[name]
    if reason := _missing(library, platform):
        yield Result(note=reason, skipped=True)
        return
    move, wait, fetch = _torch(platform) if library == TORCH else _jax(library)
    data = job.data(*(job.small if small else job.full))
    arguments = wait([move(a) if isinstance(a, np.ndarray) else a for a in data])

    def run():
        return wait(job.solvers[library](*arguments))

    def error(answer):
        is_finite = all(np.isfinite(part).all() for part in jax.tree.leaves(answer))
        return float(job.error(answer, *data)) if is_finite else np.inf

    yield Result(began=time.time())
    start = time.perf_counter()
    answer = run()
    yield (result := Result(first=time.perf_counter() - start))
    if answer is not None:
        answer = jax.tree.map(fetch, answer)
        yield (result := result._replace(error=error(answer), work=job.work(answer, *data)))
    yield (result := result._replace(warm=result.first if library == LIBSVM else _warm(run)))
    if library == FUSED:  # A race need not show in the first call.
        yield result._replace(error=max(result.error, error(jax.tree.map(fetch, run()))))


def _warm(run):
    seconds = []
    while len(seconds) < _WARM_CALLS and sum(seconds) < _WARM_SECONDS:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _missing(library, platform):
    if library == FUSED:
        return "it needs a card" if platform == "cpu" else _choose_hopper()
    package = {TORCH: "torch", SKLEARN: "sklearn", LIBSVM: "sklearn"}.get(library, "jax")
    if not importlib.util.find_spec(package):
        return "not installed"
    if library == TORCH and platform != "cpu":
        import torch

        if not torch.cuda.is_available():
            return "it does not see the card"
    return ""


def _choose_hopper():
    """For the rest of this process. It gives the reason if that cannot be done."""
    os.environ["KERNAX_BACKEND"] = "hopper"
    backend.cache_clear()
    try:
        backend()
    except ValueError as error:
        return str(error)
    return ""


def _jax(library):
    """How to move an array to the card, to wait for a result, and to fetch one."""
    move = np.asarray if library in (SKLEARN, LIBSVM) else jax.device_put
    return move, jax.block_until_ready, np.asarray


def _torch(platform):
    import torch

    torch.set_float32_matmul_precision("highest")
    device = "cpu" if platform == "cpu" else "cuda"

    def wait(result):
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    return (
        lambda array: torch.tensor(array, device=device),
        wait,
        lambda part: torch.as_tensor(part).cpu().numpy(),
    )
