"""How time and memory grow with ten times the rows, beside what each docstring says.

Memory is what XLA sets aside for the whole call: its arguments, its result and its working space.
The process's peak would mostly be the compiler's.
"""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import kernax as kx
from benchmarks.cases.overhead import KEY, duration
from benchmarks.harness import check
from benchmarks.report import seconds

KERNEL = kx.kernels.Gaussian(4.0)
# Data that outgrows the processor's caches is slower to reach, and timings vary.
TIME_ALLOWANCE = 2
# Blocks are padded.
MEMORY_ALLOWANCE = 1.1
ORDERS = {0: "1", 1: "n", 2: "n²"}


def sample(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 16), np.float32)
    return jax.device_put((x, x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * rng.standard_normal(n, "f")))


def warm_seconds(program, arguments):
    times = [duration(lambda: program(*arguments))]
    while sum(times) < 1 and len(times) < 15:
        times.append(duration(lambda: program(*arguments)))
    return statistics.median(times)


def megabytes(program):
    sizes = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held / 2**20


def growth_row(name, fit, n, *, time, memory, cache=0, unit="rows"):
    """`time` and `memory` are the documented powers of n, and `cache` the MB allowed beside."""
    target = f"time O({ORDERS[time]}), memory O({ORDERS[memory]})" + f" + {cache} MB" * (cache > 0)

    @check(f"Growth: {name}, {n:,} to {10 * n:,} {unit}", target=target)
    def measure(quick):
        samples = [sample(size // 5 if quick else size) for size in (n, 10 * n)]
        with ThreadPoolExecutor() as threads:
            programs = list(threads.map(lambda s: jax.jit(fit).lower(*s).compile(), samples))
        short, long = map(warm_seconds, programs, samples)
        small, large = map(megabytes, programs)
        met = long <= TIME_ALLOWANCE * 10**time * short
        met &= large <= MEMORY_ALLOWANCE * 10**memory * small + cache
        powers = [f"n^{math.log10(ratio):.1f}" for ratio in (long / short, large / small)]
        return (
            f"{seconds(short)} to {seconds(long)}, as {powers[0]}; "
            f"{small:.3g} to {large:.3g} MB, as {powers[1]}"
        ), met


def matvec(x, y):
    return kx.gram_matvec(KERNEL, x, x, y)


def svc(x, y):
    """A fixed share of these rows are support vectors, so O(n · support) is O(n²)."""
    return kx.svm.svc(KERNEL, x, y > 0, classes=[False, True])


def kernel_ridge(x, y):
    return kx.regression.kernel_ridge(KERNEL, x, y, ridge=1.0, solver="iterative")


def nystrom_ridge(x, y):
    return kx.regression.nystrom_ridge(KEY, KERNEL, x, y, 256, ridge=1.0)


def kernel_pca(x, _):
    return kx.decomposition.kernel_pca(KERNEL, x * np.geomspace(2, 0.1, 16)[None], 4)


def kmeans(x, _):
    return kx.cluster.kmeans(KEY, x, 32, max_steps=20, tol=0)


def kmedoids(x, _):
    return kx.cluster.kmedoids(KEY, x, 10)


def simulate(_, y):
    arms = kx.bandits.Bernoulli([0.1, 0.05, 0.02])
    return kx.bandits.simulate(KEY, kx.bandits.UCB1(), arms, horizon=len(y), n_runs=256)


growth_row("K @ v", matvec, 3000, time=2, memory=1)
growth_row("svc", svc, 3000, time=2, memory=1)
growth_row("kernel_ridge, iterative", kernel_ridge, 1500, time=2, memory=1, cache=256)
growth_row("nystrom_ridge, 256 centres", nystrom_ridge, 20_000, time=1, memory=1)
growth_row("kernel_pca", kernel_pca, 1500, time=2, memory=1, cache=256)
growth_row("kmeans, k = 32, 20 steps", kmeans, 50_000, time=1, memory=1)
growth_row("kmedoids, k = 10", kmedoids, 800, time=2, memory=2)
growth_row("simulate, 256 runs", simulate, 5000, time=1, memory=0, unit="steps")
