"""Gram matrices and their products."""

import os

import jax
import numpy as np

import kernax as kx
from benchmarks.cases.gaussian_process import gaussian
from benchmarks.harness import BY_HAND, Entry, benchmark


def exact_rows(x, gamma, rows=64):
    """The first rows of the Gaussian Gram matrix, in float64."""
    return np.exp(-gamma * np.array([np.sum((x - a) ** 2, axis=1) for a in np.float64(x[:rows])]))


@jax.jit
def gram_by_hand(x, gamma):
    z = x * (2 * gamma) ** 0.5
    return gaussian(z, z)


@jax.jit
def matvec_by_hand(x, v, gamma):
    z = x * (2 * gamma) ** 0.5
    return jax.lax.map(lambda rows: gaussian(rows, z) @ v, z.reshape(-1, 200, z.shape[1])).ravel()


def gram(n, d, **targets):
    @benchmark(f"Gram matrix, {n:,} × {d}", quality="largest error", **targets)
    def build(quick):
        x = np.random.default_rng(0).normal(size=(1000 if quick else n, d)).astype("f")

        def peer():
            from sklearn.metrics.pairwise import rbf_kernel

            return rbf_kernel(x, gamma=1 / d)

        def error(matrix):
            return float(np.abs(matrix[:64] - exact_rows(x, 1 / d)).max())

        kernel = kx.kernels.Gaussian.from_gamma(1 / d)
        return {
            "kernax": Entry(lambda: kx.gram(kernel, x), error),
            "scikit-learn": Entry(peer, error),
            BY_HAND: Entry(lambda: gram_by_hand(x, 1 / d), error),
        }


gram(8000, 64, speedup={"scikit-learn": 2})
gram(5000, 784)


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
        by_hand = Entry(lambda: matvec_by_hand(x, v, 1 / d), error)
        return ours | {"scikit-learn in blocks": blocks, "KeOps": keops, BY_HAND: by_hand}


matvec(20_000, 3, speedup={"scikit-learn in blocks": 4})
matvec(20_000, 64, speedup={"scikit-learn in blocks": 4})
matvec(200_000, 8, shortened=25, gigabytes=1.5)
