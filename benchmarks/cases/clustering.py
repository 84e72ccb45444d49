"""k-means, k-medoids and spectral clustering beside scikit-learn, faiss, ott and FasterPAM."""

import functools
import importlib
import warnings

import jax
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import OURS, Entry, benchmark

KEY = np.zeros(2, np.uint32)


def blobs(n, d, k, spread):
    """Points of unit variance about k centres, and their labels."""
    rng = np.random.default_rng(0)
    y, x = rng.integers(0, k, n), rng.standard_normal((n, d), np.float32)
    centers = spread * rng.standard_normal((k, d), np.float32)
    for start in range(0, n, 10**5):  # In blocks, to leave the peak memory to the fit.
        x[start : start + 10**5] += centers[y[start : start + 10**5]]
    return x, y


def rings(n):
    rng = np.random.default_rng(0)
    y, angles = np.arange(n) % 3, rng.uniform(0, 2 * np.pi, n)
    x = (1 + y)[:, None] * np.c_[np.cos(angles), np.sin(angles)] + 0.08 * rng.normal(size=(n, 2))
    return x.astype("f"), y


def real(name, n=None):
    parts = data.load(name)
    x, y = (np.concatenate([parts[f"{v}_train"], parts[f"{v}_test"]])[:n] for v in "xy")
    return x.astype("f"), y


def mean(values):
    return f"{np.mean(values):.5g}"


def scikit_learn(module="sklearn"):
    return importlib.import_module(f"{module}.cluster")


def faiss_inertia(x, k, centers=None, **options):
    import faiss

    model = faiss.Kmeans(x.shape[1], k, min_points_per_centroid=1, **options)
    model.train(x, init_centroids=centers)
    return model.assign(x)[0].sum(dtype=float)


def compile_ott(x, k):
    from ott.tools.k_means import k_means

    def fit(key, x):
        # Its tolerance is absolute. This is the one at which scikit-learn and kernax stop.
        return k_means(x, k, n_init=1, tol=1e-4 * x.var(axis=0).mean(), rng=key)

    return jax.jit(fit).lower(KEY, x).compile()


def lloyd_row(n, d, k):
    @benchmark(f"Lloyd, 10 steps, {n:,} × {d}, k = {k}", quality="inertia")
    def build(quick):
        x = blobs(n // 16 if quick else n, d, 1, 0)[0]

        def ours():
            with warnings.catch_warnings(action="ignore", category=kx.ConvergenceWarning):
                return kx.cluster.lloyd(x, x[:k], max_steps=10, tol=0).inertia

        def like_scikit_learn(module):
            return scikit_learn(module).KMeans(k, init=x[:k], max_iter=10, tol=0).fit(x).inertia_

        def with_faiss():
            return faiss_inertia(x, k, x[:k], niter=10, max_points_per_centroid=len(x))

        return {
            OURS: Entry(ours, mean),
            "scikit-learn": Entry(lambda: like_scikit_learn("sklearn"), mean),
            "intelex": Entry(lambda: like_scikit_learn("sklearnex"), mean, needs="sklearnex"),
            "faiss": Entry(with_faiss, mean, needs="faiss"),
        }


def kmeans_row(name, load, k, n_seeds):
    """Whole fits from one start, seeding and final labels included, at each peer's defaults."""

    def build(quick, max_steps, peers):
        x = load()[: 2 * k + 2500 if quick else None]
        by_ott = functools.cache(lambda: compile_ott(x, k))

        def ours(seed):
            with warnings.catch_warnings(action="ignore", category=kx.ConvergenceWarning):
                return kx.cluster.kmeans(np.uint32([0, seed]), x, k, max_steps=max_steps).inertia

        def like_scikit_learn(module):
            return lambda seed: scikit_learn(module).KMeans(k, random_state=seed).fit(x).inertia_

        def entry(fit, **options):
            return Entry(lambda: list(map(fit, range(1 if quick else n_seeds))), mean, **options)

        entries = {
            OURS: entry(ours),
            "scikit-learn": entry(like_scikit_learn("sklearn")),
            "intelex": entry(like_scikit_learn("sklearnex"), needs="sklearnex"),
            "faiss": entry(lambda seed: faiss_inertia(x, k, seed=seed), needs="faiss"),
            "ott": entry(
                lambda seed: by_ott()(np.uint32([0, seed]), x).error,
                prepare=by_ott,
                needs="ott",
                rehearse=False,
            ),
        }
        return {who: entries[who] for who in (OURS, *peers)}

    job = f"{name}, k = {k:,}, {n_seeds} seed{'s' * (n_seeds > 1)}"
    benchmark(f"k-means, {job}", quality="mean inertia")(
        lambda quick: build(quick, 300, ["scikit-learn", "intelex", "faiss", "ott"])
    )
    # faiss does not run to convergence. Ten steps end at about its inertia, or below.
    benchmark(f"k-means in 10 steps, {job}", quality="mean inertia")(
        lambda quick: build(quick, 10, ["faiss"])
    )


lloyd_row(524_288, 8, 32)
lloyd_row(131_072, 64, 256)
kmeans_row("blobs 100,000 × 2", lambda: blobs(100_000, 2, 100, 20)[0], 100, 2)
kmeans_row("shuttle 58,000 × 9", lambda: real("shuttle")[0], 8, 8)
kmeans_row("letter 20,000 × 16", lambda: real("letter")[0], 26, 8)
kmeans_row("blobs 16,000 × 32", lambda: blobs(16_000, 32, 1024, 1)[0], 1024, 1)
kmeans_row("usps 9,298 × 256", lambda: real("usps")[0], 64, 3)
kmeans_row("blobs 10,000 × 784", lambda: blobs(10_000, 784, 40, 0.2)[0], 10, 3)


@benchmark("k-means, 256 fits of 1,000 × 8 in one vmap, k = 8", quality="mean inertia", speedup=5)
def many_small_fits(quick):
    sets = blobs((16 if quick else 256) * 1000, 8, 8, 1.5)[0].reshape(-1, 1000, 8)
    keys = np.uint32([[0, seed] for seed in range(len(sets))])
    fit = jax.jit(jax.vmap(lambda key, x: kx.cluster.kmeans(key, x, 8)))

    def loop():
        means = scikit_learn().KMeans
        return [means(8, random_state=seed).fit(x).inertia_ for seed, x in enumerate(sets)]

    return {
        OURS: Entry(lambda: fit(keys, sets), lambda models: mean(models.inertia)),
        "scikit-learn loop": Entry(loop, mean),
    }


@benchmark("k-means, 10⁷ × 16, k = 16", quality="inertia", gigabytes=2.92)
def ten_million_rows(quick):
    x = blobs(10**5 if quick else 10**7, 16, 16, 2)[0]
    return {OURS: Entry(lambda: kx.cluster.kmeans(KEY, x, 16).inertia, mean)}


def kmedoids_row(n, k):
    @benchmark(f"k-medoids, letter {n:,} × 16, k = {k}, from points", quality="loss")
    def build(quick):
        x = real("letter", n // 8 if quick else n)[0]

        def peer():
            import kmedoids
            from sklearn.metrics import pairwise_distances

            # It is three times faster on a matrix in Fortran's order.
            return kmedoids.fasterpam(pairwise_distances(x).T, k, random_state=0).loss

        return {
            OURS: Entry(lambda: kx.cluster.kmedoids(KEY, x, k).loss, mean),
            "FasterPAM": Entry(peer, mean, needs="kmedoids"),
        }


kmedoids_row(5000, 10)
kmedoids_row(10_000, 100)


def agreement(y):
    def score(labels):
        from sklearn.metrics import adjusted_rand_score

        return adjusted_rand_score(y, np.asarray(labels))

    return score


def spectral_row(name, load, graph, options, solver, speedup):
    """`solver` is the fastest of scikit-learn's on this graph."""

    @benchmark(f"Spectral, {name}", quality="adjusted Rand index", speedup=speedup)
    def build(quick):
        x, y = load(1000 if quick else 8000)
        k = len(set(y))

        def peer():
            model = scikit_learn().SpectralClustering(k, eigen_solver=solver, random_state=0)
            with warnings.catch_warnings(action="ignore"):  # Of graphs with several components.
                return model.set_params(**options).fit(x).labels_

        return {
            OURS: Entry(lambda: kx.cluster.spectral(KEY, graph(x), k).labels, agreement(y)),
            f"scikit-learn, {solver}": Entry(peer, agreement(y)),
        }


def pendigits(n):
    x, y = real("pendigits", n)
    return x / 100, y


def gaussian(x):
    return kx.cluster.similarity_graph(kx.kernels.Gaussian.from_gamma(1.0), x)


def neighbors(x):
    return kx.cluster.neighbor_graph(x, 10)


NEIGHBORS = {"affinity": "nearest_neighbors", "n_neighbors": 11}  # It counts the point itself.
spectral_row("pendigits 8,000 × 16, Gaussian", pendigits, gaussian, {"gamma": 1.0}, "lobpcg", 3)
spectral_row("pendigits 8,000 × 16, 10 neighbours", pendigits, neighbors, NEIGHBORS, "arpack", 1.5)
spectral_row("rings 8,000 × 2, 10 neighbours", rings, neighbors, NEIGHBORS, "arpack", 1.5)


@benchmark("Spectral, rings 10⁶ × 2, 256 landmarks", quality="adjusted Rand index", gigabytes=1.02)
def a_million_vertices(quick):
    x, y = rings(10**4 if quick else 10**6)

    def fit():
        graph = kx.cluster.landmark_graph(KEY, kx.kernels.Gaussian(0.15), x, 256)
        return kx.cluster.spectral(KEY, graph, 3).labels

    return {OURS: Entry(fit, agreement(y))}
