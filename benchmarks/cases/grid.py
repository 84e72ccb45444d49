"""A cross-validation grid as one compiled call, beside scikit-learn's search on every core."""

import functools
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, Entry, benchmark
from benchmarks.smo import gaussian, smo

N_FOLDS = 5
CS = np.array([0.25, 1.0, 4.0, 16.0, 64.0])
LENGTHSCALES = np.array([0.5, 1.0, 2.0, 4.0, 8.0])


@jax.jit
def accuracies(x, y, cs, lengthscales, folds):
    """The held-out accuracy for each C, lengthscale and training mask."""

    def accuracy(c, lengthscale, train):
        kernel = kx.kernels.Gaussian(lengthscale)
        model = kx.svm.svc(kernel, x, y, C=c, weights=train, classes=[0, 1])
        held = jnp.flatnonzero(~train, size=len(y) // N_FOLDS)  # The folds are of one size.
        return jnp.mean(model.predict(x[held]) == y[held]), model.info

    over_folds = jax.vmap(accuracy, (None, None, 0))
    return jax.vmap(jax.vmap(over_folds, (None, 0, None)), (0, None, None))(cs, lengthscales, folds)


@jax.jit
def by_hand(x, y, cs, lengthscales, folds):
    """The same, with one stored matrix for each lengthscale. A `vmap` of these loops is slower."""

    def with_kernel(lengthscale):
        K = gaussian(x, x, 0.5 / lengthscale**2)

        def accuracy(c, train):
            beta, intercept = smo(K, y == 1, c * train)
            return jnp.mean((K @ beta + intercept > 0) == y, where=~train)

        return jax.lax.map(lambda c: jax.lax.map(lambda train: accuracy(c, train), folds), cs)

    return jax.lax.map(with_kernel, lengthscales).swapaxes(0, 1)


def magic(n):
    """A sample of its rows, sorted by class."""
    arrays = data.load("magic")
    rows = np.sort(np.random.default_rng(0).choice(len(arrays["y"]), n, replace=False))
    (x,), y = data.standardized(arrays["x"][rows]), arrays["y"][rows].astype(np.int32)
    return x, y


def synthetic(d, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d)).astype("f")
    target = x[:, 0] * x[:, 1] + x[:, 2:].sum(axis=1) / d**0.5 + 0.3 * rng.normal(size=n)
    return x, (target > 0).astype(np.int32)


def exit_in_order():
    """The harness terminates its processes, which would leave joblib's workers behind."""

    def stop(*_):
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown(kill_workers=True)
        sys.exit()

    signal.signal(signal.SIGTERM, stop)


def row(name, load, n):
    @benchmark(
        f"SVC grid, 5 folds × 5 C × 5 lengthscales, {name}",
        quality="best and mean accuracy",
        speedup={"GridSearchCV": 7},
    )
    def grid(quick):
        x, y = load(200 if quick else n)
        folds = np.arange(len(y))[None] % N_FOLDS != np.arange(N_FOLDS)[:, None]
        lengthscales = LENGTHSCALES * (x.shape[1] / 10) ** 0.5

        def search():
            from sklearn.model_selection import GridSearchCV
            from sklearn.svm import SVC

            values = {"C": CS, "gamma": 1 / (2 * lengthscales**2)}
            splits = [(np.flatnonzero(train), np.flatnonzero(~train)) for train in folds]
            return GridSearchCV(SVC(), values, cv=splits, n_jobs=-1, refit=False).fit(x, y)

        def summary(scores):
            return f"{np.max(scores):.4f}, {np.mean(scores):.4f}"

        return {
            "kernax": Entry(
                lambda: accuracies(x, y, CS, lengthscales, folds),
                lambda result: summary(np.mean(kx.check(result)[0], axis=2)),
            ),
            "GridSearchCV": Entry(
                search, lambda found: summary(found.cv_results_["mean_test_score"]), exit_in_order
            ),
            BY_HAND: Entry(
                lambda: by_hand(x, y, CS, lengthscales, folds),
                lambda scores: summary(np.mean(scores, axis=2)),
            ),
        }


row("magic 2,000 × 10", magic, 2000)
row("synthetic 1,500 × 120", functools.partial(synthetic, 120), 1500)
row("synthetic 1,000 × 200", functools.partial(synthetic, 200), 1000)
