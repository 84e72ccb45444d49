"""Past one dense array: large Gaussian processes, sparse rows, files and neighbours."""

import resource
import tempfile
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, OURS, Entry, benchmark, check

KEY = np.zeros(2, np.uint32)
LOGS = np.log([1.0, *[2.0] * 8, 0.1])  # The amplitude, a lengthscale for each feature, the noise.


def waves(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 8), np.float32)
    return x, (np.sin(x[:, :3].sum(axis=1)) + 0.3 * rng.normal(size=n)).astype("f")


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


@jax.jit
@jax.value_and_grad
def bound(parameters, x, y):
    values, inducing = jnp.exp(parameters[0]), parameters[1]
    kernel = values[0] * kx.kernels.Gaussian(values[1:-1])
    model = kx.regression.sparse_gaussian_process(kernel, x, y, inducing, noise=values[-1])
    return model.log_marginal_likelihood


def value(result):
    return f"{float(result[0]):.6g}"


@benchmark("Sparse GP's bound and its gradient, 100,000 × 8, 512 inducing points", quality="bound")
def sparse_process(quick):
    x, y = waves(5000 if quick else 100_000)
    inducing, compiled = x[: 64 if quick else 512], []

    def prepare_gpjax():
        import equinox
        import gpjax

        kernel = gpjax.kernels.RBF(lengthscale=jnp.full(8, 2.0))
        prior = gpjax.gps.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Zero())
        model = gpjax.variational_families.CollapsedVariationalGaussian(
            prior * gpjax.likelihoods.Gaussian(0.1**0.5), jnp.asarray(inducing)
        )
        step = equinox.filter_jit(equinox.filter_value_and_grad(gpjax.objectives.collapsed_elbo))
        rows = gpjax.Dataset(jnp.asarray(x), jnp.asarray(y)[:, None])
        compiled.append(lambda: step(model, rows))

    return {
        OURS: Entry(lambda: bound((LOGS, inducing), x, y), value),
        "GPJax": Entry(lambda: compiled[0](), value, prepare_gpjax, needs="gpjax"),
    }


@check("Sparse GP's bound and its gradient, 1,000,000 × 8, 512 inducing points", target="2 GB")
def million_rows(quick):
    x, y = waves(10_000 if quick else 10**6)
    start = time.perf_counter()
    found = jax.block_until_ready(bound((LOGS, x[:512]), x, y))
    seconds, peak = time.perf_counter() - start, peak_gigabytes()
    return f"{peak:.2f} GB, {seconds:.0f} s", peak < 2 and bool(np.isfinite(found[0]))


@benchmark(
    "Iterative GP's likelihood and its gradient, 16,000 × 8", quality="likelihood", gigabytes=1.5
)
def iterative_process(quick):
    x, y = waves(1000 if quick else 16_000)

    @jax.jit
    @jax.value_and_grad
    def ours(logs, x, y):
        values = jnp.exp(logs)
        kernel = values[0] * kx.kernels.Gaussian(values[1:-1])
        model = kx.regression.iterative_gaussian_process(KEY, kernel, x, y, noise=values[-1])
        return model.log_marginal_likelihood

    def peer():
        import gpytorch
        import torch

        kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=8))
        likelihood = gpytorch.likelihoods.GaussianLikelihood()
        kernel.outputscale, kernel.base_kernel.lengthscale, likelihood.noise = 1.0, 2.0, 0.1
        prior = gpytorch.distributions.MultivariateNormal(
            torch.zeros(len(x)), kernel(torch.tensor(x))
        )
        found = likelihood(prior).log_prob(torch.tensor(y))
        found.backward()
        return (found.item(),)

    return {
        OURS: Entry(lambda: ours(LOGS, x, y), value),
        "GPyTorch": Entry(peer, value, needs="gpytorch"),
    }


class Prior(kx.Record):
    kernel: kx.kernels.Kernel
    noise: float = kx.positive()


@check(
    "California housing, a sparse GP tuned with a lengthscale for each feature",
    target="2 GB, 180 s, a lower RMSE than with one lengthscale, 93% to 97% covered",
)
def housing(quick):
    table = data.load("california_housing")
    test, y = np.arange(len(table["y"])) % 5 == 0, table["y"] / 1e5
    x, new = data.standardized(table["x"][~test], table["x"][test])
    y, truth = y[~test] - y[~test].mean(), y[test] - y[~test].mean()
    x, y = (x[::10], y[::10]) if quick else (x, y)

    def scores(lengthscale):
        inducing = kx.cluster.kmeans(KEY, x, 32 if quick else 512).centers

        def fit(p):
            return kx.regression.sparse_gaussian_process(p.kernel, x, y, inducing, noise=p.noise)

        start = Prior(1.0 * kx.kernels.Gaussian(lengthscale), 0.3)
        model = fit(kx.tune(lambda p: -fit(p).log_marginal_likelihood, start).params)
        misses = np.asarray(truth - model.predict(new))
        return np.mean(misses**2) ** 0.5, np.mean(
            misses**2 < 1.96**2 * (model.variance(new) + model.noise)
        )

    start = time.perf_counter()
    error, covered = scores(np.ones(8))
    seconds, peak, single = time.perf_counter() - start, peak_gigabytes(), scores(1.0)[0]
    text = f"{peak:.2f} GB, {seconds:.0f} s, RMSE {error:.4f} against {single:.4f}, "
    text += f"{covered:.1%} covered"
    return text, peak < 2 and seconds < 180 and error < single and 0.93 <= covered <= 0.97


def documents(n, d):
    """Rows of length 1 with 100 entries, as of texts: a word's frequency falls as 1 / its rank."""
    rng = np.random.default_rng(0)
    drawn = np.exp(rng.uniform(0, np.log(d), (n, 400))).astype(np.int32)
    columns = np.array([rng.permutation(np.unique(row))[:100] for row in drawn])
    values = np.log1p(columns) * rng.uniform(0.5, 1.5, columns.shape)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    ends = 100 * np.arange(n + 1, dtype=np.int32)
    x = scipy.sparse.csr_matrix((values.ravel().astype("f"), columns.ravel(), ends), (n, d))
    x.sort_indices()
    return x, x @ rng.normal(size=d) + 0.1 * rng.normal(size=n) > 0


def sparse_svc(name, kernel, options):
    @benchmark(
        f"SVC on sparse rows, {name}, 20,000 × 100,000, 100 entries a row",
        quality="first decisions",
        speedup={"scikit-learn": 3, "LinearSVC": None},
        gigabytes=1.5,
    )
    def build(quick):
        x, y = documents(1000 if quick else 20_000, 100_000)

        def decisions(model):
            return " ".join(f"{v:.3f}" for v in model.decision_function(x[:100])[[0, 5, 9],])

        def peer(cls, **options):
            import sklearn.svm

            return getattr(sklearn.svm, cls)(**options).fit(x, y)

        entries = {
            OURS: Entry(lambda: kx.svm.svc(kernel, x, y), decisions),
            "scikit-learn": Entry(lambda: peer("SVC", cache_size=1000, **options), decisions),
        }
        linear = Entry(lambda: peer("LinearSVC", loss="hinge", max_iter=10**4), decisions)
        return entries | ({"LinearSVC": linear} if name == "linear" else {})


sparse_svc("linear", kx.kernels.Linear(), {"kernel": "linear"})
sparse_svc("Gaussian", kx.kernels.Gaussian.from_gamma(1), {"gamma": 1})


def write_blobs(path, n, k=256):
    """Half floats about k centres, sorted by cluster."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((k, 128), np.float32)
    with open(path, "wb") as file:
        for start in range(0, n, 10**5):
            labels = np.arange(start, min(n, start + 10**5)) * k // n
            rows = centers[labels] + rng.standard_normal((len(labels), 128), np.float32)
            rows.astype(np.float16).tofile(file)
    return np.memmap(path, np.float16, "r", shape=(n, 128))


@check(
    "k-means on a float16 file of 10,000,000 × 128, k = 256", target="1 GB beside the page cache"
)
def large_file(quick):
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.01):
            lines = Path("/proc/self/status").read_text().splitlines()
            sizes.extend(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))

    with tempfile.TemporaryDirectory() as folder:
        x = write_blobs(Path(folder, "x"), 10**5 if quick else 10**7)
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        model = kx.cluster.kmeans(KEY, x, 256)
        seconds = time.perf_counter() - start
    done.set()
    peak = max(sizes) * 1024 / 1e9
    return f"{peak:.2f} GB, {seconds:.0f} s, {model.info.steps + 1} passes", peak < 1


@benchmark(
    "k-means from a float16 file, 1,000,000 × 128, k = 256",
    quality="inertia",
    speedup={"in memory": 1 / 1.5},
)
def file_against_memory(quick):
    held = []

    def write(load):
        with tempfile.NamedTemporaryFile() as file:  # The map outlives the name.
            held.append(load(write_blobs(file.name, 10**5 if quick else 10**6)))

    def fit():
        return kx.cluster.kmeans(KEY, held[0], 256).inertia

    return {
        OURS: Entry(fit, float, lambda: write(lambda x: x)),
        "in memory": Entry(fit, float, lambda: write(lambda x: np.array(x, np.float32))),
    }


@benchmark("Nearest 10 of 200,000 × 128, for 10,000 queries", quality="sum of the indices")
def neighbours(quick):
    rng = np.random.default_rng(0)
    m, n = (500, 10_000) if quick else (10_000, 200_000)
    queries, x = (rng.standard_normal((size, 128), np.float32) for size in (m, n))

    def flat_index():
        import faiss

        index = faiss.IndexFlatL2(128)
        index.add(x)
        return index.search(queries, 10)[1]

    @jax.jit
    def by_hand(queries, x):
        norms = jnp.sum(x**2, axis=1)
        return jax.lax.map(
            lambda q: jax.lax.top_k(2 * x @ q - norms, 10)[1], queries, batch_size=250
        )

    def total(indices):
        return str(np.sum(np.asarray(indices), dtype=np.int64))

    return {
        OURS: Entry(lambda: kx.cluster.nearest(queries, x, 10).indices, total),
        "faiss": Entry(flat_index, total, needs="faiss"),
        BY_HAND: Entry(lambda: by_hand(queries, x), total),
    }
