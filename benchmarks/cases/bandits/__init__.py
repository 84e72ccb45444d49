"""Regret sweeps beside compiled loops on all cores, and beside a loop in Python.

The loops are in a module of their own, so that numba is loaded only in the peers' processes.
"""

import importlib

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases.bandits import by_hand
from benchmarks.harness import BY_HAND, OURS, Entry, benchmark
from kernax import bandits

MEANS = np.array([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3)


class OwnUCB(bandits.Policy):
    """UCB1 as a user would write it."""

    def init(self, problem):
        return jnp.zeros(problem.n_arms), jnp.zeros(problem.n_arms)

    def select(self, key, state, context):
        pulls, total = state
        index = total / pulls + jnp.sqrt(2 * jnp.log(pulls.sum()) / pulls)
        return jnp.argmax(jnp.where(pulls == 0, jnp.inf, index)), state

    def update(self, state, feedback):
        pulls, total = state
        return pulls.at[feedback.arm].add(1), total.at[feedback.arm].add(feedback.reward)


def ours(policy, *, jit=False):
    def simulate(key, means, horizon, n_runs):
        arms = bandits.Bernoulli(means)
        return bandits.simulate(key, policy, arms, horizon=horizon, n_runs=n_runs).regret[:, -1]

    call = jax.jit(simulate, static_argnums=(2, 3)) if jit else simulate
    return lambda *sizes: call(jax.random.key(0), *sizes)


def compiled(name):
    return lambda *sizes: getattr(importlib.import_module(f"{__name__}.loops"), name)(*sizes)


def python_ucb1(means, horizon, n_runs):
    rng, pulls = np.random.default_rng(0), np.zeros((n_runs, len(means)))
    for counts in pulls:
        wins = np.zeros(len(means))
        for t in range(horizon):
            first = t < len(means)
            arm = t if first else np.argmax(wins / counts + np.sqrt(2 * np.log(t) / counts))
            counts[arm] += 1
            wins[arm] += rng.random() < means[arm]
    return pulls @ (means.max() - means)


def row(name, simulate, peers, *, horizon, n_arms=10, n_runs=1024, speedup=1):
    def build(quick):
        sizes = np.resize(MEANS, n_arms), max(200, horizon // 20) if quick else horizon, n_runs
        return {
            label: Entry(lambda run=run: run(*sizes), lambda regret: float(np.mean(regret)))
            for label, run in {OURS: simulate, **peers}.items()
        }

    title = f"Bandits: {name}, {n_arms} arms, {n_runs:,} × {horizon:,} pulls"
    benchmark(title, quality="mean regret", speedup=speedup)(build)


UCB1, THOMPSON = ours(bandits.UCB1()), ours(bandits.Thompson())
NUMBA_UCB1 = {"numba": compiled("ucb1")}
UCB1_PEERS = NUMBA_UCB1 | {BY_HAND: by_hand.ucb1}

row("UCB1", UCB1, UCB1_PEERS, horizon=10_000, speedup=1.3)
row("UCB1 inside jit", ours(bandits.UCB1(), jit=True), UCB1_PEERS, horizon=10_000)
row("KL-UCB", ours(bandits.KLUCB()), {"numba": compiled("klucb")}, horizon=2000, speedup=2)
row("Thompson", THOMPSON, {"numba": compiled("thompson")}, horizon=1000, speedup=2.5)
row("Thompson", THOMPSON, {BY_HAND: by_hand.thompson}, horizon=200, n_runs=256)
row(
    "Thompson",
    THOMPSON,
    {"numba threads, Generator.beta": compiled("thompson_in_threads")},
    horizon=2000,
)
row(
    "Exp3",
    ours(bandits.Exp3()),
    {"numba": compiled("exp3"), BY_HAND: by_hand.exp3},
    horizon=10_000,
    speedup=1.3,
)
row("a user's UCB1", ours(OwnUCB()), {"the built-in": UCB1}, horizon=10_000, speedup=0.5)
row("UCB1", UCB1, {"Python loop": python_ucb1}, horizon=1000, speedup=300)
row("UCB1", UCB1, UCB1_PEERS, horizon=1_000_000, n_runs=1)
row("UCB1", UCB1, UCB1_PEERS, horizon=100_000, n_runs=64)
row("UCB1", UCB1, NUMBA_UCB1, horizon=5000, n_runs=4096)
row("UCB1", UCB1, NUMBA_UCB1, horizon=5000, n_runs=4096, n_arms=2)
row("UCB1", UCB1, NUMBA_UCB1, horizon=1000, n_runs=4096, n_arms=100)
