"""Regret sweeps on ten Bernoulli arms. Each solver gives the final regret of every run."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from accelerators.gpu_check.job import OURS, PLAIN, TORCH, Job, Work
from benchmarks.cases.bandits import MEANS

_NUMPY_RUNS = 1000


def _ours(policy, means, n_runs, horizon):
    key, arms = jax.random.key(0), kx.bandits.Bernoulli(means)
    return kx.bandits.simulate(key, policy, arms, horizon=horizon, n_runs=n_runs).regret[:, -1]


def _ucb1(library, _beta, pulls, wins):
    index = wins / pulls + library.sqrt(2 * library.log(pulls[:1].sum()) / pulls)
    return library.where(pulls == 0, np.inf, index)


def _thompson(_library, beta, pulls, wins):
    return beta(1 + wins, 1 + pulls - wins)


def _in_jax(index, means, n_runs, horizon):
    def step(state, key):
        (pulls, wins), (first, second) = state, jax.random.split(key)
        arms = index(jnp, partial(jax.random.beta, first), pulls, wins).argmax(1)
        pulled = jax.nn.one_hot(arms, len(means))
        rewards = jax.random.bernoulli(second, means[arms])
        return (pulls + pulled, wins + pulled * rewards[:, None]), None

    zeros, keys = jnp.zeros((n_runs, len(means))), jax.random.split(jax.random.key(0), horizon)
    (pulls, _), _ = jax.lax.scan(step, (zeros, zeros), keys)
    return jnp.sum(pulls * (means.max() - means)[None], axis=1)


def _in_torch(index, means, n_runs, horizon):
    import torch

    def beta(a, b):  # Checking the arguments would wait for the card.
        return torch.distributions.Beta(a, b, validate_args=False).sample()

    torch.manual_seed(0)
    pulls, wins = means.new_zeros((2, n_runs, len(means)))
    ones = means.new_ones((n_runs, 1))
    for _ in range(horizon):
        arms = index(torch, beta, pulls, wins).argmax(1, keepdim=True)
        pulls.scatter_add_(1, arms, ones)
        wins.scatter_add_(1, arms, torch.bernoulli(means[arms]))
    return pulls @ (means.max() - means)


def _error(index, regrets, means, _n_runs, horizon):
    rng, runs = np.random.default_rng(0), np.arange(_NUMPY_RUNS)
    pulls, wins = np.zeros((2, len(runs), len(means)))
    for _ in range(horizon):
        with np.errstate(all="ignore"):  # Of an arm that has not been pulled.
            arms = index(np, rng.beta, pulls, wins).argmax(1)
        pulls[runs, arms] += 1
        wins[runs, arms] += rng.random(len(runs)) < means[arms]
    exact = pulls @ (means.max() - means)
    standard_error = exact.std() * np.sqrt(1 / len(exact) + 1 / len(regrets))
    return abs(regrets.mean(dtype=float) - exact.mean()) / standard_error


def _job(policy, index, horizon):
    return Job(
        name=type(policy).__name__,
        label="{:,} runs of {:,} pulls",
        full=(65_536, horizon),
        small=(512, horizon // 5),
        data=lambda *sizes: (np.float32(MEANS), *sizes),
        solvers={
            OURS: partial(_ours, policy),
            TORCH: partial(_in_torch, index),
            PLAIN: jax.jit(partial(_in_jax, index), static_argnums=(1, 2)),
        },
        error=partial(_error, index),
        meaning=f"standard errors from the mean regret of {_NUMPY_RUNS:,} runs in NumPy",
        tolerance=5,
        # A step reads and writes two numbers for each arm.
        work=lambda _, means, n_runs, horizon: Work(bytes=4 * means.nbytes * n_runs * horizon),
    )


UCB1 = _job(kx.bandits.UCB1(), _ucb1, 10_000)
THOMPSON = _job(kx.bandits.Thompson(), _thompson, 1000)
