"""The main jobs at the sizes that suit a card, and the targets for their steps."""

from typing import NamedTuple

import jax
import numpy as np

import kernax as kx
from accelerators.programs import Program, key
from benchmarks.cases import bandits as sweeps
from benchmarks.cases import grid
from kernax import bandits, cluster


class Hot(NamedTuple):
    program: Program
    scope: str | None = None
    """The `jax.named_scope` around one step. Without it, the whole program is the step."""
    launches: int | None = None
    """The target: at most so many launches a step."""
    steps: int | None = None
    """The target: at least so many steps for each read-back."""


def _array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def _sweep(policy, make=bandits.Bernoulli, n_arms=10, n_runs=65_536, **options):
    def sweep(means):
        return bandits.simulate(
            key(), policy, make(means), horizon=102_400, n_runs=n_runs, **options
        )

    return Program(sweep, (_array(n_arms),))


def _late(means):
    arms = bandits.Bernoulli(means)
    return bandits.Delayed(arms, lambda key, arm: jax.random.randint(key, (), 0, 9), max_delay=8)


def _slope(temperature, means):
    runs = _sweep(bandits.Softmax(temperature)).function(means)
    return runs.regret[:, -1].mean()


def _on(n, d, job):
    """`job(kernel, x, y)` for points and a number for each."""
    kernel = kx.kernels.Gaussian(d**0.5)
    return Program(lambda x, y: job(kernel, x, y), (_array(n, d), _array(n)))


def _grid(n, d):
    def search(x, y, folds):
        return grid.accuracies(x, y, grid.CS, grid.LENGTHSCALES, folds)

    folds = _array(grid.N_FOLDS, n, dtype=bool)
    return Program(search, (_array(n, d), _array(n, dtype=np.int32), folds))


_SMO = {"scope": "smo_step", "launches": 5, "steps": 64}

HOT = {
    "UCB1, 65,536 runs": Hot(_sweep(bandits.UCB1()), "bandit_step", launches=3, steps=256),
    "Thompson, 65,536 runs": Hot(_sweep(bandits.Thompson()), "bandit_step", steps=256),
    "a user's UCB, 65,536 runs": Hot(_sweep(sweeps.OwnUCB()), "bandit_step", steps=256),
    "GPUCB with a trace, 200 points, 256 runs": Hot(
        _sweep(
            bandits.GPUCB(kx.kernels.Gaussian(20)),
            bandits.Gaussian,
            200,
            256,
            trace=lambda s: s.means,
        ),
        "bandit_step",
        steps=256,
    ),
    "restarts under random delays, 65,536 runs": Hot(
        _sweep(bandits.Restarting(bandits.UCB1()), _late), "bandit_step", steps=256
    ),
    "the gradient of Softmax's regret, 65,536 runs": Hot(
        Program(jax.grad(_slope), (_array(), _array(10))), "bandit_step", steps=256
    ),
    "SVC, 50,000 × 64": Hot(
        _on(50_000, 64, lambda k, x, y: kx.svm.svc(k, x, y > 0, classes=[False, True])), **_SMO
    ),
    "SVC grid of 125 fits, 2,000 × 10": Hot(_grid(2000, 10), **_SMO),
    "Lloyd, 10⁶ × 128, k = 1,024": Hot(
        Program(cluster.lloyd, (_array(10**6, 128), _array(1024, 128))),
        "lloyd_step",
        launches=40,
        steps=1,
    ),
    "k-means++, 10⁶ × 128, k = 1,024": Hot(
        _on(10**6, 128, lambda _, x, y: cluster.seed_kmeans_plus_plus(key(), x, 1024)),
        "seeding_step",
    ),
    "K @ v, 200,000 × 64": Hot(_on(200_000, 64, lambda k, x, v: kx.gram_matvec(k, x, x, v))),
    "kernel ridge by conjugate gradients, 50,000 × 64": Hot(
        _on(
            50_000,
            64,
            lambda k, x, y: kx.regression.kernel_ridge(k, x, y, ridge=1.0, solver="iterative"),
        ),
        "cg_step",
    ),
    "kernel PCA, 50,000 × 64, 10 components": Hot(
        _on(50_000, 64, lambda k, x, _: kx.decomposition.kernel_pca(k, x, 10)), "eigen_step"
    ),
}
