"""The policies in plain NumPy and float64, as their papers state them, for many runs at once.

Each is a function of the `Past` that returns a score for every run and arm. The arm with the best
score is played, with ties broken at random. Those that learn weights are generators instead: they
yield probabilities, and are sent the arms and rewards.
"""

import functools
import types

import numpy as np
from scipy import special


class Past:
    def __init__(self, n_runs, n_arms, horizon, rng):
        self.K, self.T, self.rng, self.t = n_arms, horizon, rng, 0
        self.n, self.total, self.squares = np.zeros((3, n_runs, n_arms))
        self.played, self.paid = np.zeros((2, horizon, n_runs, n_arms), np.float32)

    def add(self, arms, rewards):
        played = np.eye(self.K)[arms]
        self.played[self.t], self.paid[self.t] = played, played * rewards[:, None]
        self.n += played
        self.total += played * rewards[:, None]
        self.squares += played * rewards[:, None] ** 2
        self.t += 1

    @property
    def m(self):
        return self.total / self.n

    def drawn(self, probabilities):
        return probabilities / self.rng.exponential(size=probabilities.shape)

    def best(self, scores):
        tied = scores >= scores.max(axis=1, keepdims=True) - 1e-12
        return np.argmax(tied * (1 + self.rng.random(scores.shape)), axis=1)


def untried_first(scores):
    def with_untried(p, **options):
        with np.errstate(all="ignore"):
            return np.where(p.n == 0, np.inf, scores(p, **options))

    return with_untried


def bernoulli_kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def exponential_kl(p, q):
    return p / q - 1 - np.log(p / q)


def gaussian_kl(p, q):
    return (p - q) ** 2 / (2 * 0.5**2)


@untried_first
def ucb1(p):
    return p.m + np.sqrt(2 * np.log(p.t) / p.n)


@untried_first
def moss(p):
    return p.m + np.sqrt(np.maximum(np.log(p.T / (p.K * p.n)), 0) / p.n)


@untried_first
def ucbv(p):
    level, variance = 1.2 * np.log(p.t), np.maximum(p.squares / p.n - p.m**2, 0)
    return p.m + np.sqrt(2 * variance * level / p.n) + 3 * level / p.n


@untried_first
def klucb(p, kl=bernoulli_kl, top=1.0, c=0):
    low, high, level = p.m, top + 0 * p.m, np.log(p.t) + c * np.log(max(np.log(p.t), 1))
    for _ in range(20 + int(np.log2(top))):
        middle = (low + high) / 2
        within = p.n * kl(p.m, middle) <= level
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    return low


@untried_first
def imed(p, kl=bernoulli_kl):
    best = np.nan_to_num(p.m).max(axis=1, keepdims=True)
    return -(p.n * kl(p.m, best) + np.log(p.n))


@untried_first
def epsilon_greedy(p, epsilon):
    return np.where(p.rng.random((len(p.n), 1)) < epsilon(p.t + 1), np.inf, p.m)


@untried_first
def softmax(p):
    return p.drawn(np.exp(p.m / 0.2))


def explore_then_commit(p, pulls=12):
    return -p.n if p.t < pulls * p.K else p.paid[: pulls * p.K].sum(axis=0)


def forced_exploration(p):
    if p.t // p.K in {j * j for j in range(p.t + 1)}:
        return np.eye(p.K)[[p.t % p.K] * len(p.n)]
    return p.m


def thompson(p, prior=1.0):
    return p.rng.beta(prior + p.total, prior + p.n - p.total)


def gaussian_thompson(p):
    precision = 1 / 2**2 + p.n / 0.5**2
    return p.rng.normal((0.3 / 2**2 + p.total / 0.5**2) / precision, precision**-0.5)


def _once_for_each_posterior(function, p):
    pairs, places = np.unique(p.total + 1j * (p.n - p.total), return_inverse=True)
    return function(pairs.real, pairs.imag)[places].reshape(p.n.shape)


def bayes_ucb(p):
    order = 1 - 1 / max(p.t + 1, 2)
    return _once_for_each_posterior(lambda s, f: special.betaincinv(1 + s, 1 + f, order), p)


def beta_gittins(alpha, beta, discount, depth):
    """The pay of the safe arm that is as good as this one, by bisection."""
    low, high = np.zeros_like(alpha), np.ones_like(alpha)
    for _ in range(22):
        safe, value = (low + high) / 2, None
        for pulls in range(depth, -1, -1):
            mean = (alpha + np.arange(pulls + 1)[:, None]) / (alpha + beta + pulls)
            later = mean if value is None else mean * value[1:] + (1 - mean) * value[:-1]
            risky = (1 - discount) * mean + discount * later
            value = np.maximum(risky, safe)
        low, high = np.where(risky[0] > safe, safe, low), np.where(risky[0] > safe, high, safe)
    return low


@functools.cache
def _gittins_table(size):
    wins, losses = np.indices((size, size)).reshape(2, -1) + 1.0
    return beta_gittins(wins, losses, 0.6, 12).reshape(size, size)


def gittins(p):
    return _gittins_table(160)[p.total.astype(int), (p.n - p.total).astype(int)]


def sliding_window_ucb(p, window):
    n, total = (rows[max(0, p.t - window) : p.t].sum(axis=0) for rows in (p.played, p.paid))
    with np.errstate(all="ignore"):
        return np.where(n == 0, np.inf, total / n + np.sqrt(0.6 * np.log(min(p.t, window)) / n))


@untried_first
def discounted_ucb(p):
    weights = 0.97 ** np.arange(p.t)[::-1]
    n, total = (np.tensordot(weights, rows[: p.t], 1) for rows in (p.played, p.paid))
    return total / n + 2 * np.sqrt(0.6 * np.log(n.sum(axis=1, keepdims=True)) / n)


@untried_first
def cost_ucb(p, costs):
    return ucb1(p) / costs


def round_robin(p):
    return np.eye(p.K)[[p.t % p.K] * len(p.n)]


def biased_robin(p):
    return np.eye(p.K)[(p.n - p.total).sum(axis=1).astype(int) % p.K]


def _normalized(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def hedge(R, K, T):
    weights = np.ones((R, K))
    while True:
        _, rewards = yield _normalized(weights)
        weights *= np.exp(-np.sqrt(8 * np.log(K) / T) * (1 - rewards))


def exp3(R, K, T, implicit=0.0):
    losses, rate = np.zeros((R, K)), np.sqrt(2 * np.log(K) / (T * K))
    while True:
        played, rewards = yield (p := special.softmax(-rate * losses, axis=1))
        losses += played * (1 - rewards) / (p + implicit * rate)


def exp3p(R, K, T):
    gains, beta = np.zeros((R, K)), np.sqrt(np.log(K) / (T * K))
    eta, gamma = 0.95 * beta, 1.05 * np.sqrt(K * np.log(K) / T)
    while True:
        played, rewards = yield (
            p := (1 - gamma) * special.softmax(eta * gains, axis=1) + gamma / K
        )
        gains += (played * rewards + beta) / p


def exp3s(R, K, T, hardness=2):
    weights = np.ones((R, K))
    gamma = np.sqrt(K * (hardness * np.log(K * T) + np.e) / ((np.e - 1) * T))
    while True:
        played, rewards = yield (p := (1 - gamma) * _normalized(weights) + gamma / K)
        shared = np.e / T / K * weights.sum(axis=1, keepdims=True)
        weights = weights * np.exp(gamma * played * rewards / p / K) + shared


def tsallis_inf(R, K, T):
    losses = np.zeros((R, K))
    for t in range(1, T + 1):
        rate = 2 / np.sqrt(t)
        x = losses.min(axis=1, keepdims=True) - 2 / rate
        for _ in range(20):
            p = 4 / (rate * (losses - x)) ** 2
            x -= (p.sum(axis=1, keepdims=True) - 1) / (rate * (p**1.5).sum(axis=1, keepdims=True))
        played, rewards = yield p
        losses += played * (1 - rewards) / p


def exp4(R, K, T, advice):
    gains, rate = np.zeros((R, len(advice))), np.sqrt(2 * np.log(len(advice)) / (T * K))
    while True:
        played, rewards = yield (p := special.softmax(rate * gains, axis=1) @ advice)
        gains += (1 - played * (1 - rewards) / p) @ advice.T


def _ridge(p, features):
    inverse = np.linalg.inv(np.eye(2) + np.einsum("ra,ai,aj->rij", p.n, features, features))
    return np.einsum("rij,rj->ri", inverse, p.total @ features), inverse


def linucb(p, features):
    theta, inverse = _ridge(p, features)
    return theta @ features.T + np.sqrt(np.einsum("ai,rij,aj->ra", features, inverse, features))


def linear_thompson(p, features):
    theta, inverse = _ridge(p, features)
    noise = np.einsum("rij,rj->ri", np.linalg.cholesky(inverse), p.rng.normal(size=theta.shape))
    return (theta + 0.5 * noise) @ features.T


def kernel_ucb(p, gram, ridge=2.0):
    arms, rewards = p.played[: p.t].argmax(axis=2).T, p.paid[: p.t].sum(axis=2).T
    cross = gram[arms]
    solved = np.linalg.solve(gram[arms[:, :, None], arms[:, None]] + ridge * np.eye(p.t), cross)
    variances = np.diag(gram) - np.sum(cross * solved, axis=1)
    return np.einsum("rt,rta->ra", rewards, solved) + np.sqrt(variances / ridge)


def _gp_posterior(p, gram):
    """Of the arms' means, from the sample means with a noise of 0.5 / √n."""
    covariance = np.linalg.inv(np.linalg.inv(gram) + np.eye(p.K) * p.n[:, None] / 0.25)
    return np.einsum("rab,rb->ra", covariance, p.total / 0.25), covariance


def gp_ucb(p, gram):
    mean, covariance = _gp_posterior(p, gram)
    beta = 2 * np.log(p.K * (p.t + 1) ** 2 * np.pi**2 / 0.6)
    return mean + np.sqrt(beta * np.einsum("raa->ra", covariance))


def gp_thompson(p, gram):
    mean, covariance = _gp_posterior(p, gram)
    noise = p.rng.normal(size=mean.shape)
    return mean + np.einsum("rab,rb->ra", np.linalg.cholesky(covariance), noise)


def logistic_thompson(p, features):
    """Keeps its Laplace approximation in `p`, and finds each mode by Newton's method in full."""
    if p.t == 0:
        p.mode, p.precision = np.zeros((len(p.n), 2)), np.tile(np.eye(2), (len(p.n), 1, 1))
    else:
        x, reward, mode = p.played[p.t - 1] @ features, p.paid[p.t - 1].sum(axis=1), p.mode
        for _ in range(8):
            mean = special.expit(np.sum(x * mode, axis=1))
            hessian = p.precision + np.einsum("r,ri,rj->rij", mean * (1 - mean), x, x)
            slope = np.einsum("rij,rj->ri", p.precision, mode - p.mode)
            slope += (mean - reward)[:, None] * x
            mode = mode - np.linalg.solve(hessian, slope[..., None])[..., 0]
        p.mode, p.precision = mode, hessian
    root = np.linalg.cholesky(np.linalg.inv(p.precision))
    return (p.mode + np.einsum("rij,rj->ri", root, p.rng.normal(size=p.mode.shape))) @ features.T


def _from_steps(p, counted):
    """The past as if it held only the steps that are `counted`, `(t, runs)`."""
    n, total = (np.einsum("tr,tra->ra", counted, rows[: p.t]) for rows in (p.played, p.paid))
    return types.SimpleNamespace(n=n, t=n.sum(axis=1, keepdims=True), m=total / np.maximum(n, 1))


def batched_ucb1(p, size):
    return ucb1(_from_steps(p, np.outer(np.arange(p.t) < p.t // size * size, np.ones(len(p.n)))))


def glr_ucb1(p, delta, exploration):
    """Tries every split of the last arm's rewards. It keeps each run's last restart in `p`."""
    if p.t == 0:
        p.restart = np.zeros(len(p.n), int)
    else:
        last, since = p.played[p.t - 1], np.arange(p.t)[:, None] >= p.restart
        s, early = (
            np.cumsum(since * np.einsum("tra,ra->tr", rows[: p.t], last), axis=0, dtype=float)
            for rows in (p.played, p.paid)
        )
        n, total = s[-1], early[-1]
        with np.errstate(all="ignore"):
            ratios = s * bernoulli_kl(early / s, total / n)
            ratios += (n - s) * bernoulli_kl((total - early) / (n - s), total / n)
        p.restart[np.nan_to_num(ratios).max(axis=0) >= np.log(n**1.5 / delta)] = p.t
    turn = (p.t - p.restart)[:, None] % int(p.K / exploration)
    free = ucb1(_from_steps(p, 1.0 * (np.arange(p.t)[:, None] >= p.restart)))
    return np.where(turn < p.K, np.arange(p.K) == turn, free)
