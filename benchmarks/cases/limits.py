"""The primitives beside the machine's limits. The speed-up is the share of the limit reached."""

import jax
import numpy as np

import kernax as kx
from benchmarks.harness import OURS, Entry, benchmark

SIDE = 2048


def product_rate(operations):
    """The time that `operations` take at the rate of a large, square float32 product."""
    square = np.ones((SIDE, SIDE), np.float32)
    return Entry(lambda: square @ square, lambda _: "", scale=operations / (2 * SIDE**3))


def fresh_memory(entries):
    """The time to allocate and fill a result, which the operating system maps page by page."""
    fill = jax.jit(lambda value: jax.numpy.full(entries, value))
    return Entry(lambda: fill(1.0), lambda _: "", rehearse=False)


def bare_product(x, y):
    """XLA's own product of the points, which has the same arithmetic and the same result to map."""
    product = jax.jit(lambda x, y: x @ y.T)
    return Entry(lambda: product(x, y), lambda _: "", rehearse=False)


def share_row(name, m, n, d, function, *, stored=False):
    shares = {"product rate": 0.7, "filling the result": None, "bare x @ y.T": None}

    @benchmark(f"Limit: {name}, {m:,} × {n:,} × {d}", quality="", speedup=shares)
    def build(quick):
        rng = np.random.default_rng(0)
        x, y = (rng.standard_normal((r // 8 if quick else r, d), np.float32) for r in (m, n))
        kernel = kx.kernels.Gaussian.from_gamma(1 / d)
        x, y = jax.device_put((x, y))
        limits = {"product rate": product_rate(2 * x.size * len(y))}
        if stored:
            limits["filling the result"] = fresh_memory(len(x) * len(y))
            limits["bare x @ y.T"] = bare_product(x, y)
        return {OURS: Entry(lambda: function(kernel, x, y), lambda _: "")} | limits


for d in (64, 256):
    share_row("K @ v", 16_000, 16_000, d, lambda k, x, y: kx.gram_matvec(k, x, y, np.ones(len(y))))
    share_row("Gram matrix", 8000, 8000, d, kx.gram, stored=True)
    share_row("assignment", 100_000, 512, d, lambda _, x, y: kx.cluster.assign(x, y))
