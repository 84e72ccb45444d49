"""Support vector machines beside LIBSVM, through scikit-learn, and scikit-learn-intelex."""

import functools
import importlib
import importlib.util

import jax
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, Entry, benchmark
from benchmarks.smo import gaussian, smo


def split(name, *, scale=True, rows=None):
    arrays = data.load(name)
    x, new = arrays["x_train"][:rows], arrays["x_test"]
    x, new = data.range_scaled(x, new) if scale else (x.astype("f"), new.astype("f"))
    return x, arrays["y_train"][:rows], new, arrays["y_test"]


def magic():
    """All of its rows are fitted, so its accuracy is on training rows."""
    arrays = data.load("magic")
    (x,), y = data.standardized(arrays["x"]), arrays["y"]
    return x, y, x[::4], y[::4]


def california():
    arrays = data.load("california_housing")
    held, y = np.arange(len(arrays["y"])) % 5 == 0, arrays["y"] / 1e5
    x, new = data.standardized(arrays["x"][~held], arrays["x"][held])
    return x, y[~held], new, y[held]


def synthetic(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n + 4000, 16)).astype("f")
    y = x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * rng.normal(size=len(x)) > 0
    return x[:n], y[:n], x[n:], y[n:]


def blobs():
    """They overlap so much that most rows are support vectors."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=5500)
    x = (0.3 * rng.normal(size=(10, 784))[y] + rng.normal(size=(5500, 784))).astype("f")
    return x[:5000], y[:5000], x[5000:], y[5000:]


def contest(load, quick, machine, gamma, options):
    """Our fit, the peers' fits, the new points, and the score of predictions for them."""
    x, y, new, expected = load()
    if quick:
        x, y, new, expected = x[::20], y[::20], new[::20], expected[::20]

    def ours():
        return getattr(kx.svm, machine)(kx.kernels.Gaussian.from_gamma(gamma), x, y, **options)

    def peer(package):
        svm = importlib.import_module(f"{package}.svm")
        return getattr(svm, machine.upper())(gamma=gamma, cache_size=1000, **options).fit(x, y)

    def score(predicted):
        if machine == "svr":
            return float(np.sqrt(np.mean((predicted - expected) ** 2)))
        return float(np.mean(predicted == expected))

    peers = {
        name: functools.partial(peer, package)
        for name, package in {"LIBSVM": "sklearn", "intelex": "sklearnex"}.items()
        if importlib.util.find_spec(package)
    }
    return ours, peers, new, score


def rows(
    name, load, gamma, *, machine="svc", speedup=None, gigabytes=None, predict=False, **options
):
    quality = "RMSE" if machine == "svr" else "accuracy"

    targets = speedup and {"LIBSVM": speedup, "intelex": 1}

    @benchmark(
        f"{machine.upper()} fit, {name}", quality=quality, speedup=targets, gigabytes=gigabytes
    )
    def fit(quick):
        ours, peers, new, score = contest(load, quick, machine, gamma, options)
        fits = {"kernax": ours} | (peers if speedup else {})
        return {
            who: Entry(run, lambda model: score(model.predict(new))) for who, run in fits.items()
        }

    def prediction(quick):
        ours, peers, new, score = contest(load, quick, machine, gamma, options)
        models = {who: functools.cache(fit) for who, fit in ({"kernax": ours} | peers).items()}
        return {
            who: Entry(lambda model=model: model().predict(new), score, prepare=model)
            for who, model in models.items()
        }

    if predict:
        benchmark(
            f"{machine.upper()} predict, {name}",
            quality=quality,
            speedup={"LIBSVM": 15, "intelex": 1},
        )(prediction)


rows("magic 19,020 × 10", magic, 0.1, C=10, speedup=4)
rows("a9a 20,000 × 123", lambda: split("a9a", scale=False, rows=20_000), 1 / 123, C=1, speedup=4)
rows("letter 16,000 × 16, 26 classes", lambda: split("letter"), 4, C=16, speedup=2, predict=True)
rows("shuttle 43,500 × 9, 7 classes", lambda: split("shuttle"), 8, C=2048, speedup=2)
rows("usps 7,291 × 256, 10 classes", lambda: split("usps", scale=False), 1 / 128, C=10, speedup=4)
rows("synthetic 5,000 × 784, 10 classes", blobs, 1 / 784, speedup=4)
rows("California 16,512 × 8", california, 0.5, machine="svr", epsilon=0.2, speedup=2, predict=True)
for n in (10_000, 50_000, 100_000):
    rows(f"synthetic {n:,} × 16", functools.partial(synthetic, n), 1 / 32, gigabytes=1.5)


@benchmark("SVC fit and predict, synthetic 500 × 16", quality="accuracy")
def small(_quick):
    x, y, new, expected = synthetic(500)
    new, expected, gamma, C = new[:500], expected[:500], 1 / 32, 10.0

    @jax.jit
    def by_hand(x, y, new, gamma, C):
        beta, intercept = smo(gaussian(x, x, gamma), y, C)
        return gaussian(new, x, gamma) @ beta + intercept > 0

    def score(predicted):
        return float(np.mean(np.asarray(predicted) == expected))

    kernel = kx.kernels.Gaussian.from_gamma(gamma)
    return {
        "kernax": Entry(lambda: kx.svm.svc(kernel, x, y, C=C).predict(new), score),
        BY_HAND: Entry(lambda: by_hand(x, y, new, gamma, C), score),
    }
