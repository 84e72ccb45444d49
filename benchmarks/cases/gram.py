"""Gram matrices and their products."""

import os

import numpy as np

import kernax as kx
from benchmarks.harness import Entry, benchmark


def exact_rows(x, gamma, rows=64):
    """The first rows of the Gaussian Gram matrix, in float64."""
    return np.exp(-gamma * np.array([np.sum((x - a) ** 2, axis=1) for a in np.float64(x[:rows])]))


@benchmark("Gram matrix, 8,000 × 64", quality="largest error", speedup=2)
def gram(quick):
    x = np.random.default_rng(0).normal(size=(1000 if quick else 8000, 64)).astype("f")

    def peer():
        from sklearn.metrics.pairwise import rbf_kernel

        return rbf_kernel(x, gamma=1 / 64)

    def error(matrix):
        return float(np.abs(matrix[:64] - exact_rows(x, 1 / 64)).max())

    kernel = kx.kernels.Gaussian.from_gamma(1 / 64)
    return {"kernax": Entry(lambda: kx.gram(kernel, x), error), "scikit-learn": Entry(peer, error)}


def by_keops(rows, x, v, gamma):
    # It reads these on import. With the flags it vectorises its loop, exponential and all.
    os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")
    os.environ.update(KEOPS_VERBOSE="0", PYKEOPS_VERBOSE="0")
    from pykeops.numpy import LazyTensor

    a, b = LazyTensor(rows[:, None] * gamma**0.5), LazyTensor(x[None] * gamma**0.5)
    terms = (-a.sqdist(b)).exp() * LazyTensor(v[None, :, None])
    return terms.sum(1, backend="CPU", sum_scheme="direct_sum")[:, 0]


def in_blocks(x, v, gamma):
    from sklearn.metrics.pairwise import rbf_kernel

    blocks = np.array_split(x, len(x) // 200)
    return np.concatenate([rbf_kernel(block, x, gamma=gamma) @ v for block in blocks])


def matvec(n, d, *, shortened=1, **targets):
    """If the peers would need minutes, KeOps alone computes one row in `shortened`."""

    @benchmark(f"K @ v, {n:,} × {d}", quality="largest relative error", **targets)
    def build(quick):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(2000 if quick else n, d)).astype("f")
        v, kernel = rng.normal(size=len(x)).astype("f"), kx.kernels.Gaussian.from_gamma(1 / d)

        def error(product):
            expected = exact_rows(x, 1 / d) @ v
            return float(np.abs(product[:64] - expected).max() / np.abs(expected).max())

        rows = x[: len(x) // shortened]
        keops = Entry(lambda: by_keops(rows, x, v, 1 / d), error, scale=shortened, needs="pykeops")
        ours = {"kernax": Entry(lambda: kx.gram_matvec(kernel, x, x, v), error)}
        if shortened > 1:
            return ours | {f"KeOps, from {1 / shortened:.0%} of the rows": keops}
        blocks = Entry(lambda: in_blocks(x, v, 1 / d), error)
        return ours | {"scikit-learn in blocks": blocks, "KeOps": keops}


matvec(20_000, 3, speedup={"scikit-learn in blocks": 4})
matvec(20_000, 64, speedup={"scikit-learn in blocks": 4})
matvec(200_000, 8, shortened=25, gigabytes=1.5)
