"""Kernel bandits beside NumPy that updates its factors a pull at a time, in float32 too."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg.blas import sger

import kernax as kx
from benchmarks.harness import BY_HAND, OURS, Entry, benchmark
from kernax import bandits

N_ARMS, N_FEATURES, NOISE = 10, 5, 0.1
COEFFICIENTS = np.linspace(-1, 1, N_FEATURES, dtype=np.float32)


def mean(regret):
    return float(np.mean(regret))


def draw_features(key):
    return jax.random.normal(key, (N_ARMS, N_FEATURES))


def numpy_kernel_ucb(horizon):
    """It keeps the inverse of Cholesky's factor, and reads only the rows that are filled."""
    rng, regret = np.random.default_rng(0), 0
    points, whitener = np.zeros((horizon, N_FEATURES), "f4"), np.zeros((horizon, horizon), "f4")
    targets, norms = np.zeros((2, horizon), "f4")
    for t in range(horizon):
        x = rng.standard_normal((N_ARMS, N_FEATURES), "f4")
        squares = norms[:t, None] + (x**2).sum(axis=1) - 2 * points[:t] @ x.T
        whitened = whitener[:t, :t] @ np.exp(-squares / 18)
        variances = 1 - (whitened**2).sum(axis=0)
        arm, means = np.argmax(targets[:t] @ whitened + np.sqrt(variances)), x @ COEFFICIENTS
        own, pivot = whitened[:, arm].copy(), np.sqrt(variances[arm] + 1)
        whitener[t, :t], whitener[t, t] = -(own @ whitener[:t, :t]) / pivot, 1 / pivot
        targets[t] = (rng.normal(means[arm], NOISE) - own @ targets[:t]) / pivot
        points[t], norms[t] = x[arm], x[arm] @ x[arm]
        regret += means.max() - means[arm]
    return regret


@benchmark("Bandits: KernelUCB, 10 arms, 1 × 5,000 pulls", quality="regret", speedup=2)
def kernel_ucb(quick):
    horizon = 300 if quick else 5000
    policy = bandits.KernelUCB(kx.kernels.Gaussian(3))
    arms = bandits.Linear(COEFFICIENTS, draw_features, NOISE)

    def ours():
        return bandits.simulate(jax.random.key(0), policy, arms, horizon=horizon).regret[:, -1]

    return {OURS: Entry(ours, mean), "NumPy": Entry(lambda: numpy_kernel_ucb(horizon), mean)}


def numpy_gp_ucb(prior, means, horizon, n_runs, update):
    rng, regrets = np.random.default_rng(0), np.zeros(n_runs)
    widths = 2 * np.log(len(means) * np.arange(1, horizon + 1) ** 2 * np.pi**2 / 0.6).astype("f4")
    for run in range(n_runs):
        belief, covariance = np.zeros(len(means), "f4"), np.array(prior, order="F")
        for beta, noise in zip(widths, rng.normal(0, NOISE, horizon).tolist(), strict=True):
            arm = np.argmax(belief + np.sqrt(beta * covariance.diagonal()))
            column = covariance[:, arm].copy()
            gain = column / (column[arm] + NOISE**2)
            belief += gain * (means[arm] + noise - belief[arm])
            update(covariance, gain, column)
            regrets[run] -= means[arm]
    return regrets + horizon * means.max()


def by_outer(covariance, gain, column):
    covariance -= np.outer(gain, column).T


def by_blas(covariance, gain, column):
    sger(-1, gain, column, a=covariance, overwrite_a=True)


@jax.jit
def jax_gp_ucb(prior, means, noises):
    def step(posterior, news):
        (belief, covariance), (t, noise) = posterior, news
        beta = 2 * jnp.log(len(means) * t**2 * np.pi**2 / 0.6)
        arm = jnp.argmax(belief + jnp.sqrt(beta * jnp.diag(covariance)))
        gain = covariance[arm] / (covariance[arm, arm] + NOISE**2)
        belief += gain * (means[arm] + noise - belief[arm])
        return (belief, covariance - jnp.outer(gain, covariance[arm])), means.max() - means[arm]

    def run(noise):
        return jax.lax.scan(step, (0 * means, prior), (1.0 + jnp.arange(len(noise)), noise))[
            1
        ].sum()

    return jax.vmap(run)(noises)


@benchmark(
    "Bandits: GPUCB, 200 points, 256 × 500 pulls", quality="mean regret", speedup={"NumPy": 10}
)
def gp_ucb(quick):
    x, (horizon, n_runs) = np.linspace(0, 1, 200), (50, 8) if quick else (500, 256)
    kernel, means = kx.kernels.Matern(0.1, nu=2.5), (np.sin(9 * x) * x).astype("f4")
    r = 5**0.5 * abs(x[:, None] - x) / 0.1
    prior = ((1 + r + r**2 / 3) * np.exp(-r)).astype("f4")
    noises = np.random.default_rng(0).normal(0, NOISE, (n_runs, horizon)).astype("f4")
    policy, arms = bandits.GPUCB(kernel, x), bandits.Gaussian(means, NOISE)

    def ours():
        runs = bandits.simulate(jax.random.key(0), policy, arms, horizon=horizon, n_runs=n_runs)
        return runs.regret[:, -1]

    sizes = prior, means, horizon, n_runs
    return {
        OURS: Entry(ours, mean),
        "NumPy": Entry(lambda: numpy_gp_ucb(*sizes, by_outer), mean),
        "NumPy with BLAS's update in place": Entry(lambda: numpy_gp_ucb(*sizes, by_blas), mean),
        BY_HAND: Entry(lambda: jax_gp_ucb(prior, means, noises), mean),
    }
