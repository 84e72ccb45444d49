"""A tour of kernax on handwritten digits and a bandit: `python -m kernax.demo`.

It needs the extras `plot` and `sklearn`.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from kernax import plot

LENGTHSCALES, COSTS, N_FOLDS = (1.0, 2.0, 4.0), (0.1, 1.0, 10.0), 3
ARMS = kx.bandits.Bernoulli([0.1] + 3 * [0.05] + 3 * [0.02] + 3 * [0.01])


def timed(name: str, job: Callable[[], Any], describe: Callable[[Any], str]) -> Any:
    """Run a job twice, since the first call includes its compilation."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - start)
    print(f"{name:<34}{seconds[0]:>8.2f} s{seconds[1]:>8.3f} s   {describe(result)}", flush=True)
    return result


def cross_validate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The SVM's held-out accuracy for each lengthscale and cost, from one compiled call."""

    def accuracy(lengthscale: Any, C: Any, fold: Any) -> tuple[jax.Array, kx.Info]:
        train, held_out, truth = fold
        model = kx.svm.svc(kx.kernels.Gaussian(lengthscale), x, y, C=C, weights=train)
        return jnp.mean(model.predict(held_out) == truth), model.info

    # With a `vmap` for each axis, the fits that have one lengthscale share its kernel values.
    over_folds = jax.vmap(accuracy, (None, None, 0))
    run = jax.jit(jax.vmap(jax.vmap(over_folds, (None, 0, None)), (0, None, None)))
    held = np.arange(len(y) - len(y) % N_FOLDS).reshape(-1, N_FOLDS).T
    folds = np.arange(len(y))[None] % N_FOLDS != np.arange(N_FOLDS)[:, None], x[held], y[held]

    def job() -> np.ndarray:
        accuracies, _ = kx.check(run(np.array(LENGTHSCALES), np.array(COSTS), folds))
        return np.asarray(accuracies).mean(axis=2)

    name = f"SVM grid, {len(LENGTHSCALES) * len(COSTS) * N_FOLDS} ten-class fits"
    return timed(name, job, lambda a: f"best accuracy {a.max():.1%}")


def count_digits(labels: Any, y: np.ndarray) -> np.ndarray:
    """How many of each digit (columns) each cluster (rows) holds."""
    return np.histogram2d(labels, y, bins=10, range=[(0, 10), (0, 10)])[0]


def explore(x: np.ndarray, y: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The kernel PCA embedding, and the clusters of k-means and of spectral clustering."""
    key = jax.random.key(0)

    def purity(model: Any) -> str:
        share = count_digits(model.labels, y).max(axis=1).sum() / len(y)
        return f"{share:.1%} are their cluster's main digit"

    means = timed("k-means, 10 restarts", lambda: kx.cluster.kmeans(key, x, 10, n_init=10), purity)
    components = timed(
        "kernel PCA",
        lambda: kx.decomposition.kernel_pca(kx.kernels.Gaussian(2.8), x, 2),
        lambda model: "eigenvalues {:.1f} and {:.1f}".format(*model.eigenvalues),
    )
    spectral = timed(
        "spectral clustering, 10 neighbours",
        lambda: kx.cluster.spectral(key, kx.cluster.neighbor_graph(x, 10), 10),
        purity,
    )
    return components.embedding, means.labels, spectral.labels


def sweep(policy: Any) -> Any:
    def job() -> Any:
        return kx.bandits.simulate(jax.random.key(0), policy, ARMS, horizon=5000, n_runs=1000)

    name = f"{type(policy).__name__}, 1,000 runs of 5,000"
    return timed(name, job, lambda runs: f"mean regret {runs.regret[:, -1].mean():.1f}")


def draw(path: str, accuracies: Any, y: Any, explored: Any, sweeps: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 8), layout="constrained")
    axes = figure.subplot_mosaic([["digit", "k-means", "spectral"], ["grid", "regret", "regret"]])
    embedding, *clusters = explored
    plot.embedding(embedding, y, ax=axes["digit"]).set_title("Kernel PCA, by true digit")
    for name, labels in zip(("k-means", "spectral"), clusters, strict=True):
        # Each cluster takes the colour of its main digit, so that the panels can be compared.
        digits = count_digits(labels, y).argmax(axis=1)[np.asarray(labels)]
        plot.embedding(embedding, digits, ax=axes[name]).set_title(
            f"by {name} cluster's main digit"
        )

    grid = axes["grid"]
    grid.imshow(accuracies, vmin=0.85, vmax=1, cmap="Blues", aspect="auto")
    for (row, column), value in np.ndenumerate(accuracies):
        grid.text(
            column, row, f"{value:.1%}", ha="center", va="center", c="w" if value > 0.94 else "k"
        )
    grid.set_xticks(range(len(COSTS)), map(str, COSTS))
    grid.set_yticks(range(len(LENGTHSCALES)), map(str, LENGTHSCALES))
    grid.set(title="SVM accuracy, cross-validated", xlabel="C", ylabel="lengthscale")

    plot.regret(sweeps, lai_robbins=ARMS, ax=axes["regret"]).set_title("Ten Bernoulli arms")
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernax.demo", description=__doc__)
    parser.add_argument("--output", default="kernax-demo.png", help="where to save the figure")
    path = parser.parse_args(arguments).output
    try:
        import matplotlib  # noqa: F401  (so that it is missed now, not after the fits)
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise SystemExit(f"{error}. Run: pip install matplotlib scikit-learn") from None

    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    print(f"{len(x):,} handwritten digits, on {jax.default_backend()}")
    print(f"{'':<34}{'first':>10}{'warm':>10}")
    accuracies, explored = cross_validate(x, y), explore(x, y)
    policies = kx.bandits.UCB1(), kx.bandits.KLUCB(), kx.bandits.Thompson()
    draw(path, accuracies, y, explored, {type(p).__name__: sweep(p) for p in policies})
    print(f"saved {path}")


if __name__ == "__main__":
    main()
