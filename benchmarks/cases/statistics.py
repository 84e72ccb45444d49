"""Permutation tests and density estimates."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

import kernax as kx
from benchmarks.cases.gaussian_process import gaussian
from benchmarks.harness import BY_HAND, Entry, benchmark

LENGTHSCALE = 8**0.5
# By hand, 1,000 values of HSIC are slow. It computes 100, and its time is scaled up.
SHORTENED = 10


def shuffles(key, n, count):
    """The identity first."""
    drawn = jax.vmap(lambda key: jax.random.permutation(key, n))(jax.random.split(key, count - 1))
    return jnp.vstack([jnp.arange(n), drawn])


@jax.jit
def mmd_test_by_hand(key, x, y):
    """For samples of one size, whose biased and unbiased statistics rank alike."""
    z = jnp.vstack([x, y]) / LENGTHSCALE
    signs = jnp.where(shuffles(key, len(z), 1000) < len(x), 1 / len(x), -1 / len(y))
    statistics = jnp.sum(signs @ gaussian(z, z) * signs, axis=1)
    return jnp.mean(statistics >= statistics[0])


@jax.jit
def hsic_test_by_hand(key, x, y):
    of_x, of_y = (gaussian(z / LENGTHSCALE, z / LENGTHSCALE) for z in (x, y))
    of_x += of_x.mean() - of_x.mean(axis=0) - of_x.mean(axis=1)[:, None]
    orders = shuffles(key, len(x), 1000 // SHORTENED)
    statistics = jax.lax.map(lambda order: jnp.sum(of_x * of_y[order][:, order]), orders)
    return jnp.mean(statistics >= statistics[0])


@jax.jit
def kde_by_hand(x, new):
    (n, d), root = x.shape, jnp.linalg.cholesky(jnp.cov(x.T))
    root *= n ** (-1 / (d + 4))
    x, new = (jax.scipy.linalg.solve_triangular(root, z.T, lower=True).T for z in (x, new))
    sums = jax.lax.map(lambda rows: gaussian(rows, x).mean(axis=1), new.reshape(-1, 200, d))
    return jnp.log(sums.ravel()) - jnp.log(jnp.diag(root) * (2 * np.pi) ** 0.5).sum()


@benchmark("MMD test, 2,000 × 8 pooled, 999 permutations", quality="p-value")
def mmd_test(quick):
    x, y = np.random.default_rng(0).normal(size=(2, 100 if quick else 1000, 8)).astype("f")
    y, kernel = 1.2 * y, kx.kernels.Gaussian(LENGTHSCALE)
    return {
        "kernax": Entry(lambda: kx.stats.mmd_test(jax.random.key(0), kernel, x, y).p_value, float),
        BY_HAND: Entry(lambda: mmd_test_by_hand(jax.random.key(0), x, y), float),
    }


@benchmark("HSIC test, 2,000 × 8, 999 permutations", quality="p-value")
def hsic_test(quick):
    x, y = np.random.default_rng(0).normal(size=(2, 200 if quick else 2000, 8)).astype("f")
    y, kernel = x * y, kx.kernels.Gaussian(LENGTHSCALE)

    def ours():
        return kx.stats.hsic_test(jax.random.key(0), kernel, kernel, x, y).p_value

    return {
        "kernax": Entry(ours, float),
        BY_HAND: Entry(lambda: hsic_test_by_hand(jax.random.key(0), x, y), float, scale=SHORTENED),
    }


@benchmark(
    "KDE, 20,000 × 20,000 × 8",
    quality="largest error in log density",
    speedup={"SciPy": 5, "scikit-learn": 5},
)
def kde(quick):
    x, new = np.random.default_rng(0).normal(size=(2, 1000 if quick else 20_000, 8))
    # With a covariance of I, Scott's rule means the same in all three libraries.
    x = np.linalg.solve(np.linalg.cholesky(np.cov(x.T)), x.T).T.astype("f")
    new, bandwidth = new.astype("f"), len(x) ** (-1 / 12)

    def scipy():
        from scipy.stats import gaussian_kde

        return np.log(gaussian_kde(x.T)(new.T))  # Quicker than `logpdf`.

    def scikit_learn():
        from sklearn.neighbors import KernelDensity

        # In eight dimensions its tree prunes nothing, so large leaves are its best setting.
        return KernelDensity(bandwidth="scott", leaf_size=2000).fit(x).score_samples(new)

    def error(values):
        squared = np.sum((np.float64(new[:16, None]) - x[None]) ** 2, axis=2) / bandwidth**2
        exact = logsumexp(-squared / 2, axis=1, b=1 / len(x)) - 4 * np.log(2 * np.pi * bandwidth**2)
        return float(np.abs(values[:16] - exact).max())

    return {
        "kernax": Entry(lambda: kx.stats.kde(x).log_density(new), error),
        "SciPy": Entry(scipy, error),
        "scikit-learn": Entry(scikit_learn, error),
        BY_HAND: Entry(lambda: kde_by_hand(x, new), error),
    }
