"""What kernax costs beside its arithmetic: its import, and the checks and dispatch of a call."""

import contextlib
import functools
import pkgutil
import statistics
import subprocess
import sys
import time
from unittest import mock

import jax
import numpy as np

import kernax as kx
from benchmarks.harness import check
from benchmarks.report import seconds
from kernax._core.transforms.interrupt import run_until_interrupted

PACKAGES = [
    package.name
    for package in pkgutil.iter_modules(kx.__path__, "kernax.")
    if package.ispkg and package.name not in ("kernax.plot", "kernax.sklearn")
]


def import_row(name, modules):
    @check(f"Import: {name}, after jax", target="under 0.15 s")
    def measure(quick):
        program = (
            f"import time, jax; start = time.perf_counter(); import {', '.join(modules)}; "
            "print(time.perf_counter() - start)"
        )
        taken = statistics.median(
            float(subprocess.check_output([sys.executable, "-c", program]))
            for _ in range(1 if quick else 5)
        )
        return seconds(taken), taken < 0.15


import_row("kernax", ["kernax"])
import_row("kernax and all of its packages but the extras", PACKAGES)


class Recorder:
    """Stands in for a jitted function, even as a static argument, and notes its calls."""

    def __init__(self, core, calls):
        self.core, self.calls = core, calls

    def __call__(self, *args, **kwargs):
        placed, named = jax.tree.map(to_device, (args, kwargs))
        self.calls.append(functools.partial(self.core, *placed, **named))
        return self.core(*args, **kwargs)

    def __getattr__(self, name):
        return getattr(self.core, name)

    def __eq__(self, other):
        return other == self.core

    def __hash__(self):
        return hash(self.core)


def to_device(leaf):
    if isinstance(leaf, Recorder):
        return leaf.core
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf


def programs_of(call):
    """The compiled programs that a warm `call` runs, each bound to arguments on the device.

    A program that is not found here counts as overhead.
    """
    jitted, programs = type(jax.jit(abs)), []

    def record(program, *args, **kwargs):
        return run_until_interrupted(Recorder(program, programs), *args, **kwargs)

    with contextlib.ExitStack() as patches:
        patches.enter_context(
            mock.patch("kernax._core.transforms.compile.run_until_interrupted", record)
        )
        for module in [m for name, m in sys.modules.items() if name.startswith("kernax.")]:
            for name, core in list(vars(module).items()):
                if isinstance(core, jitted):
                    patches.enter_context(mock.patch.object(module, name, Recorder(core, programs)))
        call()
    return programs


def duration(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def overhead_row(name, make_call):
    @check(f"Checks and dispatch: {name}", target="under 1 ms")
    def measure(quick):
        call = make_call()
        call()
        programs = programs_of(call)
        times = [
            (duration(call), duration(lambda: [program() for program in programs]))
            for _ in range(20 if quick else 300)
        ]
        whole, extra = np.median([(public, public - bare) for public, bare in times], axis=0)
        return f"{seconds(extra)} of a call's {seconds(whole)}", extra < 1e-3


def on_points(name, function, *arguments, **options):
    overhead_row(f"{name}, 100 points", lambda: lambda: function(*arguments, **options))


def simulation():
    policy, arms = kx.bandits.UCB1(), kx.bandits.Bernoulli([0.1, 0.05, 0.02])
    return lambda: kx.bandits.simulate(KEY, policy, arms, horizon=100)


X, OTHER = np.random.default_rng(0).standard_normal((2, 100, 8), np.float32)
KEY, KERNEL = np.zeros(2, np.uint32), kx.kernels.Gaussian(3.0)
Y, LABELS = np.sin(X[:, 0]), X[:, 0] > 0

on_points("svc", kx.svm.svc, KERNEL, X, LABELS)
overhead_row(
    "predict, 100 points", lambda: functools.partial(kx.svm.svc(KERNEL, X, LABELS).predict, OTHER)
)
on_points("kernel_ridge", kx.regression.kernel_ridge, KERNEL, X, Y, ridge=0.1)
on_points("kmeans", kx.cluster.kmeans, KEY, X, 4)
on_points("kernel_pca", kx.decomposition.kernel_pca, KERNEL, X, 2)
on_points("gram", kx.gram, KERNEL, X)
on_points("mmd", kx.stats.mmd, KERNEL, X, OTHER)
overhead_row("simulate, 100 steps", simulation)
