"""Gaussian processes."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks.harness import BY_HAND, Entry, benchmark


def gaussian(x, y):
    """By hand, for points that have been divided by the lengthscale."""
    return jnp.exp(x @ y.T - jnp.sum(x**2, axis=1)[:, None] / 2 - jnp.sum(y**2, axis=1) / 2)


@benchmark("GP fit, mean and variance, 500 × 10", quality="mean variance")
def posterior(quick):
    x, new = np.random.default_rng(0).standard_normal((2, 100 if quick else 500, 10), "f")
    y = np.sin(x[:, :3].sum(axis=1))

    def ours():
        model = kx.regression.gaussian_process(kx.kernels.Gaussian(3.0), x, y, noise=0.1)
        return model.predict(new), model.variance(new)

    @jax.jit
    def by_hand(x, y, new):
        lower = jnp.linalg.cholesky(gaussian(x / 3, x / 3) + 0.1 * jnp.eye(len(x)))
        cross = gaussian(x / 3, new / 3)
        whitened = jax.scipy.linalg.solve_triangular(lower, cross, lower=True)
        mean = jax.scipy.linalg.cho_solve((lower, True), y) @ cross
        return mean, 1 - jnp.sum(whitened**2, axis=0)

    def spread(result):
        return float(np.mean(result[1]))

    return {"kernax": Entry(ours, spread), BY_HAND: Entry(lambda: by_hand(x, y, new), spread)}


@benchmark(
    "GP likelihood and its gradient, 3,000 × 8, 10 parameters",
    quality="norm of the gradient",
    speedup={"scikit-learn": 3},
)
def likelihood(quick):
    """One step of learning a lengthscale for each feature, the amplitude and the noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500 if quick else 3000, 8)).astype("f")
    y = (np.sin(x[:, :3].sum(axis=1)) + 0.3 * rng.normal(size=len(x))).astype("f")
    logs = np.log([1.0, *[2.0] * 8, 0.1])

    @jax.jit
    @jax.value_and_grad
    def ours(logs, x, y):
        values = jnp.exp(logs)
        kernel = values[0] * kx.kernels.Gaussian(values[1:-1])
        model = kx.regression.gaussian_process(kernel, x, y, noise=values[-1])
        return model.log_marginal_likelihood

    @jax.jit
    @jax.value_and_grad
    def by_hand(logs, x, y):
        values = jnp.exp(logs)
        x = x / values[1:-1]
        lower = jnp.linalg.cholesky(values[0] * gaussian(x, x) + values[-1] * jnp.eye(len(x)))
        fit = y @ jax.scipy.linalg.cho_solve((lower, True), y)
        return -fit / 2 - jnp.log(jnp.diag(lower)).sum() - len(x) * np.log(2 * np.pi) / 2

    fitted = []

    def fit_peer():
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        kernel = 1.0 * kernels.RBF(np.ones(8)) + kernels.WhiteKernel()
        fitted.append(GaussianProcessRegressor(kernel, optimizer=None).fit(x, y))

    def peer():
        return fitted[0].log_marginal_likelihood(logs, eval_gradient=True, clone_kernel=False)

    def norm(result):
        return float(np.linalg.norm(result[1]))

    return {
        "kernax": Entry(lambda: ours(logs, x, y), norm),
        BY_HAND: Entry(lambda: by_hand(logs, x, y), norm),
        "scikit-learn": Entry(peer, norm, fit_peer),
    }
