"""A sweep beside the `vmap`s of `simulate` that it stands for."""

import jax
import numpy as np

from benchmarks.harness import OURS, Entry, benchmark
from kernax import bandits as b

POLICIES = [b.UCB1(), b.MOSS(), b.IMED(), b.EpsilonGreedy(0.1), b.Softmax(0.1), b.Exp3()]
ENVIRONMENTS = {
    "two": lambda gap: b.Bernoulli([0.5, 0.5 + gap]),
    "rare": lambda gap: b.Bernoulli([0.05] * 9 + [0.05 + gap]),
    "five": lambda gap: b.Bernoulli([0.3, 0.4, 0.5, 0.5, 0.5 + gap]),
}
GAPS = np.linspace(0.05, 0.4, 8)


def row(horizon, n_runs):
    def build(quick):
        key, policies = jax.random.key(0), POLICIES[:1] if quick else POLICIES
        sizes = {"horizon": 200 if quick else horizon, "n_runs": n_runs}
        grids = {name: b.grid(make, gap=GAPS) for name, make in ENVIRONMENTS.items()}

        def ours():
            result = b.sweep(key, policies, grids, **sizes)
            return [result[p, e].regret for p in result.policies for e in result.environments]

        def over_gaps(policy, make):
            return jax.jit(jax.vmap(lambda gap: b.simulate(key, policy, make(gap), **sizes)))

        calls = [over_gaps(policy, make) for policy in policies for make in ENVIRONMENTS.values()]

        def score(regrets):
            return float(np.mean([regret[..., -1] for regret in regrets]))

        bare = Entry(lambda: [call(GAPS).regret for call in calls], score, rehearse=False)
        return {OURS: Entry(ours, score), "vmaps under jit": bare}

    title = f"Bandits: a sweep of 6 × 3 × 8, {n_runs:,} × {horizon:,} pulls"
    benchmark(title, quality="mean regret", speedup=0.9)(build)


row(5000, 256)
row(1000, 64)
