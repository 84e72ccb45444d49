"""Kernel PCA, exact and of low rank, and a small spectral clustering."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, Entry, benchmark


def gaussian(x, y, gamma):
    return jnp.exp(gamma * (2 * x @ y.T - jnp.sum(x**2, axis=1)[:, None] - jnp.sum(y**2, axis=1)))


def magic():
    return data.standardized(data.load("magic")["x"])[0]


def some(x, n):
    return x[np.random.default_rng(0).permutation(len(x))[:n]]


@benchmark("kernel PCA and transform, magic 500 × 10, 5 components", quality="mean magnitude")
def small_kernel_pca(quick):
    x, new = np.split(some(magic(), 200 if quick else 1000).astype("f"), 2)

    def ours():
        model = kx.decomposition.kernel_pca(kx.kernels.Gaussian.from_gamma(0.1), x, 5)
        return model.transform(new)

    @jax.jit
    def by_hand(x, new):
        gram = gaussian(x, x, 0.1)
        means = gram.mean(axis=0)
        values, vectors = jnp.linalg.eigh(gram - means - means[:, None] + means.mean())
        return (gaussian(new, x, 0.1) - means) @ (vectors[:, :-6:-1] / jnp.sqrt(values[:-6:-1]))

    def size(coordinates):
        return float(np.abs(coordinates).mean())

    return {"kernax": Entry(ours, size), BY_HAND: Entry(lambda: by_hand(x, new), size)}


@benchmark("Spectral, pendigits 500 × 16, Gaussian", quality="adjusted Rand index")
def small_spectral(quick):
    split, n, key = data.load("pendigits"), 200 if quick else 500, np.zeros(2, np.uint32)
    x, y = split["x_train"][:n].astype("f") / 100, split["y_train"][:n]

    def ours():
        graph = kx.cluster.similarity_graph(kx.kernels.Gaussian.from_gamma(1.0), x)
        return kx.cluster.spectral(key, graph, 10).labels

    @jax.jit
    def by_hand(key, x):
        """With ten starts of k-means, as ours has, of 20 steps each."""
        edges = gaussian(x, x, 1.0) * (1 - jnp.eye(n))
        scales = jax.lax.rsqrt(edges.sum(axis=1))
        z = jnp.linalg.eigh(scales[:, None] * edges * scales)[1][:, -10:]
        z /= jnp.linalg.norm(z, axis=1, keepdims=True)

        def lloyd(centers, _):
            distances = jnp.sum((z[:, None] - centers) ** 2, axis=2)
            members = jax.nn.one_hot(distances.argmin(axis=1), 10)
            return members.T @ z / jnp.maximum(members.sum(axis=0), 1)[:, None], distances

        starts = z[jax.random.randint(key, (10, 10), 0, n)]
        distances = jax.vmap(lambda start: jax.lax.scan(lloyd, start, length=20)[1][-1])(starts)
        return distances[distances.min(axis=2).sum(axis=1).argmin()].argmin(axis=1)

    def peer():
        from sklearn.cluster import SpectralClustering

        return SpectralClustering(10, gamma=1.0, random_state=0).fit(x).labels_

    def agreement(labels):
        return float(kx.cluster.adjusted_rand_index(y, labels))

    return {
        "kernax": Entry(ours, agreement),
        BY_HAND: Entry(lambda: by_hand(key, x), agreement),
        "scikit-learn": Entry(peer, agreement),
    }


def kernel_pca(name, points, gamma):
    @benchmark(f"kernel PCA, {name}, 10 components", quality="10th eigenvalue", speedup=4)
    def build(quick):
        x = some(points(), 1000 if quick else 8000)

        def ours():
            return kx.decomposition.kernel_pca(kx.kernels.Gaussian.from_gamma(gamma), x, 10)

        def peer():
            from sklearn.decomposition import KernelPCA

            # At our tolerance. The randomised solver is slower, even where it is less accurate.
            return KernelPCA(10, kernel="rbf", gamma=gamma, eigen_solver="arpack", tol=1e-4).fit(x)

        return {
            "kernax": Entry(ours, lambda model: float(model.eigenvalues[-1])),
            "scikit-learn's ARPACK": Entry(peer, lambda model: float(model.eigenvalues_[-1])),
        }


def usps():
    split = data.load("usps")
    return np.concatenate([split["x_train"], split["x_test"]])


kernel_pca("magic 8,000 × 10", magic, 0.1)
kernel_pca("usps 8,000 × 256", usps, 1 / 256)


@benchmark("Nyström PCA, 1,000,000 × 16, 256 centres", quality="10th eigenvalue", gigabytes=1.5)
def nystrom_pca(quick):
    x = np.random.default_rng(0).standard_normal((10_000 if quick else 10**6, 16), np.float32)
    x *= np.linspace(1.5, 0.5, 16, dtype=np.float32)[None]

    def ours():
        kernel = kx.kernels.Gaussian.from_gamma(1 / 32)
        return kx.decomposition.nystrom_pca(jax.random.key(0), kernel, x, 10, 256)

    def peer():
        from sklearn.decomposition import PCA
        from sklearn.kernel_approximation import Nystroem

        features = Nystroem(gamma=1 / 32, n_components=256, random_state=0).fit_transform(x)
        return np.sum(PCA(10).fit_transform(features)[:, -1] ** 2, dtype=float)

    return {
        "kernax": Entry(ours, lambda model: float(model.eigenvalues[-1])),
        "scikit-learn's Nystroem and PCA": Entry(peer, float),
    }
