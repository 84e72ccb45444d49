"""k-means, k-medoids and spectral clustering beside scikit-learn, faiss and other specialists."""

import functools
import importlib
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, OURS, Entry, benchmark

KEY = np.zeros(2, np.uint32)


def blobs(n, d, k, spread):
    """Points of unit variance about k centres, and their labels."""
    rng = np.random.default_rng(0)
    y, x = rng.integers(0, k, n), rng.standard_normal((n, d), np.float32)
    centers = spread * rng.standard_normal((k, d), np.float32)
    for start in range(0, n, 10**5):  # In blocks, to leave the peak memory to the fit.
        x[start : start + 10**5] += centers[y[start : start + 10**5]]
    return x, y


def unit_vectors(n, d):
    """Like embeddings: the variance along the i-th of some random axes falls as 1 / i."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d), np.float32) * np.arange(1, d + 1, dtype="f") ** -0.5
    x = x @ np.linalg.qr(rng.standard_normal((d, d)))[0].astype("f")
    return x / np.linalg.norm(x, axis=1, keepdims=True)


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


def quietly(fit, *arguments, **options):
    """The inertia of a fit that is meant to stop early."""
    with warnings.catch_warnings(action="ignore", category=kx.ConvergenceWarning):
        return fit(*arguments, **options).inertia


def nearest_by_hand(x, centers):
    return jnp.argmin(jnp.sum(centers**2, axis=1) - 2 * x @ centers.T, axis=1)


@jax.jit
def lloyd_by_hand(x, centers, max_steps):
    def step(state):
        i, centers, labels, _ = state
        counts = jnp.bincount(labels, length=len(centers))[:, None]
        means = jax.ops.segment_sum(x, labels, len(centers)) / counts
        centers = jnp.where(counts > 0, means, centers)
        new = nearest_by_hand(x, centers)
        return i + 1, centers, new, jnp.any(new != labels)

    start = 0, centers, nearest_by_hand(x, centers), True
    _, centers, labels, _ = jax.lax.while_loop(lambda s: s[3] & (s[0] < max_steps), step, start)
    return jnp.sum((x - centers[labels]) ** 2)


@functools.partial(jax.jit, static_argnums=2)
def kmeans_by_hand(key, x, k):
    def seed(gaps, key):
        center = jax.random.choice(key, x, p=gaps / gaps.sum())
        return jnp.minimum(gaps, jnp.sum((x - center) ** 2, axis=1)), center

    centers = jax.lax.scan(seed, jnp.full(len(x), 1e30), jax.random.split(key, k))[1]
    return lloyd_by_hand(x, centers, 300)


def lloyd_row(n, d, k):
    @benchmark(f"Lloyd, 10 steps, {n:,} × {d}, k = {k}", quality="inertia")
    def build(quick):
        x = blobs(n // 16 if quick else n, d, 1, 0)[0]

        def ours():
            return quietly(kx.cluster.lloyd, x, x[:k], max_steps=10, tol=0)

        def like_scikit_learn(module):
            return scikit_learn(module).KMeans(k, init=x[:k], max_iter=10, tol=0).fit(x).inertia_

        def with_faiss():
            return faiss_inertia(x, k, x[:k], niter=10, max_points_per_centroid=len(x))

        return {
            OURS: Entry(ours, mean),
            "scikit-learn": Entry(lambda: like_scikit_learn("sklearn"), mean),
            "intelex": Entry(lambda: like_scikit_learn("sklearnex"), mean, needs="sklearnex"),
            "faiss": Entry(with_faiss, mean, needs="faiss"),
            BY_HAND: Entry(lambda: lloyd_by_hand(x, x[:k], 10), mean),
        }


def kmeans_row(name, load, k, n_seeds, *, large=False):
    """Whole fits from one start, seeding and final labels included, at each peer's defaults."""

    def build(quick, peers, **options):
        x = load()[: 2 * k + 2500 if quick else None]
        by_ott = functools.cache(lambda: compile_ott(x, k))

        def ours(seed):
            return quietly(kx.cluster.kmeans, np.uint32([0, seed]), x, k, **options)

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
    if large:  # The other peers take too long, and faiss does not run to convergence.
        benchmark(f"k-means to convergence, {job}", quality="inertia", speedup={"faiss": None})(
            lambda quick: build(quick, ["faiss"])
        )
    else:
        benchmark(f"k-means, {job}", quality="mean inertia")(
            lambda quick: build(quick, ["scikit-learn", "intelex", "faiss", "ott"])
        )
    # The manual's setting for speed, which ends at faiss's inertia or below.
    benchmark(f"k-means on a sample, {job}", quality="mean inertia")(
        lambda quick: build(quick, ["faiss"], sample_size=512 * k, max_steps=8)
    )


lloyd_row(524_288, 8, 32)
lloyd_row(131_072, 64, 256)
kmeans_row("blobs 100,000 × 2", lambda: blobs(100_000, 2, 100, 20)[0], 100, 2)
kmeans_row("shuttle 58,000 × 9", lambda: real("shuttle")[0], 8, 8)
kmeans_row("letter 20,000 × 16", lambda: real("letter")[0], 26, 8)
kmeans_row("blobs 16,000 × 32", lambda: blobs(16_000, 32, 1024, 1)[0], 1024, 1)
kmeans_row("usps 9,298 × 256", lambda: real("usps")[0], 64, 3)
kmeans_row("blobs 10,000 × 784", lambda: blobs(10_000, 784, 40, 0.2)[0], 10, 3)
kmeans_row("blobs 200,000 × 128", lambda: blobs(200_000, 128, 1000, 0.5)[0], 256, 1, large=True)
kmeans_row("unit vectors 60,000 × 384", lambda: unit_vectors(60_000, 384), 512, 1, large=True)


@benchmark("k-means from random rows, unit vectors 60,000 × 384, k = 512", quality="inertia")
def rough_codebook(quick):
    """Training and labelling. SuperKMeans too starts from random rows, and trains on a sample."""
    x, k = (unit_vectors(4000, 384), 32) if quick else (unit_vectors(60_000, 384), 512)

    def ours():
        return quietly(kx.cluster.kmeans, KEY, x, k, init="forgy", sample_size=48 * k, max_steps=3)

    def peer():
        from superkmeans import SuperKMeans

        model = SuperKMeans(k, x.shape[1])
        centers = model.train(x)
        return centers, model.assign(x, centers)  # Faster here than `assign_training_points`.

    def inertia(found):
        return mean(np.sum((x - found[0][found[1]]) ** 2, dtype=float))

    return {OURS: Entry(ours, mean), "SuperKMeans": Entry(peer, inertia, needs="superkmeans")}


@benchmark("k-means, 500 × 10, k = 8, from 16 keys", quality="mean inertia")
def small_fits(quick):
    x, keys = blobs(500, 10, 8, 1.5)[0], np.uint32([[0, seed] for seed in range(16)])

    def peer():
        return [scikit_learn().KMeans(8, random_state=seed).fit(x).inertia_ for _, seed in keys]

    return {
        OURS: Entry(lambda: [kx.cluster.kmeans(key, x, 8).inertia for key in keys], mean),
        "scikit-learn": Entry(peer, mean),
        BY_HAND: Entry(lambda: [kmeans_by_hand(key, x, 8) for key in keys], mean),
    }


@benchmark(
    "k-means, 256 fits of 1,000 × 8 in one vmap, k = 8",
    quality="mean inertia",
    speedup={"scikit-learn loop": 5},
)
def many_small_fits(quick):
    sets = blobs((16 if quick else 256) * 1000, 8, 8, 1.5)[0].reshape(-1, 1000, 8)
    keys = np.uint32([[0, seed] for seed in range(len(sets))])
    fit = jax.jit(jax.vmap(lambda key, x: kx.cluster.kmeans(key, x, 8)))
    by_hand = jax.jit(jax.vmap(lambda key, x: kmeans_by_hand(key, x, 8)))

    def loop():
        means = scikit_learn().KMeans
        return [means(8, random_state=seed).fit(x).inertia_ for seed, x in enumerate(sets)]

    return {
        OURS: Entry(lambda: fit(keys, sets), lambda models: mean(models.inertia)),
        "scikit-learn loop": Entry(loop, mean),
        BY_HAND: Entry(lambda: by_hand(keys, sets), mean),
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
