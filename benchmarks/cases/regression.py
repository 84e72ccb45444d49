"""Kernel ridge regression beside scikit-learn, which gets float32 too."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks.cases.gaussian_process import gaussian
from benchmarks.cases.svm import california
from benchmarks.harness import BY_HAND, Entry, benchmark

N_CENTERS, GAMMA, RIDGE = 2000, 1 / 32, 1.0


def entries(fits, new, expected):
    def error(model):
        return float(np.sqrt(np.mean((np.asarray(model.predict(new)) - expected) ** 2)))

    return {who: Entry(fit, error) for who, fit in fits.items()}


@benchmark("Kernel ridge, California 16,512 × 8", quality="RMSE", speedup=3, gigabytes=1.5)
def exact(quick):
    x, y, new, expected = (part[:: 20 if quick else 1].astype("f") for part in california())

    def ours():
        return kx.regression.kernel_ridge(kx.kernels.Gaussian.from_gamma(0.5), x, y, ridge=0.1)

    def peer():
        from sklearn.kernel_ridge import KernelRidge

        return KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(x, y)

    return entries({"kernax": ours, "scikit-learn": peer}, new, expected)


@jax.jit
def ridge_by_hand(x, y, new):
    factor = jax.scipy.linalg.cho_factor(gaussian(x, x) + 0.1 * jnp.eye(len(x)))
    return gaussian(new, x) @ jax.scipy.linalg.cho_solve(factor, y)


def dense_row(n):
    @benchmark(f"Kernel ridge and predict, California {n:,} × 8", quality="RMSE")
    def fit_and_predict(quick):
        x, y, new, expected = (part.astype("f") for part in california())
        rows = np.random.default_rng(0).permutation(len(x))[: 100 if quick else n]
        x, y, new, expected = x[rows], y[rows], new[::20], expected[::20]

        def ours():
            return kx.regression.kernel_ridge(kx.kernels.Gaussian(), x, y, ridge=0.1).predict(new)

        def error(predicted):
            return float(np.sqrt(np.mean((predicted - expected) ** 2)))

        peer = Entry(lambda: ridge_by_hand(x, y, new), error)
        return {"kernax": Entry(ours, error), BY_HAND: peer}


dense_row(500)
dense_row(4000)


def nystrom(n, quick, *, with_peer):
    n, m = (2000, 50) if quick else (n, N_CENTERS)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n + 4000, 16), "f")
    y = x[:, 0] * x[:, 1] + np.sin(x[:, 2]) + 0.3 * rng.standard_normal(len(x), "f")

    def ours():
        key, kernel = jax.random.key(0), kx.kernels.Gaussian.from_gamma(GAMMA)
        return kx.regression.nystrom_ridge(key, kernel, x[:n], y[:n], m, ridge=RIDGE)

    def peer():
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline

        features = Nystroem(gamma=GAMMA, n_components=m, random_state=0)
        ridge = Ridge(RIDGE, fit_intercept=False, copy_X=False)
        return make_pipeline(features, ridge).fit(x[:n], y[:n])

    return entries({"kernax": ours} | ({"scikit-learn": peer} if with_peer else {}), x[n:], y[n:])


@benchmark("Nyström ridge, 200,000 × 16, 2,000 centres", quality="RMSE", speedup=2)
def many_rows(quick):
    return nystrom(200_000, quick, with_peer=True)


@benchmark("Nyström ridge, 1,000,000 × 16, 2,000 centres", quality="RMSE", gigabytes=2)
def million_rows(quick):
    return nystrom(1_000_000, quick, with_peer=False)
