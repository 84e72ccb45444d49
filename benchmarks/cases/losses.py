"""MMD and HSIC as losses: their value and gradient under `jit`, beside the dense formulas."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks.harness import BY_HAND, Entry, benchmark

WIDTHS = (0.25, 0.5, 1, 2, 4)
# At most 1.3 times the time by hand.
TARGET = {BY_HAND: 1 / 1.3}


def squared_distances(a, b):
    return jnp.maximum(jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - 2 * a @ b.T, 0)


def root(squared):
    return jnp.sqrt(squared + 1e-12)


def matern(squared):
    s = root(3 * squared)
    return (1 + s) * jnp.exp(-s)


# Each kernel for a lengthscale, and as a function of the squared distance in lengthscales.
KERNELS = {
    "Gaussian": (kx.kernels.Gaussian, lambda squared: jnp.exp(-squared / 2)),
    "Laplacian": (kx.kernels.Laplacian, lambda squared: jnp.exp(-root(squared))),
    "Matérn": (kx.kernels.Matern, matern),
    "five Gaussians": (
        lambda length: sum(kx.kernels.Gaussian(length * width) for width in WIDTHS),
        lambda squared: sum(jnp.exp(-squared / (2 * width**2)) for width in WIDTHS),
    ),
}


def mmd_by_hand(gram, x, y):
    def within(matrix):
        return (matrix.sum() - jnp.trace(matrix)) / (len(matrix) * (len(matrix) - 1))

    return within(gram(x, x)) + within(gram(y, y)) - 2 * gram(x, y).mean()


def hsic_by_hand(gram, x, y):
    of_y = gram(y, y)
    centered = of_y - of_y.mean(axis=0) - of_y.mean(axis=1)[:, None] + of_y.mean()
    return jnp.mean(gram(x, x) * centered)


def samples(n, d):
    x, noise = np.random.default_rng(0).standard_normal((2, n, d), "f")
    return jnp.asarray(x), jnp.asarray(0.6 * x + noise + np.float32(0.1))


def loss_row(statistic, name, n, d):
    @benchmark(
        f"{statistic} and its gradient, {name}, {n:,} × {d}", quality="value", speedup=TARGET
    )
    def build(quick):
        (x, y), (make, profile) = samples(32 if quick else n, d), KERNELS[name]
        kernel = make(d**0.5)

        def ours(x, y):
            if statistic == "MMD":
                return kx.stats.mmd(kernel, x, y)
            return kx.stats.hsic(kernel, kernel, x, y)

        def by_hand(x, y):
            formula = mmd_by_hand if statistic == "MMD" else hsic_by_hand
            return formula(lambda a, b: profile(squared_distances(a, b) / d), x, y)

        def entry(loss):
            step = jax.jit(jax.value_and_grad(loss))
            return Entry(lambda: step(x, y), lambda result: float(result[0]))

        return {"kernax": entry(ours), BY_HAND: entry(by_hand)}


loss_row("MMD", "Laplacian", 256, 784)
loss_row("MMD", "five Gaussians", 256, 784)
loss_row("MMD", "Gaussian", 1024, 64)
loss_row("HSIC", "Matérn", 1024, 784)


@benchmark("Linear HSIC, 16,000 × 256", quality="value", speedup=TARGET)
def linear_hsic(quick):
    (x, y), kernel = samples(300 if quick else 16_000, 256), kx.kernels.Linear()

    @jax.jit
    def by_hand(x, y):
        return jnp.sum(((x - x.mean(axis=0)).T @ (y - y.mean(axis=0)) / len(x)) ** 2)

    return {
        "kernax": Entry(lambda: kx.stats.hsic(kernel, kernel, x, y), float),
        BY_HAND: Entry(lambda: by_hand(x, y), float),
    }
