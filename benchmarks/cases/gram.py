"""Gram matrices, their products and their leading eigenpairs."""

import numpy as np

import kernax as kx
from benchmarks import data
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


def matvec(n, d, *, with_peer=True, **targets):
    @benchmark(f"K @ v, {n:,} × {d}", quality="largest relative error", **targets)
    def build(quick):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(2000 if quick else n, d)).astype("f")
        v, kernel = rng.normal(size=len(x)).astype("f"), kx.kernels.Gaussian.from_gamma(1 / d)

        def peer():
            from sklearn.metrics.pairwise import rbf_kernel

            blocks = np.array_split(x, len(x) // 200)
            return np.concatenate([rbf_kernel(block, x, gamma=1 / d) @ v for block in blocks])

        def error(product):
            expected = exact_rows(x, 1 / d) @ v
            return float(np.abs(product[:64] - expected).max() / np.abs(expected).max())

        entries = {"kernax": Entry(lambda: kx.gram_matvec(kernel, x, x, v), error)}
        return entries | ({"scikit-learn in blocks": Entry(peer, error)} if with_peer else {})


matvec(20_000, 3, speedup=4)
matvec(20_000, 64, speedup=4)
matvec(200_000, 8, with_peer=False, gigabytes=1.5)


def kernel_pca(name, points, gamma):
    @benchmark(f"kernel PCA, {name}, 10 components", quality="10th eigenvalue", speedup=3)
    def build(quick):
        x = points()
        x = x[np.random.default_rng(0).permutation(len(x))[: 1000 if quick else 8000]]

        def ours():
            return kx.decomposition.kernel_pca(kx.kernels.Gaussian.from_gamma(gamma), x, 10)

        def peer():
            from sklearn.decomposition import KernelPCA

            return KernelPCA(10, kernel="rbf", gamma=gamma, eigen_solver="arpack").fit(x)

        return {
            "kernax": Entry(ours, lambda model: float(model.eigenvalues[-1])),
            "scikit-learn's ARPACK": Entry(peer, lambda model: float(model.eigenvalues_[-1])),
        }


def usps():
    split = data.load("usps")
    return np.concatenate([split["x_train"], split["x_test"]])


kernel_pca("magic 8,000 × 10", lambda: data.standardized(data.load("magic")["x"])[0], 0.1)
kernel_pca("usps 8,000 × 256", usps, 1 / 256)
