"""The peers of the bandit benchmarks: the loops that a careful numba user would write.

Each returns the final regret of every run.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

inline = numba.njit(fastmath=True, inline="always")
on_all_cores = numba.njit(fastmath=True, parallel=True)


@inline
def _regret(means, pulls):
    return np.sum(pulls * (means.max() - means))


@inline
def _kl_limit(p, radius):
    """Newton's method from above, to 1e-4 of the interval's width."""
    if p >= 1:
        return 1.0
    if p <= 0:
        return 1 - np.exp(-radius)
    entropy = -p * np.log(p) - (1 - p) * np.log(1 - p)
    q = min(
        p + np.sqrt(radius / 2),
        p + radius + np.sqrt(radius * (radius + 2 * p)),
        1 - np.exp(-(radius + entropy) / (1 - p)),
        1 - 1e-12,
    )
    for _ in range(30):
        error = -entropy - p * np.log(q) - (1 - p) * np.log(1 - q) - radius
        step = error * q * (1 - q) / (q - p)
        q -= step
        if step < 1e-2 * (q - p):  # The next step would be about its square.
            break
    return q


def _index_policy(index):
    @on_all_cores
    def simulate(means, horizon, n_runs):
        regret, n_arms = np.empty(n_runs), len(means)
        for run in numba.prange(n_runs):
            pulls, wins = np.zeros(n_arms), np.zeros(n_arms)
            for t in range(horizon):
                arm = t
                if t >= n_arms:
                    level, best = np.log(t), -1.0
                    for a in range(n_arms):
                        score = index(wins[a] / pulls[a], level / pulls[a])
                        if score > best:
                            arm, best = a, score
                pulls[arm] += 1
                wins[arm] += np.random.random() < means[arm]  # noqa: NPY002
            regret[run] = _regret(means, pulls)
        return regret

    return simulate


ucb1 = _index_policy(inline(lambda mean, radius: mean + np.sqrt(2 * radius)))
klucb = _index_policy(_kl_limit)


@on_all_cores
def thompson(means, horizon, n_runs):
    regret, n_arms = np.empty(n_runs), len(means)
    for run in numba.prange(n_runs):
        pulls, wins = np.zeros(n_arms), np.zeros(n_arms)
        for _ in range(horizon):
            arm, best = 0, -1.0
            for a in range(n_arms):
                score = np.random.beta(1 + wins[a], 1 + pulls[a] - wins[a])  # noqa: NPY002
                if score > best:
                    arm, best = a, score
            pulls[arm] += 1
            wins[arm] += np.random.random() < means[arm]  # noqa: NPY002
        regret[run] = _regret(means, pulls)
    return regret


@numba.njit(fastmath=True, nogil=True)
def _thompson_runs(rng, means, horizon, n_runs):
    regret, n_arms = np.empty(n_runs), len(means)
    for run in range(n_runs):
        pulls, wins = np.zeros(n_arms), np.zeros(n_arms)
        for _ in range(horizon):
            arm, best = 0, -1.0
            for a in range(n_arms):
                score = rng.beta(1 + wins[a], 1 + pulls[a] - wins[a])
                if score > best:
                    arm, best = a, score
            pulls[arm] += 1
            wins[arm] += rng.random() < means[arm]
        regret[run] = _regret(means, pulls)
    return regret


def thompson_in_threads(means, horizon, n_runs):
    shares = [len(share) for share in np.array_split(range(n_runs), os.cpu_count())]
    streams = np.random.default_rng(0).spawn(len(shares))
    with ThreadPoolExecutor(len(shares)) as pool:
        parts = pool.map(lambda rng, n: _thompson_runs(rng, means, horizon, n), streams, shares)
        return np.concatenate(list(parts))


@on_all_cores
def exp3(means, horizon, n_runs):
    """With logarithms of weights, as any horizon needs."""
    regret, n_arms = np.empty(n_runs), len(means)
    rate = np.sqrt(2 * np.log(n_arms) / (horizon * n_arms))
    for run in numba.prange(n_runs):
        pulls, logs, weights = np.zeros(n_arms), np.zeros(n_arms), np.empty(n_arms)
        for _ in range(horizon):
            top, total = logs[0], 0.0
            for a in range(n_arms):
                top = max(top, logs[a])
            for a in range(n_arms):
                weights[a] = np.exp(logs[a] - top)
                total += weights[a]
            arm, level = 0, np.random.random() * total - weights[0]  # noqa: NPY002
            while level > 0 and arm < n_arms - 1:
                arm += 1
                level -= weights[arm]
            pulls[arm] += 1
            if np.random.random() >= means[arm]:  # noqa: NPY002
                logs[arm] -= rate * total / weights[arm]
        regret[run] = _regret(means, pulls)
    return regret
