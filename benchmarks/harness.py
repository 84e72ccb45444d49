"""Declares benchmarks and measures them.

A benchmark is a function in `benchmarks/cases/` that builds its input and returns one `Entry`
for kernax and one for each peer:

    @benchmark("Gram, 8,000 × 64", quality="largest error", speedup=2)
    def gram(quick):
        x = ...
        return {"kernax": Entry(lambda: kx.gram(kernel, x), error), "scikit-learn": Entry(...)}

Each entry lives in a process of its own, so that its first call is cold and its peak memory is
its own. The processes take turns, so that a change in the machine's speed meets them all. Import
a peer inside its entry's `run`, or its memory counts against the others.

A target that involves no peer is a `check`, which does its own measuring in a fresh process.
"""

import importlib
import importlib.util
import multiprocessing
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax

from benchmarks import cases

OURS = "kernax"
BY_HAND = "by hand"
"""The peer that is the obvious ten lines of JAX. Its first call is timed as ours is."""

_COLD = (OURS, BY_HAND)
# OpenMP and BLAS threads spin for a while after their work, and would slow the next entry.
_REST_SECONDS = 0.15
# An entry is not repeated once its warm calls have taken this long.
_ENOUGH_SECONDS = 4
# A rehearsed peer's first call counts as warm if it takes this long and compiles nothing.
_LONG_SECONDS = 1


class Unavailable(Exception):
    """A benchmark's data is missing."""


@dataclass(frozen=True)
class Entry:
    run: Callable[[], Any]
    """The timed work. The harness waits for any JAX arrays in what it returns."""
    score: Callable[[Any], float | str]
    """The quality of what `run` returned. It is not timed."""
    prepare: Callable[[], Any] = lambda: None
    """Work that `run` needs and that is not timed, such as fitting a model to predict with."""
    scale: float = 1
    """The whole job's time over that of `run`, if `run` does a known part of it."""
    needs: str | None = None
    """A package without which this peer is left out."""
    rehearse: bool = True
    """Whether this peer first runs the quick size, to import, compile and start its threads."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    build: Callable[[bool], dict[str, Entry]]
    """Takes `quick`, which asks for a size that runs in a second or so."""
    quality: str
    """What the entries' scores mean."""
    speedup: float | dict[str, float | None] | None
    """The target: the fastest peer's warm time over ours, or that of each peer named.

    It is 1 for any peer that is not given one. None beside a peer's name exempts it.
    """
    gigabytes: float | None
    """The target for our peak memory."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[bool], tuple[str, bool]]
    """Takes `quick`, and gives what it measured and whether that meets the target."""
    target: str


@dataclass
class Measurement:
    first: float
    gigabytes: float
    scale: float
    repeats: list[float] = field(default_factory=list)
    score: float | str = ""

    @property
    def warm(self):
        return self.scale * statistics.median(self.repeats)


_registry: dict[str, Benchmark | Check] = {}


def benchmark(name, *, quality, speedup=None, gigabytes=None):
    def register(build):
        _registry[name] = Benchmark(name, build, quality, speedup, gigabytes)
        return build

    return register


def check(name, *, target):
    def register(run):
        _registry[name] = Check(name, run, target)
        return run

    return register


def all_benchmarks():
    for module in _case_modules():
        importlib.import_module(module)
    return dict(_registry)


def _case_modules():
    return [f"{cases.__name__}.{module.name}" for module in pkgutil.iter_modules(cases.__path__)]


def fastest_peer(results):
    return min(results.keys() - {OURS}, key=lambda name: results[name].warm, default=None)


def run_check(name, *, quick):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run_check, name, quick).result()


def _run_check(name, quick):
    return all_benchmarks()[name].run(quick)


def measure(name, *, quick):
    """Each entry's `Measurement`, ours first. Only ours and the fastest peer's have a score."""
    workers = [_Worker(name, OURS, quick)]
    try:
        workers += [_Worker(name, peer, quick) for peer in workers[0].receive()]
        for worker in workers:  # They prepare side by side, and all are done before any is timed.
            worker.receive()
        results = {worker.entry: worker.time("first") for worker in workers}
        # Short rows repeat more often, since they are noisier.
        seconds, most = (0, 1) if quick else (3, 15)
        deadline = time.perf_counter() + seconds
        for repeat in range(most):
            if repeat >= 3 and time.perf_counter() > deadline:
                break
            for worker in workers:
                repeats = results[worker.entry].repeats
                if sum(repeats) < _ENOUGH_SECONDS:
                    repeats.append(worker.time("warm"))
        shown = [w for w in workers if quick or w.entry in (OURS, fastest_peer(results))]
        for worker in shown:
            worker.send("score")
        for worker in shown:
            results[worker.entry].score = worker.receive()
        return results
    finally:
        for worker in workers:
            worker.close()


class _Worker:
    def __init__(self, name, entry, quick):
        # Ours starts as a user's program does. A peer whose start is not reported is forked.
        context = multiprocessing.get_context("spawn" if entry in _COLD else "forkserver")
        context.set_forkserver_preload(_case_modules())
        self.entry, self._rest = entry, 0 if quick else _REST_SECONDS
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, name, entry, quick))
        self._process.start()
        far_end.close()

    def time(self, request):
        time.sleep(self._rest)
        self.send(request)
        return self.receive()

    def send(self, request):
        self._pipe.send(request)

    def receive(self):
        try:
            reply = self._pipe.recv()
        except EOFError:
            raise RuntimeError(f"the process of {self.entry} failed; see above") from None
        if isinstance(reply, Unavailable):
            raise reply
        return reply

    def close(self):
        self._process.terminate()
        self._process.join()


def _serve(pipe, name, who, quick):
    build = all_benchmarks()[name].build
    try:
        entries = build(quick)
    except Unavailable as reason:
        pipe.send(reason)
        return
    entry = entries[who]
    if who == OURS:
        pipe.send([peer for peer in entries if peer != OURS and _is_installed(entries[peer])])
    if who in _COLD:
        jax.devices()  # Starting the back end is no part of a call.
    elif entry.rehearse and not quick:
        small = build(True)[who]
        small.prepare()
        jax.block_until_ready(small.run())
    jax.block_until_ready(entry.prepare())
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(lambda e, *_, **__: compilations.append(e))
    pipe.send("ready")
    answer = None
    while (request := pipe.recv()) != "score":
        del answer
        start = time.perf_counter()
        answer = jax.block_until_ready(entry.run())
        seconds = time.perf_counter() - start
        if request == "first":
            warm = who not in _COLD and not quick and not compilations and seconds > _LONG_SECONDS
            pipe.send(Measurement(seconds, _peak_gigabytes(who), entry.scale, [seconds] * warm))
        else:
            pipe.send(seconds)
    pipe.send(entry.score(answer))
    pipe.recv()  # Until it is terminated, which is quicker than an orderly exit.


def _is_installed(entry):
    return entry.needs is None or importlib.util.find_spec(entry.needs) is not None


def _peak_gigabytes(entry_name):
    """The process's peak resident memory, or on an accelerator the device's peak."""
    if entry_name in _COLD and jax.default_backend() != "cpu":
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
