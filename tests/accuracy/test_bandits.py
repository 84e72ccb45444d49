"""The regressions within the contextual policies are right, or else the policies refuse to play."""

import jax
import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

import kernax as kx
from kernax import bandits as b
from tests.accuracy.problems import SEEDS, D, N, hold_to_outcomes, relative_error

KEY = jax.random.key(0)


@jax.jit
def _learn(policy, x, y):
    def update(state, pull):
        return policy.update(state, b.Feedback(0, pull[1], context=pull[0])), None

    start = policy.init(b.Problem(1, len(x), context=np.zeros(D)))
    return jax.lax.scan(update, start, (x, y))[0]


def learn(policy, problem):
    state = _learn(policy, problem.x, problem.y)
    policy.select(KEY, state, problem.x[0])
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), state)


def error(found, expected):
    """Of the means, as a share of the rewards, and of the widths."""
    (means, widths), (true_means, true_widths, rewards) = found, expected
    return max(np.abs(means - true_means).max() / rewards, relative_error(widths, true_widths))


@pytest.mark.parametrize("seeds", SEEDS)
def test_linucb(seeds):
    def answer(p):
        state = learn(b.LinUCB(ridge=p.ridge), p)
        return p.new @ state.coefficients.value[0], np.linalg.norm(
            p.new @ state.root.value[0].T, axis=1
        )

    def reference(p):
        q, r = np.linalg.qr(np.vstack([p.x, np.sqrt(p.ridge) * np.eye(D)]))
        whitened = solve_triangular(r, p.new.T, trans="T")
        return p.y @ q[:N] @ whitened, np.linalg.norm(whitened, axis=0), np.abs(p.y).max()

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)


def test_linucbs_widths_do_not_drift_with_contexts_far_from_0():
    x = np.float32(np.random.default_rng(0).normal(size=(10_000, D)) + 3e4).astype(float)
    root = np.asarray(_learn(b.LinUCB(), x, np.sin(x[:, 0])).root.value[0], float)
    r = np.linalg.qr(np.vstack([x, np.eye(D)]), mode="r")
    widths = np.linalg.norm(solve_triangular(r, x.T, trans="T"), axis=0)
    assert relative_error(np.linalg.norm(x @ root.T, axis=1), widths) < 2e-3


@pytest.mark.parametrize("seeds", SEEDS)
def test_kernel_ucb(seeds):
    def gram(p, other):
        return np.exp(-cdist(p.x, other, "sqeuclidean") / (2 * p.lengthscale**2))

    def widths(whitened):
        return np.sqrt(np.maximum(1 - np.sum(whitened**2, axis=0), 0))

    def answer(p):
        state = learn(b.KernelUCB(kx.kernels.Gaussian(p.lengthscale), ridge=p.ridge), p)
        whitened = state.whitener @ gram(p, p.new)
        return state.targets @ whitened, widths(whitened)

    def reference(p):
        root = np.linalg.cholesky(gram(p, p.x) + p.ridge * np.eye(N))
        targets, whitened = (solve_triangular(root, a, lower=True) for a in (p.y, gram(p, p.new)))
        return targets @ whitened, widths(whitened), np.abs(p.y).max()

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)


@pytest.mark.parametrize("seeds", SEEDS)
def test_gp_ucb_on_arms(seeds):
    """Of the prior that it documents, whose variances are raised a little."""

    def pulls(p):
        return np.arange(N) % (N // 2), np.sqrt(p.ridge)

    @jax.jit
    def learn_arms(policy, arms, y):
        def update(state, pull):
            return policy.update(state, b.Feedback(*pull)), None

        return jax.lax.scan(update, policy.init(b.Problem(N, N)), (arms, y))[0]

    def answer(p):
        arms, noise = pulls(p)
        policy = b.GPUCB(kx.kernels.Gaussian(p.lengthscale), p.x, scale=noise)
        state = learn_arms(policy, arms, p.y)
        policy.select(KEY, state, None)
        return np.asarray(state.means, float), np.sqrt(np.asarray(state.variances, float))

    def reference(p):
        arms, noise = pulls(p)
        prior = np.exp(-cdist(p.x, p.x, "sqeuclidean") / (2 * p.lengthscale**2))
        prior += np.finfo(np.float32).eps * (32 + 4 * N**0.5) * np.eye(N)
        root = np.linalg.cholesky(prior[np.ix_(arms, arms)] + noise**2 * np.eye(N))
        targets, whitened = (solve_triangular(root, a, lower=True) for a in (p.y, prior[arms]))
        widths = np.sqrt(np.maximum(np.diag(prior) - np.sum(whitened**2, axis=0), 0))
        return targets @ whitened, widths, np.abs(p.y).max()

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)
